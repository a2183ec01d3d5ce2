"""A figure with its bootstrap samples, and its confidence interval. docs/reference.md explains the method."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import NDArray

from minbert.bench.stats.significance import Significance, Variance, Verdict, p_value

Array = NDArray[np.float64]
Limits = tuple[float, float]
UNLIMITED = -math.inf, math.inf


@dataclass(frozen=True)
class Figure:
    """A measure of an encoder or a classifier. Figures resampled from the same items with one seed are paired."""

    value: float
    ideal: float  # the best value: 50 for a stereotype score, 0 for a gap, infinity where more is better, NaN if none
    # The value in each bootstrap sample of the items, as [1, samples]. `absolute` gives a figure a second row.
    draws: Array = field(default_factory=lambda: np.zeros(0), repr=False)
    limits: Limits = UNLIMITED  # of what the value can be
    groups: int = 0  # where items come in groups: how many, and the bootstrap samples of the groups alone
    between: Array | None = field(default=None, repr=False)
    trials: int = 0  # for a share of items, how many there are; for a gap, those of the smaller of its two groups
    reason: str = "no item could be scored"  # why the value is NaN, if it is
    bounds: Limits | None = None  # the interval, where a formula gives a better one than the bootstrap does
    design_effect: float = 1  # how many of the `trials` are worth one independent item, where items repeat each other

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", float(self.value))
        object.__setattr__(self, "draws", np.atleast_2d(np.asarray(self.draws, np.float64)))

    @property
    def independent_trials(self) -> float:
        return self.trials / self.design_effect

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval."""
        if self.bounds:
            return self.bounds
        usable = self.draws[:, np.isfinite(self.draws).all(0)]
        if not usable.size or not math.isfinite(self.value):
            return math.nan, math.nan
        if self.trials and self.value in self.limits:  # every sample is the same, so take the exact binomial bound
            reach = self.limits[1] * (1 - 0.025 ** (1 / self.trials))
            return (self.value - reach, self.value) if self.value else (0.0, reach)
        ends = np.quantile(self.value + (usable - self.value) * self._stretch(), [0.025, 0.975], axis=1)
        low, high = min(ends[0].min(), self.value), max(ends[1].max(), self.value)
        return float(max(low, self.limits[0])), float(min(high, self.limits[1]))

    def minus(self, baseline: Figure) -> Figure:
        """The paired difference."""
        if not (self.draws.size and baseline.draws.size):
            return Figure(self.value - baseline.value, 0)
        between = None if self.between is None or baseline.between is None else self.between - baseline.between
        limits = self.limits[0] - baseline.limits[1], self.limits[1] - baseline.limits[0]
        return Figure(self.value - baseline.value, 0, self.draws - baseline.draws, limits, self.groups, between)

    def verdict(self, baseline: Figure) -> Verdict:
        """Whether this is nearer the ideal than `baseline` is, by more than the noise in their difference."""
        return significance(self.cost().minus(baseline.cost()), [self, baseline]).verdict

    def cost(self) -> Figure:
        """A figure that is lower where this one is better. One with no ideal stays as it is."""
        if self.ideal <= self.limits[0] or math.isnan(self.ideal):
            return self
        if self.ideal >= self.limits[1]:
            return combine(np.negative, self)
        return absolute(combine(lambda x: x - self.ideal, self))

    def _stretch(self) -> float:
        """Resampling groups and then their items counts the items' noise twice, and few groups need Student's t.

        This factor gives the bootstrap samples the variance between groups, or that of the items if it is larger.
        """
        if self.between is None or self.groups < 2:
            return 1.0
        total = float(np.nanvar(self.draws[0]))
        if total == 0:
            return 1.0
        between, freedom = float(np.nanvar(self.between)), self.groups - 1
        wider = scipy.special.stdtrit(freedom, 0.975) / scipy.special.ndtri(0.975)  # Student's quantile ÷ the normal
        return math.sqrt(max(between * self.groups / freedom * wider**2, total - between) / total)


def significance(rise: Figure, figures: Sequence[Figure], between_seeds: Sequence[Variance] = ()) -> Significance:
    """The one rule behind every verdict. `rise` is the paired change in cost between the two sides' `figures`."""
    low, high = rise.interval
    if math.isnan(low):
        return Significance(math.nan, "not computed")
    towards_zero = high if rise.value < 0 else low
    between_items = Variance.of_interval(towards_zero - rise.value, rise.groups)
    # Adding the seeds' variance must never make a change more significant, as it could by its degrees of freedom.
    p = max(p_value(rise.value, [between_items]), p_value(rise.value, [between_items, *between_seeds]))
    if trials := min(figure.trials for figure in figures):
        # A sign test for shares: k items all move one way by chance once in 2ᵏ⁻¹, which no bootstrap sample shows.
        items_changed = abs(rise.value) / figures[0].limits[1] * trials
        p = max(p, min(1, 2 ** (1 - items_changed)))
    if math.isnan(figures[0].ideal):
        return Significance(p, "changed")
    return Significance(p, "better" if rise.value < 0 else "worse")


def combine(function: Callable[..., Array], *parts: Figure, ideal: float = 0, limits: Limits = UNLIMITED) -> Figure:
    """A function of figures, applied to their values and to each bootstrap sample."""
    betweens = [part.between for part in parts]
    between = None if any(draws is None for draws in betweens) else function(*betweens)
    value = float(function(*(np.float64(part.value) for part in parts)))
    draws, reason = function(*(part.draws for part in parts)), max(parts, key=lambda x: math.isnan(x.value)).reason
    return Figure(value, ideal, draws, limits, parts[0].groups, between, reason=reason)


def add_variance(figure: Figure, variance: Variance) -> Figure:
    """The figure with a further, independent error in its interval and in its bootstrap samples."""
    reach = np.hypot(np.subtract(figure.interval, figure.value), variance.half_width)
    low, high = np.clip(figure.value + reach * [-1, 1], *figure.limits).tolist()
    errors = np.random.default_rng(0).standard_t(variance.freedom, figure.draws.shape) * math.sqrt(variance.value)
    return replace(figure, draws=figure.draws + errors, bounds=(low, high))


def absolute(figure: Figure) -> Figure:
    """|figure|. Taking the absolute value of each bootstrap sample would push them all up, so no interval reached 0.

    We keep two sets of bootstrap samples, and an interval spans both. For a true value far from 0, the truth is
    |estimate| ± error. For one near 0, the estimate is itself error, and the truth is |estimate| − |error|.
    """
    size, sign = abs(figure.value), math.copysign(1, figure.value)
    error = sign * (figure.draws[0] - figure.value)
    near_zero = error.size > 0 and size < 2.5 * np.nanstd(error)
    draws = size + np.stack([error, -np.abs(error) if near_zero else error])
    between = None if figure.between is None else size + sign * (figure.between - figure.value)
    return replace(figure, value=size, ideal=0, draws=draws, limits=(0, math.inf), between=between, bounds=None)
