"""Whether a command is the one that began a run."""

from collections.abc import Mapping
from typing import Any

from minbert.tasks.cli import flag

# These do not affect the trained model. Files and models are compared by their hashes, so they may move.
_FREE = {
    *("out", "overwrite", "resume", "save_every", "device", "compile", "checkpoint_activations"),
    *("input", "prompt", "base_url", "key_variable", "concurrency", "timeout", "retries", "dry_run", "max_tokens"),
    *("limit", "eval", "benchmarks", "domains", "split"),
    *("model", "data_dir", "train", "dev", "test", "pairs", "swap_words", "texts"),
    *("methods", "seeds", "against", "figures"),
}


def settings_that_affect_training(value: Any) -> Any:
    """Filter the settings of a config.json, or a table or list within them, down to those that affect training."""
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if key not in _FREE and item is not None}
        return {key: settings_that_affect_training(item) for key, item in kept.items()}
    return list(map(settings_that_affect_training, value)) if isinstance(value, list) else value


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Between two contents of config.json, in words."""
    found = [f"{key} was {old.get(key)} and is {new[key]}" for key in ("task", "processes") if old.get(key) != new[key]]
    before, after = (settings_that_affect_training(config["settings"]) for config in (old, new))
    for name in new["settings"]:
        if name in old["settings"] and before.get(name) != after.get(name):  # a later release may have more
            found.append(f"{flag(name)} was {before.get(name)} and is {after.get(name)}")
    for name in sorted({*old.get("data", {}), *new["data"]}):
        if old.get("data", {}).get(name) != new["data"].get(name):
            found.append(f"the data differs: {name}")
    for name, value in new.get("fixed", {}).items():
        if old.get("fixed", {}).get(name) != value:
            found.append(f"{name} was {old.get('fixed', {}).get(name)} and is {value}")
    if old.get("weights") != new.get("weights"):
        found.append("--model has other weights")
    return found
