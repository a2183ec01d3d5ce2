"""The scores when each embedding value moves by ε in the direction that raises the loss (Goodfellow 2015)."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from minbert import Classifier, pack
from minbert.bench.benchmark import Result
from minbert.bench.classifiers.answers import Answers, find_truncated, tokenize_rows
from minbert.bench.classifiers.dev import DevScores
from minbert.bench.classifiers.examples import Labelled, Pairs
from minbert.fast import move

_BATCH_SIZE = 32


@dataclass(kw_only=True)
class UnderAttack(DevScores):
    eps: float

    keys = ("attacked",)

    def score(self, model: Classifier, seed: int = 0) -> list[Result]:
        (result,) = super().score(model, seed)
        of_calibration = [name for name in result.figures if name.endswith(("_log_loss", "_calibration_error"))]
        shown = replace(result.shown, title="Under attack", standing="", hidden=[*result.shown.hidden, *of_calibration])
        return [replace(result, protocol=f"embeddings perturbed by ε = {self.eps:g}; {result.protocol}", shown=shown)]

    def answers(self, classifier: Classifier, rows: Labelled | Pairs) -> Answers:
        assert isinstance(rows, Labelled), "the attack aims at a label"
        task, device, head = rows.task, classifier.eval().model.device, classifier.head(rows.task)
        inputs, outputs = tokenize_rows(classifier, task, rows.rows), []
        for start in range(0, len(rows), _BATCH_SIZE):
            part = slice(start, start + _BATCH_SIZE)
            batch = pack([tokens for example in inputs[part] for tokens in example]).to(device)
            x = classifier.model.encoder.embed(batch).detach().requires_grad_()
            loss = task.loss(head(classifier(task, x, batch)), move(rows.targets[part], device))
            (gradient,) = torch.autograd.grad(loss, x)
            with torch.no_grad():
                outputs.append(head(classifier(task, x + self.eps * gradient.sign(), batch)).cpu())
        return Answers(task, torch.cat(outputs), np.array(find_truncated(inputs)))
