"""A LoRA adapter (Hu et al. 2021) that peft saved beside its base weights. It is merged as they load:

W ← W + (α / r) B A        for A of shape [r, in] and B of shape [out, r]
"""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from minbert.io import InputError, read_settings

CONFIG, WEIGHTS = "adapter_config.json", ("adapter_model.safetensors", "adapter_model.bin")
ADVICE = "Merge it with peft's merge_and_unload(), save the result with its tokenizer, and give that folder"
# The settings that `merged` follows, or that only say how the adapter was trained. Any other must be switched off.
_FOLLOWED = {
    *("peft_type", "r", "lora_alpha", "use_rslora", "rank_pattern", "bias", "modules_to_save", "init_lora_weights"),
    *("target_modules", "exclude_modules", "layers_pattern", "layers_to_transform", "lora_dropout", "eva_config"),
    *("task_type", "base_model_name_or_path", "revision", "auto_mapping", "inference_mode", "peft_version"),
    *("megatron_core", "qalora_group_size"),
}
_PLAIN_STARTS = True, False, "gaussian", "eva", "orthogonal"  # the others, such as PiSSA, also change the base weights


def weight_file(folder: Path) -> Path:
    for file in (folder / name for name in WEIGHTS):
        if file.is_file():
            return file
    raise InputError(f"{folder}: it has an {CONFIG}, and no {WEIGHTS[0]}")


def merged(base: Mapping[str, Tensor], adapter: Mapping[str, Tensor], folder: Path) -> dict[str, Tensor]:
    """`base` and `adapter` must name their layers alike. An adapter also holds whole layers, such as a classifier."""
    settings = read_settings(folder / CONFIG)
    unknown = [name for name, value in settings.items() if value and name not in _FOLLOWED]
    unknown += ["peft_type"] if settings.get("peft_type") != "LORA" else []
    unknown += ["init_lora_weights"] if settings.get("init_lora_weights", True) not in _PLAIN_STARTS else []
    unknown += ["lora_alpha"] if not isinstance(settings.get("lora_alpha"), int | float) else []
    if unknown:
        raise InputError(f"{folder / CONFIG}: minbert merges plain LoRA, and cannot follow its {unknown[-1]}. {ADVICE}")

    weights = dict(base) | {name.replace(".base_layer", ""): x for name, x in adapter.items() if ".lora_" not in name}
    for layer in {name.partition(".lora_")[0] for name in adapter if ".lora_" in name}:
        a, b = (adapter.get(f"{layer}.lora_{matrix}.weight") for matrix in "AB")
        weight = weights.get(f"{layer}.weight")
        if a is None or b is None or weight is None or (len(b), a.shape[-1]) != weight.shape or b.shape[-1] != len(a):
            raise InputError(f"{folder}: its adapter for {layer} fits no linear layer of the model. {ADVICE}")
        scale = settings["lora_alpha"] / (len(a) ** 0.5 if settings.get("use_rslora") else len(a))
        weights[f"{layer}.weight"] = weight.float() + scale * b.float() @ a.float()
    return weights
