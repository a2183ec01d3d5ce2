"""The Transformer encoder (Vaswani et al. 2017), as BERT and RoBERTa have it (Devlin et al. 2019; Liu et al. 2019).

`Linear`, `linear` and `Dropout` compute what PyTorch's do, only faster on a CPU.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from minbert.config import Config
from minbert.fast import Dropout, Linear, linear
from minbert.packing import Batch, Grid


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, dropout: Dropout) -> Tensor:
    """softmax(q kᵀ / √d + mask) v, with dropout on the weights. Each of q, k and v is [G, H, W, d], for d = D/H."""
    p = dropout.p if dropout.training else 0.0
    # One kernel does the same. On a CPU it has no dropout, and its backward pass in bf16 is slower than the plain form.
    if q.device.type == "cuda" or not (p or (q.requires_grad and q.dtype == torch.bfloat16)):
        return F.scaled_dot_product_attention(q, k, v, mask.to(q.dtype), dropout_p=p)
    scores = torch.add(mask, q @ k.transpose(2, 3), alpha=q.shape[-1] ** -0.5)  # mask + q kᵀ / √d: [G, H, W, W]
    return dropout(scores.softmax(-1)) @ v


class QKV(Linear):
    """The projections to queries, keys and values, stacked into one product."""

    def forward(self, x: Tensor) -> Tensor:
        # Departure: the keys' bias is not trained. Softmax ignores it, so its gradient is rounding error, which Adam
        # would scale up into real steps.
        q_bias, k_bias, v_bias = self.bias.chunk(3)
        return linear(x, self.matrix, torch.cat([q_bias, k_bias.detach(), v_bias]))


class Attention(nn.Module):
    """Multi-head self-attention: Concat(head₁, …, head_H) Wᴼ, where headᵢ = attention(x Wᵢ^Q, x Wᵢ^K, x Wᵢ^V)."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.num_attention_heads
        self.qkv = QKV(config.hidden_size, 3 * config.hidden_size)
        self.dropout = Dropout(config.attention_probs_dropout_prob)
        self.out = Linear(config.hidden_size, config.hidden_size)

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        qkv = grid.pad(self.qkv(x)).unflatten(2, (3, self.heads, -1))  # [G, W, 3, H, d]
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))  # [G, H, W, d] each
        heads = attention(q, k, v, grid.mask, self.dropout)
        side_by_side = heads.transpose(1, 2).flatten(2)  # [G, W, D]
        return self.out(grid.wanted(grid.unpad(side_by_side)))  # [T, D], or the wanted rows


class MLP(nn.Module):
    """The feed-forward network, on each token alone: activation(x W₁ + b₁) W₂ + b₂."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.up = Linear(config.hidden_size, config.intermediate_size)
        self.activation = config.activation
        self.down = Linear(config.intermediate_size, config.hidden_size)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.activation(self.up(x)))


class Block(nn.Module):
    """Two sublayers, each as LayerNorm(x + Dropout(sublayer(x)))."""

    attention_class: Callable[[Config], nn.Module] = Attention

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.attention = self.attention_class(config)
        self.attention_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.mlp = MLP(config)
        self.output_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        x = self.attention_norm(grid.wanted(x) + self.dropout(self.attention(x, grid)))
        return self.output_norm(x + self.dropout(self.mlp(x)))


class Encoder(nn.Module):
    """`embed` and `encode` are separate calls, so that SMART can perturb what passes between them."""

    block_class = Block
    checkpoint_activations = False  # recompute each block in the backward pass, to save memory
    run_block: Callable[..., Tensor] = staticmethod(Block.__call__)  # or a compiled form of that call

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, size, family = config, config.hidden_size, config.family
        self.words = nn.Embedding(config.vocab_size, size, padding_idx=config.pad_token_id)
        self.positions = nn.Embedding(config.max_position_embeddings, size) if family.position_table else None
        self.types = nn.Embedding(config.type_vocab_size, size) if family.token_types else None
        self.norm = nn.LayerNorm(size, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)
        self.blocks = nn.ModuleList(self.block_class(config) for _ in range(config.num_hidden_layers))

    def forward(self, batch: Batch, rows: Tensor | None = None) -> Tensor:
        return self.encode(self.embed(batch), batch, rows)

    def embed(self, batch: Batch) -> Tensor:
        """Word + token type + position, normalised: [T, D]."""
        x = self.words(batch.ids)
        if self.types:
            x = x + self.types(batch.types.clamp(max=self.config.type_vocab_size - 1))  # RoBERTa has a single type
        if self.positions:
            x = x + self.positions(batch.positions + self.config.position_offset)
        return self.norm(x)

    def encode(self, x: Tensor, batch: Batch, rows: Tensor | None = None, layers: slice = slice(None)) -> Tensor:
        """The states after these `layers`: [T, D], or [M, D] for just the tokens that `rows` lists."""
        grid = self.grid(batch, x.dtype)
        if not layers.start:  # x holds the embeddings, and not the states of a lower layer
            x = self.dropout(x)
        for block in list(self.blocks)[layers]:
            if block is self.blocks[-1]:  # no later layer looks at the other tokens, so their work ends here
                grid = grid._replace(rows=rows)
            x = self.through(block, x, grid)
        return x

    def summary(self, x: Tensor, batch: Batch, layers: slice = slice(None)) -> Tensor:
        """Turn the embeddings into what a classifier reads of each sentence: the last state of its first token."""
        return self.encode(x, batch, batch.offsets[:-1], layers)

    def grid(self, batch: Batch, dtype: torch.dtype) -> Grid:
        return Grid.of(batch, dtype)

    def through(self, block: nn.Module, x: Tensor, grid: Grid) -> Tensor:
        if self.checkpoint_activations and torch.is_grad_enabled():
            return checkpoint(self.run_block, block, x, grid, use_reentrant=False)
        return self.run_block(block, x, grid)

    def set_dropout(self, p: float) -> None:
        """Train with this rate. A saved model keeps the rates that it came with."""
        for module in self.modules():
            if isinstance(module, Dropout):
                module.p = p
