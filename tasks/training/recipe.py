"""What made a run's result, apart from the seed. Runs that share a recipe are pooled as the seeds of one method."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from minbert.tasks.training.folder import is_run
from minbert.tasks.training.resuming import settings_that_affect_training
from minbert.tasks.training.run import read_config


def recipe_of(config: dict[str, Any]) -> tuple[str, int]:
    """A hash of all that a run depended on except its seed, and that seed. An audit has those of its model's run."""
    settings = settings_that_affect_training(config["settings"]) | {"seed": None}
    if config["task"] == "audit":
        model = Path(config["settings"]["model"])
        recorded = config["made_by"] if "made_by" in config else made_by(model)
        source, seed = recorded or (f"{model} {config.get('weights')}", 0)
    else:
        source, seed = f"{config['task']} {config.get('weights')}", config["settings"].get("seed", 0)
    facts = json.dumps([source, settings, config.get("data")], sort_keys=True)
    return hashlib.sha256(facts.encode()).hexdigest(), seed


def made_by(model: Path) -> tuple[str, int] | None:
    """The recipe and the seed of the run that holds this model, if one does.

    An audit records them, since that run may later be moved or replaced.
    """
    run = model.parent if model.name == "model" else model
    is_trained = os.path.isdir(run) and is_run(run) and read_config(run)["task"] not in ("audit", "compare")
    return recipe_of(read_config(run)) if is_trained else None
