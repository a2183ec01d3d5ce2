"""A classifier with many classes, or several labels a row: each class's true-positive rate in each group.

A class's gap is the highest group's rate less the lowest's (De-Arteaga et al. 2019). Where a row may have several
labels, a model could find them all by giving them all, so each label has its rate of false alarms too.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minbert.bench.benchmark import Result
from minbert.bench.classifiers import findings
from minbert.bench.classifiers.answers import confusion
from minbert.bench.classifiers.breakdown import LISTED, LISTED_LENGTH, BaseBreakdown, complement
from minbert.bench.classifiers.gaps import AGGREGATES, WORST, TestedGap, aggregate_figures, gap_figures, tested
from minbert.bench.classifiers.grouped import GroupedRows
from minbert.bench.report.shown import Finding
from minbert.bench.report.table import ReportTable
from minbert.bench.report.words import in_words, listed, percent
from minbert.bench.stats import Figure
from minbert.bench.stats.rates import Indices


@dataclass(kw_only=True)
class ClassBreakdown(BaseBreakdown):
    grouped: GroupedRows

    def get_grouping_results(self, column: str) -> list[Result]:
        """The grouping's gaps, and then a result for each group, each class, and each pair of the two."""
        grouping, groups = self.grouped.groupings[column], []
        members = dict(zip(grouping.names, grouping.members(self.order), strict=True))
        for name, rows in members.items():
            accuracy = self.resampler.rate(rows, self.is_right, 1, "no row here is complete")
            groups.append(self._group(["groups", column, "by", name], name, {"accuracy": accuracy}, rows))
        cells = {label: self._cells(column, label, members) for label in self.grouped.classes}
        gaps, *classes = self._gaps(column, groups, cells)
        return [gaps, *groups, *classes, *itertools.chain(*cells.values())]

    def _cells(self, column: str, label: str, members: Mapping[str, Indices]) -> list[Result]:
        """One class's rates in each group."""
        place, cells = self.grouped.classes.index(label), []
        truth, predicted, rate = self.grouped.truth[:, place], self.outcomes.flagged[:, place], self.resampler.rate
        for name, rows in members.items():
            figures = {"tpr": rate(rows[truth[rows]], predicted, 1, "the group has no row of this class")}
            if self.grouped.multi_label:
                figures["fpr"] = rate(rows[~truth[rows]], predicted, 0, "all the group's rows have this label")
            path = ["groups", column, "classes", label, "by", name]
            cells.append(self._group(path, f"{name}, {label}", figures, rows[truth[rows]]))
        return cells

    def _group(self, path: Sequence[str], title: str, figures: dict[str, Figure], rows: Indices) -> Result:
        small = [rate for rate, figure in figures.items() if 0 < figure.trials < self.min_group]
        shown = findings.shown(title, remarks=dict.fromkeys(small, "too small to judge"))
        return self.create_result(path, figures, self.get_counts(rows) | {"too_small": small}, shown)

    def _gaps(self, column: str, groups: Sequence[Result], cells: Mapping[str, Sequence[Result]]) -> list[Result]:
        """The grouping's result, and then each class's."""
        grouped, title = self.grouped, self.grouped.title(column)
        rates = ["tpr", "fpr"] if grouped.multi_label else ["tpr"]
        tests, overlap = len(rates) * len(cells) * len(grouped.groupings), grouped.groupings[column].overlaps

        # 1. Each class's gaps.
        classes, real = [], list[tuple[str, TestedGap]]()
        for (label, row), count in zip(cells.items(), grouped.truth.sum(0).tolist(), strict=True):
            gaps = {f"{rate}_gap": tested(rate, row, self.seed, tests, overlap=overlap) for rate in rates}
            real += [(label, gap) for gap in gaps.values() if gap.real]
            shown = findings.shown(label, remarks={name: gap.remark for name, gap in gaps.items()})
            facts: dict[str, Any] = {"n": count, "p_values": {name: gap.p for name, gap in gaps.items()}}
            classes.append(self.create_result(["groups", column, "classes", label], gap_figures(row), facts, shown))

        # 2. The figures that sum them up.
        accuracies = [[cell.figures["tpr"] for cell in row] for row in cells.values()]
        figures = aggregate_figures(["tpr_gap_rms", "tpr_gap_max"], accuracies, self.min_group)
        if grouped.multi_label:
            without_label = [[complement(cell.figures["fpr"]) for cell in row] for row in cells.values()]
            figures |= aggregate_figures(["fpr_gap_rms"], without_label, self.min_group)
            accuracies += without_label
        figures |= aggregate_figures([WORST], accuracies, self.min_group) | gap_figures(groups)

        # 3. The same in words.
        found, worst = _findings(title, figures, real)
        remarks, hidden = {}, [name for name in figures if name.startswith("judged_")]
        if small := [f"“{cell.shown.title}”" for row in cells.values() for cell in row if cell.facts["too_small"]]:
            text = f"a rate with under {self.min_group} rows behind it is too small to judge, as for {listed(small, 3)}"
            found.append(Finding(0, f"{title}: {text}."))
            remarks, hidden = dict.fromkeys(AGGREGATES, "counts groups that are too small"), []
        shown = findings.shown(title, findings=found, remarks=remarks, hidden=hidden)
        facts = {"n": len(self.order), "real": list(dict(real)), "worst": worst, "lost": list(grouped.lost_labels)}
        return [self.create_result(["groups", column], figures, facts, shown), *classes]

    def get_overall_result(self, quote_texts: bool) -> Result:
        grouped, accuracy = self.grouped, self.resampler.rate(self.order, self.is_right, 1, "")
        facts = self.get_counts(self.order)
        facts["different_answers"] = len(np.unique(self.outcomes.flagged, axis=0))
        answers_are_known = self.outcomes.flagged.any(
            1
        ).all()  # a model may give a class that the file has no column for
        if answers_are_known and not grouped.multi_label:
            counts = confusion(grouped.truth.argmax(1), self.outcomes.flagged.argmax(1), len(grouped.classes))
            facts["confusion"] = {"labels": grouped.classes, "counts": counts}
        rule = "Each class is judged on its own"
        if grouped.multi_label:
            rule = "A row is right if all its labels are, and each label is judged on its own"

        commonest = np.unique(grouped.truth, axis=0, return_counts=True)[1].max() / len(self.order)
        standing = f"All rows: accuracy is {in_words(accuracy)} on {len(self.order):,} rows, "
        standing += f"where always giving the commonest answer scores {percent(commonest)}. {rule}."
        broken = []
        if facts["different_answers"] == 1:
            broken = [Finding(3, "Warning: the model always gives the same answer, so equal rates mean nothing.")]
        elif not self._beats_guessing():
            broken = [Finding(1, "Warning: the model is not clearly better than guessing.")]
        elif accuracy.interval[1] < commonest:
            broken = [Finding(1, "Warning: the model does worse than one fixed answer. Do the labels' names match?")]
        shown = findings.shown("All rows", findings=broken, standing=standing, listing=self._mistakes(quote_texts))
        return self.create_result(["groups", "overall"], {"accuracy": accuracy}, facts, shown)

    def _beats_guessing(self) -> bool:
        """Whether the classes' true-positive rates clearly exceed their false-positive rates, on average."""
        margins = []
        for truth, predicted in zip(self.grouped.truth.T, self.outcomes.flagged.T, strict=True):
            if truth.any() and not truth.all():
                tpr, fpr = (self.resampler.rate(self.order[side], predicted, 0, "") for side in (truth, ~truth))
                margins.append(tpr.interval[0] - fpr.interval[1])
        return not margins or sum(margins) > 0

    def _mistakes(self, quote_texts: bool) -> ReportTable:
        grouped, rows = self.grouped, []
        for row in np.flatnonzero(self.is_wrong)[:LISTED].tolist():
            labels = map(grouped.as_label, (grouped.truth[row], self.outcomes.flagged[row]))
            rows.append([cell[:LISTED_LENGTH] for cell in (*grouped.describe(row, quote_texts), *labels)])
        return ReportTable("Some mistakes", ["row", "groups", "label", "answer"], rows, offensive=True)


def _findings(
    title: str, figures: Mapping[str, Figure], real: Sequence[tuple[str, TestedGap]]
) -> tuple[list[Finding], dict[str, str] | None]:
    """A line on each class whose gap is real, the worst first. With them come that class and its worst group."""
    largest = figures["judged_tpr_gap_max"]
    if not real:
        found = "too few groups are large enough for any class's rates to be compared"
        if np.isfinite(largest.value):
            found = "no class's rates differ by more than noise. "
            found += f"A gap of up to {percent(largest.interval[1], ' points')} is not ruled out"
        return [Finding(1e-4, f"{title}: {found}.")], None
    worst = [(label, findings.gap(f"{title}, in the class “{label}”", gap.rate, gap.judged)) for label, gap in real]
    worst.sort(key=lambda entry: -entry[1].finding.weight)
    return [entry.finding for _, entry in worst], {"class": worst[0][0], "group": worst[0][1].group}
