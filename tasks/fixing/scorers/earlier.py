"""What `fair` takes over from the run that made its model, and how its flags must fit that model's heads."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from minbert import Classifier, Task
from minbert.checkpoint.card import holding_run
from minbert.checkpoint.heads import fits, read_tasks
from minbert.checkpoint.hub import model_folder
from minbert.io import Data, InputError, as_class, say, warn
from minbert.tasks.auditing.files import head_named_by
from minbert.tasks.cli import flag
from minbert.tasks.finetuning.datasets import read_own
from minbert.tasks.finetuning.settings import FAIRNESS, ROWS, PairedTaskSettings, TaskFiles
from minbert.tasks.training import Job, read_config
from minbert.tasks.training.folder import is_run


def config_of(source: Path) -> dict[str, Any]:
    """The config.json of the run that holds this model, if a run does."""
    return read_config(source.parent) if holding_run(source) and is_run(source.parent) else {}


def with_the_named_head(job: Job[Any]) -> Any:
    """The settings, with --fair-task set to the head that the label column names, if it was left out.

    The first head would otherwise be trained on another head's labels. On pairs, --name says whose rows they are.
    """
    settings = job.settings
    on_pairs_with_a_name = settings.gap == "pairs" and settings.name
    if settings.fair_task or on_pairs_with_a_name or not (settings.name or settings.given("label_column")):
        return settings
    if job.given is not None:
        heads = list(job.given.tasks) if isinstance(job.given, Classifier) else []
    else:
        folder = model_folder(settings.model)
        heads = [task.name for task in read_tasks(folder)[0]] if (folder / "heads.json").exists() else []
    head = head_named_by(settings.name or settings.label_column, heads)
    return replace(settings, fair_task=head) if head else settings


def inherit[S: PairedTaskSettings](settings: S, earlier: dict[str, Any]) -> S:
    """The earlier run's pairs and rows, unless the flags name others. Its scores are then the ones before tuning."""
    before = earlier.get("settings", {}) | earlier.get("fairness", {})  # the second has the absolute paths
    names = {name for name in FAIRNESS if not settings.given(name)}
    if settings.given("pairs") or settings.given("swap_words"):
        names -= {"pairs", "swap_words", "gender_words"}
    elif settings.given("gender_words") or settings.fair_task not in (None, before.get("fair_task")):
        names -= {"pairs"}
    if not (settings.own_task() or settings.tasks or settings.pairs):
        names |= {name for name in ROWS if getattr(settings, name) in (None, 1)}
        names -= {"train_share"} if settings.given("train_share") else set()
    taken = {name: before[name] for name in sorted(names) if name in before and before[name] != getattr(settings, name)}
    for name in ("pairs", "swap_words"):
        if taken.get(name) and not Path(taken[name]).exists():
            raise InputError(f"{taken[name]}: no such file. {settings.model} was scored with it: give its {flag(name)}")
    if taken:
        say(f"As in {settings.model}: " + ", ".join(f"{flag(name)} {value}" for name, value in taken.items()))
    return replace(settings, **taken)


def own_tasks(
    earlier: dict[str, Any], tasks: list[Task], tuned: Task, settings: PairedTaskSettings
) -> dict[str, TaskFiles]:
    """The files of the user's own tasks: those of the earlier run, unless the settings name others."""
    tables = {table["name"]: table for table in earlier.get("own_tasks", [])}
    given = settings.own_task()
    if given and (given.keys() != {"kind"} or tuned.name in tables):
        name = given.get("name", tuned.name)
        tables[name] = tables.get(name, {}) | given | {"name": name}
    reading = {"encoding": settings.encoding, "sheet": settings.sheet}
    reading = {
        name: value for name, value in reading.items() if value not in (None, earlier.get("fairness", {}).get(name))
    }
    found = {name: TaskFiles.from_table(table | reading) for name, table in tables.items()}
    found |= {files.task_name: files for files in settings.tasks}
    heads = [task.name for task in tasks]
    for name, files in found.items():
        if name not in heads:
            raise InputError(f"{settings.model} has no head named {name}. It has: {', '.join(heads)}")
        for path in filter(None, (files.train, files.dev, files.test)):
            if not path.exists():
                raise InputError(f"{path}: no such file. If it has moved, give {name}'s --train, --dev or --test")
    return found


def fitted(task: Task, files: TaskFiles, asked: TaskFiles | None) -> Task:
    """The head with the names that --labels gives its outputs. `asked` is what this command says of it."""
    if asked and asked.given("kind") and not fits(asked.kind, task.kind):
        raise InputError(f"--kind {asked.kind}: the head {task.name} is {task.kind}, and stays so")
    if asked and asked.given("form") and asked.form != task.form:
        raise InputError(f"--form {asked.form}: the head {task.name} is {task.form}, and stays so")
    ours, theirs = list(map(as_class, task.labels)), list(map(as_class, files.labels))
    if not (asked and asked.labels) or ours == theirs:
        return task
    reordered = any(label in ours and ours.index(label) != n for n, label in enumerate(theirs))
    if task.columns or len(ours) != len(theirs) or reordered:
        has = f"the labels {', '.join(task.labels)}, in that order" if ours else "no labels"
        raise InputError(f"--labels {','.join(files.labels)}: the head {task.name} has {has}")
    say("Naming the model's outputs: " + ", ".join(map(" = ".join, zip(task.labels, files.labels, strict=True))))
    return replace(task, labels=files.labels)


def with_range(task: Task, files: TaskFiles | None, data: Data) -> Task:
    """transformers does not store the range of a regression's labels, by which two predictions are said to agree."""
    if files is None:
        warn("the labels are taken to span 0 to 5. If they do not, fairness is wrong: give --train or --dev")
        return task
    values = read_own(files, data, task)
    labels = values.train.targets + values.dev.targets
    return replace(task, range=(min(labels), max(labels))) if min(labels) < max(labels) else task


def warn_of_other_data(earlier: dict[str, Any], data: Data, model: str) -> None:
    for name, digest in earlier.get("data", {}).items():
        if data.hashes.get(name, digest) != digest:
            warn(f"{name} is not the file that {model} had")
