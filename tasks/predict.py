"""Label a file or standard input with a classifier, or embed its texts, in order and in constant memory."""

import itertools
import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from minbert import Model, load
from minbert.checkpoint.heads import is_cross_encoder, read_tasks
from minbert.checkpoint.hub import model_folder
from minbert.classifier import Classifier, Task, as_predictions, assemble
from minbert.fast import pick_device
from minbert.heads import Kind
from minbert.io import InputError, UserFile, atomic, check_writable, open_text, say, warn
from minbert.io.tables import Rows, rows_of
from minbert.io.vectors import Chunks, write_npy, write_parquet
from minbert.tasks.cli import Reading, option
from minbert.tasks.serving.inputs import find_table, head_for_lines, read_lines
from minbert.tasks.serving.int8 import quantize
from minbert.tasks.serving.outputs import Results, distinct_titles, write_predictions

_CHUNK_ROWS, _CHUNK_CHARACTERS = 2048, 4_000_000  # held at a time; a chunk is sorted by length to be encoded
_COMPARED, _LONGEST = 200, 100_000  # rows from all through the input that int8 is checked on, and their characters
_EMBEDDING = Task(name="embeddings", columns=("text",))  # what --embed reads, as if for a head


@dataclass(frozen=True, kw_only=True)
class Settings(Reading):
    essentials = "model", "input", "out", "text_columns", "keep_columns", "head", "embed", "lines", "precision"

    model: str = option("", "a multitask or fair run, or a classifier that transformers saved", required=True)
    input: Path = option(Path("-"), "a table, or a .txt file with one text a line; - is standard input")
    out: Path | None = option(None, "a .csv, .tsv or .jsonl file, or a folder; if left out, CSV on standard output")
    overwrite: bool = option(False, "replace --out", group="More")
    embed: bool = option(False, "write each text's embedding to --out, a .npy or .parquet file. Any encoder serves")
    kind: Kind | None = option(None, "what the model's outputs are, if its checkpoint does not say")
    head: str | None = option(None, "the task to predict; if left out, the first that fits the input's columns")
    text_columns: tuple[str, ...] = option((), "the text column, or two; if left out, those it was trained on")
    keep_columns: tuple[str, ...] = option((), "columns to copy into the output; if left out, id if there is one")
    lines: bool = option(False, "the input has no header: each line is a text, or two with a tab between them")
    max_length: int | None = option(None, "cut texts at this many tokens; if left out, as in training", low=8)
    precision: Literal["fp32", "int8"] = option("fp32", "int8 can be faster on a CPU, and changes a few answers")
    device: str = option("auto", "auto, cpu, cuda, cuda:N or mps")

    def check(self) -> None:
        if self.lines and (self.text_columns or self.keep_columns):
            raise InputError("lines: bare lines have no columns to name")
        if self.embed and (self.head or self.kind):
            raise InputError("embed: it uses no head, so --head and --kind do not apply")


def run(settings: Settings) -> dict[str, Any]:
    device = pick_device("cpu" if (settings.precision, settings.device) == ("int8", "auto") else settings.device)
    source, out = model_folder(settings.model), _output_file(settings)
    heads, max_length = ([_EMBEDDING], _trained_length(source)) if settings.embed else read_tasks(source, settings.kind)
    if not settings.embed and is_cross_encoder(source):  # it always reads two texts, such as a query and a document
        heads = [replace(task, columns=task.columns or ("sentence1", "sentence2")) for task in heads]
    if not (tasks := [task for task in heads if settings.head in (None, task.name)]):
        raise InputError(f"--head {settings.head}: choose from {', '.join(task.name for task in heads)}")
    if str(settings.input) == "-" and sys.stdin.isatty():
        say("Reading one text a line from the keyboard. End with Ctrl-D, or give --input FILE")
    with open_text(UserFile(settings.input, settings.encoding, settings.sheet)) as file, ExitStack() as stack:
        may_be_lines = str(settings.input) == "-" or ".txt" in map(str.lower, settings.input.suffixes)
        given, keep = settings.text_columns, settings.keep_columns
        if len(given) > (1 if settings.embed else 2):
            raise InputError("--text-columns: name one column, or two for a head that reads pairs")
        table = None if settings.lines else find_table(file, tasks, given, may_be_lines and not keep)
        task, names = (table[0], list(table[1])) if table else head_for_lines(file, tasks)
        kept = {name: [name] for name in keep if name not in names}

        def read() -> Rows:
            if not table:
                return read_lines(file, names)
            return rows_of(file, table[1] | kept, {} if keep or "id" in names else {"id": ["id"]})

        count, copied = 0, dict.fromkeys(kept)
        for _, cells in read():  # a fault in the last line is found before any work is done
            count, copied = count + 1, copied | dict.fromkeys(name for name in cells if name not in names)
        if not count:
            raise InputError(f"{file.name}: no rows")
        say(f"Predicting {task.name} for {count:,} {'rows' if table else 'lines, each taken as one input'}")
        counts, limit = {"rows": count, "empty": 0, "truncated": 0}, settings.max_length or max_length
        if out:
            out.parent.mkdir(parents=True, exist_ok=True)
            partial = stack.enter_context(atomic(out))
        model = load(source, device=device) if settings.embed else assemble(source, heads, limit, device)
        report: dict[str, Any] = {}
        if settings.precision == "int8":
            whole = filter(all, ([cells[name][:_LONGEST] for name in names] for _, cells in read()))
            if sample := list(itertools.islice(whole, 0, None, math.ceil(count / _COMPARED))):
                report["agreement"] = quantize(model, task, list(zip(*sample, strict=True)), limit)
        if isinstance(model, Model):
            assert out
            chunks = _embed(model, [*copied, *names], read(), limit, counts)
            if out.suffix.lower() == ".npy":
                write_npy(partial, count, chunks)
            else:
                write_parquet(partial, distinct_titles([*copied, *names], ["embedding"]), chunks)
        else:
            results = _predict(model, task, names, read(), counts)
            handle = stack.enter_context(partial.open("w", encoding="utf-8", newline="")) if out else sys.stdout
            write_predictions(handle, out.suffix.lower() if out else ".csv", task, [*copied, *names], results)
    if counts["empty"]:
        warn(f"rows with no text, and so no prediction: {counts['empty']:,}")
    if counts["truncated"]:
        warn(f"texts that were cut at --max-length: {counts['truncated']:,}")
    if out:
        say(f"Saved in {out}")
    return counts | report


def _trained_length(source: Path) -> int | None:
    """The length at which `Classifier.embed` would cut texts. A sentence model has a length of its own."""
    has_heads, is_sentence_model = (source / "heads.json").exists(), (source / "modules.json").exists()
    return read_tasks(source)[1] if has_heads and not is_sentence_model else None


def _output_file(settings: Settings) -> Path | None:
    first, *others = (".npy", ".parquet") if settings.embed else (".csv", ".tsv", ".jsonl")
    if (out := settings.out) is None or str(out) == "-":
        if settings.embed:
            raise InputError("--embed needs --out: a .npy or .parquet file")
        return None
    out = out / ("embeddings.npy" if settings.embed else "predictions.csv") if out.is_dir() or not out.suffix else out
    if out.suffix.lower() not in (first, *others):
        raise InputError(f"--out {out}: the name must end in {', '.join([first, *others[:-1]])} or {others[-1]}")
    if out.suffix.lower() == ".npy" and settings.keep_columns:
        raise InputError("--keep-columns: a .npy file holds numbers alone. Write a .parquet file")
    if out.exists() and (not settings.overwrite or out.resolve() == settings.input.resolve()):
        raise InputError(f"--out {out} exists. Give another name, or --overwrite if it is not the input")
    check_writable(out.parent, out)
    return out


def _chunks(rows: Rows) -> Iterator[list[dict[str, str]]]:
    chunk, size = [], 0
    for _, cells in rows:
        chunk.append(cells)
        if (size := size + sum(map(len, cells.values()))) > _CHUNK_CHARACTERS or len(chunk) == _CHUNK_ROWS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _embed(model: Model, names: list[str], rows: Rows, limit: int | None, counts: dict[str, int]) -> Chunks:
    """The last of `names` is the text. A row with none keeps its place."""
    for chunk in _chunks(rows):
        texts = [cells[names[-1]] for cells in chunk]
        inputs = model.sentences(list(filter(None, texts)), limit)
        counts["empty"] += len(chunk) - len(inputs)
        counts["truncated"] += sum(tokens.truncated for tokens in inputs)
        found = model.pooling.finished(model.pooled(inputs, for_classifier=False)).numpy()
        vectors = np.full((len(chunk), found.shape[1]), np.nan, np.float32)
        vectors[list(map(bool, texts))] = found
        yield [[cells.get(name, "") for name in names] for cells in chunk], vectors


def _predict(classifier: Classifier, task: Task, names: list[str], rows: Rows, counts: dict[str, int]) -> Results:
    for chunk in _chunks(rows):
        complete = [all(cells[name] for name in names) for cells in chunk]
        inputs = classifier.tokenize(
            task, [[cells[name] for cells in itertools.compress(chunk, complete)] for name in names]
        )
        counts["empty"] += len(chunk) - len(inputs)
        counts["truncated"] += sum(tokens.truncated for example in inputs for tokens in example)
        predictions = iter(as_predictions(task, classifier.outputs(task, classifier.encoded(task, inputs))))
        yield from ((cells, next(predictions) if ok else None) for cells, ok in zip(chunk, complete, strict=True))
