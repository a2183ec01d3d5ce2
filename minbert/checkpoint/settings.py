"""Checking a config.json. One that describes a network which we would get wrong is refused."""

from collections.abc import Collection, Mapping
from typing import Any

from minbert.checkpoint.families import FAMILIES, Family
from minbert.io import InputError

_THETAS = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}  # by the kind of layer


def checked_values(values: Mapping[str, Any], defaults: Any, activations: Collection[str], source: str) -> Any:
    """A value for each field of `Config`, from a config.json of any family."""
    name = values.get("model_type")
    if name is None and any(str(kind).startswith("Bert") for kind in values.get("architectures") or []):
        name = "bert"  # the first BERT checkpoints are older than the model_type key
    if not isinstance(name, str) or name not in FAMILIES:
        advice = "Choose a model of those. If this one is their network under other names, add a row to FAMILIES"
        raise InputError(f"{source}: model_type is {name!r}, and minbert runs only {', '.join(FAMILIES)}. {advice}")
    required_values: dict[str, Any] = {"is_decoder": False, "auto_map": None}
    if FAMILIES[name].position_table:  # the other networks do not read this key
        required_values["position_embedding_type"] = "absolute"
    for key, supported in required_values.items():
        if values.get(key, supported) != supported:
            raise InputError(f"{source}: {key} is {values[key]!r}, and minbert runs only the plain {name} encoder")

    found = {**defaults, **FAMILIES[name].config_defaults, "model_type": name}
    for ours, default in defaults.items():
        key, kind = FAMILIES[name].config_names.get(ours, ours), float if default is None else type(default)
        if ours == "family_settings" or (value := values.get(key)) is None:
            continue
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise InputError(f"{source}: {key} is {value!r}, which is not of type {kind.__name__}")
        may_be_zero = ours == "pad_token_id" or (ours == "type_vocab_size" and not FAMILIES[name].token_types)
        too_small = kind in (int, float) and value < int(kind is int and not may_be_zero)
        if too_small or (ours.endswith(("_prob", "_dropout")) and value >= 1):
            raise InputError(f"{source}: {key} is {value!r}, which is out of range")
        found[ours] = value

    if found["hidden_act"] not in activations:
        raise InputError(f"{source}: hidden_act is {found['hidden_act']!r}; supported: {', '.join(activations)}")
    if found["hidden_size"] % found["num_attention_heads"]:
        raise InputError(f"{source}: hidden_size is not a multiple of num_attention_heads")
    if found["pad_token_id"] >= found["vocab_size"]:
        raise InputError(f"{source}: pad_token_id is outside the vocabulary")
    return found | {"family_settings": _family_settings(values, FAMILIES[name], found["num_hidden_layers"], source)}


def _family_settings(values: Mapping[str, Any], family: Family, layers: int, source: str) -> dict[str, Any]:
    """The settings that only this family's network has."""
    found = {key: values[key] for key in family.carried if values.get(key) is not None}
    for key, (default, supported) in family.choices.items():
        value = found[key] = default if values.get(key) is None else values[key]
        if value not in supported:
            raise InputError(f"{source}: {key} is {value!r}, and minbert runs only {' or '.join(map(repr, supported))}")

    # transformers 5 lists each layer's kind, and gives each kind's θ in a table.
    kinds, ropes = found.get("layer_types"), found.get("rope_parameters", {})
    if kinds is not None and not (
        isinstance(kinds, list) and len(kinds) == layers and all(x in [*_THETAS] for x in kinds)
    ):
        raise InputError(f"{source}: layer_types must list {' or '.join(_THETAS)} for each of the {layers} layers")
    for kind, key in _THETAS.items():
        rope = ropes.get(kind) or {} if isinstance(ropes, dict) else None
        if not isinstance(rope, dict) or rope.get("rope_type", "default") != "default":
            raise InputError(f"{source}: rope_parameters is {ropes!r}, and minbert runs only plain rotary positions")
        values = {**values, key: rope.get("rope_theta", values.get(key))}

    for key, (default, least) in family.numbers.items():
        value = found[key] = default if values.get(key) is None else values[key]
        if type(value) not in (int, type(default)) or value < least or (key.endswith("_dropout") and value >= 1):
            raise InputError(f"{source}: {key} is {value!r}, which is out of range")
    return {key: value for key, value in found.items() if value is not None}
