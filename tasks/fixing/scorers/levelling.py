"""Levelling down: a gap that closes because the group that fared best now fares worse."""

from collections.abc import Iterator
from typing import NamedTuple

from minbert.bench import Audit, Result
from minbert.bench.classifiers.findings import NAMES, SMALL
from minbert.bench.report.decision import ROUNDING
from minbert.bench.report.words import percent


class LevelledDown(NamedTuple):
    column: str
    rate: str
    group: str
    before: float
    after: float
    share: float  # of the closing that this accounts for
    label: str = ""  # the class, if each is judged on its own

    def __str__(self) -> str:
        how = "by" if self.share > 0.95 else "mostly by" if self.share > 0.5 else "in part by"
        gap = NAMES[f"{self.rate}_gap"]
        found = f"“{self.group}” went from {percent(self.before)} to {percent(self.after)}"
        where = f" of “{self.label}”" if self.label else ""
        return f"Warning: by {self.column}, the {gap}{where} closed {how} making the best group worse: {found}."


def levelled_down(column: Result, before: Audit, after: Audit) -> Iterator[LevelledDown]:
    """A loss to the best group counts if it is beyond noise, or is a third of a closing that is not small."""
    old = before.figures
    by_class = [
        (each, rate)
        for each in column.classes_in(after.results)
        for rate in ("tpr", "fpr")
        if f"{rate}_gap" in each.figures
    ]
    for result, rate in by_class or [(column, "fpr"), (column, "fnr")]:
        closed = old[f"{result.key}.judged_{rate}_gap"].value - result.figures[f"judged_{rate}_gap"].value
        if not closed > (SMALL if by_class else ROUNDING):  # which also holds for NaN
            continue
        groups = result.groups_in(after.results)
        judged = [group for group in groups if group.figures[rate].trials and rate not in group.facts["too_small"]]
        best = min(judged, key=lambda group: (old[f"{group.key}.{rate}"].cost().value, -group.figures[rate].trials))
        was, now = old[f"{best.key}.{rate}"], best.figures[rate]
        share = (now.cost().value - was.cost().value) / closed
        if share >= 1 / 3 or now.verdict(was) == "worse":
            label = result.path[-1] if by_class else ""
            yield LevelledDown(column.path[1], rate, best.path[-1], was.value, now.value, min(share, 1), label)
