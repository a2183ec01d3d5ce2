"""Predictions as CSV, TSV or JSON Lines."""

import csv
import json
from collections.abc import Iterator
from typing import Any, TextIO

from minbert import Prediction, Task
from minbert.io import printable, say
from minbert.io.files import as_text_cell

Results = Iterator[tuple[dict[str, str], Prediction | None]]  # each row's cells, and its prediction if it has a text


def header_of(task: Task) -> list[str]:
    return ["prediction", *(f"p({label})" for label in task.labels)]


def cells_of(prediction: Prediction) -> list[str | float]:
    return [prediction.label, *(round(p, 6) for p in prediction.probabilities.values())]


def write_predictions(handle: TextIO, suffix: str, task: Task, names: list[str], results: Results) -> None:
    writer = csv.writer(handle, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n")
    titles = distinct_titles(names, ["prediction", "probabilities"] if suffix == ".jsonl" else header_of(task))

    def write_row(cells: list[Any]) -> None:
        safe = (
            printable(cell) if isinstance(cell, str) and handle.isatty() else cell for cell in map(as_text_cell, cells)
        )
        writer.writerow(safe)

    if suffix != ".jsonl":
        write_row(titles + header_of(task))
    for cells, prediction in results:
        row = {title: cells.get(name, "") for title, name in zip(titles, names, strict=True)}
        if suffix == ".jsonl":
            label, probabilities = prediction or (None, {})
            print(
                json.dumps(row | {"prediction": label, "probabilities": probabilities}, ensure_ascii=False), file=handle
            )
        else:
            write_row([*row.values(), *(cells_of(prediction) if prediction else [""] * len(header_of(task)))])


def distinct_titles(names: list[str], ours: list[str]) -> list[str]:
    """The user's columns under names that none of ours has, in any letter case."""
    titles, taken = list[str](), {name.casefold() for name in ours}
    for name in names:
        title = name
        while title.casefold() in taken or (title != name and title in names + titles):
            title = f"input_{title}"
        if title != name:
            say(f"Your column {name} is written as {title}, since the output has one of that name")
        titles.append(title)
    return titles
