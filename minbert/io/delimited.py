"""CSV and TSV, parsed by the `csv` module. The header determines the delimiter."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from minbert.io.errors import InputError
from minbert.io.files import unguarded
from minbert.io.header import HEADER_LINES, MAX_COLUMNS, Columns, Line, find_header, is_positional
from minbert.io.messages import warn
from minbert.io.text import MAX_LINE, TextFile

Records = Iterator[tuple[int, list[str]]]  # the line each record starts on, and its fields
_QUOTE_KINDS = re.compile(r'(?P<plain>"[^"]*")|(?P<escaped>"(?:[^"]|"")*+")|(?P<unpaired>".*)|(?P<bare>.*)')


def read_delimited(file: TextFile, required: Columns) -> tuple[Line, Records]:
    """The header, and the rows below it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    lines = []
    # Spaces separate the columns of TREC's qrels. With fewer than three columns, they are part of a text.
    delimiters = "\t,;| " if is_positional(required) and len(required) > 2 else "\t,;|"
    for number, line in enumerate(islice(file.lines(), HEADER_LINES), 1):
        if declared := re.fullmatch(r'"?sep=([^"\n])"?[,;\s]*', line, re.IGNORECASE):
            delimiters = declared[1]
        elif line.strip(delimiters + " \n"):
            for delimiter in delimiters:
                fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != "\t"))
                if len(fields) <= MAX_COLUMNS:
                    lines.append(Line(number, delimiter, [unguarded(field).strip() for field in fields]))
                elif not lines or lines[0].number == number:  # below the first line, this is a text with many commas
                    raise file.error(number, f"more than the limit of {MAX_COLUMNS:,} columns")
    header = find_header(file, lines, required)
    if len(header.fields) == 1:
        header = header._replace(delimiter="\0")  # no line holds it, so commas are text
    return header, _parse_records(file, header, header.delimiter not in "\t\0" or _is_quoted(file, header))


def _parse_records(file: TextFile, header: Line, is_quoted: bool) -> Records:
    """Parse by the rules of CSV, or as GLUE writes: one record a line, where a quote is an ordinary character."""
    start, delimiter, width = header.number, header.delimiter, len(header.fields)
    reader = csv.reader(
        islice(file.lines(), start, None),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=is_quoted and delimiter != "\t",
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
    )
    number = start + 1
    try:
        for fields in reader:
            if "".join(fields).strip():
                if len(fields) < width or "".join(fields[width:]).strip():
                    advice = "is the row cut short, or is a delimiter outside quotes?"
                    raise file.error(number, f"{len(fields)} fields, but the header has {width}: {advice}")
                if delimiter == "|" and number <= start + 2 and not "".join(fields).strip("-: "):
                    raise file.error(number, "this is the rule of a Markdown table. Delete it, or save as CSV")
                yield number, fields
            number = start + reader.line_num + 1
    except csv.Error as error:
        cause = (
            f"a quote opens here and is never closed at the end of a field (line {start + reader.line_num}: {error})"
        )
        raise file.error(number, f'{cause}. Close it, or write a quote inside quotes as ""') from None


def _is_quoted(file: TextFile, header: Line) -> bool:
    """Whether a tab-separated or one-column file has CSV's quoting, which escapes quotes and leaves none bare."""
    quote_lines = {  # a line for each kind of field with a quote
        match.lastgroup: number
        for number, line in islice(enumerate(file.lines(), 1), header.number, None)
        for field in line.removesuffix("\n").split(header.delimiter)
        if '"' in field and (match := _QUOTE_KINDS.fullmatch(field))
    }

    def can_parse(is_quoted: bool) -> bool:
        with suppress(InputError):
            return all(_parse_records(file, header, is_quoted))
        return False

    if quote_lines.keys() <= {"bare"}:
        return False  # the two readings agree
    if not can_parse(False):
        return True
    if "unpaired" in quote_lines and can_parse(True):
        error = file.error(
            quote_lines["unpaired"], "unclear whether the quote opens a field of several lines or is text"
        )
        if len(header.fields) > 1:
            raise InputError(f"{error}. Save as CSV")
        warn(f"{error}. It is read as one field")
        return True
    return "escaped" in quote_lines or quote_lines.keys() == {"plain"}
