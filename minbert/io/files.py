"""Files that are written whole or not at all, and small helpers around them."""

import csv
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from minbert.io.errors import InputError, as_input_error
from minbert.io.text import MAX_SETTINGS, check_size

_FORMULA = re.compile(r"'*(\s*[=+@-]|[\t\r])")  # with any apostrophes of its own, so that those too are read back


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a name beside `path` to write a file or a folder to. It takes the place of `path` only when complete."""
    partial, old = (path.with_name(f"{path.name}.{os.getpid()}{kind}.partial") for kind in ("", "-old"))
    try:
        yield partial
        for file in filter(Path.is_file, partial.rglob("*")) if partial.is_dir() else [partial]:
            with file.open("r+b") as handle:
                os.fsync(handle.fileno())
        if partial.is_dir() and os.path.lexists(path):  # a folder cannot replace another, so the old one steps aside
            path.replace(old)
        partial.replace(path)
        remove(old)
    finally:
        remove(partial)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def expanded(path: str | Path) -> Path:
    """The path with the home folder in place of `~`."""
    with as_input_error(f"{path}: no such user has a home folder"):
        return Path(path).expanduser()


def check_writable(folder: Path, out: Path) -> None:
    """Before any work is done. The folder need not exist yet."""
    try:
        tempfile.TemporaryFile(
            dir=next(place for place in (folder, *folder.absolute().parents) if place.exists())
        ).close()
    except OSError as error:
        raise InputError(f"--out {out}: cannot write there: {error.strerror}") from None


def read_settings(path: Path) -> dict[str, Any]:
    """A JSON object that a program wrote, such as a config.json."""
    with as_input_error(f"{path}: the file is damaged or cannot be read"), path.open("rb") as handle:
        check_size(path, handle, MAX_SETTINGS)
        values = json.load(handle)
    if not isinstance(values, dict):
        raise InputError(f"{path}: the file is damaged: it does not hold a JSON object")
    return values


def plain(value: Any) -> Any:
    """`value` in the types of strict JSON: paths as text, tuples as lists, NaN and infinity as null."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return str(value) if isinstance(value, Path) else value


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(plain(value), indent=2, ensure_ascii=False) + "\n")


def as_text_cell(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula. `unguarded` takes it off again."""
    if isinstance(value, str) and _FORMULA.match(value):
        is_negative_number = value.startswith("-") and value[1:].replace(".", "", 1).isdecimal()
        return value if is_negative_number else "'" + value
    return value


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    path.parent.mkdir(exist_ok=True)
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as handle:
        writer = csv.writer(handle)
        writer.writerow(map(as_text_cell, header))
        writer.writerows(map(as_text_cell, row) for row in rows)


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "minbert")
    return Path(os.environ.get("MINBERT_CACHE") or usual)
