"""A stage of fine-tuning: the order of its tasks, SMART's ε and teacher, and the epoch that it keeps."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from torch import nn

from minbert import Classifier
from minbert.bench.classifiers.examples import Labelled
from minbert.io import say
from minbert.optim import Teacher, by_layer, teacher_beta
from minbert.tasks.finetuning.batches import Batches, Fairness, TaskExample
from minbert.tasks.finetuning.objective import FineTuningLoss, TaskBatch
from minbert.tasks.finetuning.schedule import StagePlan, epoch_ends, epoch_sizes, task_order
from minbert.tasks.finetuning.settings import SmartSettings, TuningSettings
from minbert.tasks.training import Stage, from_main
from minbert.tasks.training.journal import weights_of

_FROZEN_ROWS_ON_CPU = 10_000
Scores = dict[str, float]
Merit = Callable[[Scores, int], float]  # of an epoch, from its scores and its number


class BestEpoch:
    """Keeps the best weights of one module: the whole classifier, its heads, or a single head."""

    def __init__(self, module: nn.Module, merit: Merit) -> None:
        self.module, self._merit = module, merit
        self.kept: dict[str, Any] = {}  # merit, epoch and weights

    def offer(self, scores: Scores, epoch: int) -> None:
        merit = self._merit(scores, epoch)
        merit = -math.inf if math.isnan(merit) else merit  # as it is for a constant regression
        if not self.kept or merit >= self.kept["merit"]:  # of equals, the later is better trained
            self.kept = {"merit": merit, "epoch": epoch, "weights": weights_of(self.module)}


def score_named(name: str) -> Merit:
    return lambda scores, _: scores[name]


@dataclass(eq=False)
class FineTuningStage(Stage):
    classifier: Classifier
    sets: Sequence[Labelled]
    plan: StagePlan
    settings: TuningSettings
    _: KW_ONLY
    number: int = 1  # among the run's stages
    smart: SmartSettings | None = None  # if SMART is on
    fairness: Fairness | None = None
    evaluate: Callable[[], Scores] | None = None  # the classifier as it stands, after each epoch
    merit: Merit | None = None  # by which an epoch is kept; if left out, the overall score
    head_dropout: float = 0
    layer_decay: float = 1

    def __post_init__(self) -> None:
        plan, settings, fairness = self.plan, self.settings, self.fairness
        on_cpu = self.classifier.model.device.type == "cpu"
        limit = (settings.frozen_rows or (_FROZEN_ROWS_ON_CPU if on_cpu else None)) if plan.frozen else None
        sets = {labelled.task.name: labelled.at_most(limit) for labelled in self.sets}
        self.rows = {name: len(labelled) for name, labelled in sets.items()}
        if fairness and fairness.pairs:
            pairs = fairness.pairs.at_most(limit)
            fairness, self.rows = replace(fairness, pairs=pairs), self.rows or {pairs.task.name: len(pairs)}
        self.batches = Batches(self.classifier, sets, fairness, settings.seed, self.number)
        self.epoch_sizes = epoch_sizes(plan, self.rows, settings.step_size)
        self.steps = plan.epochs * sum(self.epoch_sizes)
        self.lr = plan.lr or (settings.head_lr if plan.frozen else settings.lr)

        weights = {"supervised": 1.0, "fairness": fairness.weight if fairness else 0}
        if self.smart:
            # Departure: SMART's terms triple a step's cost, so only one step in N has them, at N times their weights.
            # On average the loss is the same (lazy regularisation, Karras et al. 2020).
            weights["smart"] = self.smart.smart_every * self.smart.smart_weight
            weights["bregman"] = self.smart.smart_every * self.smart.bregman_weight
        anchors = (fairness and fairness.anchors) or (0, 0)
        self.objective: FineTuningLoss = FineTuningLoss(self.classifier, weights, self.head_dropout, anchors)

    def start(self) -> None:
        plan, tasks = self.plan, [self.classifier.tasks[name] for name in self.rows]
        batches_taken = [itertools.count() for _ in tasks]
        order = task_order(self.epoch_sizes, self.steps, plan.epochs, self.settings.sampling)
        self.order = [(tasks[n], next(batches_taken[n])) for n in order]  # each step's task, and which of its batches
        self.epoch_ends = epoch_ends(self.steps, plan.epochs)
        if self.smart:
            self._start_smart(self.smart)
        if plan.frozen:
            self.classifier.model.requires_grad_(False)
            self.batches.freeze()

        # Where the classifier has been trained already, the weights that the stage starts from are epoch 0.
        self.best = self._what_to_keep() if self.evaluate else {}
        is_trained = self.fairness or (plan.frozen and self.number > 1)
        self.first_scores = from_main(self.evaluate) if self.evaluate and is_trained else None
        if self.first_scores:
            for best in self.best.values():
                best.offer(self.first_scores, 0)

    def _start_smart(self, smart: SmartSettings) -> None:
        eps = smart.smart_eps
        if eps is None and smart.smart_weight:
            # A larger ε reduces overfitting, but holds back a model that is still learning.
            passes = self.steps * self.settings.step_size / sum(self.rows.values())
            eps = 0.05 if passes >= 4 else 0.01
            say(f"Stage {self.number} makes {passes:.2f} passes over its rows, so --smart-eps is {eps}")
        self.objective.ascent = {
            "eps": eps,
            "norm": smart.smart_norm,
            "steps": smart.smart_steps,
            "step_size": smart.smart_step_size,
            "shared_dropout": smart.smart_dropout == "shared",
        }
        if smart.bregman_weight:  # the teacher starts as a copy of the classifier, and `after_step` sets its β
            every = smart.teacher_every if smart.teacher == "copy" else 1
            self.objective.teacher = Teacher(self.classifier, beta=0, every=every)

    def _what_to_keep(self) -> dict[str, BestEpoch]:
        classifier = self.classifier
        if self.plan.keep == "last":
            return {}
        if self.plan.keep == "best-heads":
            return {name: BestEpoch(classifier.head(classifier.tasks[name]), score_named(name)) for name in self.rows}
        trained = classifier.heads if self.plan.frozen else classifier
        return {"model": BestEpoch(trained, self.merit or score_named("overall"))}

    def parameter_groups(self) -> list[dict[str, Any]]:
        groups, encoder = super().parameter_groups(), self.classifier.model.encoder
        return groups if self.layer_decay == 1 else by_layer(groups, [encoder, *encoder.blocks], self.layer_decay)

    def examples(self, step: int) -> list[TaskExample]:
        (task, batch), size = self.order[step], self.settings.step_size
        return self.batches.examples(task, range(batch * size, (batch + 1) * size), self._is_regularised(step))

    def _is_regularised(self, step: int) -> bool:
        """Each task counts its own batches, or one that took every third step could miss SMART altogether."""
        _, batch = self.order[step]
        return self.smart is not None and batch % self.smart.smart_every == 0

    def clipping_scale(self, step: int) -> float:
        """SMART's terms have N times their weights in such a step, and the usual clipping would undo that."""
        return self.smart.smart_every if self.smart and self._is_regularised(step) else 1

    def collate(self, part: Sequence[TaskExample], whole: Sequence[TaskExample]) -> TaskBatch:
        with_noise = part[0].regularised and self.objective.weights["smart"] > 0
        return self.batches.collate(part, len(part) / len(whole), with_noise=with_noise)

    def after_step(self, step: int) -> dict[str, Any]:
        teacher = self.objective.teacher
        if teacher and self.smart:
            if self.smart.teacher == "average":
                beta = self.smart.teacher_beta
                teacher.beta = teacher_beta(step, self.steps) if beta is None else beta
            teacher.update()

        line: dict[str, Any] = {"task": self.order[step][0].name}
        if step == 0 and self.first_scores:
            line["dev_before"] = self.first_scores
        if self.evaluate and step + 1 in self.epoch_ends:
            line |= self._end_epoch(self.epoch_ends.index(step + 1) + 1, from_main(self.evaluate))
        return line

    def _end_epoch(self, epoch: int, scores: Scores) -> dict[str, Any]:
        say(
            f"Stage {self.number}, epoch {epoch}: " + ", ".join(f"{name} {score:.3f}" for name, score in scores.items())
        )
        for best in self.best.values():
            best.offer(scores, epoch)
        line: dict[str, Any] = {"epoch": epoch, "dev": scores}
        if self.best and epoch == len(self.epoch_ends):
            line["kept_epoch"] = {name: best.kept["epoch"] for name, best in self.best.items()}
        return line

    def finish(self) -> None:
        for name, best in self.best.items():
            say(f"{name}: keeping epoch {best.kept['epoch']}")
            best.module.load_state_dict(best.kept["weights"])
        self.best, self.batches.features, self.objective.teacher = {}, {}, None
        self.classifier.requires_grad_(True)

    def state(self) -> dict[str, Any]:
        teacher = self.objective.teacher
        return {
            "best": [best.kept for best in self.best.values()],
            "teacher": teacher and (teacher.model.state_dict(), teacher.steps),
            "initial": self.batches.initial,
            "first_scores": self.first_scores,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.batches.initial, self.first_scores = state["initial"], state.get("first_scores")
        for best, kept in zip(self.best.values(), state["best"], strict=True):
            best.kept = kept
        if teacher := self.objective.teacher:
            weights, teacher.steps = state["teacher"]
            teacher.model.load_state_dict(weights)
