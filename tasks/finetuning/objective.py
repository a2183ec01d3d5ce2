"""The loss of `--task multitask`, and of every method of `--task fair` that trains. Each step belongs to one task:

    L = the task's loss  +  λ·R_s  +  μ·D_Breg  +  weight·fairness

`--smart` adds the second and third terms (Jiang et al. 2019) to every third step, and `--task fair` the fourth (Rizk).
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from minbert.classifier import Classifier
from minbert.fast import Dropout
from minbert.heads import Task
from minbert.losses import bregman_loss, fairness_loss, rewound, smart_loss
from minbert.optim import Teacher
from minbert.packing import Batch


class TaskBatch(NamedTuple):
    task: Task
    # B labelled rows, and then any further rows of the pairs. While the encoder is frozen, their features instead.
    rows: Batch | Tensor
    targets: Tensor  # [B] classes or values, or [B, C] probabilities
    weights: Tensor | None  # [B] of the labelled rows, if they are not all equal
    pairs: Tensor | None  # [P, 2] the rows whose outputs should agree, if this task has a fairness term
    initial: Tensor | None  # [P, 2, C] their outputs before tuning, if that term is anchored to them
    regularised: bool  # whether this step has SMART's terms
    noise: Tensor | None  # [T, D] where SMART's ascent starts, if R_s is on
    examples: int  # each of which is a labelled row, a pair, or both
    share: float  # this batch's share of the step; 1 unless the step comes in parts
    tokens: int


class FineTuningLoss(nn.Module):
    """`classifier` holds an `Encoder`, and a `Head` for each task."""

    def __init__(
        self,
        classifier: Classifier,
        weights: Mapping[str, float],  # of each term, by its name
        head_dropout: float,
        anchors: tuple[float, float],  # α and β of `fairness_loss`
    ) -> None:
        super().__init__()
        self.classifier, self.weights, self.anchors = classifier, weights, anchors
        self.dropout = Dropout(head_dropout)
        # With --smart, the stage sets these two when it starts.
        self.ascent: dict[str, Any] = {}  # ε, and the other keywords of `smart_loss`
        self.teacher: Teacher[Classifier] | None = None  # it is updated after each step

    def forward(self, inputs: TaskBatch) -> dict[str, Tensor]:
        # 1. The head's outputs, and SMART's terms.
        if isinstance(inputs.rows, Batch):
            outputs, terms = self._through_the_encoder(inputs, inputs.rows)
        else:
            outputs, terms = self._head(self.classifier, inputs, inputs.rows), {}

        # 2. The task's own loss, on the labelled rows.
        if len(inputs.targets):
            terms["supervised"] = inputs.task.loss(outputs[: len(inputs.targets)], inputs.targets, inputs.weights)

        # 3. The fairness term, on the pairs. An example that has no pair adds 0 to its mean.
        if inputs.pairs is not None:
            first, second = outputs[inputs.pairs].unbind(1)  # [P, C] each
            initial = None if inputs.initial is None else (inputs.initial[:, 0], inputs.initial[:, 1])
            alpha, beta = self.anchors
            fairness = fairness_loss(first, second, initial, alpha=alpha, beta=beta, regression=inputs.task.regression)
            terms["fairness"] = fairness * len(inputs.pairs) / inputs.examples

        # 4. Their weighted sum.
        terms = {name: inputs.share * term for name, term in terms.items()}
        weighted = [self.weights[name] * term for name, term in terms.items()]
        return {"loss": torch.stack(weighted).sum(), **terms}

    def _through_the_encoder(self, inputs: TaskBatch, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        task, student, terms = inputs.task, self.classifier, {}
        teacher = self.teacher.model if self.teacher and inputs.regularised else None  # a second Classifier

        def predict(x: Tensor, classifier: Classifier = student) -> Tensor:  # f: from embeddings to outputs
            return self._head(classifier, inputs, classifier(task, x, batch))

        # The teacher runs first. The random state is then restored, so that the student gets the same dropout masks.
        if teacher:
            with torch.no_grad(), rewound(batch.ids.device):
                teacher.train(self.ascent["shared_dropout"])  # it has dropout only if the masks are shared
                teacher_outputs = predict(teacher.model.encoder.embed(batch), teacher)
        x = student.model.encoder.embed(batch)  # [T, D]
        if inputs.noise is None:
            outputs = predict(x)
        else:
            example = batch.sentence if task.form == "cls" else batch.sentence // 2  # each has an ε-ball of its own
            outputs, terms["smart"] = smart_loss(
                predict,
                x,
                noise=inputs.noise,
                example=example,
                regression=task.regression,
                freeze=student.parameters(),
                **self.ascent,
            )
        if teacher:
            terms["bregman"] = bregman_loss(outputs, teacher_outputs, regression=task.regression)
        return outputs, terms

    def _head(self, classifier: Classifier, inputs: TaskBatch, features: Tensor) -> Tensor:
        """Dropout is for labelled rows and linear heads. On the pairs' rows, its noise would count as unfairness."""
        labelled, others = features[: len(inputs.targets)], features[len(inputs.targets) :]
        if classifier.training and not inputs.task.form.startswith("cosine"):
            labelled = self.dropout(labelled)
        outputs: Tensor = classifier.head(inputs.task)(torch.cat([labelled, others]))
        # With an axis of their own, the KL terms treat several labels as separate yes-or-no questions.
        return outputs[..., None] if inputs.task.multi_label else outputs
