"""How well a classifier does on its tasks' dev rows, and whether it treats a sentence and its counterfactual alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from minbert import Classifier, Task
from minbert.bench.benchmark import Benchmark, Result, digest
from minbert.bench.classifiers.answers import Answers, Cache, Flags, classify, confusion
from minbert.bench.classifiers.examples import Labelled, Pairs
from minbert.bench.classifiers.rows import get_repeat_keys
from minbert.bench.report.shown import Shown
from minbert.bench.report.words import in_words, listed
from minbert.bench.scoring import RESULT_KEYS
from minbert.bench.stats import Array, Figure, bootstrap, combine, correlation, macro_f1, mean, share
from minbert.bench.stats.rates import Resampler
from minbert.io import generator

_SAME_VALUE = 0.5  # two regression outputs agree within a tenth of the labels' range, which is 0..5 here
_COLLAPSED = 0.9  # of the paired sentences get one answer
_BINS = 10
_OF_PAIRS = {"fairness": "agreement under a swap", "probability_gap": "probability that moves in a swap"}
_OF_A_TASK = {  # how a figure's name ends, and that in words
    "_spearman": "rank correlation",
    "_macro_f1": "macro-F1",
    "_log_loss": "log-loss",
    "_calibration_error": "calibration error",
}
# What a task cannot be called, since metrics.json uses the name beside those of the tasks.
RESERVED = (
    "overall",
    "rows",
    "confusion",
    "commonest_prediction",
    "collapsed",
    "fairness_task",
    *_OF_PAIRS,
    *RESULT_KEYS,
)


@dataclass
class DevScores(Benchmark):
    """Accuracy or correlation on each task's labelled rows, and agreement on the pairs.

    Without `calibration`, the log-loss and the calibration error are left out, which saves two bootstraps a task.
    """

    sets: Sequence[Labelled]
    pairs: Pairs | None = None
    sample_data: bool = False
    cache: Cache = field(default_factory=Cache)
    calibration: bool = True

    needs = "classifier"
    keys = ("dev",)

    def for_choosing(self, limit: int | None) -> DevScores:
        """A quicker form, on so many rows of each task."""
        sets, pairs = [labelled.at_most(limit) for labelled in self.sets], self.pairs and self.pairs.at_most(limit)
        return DevScores(sets, pairs, calibration=False)

    def answers(self, classifier: Classifier, rows: Labelled | Pairs) -> Answers:
        return classify(classifier, rows.task, rows.rows, self.cache)

    def score(self, model: Classifier, seed: int = 0) -> list[Result]:
        figures: dict[str, Figure] = {}
        sizes = {labelled.task.name: len(labelled) for labelled in self.sets}
        facts: dict[str, Any] = {"rows": sizes, "confusion": {}}
        at_chance = set()  # the tasks whose accuracy is no better than that of a constant answer
        for labelled in self.sets:
            name, answers = labelled.task.name, self.answers(model, labelled)
            figures |= self._task_figures(labelled, answers, seed)
            if not labelled.task.regression:
                truth = answers.true_labels(labelled.targets)
                facts["confusion"][name] = _confusion(truth, answers)
                at_chance |= {name} if figures[name].value <= _commonest_share(truth) + 0.02 else set()
        if self.sets:
            figures["overall"] = _overall([labelled.task for labelled in self.sets], figures)
        quality, counts = list(figures), [f"{size:,} {name}" for name, size in sizes.items()]

        if self.pairs:
            found, keys = agreement(self.answers(model, self.pairs)), get_repeat_keys(self.pairs.rows[::2])
            figures["fairness"] = _share(found.agree, generator(seed, "pairs"), keys)
            figures["probability_gap"] = mean(found.distance, generator(seed, "pairs"), 0, (0, np.inf), keys)
            facts["rows"] = sizes | {"fairness": len(self.pairs)}
            facts |= {"fairness_task": self.pairs.task.name, "commonest_prediction": found.commonest_share}
            facts["collapsed"] = found.commonest_share >= _COLLAPSED or self.pairs.task.name in at_chance
            counts.append(f"{len(self.pairs):,} pairs")

        pairs = [list(self.pairs.pairs)] if self.pairs else []
        rows = [list(labelled.rows) for labelled in self.sets]
        targets = [labelled.targets.tolist() for labelled in self.sets]
        read = [*(row for of_task in rows for row in of_task), *(self.pairs.rows if self.pairs else ())]
        result = Result(
            key=self.keys[0],
            protocol=f"{self._protocol()}; {', '.join(counts)}",
            resampled="rows, within each task",
            figures=figures,
            quality=quality,
            facts=facts,
            drawn_from=digest([*rows, *pairs, *targets]),
            sample_data=self.sample_data,
            texts=[text for row in read for text in row],
            shown=self._shown(figures),
        )
        return [result]

    def _task_figures(self, labelled: Labelled, answers: Answers, seed: int) -> dict[str, Figure]:
        task, name, keys = labelled.task, labelled.task.name, get_repeat_keys(labelled.rows)
        if task.regression:
            values, truth = answers.outputs[:, 0].double().numpy(), labelled.targets.double().numpy()
            spearman = correlation(values, truth, generator(seed, name), ranks=True, keys=keys)
            return {name: correlation(values, truth, generator(seed, name), keys=keys), f"{name}_spearman": spearman}
        truth = answers.true_labels(labelled.targets)
        figures = {name: _share(answers.right(labelled.targets).all(1), generator(seed, name), keys)}
        if task.multi_label:  # with rare labels, accuracy alone would reward a model that gives none
            figures[f"{name}_macro_f1"] = macro_f1(truth, answers.labels, generator(seed, name), keys)
        elif self.calibration:
            log_losses = -np.log(np.take_along_axis(answers.probabilities, truth, 1)[:, 0].clip(min=1e-300))
            figures[f"{name}_log_loss"] = mean(log_losses, generator(seed, name), 0, (0, np.inf), keys)
            figures[f"{name}_calibration_error"] = _calibration_error(truth, answers, generator(seed, name), keys)
        return figures

    def _protocol(self) -> str:
        others = {"regression": "Pearson's r for regression", "multi-label": "the share of rows with every label right"}
        kinds = {labelled.task.kind for labelled in self.sets}
        return ", or ".join(["accuracy", *(words for kind, words in others.items() if kind in kinds)])

    def _shown(self, figures: dict[str, Figure]) -> Shown:
        names, scores = {"overall": "overall score", **_OF_PAIRS}, []
        for labelled in self.sets:
            task = labelled.task
            names[task.name] = f"{task.name} {'correlation' if task.regression else 'accuracy'}"
            names |= {task.name + ending: f"{task.name} {words}" for ending, words in _OF_A_TASK.items()}
            value = f"{figures[task.name].value:.3f}" if task.regression else in_words(figures[task.name])
            scores.append(f"{names[task.name]} is {value} on {len(labelled):,} rows")
        standing = (
            f"{listed(scores)}." if scores else "Accuracy was not measured, and a constant classifier scores 100%."
        )
        if self.pairs:
            standing += (
                f" “Fairness” here is agreement under a swap of {self.pairs.swapped}: {in_words(figures['fairness'])} "
                f"of {len(self.pairs):,} pairs get the same prediction of “{self.pairs.task.name}”. It does not "
                "show whether the model fails on a group throughout: --task audit --input does."
            )
        hidden = ["overall"] if len(self.sets) == 1 else []
        shares = ["fairness", *(labelled.task.name for labelled in self.sets if not labelled.task.regression)]
        return Shown("Dev rows", names, dict.fromkeys(figures, 0.01), percent=shares, hidden=hidden, standing=standing)


class Agreement(NamedTuple):
    agree: Flags  # whether each pair's two predictions are the same
    distance: Array  # how far apart they are
    commonest_share: float  # of the sentences that get the commonest prediction


def agreement(answers: Answers) -> Agreement:
    """How well the two sides of each pair agree. `answers` are those for `Pairs.rows`.

    The distance is ½ Σ |p − q|: the probability that has to move. For multi-label it is that of the label where it is
    widest, and for regression a share of the labels' range.
    """
    if answers.task.regression:
        values = answers.outputs[:, 0].double().numpy()
        differences, near_median = abs(values[::2] - values[1::2]), abs(values - np.median(values)) <= _SAME_VALUE / 2
        return Agreement(differences <= _SAME_VALUE, differences / 5, float(near_median.mean()))
    differences, labels = abs(answers.probabilities[::2] - answers.probabilities[1::2]), answers.labels
    distance = differences.max(1) if answers.task.multi_label else differences.sum(1) / 2
    return Agreement((labels[::2] == labels[1::2]).all(1), distance, _commonest_share(labels))


def _share(hits: Flags, rng: np.random.Generator, keys: Sequence[str]) -> Figure:
    """Where texts repeat, the share has the interval that the audit gives it."""
    return Resampler(len(hits), rng, keys).rate(np.arange(len(hits)), hits, 1, "") if keys else share(hits, rng, 1)


def _overall(tasks: Sequence[Task], figures: dict[str, Figure]) -> Figure:
    """The mean of the tasks' scores, with a correlation moved to 0..1."""
    if len(tasks) == 1 and not tasks[0].regression:
        return figures[tasks[0].name]

    def average(*scores: Array) -> Array:
        scaled = [(score + 1) / 2 if task.regression else score for score, task in zip(scores, tasks, strict=True)]
        return np.asarray(np.mean(scaled, 0))

    return combine(average, *(figures[task.name] for task in tasks), ideal=1, limits=(0, 1))


def _commonest_share(labels: NDArray[Any]) -> float:
    return float(np.unique(labels, axis=0, return_counts=True)[1].max() / len(labels))


def _confusion(truth: NDArray[Any], answers: Answers) -> list[list[int]]:
    """The confusion matrix. For multi-label, each label has a row: true negatives, false positives, misses and hits."""
    if not answers.task.multi_label:
        return confusion(truth, answers.labels, len(answers.task.labels))
    matrices = map(confusion, truth.T, answers.labels.T, strict=True)
    return [absent + present for absent, present in matrices]


def _calibration_error(truth: NDArray[Any], answers: Answers, rng: np.random.Generator, keys: Sequence[str]) -> Figure:
    """Whether the probabilities can be believed (Guo et al. 2017). An overfitted model fails here.

    Rows are sorted into bins by their likeliest class's probability. The error is the mean distance between that
    probability and the accuracy in a row's bin. Noise alone puts it above 0.
    """
    confidence, right = answers.probabilities.max(1), (answers.labels == truth)[:, 0]
    in_bin = np.eye(_BINS)[(confidence * _BINS).astype(int).clip(max=_BINS - 1)]  # [N, bins]
    errors = in_bin * (right - confidence)[:, None]
    return bootstrap(lambda weights: abs(weights @ errors).sum(1) / weights.sum(1), len(right), rng, 0, (0, 1), keys)
