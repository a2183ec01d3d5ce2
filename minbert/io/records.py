"""JSON, JSON Lines, Parquet and rows from Python, as one dictionary a row."""

import json
from collections.abc import Iterable, Iterator, Mapping, Set, Sized
from itertools import islice
from statistics import mode
from typing import Any

from minbert.io.errors import InputError, as_input_error
from minbert.io.text import InMemory, Source, TextFile, open_text

MAX_DOCUMENT = 2**30  # bytes. A JSON document and a workbook's texts are held in memory; the other formats stream.
Objects = Iterator[tuple[str, dict[str, Any]]]  # where each row stands, and the row


def as_text(value: Any) -> str:
    """A cell as stripped text: a collection as JSON, and None or NaN as empty."""
    if isinstance(value, (list, tuple, dict, set, frozenset)):
        return json.dumps(value, ensure_ascii=False, default=_to_json_compatible)
    if value is None or (isinstance(value, float) and value != value):
        return ""
    text = value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else str(value)
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def _to_json_compatible(value: Any) -> Any:
    """Convert sets, NumPy's numbers and arrays, and pandas' missing values, which json cannot write."""
    if isinstance(value, Set):
        return sorted(value, key=str)  # a set's own order differs between processes
    if str(value) in ("<NA>", "NaT"):
        return None
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {mode(key for key, _ in pairs)!r} repeats")
    return result


_DECODER = json.JSONDecoder(object_pairs_hook=_build_object)


def _parse_json(file: TextFile, text: str, first_line: int = 1) -> Any:
    try:
        return _DECODER.decode(text.rstrip())
    except json.JSONDecodeError as error:
        raise file.error(first_line + error.lineno - 1, f"not valid JSON ({error.msg}, column {error.colno})") from None
    except (ValueError, RecursionError) as error:
        raise file.error(first_line, f"the JSON that starts here cannot be used: {error}") from None


def read_document(path: Source) -> Any:
    """A JSON file that is not a table."""
    with open_text(path) as file:
        document = _parse_json(file, file.read(MAX_DOCUMENT))
    with as_input_error(f"{path}: a text holds half of a Unicode character"):
        json.dumps(document, ensure_ascii=False).encode()
    return document


def read_json(file: TextFile) -> Objects:
    """One object a line, or a list of objects, which may stand under a key."""
    first, *rest = islice(filter(None, map(str.strip, file.lines(MAX_DOCUMENT))), 2)
    if rest and first[0] + first[-1] == "{}":
        rows = ((f"line {n}", _parse_json(file, line, n)) for n, line in enumerate(file.lines(), 1) if line.strip())
    else:
        document = _parse_json(file, file.read(MAX_DOCUMENT, " for a JSON document. Use JSON Lines"))
        rows = ((f"record {n}", row) for n, row in enumerate(_unwrap_rows(file, document), 1))
    for location, row in rows:
        if not isinstance(row, dict):
            raise InputError(f"{file.name}, {location}: expected an object with named fields, found {row!r:.40}")
        yield location, row


def _unwrap_rows(file: TextFile, document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    tables = [value for value in document.values() if value and isinstance(value, list) and isinstance(value[0], dict)]
    if len(tables) == 1:
        return tables[0]
    if tables or all(isinstance(value, list | dict) for value in document.values()):
        advice = 'Save it as pandas does with to_json(orient="records")'
        raise InputError(f"{file.name}: the JSON is not a single list with an object for each row. {advice}")
    return [document]


def in_memory(name: str, rows: Any) -> InMemory:
    """Make a table from a data frame, a dictionary of columns, a list of dictionaries, or a list of texts."""
    if hasattr(rows, "columns") and hasattr(rows, "to_dict"):
        if len(set(rows.columns)) < len(rows.columns):
            raise InputError(f"{name}: two columns have one name")
        rows = {title: rows[title] for title in rows.columns}
    if not isinstance(rows, Iterable):
        raise InputError(f"{name}: expected a data frame, a list or a dictionary of columns, found {rows!r:.40}")
    if isinstance(rows, Mapping):
        for title, column in rows.items():
            if isinstance(column, str) or not isinstance(column, Sized):
                raise InputError(f"{name}, column {title}: expected a list of cells, found {column!r:.40}")
        with as_input_error(f"{name}: the columns differ in length"):
            rows = [dict(zip(rows, cells, strict=True)) for cells in zip(*rows.values(), strict=True)]
    records = []
    for number, row in enumerate(rows, 1):
        record = {"text": row} if isinstance(row, str) else row
        if not (isinstance(record, Mapping) and record):
            raise InputError(f"{name}, record {number}: expected a text or a dictionary, found {row!r:.40}")
        records.append({str(key): value for key, value in record.items()})
    if not records:
        raise InputError(f"{name}: no rows")
    table = InMemory(name)
    table.content = json.dumps(records, default=_to_json_compatible).encode()
    return table


def read_parquet(file: TextFile) -> Objects:
    """Hugging Face's `datasets` stores a class as a number, and each column's class names in the file's metadata."""
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise InputError(f"{file.name}: reading Parquet needs pyarrow: pip install pyarrow") from None
    with as_input_error(f"{file.name}: the Parquet file is damaged or cut short"), file.open_binary() as handle:
        table, class_names = ParquetFile(handle), {}
        metadata = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        for column, feature in metadata.get("info", {}).get("features", {}).items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)  # of a list of classes
            if isinstance(item, dict) and item.get("_type") == "ClassLabel":
                class_names[column] = {-1: None, **dict(enumerate(item["names"]))}  # -1 marks a row with no label
        for number, row in enumerate((row for batch in table.iter_batches(4096) for row in batch.to_pylist()), 1):
            for column in class_names.keys() & row:
                row[column] = _get_class_name(row[column], class_names[column])
            yield f"record {number}", row


def _get_class_name(value: Any, names: dict[int, str | None]) -> Any:
    return [_get_class_name(item, names) for item in value] if isinstance(value, list) else names.get(value, value)
