"""How each figure moved from a baseline, and a sentence that says so."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from minbert.bench.benchmark import Result
from minbert.bench.report.figures import difference_cell, figure_cell, unit_of
from minbert.bench.report.glossary import headlines, is_a_detail, label
from minbert.bench.report.words import capitalised
from minbert.bench.stats import Figure

_MISTAKES = "fpr", "fnr", "tpr"  # of a single group's many figures, only these count as changes


class Change(NamedTuple):
    result: Result
    name: str  # of the figure in it
    old: Figure
    verdict: str  # better, worse, changed, not distinguishable, or not computed
    small: bool  # real, and too small to matter

    @classmethod
    def of(cls, result: Result, name: str, old: Figure) -> Change:
        verdict, _, small = result.verdict(name, old).partition(", but ")
        return cls(result, name, old, verdict, bool(small))

    @property
    def new(self) -> Figure:
        return self.result.figures[self.name]

    @property
    def label(self) -> str:
        return label(self.result, self.name)

    @property
    def is_harm_check(self) -> bool:
        return self.name in self.result.quality

    @property
    def has_a_limit(self) -> bool:
        """The harm checks that can reject a model. A single domain's facts are too few for that."""
        is_minor = is_a_detail(self.result) or self.name == "first_component"
        return self.is_harm_check and not is_minor and self.verdict != "not computed"

    @property
    def is_headline(self) -> bool:
        return self.name in headlines(self.result)

    def is_clearly(self, verdict: str) -> bool:
        return self.verdict == verdict and not self.small

    def __str__(self) -> str:
        subject = capitalised(self.label)
        if not math.isfinite(self.new.value - self.old.value):
            return f"{subject} cannot be measured, since {self.new.reason}."
        verdict = f"{self.verdict}, but small" if self.small else self.verdict
        if verdict == "not distinguishable":
            low, high = self.new.minus(self.old).interval
            verdict = "too few rows changed to be sure" if low * high > 0 else "within noise"
        unit = unit_of(self.result, self.name)
        before, after = figure_cell(self.old, unit).text, figure_cell(self.new, unit).text
        size, interval, *_ = difference_cell(self.old, self.new, unit)
        ends = interval.strip("[]").replace(", ", " to ")
        if self.name in self.result.shown.relative and self.old.value > 0:
            after += f", which is {self.new.value / self.old.value:.0%} of the baseline"
        return f"{subject} went from {before} to {after} ({size}, 95% interval {ends}): {verdict}."


def changes(results: Sequence[Result], baseline: Mapping[str, Figure]) -> list[Change]:
    """The change in every figure that both sides have. For a single group, only error rates that got worse are kept."""
    found = []
    for result in results:
        for name in result.visible:
            old = baseline.get(f"{result.key}.{name}")
            if old and (not result.parent or name in _MISTAKES):
                found.append(Change.of(result, name, old))
    return [change for change in found if change.verdict == "worse" or not change.result.parent]


def change_at(path: str, results: Sequence[Result], baseline: Mapping[str, Figure]) -> Change:
    key_and_names = ((result, name) for result in results for name in result.figures)
    ((result, name),) = [(result, name) for result, name in key_and_names if f"{result.key}.{name}" == path]
    return Change.of(result, name, baseline[path])


def main_measure(all_changes: Sequence[Change]) -> list[Change]:
    """The headline figures of the first benchmark of bias. For an encoder that is the excess, if it was scored."""
    of_bias = [change for change in all_changes if change.is_headline and not change.is_harm_check]
    of_bias = [change for change in of_bias if change.verdict != "not computed" and not math.isnan(change.new.ideal)]
    return [change for change in of_bias if change.result.benchmark == of_bias[0].result.benchmark]
