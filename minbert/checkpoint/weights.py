"""Between our parameters and the names that a family stores them under. One table serves reading and writing."""

import hashlib
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from minbert.checkpoint import lora, migrate
from minbert.config import Config
from minbert.io import InputError, as_input_error, read_settings, write_json

Tensors = Mapping[str, Tensor]
# The only weights that may go unused: constants saved by old versions, and the heads of other tasks.
NEXT_SENTENCE_HEAD, TASK_HEADS = "cls.seq_relationship.", ("classifier.", "qa_outputs.")
_UNUSED = "embeddings.position_ids", "embeddings.token_type_ids", NEXT_SENTENCE_HEAD, *TASK_HEADS


class SkipRandomInit(torch.overrides.TorchFunctionMode):
    """Leaves embeddings uninitialised. Even on the meta device, drawing their values takes seconds of imports."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return None if function is nn.init.normal_ else function(*args, **(kwargs or {}))


def _stored_names(name: str, config: Config) -> list[str]:
    """What our parameter `name` is called on disk, without the family's prefix."""
    module, _, kind = name.rpartition(".")
    parts = config.family.keys[re.sub(r"\d+", "{}", module)]
    numbers = re.findall(r"\d+", module)
    return [f"{part.format(*numbers)}.{kind}" for part in ([parts] if isinstance(parts, str) else parts)]


def read(folder: Path, config: Config) -> dict[str, Tensor]:
    """Every tensor in a model folder, under today's names and without the family's prefix."""
    family = config.family

    def renamed(files: list[Path]) -> dict[str, Tensor]:
        tensors = {}
        for file in files:
            for name, tensor in read_tensors(file).items():
                name = name.removeprefix("base_model.model.").removeprefix(family.prefix)  # the first is peft's
                tensors[re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))] = tensor
        return tensors

    stored = renamed(weight_files(folder))
    if (folder / lora.CONFIG).is_file():
        stored = lora.merged(stored, renamed([lora.weight_file(folder)]), folder)
    stored = {name: tensor for name, tensor in stored.items() if not name.startswith(family.unused)}
    for theirs, ours in family.classifier_layers.items() if f"{family.classifier}.weight" in stored else ():
        for kind in "weight", "bias":
            if f"{theirs}.{kind}" in stored:
                stored[f"{ours}.{kind}"] = stored.pop(f"{theirs}.{kind}")

    # Tensors that are tied to each other may be stored under either name, or under both.
    words, decoder = f"{family.keys['encoder.words']}.weight", family.keys["mlm_head"]
    if family.mlm_bias in stored:
        stored.setdefault(f"{decoder}.bias", stored.pop(str(family.mlm_bias)))
    if config.tie_word_embeddings and f"{decoder}.weight" in stored:
        weight = stored[f"{decoder}.weight"]
        if torch.equal(stored.setdefault(words, weight), weight):
            del stored[f"{decoder}.weight"]

    # transformers makes a missing head anew, with a bias of 0, and saves it with the rest.
    if family.mlm_often_untrained and not stored.get(f"{decoder}.bias", torch.ones(1)).any():
        head = tuple(str(theirs) for ours, theirs in family.keys.items() if ours.startswith("mlm_head"))
        stored = {name: tensor for name, tensor in stored.items() if not name.startswith(head)}
    return stored


def to_ours(stored: Tensors, wanted: Tensors, config: Config, source: str) -> dict[str, Tensor]:
    """A float32 value for each parameter in `wanted`. A weight that is missing, misshapen or left over is an error."""
    names = {name: _stored_names(name, config) for name in wanted}
    needed = [part for parts in names.values() for part in parts]
    missing = [part for part in needed if part not in stored]
    unknown = sorted(name for name in stored.keys() - needed if not name.startswith(_UNUSED))
    for problem, culprits in ("the checkpoint lacks", missing), ("config.json's model has no place for", unknown):
        if culprits:
            more = f" and {len(culprits) - 3} more" if len(culprits) > 3 else ""
            raise InputError(f"{source}: {problem} {', '.join(culprits[:3])}{more}")

    values = {}
    for name, parts in names.items():
        shape = [wanted[name].shape[0] // len(parts), *wanted[name].shape[1:]]
        for part in parts:
            if list(stored[part].shape) != shape:
                raise InputError(f"{source}: {part} has shape {list(stored[part].shape)}; config.json implies {shape}")
            if not stored[part].is_floating_point():
                raise InputError(f"{source}: {part} holds {stored[part].dtype}; quantised weights are not supported")
        values[name] = torch.cat([stored[part].float() for part in parts])  # a copy: nothing stays mapped to the file
        if not values[name].sum().isfinite():
            raise InputError(f"{source}: the checkpoint is damaged: {parts[0]} holds NaN or infinity")
    return values


def to_stored(parameters: Tensors, config: Config, prefixed: bool) -> dict[str, Tensor]:
    """The reverse of `read` and `to_ours`. Beside a head, transformers wants the family's name before the rest."""
    stored = {}
    for name, value in parameters.items():
        parts = _stored_names(name, config)
        prefix = config.family.prefix if prefixed and not name.startswith("mlm_head") else ""
        for part, chunk in zip(parts, value.detach().chunk(len(parts)), strict=True):
            stored[prefix + part] = chunk
        if name == "mlm_head.bias" and config.family.mlm_bias:
            stored[config.family.mlm_bias] = value.detach()
    return stored


def write(folder: Path, stored: Tensors, config: Config, form: str, **extra: Any) -> None:
    """The weights and config.json, as transformers' class of that `form`, such as ForMaskedLM."""
    if (folder / lora.CONFIG).exists():
        raise InputError(f"{folder}: it holds an adapter, which would be added to what is saved. Choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    write_tensors(folder / "model.safetensors", stored)
    architectures = [config.family.architecture + form]
    write_json(folder / "config.json", {"architectures": architectures, **config.to_dict(), **extra})


def fingerprint(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, parameter in module.named_parameters():
        digest.update(migrate.first_name(name).encode())
        digest.update(parameter.detach().cpu().numpy().data)
    return digest.hexdigest()


def read_tensors(file: Path) -> dict[str, Tensor]:
    """Neither format can run code here: pickles are read with `weights_only`."""
    with as_input_error(f"{file}: the file is damaged or cut short", "Fetch or copy it again"):
        try:
            tensors = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise InputError(f"{file}: the file is damaged, or holds code as well as weights. It was not run") from None
    if not isinstance(tensors, dict) or not all(isinstance(value, Tensor) for value in tensors.values()):
        raise InputError(f"{file}: expected a dictionary of tensors")
    return tensors


def write_tensors(file: Path, tensors: Tensors) -> None:
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    file.touch()
    mode = file.stat().st_mode  # safetensors would make the file readable by its owner alone
    try:
        save_file(copies, file, metadata={"format": "pt"})
        file.chmod(mode)
    except SafetensorError as error:
        raise OSError(f"{file}: {error}") from None


def is_classifier(folder: Path) -> bool:
    return (folder / "heads.json").exists() or is_transformers_classifier(read_settings(folder / "config.json"))


def is_transformers_classifier(config: dict[str, Any]) -> bool:
    return any(str(name).endswith("ForSequenceClassification") for name in config.get("architectures") or [])


def weight_files(folder: Path) -> list[Path]:
    for name in "model.safetensors", "pytorch_model.bin":
        if (folder / name).is_file():
            return [folder / name]
        if (index := folder / f"{name}.index.json").is_file():
            shards = read_settings(index).get("weight_map")
            if not isinstance(shards, dict):
                raise InputError(f"{index}: the file is damaged: it has no weight_map")
            files = sorted({folder / Path(str(shard)).name for shard in shards.values()})
            if missing := [file.name for file in files if not file.is_file()]:
                raise InputError(f"{index}: missing shard {', '.join(missing)}")
            return files
    raise InputError(f"{folder}: no model.safetensors or pytorch_model.bin")
