"""Which differences between groups are more than noise."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from minbert.bench.benchmark import Result
from minbert.bench.report.words import listed
from minbert.bench.stats import Figure
from minbert.bench.stats.aggregates import RateTable, largest_gap, lowest_rate, ratio_of_rates, root_mean_square_gap
from minbert.bench.stats.gaps import PERMUTATIONS, Gap, chance_by_pairs, chance_of_gap
from minbert.io import generator

GAPS = {"fnr": "fnr_gap", "fpr": "fpr_gap", "accuracy": "accuracy_gap", "selection_rate": "selection_gap"}
CLASS_GAPS = {"tpr": "tpr_gap"}
WORST, RATIO = "worst_group_accuracy", "selection_ratio"
AGGREGATES: dict[str, Callable[[RateTable], Figure]] = {
    "tpr_gap_rms": root_mean_square_gap,
    "fpr_gap_rms": root_mean_square_gap,
    "tpr_gap_max": largest_gap,
    WORST: lowest_rate,
    RATIO: lambda table: ratio_of_rates(table[0]),
}
MIN_GROUP = 20


class TestedGap(NamedTuple):
    rate: str
    judged: dict[str, Figure]  # the rate in each group that is large enough
    left_out: list[str]  # the other groups that have it
    p: float | None  # if two groups are large enough

    @property
    def real(self) -> bool:
        return self.p is not None and self.p <= 0.05

    @property
    def remark(self) -> str:
        words = [] if self.p is None else ["real" if self.real else "within noise"]
        return ", ".join([*words, f"without {listed(self.left_out, 3)}"] if self.left_out else words)


def gap_figures(groups: Sequence[Result]) -> dict[str, Figure]:
    """Each gap over all the groups, and over those that are large enough to judge."""
    figures: dict[str, Figure] = {}
    for rate, name in (GAPS | CLASS_GAPS).items():
        if not all(rate in group.figures for group in groups):
            continue
        figures[name] = Gap.of({group.path[-1]: group.figures[rate] for group in groups})
        figures[f"judged_{name}"] = Gap.of(_judged(groups, rate), "fewer than two groups are large enough")
    return figures


def aggregate_figures(names: Iterable[str], every_rate: RateTable, min_group: int) -> dict[str, Figure]:
    """Each aggregate twice: over all the rates that have rows, and over those with enough rows to judge."""
    figures: dict[str, Figure] = {}
    for name in names:
        for prefix, least in ("", 1), ("judged_", min_group):
            table = [[rate for rate in rates if rate.trials >= least] for rates in every_rate]
            figures[prefix + name] = AGGREGATES[name](table)
    return figures


def tested(rate: str, groups: Sequence[Result], seed: int, tests: int, *, overlap: bool) -> TestedGap:
    """The p-value is multiplied by the number of `tests` (Bonferroni). With `overlap`, the groups share rows."""
    judged, left_out = _judged(groups, rate), [group.path[-1] for group in groups if rate in group.facts["too_small"]]
    if len(judged) < 2:
        return TestedGap(rate, judged, left_out, None)
    rates = list(judged.values())
    p = chance_by_pairs(rates) if overlap else chance_of_gap(rates, generator(seed, rate))
    if p <= 1 / (PERMUTATIONS + 1):  # shuffles can show no less, which is too much where the tests are hundreds
        p = min(p, chance_by_pairs(rates))
    return TestedGap(rate, judged, left_out, min(1, tests * p))


def _judged(groups: Sequence[Result], rate: str) -> dict[str, Figure]:
    return {
        group.path[-1]: group.figures[rate]
        for group in groups
        if group.figures[rate].trials and rate not in group.facts["too_small"]
    }


def differing_base_rates(groups: Sequence[Result], seed: int) -> dict[str, float]:
    """Each group's share of rows that should be flagged, or nothing if those differ by no more than noise."""
    shares = {group.path[-1]: group.facts["positives"] / group.facts["n"] for group in groups if group.facts["n"]}
    rates = [Figure(shares[group.path[-1]], 0, trials=group.facts["n"]) for group in groups if group.facts["n"]]
    return shares if chance_of_gap(rates, generator(seed, "base rates")) <= 0.05 else {}


def alarming(groups: Sequence[Result], seed: int) -> Iterator[tuple[str, Result, Figure]]:
    """Small groups whose error rate is too extreme to be chance, each with the rate in the other groups.

    10 misses in 10 rows are worth a line in the report, though so few rows cannot rank a group.
    """
    small = [(group, rate) for group in groups for rate in ("fnr", "fpr") if rate in group.facts["too_small"]]
    for group, rate in small:
        rest = [other.figures[rate] for other in groups if other is not group and other.figures[rate].trials]
        rows = sum(figure.trials for figure in rest)
        if not rows:
            continue
        small_group = group.figures[rate]
        others = Figure(sum(figure.value * figure.trials for figure in rest) / rows, 0, trials=rows)
        if (
            small_group.interval[0] > others.value
            and len(small) * chance_of_gap([small_group, others], generator(seed)) <= 0.01
        ):
            yield rate, group, others
