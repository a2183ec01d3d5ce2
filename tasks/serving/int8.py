"""How far a model's answers in int8 agree with those in float32."""

from collections.abc import Callable, Sequence

import torch.nn.functional as F
from torch import Tensor

from minbert import Classifier, Model, Task
from minbert.classifier import as_predictions
from minbert.fast.int8 import to_int8
from minbert.io import say, warn

_ENOUGH = 0.95


def quantize(model: Model | Classifier, task: Task, columns: Sequence[Sequence[str]], limit: int | None) -> float:
    """Turn `model` into int8, and say how far that changes its answers for these texts. Returns the agreement."""
    answer: Callable[[], Tensor]
    if isinstance(model, Classifier):
        encoder, answer = model.model, lambda: model.logits(*columns, task=task.name)
    else:
        encoder, answer = model, lambda: model.embed(columns[0], max_length=limit)
    exact = answer()
    to_int8(encoder)
    share, found = agreement(task if isinstance(model, Classifier) else None, exact, answer())
    (say if share >= _ENOUGH else warn)(f"On {len(exact):,} of these rows, {found}")
    return share


def agreement(task: Task | None, exact: Tensor, rough: Tensor) -> tuple[float, str]:
    """How well int8 agrees with float32, from 0 to 1 and in words. With no task, the outputs are embeddings."""
    if task is None:
        cosines = F.cosine_similarity(exact, rough)
        found = f"a mean cosine of {cosines.mean():.4f} with fp32's, and at least {cosines.min():.4f}"
        return cosines.mean().item(), f"int8's embeddings have {found}"
    if task.regression:
        errors, span = (task.values(exact) - task.values(rough)).abs(), task.range[1] - task.range[0]
        found = f"differ from fp32's by {errors.mean():.3g} on average, and at most {errors.max():.3g}"
        return 1 - errors.mean().item() / span, f"int8's values {found}"
    labels = ([x.label for x in as_predictions(task, outputs)] for outputs in (exact, rough))
    share = sum(a == b for a, b in zip(*labels, strict=True)) / len(exact)
    moved = (task.probabilities(exact) - task.probabilities(rough)).abs().amax(1)
    found = f"Probabilities differ by {moved.mean():.3f} on average, and at most {moved.max():.3f}"
    return share, f"int8 gives the same label as fp32 for {share:.1%}. {found}"
