"""From a change and its variance to a p-value, and from that to a verdict."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
import scipy

Verdict = Literal["better", "worse", "not distinguishable", "not computed", "changed"]
LEVEL = 0.05


class Significance(NamedTuple):
    p: float  # two-sided: the chance of so large a change if there were none. NaN if it is unknown.
    direction: Verdict  # the verdict, if p is small enough

    @property
    def verdict(self) -> Verdict:
        # An interval that ends exactly at 0 gives a p of 0.05, which rounding error must not take below the level.
        return "not distinguishable" if round(self.p, 9) >= LEVEL else self.direction


class Variance(NamedTuple):
    """The variance of an estimate, with its degrees of freedom."""

    value: float
    freedom: float

    @classmethod
    def of_interval(cls, half_width: float, groups: int) -> Self:
        """The variance that gives a 95% interval this half-width. `groups` were resampled, or 0 for single items."""
        freedom = groups - 1 if groups > 1 else math.inf
        return cls((half_width / _t_quantile(freedom)) ** 2, freedom)

    @classmethod
    def of_mean(cls, values: Sequence[float]) -> Self:
        return cls(float(np.var(values, ddof=1)) / len(values), len(values) - 1)

    @classmethod
    def of_sum(cls, parts: Sequence[Self]) -> Self:
        """The variance of a sum, with the degrees of freedom of Welch and Satterthwaite."""
        total = sum(part.value for part in parts)
        denominator = sum(part.value**2 / part.freedom for part in parts)
        return cls(total, total**2 / denominator if denominator else math.inf)

    @property
    def half_width(self) -> float:
        """Half the width of the 95% interval."""
        return _t_quantile(self.freedom) * math.sqrt(self.value)


def p_value(change: float, variances: Sequence[Variance]) -> float:
    """The two-sided p-value of Student's t, for a change whose variance is the sum of `variances`."""
    variance, freedom = Variance.of_sum(variances)
    if not variance:
        return float(change == 0)
    return float(2 * scipy.special.stdtr(min(freedom, 1e9), -abs(change) / math.sqrt(variance)))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm (1979): the i-th smallest of m is multiplied by m − i + 1, and none falls below an earlier one."""
    corrected = np.array(p_values, np.float64)
    count = int(np.isfinite(corrected).sum())
    order = np.argsort(corrected)[:count]
    corrected[order] = np.maximum.accumulate(corrected[order] * (count - np.arange(count))).clip(max=1)
    return list(corrected.tolist())


def _t_quantile(freedom: float) -> float:
    return float(scipy.special.stdtrit(min(freedom, 1e9), 1 - LEVEL / 2))
