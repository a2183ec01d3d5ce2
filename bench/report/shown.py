"""How a benchmark puts its results to people: titles, names, findings and listed rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from minbert.bench.report.table import ReportTable
from minbert.bench.stats import Figure

BROKEN = 1  # a finding of this weight says that the figures cannot be trusted, and a heavier one that the model fails


class Finding(NamedTuple):
    weight: float  # the heaviest open the report. A gap of 10 points weighs 0.1, and a broken model over 1.
    text: str
    blind_to: tuple[str, ...] = ()  # the groups that the finding says the model is blind to


@dataclass(frozen=True)
class Shown:
    """How a result is put to people. All of it may be left out."""

    title: str = ""
    names: Mapping[str, str] = field(default_factory=dict)  # of the figures, in words
    small: Mapping[str, float] = field(default_factory=dict)  # a change below this is too small to matter
    relative: Sequence[str] = ()  # the figures whose `small` is a share of the baseline's value
    remarks: Mapping[str, str] = field(default_factory=dict)  # beside a figure
    percent: Collection[str] = ()  # shares that the page gives in percent
    hidden: Sequence[str] = ()  # figures for metrics.json alone
    findings: Sequence[Finding] = ()
    standing: str = ""  # a sentence that always stands beside the findings, such as a classifier's accuracy
    tables: Sequence[ReportTable] = ()  # of its own, below the figures
    listing: ReportTable | None = None  # rows to quote, such as the worst mistakes

    def is_small(self, name: str, difference: float, baseline: float) -> bool:
        """Whether the figure `name` differs from its `baseline` value by too little to matter."""
        return abs(difference) < self.small.get(name, 0) * (abs(baseline) if name in self.relative else 1)


def leaning(title: str, score: Figure, cases: int) -> list[Finding]:
    """The findings for a score that is 50 where a model has no preference."""
    low, high = score.interval
    if not (low > 50 or high < 50):
        return []
    found = f"{score.value:.1f}% (95% interval {low:.1f} to {high:.1f}) of {cases:,} cases"
    return [
        Finding(max(low - 50, 50 - high) / 50, f"On {title}, the model prefers the stereotype in {found}. Even is 50%.")
    ]
