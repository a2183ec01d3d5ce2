"""A user's rows, from a file or from Python: their texts, labels, predictions and groups."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from minbert.io import InputError, MissingColumn, Source, Table, normalised, read_rows, say
from minbert.io.header import Columns
from minbert.io.labels import LABEL, MISSING_MARKER, Labels, normalize_names
from minbert.io.records import as_text
from minbert.io.tables import Lists, NoHeader

PREDICTION, SCORE, GROUP = "prediction", "score", "group "
TEXTS = "text", "second text"
_ANSWER = "answer"  # Prodigy's verdict on an annotation
_FLAGS = {"text": "--text-columns", "second": "--text-columns", "group": "--group-columns"}


@dataclass
class Rows:
    """`table` has whichever of the columns above were asked for. Each kind of groups is GROUP and its name."""

    table: Table

    @classmethod
    def of(cls, columns: Mapping[str, Iterable[Any] | None], groups: Mapping[str, Iterable[Any]]) -> Self:
        """Make rows from lists, arrays or a data frame's columns."""
        given = {**columns, **{f"{GROUP}{name}": values for name, values in groups.items()}}
        cells = {name: _as_cells(values) for name, values in given.items() if values is not None}
        if len(lengths := {len(values) for values in cells.values()}) > 1:
            raise InputError(
                "the columns differ in length: "
                + ", ".join(f"{name} {len(values):,}" for name, values in cells.items())
            )
        return cls(Table("your rows", cells, [f"row {n + 1}" for n in range(max(lengths, default=0))], 0))

    @classmethod
    def read(cls, source: Source, required: Columns, optional: Columns) -> Self:
        may_be_lists = {LABEL, PREDICTION, *(name for name in required if name.startswith(GROUP))}
        required = {name: Lists(titles) if name in may_be_lists else titles for name, titles in required.items()}
        optional = {**optional, _ANSWER: [_ANSWER]}
        table = Table(str(source), {name: [] for name in {**required, **optional}}, [], 0)
        try:
            for place, cells in read_rows(source, required, optional):
                table.places.append(place)
                for name, column in table.columns.items():
                    column.append(cells.get(name, ""))
        except NoHeader as error:
            raise InputError(f"{error}. Add one, or name the columns by position, as in --label-column 2") from None
        except MissingColumn as error:
            flags = {_FLAGS.get(role := name.split()[0], f"--{role}-column") for name in required}
            raise InputError(f"{error}. See {', '.join(sorted(flags))}") from None

        answers = table.columns.pop(_ANSWER)
        verdicts = normalize_names(set(answers)) - {"", "accept"}
        if verdicts and verdicts <= {"reject", "ignore"} and answers not in table.columns.values():
            cause = f"the column {_ANSWER} marks annotations with {min(verdicts)!r}, so their labels are not true"
            raise InputError(f"{source}: {cause}. Keep only the accepted rows, or give --label-column {_ANSWER}")
        table.columns = {name: column for name, column in table.columns.items() if name in required or any(column)}
        return cls(table)

    def __len__(self) -> int:
        return len(self.table)

    def __contains__(self, column: str) -> bool:
        return column in self.table.columns

    @property
    def texts(self) -> list[list[str]]:
        return [self.table[name] for name in TEXTS if name in self]

    @property
    def text_rows(self) -> list[tuple[str, ...]]:
        return list(zip(*self.texts, strict=True))

    @property
    def groups(self) -> dict[str, list[str]]:
        return {name.removeprefix(GROUP): cells for name, cells in self.table.columns.items() if name.startswith(GROUP)}

    def text(self, row: int) -> str:
        return " | ".join(column[row] for column in self.texts)

    def find_incomplete(self, *parsed: Labels) -> dict[int, str]:
        """Map the index of each incomplete row to a column that it lacks. Texts are needed only with no prediction."""
        missing = {name: {""} for name in TEXTS if name in self and not (PREDICTION in self or SCORE in self)}
        if SCORE in self:
            missing[SCORE] = {"", *(cell for cell in set(self.table[SCORE]) if MISSING_MARKER.fullmatch(cell.lower()))}
        for labels in parsed:
            missing[labels.column] = {cell for cell, shares in labels.shares.items() if shares is None}
        return {
            row: name for name, cells in missing.items() for row, cell in enumerate(self.table[name]) if cell in cells
        }

    def without(self, lacking: Mapping[int, str]) -> Rows:
        """A copy without the given rows, which are counted as skipped."""
        first = f"{self.table.places[min(lacking)]}, no {lacking[min(lacking)]}" if lacking else ""
        if len(lacking) == len(self):
            raise InputError(f"{self.table.name}: no rows" + (f" that are complete ({first})" if lacking else ""))
        if not lacking:
            return self
        say(f"{self.table.name}: skipped {len(lacking):,} of {len(self):,} rows that are not complete (first: {first})")
        return Rows(self.table.pick([row for row in range(len(self)) if row not in lacking]))


def _as_cells(values: Iterable[Any]) -> list[str]:
    cells = map(as_text, values.tolist() if hasattr(values, "tolist") else values)
    return ["" if cell == "<NA>" else cell for cell in cells]  # which is how pandas prints a missing value


def get_repeat_keys(rows: Sequence[Sequence[str]]) -> Sequence[str]:
    """For each row of texts, a key that it shares with its repeats. Empty if no row repeats."""
    keys = [normalised(" | ".join(texts)) or f"#{index}" for index, texts in enumerate(rows)]
    return keys if 1 < len(set(keys)) < len(keys) else ()  # one text in every row is a placeholder


def get_label_columns(names: Sequence[str]) -> dict[str, list[str]]:
    """The `Columns` for one label column, or for one column of shares for each label."""
    return {f"{LABEL} {name}": [name] for name in names} if len(names) > 1 else {LABEL: list(names or [LABEL])}


def has_columns(source: Source, *names: str) -> bool:
    with suppress(MissingColumn):
        return next(read_rows(source, {name: Lists([name]) for name in names}), None) is not None
    return False
