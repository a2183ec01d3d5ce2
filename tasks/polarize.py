"""Debias an encoder, and audit it before and after.

The default recipe's batch, targets and loss are in debiasing/polarize/balanced.py. Those of Park et al. (2024) are in
debiasing/polarize/paper.py.
"""

from typing import Any

from minbert import Model
from minbert.tasks.cli import SettingsByMethod
from minbert.tasks.debiasing.job import debias
from minbert.tasks.debiasing.method import DebiasSettings
from minbert.tasks.debiasing.registry import METHODS, RECIPES, choose_settings
from minbert.tasks.training import Job
from minbert.tasks.training.in_memory import InMemoryJob

Settings = SettingsByMethod(
    classes={name: METHODS[name].Settings for name in RECIPES},
    choose=choose_settings,
    chosen_by="--recipe",
    essentials=(
        *("model", "recipe", "groups", "train", "steps", "lr"),
        *("benchmarks", "split", "quick", "data_dir", "out", "resume"),
    ),
)


def run(settings: DebiasSettings) -> dict[str, Any]:
    return debias(Job("polarize", settings))


def apply(model: Model, rows: Any = None, **settings: Any) -> Model:
    """A debiased copy of a loaded encoder, whose `report` has the audit before and after. No file is written.

    `rows` are your own triplets, as a data frame or a list of dictionaries. `settings` have the names of the flags.
    """
    job = InMemoryJob("polarize", Settings, model, settings if rows is None else settings | {"train": rows})
    debias(job)
    return job.result
