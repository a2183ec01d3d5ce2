"""What earlier releases stored, in today's form. No other file knows an older format.

Files are converted as they are read, and are never rewritten. Format 1 is that of every release before format 2.
"""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minbert.io import InputError, as_number, read_table

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 2
# The first release's names for a block's layers. Fingerprints are still made from these, so that stored ones match.
_FIRST_NAMES = {"attention.qkv": "qkv", "attention.out": "attention_out", "mlp.up": "up", "mlp.down": "down"}


def check_format(stored: Mapping[str, Any], source: Path) -> None:
    if stored.get("format") not in range(1, FORMAT + 1):
        raise InputError(f"{source}: has format {stored.get('format')}, and this minbert reads formats 1 to {FORMAT}")


def run_config(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A run's config.json. It may gain `resume_with`: the settings that keep an unfinished run as it began."""
    check_format(config, folder)
    config = _from_format_1(config, folder) if config["format"] == 1 else config
    # Before --smart-every existed, SMART's terms were in every step.
    if config["settings"].get("smart") and "smart_every" not in config["settings"]:
        kept = {"smart_every": 1}
        return config | {"settings": config["settings"] | kept, "resume_with": config.get("resume_with", {}) | kept}
    return config


def _from_format_1(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    settings, resume_with = dict(config["settings"]), dict[str, Any]()

    # The first runs chose neither bf16 nor compiling by themselves on a CPU.
    if "automatic" not in config and "threads" in str(config.get("hardware")) and "precision" in settings:
        resume_with["precision"] = "bf16" if settings["precision"] == "bf16" else "fp32"
        resume_with["compile"] = bool(settings["compile"])
    # SMART's ε was once 0.01 for any length of run.
    if settings.pop("smart_eps", None) is not None and settings["smart"]:
        resume_with["smart_eps"] = config["settings"]["smart_eps"]
    # The first release ignored a model's own head dropout, and told more spellings of a label apart.
    if config["task"] == "multitask" and "fairness" not in config and (folder / "checkpoint.pt").exists():
        resume_with["head_dropout"] = settings["head_dropout"]
        if settings["train"] and Path(settings["train"]).is_file() and settings["kind"] == "classification":
            resume_with["labels"] = settings["labels"] or _first_classes(settings)
    if config["task"] == "fair":
        if settings.get("method") in ("vanilla", "regularized", "joint", "full", "none"):
            settings["gap"] = "pairs"
        config = config | {"fixed": {"--eval": True} | config.get("fixed", {})}
        config.setdefault("tuned_on_pairs", [config["data"]["pairs"]] if "pairs" in config.get("data", {}) else [])
    return config | {"settings": settings | resume_with, "resume_with": resume_with}


def _first_classes(settings: Mapping[str, Any]) -> list[str]:
    """Spellings were joined only if they differed in case, in spacing, or by a decimal 0."""
    cells = read_table(Path(settings["train"]), {"label": [settings["label_column"]]})["label"]
    spellings: dict[str, str] = {}
    for cell, _ in Counter(cells).most_common():
        spelling = re.sub(r"^([+-]?\d+)(,00?|\.0+)$", r"\1", cell)
        spellings.setdefault(" ".join(spelling.casefold().split()), spelling)
    numeric = all(as_number(name) is not None for name in spellings)
    return [spellings[name] for name in sorted(spellings, key=lambda name: (as_number(name) if numeric else 0, name))]


def recipe_has_changed(config: Mapping[str, Any]) -> bool:
    """Whether an unfinished debiasing run can no longer go on. Its latest weights still load."""
    settings = config.get("settings")
    if not isinstance(settings, dict):
        return False
    if settings.get("recipe") == "balanced" and "agree_weight" in settings:
        return "control_weight" not in settings
    if config.get("format") != 1 or "mle" not in settings:
        return False
    if settings.get("method", "polarize") not in ("polarize", "balanced", "paper", "mirror"):
        return False
    if settings["recipe"] == "paper":
        return bool(settings.get("mirror_weight")) or settings.get("mle_weight", 1) != 1
    return "mirror_weight" in settings


def first_name(name: str) -> str:
    """What the first release called a parameter."""
    for today, first in _FIRST_NAMES.items():
        name = name.replace(today, first)
    return name


def _todays_name(name: str) -> str:
    for today, first in _FIRST_NAMES.items():
        name = re.sub(rf"(?<=\d\.){first}(?=\.)", today, name)
    return name


def checkpoint(state: Any) -> Any:
    """Every set of weights in it under today's names: the model's, a teacher's, and a best epoch's."""
    if isinstance(state, dict):
        return {_todays_name(key) if isinstance(key, str) else key: checkpoint(value) for key, value in state.items()}
    return type(state)(map(checkpoint, state)) if isinstance(state, list | tuple) else state


def debiased_weights(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The old balanced recipe saved the model beside a projection that only its training used."""
    kept = {name: value for name, value in checkpoint(state).items() if not name.startswith("projection.")}
    return {name.removeprefix("model."): value for name, value in kept.items()}


def history(run: Mapping[str, Any]) -> dict[str, Any]:
    """The first release kept no history in a model. This is what the config.json of its run tells."""
    match run:
        case {"task": str(task), "settings": {"model": str(start)}}:
            return {"origin": Path(start).name, "steps": (f"minbert 0.1.0: --task {task}",)}
    return {}


def result_facts(figures: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """A result in an older draws.npz does not say which of a group's rates had too few rows."""
    least = config.get("settings", {}).get("min_group", 20)
    return {"too_small": [name for name, figure in figures.items() if 0 < figure.trials < least]}
