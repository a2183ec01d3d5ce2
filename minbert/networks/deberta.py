"""DeBERTa-v3 (He et al. 2021 and 2023): BERT with disentangled attention.

No position is added to the words. Each distance i − j has an embedding P of its own, which goes through the same
projections as the words do, and a score has three parts:

    score(i, j) = (qᵢ·kⱼ  +  qᵢ·K(Pᵢ₋ⱼ)  +  kⱼ·Q(Pᵢ₋ⱼ)) / √(3d)
                 content    content to     position to
                 to content   position       content
"""

import math

import torch
from torch import Tensor, nn

from minbert.config import Config
from minbert.encoder import Block, Encoder, attention
from minbert.fast import Dropout, Linear
from minbert.packing import Batch, Grid


class DisentangledAttention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.num_attention_heads
        self.qkv = Linear(config.hidden_size, 3 * config.hidden_size)  # the keys' bias matters here, unlike in BERT
        self.position_dropout = Dropout(config.hidden_dropout_prob)
        self.dropout = Dropout(config.attention_probs_dropout_prob)
        self.out = Linear(config.hidden_size, config.hidden_size)

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        # 1. Project the words, and the distances' embeddings.
        qkv = grid.pad(self.qkv(x)).unflatten(2, (3, self.heads, -1))  # [G, W, 3, H, d]
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))  # [G, H, W, d] each
        of_distances = self.qkv(self.position_dropout(grid.positions)).unflatten(1, (3, self.heads, -1))
        position_q, position_k, _ = of_distances.permute(1, 2, 3, 0)  # [H, d, 2W − 1] each

        # 2. Score each word against every distance, and pick out the distance to each other word.
        groups, heads, width, size = q.shape
        slots = torch.arange(width, device=x.device)
        distance = (slots[:, None] - slots + width - 1).expand(groups, heads, width, width)  # the place of i − j
        content_to_position = (q @ position_k).gather(3, distance)
        position_to_content = (k @ position_q).gather(3, distance.transpose(2, 3)).transpose(2, 3)

        # 3. Those two parts join the mask. `attention` computes the first, and divides it by √d.
        bias = grid.mask + (content_to_position + position_to_content) / math.sqrt(3 * size)
        side_by_side = attention(q / math.sqrt(3), k, v, bias, self.dropout).transpose(1, 2).flatten(2)  # [G, W, D]
        return self.out(grid.wanted(grid.unpad(side_by_side)))


class DebertaBlock(Block):
    attention_class = DisentangledAttention


class Deberta(Encoder):
    block_class = DebertaBlock

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        buckets = config.family_settings["position_buckets"]  # on each side
        self.distances = nn.Embedding(2 * buckets, config.hidden_size)
        self.distance_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self._rows = _rows_by_distance(config)

    def grid(self, batch: Batch, dtype: torch.dtype) -> Grid:
        """The grid also carries the embeddings of the distances from −(W − 1) to W − 1.

        A short batch needs only a few.
        """
        width, middle = batch.owners.shape[1], len(self._rows) // 2
        distances = torch.arange(1 - width, width, device=batch.ids.device).clamp(-middle, middle)
        embeddings = self.distance_norm(self.distances(distances.new_tensor(self._rows)[middle + distances]))
        return Grid.of(batch, dtype)._replace(positions=embeddings)


def _rows_by_distance(config: Config) -> list[int]:
    """The table's row for each distance, from the most negative. Near ones have their own, and far ones share a row."""
    settings, longest = config.family_settings, config.max_length
    buckets, stated = settings["position_buckets"], settings["max_relative_positions"]
    near, far = buckets // 2, stated if stated > 0 else longest
    distance = torch.arange(-longest, longest + 1, device="cpu")
    growth = (distance.abs().clamp(min=near) / near).log() / torch.tensor((far - 1) / near, device="cpu").log()
    shared = distance.sign() * (near + (growth * (near - 1)).ceil().long())
    return (buckets + distance.where(distance.abs() <= near, shared)).clamp(0, 2 * buckets - 1).tolist()
