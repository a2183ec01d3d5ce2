"""The shape of an encoder."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Self

import torch.nn.functional as F
from torch import Tensor, nn

from minbert.checkpoint.families import FAMILIES, Family
from minbert.checkpoint.settings import checked_values

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
    "tanh": F.tanh,
}


@dataclass(frozen=True, kw_only=True)
class Config:
    """The fields carry the names they have in BERT's config.json. The defaults are bert-base's."""

    model_type: str = "bert"
    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    pad_token_id: int = 0
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-12
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    classifier_dropout: float | None = None
    tie_word_embeddings: bool = True
    family_settings: Mapping[str, Any] = field(default_factory=dict, hash=False)  # which only its network has

    @property
    def family(self) -> Family:
        """The row of facts about this kind of checkpoint: its network, and the names of its weights and settings."""
        return FAMILIES[self.model_type]

    @property
    def position_offset(self) -> int:
        """RoBERTa numbers its positions from just after the padding id, BERT from 0."""
        return self.pad_token_id + 1 if self.family.positions_follow_padding else 0

    @property
    def max_length(self) -> int:
        return self.max_position_embeddings - self.position_offset

    @property
    def activation(self) -> Callable[[Tensor], Tensor]:
        return ACTIVATIONS[self.hidden_act]

    @property
    def pooler_activation(self) -> Callable[[Tensor], Tensor]:
        return ACTIVATIONS[self.family_settings.get("classifier_activation", self.family.pooler_activation)]

    @property
    def mlm_activation(self) -> Callable[[Tensor], Tensor]:
        family_default = self.family.mlm_activation or self.hidden_act
        return ACTIVATIONS[self.family_settings.get("classifier_activation", family_default)]

    @property
    def classifies_the_mean(self) -> bool:
        """Whether a classifier reads the mean of the last states, and not the first token's."""
        return self.family_settings.get("classifier_pooling") == "mean"

    def has_bias(self, part: str) -> bool:
        """Whether the layers of the attention, mlp, norm or classifier have one. Only ModernBERT's may not."""
        return bool(self.family_settings.get(f"{part}_bias", True))

    def new_norm(self) -> nn.LayerNorm:
        return nn.LayerNorm(self.hidden_size, self.layer_norm_eps, bias=self.has_bias("norm"))

    def to_dict(self) -> dict[str, Any]:
        """The settings as config.json holds them."""
        values = {self.family.config_names.get(name, name): value for name, value in asdict(self).items()}
        return {**values.pop("family_settings"), **values}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], source: str = "config.json") -> Self:
        """Read the values of a config.json. One that describes an unknown network is refused."""
        return cls(**checked_values(values, asdict(cls()), ACTIVATIONS, source))
