"""From the scores of items to a figure with its bootstrap samples.

Give every model an `rng` with the same seed, and their figures are paired.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy  # which loads each of its parts at first use
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from minbert.bench.stats.figure import UNLIMITED, Array, Figure, Limits

_SAMPLES = 2000


def resamples(count: int, rng: Generator) -> Iterator[Array]:
    """How often each item is in each bootstrap sample, as [samples, count]. They come in chunks, to save memory."""
    chunk = max(1, min(_SAMPLES, 4_000_000 // count))
    for start in range(0, _SAMPLES, chunk):
        samples = min(chunk, _SAMPLES - start)
        picks = rng.integers(count, size=(samples, count)) + count * np.arange(samples)[:, None]
        yield np.bincount(picks.ravel(), minlength=samples * count).reshape(samples, count).astype(np.float64)


def item_weights(rng: Generator) -> Array:
    """One item's weight in the value, which is 1, and then in each sample of the Bayesian bootstrap (Rubin 1981).

    No weight is 0, so no sample loses a whole group. It needs no list of the other items.
    """
    return np.concatenate([[1], rng.exponential(size=_SAMPLES)])


def bootstrap(
    statistic: Callable[[Array], Array],
    count: int,
    rng: Generator,
    ideal: float,
    limits: Limits = UNLIMITED,
    keys: Sequence[str] = (),
) -> Figure:
    """Any statistic of `count` items. It takes [samples, count] weights, and gives a value for each sample.

    Items with equal `keys` are resampled together.
    """
    units = np.unique(np.array(keys, object), return_inverse=True)[1] if keys else slice(None)
    with np.errstate(divide="ignore", invalid="ignore"):
        draws = np.concatenate([statistic(weights[:, units]) for weights in resamples(len(set(keys)) or count, rng)])
        return Figure(statistic(np.ones((1, count)))[0], ideal, draws, limits)


def mean(
    values: ArrayLike, rng: Generator, ideal: float, limits: Limits = UNLIMITED, keys: Sequence[str] = ()
) -> Figure:
    """A skipped item is NaN and keeps its place, so that models which skip different items stay paired."""
    known, scores = ~np.isnan(np.asarray(values)), np.nan_to_num(np.asarray(values, np.float64))
    return bootstrap(lambda weights: weights @ scores / (weights @ known), len(scores), rng, ideal, limits, keys)


def share(values: ArrayLike, rng: Generator, ideal: float, top: float = 1) -> Figure:
    """The mean of values that are each 0 or `top`."""
    return replace(mean(values, rng, ideal, (0, top)), trials=int((~np.isnan(np.asarray(values))).sum()))


def mean_of_groups(groups: list[Array], rng: Generator, ideal: float, limits: Limits = UNLIMITED) -> Figure:
    """The mean of the groups' means. Each bootstrap sample picks groups, and then items within each pick."""
    count = len(groups)
    picks = rng.integers(count, size=(_SAMPLES, count))
    means, drawn = np.full(count, np.nan), np.full((_SAMPLES, count), np.nan)
    for index, values in enumerate(groups):
        chosen = picks == index
        samples = values[rng.integers(len(values), size=(chosen.sum(), len(values)))]
        means[index], drawn[chosen] = _known_mean(values), _known_mean(samples)
    figure = Figure(float(_known_mean(means)), ideal, _known_mean(drawn), limits, count, _known_mean(means[picks]))
    if figure.value not in limits:
        return figure
    return replace(figure, bounds=replace(figure, trials=int(np.isfinite(means).sum())).interval)  # a trial a group


def correlation(x: Array, y: Array, rng: Generator, *, ranks: bool = False, keys: Sequence[str] = ()) -> Figure:
    """Pearson's r, or with `ranks` Spearman's ρ."""
    x, y = (scipy.stats.rankdata(values) if ranks else values for values in (x, y))
    x, y = x - x.mean(), y - y.mean()

    def r(weights: Array) -> Array:
        mx, my, xx, yy, xy = (weights @ values / weights.sum(1) for values in (x, y, x * x, y * y, x * y))
        spread = np.sqrt((xx - mx**2) * (yy - my**2))
        return np.where(spread > 1e-12, (xy - mx * my) / spread, np.nan).clip(-1, 1)

    return replace(bootstrap(r, len(x), rng, 1, (-1, 1), keys), reason="the predictions or the labels do not vary")


def macro_f1(
    truth: NDArray[np.bool_], predicted: NDArray[np.bool_], rng: Generator, keys: Sequence[str] = ()
) -> Figure:
    """The mean of the labels' F1 scores, from two [N, labels] tables. A label that is in neither is left out."""

    def score(weights: Array) -> Array:
        hits, errors = weights @ (truth & predicted), weights @ (truth != predicted)
        return np.nansum(2 * hits / (2 * hits + errors), 1) / (hits + errors > 0).sum(1)

    return replace(bootstrap(score, len(truth), rng, 1, (0, 1), keys), reason="no row has a label, or is given one")


def _known_mean(values: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.nansum(values, -1) / (~np.isnan(values)).sum(-1)
