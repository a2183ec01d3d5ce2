"""How a model that sentence-transformers saved reads a text: its prompt, letter case and length.

Every setting in these files that changes an output is either followed and saved again, or refused by name.
"""

from pathlib import Path
from typing import Any, NamedTuple

from minbert.io import InputError, read_settings

GENERAL = "config_sentence_transformers.json"
_FAMILIES = "bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"  # older names of one file
_FILES = [f"sentence_{family}_config.json" for family in _FAMILIES]
_FOR_SEARCH = "query_length", "document_length"  # encode_query and encode_document read them, and encode does not
_USUAL: dict[str, tuple[Any, ...]] = {  # the values that mean what minbert does
    "transformer_task": ("feature-extraction", "sequence-classification"),
    "module_output_name": ("token_embeddings", "scores"),
    "modality_config": tuple(
        {"text": {"method": "forward", "method_output_name": name}} for name in ("last_hidden_state", "logits")
    ),
    "unpad_inputs": (True,),
    "backend": ("torch", "onnx", "openvino"),
}
_USUAL_PROCESSING = {"truncation": (True, "longest_first"), "padding": (True, "longest", "max_length")}
ADVICE = "To use the bare encoder with mean pooling, copy the folder without modules.json"


class Inputs(NamedTuple):
    max_length: int | None  # if the files give one
    lower_case: bool
    kept: dict[str, Any]  # settings that are saved again as they were read
    general: dict[str, Any]  # its prompts, and the like


def general_settings(folder: Path) -> dict[str, Any]:
    return read_settings(folder / GENERAL) if (folder / GENERAL).is_file() else {}


def read_inputs(folder: Path) -> Inputs:
    file = next((folder / name for name in _FILES if (folder / name).is_file()), None)
    settings, general = read_settings(file) if file else {}, general_settings(folder)
    for name, value in settings.items():
        followed = name in ("max_seq_length", "do_lower_case", "processing_kwargs", *_FOR_SEARCH)
        if value and not followed and value not in _USUAL.get(name, ()):
            raise InputError(f"{file}: minbert cannot follow its {name}, which may change the outputs. {ADVICE}")
    processing_length = _processing_length(file, settings.get("processing_kwargs") or {})
    length = processing_length or settings.get("max_seq_length")
    if not isinstance(length or 0, int) or not isinstance(general.get("truncate_dim") or 0, int) or (length or 3) < 3:
        raise InputError(f"{folder}: max_seq_length, max_length or truncate_dim is no usable whole number")
    prompts = general.get("prompts") or {}
    if not (isinstance(prompts, dict) and all(isinstance(text, str | None) for text in prompts.values())):
        raise InputError(f"{folder / GENERAL}: the file is damaged: its prompts are not texts by name")
    role_lengths = () if processing_length else _FOR_SEARCH  # the length in processing_kwargs overrides them
    kept = {name: settings[name] for name in ("processing_kwargs", *role_lengths) if settings.get(name)}
    return Inputs(length, bool(settings.get("do_lower_case")), kept, general)


def _processing_length(file: Path | None, processing: Any) -> Any:
    """processing_kwargs holds arguments for the tokenizer. Of those we follow the length."""
    if not (isinstance(processing, dict) and all(isinstance(part, dict) for part in processing.values())):
        raise InputError(f"{file}: the file is damaged: its processing_kwargs are not tables by name")
    arguments = processing.get("text", {}) | processing.get("common", {})
    unknown = [
        name for name in arguments if name != "max_length" and arguments[name] not in _USUAL_PROCESSING.get(name, ())
    ]
    if len({processing.get(part, {}).get("max_length") for part in ("text", "common")} - {None}) > 1:
        unknown.append("two values of max_length")
    if unknown:
        raise InputError(f"{file}: minbert cannot follow {unknown[0]} in its processing_kwargs. {ADVICE}")
    return arguments.get("max_length")
