"""Opening an input file: standard input, gzip, the format's signature, and decoding to lines."""

import gzip
import io
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import chardet

from minbert.io.errors import InputError, as_input_error
from minbert.io.messages import say

MAX_FILE = 4 * 2**30  # bytes, after decompression
MAX_SETTINGS = 2**26  # bytes, for a file of settings or a prompt
MAX_LINE = 16_000_000  # characters
_SAMPLE_BYTES = 2**24  # for detecting the encoding
_ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"
SURROGATE = re.compile("[\ud800-\udfff]")  # an undecodable byte under surrogateescape, or half of a JSON escape pair
_SIGNATURE = re.compile(
    rb"""[\xef\xbb\xbf\xff\xfe]*  # byte order mark
    (?: (?P<workbook>PK\x03\x04) | (?P<parquet>PAR1)
      | (?P<json>[\[\s]*+ (?:\{\s*\} [,\s]*)*+ \{ \s* "[^"]*" \s* : | \s*\[ [\[\s]*+ "[^"]*" \s* (?:,|\]\s*\Z))
      | (?P<commented_json>(?:(?://|\#|/\*) [^\n]*+ \s*+)++ [\[\s]* \{ \s* "[^"]*" \s* :)
      | (?P<xls>\xd0\xcf\x11\xe0) | (?P<markdown>```) | (?P<pdf>%PDF-) | (?P<lfs>version\ https://git-lfs)
      | (?P<text>) )""",
    re.VERBOSE,
)
_UNSUPPORTED = {
    "commented_json": "a comment stands above the JSON, which can have none. Delete it",
    "xls": "this is an Excel workbook that is old or has a password. Save it as .xlsx or CSV",
    "markdown": "this is inside a Markdown fence. Delete the two lines of backticks",
    "pdf": "this is a PDF, not a table",
    "lfs": "this is a Git LFS pointer, not the data. Run `git lfs pull`",
}


class InMemory(Path):
    """Rows that were given in Python. They go wherever a file's path does, and are read as a JSON file would be."""

    content: bytes

    def exists(self, **_: object) -> bool:
        return True

    def open(self, *_: object) -> Any:
        return io.BytesIO(self.content)


class UserFile(NamedTuple):
    """A file, with what --encoding and --sheet gave, if anything."""

    path: Path
    encoding: str | None
    sheet: str | None = None

    def __str__(self) -> str:
        return str(self.path)


Source = Path | UserFile


class TextFile:
    """A file that can be read any number of times. Its content determines its `format`, and its name does not."""

    def __init__(self, path: Path, name: str, encoding: str | None, sheet: str | None) -> None:
        self.path, self.name, self.sheet = path, name, sheet
        self.log_once = cache(lambda notice: say(f"{name}: {notice}"))
        with self.open_binary() as handle:
            check_size(name, handle, MAX_FILE)
            sample = handle.read(_SAMPLE_BYTES)
        # UTF-16 and UTF-32 pad ASCII with NUL bytes.
        self.format = next(_SIGNATURE.finditer(sample[:4096].replace(b"\0", b""))).lastgroup
        if self.format in _UNSUPPORTED:
            raise self.error(1, _UNSUPPORTED[self.format])
        if not encoding and self.format in ("text", "json"):
            result = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS, compat_names=False)
            if (encoding := result["encoding"]) == "cp1252":
                say(f"{name}: not UTF-8, so it is read as Windows-1252. If it is something else, give --encoding")
        self.encoding = (encoding or "utf-8").replace("ascii", "utf-8")  # the sample may end before the first accent

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {cause}")

    def open_binary(self) -> Any:
        with self.path.open("rb") as handle:
            return gzip.open(self.path) if handle.read(2) == b"\x1f\x8b" else self.path.open("rb")

    def lines(self, limit: int | None = None) -> Iterator[str]:
        """Each line with its ending as \\n."""
        max_length = limit or MAX_LINE
        fault = f"not {self.encoding.upper()} text. Save the file again as UTF-8, or give its --encoding"
        with (
            as_input_error(f"{self.name}: {fault}"),
            io.TextIOWrapper(self.open_binary(), self.encoding, "surrogateescape") as text,
        ):
            for number, line in enumerate(iter(lambda: text.readline(max_length + 1), ""), 1):
                if len(line) > max_length:
                    raise self.error(number, f"longer than the limit of {max_length:,} characters")
                if "\0" in line:
                    raise self.error(number, "this holds a NUL character. Delete it, or give the file's --encoding")
                if not line.isascii() and SURROGATE.search(line):
                    raise self.error(number, fault)
                if line != "\x1a":  # DOS's end-of-file mark
                    yield line.lstrip("\ufeff")  # each part of a concatenated file may have a byte order mark

    def read(self, limit: int, advice: str = "") -> str:
        """The whole text, for formats that cannot be read by the line."""
        with self.open_binary() as handle:
            check_size(self.name, handle, limit, advice)
        return "".join(self.lines(limit))


def check_size(name: str | Path, handle: Any, limit: int = MAX_FILE, advice: str = "") -> None:
    """Raise if the binary `handle` has more than `limit` bytes, else rewind it. gzip is decompressed only that far."""
    handle.seek(limit - 1)
    if len(handle.read(2)) == 2:
        raise InputError(f"{name}: larger than the limit of {limit:,} bytes{advice}")
    handle.seek(0)


@contextmanager
def open_text(source: Source) -> Iterator[TextFile]:
    """Open a file, or standard input for `-`. What can be read only once is first copied to a temporary file."""
    path, encoding, sheet = source if isinstance(source, UserFile) else (source, None, None)
    is_stdin = str(path) == "-"
    name = "standard input" if is_stdin else str(path)
    with ExitStack() as stack:
        with as_input_error(f"{name}: cannot be read"):
            if isinstance(path, InMemory):
                encoding = "utf-8"
            elif is_stdin or not path.is_file():
                stream = stack.enter_context(sys.stdin.buffer if is_stdin else path.open("rb"))
                path = Path(stack.enter_context(TemporaryDirectory()), "input")
                with path.open("wb") as copy:
                    while copy.tell() <= MAX_FILE and (block := stream.read(2**20)):
                        copy.write(block)
            file = TextFile(path, name, encoding, sheet)
        yield file
