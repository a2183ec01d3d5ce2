"""Which line of a table is its header, and at which indices the requested columns are."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from minbert.io.errors import InputError
from minbert.io.text import TextFile

HEADER_LINES = 50  # how many lines are searched for the header
MAX_COLUMNS = 100_000
Columns = Mapping[str, Sequence[str]]  # our name for each column, and its aliases in a file, best first
_COMMON_NAMES = {"id", "text", "sentence", "sentence1", "sentence2", "label"}
_PANDAS_HEADER = re.compile(r",?0,1(,2(,3(,\d+)*)?)?")  # the default column names, after an unnamed index
_QUOTES = str.maketrans("‘’‚ʼ´`“”„", "''''''\"\"\"")


class MissingColumn(InputError):
    """A caller may try other columns."""


class NoHeader(MissingColumn):
    """The first line looks like a row."""


class Line(NamedTuple):
    """A non-blank line near the top of a file, split at one of the possible delimiters."""

    number: int
    delimiter: str
    fields: list[str]


def find_header(file: TextFile, lines: list[Line], required: Columns) -> Line:
    """The first of `lines` that names the `required` columns. Those above it are a title or notes."""
    if not lines:
        raise InputError(f"{file.name}: the file is empty")
    aliases = [list(map(_normalize_name, names)) for names in required.values()]
    preferred = _COMMON_NAMES.union(names[0] for names in aliases)
    shape_counts = Counter((line.delimiter, len(line.fields)) for line in lines)
    line_count = len({line.number for line in lines})

    def count_matches(line: Line) -> int:
        names = set(map(_normalize_name, line.fields))
        return sum(not names.isdisjoint(spellings) for spellings in aliases)

    def is_certain(line: Line) -> bool:
        """A row or a title can hold one column's name by chance, but seldom two preferred names."""
        return len(preferred.intersection(map(_normalize_name, line.fields))) > 1

    def count_similar(line: Line) -> int:
        """How many lines this delimiter splits into as many fields, or 0 if it does not split `line`."""
        return shape_counts[line.delimiter, len(line.fields)] * (len(line.fields) > 1)

    def rank_line(line: Line) -> tuple[int, ...]:
        count, has_table_shape = count_matches(line), any(line.fields[1:]) and count_similar(line) > line_count / 2
        return count, count > 1 and is_certain(line), has_table_shape, -line.number, len(line.fields)

    header = max(lines, key=rank_line)
    is_complete = count_matches(header) == len(required)
    if is_positional(required) and not (is_complete and _PANDAS_HEADER.fullmatch(",".join(header.fields))):
        return _number_columns(file, max((line for line in lines if line.number == lines[0].number), key=count_similar))
    lines = [line for line in lines if line.delimiter == header.delimiter]
    if not is_complete:
        # A header seldom holds a sentence, or a value that occurs again below it.
        value_counts = Counter(field for line in lines for field in line.fields if field)
        is_row = any(value_counts[field] > 1 or len(field.split()) > 4 for field in header.fields)
        match_columns(f"{file.name}, line {header.number}", header.fields, required, required, is_row)  # raises
    if header.number > lines[0].number:
        widths = {line.number: sum(map(bool, line.fields)) for line in lines}
        distances = [1] if widths[header.number] > 1 else [1, 2, 3]  # in one column, two lines may be a title
        follows_rows = all(widths.get(header.number - n) == widths[header.number] for n in distances)
        follows_header = count_matches(lines[0]) == len(required) and count_similar(header) < 4
        if (follows_rows or follows_header) and not is_certain(header):
            cause = "this could be the header, or a row"
            raise file.error(header.number, f"{cause}. Delete the lines above it, or put a header on the first line")
        file.log_once(f"line {header.number} is the header, and the lines above it are skipped as a title")
    return header


def is_positional(columns: Columns) -> bool:
    """Whether all `columns` are positions, from 1 to 999. Other numbers, such as 0 or a year, are names."""
    return all(re.fullmatch(r"[1-9]\d{0,2}", alias) for aliases in columns.values() for alias in aliases)


def _number_columns(file: TextFile, first: Line) -> Line:
    """A header 1, 2, … that stands above the `first` line, or replaces it if that has a common column name."""
    is_row = _COMMON_NAMES.isdisjoint(map(_normalize_name, first.fields))
    file.log_once(f"columns are taken by position, and line {first.number} as {'a row' if is_row else 'the header'}")
    return Line(first.number - is_row, first.delimiter, [str(index + 1) for index in range(len(first.fields))])


def match_columns(
    location: str, header: Sequence[str], required: Columns, columns: Columns, is_row: bool = False
) -> dict[str, int]:
    """The index in `header` of each of `columns` that it has. An exact name wins over another case or spacing."""
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{location}: more than the limit of {MAX_COLUMNS:,} columns")
    indices, normalized = {}, list(map(_normalize_name, header))
    for name, aliases in columns.items():
        for alias in aliases:
            titles, title = (header, alias) if alias in header else (normalized, _normalize_name(alias))
            if (count := titles.count(title)) > 1:
                raise InputError(f"{location}: {count} columns are named {alias!r}")
            if count:
                indices[name] = titles.index(title)
                break
        if name in required and name not in indices:
            found = ", ".join(repr(title[:30]) for title in header[:30])
            message = f"{location}: no column named {' or '.join(map(repr, dict.fromkeys(aliases)))}. Found: {found}"
            raise NoHeader(f"{message}. The file seems to have no header") if is_row else MissingColumn(message)
    return indices


@lru_cache(1024)
def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_\-\u200b]+", "", unicodedata.normalize("NFC", name[:1000].translate(_QUOTES).casefold()))
