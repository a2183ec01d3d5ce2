"""The one reader of tables. docs/reference.md lists the forms it takes."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import chain, islice
from typing import Self

from minbert.io.delimited import read_delimited
from minbert.io.errors import InputError
from minbert.io.files import unguarded
from minbert.io.header import Columns, NoHeader, is_positional, match_columns  # noqa: F401 (NoHeader is re-exported)
from minbert.io.messages import say, warn
from minbert.io.records import as_text, read_json, read_parquet
from minbert.io.text import SURROGATE, Source, TextFile, open_text
from minbert.io.workbook import read_workbook

MAX_FIELD = 1_000_000  # characters
Rows = Iterator[tuple[str, dict[str, str]]]  # where each row stands ("line 7"), and its cells
_KEY_RECORDS = 1000  # how far down a required key may first occur
_SUMMARIES = "total", "totals", "grand total", "sum"
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_OTHER_WIDTH = re.compile("[\uff00-\uffef]+")  # full-width Latin letters and digits, and half-width kana
_CLOSING_MARKS = " .,;:!?…。、"  # and not the + of a grade, or the # of a language


class Lists(tuple[str, ...]):
    """The names of a column whose cells may be lists. They are returned as JSON."""


@dataclass
class Table:
    name: str
    columns: dict[str, list[str]]
    places: list[str]
    skipped: int

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, column: str) -> list[str]:
        return self.columns[column]

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.name}, {self.places[row]}: {cause}")

    def pick(self, rows: Sequence[int]) -> Self:
        columns = {name: [column[row] for row in rows] for name, column in self.columns.items()}
        skipped = self.skipped + len(self) - len(rows)
        return replace(self, columns=columns, places=[self.places[row] for row in rows], skipped=skipped)

    def numbers(self, column: str, *, grouped: bool = True) -> list[float]:
        """A column of numbers, with decimal points or decimal commas. Unless `grouped`, none is in the thousands."""
        cells = self[column]
        either = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")  # 1,234 could be either; another cell must settle it
        decimal_commas = not grouped or any("," in cell and not either.fullmatch(cell) for cell in cells)
        values = []
        for row, cell in enumerate(cells):
            if not decimal_commas and either.fullmatch(cell):
                raise self.error(row, f"the comma in {cell} could mark decimals or thousands. Use a decimal point")
            if (value := as_number(cell)) is None:
                raise self.error(row, f"the {column.strip()} {cell[:40]!r} is not a number")
            values.append(value)
        return values


def read_table(path: Source, required: Columns, optional: Columns | None = None, *, keep_if_filled: str = "") -> Table:
    """The wanted columns as stripped text. Rows with a required cell empty are skipped, counted and reported.

    `keep_if_filled` names an optional column. A row that has a value there is kept, whatever else it lacks.
    """
    table = Table(str(path), {name: [] for name in {**required, **(optional or {})}}, [], 0)
    first_skipped = ""
    for place, cells in read_rows(path, required, optional):
        empty = [name for name in required if not cells[name]]
        if empty and not cells.get(keep_if_filled):
            table.skipped += 1
            first_skipped = first_skipped or f"{place}, no {required[empty[0]][0]}"
            continue
        table.places.append(place)
        for name, column in table.columns.items():
            column.append(cells.get(name, ""))
    if not table.places:
        raise InputError(f"{path}: no rows" + (f" that are complete ({first_skipped})" if table.skipped else ""))
    if any(column[-1].casefold().rstrip(":") in _SUMMARIES for column in table.columns.values()):
        warn(f"{path}, {table.places[-1]}: the last row looks like a spreadsheet's total, and is read as data")
    if table.skipped:
        say(f"{path}: read {len(table):,} rows, skipped {table.skipped:,} with an empty cell (first: {first_skipped})")
    return table


def read_rows(path: Source, required: Columns, optional: Columns | None = None) -> Rows:
    """Stream the wanted columns of any supported table. `-` is standard input."""
    with open_text(path) as file:
        yield from rows_of(file, required, optional)


def rows_of(file: TextFile, required: Columns, optional: Columns | None = None) -> Rows:
    select = _select_keys if file.format in ("json", "parquet") else _select_fields
    for location, cells in select(file, required, {**required, **(optional or {})}):
        if max(map(len, cells.values())) > MAX_FIELD:
            raise InputError(f"{file.name}, {location}: a field is over the limit of {MAX_FIELD:,} characters")
        yield location, cells


def _select_fields(file: TextFile, required: Columns, columns: Columns) -> Rows:
    header, records = (read_workbook if file.format == "workbook" else read_delimited)(file, required)
    indices = match_columns(f"{file.name}, line {header.number or 1}", header.fields, required, columns)
    titles = header.fields
    may_repeat = len(titles) > 1 and not is_positional(required)  # in concatenated files
    for number, fields in records:
        if may_repeat and fields[0].strip() == titles[0] and list(map(str.strip, fields)) == titles:
            file.log_once(f"skipped a repeat of the header on line {number}")
        else:
            yield f"line {number}", {name: unguarded(fields[index]).strip() for name, index in indices.items()}


def _select_keys(file: TextFile, required: Columns, columns: Columns) -> Rows:
    """A key that a record lacks is an empty cell, as long as one of the first records has it."""
    records = (read_json if file.format == "json" else read_parquet)(file)
    if first := list(islice(records, _KEY_RECORDS)):
        titles = list({key: None for _, record in first for key in record})
        match_columns(f"{file.name}, {first[0][0]}", titles, required, required)
    keys: list[str] = []
    indices: dict[str, int] = {}
    for location, record in chain(first, records):
        if list(record) != keys:
            indices = match_columns(f"{file.name}, {location}", keys := list(record), {}, columns)
        cells = dict.fromkeys(required, "")
        for name, index in indices.items():
            value = record[key := keys[index]]
            if name in required and isinstance(value, dict if isinstance(columns[name], Lists) else (dict, list)):
                raise InputError(f"{file.name}, {location}: {key} holds several values, not a text or a number")
            cells[name] = cell = as_text(value)
            if not cell.isascii() and SURROGATE.search(cell):
                raise InputError(f"{file.name}, {location}: {key} holds half of a Unicode character")
        if record:
            yield location, cells


def as_number(cell: str) -> float | None:
    if not _NUMBER.fullmatch(cell):
        return None
    value = float(cell.replace(",", "."))
    return value if math.isfinite(value) else None


def as_class(cell: str) -> str:
    """One spelling for each class: ` Very  Good.` is `very good`, `+1.0` is `1` and `4,5` is `4.5`.

    `1.1` and `1.10` stay apart, since they may be the numbers of two sections. A column of true numbers, as in JSON,
    Parquet or a workbook, spells each of them one way.
    """
    cell = re.sub("[\u200b\u2060\ufeff\xad]", "", cell).replace("’", "'").replace("−", "-")
    cell = _OTHER_WIDTH.sub(lambda match: unicodedata.normalize("NFKC", match[0]), cell)
    name = " ".join(unicodedata.normalize("NFC", cell.casefold()).split())
    name = name.rstrip(_CLOSING_MARKS) or name
    if re.fullmatch(r"[+-]?([0-9]+(\.[0-9]*|,[0-9]{1,2})?|\.[0-9]+)", name):
        number = re.sub(r"\.0*$", "", f"{Decimal(name.replace(',', '.')):f}")
        return "0" if number == "-0" else number
    return name
