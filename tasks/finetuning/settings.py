"""The settings that multitask and fair share."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from minbert import Classifier
from minbert.bench.classifiers.dev import RESERVED
from minbert.heads import Form, Kind, Task
from minbert.io import InputError
from minbert.losses.smart import Norm
from minbert.tasks.cli import Options, Reading, TrainSettings, flag, option
from minbert.tasks.finetuning.schedule import Sampling

QUICK = {"steps": 24, "batch_size": 16, "max_train": 1000, "max_dev": 150, "select_rows": 50, "max_length": 64}
FAIRNESS = "fair_task", "pairs", "swap_words", "gender_words", "encoding", "sheet"  # what a run's pairs come from
ROWS = "max_train", "max_dev", "train_share"
_PAIR = "sentence1", "sentence2"
BUILTIN = {  # the task, its label column, and how its files' names start
    "sst": (Task(name="sst", labels=("0", "1", "2", "3", "4"), columns=("sentence",)), "sentiment", "ids-sst"),
    "paraphrase": (Task(name="paraphrase", labels=("0", "1"), columns=_PAIR, one_logit=True), "is_duplicate", "quora"),
    "sts": (Task(name="sts", columns=_PAIR), "similarity", "sts"),
}


@dataclass(frozen=True, kw_only=True)
class TaskFiles(Reading):
    """A task of your own. These are the flags for one, and the keys of a [[tasks]] table for each of several."""

    name: str = option("", "your task's name; if left out, that of its label column", group="A task of your own")
    train: Path | None = option(None, "your own labelled table")
    dev: Path | None = option(None, "its dev table; if left out, a part of --train is held out")
    test: Path | None = option(None, "an unlabelled table to write predictions for")
    text_columns: tuple[str, ...] = option((), "its text column, or two for pairs; if left out, text or sentence")
    label_column: str = option("label", "its label column; for multi-label, a column of lists, or one for each label")
    kind: Kind = option("classification", "what the labels are; one-logit is two classes from one output")
    labels: tuple[str, ...] = option((), "its classes, in order; if left out, those found in --train")
    skip_labels: tuple[str, ...] = option((), "leave out the rows with these labels, such as -1")
    label_separator: str | None = option(None, "the separator of a cell's labels; if left out, |, and '' for none")
    form: Form = option("cls", "its head; all but cls encode the two texts of a pair apart")
    dev_share: float = option(0.1, "the share of --train to hold out; 0.2 in a fix", positive=True, high=0.5)
    split_seed: int = option(0, "the seed of that split, apart from --seed so that runs share their dev rows")

    @property
    def task_name(self) -> str:
        several = self.kind == "multi-label" and "," in self.label_column
        usual = "labels" if several else re.sub(r"\W+", "_", self.label_column.lower())
        usual = usual if _is_name(usual) else usual[:40]  # a survey's header is a whole question
        return self.name or (usual if _is_name(usual) and usual not in BUILTIN else "label")

    def check(self) -> None:
        if not _is_name(self.task_name):
            raise InputError(
                f"name: {self.name!r} is reserved or too long, or holds more than letters, digits, - and _"
            )
        if len({*self.text_columns, self.label_column}) <= len(self.text_columns):
            raise InputError("text-columns: name one column or two different ones, and not the label column")
        if self.form != "cls" and len(self.text_columns) < 2:
            raise InputError(f"form: {self.form} needs two text columns")
        if self.form.startswith("cosine") and self.kind != "regression":
            raise InputError(f"form: {self.form} is for regression")
        classes = set(map(str.casefold, self.labels))
        if classes and (self.kind == "regression" or len(classes) < max(2, len(self.labels))):
            raise InputError("labels: give two or more different classes, and none for regression")


def _is_name(name: str) -> bool:
    """Whether a task may have this name, which becomes a part of file names and a key in metrics.json."""
    fits = re.fullmatch(r"[A-Za-z0-9][\w-]*", name) and len(name.encode()) <= 220
    return bool(fits) and name not in RESERVED and "_spearman" not in name


@dataclass(frozen=True, kw_only=True)
class SmartSettings(Options):
    smart: bool = option(False, "add SMART's regulariser and its Bregman term", group="SMART and the Bregman term")
    smart_every: int = option(3, "add them to one step in N, at N times their weights; 1 is the published form", low=1)
    smart_weight: float = option(1.0, "λ; 0 leaves the regulariser out")
    smart_eps: float | None = option(
        None, "ε, the radius of the perturbation; if left out, 0.05 for 4 or more passes, else 0.01", positive=True
    )
    smart_norm: Norm = option("inf", "the norm of that radius")
    smart_steps: int = option(1, "ascent steps")
    smart_step_size: float | None = option(None, "η; if left out, 100 ε", positive=True)
    smart_dropout: Literal["shared", "fresh"] = option("shared", "whether the passes of a step share dropout masks")
    bregman_weight: float = option(1.0, "μ; 0 leaves the Bregman term out")
    teacher: Literal["average", "copy"] = option("average", "a moving average, or a copy that is refreshed")
    teacher_beta: float | None = option(None, "β of the average; if left out, scaled to the stage's length", high=1)
    teacher_every: int = option(10, "S: steps between two refreshes of the copy", low=1)

    def check(self) -> None:
        for name in SmartSettings.field_names():
            if name != "smart" and self.given(name) and not self.smart:
                raise InputError(f"{flag(name)} has no effect without --smart")


@dataclass(frozen=True, kw_only=True)
class TuningSettings(TaskFiles, TrainSettings):
    """The settings of any training of a classifier."""

    sampling: Sampling = option("annealed", "how the tasks share the steps; sequential is Rizk's order", group="Heads")
    head_lr: float = option(1e-3, "the peak learning rate of the stages that train the heads alone", positive=True)
    head_dropout: float = option(0.1, "dropout before the heads; if left out, the model's own, if any", high=0.9)
    fair_task: str | None = option(None, "the task whose fairness is measured; if left out, the first")

    train_share: float = option(1.0, "of each task's training rows", positive=True, high=1, group="How much data")
    max_train: int | None = option(None, "use at most this many training rows of each task", low=1)
    max_dev: int | None = option(None, "and at most this many dev rows", low=1)
    select_rows: int | None = option(None, "dev rows to choose epochs by; if left out, 1,200 on a CPU, else all", low=1)
    frozen_rows: int | None = option(None, "rows in a frozen stage; if left out, 10,000 on a CPU, else all", low=1)

    def check(self) -> None:
        TaskFiles.check(self)
        TrainSettings.check(self)

    def head_dropout_for(self, classifier: Classifier) -> float:
        of_model = classifier.model.config.classifier_dropout
        return self.head_dropout if of_model is None or self.given("head_dropout") else of_model

    def selection_rows(self, device: torch.device) -> int | None:
        return self.select_rows or (1200 if device.type == "cpu" else None)


@dataclass(frozen=True, kw_only=True)
class PairedTaskSettings(TuningSettings):
    """The settings of Rizk's setup: several tasks, and pairs of swapped sentences on which fairness is measured."""

    tasks: tuple[TaskFiles, ...] = option(
        (), "your own, each with the keys of --name to --split-seed", group="Several tasks, and fairness on pairs"
    )
    pairs: Path | None = option(None, "sentence pairs; if left out, the public ones for sst, else swaps of your text")
    swap_words: Path | None = option(None, "more words to swap, with the columns word and counterpart")
    gender_words: bool = option(True, "swap the built-in gender words")

    def check(self) -> None:
        super().check()
        if len(set(self.own_names)) < len(self.own_names):
            raise InputError("tasks: each needs a name of its own")

    @property
    def own_names(self) -> list[str]:
        return [task.task_name for task in self.tasks] + ([self.task_name] if self.train else [])

    def record(self, own_tasks: Iterable[TaskFiles], device: torch.device) -> dict[str, Any]:
        """More entries for config.json: what a resumed run must share, and where `fair` finds the files from any
        folder.
        """
        tables = []
        for files in own_tasks:
            reading = {"encoding": files.encoding or self.encoding, "sheet": files.sheet or self.sheet}
            tables.append(_with_absolute_paths(asdict(files) | reading | {"name": files.task_name}))
        fairness = _with_absolute_paths({name: getattr(self, name) for name in FAIRNESS + ROWS})
        # Epochs are chosen by evaluation, and a CPU has its own row limits.
        fixed = {"--eval": self.eval, "the kind of device": device.type}
        return {"fixed": fixed, "own_tasks": tables, "fairness": fairness}

    def own_task(self) -> dict[str, Any]:
        """What the flags say about a task of the user's own."""
        names = [name for name in TaskFiles.field_names() if name not in Reading.field_names()]
        return {name: getattr(self, name) for name in names if self.given(name)}


def _with_absolute_paths(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value.resolve() if isinstance(value, Path) else value for key, value in table.items()}
