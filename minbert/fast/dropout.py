"""Dropout, with a cheaper mask on the CPU."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LEVELS, _POOL = 2**16, 2**23


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p) if self.training else x


def dropout(x: Tensor, p: float) -> Tensor:
    """Zero each value with probability p, and scale the rest so that the mean stays the same.

    PyTorch's CPU kernel makes one slow draw per value. Here eight million are made once, and a mask is a stretch of
    them. PyTorch's generator says where it starts, so seeding works as usual. p is rounded to a multiple of 1/65536.
    """
    if p == 0:
        return x
    if x.device.type != "cpu":
        return F.dropout(x, p)
    dropped = min(round(p * _LEVELS), _LEVELS - 1)
    keep: Tensor = _mask(torch.randint(2**62, ()), x.shape, dropped)
    return (x * keep).mul_(_LEVELS / (_LEVELS - dropped))


@functools.lru_cache(4)
def _pool(dropped: int) -> Tensor:
    draws = np.random.SFC64(0).random_raw(_POOL // 4).view(np.uint16)
    return torch.from_numpy((draws >= dropped).view(np.uint8))  # bytes multiply faster than booleans


@torch.library.custom_op("minbert::dropout_mask", mutates_args=())  # so that torch.compile calls it as it is
def _mask(seed: Tensor, shape: Sequence[int], dropped: int) -> Tensor:
    """A large mask comes in pieces of up to an eighth of the pool, each from a place of its own."""
    mask, piece = torch.empty(math.prod(shape), dtype=torch.uint8), _POOL // 8
    for number, part in enumerate(mask.split(piece), 1):
        start = int(seed) * number % (2**61 - 1) % (_POOL - piece)
        part.copy_(_pool(dropped)[start : start + len(part)])
    return mask.view(tuple(shape))


@_mask.register_fake
def _(seed: Tensor, shape: Sequence[int], dropped: int) -> Tensor:
    return seed.new_empty(shape, dtype=torch.uint8)
