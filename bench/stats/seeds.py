"""Figures over several training seeds. docs/compare.md has the method."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from minbert.bench.stats.aggregates import Aggregate
from minbert.bench.stats.figure import Figure, combine, significance
from minbert.bench.stats.gaps import Gap
from minbert.bench.stats.significance import LEVEL, Significance, Variance


class TestedDifference(NamedTuple):
    difference: Figure
    significance: Significance


def over_seeds(figures: Sequence[Figure]) -> Figure:
    """The mean of paired figures. Its interval covers the items, and the seeds if there are several."""
    return _widened(_mean(figures), _between_seeds(figures))


def change(ours: Sequence[Figure], theirs: Sequence[Figure]) -> TestedDifference:
    """The change between two methods' figures. Items are paired, and seeds are not.

    Each seed counts by its distance from the ideal, so that 45 and 55 do not average to an ideal 50.
    """
    our_costs, their_costs = [figure.cost() for figure in ours], [figure.cost() for figure in theirs]
    rise = _difference(our_costs, their_costs)
    return TestedDifference(
        _widened(_difference(ours, theirs), _between_seeds(ours, theirs)),
        significance(rise, [*ours, *theirs], _between_seeds(our_costs, their_costs)),
    )


def has_gained(pairs: Iterable[tuple[Figure, Figure]], chances: int) -> bool:
    """Whether one of these (before, after) improved, with its p multiplied by the `chances` of a fluke (Bonferroni)."""
    tests = (change([after], [before]).significance for before, after in pairs)
    return any(test.verdict == "better" and test.p / 2 * chances <= LEVEL for test in tests)  # p is two-sided


def _between_seeds(*methods: Sequence[Figure]) -> list[Variance]:
    return [Variance.of_mean([figure.value for figure in seeds]) for seeds in methods if len(seeds) > 1]


def _difference(ours: Sequence[Figure], theirs: Sequence[Figure]) -> Figure:
    """The difference of the two means.

    Resampling gives a gap no sound interval, so there the seeds' intervals are averaged.
    """
    difference = _mean(ours).minus(_mean(theirs))
    if not isinstance(ours[0], Gap | Aggregate):
        return difference
    low, high = np.mean([new.minus(old).interval for new in ours for old in theirs], 0).tolist()
    return replace(difference, bounds=(low, high))


def _mean(figures: Sequence[Figure]) -> Figure:
    first = figures[0]
    if len(figures) == 1:
        return first
    mean = combine(lambda *values: np.mean(values, 0), *figures, ideal=first.ideal, limits=first.limits)
    if all(figure.bounds for figure in figures):
        low, high = np.mean([figure.interval for figure in figures], 0).tolist()
        return replace(mean, bounds=(low, high))
    return replace(mean, trials=min(figure.trials for figure in figures))


def _widened(figure: Figure, between_seeds: Sequence[Variance]) -> Figure:
    """Widen each end of the interval by the variance between seeds. The interval never gets narrower."""
    if not between_seeds or math.isnan(figure.interval[0]):
        return figure
    half_widths = []
    for end in figure.interval:
        between_items = Variance.of_interval(end - figure.value, figure.groups)
        half_widths.append(max(between_items.half_width, Variance.of_sum([between_items, *between_seeds]).half_width))
    low = max(figure.limits[0], figure.value - half_widths[0])
    high = min(figure.limits[1], figure.value + half_widths[1])
    return replace(figure, bounds=(low, high))
