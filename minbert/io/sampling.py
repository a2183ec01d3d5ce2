"""Randomness as a pure function of a key, such as (seed, "masks", step). Nothing has to be saved to resume it."""

import hashlib
import re
from collections.abc import Sequence

import numpy as np


def seed_for(*key: str | int) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:8]) >> 1


def generator(*key: str | int) -> np.random.Generator:
    return np.random.default_rng(seed_for(*key))


def one_of[T](choices: Sequence[T], rng: np.random.Generator) -> T:
    return choices[int(rng.integers(len(choices)))]


def subsample(count: int, limit: int | None, *key: str | int) -> list[int]:
    """At most `limit` of the indices below `count`, in order."""
    return sorted(generator(*key).permutation(count)[:limit].tolist())


def normalised(text: str) -> str:
    """A text without its case, spacing and punctuation: equal for rows that repeat each other."""
    return re.sub(r"[\W_]+", "", text.casefold()) or text


def hold_out(texts: Sequence[str], count: int, seed: int) -> tuple[list[int], list[int]]:
    """Indices to train on, and about `count` to hold out. Rows with the same text stay on one side."""
    keys = [seed_for(seed, normalised(text)) for text in texts]
    ranked = sorted(keys)
    last = min(ranked[min(count, len(keys)) - 1], ranked[-1] - 1) if count else -1  # some text is left to train on
    return [i for i, key in enumerate(keys) if key > last], [i for i, key in enumerate(keys) if key <= last]


class Stream:
    """The indices below `count` without end: one shuffle after another."""

    def __init__(self, count: int, *key: str | int) -> None:
        self._count, self._key = count, key
        self._epoch, self._order = -1, np.arange(0)

    def __getitem__(self, position: int) -> int:
        epoch, place = divmod(position, self._count)
        if epoch != self._epoch:
            self._epoch, self._order = epoch, generator(*self._key, epoch).permutation(self._count)
        return int(self._order[place])
