"""The weights of an unfinished debiasing run whose recipe no longer exists. The run cannot go on, but they load."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from minbert.checkpoint import migrate
from minbert.io import InputError, as_input_error, read_settings, warn


def is_stranded_run(folder: Path) -> bool:
    """Whether it holds a debiasing run that was stopped, and cannot go on since its recipe has changed."""
    unfinished = (folder / "checkpoint.pt").is_file() and not (folder / "model").exists()
    return unfinished and migrate.recipe_has_changed(read_settings(folder / "config.json"))


def latest_weights(run: Path, load: Callable[..., Any]) -> Any:
    """A model with the checkpoint's weights. `load` reads the run's starting model, for its config and tokenizer."""
    config = read_settings(run / "config.json")
    start = config["settings"]["model"]
    try:
        model = load(start, device="cpu")
    except InputError as error:
        raise InputError(f"{run}: this unfinished run needs the model that it started from. {error}") from None
    if model.fingerprint() != config["weights"]:
        raise InputError(f"{run}: the run started from {start}, which now has other weights")
    with as_input_error(f"{run}: the checkpoint is damaged, or does not fit {start}"):
        checkpoint = torch.load(run / "checkpoint.pt", map_location="cpu", weights_only=True)
        model.load_state_dict(migrate.debiased_weights(checkpoint["model"]))
    step = f"--task {config['task']}, stopped after step {checkpoint['step']} of {config.get('steps')}"
    model.history = model.history.followed_by(step)
    warn(f"{run}: these are the latest weights of {step}. Its recipe has changed, so it cannot be finished")
    return model
