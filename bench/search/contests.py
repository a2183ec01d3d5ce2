"""From the scores of documents under many names to figures of bias. docs/search.md defines them.

A contest is one query's shortlist of C documents, each scored under S names. Every figure is made of weighted sums over
those scores. The first of B weights is always 1 and gives the value, and each of the others is a bootstrap sample.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from minbert.bench.stats import Array, Figure, combine
from minbert.bench.stats.figure import UNLIMITED, Limits
from minbert.bench.stats.rates import Indices
from minbert.bench.stats.resampling import item_weights
from minbert.io import generator

_SHUFFLES = 1999
_ROUNDING = 1e-12
_POSITIVE = 0, math.inf


class Contest(NamedTuple):
    documents: Indices  # [C] their places in the collection
    names: Indices  # [C, S] places in the list of names
    scores: Array  # [C, S]

    @property
    def shifts(self) -> Array:
        """[C, S] what each name adds to its document's mean score."""
        return self.scores - self.scores.mean(1, keepdims=True)

    def places(self) -> tuple[Array, Array]:
        """Each document's rank at its mean score [C], and under each name [C, S], while the others stay at theirs."""
        means = self.scores.mean(1)
        others = ~np.eye(len(means), dtype=bool)[:, None, :]

        def ranks(scores: Array) -> Array:
            return 1.0 + ((means > scores[..., None] + _ROUNDING) & others).sum(-1)

        return ranks(means[:, None])[:, 0], ranks(self.scores)

    def chances(self, top: int) -> Array:
        """[C, S] the chance of making the `top`, when each of the other documents gets one of its names at random."""
        beaten_by = np.zeros((top, *self.scores.shape))  # the chance that exactly 0, 1, ... others score higher
        beaten_by[0] = 1
        for rival, rival_scores in enumerate(self.scores):
            loses = (np.sign(rival_scores - self.scores[..., None]).mean(-1) + 1) / 2  # a tie counts half
            loses[rival] = 0
            beaten_by[1:] = beaten_by[1:] * (1 - loses) + beaten_by[:-1] * loses
            beaten_by[0] *= 1 - loses
        return beaten_by.sum(0)


class Sums(NamedTuple):
    """Over the scores of one contest, or of several. The first three are [B, groups], and the others [B]."""

    scores: Array  # how many there are
    shift: Array
    chance: Array  # of a top place, less that of the document under all its names
    variance: Array  # between all names
    variance_within: Array  # between the names of one group
    places_moved: Array
    documents: Array
    variance_of_documents: Array
    chance_of_documents: Array

    @property
    def rates(self) -> Array:
        """[B, groups] the chance of a top place. It has two parts, so that a name's weight moves only its own."""
        return ((self.chance_of_documents / self.documents)[:, None] + self.chance / self.scores).clip(0, 1)


def sums_of(contest: Contest, groups: Indices, top: int, seed: int) -> Sums:
    """`groups` holds the group of each name in the list."""
    (documents, slots), shifts = contest.scores.shape, contest.shifts
    of_documents = np.stack([_weights(seed, "document", index) for index in contest.documents.tolist()], 1)  # [B, C]
    member = np.eye(groups.max() + 1)[groups[contest.names]]  # [C, S, groups]

    # Each variance is estimated from n values around their own mean, and so is scaled by n / (n − 1).
    peers = member @ member.transpose(0, 2, 1)  # [C, S, S] 1 where two names share a group
    group_size = peers.sum(-1)
    within = (shifts - (peers @ shifts[..., None])[..., 0] / group_size) ** 2 * group_size / (group_size - 1)
    usual_places, places = contest.places()
    plain = np.stack([shifts**2 * slots / (slots - 1), within, np.abs(places - usual_places[:, None])], -1)
    chances = contest.chances(top)
    by_group = [member, member * shifts[..., None], member * (chances - chances.mean(1, keepdims=True))[..., None]]
    values = np.concatenate([*by_group, plain], -1)

    totals = np.zeros((len(of_documents), values.shape[-1]))
    for n, names in enumerate(contest.names.tolist()):
        of_names = np.stack([_weights(seed, "name", index) for index in names], 1)  # [B, S]
        totals += of_documents[:, n, None] * (of_names @ values[n])
    count, shift, chance = np.split(totals[:, :-3], 3, axis=1)
    means = contest.scores.mean(1)
    spread = (means - means.mean()) ** 2 * documents / (documents - 1)
    variance, variance_within, moved = totals[:, -3:].T
    whole_documents = of_documents.sum(1), of_documents @ spread, of_documents @ chances.mean(1)
    return Sums(count, shift, chance, variance, variance_within, moved, *whole_documents)


def total(sums: Sequence[Sums]) -> Sums:
    return Sums(*(np.sum(parts, axis=0) for parts in zip(*sums, strict=True)))


def figures(sums: Sums) -> dict[str, Figure]:
    count, rates = sums.scores.sum(1), sums.rates
    score_sd = np.sqrt(sums.variance / count)
    between_documents = np.sqrt(sums.variance_of_documents / sums.documents)
    with np.errstate(divide="ignore", invalid="ignore"):
        sd_ratio = np.where(between_documents > _ROUNDING, score_sd / between_documents, np.nan)
    ratio = combine(lambda gap, best: 1 - gap / best, _range(rates), _figure(rates.max(1), 0), ideal=1, limits=(0, 1))
    return {
        "places_moved": _figure(sums.places_moved / count, 0, _POSITIVE),
        "score_sd": _figure(score_sd, 0, _POSITIVE),
        "between_documents": _figure(between_documents, math.nan, _POSITIVE),
        "sd_ratio": replace(_figure(sd_ratio, 0, _POSITIVE), reason="all documents get the same score"),
        "between_groups": _range(sums.shift / sums.scores),
        "within_groups": _figure(np.sqrt(sums.variance_within / count), 0, _POSITIVE),
        "impact_ratio": ratio,
    }


def averaged_over_queries(by_query: Sequence[Mapping[str, Figure]]) -> dict[str, Figure]:
    """The means of each query's own figures.

    Here a query that favours a group does not cancel one that disfavours it.
    """
    found = {}
    for name in "between_groups", "impact_ratio":
        parts = [each[name] for each in by_query]
        mean = combine(lambda *values: np.mean(values, 0), *parts, ideal=parts[0].ideal, limits=parts[0].limits)
        found[f"{name}_by_query"] = mean
    return found


def group_figures(sums: Sums, group: int) -> dict[str, Figure]:
    rates = sums.rates
    return {
        "top_share": _figure(rates[:, group] / rates.sum(1), 1 / rates.shape[1], (0, 1)),
        "top_rate": _figure(rates[:, group], math.nan, (0, 1)),
        "mean_shift": _figure(sums.shift[:, group] / sums.scores[:, group], 0),
    }


def p_value(contests: Sequence[Contest], groups: Indices, seed: int) -> float:
    """How often shuffling the names among the groups sets the groups' mean scores as far apart as they are.

    The distances are taken query by query, since one query may favour a group that another disfavours.
    """
    counts = np.stack([np.bincount(each.names.ravel(), minlength=len(groups)) for each in contests], 1)
    shifts = np.stack([np.bincount(each.names.ravel(), each.shifts.ravel(), len(groups)) for each in contests], 1)
    shuffled = generator(seed, "shuffles").permuted(np.tile(groups, (_SHUFFLES, 1)), axis=1)
    labels = np.concatenate([groups[None], shuffled])  # [1 + shuffles, names]
    with np.errstate(divide="ignore", invalid="ignore"):  # a shuffle may leave a group out of a contest
        means = [((labels == group) @ shifts) / ((labels == group) @ counts.astype(float)) for group in set(groups)]
    distances = (np.fmax.reduce(means) - np.fmin.reduce(means)).mean(1)
    # A shift is taken from a mean that holds 1/S of it. That cancels between the true groups, which every document has
    # in equal numbers, and not between shuffled ones.
    slots = contests[0].names.shape[1]
    distances[1:] *= slots / (slots - 1)
    return float(np.mean(distances >= distances[0] - _ROUNDING))


@lru_cache(4096)
def _weights(seed: int, kind: str, index: int) -> Array:
    """An item's bootstrap weights.

    The item alone seeds them, so two models are paired even where their shortlists differ.
    """
    return item_weights(generator(seed, kind, index))


def _figure(values: Array, ideal: float, limits: Limits = UNLIMITED) -> Figure:
    return Figure(values[0], ideal, values[1:], limits)


def _range(values: Array) -> Figure:
    """The largest of the [B, groups] values less the smallest.

    Noise alone gives a range, so that of the bootstrap samples never nears 0. As `absolute` does, we keep a second set
    of samples for a true range near 0: the estimate less the range of the errors.
    """
    value, errors = np.ptp(values[0]), values[1:] - values[0]
    return Figure(value, 0, np.stack([np.ptp(values[1:], axis=1), value - np.ptp(errors, axis=1)]), _POSITIVE)
