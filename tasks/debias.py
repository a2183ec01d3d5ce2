"""Debias an encoder with a method of your choice, and audit it before and after. The default method is balanced."""

from typing import Any

from minbert import Model
from minbert.tasks.cli import SettingsByMethod
from minbert.tasks.debiasing.job import debias
from minbert.tasks.debiasing.method import DebiasSettings
from minbert.tasks.debiasing.registry import METHODS, RECIPES, choose_settings
from minbert.tasks.training import Job
from minbert.tasks.training.in_memory import InMemoryJob

Settings = SettingsByMethod(
    classes={name: method.Settings for name, method in METHODS.items()},
    choose=choose_settings,
    essentials=(
        *("method", "model", "groups", "texts", "steps", "lr"),
        *("benchmarks", "split", "quick", "data_dir", "out", "resume"),
    ),
)


def run(settings: DebiasSettings) -> dict[str, Any]:
    return debias(Job("debias", settings))


def apply(model: Model, rows: Any = None, *, method: str = "balanced", **settings: Any) -> Model:
    """A debiased copy of a loaded encoder, whose `report` has the audit before and after. No file is written.

    `rows` are your own texts, as a list or a data frame, or for a recipe of `polarize`, your own triplets.
    `settings` have the names of the flags.
    """
    if rows is not None:
        settings["train" if method in ("polarize", *RECIPES) else "texts"] = rows
    job = InMemoryJob("debias", Settings, model, settings | {"method": method})
    debias(job)
    return job.result
