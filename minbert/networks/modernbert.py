"""ModernBERT (Warner et al. 2024). It differs from BERT in four ways:

rotary positions    queries and keys are turned by angles that grow with their positions (Su et al. 2021)
local attention     two layers in three look only at the tokens nearby
a gated MLP         activation(x W₁) ⊙ x W₂ (Shazeer 2020)
the norm first      x + sublayer(norm(x)), with one more norm at the very end
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minbert.config import Config
from minbert.encoder import Encoder, attention
from minbert.fast import Dropout, Linear
from minbert.heads import mean_pool
from minbert.packing import Batch, Grid

_GLOBAL, _LOCAL = "full_attention", "sliding_attention"  # the two kinds of layer, as config.json names them


def rotated(x: Tensor, angles: Tensor) -> Tensor:
    """Turn each pair (xᵢ, x_{i + d/2}) by its angle. A product q·k then depends on the distance between the two alone.

    `x` is [T, H, d], and `angles` is [T, d/2].
    """
    first, second = x.chunk(2, dim=-1)
    cos, sin = angles.cos()[:, None], angles.sin()[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


def with_neighbours(chunks: Tensor, dim: int) -> Tensor:
    """Join each chunk, along `dim`, to the chunk before it and the one after."""
    return torch.cat([chunks.roll(1, 0), chunks, chunks.roll(-1, 0)], dim)


class RotaryAttention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads, bias = config.num_attention_heads, config.has_bias("attention")
        self.qkv = Linear(config.hidden_size, 3 * config.hidden_size, bias)
        self.dropout = Dropout(config.attention_probs_dropout_prob)
        self.out = Linear(config.hidden_size, config.hidden_size, bias)

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        assert grid.positions is not None
        q, k, v = self.qkv(x).unflatten(1, (3, self.heads, -1)).unbind(1)  # [T, H, d] each
        q, k = rotated(q, grid.positions), rotated(k, grid.positions)
        q, k, v = (grid.pad(part.flatten(1)).unflatten(2, (self.heads, -1)).transpose(1, 2) for part in (q, k, v))
        if grid.in_chunks:
            k, v = with_neighbours(k, 2), with_neighbours(v, 2)
        side_by_side = attention(q, k, v, grid.mask, self.dropout).transpose(1, 2).flatten(2)  # [G, W, D]
        return self.out(grid.wanted(grid.unpad(side_by_side)))


class GatedMLP(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.up = Linear(config.hidden_size, 2 * config.intermediate_size, config.has_bias("mlp"))
        self.activation, self.dropout = config.activation, Dropout(config.hidden_dropout_prob)
        self.down = Linear(config.intermediate_size, config.hidden_size, config.has_bias("mlp"))

    def forward(self, x: Tensor) -> Tensor:
        values, gate = self.up(x).chunk(2, dim=-1)
        return self.down(self.dropout(self.activation(values) * gate))


class ModernBlock(nn.Module):
    def __init__(self, config: Config, *, is_first: bool) -> None:
        super().__init__()
        self.attention_norm = nn.Identity() if is_first else config.new_norm()  # the embeddings have just had theirs
        self.attention = RotaryAttention(config)
        self.dropout = Dropout(config.attention_probs_dropout_prob)
        self.mlp_norm = config.new_norm()
        self.mlp = GatedMLP(config)

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        x = grid.wanted(x) + self.dropout(self.attention(self.attention_norm(x), grid))
        return x + self.mlp(self.mlp_norm(x))


class ModernBert(Encoder):
    def __init__(self, config: Config) -> None:
        nn.Module.__init__(self)  # it has none of BERT's layers
        self.config, layers, settings = config, range(config.num_hidden_layers), config.family_settings
        self.words = nn.Embedding(config.vocab_size, config.hidden_size, padding_idx=config.pad_token_id)
        self.positions = self.types = None
        self.norm, self.dropout = config.new_norm(), Dropout(settings["embedding_dropout"])
        self.blocks = nn.ModuleList(ModernBlock(config, is_first=layer == 0) for layer in layers)
        self.final_norm = config.new_norm()

        usual_kinds = [_LOCAL if layer % settings["global_attn_every_n_layers"] else _GLOBAL for layer in layers]
        self.kinds, self.reach = settings.get("layer_types", usual_kinds), settings["local_attention"] // 2
        self.thetas = {_GLOBAL: settings["global_rope_theta"], _LOCAL: settings["local_rope_theta"]}

    def encode(self, x: Tensor, batch: Batch, rows: Tensor | None = None, layers: slice = slice(None)) -> Tensor:
        grids = {_GLOBAL: Grid.of(batch, x.dtype), _LOCAL: self._local_grid(batch, x.dtype)}
        grids = {kind: grid._replace(positions=self._angles(batch, kind)) for kind, grid in grids.items()}
        if not layers.start:
            x = self.dropout(x)
        for block, kind in list(zip(self.blocks, self.kinds, strict=True))[layers]:
            if block is self.blocks[-1]:
                return self.final_norm(self.through(block, x, grids[kind]._replace(rows=rows)))
            x = self.through(block, x, grids[kind])
        return x

    def summary(self, x: Tensor, batch: Batch, layers: slice = slice(None)) -> Tensor:
        if self.config.classifies_the_mean:
            return mean_pool(self.encode(x, batch, layers=layers), batch)
        return super().summary(x, batch, layers)

    def _angles(self, batch: Batch, kind: str) -> Tensor:
        """[T, d/2] position / θ^(2i/d). The first pairs turn fast, and the last slowly."""
        size = self.config.hidden_size // self.config.num_attention_heads
        exponents = torch.arange(0, size, 2, dtype=torch.float32, device=batch.ids.device) / size
        return batch.positions[:, None] * (1 / self.thetas[kind] ** exponents)

    def _local_grid(self, batch: Batch, dtype: torch.dtype) -> Grid:
        """A token sees those that are at most `reach` away."""
        width, device = batch.owners.shape[1], batch.ids.device
        if torch.compiler.is_exporting() or width <= 3 * self.reach:  # an ONNX graph must serve every length
            grid, slots = Grid.of(batch, dtype), torch.arange(width, device=device)
            return grid._replace(mask=grid.mask.masked_fill((slots[:, None] - slots).abs() > self.reach, -math.inf))

        # A [W, W] square would be mostly masked. So we cut the packed tokens into C chunks of `reach` tokens, and each
        # chunk looks at itself and its two neighbours. The memory then grows only in step with the length.
        tokens = len(batch.ids)
        owners = F.pad(batch.sentence, (0, -tokens % self.reach), value=-1).view(-1, self.reach)  # [C, reach]
        places = torch.arange(owners.numel(), device=device).view_as(owners)
        apart = owners[:, :, None] != with_neighbours(owners, 1)[:, None]  # [C, reach, 3 reach]
        too_far = (places[:, :, None] - with_neighbours(places, 1)[:, None]).abs() > self.reach
        mask = torch.zeros_like(apart, dtype=dtype).masked_fill_(apart | too_far, -math.inf)
        return Grid(places.flatten()[:tokens], mask[:, None], in_chunks=True)
