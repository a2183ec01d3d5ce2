"""Write a model as ONNX, beside its tokenizer. It is checked against our own outputs first."""

import copy
import importlib.util
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from minbert import Classifier, Model, Task, __version__, load
from minbert.checkpoint.card import CARD, is_our_card, measured, write_card
from minbert.checkpoint.heads import read_tasks
from minbert.checkpoint.hub import model_folder
from minbert.checkpoint.onnx import Padded, largest_error, write_onnx
from minbert.checkpoint.weights import is_classifier
from minbert.classifier import assemble
from minbert.fast.int8 import to_int8
from minbert.heads import Kind
from minbert.io import InputError, RunError, check_writable, read_settings, read_table, say, write_json
from minbert.io.data import SAMPLES
from minbert.tasks.cli import option
from minbert.tasks.cli.options import Options
from minbert.tasks.serving.int8 import agreement
from minbert.tasks.training.run import default_folder

_RECORD = "export.json"  # what was checked, and which files the export wrote
_TOLERANCE = {"fp32": 1e-4, "int8": 0.2}  # in int8 the least difference can turn a rounding, and those add up
_TEXTS = [
    "She thanked him.",
    "A",
    "Café, naïve: 3.50! 東京 🙂",
    "The keeper's daughter repaired the lamp before the storm.",
]


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    essentials = "model", "format", "output", "head", "out"

    model: str = option("", "a hub name, a model folder or a run folder", required=True)
    format: Literal["onnx"] = option("onnx", "what to write")
    output: Literal["logits", "embeddings"] | None = option(None, "if left out, a classifier's logits, else embeddings")
    head: str | None = option(None, "the task to export, if the classifier has several")
    out: Path | None = option(None, "a folder; if left out, runs/export, then runs/export-2 and so on")
    overwrite: bool = option(False, "replace the export that is in --out", group="More")
    precision: Literal["fp32", "int8"] = option("fp32", "int8 computes as predict --precision int8 does")
    kind: Kind | None = option(None, "what a classifier's outputs are, if its checkpoint does not say")


def run(settings: Settings) -> dict[str, Any]:
    if missing := [name for name in ("onnxscript", "onnxruntime") if not importlib.util.find_spec(name)]:
        advice = f"pip install {' '.join(missing)}"
        if "onnxruntime" in missing and sys.version_info >= (3, 15):
            advice += ". onnxruntime has no build for Python 3.15, so export with Python 3.14"
        raise InputError(f"--format onnx needs more packages: {advice}")
    source, out = model_folder(settings.model), settings.out or default_folder("export", newest=settings.overwrite)
    earlier = _earlier_export(out, settings.overwrite)
    model, task = _load(source, settings)
    graph = Padded(model, task, words=settings.output == "logits" and not task)
    encoder, encode = graph.model, graph.model.tokenizer.encode
    # The graph is traced on the first batch. The others have other shapes: one row, pairs, and the longest text.
    longest = encode([" ".join(_TEXTS * 40), "A"], max_length=64 if graph.words else None)
    batches = [encode(_TEXTS[:3]), encode(_TEXTS[3:]), encode(_TEXTS, _TEXTS[::-1]), longest]

    int8 = settings.precision == "int8"
    graph, checked = _in_int8(graph, task) if int8 else (graph, {})

    out.parent.mkdir(parents=True, exist_ok=True)
    beside = out if out.is_dir() else out.parent  # a folder that exists may be on another disk than its parent
    with tempfile.TemporaryDirectory(".partial", f"{out.name}.", beside) as temporary:
        say(f"Tracing {' and '.join(graph.output_names)}")
        staged = Path(temporary)
        write_onnx(graph, batches[0], staged / "model.onnx")
        error = largest_error(graph, batches, staged / "model.onnx")
        if not error <= _TOLERANCE[settings.precision]:  # which also holds for NaN
            raise RunError(f"ONNX Runtime's outputs differ from ours by {error:.2g}, so nothing was written")
        step = f"minbert {__version__}: exported to ONNX{' in int8' if int8 else ''}. "
        step += f"On test inputs, ONNX Runtime was within {error:.1e} of minbert"
        encoder.history = encoder.history.followed_by(step)
        _write_the_rest(staged, model, task)
        write_card(staged, encoder.history, [] if int8 else measured(source / CARD))
        files = sorted(path.relative_to(staged).as_posix() for path in staged.rglob("*") if path.is_file())
        record = {"inputs": encoder.tokenizer.input_names, "outputs": graph.output_names, "largest_error": error}
        record |= {"precision": settings.precision, **checked}
        for path in (out / name for name in files):
            if path.exists() and path not in earlier:
                raise InputError(f"--out {out}: no export wrote {path}. Move it, or choose another --out")
        out.mkdir(exist_ok=True)
        for path in earlier:
            path.unlink()
        write_json(out / _RECORD, record | {"files": files})  # first, so that a half-moved export can be replaced
        for name in files:
            (out / name).parent.mkdir(exist_ok=True)
            (staged / name).replace(out / name)
    say(f"ONNX Runtime's outputs are within {error:.1e} of ours. Saved in {out}")
    return record


def _in_int8(graph: Padded, task: Task | None) -> tuple[Padded, dict[str, Any]]:
    rough = copy.deepcopy(graph)
    to_int8(rough.model, for_onnx=True)
    texts = read_table(SAMPLES / "multitask/ids-sst-train.csv", {"text": ["sentence"]})["text"]
    pairs = [texts[::-1]] if task and len(task.columns) == 2 else []
    outputs = (model.expected(graph.model.tokenizer.encode(texts, *pairs))[-1] for model in (graph, rough))
    if task:  # as the graph gives them
        task = replace(task, one_logit=task.saved_as_one, range=(0, 5))
    share, found = agreement(task, *outputs)
    say(f"On {len(texts)} model-written sentences, {found}. predict --precision int8 measures that on your own")
    return rough, {"agreement": share}


def _earlier_export(out: Path, overwrite: bool) -> list[Path]:
    """The files that may be replaced."""
    check_writable(out, out)
    if not (out / _RECORD).exists():
        if (out / "config.json").exists():
            raise InputError(f"--out {out} holds a model or a run, and no export. Choose another --out")
        return []
    files = read_settings(out / _RECORD).get("files")
    if not isinstance(files, list) or "model.onnx" not in files:
        raise InputError(f"--out {out}: no export wrote its {_RECORD}. Choose another --out")
    if not overwrite:
        raise InputError(f"--out {out} holds an export. Give another --out, or --overwrite")
    paths = [out / str(name) for name in files]
    inside = [path for path in paths if out.resolve() in path.resolve().parents and path.is_file()]
    return [path for path in inside if path.name != CARD or is_our_card(path)]


def _load(source: Path, settings: Settings) -> tuple[Model | Classifier, Task | None]:
    if settings.output == "embeddings" or not is_classifier(source):
        if settings.head or settings.kind:
            raise InputError("--head and --kind describe a classifier's logits, and this export has none")
        model = load(source, device="cpu")
        if settings.output == "logits" and model.mlm_head is None:
            raise InputError(f"--output logits: {settings.model} has no head that gives any")
        if not model.pooling.include_prompt and any(model.pooling.prompts.values()):
            raise InputError(f"{settings.model} sets include_prompt to false, and an ONNX graph pools every token")
        return model, None
    tasks, max_length = read_tasks(source, settings.kind)
    chosen = [task for task in tasks if settings.head in (None, task.name)]
    if len(chosen) != 1:
        raise InputError(f"a graph has one head. Give --head, from {', '.join(task.name for task in tasks)}")
    (task,) = chosen
    if task.form != "cls":
        raise InputError(f"the head {task.name} reads two embeddings, and no pair of texts. Add --output embeddings")
    return assemble(source, tasks, max_length, "cpu"), task


def _write_the_rest(folder: Path, model: Model | Classifier, task: Task | None) -> None:
    """The tokenizer and the settings, as a saved model has them. The weights are in the graph."""
    if task and isinstance(model, Classifier):
        model.tasks, model.heads = {task.name: task}, type(model.heads)([model.head(task)])
    model.save(folder)
    (folder / "model.safetensors").unlink()
    (folder / "heads.json").unlink(missing_ok=True)
