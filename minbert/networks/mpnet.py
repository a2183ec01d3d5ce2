"""MPNet (Song et al. 2020): BERT with a relative position bias, as in T5 (Raffel et al. 2020).

    attention = softmax(q kᵀ / √d + b) v

Each head learns one number b for each bucket of distances from a query to a key. All layers share those numbers.
"""

import math

import torch
from torch import nn

from minbert.config import Config
from minbert.encoder import Encoder
from minbert.packing import Batch, Grid

_BUCKETS = 16  # on each side of the query. The first half hold one distance each, and the others ever more.
_FAR = 128  # all distances from here on share the last bucket


def _buckets_by_distance() -> list[int]:
    """The bucket of each distance from 0 to _FAR.

    It is computed in float32, as when the published weights were trained.
    """
    exact = _BUCKETS // 2
    distance = torch.arange(exact, _FAR + 1, dtype=torch.float32, device="cpu")
    widening = exact + ((distance / exact).log() / math.log(_FAR / exact) * exact).long()
    return [*range(exact), *widening.clamp(max=_BUCKETS - 1).tolist()]


class MPNet(Encoder):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.relative_bias = nn.Embedding(2 * _BUCKETS, config.num_attention_heads)
        self._buckets = _buckets_by_distance()

    def grid(self, batch: Batch, dtype: torch.dtype) -> Grid:
        """The bias joins the mask, which attention adds to its scores anyway. So the blocks are BERT's own."""
        grid = Grid.of(batch, dtype)
        slots = torch.arange(batch.owners.shape[1], device=grid.mask.device)
        # A sentence's slots are in a row, so they give its distances.
        ahead = slots - slots[:, None]  # [W, W] how far each key lies after each query
        bucket = slots.new_tensor(self._buckets)[ahead.abs().clamp(max=_FAR)] + _BUCKETS * (ahead > 0)
        bias = self.relative_bias(bucket).permute(2, 0, 1)  # [H, W, W]
        return grid._replace(mask=grid.mask + bias.to(dtype))
