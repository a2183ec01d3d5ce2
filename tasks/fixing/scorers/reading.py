"""From the flags to a classifier, and to its rows with their groups, which are read as the audit reads them."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minbert import Classifier, Task, load, load_classifier
from minbert.bench.classifiers.flagging import Flagging
from minbert.bench.classifiers.grouped import GroupedRows
from minbert.bench.classifiers.rows import get_label_columns, has_columns
from minbert.groups.swap import Groups
from minbert.io import Data, InputError, seed_for
from minbert.io.labels import normalize_names
from minbert.tasks.auditing.files import find_label_columns, read_for_model, row_options
from minbert.tasks.finetuning.datasets import infer_task
from minbert.tasks.finetuning.pairs import fairness_task
from minbert.tasks.fixing.scorers import earlier
from minbert.tasks.fixing.settings import GroupFixSettings
from minbert.tasks.training import Job


def trained_classifier(job: Job[Any]) -> Classifier:
    """The model to fix, with the length and the names of labels that the flags give it."""
    settings = job.settings
    classifier = job.starting_model(load_classifier, kind=settings.kind if settings.given("kind") else None)
    classifier.max_length = settings.max_length if settings.given("max_length") else classifier.max_length
    fairness_task(list(classifier.tasks.values()), settings)  # which refuses an unknown name
    task = Flagging(head=settings.fair_task).task(classifier, len(settings.text_columns) or None)
    classifier.tasks[task.name] = classifier.head(task).task = earlier.fitted(task, settings, settings)
    return classifier


def new_classifier(job: Job[Any]) -> Classifier:
    """A bare encoder, with an untrained head for the labels of --train."""
    settings = job.settings
    job.data.own("train", settings.train)
    task, model = infer_task(settings), job.starting_model(load)
    fairness_task([task], settings)  # which refuses an unknown name
    torch.manual_seed(seed_for(settings.seed, "heads"))
    return Classifier(model, [task], max_length=settings.max_length).eval()


def read_rows(
    role: str, data: Data, settings: GroupFixSettings, task: Task, flagging: Flagging, word_lists: Groups
) -> GroupedRows:
    """`role` is "train" or "dev"."""
    source = data.own(role, getattr(settings, role))
    columns = find_label_columns(source, settings, task, flagging.positive)
    if task.multi_label and columns == list(flagging.positive) and has_columns(source, *task.labels):
        columns = list(task.labels)  # the other labels are training targets too
    options = row_options(settings, word_lists)
    # Where each label has a column, those of the positive labels decide which rows should be flagged.
    if task.multi_label and len(columns) > 1 and not options.positive_labels:
        options = replace(options, positive_labels=list(normalize_names(columns) & normalize_names(flagging.positive)))
    rows = read_for_model(source, settings, task, get_label_columns(columns))
    grouped = GroupedRows.for_model(rows, options, flagging, task)
    return replace(grouped, targets=_get_targets(grouped, task, flagging))


def _get_targets(grouped: GroupedRows, task: Task, flagging: Flagging) -> Tensor | None:
    """The file's labels as the task's own, if they are. They say more than whether a row should be flagged."""
    if 0 < len(grouped.labels.vector_names) < len(task.labels):
        return None
    try:
        targets = grouped.labels.encode(task.labels, multi_label=task.multi_label, numbered=not task.columns)
    except InputError:
        return None
    if not grouped.classes:
        positive = flagging.places(task)
        flagged = (targets[:, positive] >= 0.5).any(1) if task.multi_label else np.isin(targets, positive)
        if (flagged != grouped.truth).any():
            return None
    return torch.from_numpy(targets).float()
