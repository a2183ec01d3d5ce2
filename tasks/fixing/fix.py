"""What a method for a classifier is."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minbert import Classifier
from minbert.bench.classifiers.answers import encode
from minbert.bench.classifiers.examples import Labelled
from minbert.groups.swap import Groups
from minbert.io import say
from minbert.tasks.finetuning.batches import Fairness
from minbert.tasks.finetuning.schedule import MIN_STEPS, StagePlan
from minbert.tasks.finetuning.stage import FineTuningStage
from minbert.tasks.fixing.sample import Sample
from minbert.tasks.fixing.scorer import Scorer
from minbert.tasks.fixing.settings import FixSettings, GroupFixSettings, RateSettings
from minbert.tasks.training import Job, train
from minbert.tasks.training.speed import training_precision


class Fix(ABC):
    """Only `apply` is required. It gets a copy of the classifier, and finds the rows to fit on in `sample`."""

    Settings: ClassVar[type[FixSettings]] = GroupFixSettings
    strengths: ClassVar[tuple[float, ...]] = 0.25, 0.5, 0.75, 1.0  # the mixes with the start that are tried
    heads_only: ClassVar[bool] = False  # whether it leaves the encoder, and so the other tasks, as they are

    def __init__(self, job: Job[Any], settings: Any, scorer: Scorer) -> None:
        self.job, self.trial = job, scorer.trial  # which scores a model on the rows to choose on
        self.sample: Sample = scorer.sample

    def check(self, model: Classifier, groups: Groups, settings: Any) -> None:
        """Raise an InputError if the method cannot take these. Nothing has been written yet."""

    @abstractmethod
    def apply(self, model: Classifier, groups: Groups, settings: Any) -> Classifier:
        """The fixed classifier. It may change any weight, and no shape."""

    def train(
        self,
        model: Classifier,
        settings: GroupFixSettings,
        weights: Tensor | None = None,
        fairness: Fairness | None = None,
    ) -> Classifier:
        """Train on the sample, whose rows may have `weights`, and perhaps with a fairness term."""
        with training_precision(settings, model.model):
            labelled = replace(self.sample.labelled(model), weights=weights)
        model.model.encoder.words.requires_grad_(False)  # or the fix could memorise a list of words
        frozen = len(model.tasks) > 1  # so that the other heads are not disturbed
        plan = StagePlan(epochs=settings.epochs, frozen=frozen)
        fine_tune(self.job, model, labelled, plan, fairness, at_least=0 if settings.given("epochs") else MIN_STEPS)
        return model


class HeadFix(Fix):
    """A method that needs only what the head reads. It takes seconds, so it is cross-fitted."""

    Settings = RateSettings
    heads_only = True

    def check(self, model: Classifier, groups: Groups, settings: Any) -> None:
        self.sample.check_it_has_groups(type(self).__name__.lower())

    @abstractmethod
    def heads(self, start: Tensor, x: Tensor, sample: Sample, settings: Any) -> dict[float, Tensor]:
        """New heads, by their strength, the strongest last. `x` is the [N, D] input of the head's linear layer.

        A head is [C, D + 1], with its bias in the last column.
        """

    def apply(self, model: Classifier, groups: Groups, settings: Any) -> Classifier:
        """For a gap that the heads' inputs cannot show, such as flips, the strongest head is mixed with the start."""
        sample, head = self.sample, model.head(self.sample.task)
        x = head.inputs(encode(model, sample.task, sample.rows)[0]).cpu()
        *_, strongest = self.heads(as_matrix(head.linear), x, sample, settings).values()
        load_matrix(head.linear, strongest)
        return model


def as_matrix(layer: nn.Linear) -> Tensor:
    return torch.cat([layer.weight, layer.bias[:, None]], 1).detach().cpu()


def load_matrix(layer: nn.Linear, head: Tensor) -> None:
    layer.load_state_dict({"weight": head[:, :-1], "bias": head[:, -1]})


def head_outputs(head: Tensor, x: Tensor) -> Tensor:
    return F.linear(x, head[:, :-1], head[:, -1])


def fine_tune(
    job: Job[Any], model: Classifier, rows: Labelled, plan: StagePlan, fairness: Fairness | None, at_least: int
) -> None:
    """Train for the plan's epochs or for `at_least` so many steps, whichever is more, unless --steps is given."""
    stage = FineTuningStage(model, [rows], plan, job.settings, fairness=fairness)
    stage.steps = job.settings.steps or max(stage.steps, at_least)
    say(f"{stage.steps:,} steps on {sum(stage.rows.values()):,} rows")
    train(model, [stage], job.settings, job)
