"""What predict was given: a table or bare lines, and for which head."""

import csv
import itertools
import re
from collections.abc import Sequence

from minbert import Task
from minbert.io import InputError, MissingColumn
from minbert.io.tables import MAX_FIELD, NoHeader, Rows, rows_of
from minbert.io.text import TextFile

_USUAL_COLUMNS = {1: [["text", "sentence"]], 2: [["sentence1", "text1", "query"], ["sentence2", "text2", "document"]]}


def find_table(
    file: TextFile, tasks: Sequence[Task], given: Sequence[str], may_be_lines: bool
) -> tuple[Task, dict[str, list[str]]] | None:
    """The first head whose text columns the file has, and those columns. None if the file is bare lines."""
    may_be_lines, failures = may_be_lines and not given and file.format == "text", []
    for task, count in itertools.product(tasks, [len(given)] if given else (1, 2)):
        if len(task.columns) not in (0, count):
            continue
        # A head that read its columns by position says nothing of where they are in this file.
        trained_on = [name for name in task.columns if not name.isdecimal() or _has_column(file, name)]
        usual = [[*trained_on[n : n + 1], *names] for n, names in enumerate(_USUAL_COLUMNS[count])]
        columns = {spellings[0]: spellings for spellings in [[name] for name in given] or usual}
        try:
            place, _ = next(rows_of(file, columns), ("line 2", None))
        except MissingColumn as error:
            failures.append(error)
        except InputError as error:
            raise InputError(f"{error}. If each line is a text, add --lines") if may_be_lines else error from None
        else:
            # A lone "text" further down is a text. Beside other names, it is a header under a title.
            later = _first_lines(file, 50)[1:] if may_be_lines and place != "line 2" else []
            if not any(line.strip().lower() in map(str.lower, usual[0]) for line in later):
                return task, columns
    if not may_be_lines:
        if not failures:
            reads = "a pair of texts, such as a query and a document" if len(given) == 1 else "one text"
            raise InputError(f"--text-columns {','.join(given)}: this model reads {reads}")
        advice = "Name its columns by position, as in --text-columns 2, or add --lines"
        raise InputError(f"{failures[0]}. {advice if isinstance(failures[0], NoHeader) else 'See --text-columns'}")
    for delimiter in ",;\t|":
        widths = {len(fields) for fields in csv.reader(_first_lines(file), delimiter=delimiter)}
        if len(widths) == 1 and widths != {1} and len(_first_lines(file)) > 1:
            raise InputError(f"{file.name} looks like a table. Name its column with --text-columns, or add --lines")
    return None


def _has_column(file: TextFile, name: str) -> bool:
    """Whether the file's first line names this column. A JSON or Parquet file is taken to have it.

    Its other names may be numbers, as pandas calls columns 0, 1 and so on.
    """
    if file.format != "text":
        return file.format != "workbook"
    return bool(re.fullmatch(rf"[\d\W]*\b{name}\b[\d\W]*", "".join(_first_lines(file, 1))))


def head_for_lines(file: TextFile, tasks: Sequence[Task]) -> tuple[Task, list[str]]:
    """The head to use, and names for its texts."""
    pairs = {line.count("\t") for line in _first_lines(file)} == {1}
    task = next((task for task in tasks if len(task.columns) in (0, 1 + pairs)), tasks[0])
    return task, ["sentence1", "sentence2"] if (len(task.columns) or 1 + pairs) == 2 else ["text"]


def read_lines(file: TextFile, names: list[str]) -> Rows:
    for number, line in enumerate(file.lines(), 1):
        texts = line.split("\t") if len(names) == 2 and line.strip() else [line] * len(names)
        if len(texts) != len(names):
            raise file.error(number, "expected two texts with a tab between them")
        if len(line) > MAX_FIELD:
            raise file.error(number, f"over the limit of {MAX_FIELD:,} characters")
        yield f"line {number}", {name: text.strip() for name, text in zip(names, texts, strict=True)}


def _first_lines(file: TextFile, count: int = 20) -> list[str]:
    return [line for line in itertools.islice(file.lines(), count) if line.strip()]
