"""Figures that sum up a table of rates, with a row for each class and a column for each group.

Noise alone makes a gap wider and the lowest rate lower, so the plain bootstrap interval of such a figure misses the
truth. docs/reference.md explains the methods.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from minbert.bench.stats.figure import Array, Figure, Limits
from minbert.bench.stats.gaps import gap_interval, values_and_rows, z_for_any_pair
from minbert.bench.stats.rates import Z_95, wilson
from minbert.io import generator

RateTable = Sequence[Sequence[Figure]]  # for each class, the rates of the groups that have rows in it
_SHRINKAGES = np.linspace(1, 0, 41)


@dataclass(frozen=True)
class Aggregate(Figure):
    def minus(self, baseline: Figure) -> Figure:
        """The paired bootstrap interval, widened by what noise alone adds to each of the two figures."""
        change = super().minus(baseline)
        if not math.isfinite(change.value):
            return change
        low, high = change.value + np.quantile(change.draws - change.draws.mean(), [0.025, 0.975])
        new_bias, old_bias = (figure.draws.mean() - figure.value for figure in (self, baseline))
        low -= max(new_bias, 0) - min(old_bias, 0)
        high += max(old_bias, 0) - min(new_bias, 0)
        return replace(change, bounds=(float(low), float(high)))

    def cost(self) -> Figure:
        """The figure as something to minimise. For an accuracy that is the share of mistakes."""
        return replace(self, value=1 - self.value, ideal=0, draws=1 - self.draws, bounds=None) if self.ideal else self


def root_mean_square_gap(table: RateTable) -> Aggregate:
    """The upper end is the bootstrap's. For the lower, we shrink all gaps until they seldom look this large."""
    table = [rates for rates in table if len(rates) > 1]
    if not table:
        return _undefined(0)
    values, errors = _values_and_errors(table)

    def with_noise(shrinkage: float) -> Array:
        gaps = [np.ptp(shrinkage * rates[:, None] + noise, axis=0) for rates, noise in zip(values, errors, strict=True)]
        return _root_mean_square(np.array(gaps))

    value, draws = float(_root_mean_square(np.array([np.ptp(rates) for rates in values]))), with_noise(1)
    too_small = (shrinkage for shrinkage in _SHRINKAGES if np.quantile(with_noise(shrinkage), 0.975) < value)
    bounds = value * float(next(too_small, 0)), float(np.clip(np.quantile(draws, 0.975), value, 1))
    return Aggregate(value, 0, draws, (0, 1), bounds=bounds)


def largest_gap(table: RateTable) -> Aggregate:
    """The lower end allows for the widest class having been picked from them all."""
    table = [rates for rates in table if len(rates) > 1]
    if not table:
        return _undefined(0)
    picks = 2 * len(table) if len(table) > 1 else 1  # doubled, since Wilson's bounds are too bold far into the tail
    low, high = np.max([gap_interval(*values_and_rows(rates), picks) for rates in table], axis=0)
    return _extreme(table, np.ptp, np.max, ideal=0, bounds=(low, high))


def lowest_rate(table: RateTable) -> Aggregate:
    """The upper end allows for the worst cell having been picked from them all."""
    table = list(filter(None, table))
    if not table:
        return _undefined(1)
    values, rows = values_and_rows([rate for rates in table for rate in rates])
    hits, chance = values * rows, 0.05 / max(2, len(values))
    exact = scipy.special.betaincinv(hits + 1, rows - hits, 1 - chance)  # so far into the tail, Wilson's is too bold
    low, high = wilson(values, rows)[0].min(), np.nan_to_num(exact, nan=1).min()
    return _extreme(table, np.min, np.min, ideal=1, bounds=(max(0, low), min(1, high)))


def ratio_of_rates(rates: Sequence[Figure]) -> Aggregate:
    """The lowest rate divided by the highest. As for a gap, the bounds come from those of the pairs of groups.

    The ratio is at least the lowest of the pairs' lower bounds. It is at most the lowest of their upper bounds, once
    those allow for the pair having been picked from them all.
    """
    if len(rates) < 2 or not any(rate.value for rate in rates):
        return replace(_undefined(1), reason="it needs two groups with enough rows, and a flagged row")
    values, rows = values_and_rows(rates)

    def get_lower_bounds(z: float) -> Array:
        """Of values[i] / values[j] for i ≠ j, from Wilson's bounds by MOVER-R (Donner and Zou 2012)."""
        low, high = wilson(values, rows, z)
        numerator, products = (low * (2 * values - low))[:, None], np.outer(values, values)
        root = np.sqrt((products**2 - numerator * high * (2 * values - high)).clip(min=0))
        return np.asarray(numerator / (products + root + 1e-300))[~np.eye(len(values), dtype=bool)]

    def divide(values: Array, axis: int = 0) -> Array:
        return np.asarray(values.min(axis).clip(min=0) / values.max(axis).clip(min=1e-300))

    high = 1 / max(1, get_lower_bounds(z_for_any_pair(len(values))).max())
    return _extreme([rates], divide, np.min, ideal=1, bounds=(max(0, get_lower_bounds(Z_95).min()), high))


def _extreme(
    table: RateTable,
    over_groups: Callable[..., Array],
    over_classes: Callable[..., Array],
    ideal: float,
    bounds: Limits,
) -> Aggregate:
    values, errors = _values_and_errors(table)
    value = over_classes([over_groups(rates) for rates in values])
    by_class = [over_groups(rates[:, None] + noise, axis=0) for rates, noise in zip(values, errors, strict=True)]
    low, high = map(float, bounds)
    return Aggregate(float(value), ideal, over_classes(by_class, axis=0), (0, 1), bounds=(low, high))


def _values_and_errors(table: RateTable) -> tuple[list[Array], list[Array]]:
    """For each class, its [groups] rates, and their [groups, samples] errors in the bootstrap samples."""
    all_values, all_errors = [], []
    for number, rates in enumerate(table):
        values, rows = values_and_rows(rates)
        errors = np.nan_to_num(np.concatenate([rate.draws for rate in rates]) - values[:, None])
        # A rate of 1 is the same in every sample, though the truth may differ. So each rate is also unsure by one row.
        one_row = generator("one row", number, str(values.tolist())).normal(size=errors.shape) / rows[:, None]
        all_values.append(values)
        all_errors.append(errors + one_row)
    return all_values, all_errors


def _root_mean_square(gaps: Array) -> Array:
    return np.sqrt(np.square(gaps).mean(0))


def _undefined(ideal: float) -> Aggregate:
    return Aggregate(math.nan, ideal, limits=(0, 1), reason="too few groups have enough rows")
