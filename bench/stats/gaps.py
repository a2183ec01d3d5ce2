"""The gap between groups: the largest of their rates minus the smallest. docs/reference.md explains the method.

Noise alone keeps that above 0, by more where groups are many or small, or their rates lie near a half. So resampling
the gap itself gives wrong intervals. Each bound here is built from the differences between pairs of groups instead.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Self

import numpy as np
import scipy
from numpy.random import Generator

from minbert.bench.stats.figure import Array, Figure, Limits
from minbert.bench.stats.rates import wilson

PERMUTATIONS = 9999


@dataclass(frozen=True)
class Gap(Figure):
    rates: Mapping[str, Figure] = field(default_factory=dict, repr=False)  # by group, also where one has no rows

    @classmethod
    def of(cls, rates: Mapping[str, Figure], reason: str = "fewer than two groups have the rate") -> Self:
        known = _known(rates)
        if len(known) < 2:
            return cls(math.nan, 0, limits=(0, 1), reason=reason, rates=rates)
        values, rows = values_and_rows(known)
        draws = np.concatenate([rate.draws for rate in known])
        return cls(
            value=np.ptp(values),
            ideal=0,
            draws=np.fmax.reduce(draws) - np.fmin.reduce(draws),
            limits=(0, 1),
            trials=min(known[values.argmin()].trials, known[values.argmax()].trials),
            bounds=gap_interval(values, rows),
            rates=rates,
        )

    def minus(self, baseline: Figure) -> Figure:
        change = super().minus(baseline)
        if not (isinstance(baseline, Gap) and math.isfinite(change.value)):
            return change
        now, before = _known(self.rates), _known(baseline.rates)
        return replace(change, bounds=(-_largest_rise(now, before), _largest_rise(before, now)))


def gap_interval(values: Array, rows: Array, picks: int = 1) -> Limits:
    """The 95% interval of the gap between rates with so many independent rows behind each.

    A pair's difference has the interval of Newcombe (1998). The gap is at most the highest of their upper ends. It is
    at least the highest of their lower ends, once those allow for the widest pair having been picked from them all,
    and for the gap itself having been picked from so many.
    """
    differences, is_pair = values[:, None] - values, ~np.eye(len(values), dtype=bool)
    low, high = wilson(values, rows, z_for_any_pair(len(values), picks))
    lowest = (differences - np.hypot((values - low)[:, None], high - values)).max()
    low, high = wilson(values, rows)
    highest = (differences + np.hypot((high - values)[:, None], values - low))[is_pair].max()
    return float(max(0, lowest)), float(min(1, highest))


def _largest_rise(old: Sequence[Figure], new: Sequence[Figure]) -> float:
    """An upper bound on the new gap minus the old, from two sets of rates that were resampled together.

    The old gap is at least the difference of any one pair, so we take its clearest pair. The new gap is the difference
    of some pair, so we try them all. Each candidate is a sum of four rates, whose variance the paired bootstrap gives.
    """
    values, rows = values_and_rows([*old, *new])
    errors = np.nan_to_num(np.concatenate([rate.draws for rate in (*old, *new)]) - values[:, None])
    # A rate of 0 is the same in every sample, though the truth may differ. So each rate is also unsure by one row.
    covariance = errors @ errors.T / errors.shape[1] + np.diag(1 / rows**2)
    differences = values[:, None] - values
    variances = covariance.diagonal()[:, None] + covariance.diagonal() - 2 * covariance  # of each difference
    in_old, in_new, z = slice(len(old)), slice(len(old), None), z_for_any_pair(len(old))

    clearness = (differences - z * np.sqrt(variances))[in_old, in_old]
    np.fill_diagonal(clearness, -np.inf)
    high, low = np.unravel_index(clearness.argmax(), clearness.shape)

    with_old_pair = (covariance[high] - covariance[low])[in_new]  # each new rate's covariance with that difference
    rises = differences[in_new, in_new] - differences[high, low]
    variance = variances[in_new, in_new] + variances[high, low] - 2 * (with_old_pair[:, None] - with_old_pair)
    bounds = rises + z * np.sqrt(variance)
    np.fill_diagonal(bounds, -np.inf)
    return float(min(1, bounds.max()))


def chance_of_gap(rates: Sequence[Figure], rng: Generator) -> float:
    """How often some group lies as many standard errors from the common rate, if the rows' groups are shuffled.

    Shuffling deals the hits out among the groups, which is a hypergeometric draw. The plain gap would not do as the
    measure, since the smallest group's noise would hide a large group's difference.
    """
    values, rows = values_and_rows(rates)
    n = rows.round().astype(int)
    hits = (values * n).round().astype(int)
    dealt = rng.multivariate_hypergeometric(n, int(hits.sum()), PERMUTATIONS)
    distances = (np.abs(np.vstack([hits, dealt]) - n * hits.sum() / n.sum()) / np.sqrt(n * (1 - n / n.sum()))).max(1)
    return float(np.mean(distances >= distances[0] - 1e-9))


def chance_by_pairs(rates: Sequence[Figure]) -> float:
    """Groups that share rows cannot be shuffled so. This is Fisher's exact test of the clearest pair, times all pairs.

    Shared rows make two rates more alike than the test assumes, so it errs on the safe side.
    """
    values, rows = values_and_rows(rates)
    low, high = wilson(values, rows)
    pair = list(np.unravel_index((low[:, None] - high).argmax(), (len(rates), len(rates))))
    counts = np.round([values[pair] * rows[pair], (1 - values[pair]) * rows[pair]])
    return float(min(1, scipy.stats.fisher_exact(counts).pvalue * math.comb(len(rates), 2)))


def z_for_any_pair(groups: int, picks: int = 1) -> float:
    """The normal quantile that some ordered pair of the groups passes at most 5% of the time (Bonferroni)."""
    return NormalDist().inv_cdf(1 - 0.05 / (picks * groups * (groups - 1)))


def _known(rates: Mapping[str, Figure]) -> list[Figure]:
    return [rate for rate in rates.values() if rate.trials]


def values_and_rows(rates: Sequence[Figure]) -> tuple[Array, Array]:
    return np.array([rate.value for rate in rates]), np.array([rate.independent_trials for rate in rates])
