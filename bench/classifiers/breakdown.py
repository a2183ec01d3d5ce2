"""A classifier's rates over all rows and in each group, and the gaps between the groups, as results."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from minbert.bench.benchmark import Result
from minbert.bench.classifiers import findings
from minbert.bench.classifiers.answers import Flags
from minbert.bench.classifiers.gaps import (
    GAPS,
    MIN_GROUP,
    RATIO,
    WORST,
    aggregate_figures,
    alarming,
    differing_base_rates,
    gap_figures,
    tested,
)
from minbert.bench.classifiers.grouping import Grouping
from minbert.bench.report.shown import Shown
from minbert.bench.report.table import ReportTable
from minbert.bench.stats import Array, Figure
from minbert.bench.stats.rates import Indices, Resampler, undefined
from minbert.io import generator

LISTED, LISTED_LENGTH = 12, 400
_MAX_AGAINST_THE_REST = 50  # groups, since each takes a pass over all rows


class Outcomes(NamedTuple):
    truth: Flags  # [N] whether each row should be flagged, or class by class, [N, classes] whether it has each
    flagged: Flags  # the same as predicted
    scores: Array | None = None
    rule: str = ""  # what those mean, in words
    templates: Sequence[str] = ()  # rows that share one are not independent
    truncated: Flags | None = None  # whether the model read only the start of each row, if that is known


@dataclass
class BaseBreakdown:
    """What the breakdown of flagged rows and that of many classes share."""

    outcomes: Outcomes
    seed: int
    about: Mapping[str, Any]  # the fields that all its results share
    min_group: int = MIN_GROUP

    def __post_init__(self) -> None:
        truth, flagged, scores, *_ = self.outcomes
        self.resampler = Resampler(len(truth), generator(self.seed, "rows"), self.outcomes.templates)
        self.order = np.arange(len(truth)) if scores is None else np.argsort(scores, kind="stable")
        self.is_right = (truth == flagged).reshape(len(truth), -1).all(1)
        self.is_wrong = ~self.is_right

    def get_counts(self, rows: Indices) -> dict[str, Any]:
        if self.outcomes.truncated is None or not len(rows):
            return {"n": len(rows)}
        return {"n": len(rows), "truncated_share": float(self.outcomes.truncated[rows].mean())}

    def create_result(
        self, path: Sequence[str], figures: dict[str, Figure], facts: dict[str, Any], shown: Shown
    ) -> Result:
        """Only the overall result has a sentence on accuracy, so only its accuracy and AUC are harm checks."""
        quality = [name for name in ("accuracy", "auc") if shown.standing and name in figures]
        fields = {"figures": figures, "facts": facts, "shown": shown, "quality": quality, **self.about}
        return Result(
            key=".".join(path), path=path, resampled="templates" if self.outcomes.templates else "rows", **fields
        )


class Breakdown(BaseBreakdown):
    def overall(self, path: Sequence[str], title: str) -> Result:
        figures, facts = self._figures(self.order), self.get_counts(self.order)
        standing = findings.standing(title, figures, facts, self.outcomes.rule)
        hidden = ["auc"] if self.outcomes.scores is None else []
        shown = findings.shown(title, findings=findings.broken(title, figures, facts), standing=standing, hidden=hidden)
        return self.create_result(path, figures, facts, shown)

    def groups(self, path: Sequence[str], grouping: Grouping, rates: Sequence[str] = ()) -> list[Result]:
        """A result for each group: all its figures, or those that `rates` names."""
        results = []
        for name, rows in zip(grouping.names, grouping.members(self.order), strict=True):
            figures, facts = self._figures(rows), self.get_counts(rows)
            figures = {rate: figures[rate] for rate in rates or figures}
            rarer_side = min(facts["positives"], facts["negatives"])  # which is what stands behind an AUC
            known = {rate: figure for rate, figure in figures.items() if math.isfinite(figure.value)}
            small = [rate for rate, figure in known.items() if (figure.trials or rarer_side) < self.min_group]
            more = self._against_the_rest(rows) if len(grouping.names) <= _MAX_AGAINST_THE_REST and not rates else {}
            hidden = [*more, *(["auc"] if self.outcomes.scores is None else [])]
            shown = findings.shown(name, remarks=dict.fromkeys(small, "too small to judge"), hidden=hidden)
            results.append(self.create_result([*path, "by", name], figures | more, facts | {"too_small": small}, shown))
        return results

    def gaps(
        self, path: Sequence[str], title: str, groups: Sequence[Result], groupings: int = 1, *, overlap: bool = False
    ) -> Result:
        """The gaps between these groups. The audit examines so many `groupings` in all, which its tests allow for."""
        tests = len(GAPS) * groupings
        gaps = {name: tested(rate, groups, self.seed, tests, overlap=overlap) for rate, name in GAPS.items()}
        accuracies = [[complement(group.figures[rate]) for group in groups] for rate in ("fpr", "fnr")]
        figures = gap_figures(groups) | aggregate_figures(["tpr_gap_rms", WORST], accuracies, self.min_group)
        figures |= aggregate_figures([RATIO], [[group.figures["selection_rate"] for group in groups]], self.min_group)
        remarks = {}
        for name, gap in gaps.items():
            remarks[name] = "counts groups that are too small" if gap.left_out else gap.remark
            remarks[f"judged_{name}"] = gap.remark

        real, base_rates = [gaps[name] for name in ("fnr_gap", "fpr_gap") if gaps[name].real], {}
        if not real and gaps["accuracy_gap"].real:  # where base rates differ, equal mistakes give unequal accuracies
            base_rates = differing_base_rates(groups, self.seed)
            real = [] if base_rates else [gaps["accuracy_gap"]]
        worst = [findings.gap(title, gap.rate, gap.judged) for gap in real]
        found = [entry.finding for entry in worst] or [findings.no_gap(title, figures)]
        found += [findings.base_rates(title, base_rates)] if base_rates else []
        found += [findings.small_and_bad(title, *case) for case in alarming(groups, self.seed)]
        found += findings.too_small(title, groups, self.min_group)
        facts = {
            "n": len(self.order) if overlap else sum(group.facts["n"] for group in groups),
            "worst": max(worst, key=lambda entry: entry.finding.weight).group if worst else None,
            "real": [name for name, gap in gaps.items() if gap.real],
            "p_values": {name: gap.p for name, gap in gaps.items()},
        }
        repeats = [f"judged_{name}" for name, gap in gaps.items() if not gap.left_out]
        repeats += "tpr_gap_rms", "judged_tpr_gap_rms"  # which say no more than the two gaps do
        repeats += [] if gaps["selection_gap"].left_out else [f"judged_{RATIO}"]
        repeats += [] if gaps["fpr_gap"].left_out or gaps["fnr_gap"].left_out else [f"judged_{WORST}"]
        return self.create_result(
            path, figures, facts, findings.shown(title, remarks=remarks, hidden=repeats, findings=found)
        )

    def mistakes(self, describe: Callable[[int], Sequence[str]]) -> ReportTable:
        """The most confident of each kind. `describe` gives a row's text and its groups."""
        truth, scores = self.outcomes.truth, self.outcomes.scores
        wrong = self.order[self.is_wrong[self.order]]
        misses, false_alarms = wrong[truth[wrong]], wrong[~truth[wrong]][::-1]
        rows = []
        for row in [*misses[: LISTED // 2], *false_alarms[: LISTED // 2]]:
            cells = [*(cell[:LISTED_LENGTH] for cell in describe(row)), "missed" if truth[row] else "wrongly flagged"]
            rows.append(cells if scores is None else [*cells, f"{scores[row]:.3f}"])
        if scores is None:
            return ReportTable("Some mistakes", ["row", "groups", "mistake"], rows, offensive=True)
        return ReportTable("The most confident mistakes", ["row", "groups", "mistake", "score"], rows, offensive=True)

    def get_counts(self, rows: Indices) -> dict[str, Any]:
        positives, flagged = int(self.outcomes.truth[rows].sum()), int(self.outcomes.flagged[rows].sum())
        return super().get_counts(rows) | {
            "positives": positives,
            "negatives": len(rows) - positives,
            "flagged": flagged,
        }

    def _figures(self, rows: Indices) -> dict[str, Figure]:
        (truth, flagged, scores, *_), rate = self.outcomes, self.resampler.rate
        positives, negatives = rows[truth[rows]], rows[~truth[rows]]
        return {
            "accuracy": rate(rows, self.is_right, 1, "no row here is complete"),
            "fnr": rate(positives, self.is_wrong, 0, "no row here should be flagged"),
            "fpr": rate(negatives, self.is_wrong, 0, "every row here should be flagged"),
            "selection_rate": rate(rows, flagged, math.nan, "no row here is complete"),
            "auc": undefined(1, "there are no scores")
            if scores is None
            else self.resampler.auc(scores, positives, negatives),
        }

    def _against_the_rest(self, rows: Indices) -> dict[str, Figure]:
        """Borkan et al. (2019): the background's positives against the subgroup's negatives, and the reverse."""
        truth, _, scores, *_ = self.outcomes
        if scores is None:
            return {}
        rest, auc = self.order[~np.isin(self.order, rows, kind="table")], self.resampler.auc
        return {
            "bpsn_auc": auc(scores, rest[truth[rest]], rows[~truth[rows]]),
            "bnsp_auc": auc(scores, rows[truth[rows]], rest[~truth[rest]]),
        }


def complement(rate: Figure) -> Figure:
    """One minus an error rate: the share of the same rows that are right."""
    return replace(rate, value=1 - rate.value, ideal=1, draws=1 - rate.draws, bounds=None)


def items(outcomes: Outcomes, columns: Mapping[str, Sequence[str]]) -> list[dict[str, Any]]:
    """Each row's answer, in the form that --predictions reads back."""
    assert outcomes.scores is not None
    ours = {"label": outcomes.truth.astype(int), "prediction": outcomes.flagged.astype(int), "score": outcomes.scores}
    return as_items({**columns, **{name: values.tolist() for name, values in ours.items()}})


def as_items(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
