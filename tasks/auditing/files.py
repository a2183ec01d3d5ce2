"""Reading a user's labelled rows by the flags that name their columns. The audit and the fix share this."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from minbert import Swap
from minbert.bench.classifiers.rows import GROUP, PREDICTION, SCORE, TEXTS, Rows, get_label_columns, has_columns
from minbert.bench.classifiers.truth import RowOptions
from minbert.io import InputError, Source, as_class, normalised
from minbert.io.header import Columns
from minbert.io.labels import LABEL
from minbert.tasks.cli.options import split_list

if TYPE_CHECKING:
    from minbert import Task


def read_for_model(source: Source, settings: Any, task: Task, labels: Columns) -> Rows:
    """The texts that the task reads, the `labels` columns, and the groups."""
    return _read(source, settings, _text_columns(settings.text_columns, task) | dict(labels), {})


def read_predictions(source: Source, settings: Any) -> Rows:
    texts, required = _text_columns(settings.text_columns, None), get_label_columns(split_list(settings.label_column))
    scores = as_class(settings.score_column or "")
    if settings.given("prediction_column") or not scores or (scores != PREDICTION and has_columns(source, PREDICTION)):
        required[PREDICTION] = [settings.prediction_column]
    if settings.score_column:
        required[SCORE] = [settings.score_column]
    required, optional = (texts | required, {}) if settings.text_columns else (required, texts)
    return _read(source, settings, required, optional)


def row_options(settings: Any, word_lists: Mapping[str, Swap]) -> RowOptions:
    values = vars(settings) | {"word_lists": word_lists}
    return RowOptions(**{field.name: values[field.name] for field in fields(RowOptions)})


def head_named_by(label_column: str, heads: Sequence[str]) -> str | None:
    """The head that has the label column's name. The first head is the default anyway, so it gives None."""
    return next((head for head in heads[1:] if normalised(head) == normalised(label_column)), None)


def find_label_columns(source: Source, settings: Any, task: Task, positive: Sequence[str]) -> list[str]:
    """The columns of --label-column.

    If it is left out: label, a column for each (positive) label, or the task's name.
    """
    if settings.given("label_column"):
        return split_list(settings.label_column)
    if has_columns(source, LABEL):
        if task.columns and as_class(task.name) != LABEL and has_columns(source, task.name):
            cause = f"both {LABEL} and {task.name}, which the model was trained on, could hold the labels"
            raise InputError(f"{source}: {cause}. Name one as --label-column")
        return [LABEL]
    if task.multi_label and positive and has_columns(source, *positive):
        return list(positive)
    if task.multi_label and not positive:
        present = [label for label in task.labels if has_columns(source, label)]
        if len(present) > 1:
            return present
    return [task.name] if has_columns(source, task.name) else []


def _text_columns(given: Sequence[str], task: Task | None) -> dict[str, list[str]]:
    if len(given) > 2:
        raise InputError("--text-columns: name one column, or two for a model that reads pairs")
    if given:
        return {role: [name] for role, name in zip(TEXTS, given, strict=False)}
    trained_on = task.columns if task else ()
    usual = [["sentence1"], ["sentence2"]] if len(trained_on) == 2 else [["text", "sentence"]]
    for spellings, name in zip(usual, trained_on, strict=False):
        if not name.isdecimal():  # a position says nothing of where the column is in this file
            spellings.insert(0, name)
    return dict(zip(TEXTS, usual, strict=False))


def _read(source: Source, settings: Any, required: dict[str, Any], optional: Columns) -> Rows:
    return Rows.read(source, required | {f"{GROUP}{name}": [name] for name in settings.group_columns}, optional)
