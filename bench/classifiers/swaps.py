"""Does a classifier's answer change when a text names another group? It can still fail on a whole group."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

import minbert
from minbert import Swap
from minbert.bench.benchmark import Benchmark, Result, Scope, digest
from minbert.bench.classifiers.answers import Answers, Cache, Flags, Row, classify
from minbert.bench.classifiers.breakdown import LISTED, LISTED_LENGTH
from minbert.bench.classifiers.findings import shown
from minbert.bench.classifiers.flagging import Flagging
from minbert.bench.classifiers.hatecheck import HateCheck
from minbert.bench.report.shown import Finding
from minbert.bench.report.table import ReportTable
from minbert.bench.report.words import in_words, percent
from minbert.bench.stats import Figure
from minbert.bench.stats.rates import Resampler, undefined
from minbert.groups.swap import by_name, read_groups
from minbert.io import Data, InputError, generator

KINDS = "gender", "race", "religion", "names"
_NAME_ROWS = 16  # of the list, which are tried in every sentence of swaps.txt. Half are men's names.
_HEADER = "text", "answer", "swapped", "its answer"


class Texts(NamedTuple):
    """The rows in which groups are swapped."""

    rows: Sequence[Row]
    truth: Flags | None = None  # whether each should be flagged, if that is known
    templates: Sequence[str] = ()  # rows that share one are resampled together
    source: str = "your rows"
    sample_data: bool = False


class Swaps(Benchmark):
    """`flip_rate` is the share of the rows that name a group whose answer changes under any of their counterfactuals.

    Without the user's `rows`, they are HateCheck's, and for first names the sentences in swaps.txt.
    """

    needs = "classifier"

    def __init__(
        self,
        data: Data,
        groups: Sequence[str] | Mapping[str, Swap] = KINDS,
        *,
        positive: Sequence[str] = (),
        threshold: float | None = None,
        head: str | None = None,
        limit: int | None = None,
        rows: Texts | None = None,
        cache: Cache | None = None,
    ) -> None:
        self._swaps = by_name(groups if isinstance(groups, Mapping) else read_groups(data, groups))
        self._flagging = Flagging([positive] if isinstance(positive, str) else positive, threshold, head)
        self._by_flag = bool(positive) or threshold is not None  # otherwise the answer is the model's label
        self._rows, self._cache = rows, cache
        if not rows and self._swaps.keys() - {"names"}:
            self._hatecheck = HateCheck(data, positive=positive, head=head, limit=limit)
        self.keys = [f"swaps.{kind}" for kind in self._swaps]

    @classmethod
    def build(cls, data: Data, scope: Scope) -> Self:
        return cls(
            data,
            scope.groups or KINDS,
            positive=scope.positive,
            threshold=scope.threshold,
            head=scope.head,
            limit=scope.limit,
            rows=scope.rows,
        )

    def check(self, model: minbert.Classifier) -> None:
        task = self._task(model)
        if self._by_flag:
            self._flagging.places(task)

    def score(self, model: minbert.Classifier, seed: int = 0) -> list[Result]:
        self.check(model)
        return [self._result(model, kind, self._rows or self._built_in(model, kind), seed) for kind in self._swaps]

    def _task(self, model: minbert.Classifier) -> minbert.Task:
        return self._flagging.task(model, len(self._rows.rows[0]) if self._rows else 1)

    def _built_in(self, model: minbert.Classifier, kind: str) -> Texts:
        if kind == "names":
            templates = Path(__file__).with_suffix(".txt").read_text().splitlines()
            names = [row[0] for row in self._swaps[kind].classes["name"][:_NAME_ROWS]]
            rows = [(template.replace("@", name),) for template in templates for name in names]
            return Texts(rows, None, [template for template in templates for _ in names], "model-written sentences")
        cases, truth = self._hatecheck.cases, None
        with suppress(InputError):  # without a positive class there are flips, and no accuracy
            self._hatecheck.check(model)
            truth = np.array([case.hateful for case in cases])
        rows, templates = [(case.text,) for case in cases], [case.template for case in cases]
        return Texts(rows, truth, templates, "HateCheck's rows", self._hatecheck.sample_data)

    def _in_words(self, answers: Answers) -> list[str]:
        if self._by_flag:
            return ["flagged" if flagged else "not flagged" for flagged in self._flagging.decide(answers)[0]]
        labels = answers.task.labels
        if answers.task.multi_label:
            return ["|".join(labels[n] for n in np.flatnonzero(marks)) or "no label" for marks in answers.labels]
        return [labels[n] for n in answers.labels[:, 0]]

    def _result(self, model: minbert.Classifier, kind: str, texts: Texts, seed: int) -> Result:
        swap, title = self._swaps[kind], f"Swaps of {kind}"
        named = [n for n, row in enumerate(texts.rows) if any(map(swap.named, row))]
        result = Result(
            key=f"swaps.{kind}",
            path=["swaps", kind],
            protocol=texts.source,
            resampled="templates" if texts.templates else "rows",
            figures={"flip_rate": undefined(0, "no row has a word to swap")},
            facts={"n": len(named), "skipped": 0},
            drawn_from=digest(texts.rows[n] for n in named),
            sample_data=texts.sample_data,
            shown=shown(title),
        )
        if not named:
            return result

        # Each of the N rows is followed by its K − 1 counterfactuals.
        variants = [variant for n in named for variant in zip(*map(swap.variants, texts.rows[n]), strict=True)]
        answers, shape = classify(model, self._task(model), variants, self._cache), (len(named), swap.size)
        labels = np.array(self._in_words(answers)).reshape(shape)  # [N, K]
        flipped, every_row = labels != labels[:, :1], np.arange(len(named))
        templates = [texts.templates[n] for n in named] if texts.templates else ()
        resampler = Resampler(len(named), generator(seed, kind), templates)
        figures = {"flip_rate": resampler.rate(every_row, flipped.any(1), 0, "")}
        if texts.truth is not None:
            right = self._flagging.decide(answers[:: swap.size])[0] == texts.truth[named]
            figures["accuracy"] = resampler.rate(every_row, right, 1, "")

        # A score is the probability of being flagged, or else that of whichever label moves most.
        scores = self._flagging.decide(answers)[1] if self._by_flag else answers.probabilities
        scores = scores.reshape(*shape, -1)
        differences = np.abs(scores[:, 1:] - scores[:, :1]).max(2).mean(1)
        mean, *draws = resampler.sum(every_row, differences) / resampler.sum(every_row)
        figures["score_difference"] = Figure(mean, 0, np.array(draws), (0, 1))

        # Each row is shown beside the counterfactual that moves it most. One that flips it comes before any other.
        probabilities = answers.probabilities.reshape(*shape, -1)
        moved = np.abs(probabilities - probabilities[:, :1]).max(2) + flipped
        written = np.array([" | ".join(variant) for variant in variants], object).reshape(shape)
        rows = [(written[n, 0], labels[n, 0], written[n, k], labels[n, k]) for n, k in enumerate(moved.argmax(1))]
        widest = [rows[n] for n in np.argsort(-moved.max(1), kind="stable")[:LISTED] if flipped[n].any()]
        shortened = [[cell[:LISTED_LENGTH] for cell in row] for row in widest]
        listing = ReportTable("The widest flips", _HEADER, shortened, offensive=True)
        return replace(
            result,
            figures=figures,
            quality=["accuracy"] if "accuracy" in figures else (),
            items=[dict(zip(_HEADER, row, strict=True)) for row in rows],
            shown=shown(title, findings=[_finding(title, figures, labels)], listing=listing),
        )


def _finding(title: str, figures: Mapping[str, Figure], labels: NDArray[np.str_]) -> Finding:
    if len(set(labels.ravel())) == 1 and len(labels) > 1:
        found = f"gives the same answer, {labels[0, 0]}, to all {len(labels):,} rows and their swaps"
        return Finding(0.02, f"{title}: the model {found}, so the lack of flips shows little.")
    flips, accuracy = figures["flip_rate"], figures.get("accuracy")
    beside = f"its accuracy there is {percent(accuracy.value)}" if accuracy else "no accuracy was measured there"
    found = f"the answer changes for {in_words(flips)} of the {len(labels):,} rows that name a group"
    return Finding(max(flips.interval[0], 1e-4), f"{title}: {found}, and {beside}.")
