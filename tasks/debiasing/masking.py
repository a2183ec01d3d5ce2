"""Choosing the tokens that a model must predict."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from minbert import Batch, Tokens

Places = NDArray[np.intp]


class Masked(NamedTuple):
    tokens: Tokens  # what the encoder reads
    places: Places  # where it is asked
    answers: NDArray[np.int32]


def choose(tokens: Tokens, rate: float, rng: np.random.Generator) -> Places:
    """Choose the places to mask: each one between the two special tokens with probability `rate`, and at least one."""
    draws = (rng.random(len(tokens.ids)) / rate)[1:-1]
    return 1 + np.flatnonzero((draws < 1) | (draws == draws.min(initial=np.inf)))


def mask(tokens: Tokens, places: Places, mask_id: int) -> Masked:
    return Masked(tokens.masked(places.tolist(), mask_id), places, tokens.ids[places])


def rows(batch: Batch, first: int, sentences: Sequence[Masked]) -> Tensor:
    """[M]: the rows that are asked, for sentences that follow each other in `batch` from number `first`."""
    starts = batch.offsets.tolist()[first:]
    found = [start + sentence.places for start, sentence in zip(starts, sentences, strict=False)]
    return torch.from_numpy(np.concatenate([*found, np.zeros(0, np.int64)]))
