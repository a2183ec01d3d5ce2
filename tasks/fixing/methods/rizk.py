"""The four methods of section 4.2.1 in Rizk's paper. Each asks for the same output for a sentence and its gender swap.

vanilla      trains one head, on the symmetric KL alone (equation 3)
regularized  the same, and keeps each side near its first prediction (equation 4)
joint        trains one head, on the symmetric KL and the task's loss
full         trains everything, on the symmetric KL and every task's loss
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from minbert import Classifier
from minbert.bench.classifiers.examples import Labelled, Pairs
from minbert.bench.report.decision import within_floor
from minbert.groups.swap import Groups
from minbert.io import InputError, say
from minbert.tasks.cli import option
from minbert.tasks.finetuning.batches import Fairness
from minbert.tasks.finetuning.pairs import swapped_pairs
from minbert.tasks.finetuning.schedule import StagePlan
from minbert.tasks.finetuning.settings import QUICK, SmartSettings
from minbert.tasks.finetuning.stage import FineTuningStage, Scores
from minbert.tasks.fixing.fix import Fix
from minbert.tasks.fixing.settings import PairSettings
from minbert.tasks.training import train


@dataclass(frozen=True, kw_only=True)
class VanillaSettings(PairSettings):
    fairness_weight: float = option(1.0, "of the fairness term", positive=True)

    def presets(self) -> dict[str, Any]:
        return super().presets() | {"epochs": 10}


@dataclass(frozen=True, kw_only=True)
class RegularizedSettings(VanillaSettings):
    alpha: float = option(0.03, "α of equation 4")
    beta: float = option(0.03, "β of equation 4")


@dataclass(frozen=True, kw_only=True)
class JointSettings(PairSettings):
    fairness_weight: float = option(30.0, "of the fairness term", positive=True)
    mu: float = option(2 / 3, "the epoch with the best μ·score + (1 − μ)·fairness is kept; full has 0.9", high=1)

    def presets(self) -> dict[str, Any]:
        return super().presets() | {"epochs": 15, "head_lr": 1e-2}


@dataclass(frozen=True, kw_only=True)
class FullSettings(SmartSettings, PairSettings):
    fairness_weight: float = option(10.0, "of the fairness term", positive=True)
    mu: float = option(0.9, "the epoch with the best μ·score + (1 − μ)·fairness is kept", high=1)

    def presets(self) -> dict[str, Any]:
        return PairSettings.presets(self) | (QUICK if self.quick else {})

    def check(self) -> None:
        PairSettings.check(self)
        SmartSettings.check(self)


class Vanilla(Fix):
    Settings: ClassVar[type[PairSettings]] = VanillaSettings
    strengths = (1.0,)  # as in the paper, the result is not mixed with the start
    heads_only: ClassVar[bool] = True

    def labelled_sets(self, model: Classifier) -> list[Labelled]:
        """The rows of the tasks' own losses. With none, the last epoch is kept."""
        return []

    def anchors(self, settings: Any) -> tuple[float, float] | None:
        return None

    def check(self, model: Classifier, groups: Groups, settings: Any) -> None:
        task = self.sample.task
        self.pairs = self.sample.pairs
        if self.pairs is None:
            self.pairs = Pairs(task, swapped_pairs(self.sample.rows, list(groups.values())))
        if not self.pairs:
            raise InputError(
                f"too few pairs for {task.name} to both tune and score. Give more rows, or more words to swap"
            )
        if self.heads_only and task.form.startswith("cosine"):
            raise InputError(f"the head of {task.name} has no weights to tune. Use --method full")
        if self.heads_only and settings.given("lr"):
            raise InputError("--lr needs --method full, since this one leaves the encoder alone. See --head-lr")

    def apply(self, model: Classifier, groups: Groups, settings: Any) -> Classifier:
        def evaluate() -> Scores:
            trial = self.trial(model)
            accuracy = {} if math.isnan(trial.accuracy) else {"overall": trial.accuracy}
            return accuracy | {"fairness": 1 - trial.gap, "drop": trial.drop}

        def merit(scores: Scores, epoch: int) -> float:
            if epoch == 0:
                return -1  # the start is kept only if no epoch keeps the floor
            if not within_floor(scores["drop"], settings.max_drop):
                return -math.inf
            return settings.mu * scores["overall"] + (1 - settings.mu) * scores["fairness"]

        sets = self.labelled_sets(model)
        shares = {} if self.heads_only else {"paraphrase": 1 / 20}  # as in Rizk's reduced recipes
        stage = FineTuningStage(
            model,
            sets,
            StagePlan(epochs=settings.epochs, frozen=self.heads_only, keep="best" if sets else "last", shares=shares),
            settings,
            smart=settings if isinstance(settings, SmartSettings) and settings.smart else None,
            fairness=Fairness(self.sample.task, settings.fairness_weight, self.pairs, anchors=self.anchors(settings)),
            evaluate=evaluate if settings.eval else None,
            merit=merit,
            head_dropout=settings.head_dropout_for(model),
        )
        stage.steps = settings.steps or stage.steps
        kind = "SAMPLE pairs" if self.job.data.samples else "pairs"
        say(f"{stage.steps:,} steps on {self.sample.task.name}, with {len(self.pairs or ()):,} {kind}")
        train(model, [stage], settings, self.job)
        return model


class Regularized(Vanilla):
    Settings = RegularizedSettings

    def anchors(self, settings: RegularizedSettings) -> tuple[float, float]:
        return settings.alpha, settings.beta


class Joint(Vanilla):
    Settings: ClassVar[type[PairSettings]] = JointSettings

    def labelled_sets(self, model: Classifier) -> list[Labelled]:
        return [self.sample.labelled(model)]

    def check(self, model: Classifier, groups: Groups, settings: Any) -> None:
        super().check(model, groups, settings)
        if not len(self.sample):
            raise InputError(
                f"--method {settings.method} needs labelled rows: give --train, or use --method regularized"
            )


class Full(Joint):
    Settings = FullSettings
    heads_only = False

    def labelled_sets(self, model: Classifier) -> list[Labelled]:
        sets = [self.sample.labelled(model), *self.sample.other_tasks]
        return sorted(sets, key=lambda labelled: list(model.tasks).index(labelled.task.name))
