"""How a model makes one vector of a sentence: by the mean of its states, or as its modules.json says.

That file and its folders are sentence-transformers' format. We read its old and new forms, and write the old one,
which all its versions load.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from minbert.checkpoint.inputs import ADVICE, GENERAL, read_inputs
from minbert.checkpoint.weights import read_tensors, weight_files, write_tensors
from minbert.heads import mean_pool
from minbert.io import InputError, read_settings, remove, write_json
from minbert.io.records import read_document
from minbert.packing import Batch

_MODES = {  # each mode's key in the old form, in the order in which several are joined there
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
IDENTITY = "torch.nn.modules.linear.Identity"
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    IDENTITY: lambda x: x,
    "torch.nn.modules.activation.Tanh": F.tanh,
    "torch.nn.modules.activation.ReLU": F.relu,
    "torch.nn.modules.activation.GELU": F.gelu,
}
_CROSS_ENCODER = {"transformer_task": "sequence-classification"}


class Dense(NamedTuple):
    weights: dict[str, Tensor]  # linear.weight, and perhaps linear.bias. Nothing here trains them.
    activation: str


@dataclass(frozen=True, kw_only=True)
class Pooling:
    """Pool, then any dense layers, then normalise. The defaults are those of a model with no modules.json."""

    modes: tuple[str, ...] = ("mean",)
    dense: tuple[Dense, ...] = ()
    normalise: bool = False
    max_length: int | None = None  # a sentence model always has one
    lower_case: bool = False
    include_prompt: bool = True  # whether the prompt's tokens are pooled
    general: dict[str, Any] = field(default_factory=dict)  # its prompts, and the like
    kept: dict[str, Any] = field(default_factory=dict)  # settings that are saved again as they were read

    @property
    def name(self) -> str:
        return " and ".join(self.modes)

    @property
    def is_cross_encoder(self) -> bool:
        """Whether this is a cross-encoder.

        It pools nothing, and only uses the prompt, the letter case and the length.
        """
        return self.general.get("model_type") == "CrossEncoder"

    def size(self, hidden_size: int) -> int:
        """The width of what `vectors` returns."""
        return len(self.dense[-1].weights["linear.weight"]) if self.dense else len(self.modes) * hidden_size

    @property
    def prompts(self) -> dict[str, str | None]:
        return self.general.get("prompts") or {}

    @property
    def default_prompt(self) -> str:
        return self.prompts.get(self.general.get("default_prompt_name", "")) or ""

    def vectors(self, states: Tensor, batch: Batch) -> Tensor:
        """Pool packed states into [N, size] vectors. Training reads these."""
        if self.modes == ("mean",) and self.include_prompt:
            return self._through_dense(mean_pool(states, batch))
        indices = batch.offsets[:-1, None] + torch.arange(batch.owners.shape[1], device=states.device)
        padded_states, mask = states[indices.clamp(max=len(states) - 1)], indices < batch.offsets[1:, None]
        return self.of_padded(padded_states, mask, batch.prompt_lengths[:, None, None])

    def of_padded(self, states: Tensor, mask: Tensor, prompt_lengths: Tensor | int = 0) -> Tensor:
        """The same from [N, W, D] states, of which the [N, W] `mask` marks the real ones."""
        position = (mask.cumsum(1) * mask)[..., None]  # counts from 1, and is 0 for padding
        real = (position > prompt_lengths).to(states.dtype)
        position, length = position * real, real.sum(1, keepdim=True)
        weights = {
            "cls": (position == prompt_lengths + 1).to(states.dtype),
            "mean": real / length,
            "mean_sqrt_len_tokens": real / length.sqrt(),
            "weightedmean": position / position.sum(1, keepdim=True),
            "lasttoken": (position == prompt_lengths + length).to(states.dtype),
        }
        parts = [
            states.masked_fill(real == 0, -torch.inf).amax(1) if mode == "max" else (weights[mode] * states).sum(1)
            for mode in self.modes
        ]
        return self._through_dense(torch.cat(parts, 1))

    def finished(self, vectors: Tensor) -> Tensor:
        return (F.normalize(vectors) if self.normalise else vectors)[:, : self.general.get("truncate_dim")]

    def _through_dense(self, x: Tensor) -> Tensor:
        for weights, activation in self.dense:
            x = _ACTIVATIONS[activation](F.linear(x, *(weight.to(x) for weight in weights.values())))
        return x


def read_pooling(folder: Path, hidden_size: int, stated_length: int) -> Pooling:
    """`stated_length` is the tokenizer's."""
    if not (file := folder / "modules.json").is_file():
        return Pooling()
    length, lower_case, kept, general = read_inputs(folder)
    pooling = Pooling(max_length=length or stated_length, lower_case=lower_case, kept=kept, general=general)
    modules = read_document(file)
    if not (isinstance(modules, list) and all(isinstance(x, dict) and {"type", "path"} <= x.keys() for x in modules)):
        raise InputError(f"{file}: the file is damaged: it is no list of modules, each with a type and a path")
    types = [str(x["type"]) for x in modules]
    kinds = [x.rpartition(".")[2] if x.startswith("sentence_transformers.") else x for x in types]
    if pooling.is_cross_encoder:
        if kinds != ["Transformer"]:
            raise InputError(
                f"{file}: its modules are {', '.join(kinds)}, and minbert's cross-encoders have only the first"
            )
        return pooling
    normalise, count = kinds[-1:] == ["Normalize"], kinds.count("Dense")
    if kinds[: len(kinds) - normalise] != ["Transformer", "Pooling", *["Dense"] * count]:
        follows = "minbert follows Transformer, Pooling, any Dense and then Normalize"
        raise InputError(f"{file}: its modules are {', '.join(kinds)}, and {follows}. {ADVICE}")
    _, pooling_folder, *others = (folder / Path(str(x["path"])).name for x in modules)
    pooling_file = pooling_folder / "config.json"
    include_prompt = bool(read_settings(pooling_file).get("include_prompt", True))
    pooling = replace(pooling, modes=_modes(pooling_file), normalise=normalise, include_prompt=include_prompt)
    for place in others[:count]:
        pooling = replace(pooling, dense=(*pooling.dense, _dense(place, pooling.size(hidden_size))))
    return pooling


def _modes(file: Path) -> tuple[str, ...]:
    settings = read_settings(file)
    modes = settings.get("pooling_mode") or [mode for mode, key in _MODES.items() if settings.get(key)] or "mean"
    modes = tuple(map(str, modes if isinstance(modes, list) else [modes]))
    if not _MODES.keys() >= set(modes):
        raise InputError(f"{file}: pooling_mode is {', '.join(modes)}; supported: {', '.join(_MODES)}. {ADVICE}")
    return modes


def _dense(folder: Path, size: int) -> Dense:
    settings, stored = read_settings(folder / "config.json"), read_tensors(weight_files(folder)[0])
    activation = str(settings.get("activation_function", "torch.nn.modules.activation.Tanh"))
    wiring = {settings.get(f"module_{end}_name") or "sentence_embedding" for end in ("input", "output")}
    if activation not in _ACTIVATIONS or settings.get("use_residual") or wiring != {"sentence_embedding"}:
        supported = ", ".join(name.rpartition(".")[2] for name in _ACTIVATIONS)
        raise InputError(f"{folder}: minbert follows only a plain dense layer, with one of {supported}. {ADVICE}")
    count = settings.get("out_features")
    shapes = {"linear.weight": (count, size)} | ({"linear.bias": (count,)} if settings.get("bias", True) else {})
    if {name: x.shape for name, x in stored.items()} != shapes:
        raise InputError(f"{folder}: the weights are missing, or do not fit the layer before")
    return Dense({name: stored[name].float().clone() for name in shapes}, activation)


def write_pooling(folder: Path, pooling: Pooling, hidden_size: int) -> None:
    if pooling.max_length is None:
        return remove(folder / "modules.json")  # an earlier model's would be taken for this one's
    kinds = ["Transformer", *([] if pooling.is_cross_encoder else _write_modules(folder, pooling, hidden_size))]
    modules = [
        {"idx": n, "name": str(n), "path": f"{n}_{kind}" if n else "", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(kinds)
    ]
    write_json(folder / "modules.json", modules)
    kept = pooling.kept | (_CROSS_ENCODER if pooling.is_cross_encoder else {})
    settings = {"max_seq_length": pooling.max_length, "do_lower_case": pooling.lower_case}
    write_json(folder / "sentence_bert_config.json", settings | kept)
    write_json(folder / GENERAL, pooling.general)


def _write_modules(folder: Path, pooling: Pooling, hidden_size: int) -> list[str]:
    """Write the modules that follow the encoder, and return their kinds."""
    modes: dict[str, Any] = {key: mode in pooling.modes for mode, key in _MODES.items()}
    if pooling.modes != tuple(mode for mode in _MODES if mode in pooling.modes):  # only the new form has an order
        modes = {"pooling_mode": pooling.modes}
    if not pooling.include_prompt:  # only then, since early versions do not know this key
        modes["include_prompt"] = False
    (folder / "1_Pooling").mkdir(exist_ok=True)
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": hidden_size} | modes)
    for number, (weights, activation) in enumerate(pooling.dense, 2):
        sizes = dict(zip(("out_features", "in_features"), weights["linear.weight"].shape, strict=True))
        (place := folder / f"{number}_Dense").mkdir(exist_ok=True)
        write_json(place / "config.json", sizes | {"bias": len(weights) > 1, "activation_function": activation})
        write_tensors(place / "model.safetensors", weights)
    return ["Pooling", *["Dense"] * len(pooling.dense), *(["Normalize"] if pooling.normalise else [])]
