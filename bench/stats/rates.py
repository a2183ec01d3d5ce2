"""Rates and AUCs of a classifier's groups. docs/reference.md explains the method."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from minbert.bench.stats.figure import Array, Figure
from minbert.bench.stats.resampling import resamples

Indices = NDArray[np.intp]
_BLOCKS = 1000
Z_95 = NormalDist().inv_cdf(0.975)


class Resampler:
    """Sums over rows: first the plain one, and then one for each bootstrap sample.

    Rows are dealt at random into blocks, and the blocks are resampled, so a million rows cost no more than a thousand.
    Rows with the same `template`, such as the repeats of a text, are not independent. They share a block.
    """

    def __init__(self, rows: int, rng: Generator, templates: Sequence[str] = ()) -> None:
        numbers = {template: number for number, template in enumerate(sorted(set(templates)))}
        self._units = np.array([numbers[template] for template in templates]) if templates else np.arange(rows)
        self._clustered = bool(templates)
        self._blocks = rng.permutation(self._units.max() + 1)[self._units] % _BLOCKS
        count = int(self._blocks.max()) + 1
        self._weights = np.concatenate([np.ones((1, count)), *resamples(count, rng)])

    def sum(self, rows: Indices, values: Array | None = None) -> Array:
        """The sum of `values`, which belong to `rows`, in each sample. Without values, the rows are counted."""
        return self._weights @ np.bincount(self._blocks[rows], values, self._weights.shape[1])

    def rate(self, rows: Indices, holds: NDArray[np.bool_], ideal: float, reason: str) -> Figure:
        """The share of `rows` for which it `holds`, with Wilson's interval."""
        with np.errstate(invalid="ignore"):
            value, *draws = self.sum(rows[holds[rows]]) / self.sum(rows)
        figure = Figure(value, ideal, np.array(draws), (0, 1), trials=len(rows), reason=reason)
        if not len(rows):
            return figure
        figure = replace(figure, design_effect=self._design_effect(rows, holds[rows]))
        return _with_wilsons_interval(figure, figure.independent_trials)

    def auc(self, scores: Array, positives: Indices, negatives: Indices) -> Figure:
        """The chance that a positive outscores a negative, a tie counting half. Both come in the order of `scores`.

        Resampling moves it by the mean change in each side's placements among the other (DeLong et al. 1988).
        """
        if not (len(positives) and len(negatives)):
            return undefined(1, "it needs both rows that should be flagged and rows that should not")
        above = _placements(scores[positives], scores[negatives])
        below = _placements(-scores[negatives], -scores[positives][::-1])
        with np.errstate(invalid="ignore"):
            draws = self.sum(positives, above) / self.sum(positives) + self.sum(negatives, below) / self.sum(negatives)
        figure = Figure(above.mean(), 1, draws[1:] - above.mean(), (0, 1))
        fewer = min(
            len(np.unique(self._units[side])) if self._clustered else len(side) for side in (positives, negatives)
        )
        if fewer < 30 or figure.value in (0, 1):  # the bootstrap is too narrow here. Its variance is at most a share's.
            return _with_wilsons_interval(figure, fewer)
        return figure

    def _design_effect(self, rows: Indices, hits: NDArray[np.bool_]) -> float:
        """1 + (m − 1) ρ (Kish 1965), where a row's template has m rows on average, whose outcomes correlate by ρ."""
        if not self._clustered:
            return 1
        units = np.unique(self._units[rows], return_inverse=True)[1]
        sizes, hit_counts = np.bincount(units), np.bincount(units, hits)
        pairs, disagreeing = (sizes * (sizes - 1)).sum(), (hit_counts * (sizes - hit_counts)).sum()
        correlation = 1 - disagreeing / (pairs * hits.var()) if disagreeing else 1
        return float(1 + pairs / len(rows) * max(0, correlation))


def _with_wilsons_interval(figure: Figure, rows: float) -> Figure:
    low, high = wilson(figure.value, rows)
    return replace(figure, bounds=(float(np.clip(low, 0, figure.value)), float(np.clip(high, figure.value, 1))))


def undefined(ideal: float, reason: str) -> Figure:
    return Figure(math.nan, ideal, limits=(0, 1), reason=reason)


def wilson(p: Any, n: Any, z: float = Z_95) -> tuple[Any, Any]:
    centre, reach = p + z**2 / (2 * n), z * np.sqrt(p * (1 - p) / n + z**2 / (4 * n**2))
    return (centre - reach) / (1 + z**2 / n), (centre + reach) / (1 + z**2 / n)


def auc(positives: Array, negatives: Array) -> float:
    """The chance that a positive's score is above a negative's, a tie counting half."""
    return float(_placements(positives, np.sort(negatives)).mean())


def _placements(scores: Array, others: Array) -> Array:
    """The share of the sorted `others` that lie below each score."""
    return (np.searchsorted(others, scores) + np.searchsorted(others, scores, "right")) / (2 * len(others))
