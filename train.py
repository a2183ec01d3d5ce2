"""Measure and reduce social bias in BERT-style encoders, classifiers and search models.

tasks:
  polarize   debias an encoder, and audit it before and after
  debias     the same job with another method: cda, dropout, sentence-debias, inlp, leace, or your own
  compare    methods side by side, over seeds, in one table
  multitask  fine-tune on sentiment, paraphrase and similarity, or on your own tasks; --smart adds SMART
  fair       make a classifier or a search model treat groups alike, with a floor on its accuracy
  audit      measure where an encoder, a classifier, a search model or a file of predictions treats groups differently
  predict    label a file with a trained classifier, or embed its texts
  export     write a model as ONNX
  triplets   write training triplets from your own stereotype data

--task NAME --help lists the flags of a task.
"""

import importlib
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

_TASKS = "polarize", "debias", "compare", "multitask", "fair", "audit", "predict", "export", "triplets"  # in tasks/


def main(arguments: Sequence[str] | None = None) -> int:
    return _imported("tasks.cli.failures").exit_code(lambda: _run(arguments))


def _imported(name: str) -> ModuleType:
    """PyTorch takes seconds to import, and an exception during that can crash it. Nothing needs saving yet."""
    previous = signal.signal(signal.SIGINT, _stop_at_once), signal.signal(signal.SIGTERM, _stop_at_once)
    try:
        return importlib.import_module(f"minbert.{name}")
    finally:
        signal.signal(signal.SIGINT, previous[0])
        signal.signal(signal.SIGTERM, previous[1])


def _stop_at_once(*_: object) -> None:
    os.write(2, b"Stopped.\n")
    os._exit(130)


def _run(arguments: Sequence[str] | None) -> int:
    from minbert.tasks.cli.flags import Parser, parse

    parser = Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--task", choices=_TASKS)
    chosen, rest = parser.parse_known_args(arguments)
    if chosen.task is None:
        asked = "--help" in rest or "-h" in rest
        print(f"usage: {Path(sys.argv[0]).name} --task NAME [flags]\n\n{__doc__}", file=None if asked else sys.stderr)
        return 0 if asked else 2

    task = _imported(f"tasks.{chosen.task}")
    settings = parse(task.Settings, rest, f"{Path(sys.argv[0]).name} --task {chosen.task}", task.__doc__)
    if not getattr(settings, "predictions", None):  # which are audited with no model
        _imported("fast").keep_freed_memory()
    metrics = task.run(settings)
    if metrics.get("passed", True):
        return 0
    return 4 if metrics.get("undecided") else 1


if __name__ == "__main__":
    sys.exit(main())
