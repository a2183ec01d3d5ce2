"""Reading and checking the labelled data of a task."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch

from minbert import Task
from minbert.bench.classifiers.examples import Labelled
from minbert.bench.classifiers.rows import TEXTS, Rows, get_label_columns, has_columns
from minbert.io import Data, InputError, Table, UserFile, as_class, hold_out, normalised, say, subsample, warn
from minbert.io.header import Columns
from minbert.io.labels import LABEL, Labels, are_numbers, normalize_names, parse_labels
from minbert.tasks.cli.options import split_list
from minbert.tasks.finetuning.settings import BUILTIN, TaskFiles

_MAX_CLASSES = 1000
_ID = {"id": ["id"]}


@dataclass(frozen=True)
class Split:
    texts: list[list[str]]  # one column, or two
    targets: list[Any]  # a class's number, a value on the scale 0..5, or a share for each label; none for test rows
    ids: list[str]

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*self.texts, strict=True))

    def pick(self, rows: Sequence[int]) -> Self:
        texts = [[column[row] for row in rows] for column in self.texts]
        return replace(
            self, texts=texts, ids=[self.ids[row] for row in rows], targets=[self.targets[row] for row in rows]
        )

    def repeat_keys(self) -> list[str]:
        """Equal for rows that repeat each other, in whichever order they hold a pair's texts."""
        return ["|".join(sorted(map(normalised, row))) for row in self.rows]


@dataclass(frozen=True)
class Dataset:
    task: Task
    train: Split
    dev: Split
    test: Split | None
    public: bool

    def labelled(self, split: Split) -> Labelled:
        return Labelled(self.task, split.rows, torch.tensor(split.targets, dtype=torch.float32))

    def reduced(self, max_train: int | None, max_dev: int | None, train_share: float) -> Self:
        """The same rows whatever the seed, so that reduced runs can be compared."""
        count = min(max(1, round(len(self.train) * train_share)), max_train or len(self.train))
        train = self.train.pick(subsample(len(self.train), count, "train"))
        return replace(self, train=train, dev=self.dev.pick(subsample(len(self.dev), max_dev, "dev")))


def read_builtin(name: str, data: Data, task: Task) -> Dataset:
    _, label_column, stem = BUILTIN[name]
    names = [f"{stem}-{split}.csv" for split in ("train", "dev", "test-student")[: 2 if stem == "quora" else 3]]
    paths = dict(zip(("train", "dev", "test"), data.find(*(f"multitask/{file}" for file in names)), strict=False))
    files = TaskFiles.from_table({"name": name, "text_columns": task.columns, "label_column": label_column, **paths})
    return _read(files, task, public=True)


def read_own(files: TaskFiles, data: Data, task: Task | None = None) -> Dataset:
    """`task` is the head that the data must fit, if there is one already."""
    if not (files.train or (task and files.dev)):
        raise InputError(f"the task {files.task_name} needs its labelled table: give --train")
    for split in "train", "dev", "test":
        if path := getattr(files, split):
            data.own(f"{files.task_name}:{split}", path)
    files = replace(files, encoding=files.encoding or data.encoding, sheet=files.sheet or data.sheet)
    return _read(files, task, public=False)


def infer_task(files: TaskFiles) -> Task:
    """The new head that fits --train."""
    return _create_task(files, _read_labels(files.train, files, None))


def _get_text_columns(files: TaskFiles, task: Task | None) -> Columns:
    names = files.text_columns or (task and task.columns) or ()
    if len(names) > 2:
        raise InputError(f"--text-columns: name one column or two, not {', '.join(names)!r}")
    if task and len(task.columns) not in (0, len(names)):
        raise InputError(f"the head {task.name} reads {len(task.columns)} texts: name them with --text-columns")
    if not files.text_columns and names in ((), ("text",)):  # a head calls its column "text" also if it read "sentence"
        return {TEXTS[0]: ["text", "sentence"]}
    return {role: [name] for role, name in zip(TEXTS, names, strict=False)}


def _read_labels(path: Path | None, files: TaskFiles, task: Task | None) -> Labels:
    """The labels of the complete rows. Their `table` has the texts too."""
    assert path is not None
    source, names = UserFile(path, files.encoding, files.sheet), [files.label_column]
    multi_label, classes = (task or files).kind == "multi-label", (task or files).labels
    if multi_label and not has_columns(source, files.label_column):  # then each label has a column
        names = list(classes) if classes and files.label_column == LABEL else split_list(files.label_column)
        if len(names) > 1 and (absent := normalize_names(classes) - normalize_names(names)):
            raise InputError(f"--label-column: name a column for each label. {min(absent)!r} has none")
    rows = Rows.read(source, {**_get_text_columns(files, task), **get_label_columns(names)}, _ID)
    labels = parse_labels(
        rows.table, separator=files.label_separator, classes=classes, skip=files.skip_labels, multi_label=multi_label
    )
    return labels.for_table(rows.without(rows.find_incomplete(labels)).table)


def _create_split(table: Table, targets: list[Any]) -> Split:
    ids = table.columns.get("id", table.places)
    return Split(Rows(table).texts, targets, [cell or place for cell, place in zip(ids, table.places, strict=True)])


def _get_targets(labels: Labels, task: Task, bounded: bool) -> list[Any]:
    if not task.regression:  # a transformers model, which names no columns, also takes its labels' indices
        targets = labels.encode(task.labels, multi_label=task.multi_label, numbered=not task.columns)
        return list(targets.astype(float).tolist())
    values, (low, high) = labels.table.numbers(LABEL), task.range
    for row, value in enumerate(values):
        if bounded and not low <= value <= high:
            raise labels.table.error(row, f"the label {value:g} is outside {low:g} to {high:g}")
    return [5 * (value - low) / (high - low) for value in values]


def _read(files: TaskFiles, task: Task | None, public: bool) -> Dataset:
    if files.dev and not public and (files.dev_share, files.split_seed) != (0.1, 0):
        warn("--dev-share and --split-seed have no effect beside --dev")
    splits = []
    for path in filter(None, (files.train, files.dev)):
        labels = _read_labels(path, files, task)
        task = task or _create_task(files, labels)
        splits.append(_create_split(labels.table, _get_targets(labels, task, public)))
    assert task is not None
    train, *given = splits
    if not files.train:
        train, dev = train.pick([]), train
    elif given:
        dev, seen = given[0], set(train.repeat_keys())
        if repeats := sum(key in seen for key in dev.repeat_keys()):
            warn(f"{files.dev}: {repeats:,} of {len(dev):,} dev rows also occur in train, which flatters their score")
    else:
        kept, held = hold_out(train.repeat_keys(), max(1, round(files.dev_share * len(train))), files.split_seed)
        if not held:
            raise InputError(f"{files.train}: too few different texts to hold some out. Give --dev")
        train, dev = train.pick(kept), train.pick(held)
        say(f"{files.train}: holding out {len(dev):,} rows as dev, and training on {len(train):,}")
    test = None
    if files.test:  # rows with no text are kept, so that predictions line up with the file
        rows = Rows.read(UserFile(files.test, files.encoding, files.sheet), _get_text_columns(files, task), _ID)
        test = _create_split(rows.without({}).table, [])
    return Dataset(task, train, dev, test, public)


def _create_task(files: TaskFiles, labels: Labels) -> Task:
    task, table = Task(name=files.task_name, columns=files.text_columns or ("text",), form=files.form), labels.table
    if files.kind == "regression":
        values = table.numbers(LABEL)
        if min(values) == max(values):
            raise InputError(f"{table.name}: every label is {values[0]:g}")
        return replace(task, range=(min(values), max(values)))
    task = replace(task, labels=files.labels or _find_classes(labels), multi_label=files.kind == "multi-label")
    if files.kind == "one-logit" and len(task.labels) != 2:
        raise InputError(f"{table.name}: {len(task.labels):,} classes, and --kind one-logit tells two apart")
    return replace(task, one_logit=True, saved_as_one=True) if files.kind == "one-logit" else task


def _find_classes(labels: Labels) -> tuple[str, ...]:
    classes, names, source = labels.find_classes(), labels.names, labels.table.name
    is_scale = names <= {"-1", "0", "1"} or any("." in name for name in names)
    labels.check_negative_label(names if is_scale else set())
    if len(names) > 10 and are_numbers(names) and not all(map(str.isdecimal, names)):
        raise InputError(f"{source}: the labels look like measurements. Add --kind regression, or list --labels")
    if not 2 <= len(classes) <= _MAX_CLASSES:
        raise InputError(f"{source}: found {len(classes):,} classes; 2 to {_MAX_CLASSES:,} work. See --label-column")
    counts = Counter[str]()
    for label, count in labels.counts.items():
        counts[as_class(label)] += count
    for name in [name for name, count in counts.items() if count == 1][:5]:
        warn(str(labels.error({name}, f"has the only {name[:40]!r}. Is it misspelt?")))
    return tuple(classes)
