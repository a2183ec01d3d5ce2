"""One row for each family of checkpoints that minbert runs. No other file knows a family by its name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple


class Choice(NamedTuple):
    """A setting of config.json that selects a variant of the network."""

    default: Any  # what transformers assumes if it is left out
    supported: list[Any]


class Number(NamedTuple):
    """A numeric setting of config.json."""

    default: float
    least: float


@dataclass(frozen=True, kw_only=True)
class Family:
    """To add one, put it in `FAMILIES` under the `model_type` of its config.json."""

    architecture: str  # how the names of its classes start in transformers
    prefix: str  # of the encoder's weights, where a head is stored beside them
    keys: Mapping[str, str | list[str]]  # our module as it is stored. {} is a block's number, and a list is stacked
    network: str = "bert"  # or the name of a file in networks/
    unused: tuple[str, ...] = ()  # prefixes of stored weights that nothing reads
    mlm_often_untrained: bool = False  # then an MLM head that still has its starting values is dropped
    mlm_bias: str | None = None  # a second name under which the MLM head's bias is stored
    mlm_activation: str | None = None  # of the MLM head, if not the blocks' own
    classifier: str = "classifier"  # the output layer of a stored classifier
    classifier_pooler: str | None = None  # a layer of that classifier which does the pooler's work
    classifier_norm: str | None = None  # a norm that follows it
    pooler_activation: str = "tanh"
    config_names: Mapping[str, str] = field(default_factory=dict)  # fields of Config that config.json spells otherwise
    config_defaults: Mapping[str, Any] = field(default_factory=dict)  # where they are not BERT's
    # The settings that only this family's network has. They are kept in `Config.family_settings`.
    choices: Mapping[str, Choice] = field(default_factory=dict)
    numbers: Mapping[str, Number] = field(default_factory=dict)
    carried: tuple[str, ...] = ()  # settings with no default, which are saved again if they were given
    position_table: bool = True  # whether an embedding of each position is added to the words
    positions_follow_padding: bool = False
    token_types: bool = True
    forgets_easily: bool = False  # then the default debiasing recipe, which was tuned on BERT, is gentler
    tokenizer_files: tuple[str, ...] = ("tokenizer.json", "vocab.txt", "vocab.json")  # the first one found is read

    @property
    def classifier_layers(self) -> dict[str, str]:
        """How a stored classifier names the layers before its output layer, with the names that we know them by."""
        theirs = {"pooler": self.classifier_pooler, "pooler_norm": self.classifier_norm}
        return {name: str(self.keys[ours]) for ours, name in theirs.items() if name}


_ENCODER: dict[str, str | list[str]] = {
    "encoder.words": "embeddings.word_embeddings",
    "encoder.positions": "embeddings.position_embeddings",
    "encoder.types": "embeddings.token_type_embeddings",
    "encoder.norm": "embeddings.LayerNorm",
    "encoder.blocks.{}.attention.qkv": ["encoder.layer.{}.attention.self." + x for x in ("query", "key", "value")],
    "encoder.blocks.{}.attention.out": "encoder.layer.{}.attention.output.dense",
    "encoder.blocks.{}.attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
    "encoder.blocks.{}.mlp.up": "encoder.layer.{}.intermediate.dense",
    "encoder.blocks.{}.mlp.down": "encoder.layer.{}.output.dense",
    "encoder.blocks.{}.output_norm": "encoder.layer.{}.output.LayerNorm",
    "pooler": "pooler.dense",
}
_BERT_HEAD = {
    "mlm_head": "cls.predictions.decoder",
    "mlm_head.dense": "cls.predictions.transform.dense",
    "mlm_head.norm": "cls.predictions.transform.LayerNorm",
}
_LM_HEAD = {"mlm_head": "lm_head.decoder", "mlm_head.dense": "lm_head.dense", "mlm_head.norm": "lm_head.layer_norm"}
_ROBERTA = Family(
    architecture="Roberta",
    prefix="roberta.",
    keys=_ENCODER | _LM_HEAD,
    mlm_bias="lm_head.bias",
    mlm_activation="gelu",
    classifier="classifier.out_proj",
    classifier_pooler="classifier.dense",
    config_defaults={"pad_token_id": 1},
    positions_follow_padding=True,
    forgets_easily=True,
)
# Departure: in training, our block has dropout after attention's output layer, where DistilBERT's has none.
_DISTILBERT = Family(
    architecture="DistilBert",
    prefix="distilbert.",
    keys={
        **{name: _ENCODER[name] for name in ("encoder.words", "encoder.positions", "encoder.norm")},
        "encoder.blocks.{}.attention.qkv": ["transformer.layer.{}.attention." + x for x in ("q_lin", "k_lin", "v_lin")],
        "encoder.blocks.{}.attention.out": "transformer.layer.{}.attention.out_lin",
        "encoder.blocks.{}.attention_norm": "transformer.layer.{}.sa_layer_norm",
        "encoder.blocks.{}.mlp.up": "transformer.layer.{}.ffn.lin1",
        "encoder.blocks.{}.mlp.down": "transformer.layer.{}.ffn.lin2",
        "encoder.blocks.{}.output_norm": "transformer.layer.{}.output_layer_norm",
        "pooler": "pre_classifier",
        "mlm_head": "vocab_projector",
        "mlm_head.dense": "vocab_transform",
        "mlm_head.norm": "vocab_layer_norm",
    },
    classifier_pooler="pre_classifier",
    pooler_activation="relu",
    config_names={
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "classifier_dropout": "seq_classif_dropout",
    },
    config_defaults={"num_hidden_layers": 6, "classifier_dropout": 0.2},
    token_types=False,
)
_MPNET = replace(
    _ROBERTA,
    architecture="MPNet",
    prefix="mpnet.",
    network="mpnet",
    keys={
        **_ROBERTA.keys,
        "encoder.relative_bias": "encoder.relative_attention_bias",
        "encoder.blocks.{}.attention.qkv": ["encoder.layer.{}.attention.attn." + x for x in "qkv"],
        "encoder.blocks.{}.attention.out": "encoder.layer.{}.attention.attn.o",
        "encoder.blocks.{}.attention_norm": "encoder.layer.{}.attention.LayerNorm",
    },
    config_defaults={"pad_token_id": 1, "vocab_size": 30527},
    choices={"relative_attention_num_buckets": Choice(default=32, supported=[32])},
    token_types=False,
    forgets_easily=False,
    tokenizer_files=("tokenizer.json",),
)
# v3 shares its model_type with v2. It was pretrained to spot replaced words, so it comes with no usable MLM head.
_DEBERTA = Family(
    architecture="DebertaV2",
    prefix="deberta.",
    network="deberta",
    keys={
        **_ENCODER,
        **_BERT_HEAD,
        "encoder.distances": "encoder.rel_embeddings",
        "encoder.distance_norm": "encoder.LayerNorm",
        "encoder.blocks.{}.attention.qkv": [
            f"encoder.layer.{{}}.attention.self.{x}_proj" for x in ("query", "key", "value")
        ],
    },
    unused=("lm_predictions.", "mask_predictions.", "embeddings.position_embeddings.", "embeddings.word_embeddings._"),
    mlm_often_untrained=True,
    mlm_bias="cls.predictions.bias",
    classifier_pooler="pooler.dense",
    pooler_activation="gelu",
    config_names={"classifier_dropout": "cls_dropout"},
    config_defaults={
        "vocab_size": 128100,
        "hidden_size": 1536,
        "intermediate_size": 6144,
        "layer_norm_eps": 1e-7,
        "num_hidden_layers": 24,
        "num_attention_heads": 24,
        "type_vocab_size": 0,
    },
    choices={
        "relative_attention": Choice(default=False, supported=[True]),
        "position_biased_input": Choice(default=True, supported=[False]),
        "share_att_key": Choice(default=False, supported=[True]),
        "norm_rel_ebd": Choice(default="none", supported=["layer_norm"]),
        "pos_att_type": Choice(default=None, supported=["p2c|c2p", "c2p|p2c", ["p2c", "c2p"], ["c2p", "p2c"]]),
        "conv_kernel_size": Choice(default=0, supported=[0]),
        "type_vocab_size": Choice(default=0, supported=[0]),
        "pooler_hidden_act": Choice(default="gelu", supported=["gelu"]),
    },
    numbers={
        "position_buckets": Number(default=-1, least=4),
        "max_relative_positions": Number(default=-1, least=-1),
    },
    position_table=False,
    token_types=False,
    tokenizer_files=("tokenizer.json",),
)
_MODERNBERT = Family(
    architecture="ModernBert",
    prefix="model.",
    network="modernbert",
    keys={
        "encoder.words": "embeddings.tok_embeddings",
        "encoder.norm": "embeddings.norm",
        "encoder.blocks.{}.attention_norm": "layers.{}.attn_norm",
        "encoder.blocks.{}.attention.qkv": "layers.{}.attn.Wqkv",
        "encoder.blocks.{}.attention.out": "layers.{}.attn.Wo",
        "encoder.blocks.{}.mlp_norm": "layers.{}.mlp_norm",
        "encoder.blocks.{}.mlp.up": "layers.{}.mlp.Wi",
        "encoder.blocks.{}.mlp.down": "layers.{}.mlp.Wo",
        "encoder.final_norm": "final_norm",
        "pooler": "pooler.dense",
        "pooler_norm": "pooler.norm",
        "mlm_head": "decoder",
        "mlm_head.dense": "head.dense",
        "mlm_head.norm": "head.norm",
    },
    classifier_pooler="head.dense",
    classifier_norm="head.norm",
    config_names={
        "hidden_act": "hidden_activation",
        "layer_norm_eps": "norm_eps",
        "hidden_dropout_prob": "mlp_dropout",
        "attention_probs_dropout_prob": "attention_dropout",
    },
    config_defaults={
        "vocab_size": 50368,
        "pad_token_id": 50283,
        "num_hidden_layers": 22,
        "intermediate_size": 1152,
        "max_position_embeddings": 8192,
        "layer_norm_eps": 1e-5,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
        "classifier_dropout": 0.0,
    },
    choices={
        **dict.fromkeys(
            ("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"),
            Choice(default=False, supported=[False, True]),
        ),
        "decoder_bias": Choice(default=True, supported=[True]),
        "classifier_activation": Choice(
            default="gelu", supported=["gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu", "tanh"]
        ),
        "classifier_pooling": Choice(default="cls", supported=["cls", "mean"]),
        "rope_scaling": Choice(default=None, supported=[None]),
    },
    numbers={
        "local_attention": Number(default=128, least=2),
        "global_attn_every_n_layers": Number(default=3, least=1),
        "global_rope_theta": Number(default=160000.0, least=1),
        "local_rope_theta": Number(default=10000.0, least=1),
        "embedding_dropout": Number(default=0.0, least=0),
    },
    carried=("layer_types", "rope_parameters", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"),
    forgets_easily=True,
    position_table=False,
    token_types=False,
    tokenizer_files=("tokenizer.json",),
)
FAMILIES = {
    "bert": Family(architecture="Bert", prefix="bert.", keys=_ENCODER | _BERT_HEAD, mlm_bias="cls.predictions.bias"),
    "roberta": _ROBERTA,
    "distilbert": _DISTILBERT,
    "xlm-roberta": replace(_ROBERTA, architecture="XLMRoberta", tokenizer_files=("tokenizer.json",)),
    "camembert": replace(_ROBERTA, architecture="Camembert", tokenizer_files=("tokenizer.json",)),
    "mpnet": _MPNET,
    "deberta-v2": _DEBERTA,
    "modernbert": _MODERNBERT,
}
