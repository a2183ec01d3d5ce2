"""The entries of a run directory. --overwrite moves them to previous/, so it deletes nothing."""

import itertools
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from safetensors import safe_open

from minbert.bench.scoring import DRAWS, Audit
from minbert.checkpoint import seen
from minbert.checkpoint.card import EARLIER_MODEL
from minbert.io import InputError, as_input_error, read_settings, remove, write_text

_ALWAYS = "config.json", "metrics.json"
_REPORT = "report.html", *DRAWS
_TRAINING = *_ALWAYS, *_REPORT, "log.jsonl", "checkpoint.pt", "model"
_TUNING = *_TRAINING, "predictions", "dev-outputs.safetensors", seen.FILE
SUB_RUNS = "methods"  # where a comparison keeps its runs
NAMES = {  # of what each task writes
    "audit": (*_ALWAYS, *_REPORT, "items"),
    "triplets": (*_ALWAYS, "triplets.csv", "set-aside.csv"),
    **dict.fromkeys(("polarize", "debias"), (*_TRAINING, "items")),
    "compare": (*_ALWAYS, "report.html", "table.csv", "table.md", "table.tex"),
    "multitask": _TUNING,
    "fair": (*_TUNING, "items", "splits.csv", "tried.pt", "start-model", "candidate"),
}
_EARLIER_MODEL_ENTRIES = "model", seen.EARLIER_FILE, EARLIER_MODEL


def is_run(folder: Path) -> bool:
    """Other programs have a config.json too, and some a `format` in it."""
    config = read_settings(folder / "config.json") if (folder / "config.json").is_file() else {}
    versions = config.get("versions")
    return isinstance(versions, dict) and "minbert" in versions and {"format", "task", "settings"} <= config.keys()


def list_run_entries(directory: Path) -> list[Path]:
    """The top-level files and directories of the run in `directory`, if it holds one, and those of its sub-runs."""
    names = [*_EARLIER_MODEL_ENTRIES] if (directory / EARLIER_MODEL).exists() else []
    if is_run(directory):
        names += NAMES.get(read_settings(directory / "config.json")["task"], _ALWAYS)
    entries = [directory / name for name in dict.fromkeys(names) if os.path.lexists(directory / name)]
    return entries + [entry for sub_run in _list_sub_runs(directory) for entry in list_run_entries(sub_run)]


def _list_sub_runs(directory: Path) -> list[Path]:
    names = read_settings(directory / "config.json").get("sub_runs", ()) if is_run(directory) else ()
    return [directory / SUB_RUNS / Path(name).name for name in names]


def find_conflicting_entries(directory: Path, task: str) -> list[Path]:
    """The entries that a run of `task` might overwrite, and that belong to no run."""
    paths = {directory / name for name in NAMES[task]} - set(list_run_entries(directory))
    return sorted(filter(os.path.lexists, paths))


def archive_run(directory: Path) -> None:
    """Move the run to previous/N. model/ stays, with a copy of its training-row hashes, until `archive_model`."""
    for sub_run in _list_sub_runs(directory):
        archive_run(sub_run)
    if not is_run(directory):
        return
    entries, destination = list_run_entries(directory), _get_unused_archive(directory)
    if directory / "model" in entries and not (directory / EARLIER_MODEL).exists():
        if (directory / seen.FILE).exists():
            shutil.copy(directory / seen.FILE, directory / seen.EARLIER_FILE)
        notice = f"model/ is that of the earlier run in previous/{destination.name}. No later run here has saved one.\n"
        write_text(directory / EARLIER_MODEL, notice)
    # config.json moves last, so that a directory which is half archived is still recognised as a run.
    moved = [path for path in entries if path.parent == directory and path.name not in _EARLIER_MODEL_ENTRIES]
    _move_entries(sorted(moved, key=lambda path: path.name == "config.json"), destination)


def archive_model(model_directory: Path) -> None:
    """Vacate `model_directory` for a new model. An earlier run's model joins the rest of that run in previous/."""
    directory = model_directory.parent
    destination = _get_unused_archive(directory)
    is_earlier = model_directory.name == "model" and (directory / EARLIER_MODEL).exists()
    match = is_earlier and re.search(rb"previous/\d+", (directory / EARLIER_MODEL).read_bytes())
    if match and not os.path.lexists(directory / match[0].decode() / "model"):
        destination = directory / match[0].decode()
    _move_entries(filter(os.path.lexists, [model_directory]), destination)
    if is_earlier:
        remove(directory / seen.EARLIER_FILE)
        remove(directory / EARLIER_MODEL)


def _get_unused_archive(directory: Path) -> Path:
    candidates = (directory / "previous" / str(number) for number in itertools.count(1))
    return next(itertools.filterfalse(os.path.lexists, candidates))


def _move_entries(entries: Iterable[Path], destination: Path) -> None:
    for entry in entries:
        destination.mkdir(parents=True, exist_ok=True)
        entry.rename(destination / entry.name)


def remove_partial_files(folder: Path, task: str) -> None:
    """Remove the files that a process left half written when it was killed."""
    for name in (*NAMES[task], EARLIER_MODEL):
        inside = [] if (folder / name).is_symlink() else (folder / name).glob("*.*.partial")
        for partial in [*folder.glob(f"{name}.*.partial"), *inside]:
            remove(partial)


def damage(folder: Path) -> str | None:
    """What is wrong with a finished run, as after a copy that broke off, if anything is."""
    try:
        metrics = read_settings(folder / "metrics.json")
        for name in (name for name in DRAWS if (folder / name).exists()):
            Audit.load(folder, baseline=name != DRAWS[0])
        if metrics.get("task") in ("polarize", "debias", "multitask") or (folder / "model").exists():
            for name in "config.json", "tokenizer.json":
                read_settings(folder / "model" / name)
            for file in {folder / "model/model.safetensors", *(folder / "model").rglob("*.safetensors")}:
                with as_input_error(f"{file}: the file is damaged or cut short"), safe_open(file, "numpy"):
                    pass  # opening it checks its length against its header
    except InputError as error:
        return str(error)
    return None
