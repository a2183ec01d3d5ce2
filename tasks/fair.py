"""Make a classifier or a search model treat groups alike, with a floor on its accuracy."""

# The job is in fixing/job.py, and its methods are in fixing/methods/.

import warnings
from typing import Any

from minbert import Classifier, InputError, Model, RunError
from minbert.bench import Report
from minbert.tasks.cli import SettingsByMethod
from minbert.tasks.cli.options import as_settings
from minbert.tasks.fixing.job import fix
from minbert.tasks.fixing.registry import NAMES, choose_settings, settings_of, usual_method
from minbert.tasks.fixing.settings import FixSettings
from minbert.tasks.training import Job
from minbert.tasks.training.in_memory import InMemoryJob, check_it_is_loaded

Settings = SettingsByMethod(
    classes={name: settings_of(name) for name in NAMES},
    choose=choose_settings,
    essentials=(
        *("model", "train", "text_columns", "label_column", "positive", "group_columns"),
        *("method", "gap", "max_drop", "quick", "out", "resume"),
    ),
)


def run(settings: FixSettings) -> dict[str, Any]:
    return fix(Job("fair", settings))


class FixFailed(RunError):
    """No model is offered. `report` shows what was tried."""

    def __init__(self, report: Report) -> None:
        super().__init__(str(report.decision))
        self.report = report


def apply(model: Model | Classifier, rows: Any = None, **settings: Any) -> Any:
    """A fixed copy of a loaded classifier or search model, with its `report`. No file is written.

    `rows` are a data frame or a list of dictionaries: labelled texts, or for a search model, documents.
    `settings` have the names of the flags. A fix that fails raises `FixFailed`, and one that is undecided warns.
    """
    check_it_is_loaded(model)
    if isinstance(model, Model) and model.task_head:
        raise InputError("this model's head was left behind when it was loaded. Use minbert.load_classifier")
    settings = as_settings(settings)
    method = settings.setdefault("method", usual_method(settings | {"model": model.backbone.folder}))
    if rows is not None:
        settings["documents" if "documents" in settings_of(str(method)).field_names() else "train"] = rows
    job = InMemoryJob("fair", Settings, model, settings)
    metrics = fix(job)
    if job.result is None:
        raise FixFailed(job.report)
    if metrics.get("undecided"):
        warnings.warn(str(job.report.decision), stacklevel=2)
    return job.result
