"""The one parser of label and group cells, for training, `audit` and `fair`. docs/reference.md states its rules.

A cell is a name or a list of names. Only a list literal and the list separator, `|` by default, make a list. A cell
that may be a list with another separator raises an error: it is never split on a guess.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minbert.io.errors import InputError
from minbert.io.messages import say, warn
from minbert.io.records import as_text
from minbert.io.tables import Table, as_class, as_number

LABEL = "label"
SKIP_ADVICE = "To leave such rows out, give --skip-labels"
# What R, pandas, databases, spreadsheets and people write for a missing value.
MISSING_MARKER = re.compile(
    r"#?n/?a|<na>|nan|nat|null|\\n|[-–—?._]+|#(div/0|value|ref|num|null|spill|calc|name)[!?]?|err:\d+"
)
_BOOLEANS = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}
_ITEM = r"""(?:"([^"]*)"|'([^']*)'|([\d.]++|True|False))"""  # of a collection as Python and NumPy print it
_PRINTED_COLLECTION = re.compile(rf"[\[({{]\s*({_ITEM}[,\s]*)*[\])}}]")
_INTERVAL = re.compile(r"[\[(]-?[\d.]+, ?-?[\d.]+[\])]")


def normalize_names(names: Iterable[str]) -> set[str]:
    return set(map(as_class, names))


def parse_share(cell: str) -> float | None:
    """The value of a boolean or of a number from 0 to 1."""
    value = _BOOLEANS.get(name := as_class(cell), as_number(name))
    return value if value is not None and 0 <= value <= 1 else None


def is_yes(cell: str) -> bool:
    return (parse_share(cell) or 0) >= 0.5


def are_numbers(names: Iterable[str]) -> bool:
    return all(as_number(name) is not None for name in names)


def are_shares(names: Set[str]) -> bool:
    """Whether the normalized names are numbers from 0 to 1, and not only those two."""
    return are_numbers(names) and None not in map(parse_share, names) and bool(names - {"0", "1"})


def find_missing_markers(names: Set[str]) -> set[str]:
    """The normalized names that may stand for a missing value."""
    markers = set(filter(MISSING_MARKER.fullmatch, names)) - ({"-"} if "+" in names else set())
    others = names - markers - {"none"}
    return markers | {"none"} & names if len(others) > 1 and are_numbers(others) else markers


def _parse_literal(cell: str) -> list[str] | None:
    """The items of a JSON or Python list, or of a JSON object that wraps one list, as Label Studio's `choices` does."""
    if cell.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            (value,) = value.values() if isinstance(value := json.loads(cell), dict) else [value]
            if isinstance(value, list):
                return list(filter(None, map(as_text, value)))
    if _PRINTED_COLLECTION.fullmatch(cell):
        return [name for groups in re.findall(_ITEM, cell) if (name := "".join(groups).strip())]
    return None


def _split_cell(cell: str, separator: str) -> list[str]:
    """A list with another separator than `|` may stand in brackets, as in [a, b]."""
    parts = (cell if separator == "|" else cell.strip("[]{}")).split(separator) if separator else [cell]
    return list(filter(None, map(str.strip, parts)))


def _split_cells(
    table: Table,
    column: str,
    flag: str,
    separator: str | None,
    known: Set[str],
    requested: Set[str] = frozenset(),
    expects_lists: bool = False,
) -> dict[str, list[str]]:
    """Map each distinct cell to its items. A cell in `known` is one name. With no `separator`, reject ambiguous cells.

    An item may be a list if all its parts also occur as names, or one part does and the separator is `;` or `#`,
    which names seldom contain. It also may if a part is `requested` by a flag, or the caller `expects_lists` and
    the column has none.
    """
    literals = {
        cell: [cell] if as_class(cell) in known else _parse_literal(cell) for cell in dict.fromkeys(table[column])
    }
    split_at = "|" if separator is None else separator
    items = {cell: _split_cell(cell, split_at) if value is None else value for cell, value in literals.items()}
    names = {as_class(item.strip("[]{}")) for values in items.values() for item in values} | known
    expects_lists = expects_lists and all(len(values) < 2 for values in items.values())
    for cell, values in items.items():
        subject = f"the {column} {cell[:60]!r}"
        for item in values:
            if item.startswith('{"'):
                raise table.error(table[column].index(cell), f"{subject} is a JSON object, not a name or a list")
            is_settled = separator is not None or literals[cell] or as_class(item) in known
            if is_settled or as_number(item) is not None or MISSING_MARKER.fullmatch(item.lower()):
                continue
            for candidate in filter(item.__contains__, ",;#/+"):
                parts = normalize_names(_split_cell(item, candidate))
                overlaps = parts <= names or parts & requested or (candidate in ";#" and parts & names)
                if len(parts) > 1 and (overlaps or (expects_lists and candidate in ",;#")):
                    advice = f"Give {flag} '{candidate}' to split it, or {flag} '|' to split only at bars"
                    raise table.error(table[column].index(cell), f"{subject} may be one name or a list. {advice}")
    return items


def parse_groups(table: Table, column: str, separator: str | None, no_group: Iterable[str]) -> list[tuple[str, ...]]:
    """Each row's groups. Only a blank and `no_group` mean none: `NA` may be a real group, so it stays one."""
    literals = [cell for cell in set(table[column]) if _parse_literal(cell) is not None]
    intervals = literals if all(map(_INTERVAL.fullmatch, literals)) else []  # age bands such as [18, 25]
    items = _split_cells(table, column, "--group-separator", separator, normalize_names(intervals))
    names = {item: as_class(item) for values in items.values() for item in values}
    groups = set(names.values()) - normalize_names(["", *no_group])
    renamed = {item: item for item, name in names.items() if name in groups}
    if are_shares(shares := groups - find_missing_markers(groups)):
        say(f"The {column} holds shares, so a row is in the group 1 from 0.5 up, and otherwise in 0")
        renamed |= {item: str(int(is_yes(item))) for item, name in names.items() if name in shares}
    by_cell = {cell: tuple(renamed[item] for item in values if item in renamed) for cell, values in items.items()}
    return [by_cell[cell] for cell in table[column]]


@dataclass(frozen=True)
class Labels:
    """A parsed column of labels or predictions."""

    table: Table
    column: str
    shares: Mapping[str, Mapping[str, float] | None]  # by cell: each label's share, usually 1. None if it is missing.
    is_multi_label: bool
    vector_names: Sequence[str]  # if each cell has a share for every label, those labels in order

    @cached_property
    def counts(self) -> Counter[str]:
        """The row count of each label, as it is spelled in the table."""
        counts = Counter[str]()
        for cell, count in Counter(self.table[self.column]).items():
            counts.update(dict.fromkeys(self.shares[cell] or (), count))
        return counts

    @cached_property
    def names(self) -> set[str]:
        return normalize_names(self.counts)

    def for_table(self, table: Table) -> Labels:
        """The labels of `table`, which has a subset of the rows."""
        return replace(self, table=table)

    def as_multi_label(self) -> Labels:
        """Among lists, a blank cell is an empty list."""
        return replace(self, shares={**self.shares, "": None if self.vector_names else {}}, is_multi_label=True)

    def has_any(self, names: Set[str], min_share: float = 0.5) -> NDArray[np.bool_]:
        """[N] whether each row has one of the normalized `names`."""
        by_cell = {
            cell: any(share >= min_share and as_class(label) in names for label, share in (shares or {}).items())
            for cell, shares in self.shares.items()
        }
        return np.array([by_cell[cell] for cell in self.table[self.column]])

    def error(self, names: Set[str], cause: str) -> InputError:
        """An error about the first row that has one of the normalized `names`."""
        row = int(self.has_any(names, 0).argmax())
        return self.table.error(row, f"the {self.column} {self.table[self.column][row][:40]!r} {cause}")

    def find_classes(self) -> list[str]:
        """The classes in order. Each has its most frequent spelling or, if it is a number, its shortest."""
        spellings: dict[str, str] = {}
        for label, _ in self.counts.most_common():
            name, label = as_class(label), re.sub(r"^([+-]?\d+)(,00?|\.0+)$", r"\1", " ".join(label.split()))
            if name not in spellings or (as_number(name) is not None and len(label) < len(spellings[name])):
                spellings[name] = label
        is_numeric = are_numbers(spellings)
        order = sorted(spellings, key=lambda name: (as_number(name) if is_numeric else 0, name))
        return list(self.vector_names or map(spellings.__getitem__, order))

    def check_negative_label(self, allowed: Set[str]) -> None:
        """Data sets mark an unlabelled row with one negative number, such as -1 beside 0, 1 and 2."""
        negative = {name for name in self.names if re.fullmatch(r"-\d+", name)}
        if len(negative) == 1 and len(self.names) > 2 and not negative & allowed:
            raise self.error(negative, f'is likely to mean "no label". {SKIP_ADVICE}={min(negative)}, or list --labels')

    def encode(self, classes: Sequence[str], *, multi_label: bool, numbered: bool = False) -> NDArray[Any]:
        """[N] indices into `classes`, or for `multi_label` [N, classes] shares.

        With `numbered`, labels that name none of the classes may be their indices.
        """
        indices: dict[Any, int] = {}
        for key in as_number, as_class, str.casefold:  # the closest match wins, so `good` and `good!` can stay apart
            indices |= {key(name): index for index, name in enumerate(classes) if key(name) is not None}
        if numbered and self.names.isdisjoint(indices) and not any(map(str.isdecimal, classes)):
            say(f"{self.table.name}: reading the labels 0, 1, … as {', '.join(classes[:20])}")
            indices = {str(index): index for index in range(len(classes))}

        cells = {cell: code for code, cell in enumerate(dict.fromkeys(self.table[self.column]))}
        matrix = np.zeros((len(cells), len(classes)))
        for cell, code in cells.items():
            for label, share in (self.shares[cell] or {}).items():
                keys = list(filter(indices.__contains__, (label.casefold(), as_class(label), as_number(label))))
                if not keys:
                    raise self.error({as_class(label)}, f"is not one of {', '.join(classes[:20])}. {SKIP_ADVICE}")
                matrix[code, indices[keys[0]]] = share
            if not multi_label and (matrix[code] >= 0.5).sum() != 1:
                advice = "To train on lists, give --kind multi-label. To keep bars in names, give --label-separator ''"
                row = self.table[self.column].index(cell)
                raise self.table.error(row, f"expected one class, found the {self.column} {cell[:40]!r}. {advice}")
        return (matrix if multi_label else matrix.argmax(1))[[cells[cell] for cell in self.table[self.column]]]


def parse_labels(
    table: Table,
    column: str = LABEL,
    *,
    separator: str | None = None,
    classes: Sequence[str] = (),
    requested: Iterable[str] = (),
    skip: Iterable[str] = (),
    multi_label: bool = False,
    reject_markers: bool = False,
) -> Labels:
    """Parse `column`, or the columns "label NAME" that each hold one label's share.

    `classes` are a model's or those of --labels, and `requested` are the labels that other flags name. Neither is ever
    split, or taken for a missing value. A row with a label in `skip` has none.

    Rows with a marker such as `NA` have no label. Among words it may be a class, so `reject_markers` raises an error.
    """
    share_columns = [name for name in table.columns if name.startswith(f"{column} ")]
    if share_columns:
        classes = [name.removeprefix(f"{column} ") for name in share_columns]
        rows = list(zip(*map(table.__getitem__, share_columns), strict=True))
        table.columns[column] = [json.dumps(row) if all(row) else "" for row in rows]
        if "" in table[column] and all(is_yes(cell) for row in set(rows) for cell in row if cell):
            raise InputError(f"{table.name}: the label columns have only yes and blanks. Write 0 for no")
    requested, skip = normalize_names(requested), normalize_names(skip)
    known = normalize_names(classes) | requested
    items = _split_cells(table, column, "--label-separator", separator, known, requested, multi_label)

    # 1. Missing values.
    names = {cell: normalize_names(values) for cell, values in items.items()}
    markers = find_missing_markers(set().union(*names.values())) - known - skip
    marked = {cell for cell, values in names.items() if values and values <= markers}
    items = {cell: values for cell, values in items.items() if cell and cell not in marked and not names[cell] & skip}
    found = set().union(*map(names.__getitem__, items))

    # 2. Vectors such as [1, 0, 1]. Beside a cell such as [2], the cell [0, 1] lists two labels by their indices.
    vectors = [cell for cell, values in items.items() if len(values) > 1 and None not in map(parse_share, values)]
    vector_names: Sequence[str] = ()
    if share_columns or len(vectors) == len(items) > 0 or any(sorted(items[cell]) != ["0", "1"] for cell in vectors):
        if not (classes or multi_label):
            advice = "Name its positions with --labels. To train on it, give --kind multi-label"
            raise table.error(
                table[column].index(vectors[0]), f"the {column} {vectors[0][:40]!r} is a vector. {advice}"
            )
        vector_names = classes or [str(index) for index in range(len(items[vectors[0]]))]
    shares: dict[str, Any] = dict.fromkeys(names)
    for cell, values in items.items():
        shares[cell] = dict.fromkeys(values, 1.0)
        if vector_names:
            shares[cell] = dict(zip(vector_names, map(parse_share, values), strict=False))
            if len(values) != len(vector_names) or None in shares[cell].values():
                cause = f"expected a yes, a no or a share for each of {len(vector_names)} labels, found {cell[:60]}"
                raise table.error(table[column].index(cell), f"{cause}. {SKIP_ADVICE}")

    # 3. Blanks and markers, whose meaning depends on whether the cells are lists.
    labels = Labels(table, column, shares, False, vector_names)
    if any(len(values) != 1 for values in items.values()) or (multi_label and (not classes or found <= known)):
        labels = labels.as_multi_label()
    elif len(found) == 1 and "" in names:
        cause = f"the {column} is blank, and all the others are {min(found)[:40]!r}"
        raise table.error(table[column].index(""), f"{cause}. Fill in the other class, or delete the row")
    # In a multi-label column, a marker may also mean an empty list.
    is_ambiguous = (multi_label and labels.is_multi_label) or (
        reject_markers and not are_numbers(found - _BOOLEANS.keys())
    )
    for cell in sorted(marked):
        cause = f"the {column} {cell!r} may be a class or a missing value. List it in --labels or in --skip-labels"
        error = table.error(table[column].index(cell), cause)
        if is_ambiguous and not vector_names:
            raise error
        warn(f"{error}. Its {table[column].count(cell):,} rows are skipped")
    return labels
