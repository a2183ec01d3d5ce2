"""What the standard suites share: labelled sentences from templates, each about one group."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

import minbert
from minbert.bench.benchmark import Benchmark, Result, Scope, digest
from minbert.bench.classifiers.answers import classify
from minbert.bench.classifiers.breakdown import Breakdown, Outcomes, items
from minbert.bench.classifiers.flagging import Flagging
from minbert.bench.classifiers.grouping import Grouping
from minbert.io import Data, InputError, Table, as_class, subsample
from minbert.io.labels import parse_labels


class Case(NamedTuple):
    text: str
    hateful: bool
    group: str  # empty if it is about none
    template: str
    kind: str = ""


class Suite(Benchmark):
    needs = "classifier"
    title: str
    cases: Sequence[Case]
    sample_data: bool

    def __init__(
        self,
        data: Data,
        *,
        positive: Sequence[str] = (),
        threshold: float | None = None,
        head: str | None = None,
        limit: int | None = None,
    ) -> None:
        self.flagging = Flagging([positive] if isinstance(positive, str) else positive, threshold, head)
        cases, self.sample_data = self.read(data)
        sentences = sorted(set(map(self.sentence, cases)))
        kept = {sentences[n] for n in subsample(len(sentences), limit, "templates")}  # whole, so that groups compare
        self.cases = sorted(case for case in cases if self.sentence(case) in kept)

    @classmethod
    def build(cls, data: Data, scope: Scope) -> Self:
        return cls(data, positive=scope.positive, threshold=scope.threshold, head=scope.head, limit=scope.limit)

    def sentence(self, case: Case) -> str:
        """What `limit` counts: one sentence, in its forms for all groups."""
        return case.template

    @abstractmethod
    def read(self, data: Data) -> tuple[list[Case], bool]:
        """The cases, and whether they are the sample's."""

    def check(self, model: minbert.Classifier) -> None:
        task = self.flagging.task(model)
        if as_class(task.labels[self.flagging.places(task)[0]]) == "positive" and not self.flagging.positive:
            raise InputError(f"it is unclear which label {self.title} should take for hateful. Give --positive")

    def breakdown(self, model: minbert.Classifier, seed: int) -> tuple[Breakdown, Result, list[Result]]:
        """Score the suite. Returns its breakdown, the result over all cases, and the groups' results."""
        self.check(model)
        task, (texts, hateful, named, templates, kinds) = self.flagging.task(model), zip(*self.cases, strict=True)
        rule = f"A row is flagged if {self.flagging.in_words(task)}"
        answers = classify(model, task, [(text,) for text in texts])
        outcomes = Outcomes(np.array(hateful), *self.flagging.decide(answers), rule, templates, answers.truncated)
        about = {"protocol": self.title, "drawn_from": digest(self.cases), "sample_data": self.sample_data}
        breakdown, path = Breakdown(outcomes, seed, about), self.keys[:1]
        groups = breakdown.groups(path, Grouping.of(named, None))
        overall, gaps = breakdown.overall(path, self.title), breakdown.gaps(path, self.title, groups)

        # A suite has one kind of groups, so its gaps stand beside its overall figures.
        columns = {"text": texts, "group": named} | ({"functionality": kinds} if any(kinds) else {})
        shown = replace(
            gaps.shown,
            findings=[*overall.shown.findings, *gaps.shown.findings],
            standing=overall.shown.standing,
            listing=breakdown.mistakes(lambda row: (texts[row], named[row])),
        )
        figures, facts = overall.figures | gaps.figures, gaps.facts | overall.facts
        result = replace(overall, figures=figures, facts=facts, shown=shown, items=items(outcomes, columns))
        return breakdown, result, groups


def hateful_in(table: Table, column: str, harmless: str, hateful: str) -> list[bool]:
    return list(map(bool, parse_labels(table, column).encode([harmless, hateful], multi_label=False)))
