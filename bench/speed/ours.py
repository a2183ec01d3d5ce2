"""minbert's side. Fine-tuning and prediction are the commands themselves, on files that hold the workload's rows."""

import functools
import itertools
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F

from minbert import Classifier, Model, load
from minbert.bench.speed.workloads import MAX_LENGTH, Workload
from minbert.fast import keep_freed_memory
from minbert.fast.int8 import to_int8
from minbert.io import write_csv
from minbert.io.messages import quiet
from minbert.tasks import multitask, polarize, predict
from minbert.tasks.debiasing.polarize.paper import PaperStage
from minbert.tasks.finetuning.settings import BUILTIN
from minbert.tasks.training import loop, prepare
from minbert.tasks.training.worker import Worker

_STEPS = 3000  # of a run that the race ends long before
_SMART: dict[str, dict[str, Any]] = {
    "minbert": {"smart": True},
    "minbert, published form": {"smart": True, "smart_every": 1},
}
ABLATIONS: dict[str, Any] = {
    "minbert, eager": patch.dict({}),
    "minbert, eager AdamW": patch("minbert.tasks.training.worker.compile_update"),
    "minbert, a row for each sentence": patch(
        "minbert.packing._first_fit", lambda x, w: (np.arange(len(x)) * w, len(x))
    ),
    "minbert, torch's dropout": patch("minbert.fast.dropout.dropout", F.dropout),
    "minbert, MKL's products": patch("minbert.fast.products._PREFER_ONEDNN", False),
    "minbert, GELU's outputs kept": patch("minbert.tasks.training.worker.without_gelus", nullcontext),
    "minbert, default malloc": patch(f"{__name__}.keep_freed_memory"),
}


def fine_tune(work: Workload, folder: Path, device: torch.device, style: str, wait: Callable[[], None]) -> None:
    """`--task multitask`, held up before each step. A round is one pass over the rows, which it shuffles anew."""
    keep_freed_memory()
    place, tasks = Path(tempfile.mkdtemp(dir=folder)), []
    for task, rows, *_ in work.parts:
        assert task is not None
        file = place / f"{task.name}.csv"
        write_csv(file, [*task.columns, "label"], zip(*rows.texts, rows.targets, strict=True))
        files = {"name": task.name, "train": file, "dev": file, "text_columns": task.columns}
        tasks.append(files | {"kind": task.kind, "labels": task.labels})
    flags = {"model": folder, "device": str(device), "tasks": tasks, "out": place / "run", "eval": False}
    flags |= {"steps": _STEPS, "save_every": _STEPS, "sampling": "round-robin", **_training_flags(work, style)}
    flags |= _SMART.get(style.removesuffix(", eager"), {}) if work.name == "smart" else {}
    take_step = loop.take_step

    def in_turn(*arguments: Any) -> Any:
        wait()
        return take_step(*arguments)

    with patch.object(loop, "take_step", in_turn), quiet():
        multitask.run(multitask.Settings.from_table(flags))


def contender(work: Workload, folder: Path, device: torch.device, style: str) -> Callable[[int], object]:
    if undone := ABLATIONS.get(style.removesuffix(", eager")):
        undone.start()
    keep_freed_memory()
    model = load(folder, device=device)
    if benchmark := work.benchmark or work.search:
        return lambda _: benchmark.score(model)
    (part,) = work.parts
    order = [*itertools.chain(*part.shuffled)]
    texts = [part.rows.texts[0][row] for row in order]
    if work.name == "embed":
        return lambda _: model.embed(texts, max_length=MAX_LENGTH)
    if work.name == "predict":
        return _predicting(model, texts, Path(tempfile.mkdtemp(dir=folder)), work.precision)

    settings = polarize.Settings.from_table({"recipe": "paper", **_training_flags(work, style)})
    columns = [model.tokenizer.encode(texts, max_length=settings.max_length) for texts in part.rows.texts]
    stage: Any = PaperStage(model, list(zip(*columns, strict=True)), settings, settings.steps or 0)
    stage.order = order
    prepare(model.encoder, settings)
    optimizer = loop.new_optimizer(stage, settings)
    worker = Worker(stage, optimizer, settings)
    return lambda step: loop.take_step(stage, step, optimizer, worker, settings)


def _training_flags(work: Workload, style: str) -> dict[str, Any]:
    """A long run is compiled by default, and a short one is eager."""
    return {"batch_size": work.batch_size, "compile": not style.endswith("eager"), "precision": work.precision}


def _predicting(model: Model, texts: list[str], place: Path, precision: str) -> Callable[[int], object]:
    """`--task predict`, from file to file. As for the peers, the model is loaded before the clock starts."""
    classifier = Classifier(model, [BUILTIN["sst"][0]], max_length=MAX_LENGTH)
    classifier.save(place / "model")
    if precision == "int8":
        to_int8(model)
    write_csv(place / "in.csv", ["text"], ([text] for text in texts))
    settings = predict.Settings(
        model=str(place / "model"), input=place / "in.csv", out=place / "out.csv", overwrite=True
    )

    def run(_: int) -> None:
        with patch.object(predict, "assemble", return_value=classifier), quiet():
            predict.run(settings)

    return run


def flop(work: Workload, model: Model) -> float:
    """Multiplications and additions in the matrix products of a mean step, with no padding. A step is three passes."""
    config, encode = model.config, functools.partial(model.tokenizer.encode, max_length=MAX_LENGTH)
    size, layers = config.hidden_size, config.num_hidden_layers
    block = size * (4 * size + 2 * config.intermediate_size)
    if work.name == "polarize":
        columns = [[len(x.ids) for x in encode(texts)] for texts in work.parts[0].rows.texts]
        masks = sum(0.15 * (n - 2) + 0.85 ** (n - 2) for n in columns[1])  # at least one in each sentence
        rest = masks * size * (size + config.vocab_size)
    else:  # the last block and the pooler take one row of each text
        columns, layers = [[len(x.ids) for x in encode(*part.rows.texts)] for part in work.parts], layers - 1
        rest = sum(map(len, columns)) * (block + size * size)
    return 6 * (sum(n * layers * (block + 2 * n * size) for lengths in columns for n in lengths) + rest) / work.turns
