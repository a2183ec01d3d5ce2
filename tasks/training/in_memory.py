"""A job on a loaded model, which writes no file. It is how each task's `apply` runs the command's own code."""

import copy
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import torch

from minbert import Classifier, Model
from minbert.checkpoint.card import History
from minbert.fast import Dropout
from minbert.io import InputError, say
from minbert.io.records import in_memory
from minbert.tasks.cli import SettingsByMethod
from minbert.tasks.training.job import Job

_TABLES = "train", "dev", "test", "texts", "pairs", "swap_words", "documents", "queries", "qrels", "names"
_OF_A_RUN_FOLDER = "out", "overwrite", "resume", "save_every"


class InMemoryJob(Job[Any]):
    saves = False
    given: Model | Classifier

    def __init__(self, task: str, kind: SettingsByMethod, model: Model | Classifier, values: Mapping[str, Any]) -> None:
        """`values` are the settings. One that names a table may hold its rows."""
        check_it_is_loaded(model)
        self.given = model
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise InputError(f"apply works in one process. Under torchrun, use --task {task}")
        if names := [name for name in _OF_A_RUN_FOLDER if name in values]:
            raise InputError(f"{names[0]}: apply writes no files. Call save on its result, or use run")
        history = model.backbone.history
        values = {
            **values,
            "device": str(values.get("device", model.backbone.device)),
            "model": "your model" if history.steps else history.origin,
        }
        for name in _TABLES:
            if not isinstance(values.get(name), str | Path | None):
                values[name] = in_memory("your rows" if name == "train" else f"your {name}", values[name])
        super().__init__(task, kind.from_table(values))
        self.enter_context(torch.random.fork_rng([]))  # training seeds PyTorch, and the caller's state comes back
        self.enter_context(torch.inference_mode(False))  # the caller may be in inference mode, or have gradients off
        self.enter_context(torch.enable_grad())
        self.result: Any = None  # the new model, with its `report`, if one is offered

    @property
    def starts_from_a_classifier(self) -> bool:
        return isinstance(self.given, Classifier)

    def starting_model[M: Model | Classifier](self, load: Callable[..., M], **options: Any) -> M:
        earlier_report = {id(self.given.report): None}  # which tells deepcopy to put None in its place
        return cast(M, copy.deepcopy(self.given, earlier_report).to(self.device).requires_grad_(True).eval())

    def begin(self, data: Mapping[str, str], **more: Any) -> None:
        """There is no folder to claim."""

    def _save(self, model: Model | Classifier, folder: str, history: History) -> None:
        """Undo what was set for training alone, as saving and loading the model would."""
        encoder = model.backbone.encoder
        for module, original in zip(encoder.modules(), self.given.backbone.encoder.modules(), strict=True):
            if isinstance(module, Dropout) and isinstance(original, Dropout):
                module.p = original.p
        for name in "run_block", "checkpoint_activations":
            vars(encoder).pop(name, None)  # the class's own then holds again
        self.result = model.eval()
        self.result.report = self.report

    def conclude(self, metrics: dict[str, Any], *, sample_data: bool = False) -> dict[str, Any]:
        self.settle_decision()
        say(str(self.report.decision))
        return metrics


def check_it_is_loaded(model: Any) -> None:
    if not isinstance(model, Model | Classifier):
        advice = "Load it with minbert.load, load_classifier or load_search_model"
        raise InputError(f"apply takes one of minbert's models, and this is a {type(model).__name__}. {advice}")
