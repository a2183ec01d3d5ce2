"""A sheet of an Excel workbook, read by openpyxl."""

import warnings
from itertools import islice
from zipfile import ZipFile

from minbert.io.delimited import Records
from minbert.io.errors import InputError, as_input_error
from minbert.io.header import HEADER_LINES, Columns, Line, find_header
from minbert.io.records import MAX_DOCUMENT, as_text
from minbert.io.text import TextFile


def read_workbook(file: TextFile, required: Columns) -> tuple[Line, Records]:
    """The header, and the rows below it. A line is a row of the sheet, and a formula counts as its last value."""
    lines = [Line(number, "", cells) for number, cells in islice(_read_sheet(file), HEADER_LINES) if any(cells)]
    header = find_header(file, lines, required)
    rows = islice(_read_sheet(file), header.number, None)
    return header, ((number, cells + [""] * (len(header.fields) - len(cells))) for number, cells in rows if any(cells))


def _read_sheet(file: TextFile) -> Records:
    fault = f"{file.name}: a zip archive, but no Excel workbook that can be read"
    with as_input_error(fault, "Unpack it, or save the sheet again"), file.open_binary() as handle:
        if sum(member.file_size for member in ZipFile(handle).infolist()) > MAX_DOCUMENT:
            raise InputError(f"{file.name}: larger than the limit of {MAX_DOCUMENT:,} bytes, unpacked")
        try:
            import openpyxl
        except ImportError:
            raise InputError(f"{file.name}: reading an Excel workbook needs openpyxl: pip install openpyxl") from None
        warnings.filterwarnings("ignore", module="openpyxl")  # on styles that it would lose in saving
        book = openpyxl.load_workbook(handle, read_only=True, data_only=True)
        sheets = [
            sheet
            for sheet in book.worksheets
            if (sheet.title.casefold() == file.sheet.casefold() if file.sheet else sheet.sheet_state == "visible")
        ]
        if not sheets:
            raise InputError(f"{file.name}: has no sheet {file.sheet!r}. It has: {', '.join(book.sheetnames)}")
        if len(sheets) > 1:
            file.log_once(f"reading the first sheet, {sheets[0].title}. --sheet names another")
        sheets[0].reset_dimensions()  # some programs state them wrongly
        yield from enumerate((list(map(as_text, row)) for row in sheets[0].values), 1)
