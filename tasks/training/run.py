"""The run folder. docs/reference.md describes its files."""

import importlib.metadata
import os
import platform
import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, is_dataclass, replace
from pathlib import Path
from typing import Any

import filelock

from minbert import __version__
from minbert.bench.report.page import Report
from minbert.checkpoint import migrate
from minbert.checkpoint.card import EARLIER_MODEL
from minbert.io import (
    Data,
    InputError,
    check_writable,
    expanded,
    is_main_process,
    plain,
    printable,
    read_settings,
    say,
    write_json,
)
from minbert.io.errors import is_out_of_memory
from minbert.io.files import remove
from minbert.tasks.cli import RunSettings, flag
from minbert.tasks.training.folder import (
    SUB_RUNS,
    archive_run,
    find_conflicting_entries,
    is_run,
    list_run_entries,
    remove_partial_files,
)
from minbert.tasks.training.resuming import differences


class Run[S: RunSettings](ExitStack):
    """A task's folder, its data and its report.

    The constructor only checks. Nothing in the folder changes until `begin`, when all input has been read.
    """

    saves = True  # false for a job that was called from Python on a loaded model, which has no folder

    def __init__(self, task: str, settings: S, data_dir: Path | None = None, *, resume: bool = False) -> None:
        super().__init__()
        self.task, self.settings, self.resume, self._started = task, settings, resume, time.monotonic()
        self.data = Data(data_dir, encoding=settings.encoding, sheet=settings.sheet)
        self.report = Report()
        self.config: dict[str, Any] = {}
        self.log: list[dict[str, Any]] = []  # a line for each step of training
        self.folder = settings.out or default_folder(task, newest=resume or settings.overwrite)
        if resume and settings.overwrite:
            raise InputError("--resume goes on with a run and --overwrite replaces it: give one of them")
        if self.saves and is_main_process():
            self._check_folder()
        if resume and is_run(self.folder) and read_config(self.folder)["task"] == task:
            kept = read_config(self.folder).get("resume_with", {})
            kept = {
                name: value
                for name, value in kept.items()
                if name in settings.field_names() and not settings.given(name)
            }
            self.settings = replace(settings, **kept)

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    def begin(self, data: Mapping[str, str], **more: Any) -> None:
        """Write config.json, or check it against this run if this is a resumption."""
        versions = {"minbert": __version__, "python": platform.python_version()}
        versions["torch"] = importlib.metadata.version("torch")
        command = {"task": self.task, "command": shlex.join(sys.argv), "settings": asdict(self.settings)}
        facts = {"processes": int(os.environ.get("WORLD_SIZE", 1)), "data": data, "hardware": None, **more}
        self.config = plain({"format": migrate.FORMAT, **command, **facts, "versions": versions})
        if not is_main_process():
            return
        self._claim()
        remove_partial_files(self.folder, self.task)
        if self.resume and (self / "config.json").exists():
            if found := differences(read_config(self.folder), self.config):
                raise InputError(f"{self.folder}: cannot resume, since {'; '.join(found)}. Try another --out")
        else:
            archive_run(self.folder)
            write_json(self / "config.json", self.config)

    def conclude(self, metrics: dict[str, Any], *, sample_data: bool = False) -> dict[str, Any]:
        """Print and write the report, and then finish."""
        report = self.report
        if (self / EARLIER_MODEL).exists():
            report.notes.append("model/ still holds the model of the earlier run, since this one saved none there.")
        if report.decision:
            print(printable(repr(report)), flush=True)
            metrics = metrics | {"decision": report.decision.state}
        if report.audit and report.baseline:
            metrics = metrics | {"comparison": report.audit.compare(report.baseline)}
        report.write(self.folder, self.config)
        return self.finish(metrics | {"data": self.data.hashes}, sample_data=sample_data or bool(self.data.samples))

    def finish(self, metrics: Mapping[str, Any], *, sample_data: bool) -> dict[str, Any]:
        """metrics.json is written last, and marks the run as complete."""
        facts = {key: self.config[key] for key in ("format", "task", "hardware")}
        seconds = round(time.monotonic() - self._started, 1)
        result: dict[str, Any] = plain({**facts, "sample_data": sample_data, "seconds": seconds, **metrics})
        write_json(self / "metrics.json", result)
        remove(self / "checkpoint.pt")
        say(f"Saved in {self.folder}" + (". Its report.html has every figure" if self.report.audit else ""))
        return result

    def how_to_resume(self) -> str:
        instead = " in place of --overwrite" if self.settings.overwrite else ""
        folder = self.folder
        if folder.parent.name == SUB_RUNS and is_run(folder.parent.parent):  # it is a part of a comparison
            folder, instead = folder.parent.parent, " and without --overwrite"
        return f"To go on, repeat the command with --resume --out {shlex.quote(str(folder))}{instead}"

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> Any:
        """The command line shows these notes after a full disk or a lack of memory."""
        if error and is_out_of_memory(error) and hasattr(self.settings, "resume"):
            error.add_note("Try --checkpoint-activations, or a smaller --batch-size with a larger --accumulate.")
        if error and self.config and (self / "checkpoint.pt").exists():
            error.add_note(f"The last checkpoint is intact. {self.how_to_resume()}, and with the same batch size.")
        return super().__exit__(kind, error, trace)

    def _inputs(self) -> Iterator[tuple[str, Path]]:
        """What the run reads, and by which flag."""
        for name, value in vars(self.settings).items():
            yield from ((flag(name), path) for path in _paths(name, value))
        yield from (("this run", path) for path in self.data.paths)

    def _check_folder(self) -> None:
        check_writable(self.folder, self.folder)
        try:
            ours, foreign = list_run_entries(self.folder), find_conflicting_entries(self.folder, self.task)
        except InputError as error:
            raise InputError(f"{error}. Choose another --out, or delete the folder yourself") from None
        entries = {entry.parent.resolve() / entry.name for entry in ours + foreign}
        for name, path in self._inputs():
            spellings = path.resolve(), Path(os.path.abspath(path))  # either may pass through a symbolic link
            if any(x == entry.parent or x.is_relative_to(entry) for entry in entries for x in spellings):
                raise InputError(f"--out {self.folder} holds what {name} reads: {path}. Choose another --out")
        if foreign and not ours:
            raise InputError(f"--out {self.folder}: not a run folder, and its {foreign[0].name} is in the way")
        if ours and not (self.resume or self.settings.overwrite):
            same_task = is_run(self.folder) and read_settings(self / "config.json")["task"] == self.task
            unfinished = same_task and self / "metrics.json" not in ours
            resume = ", --resume to go on with it" if unfinished and hasattr(self.settings, "resume") else ""
            raise InputError(f"--out {self.folder} holds a run. Give another --out{resume}, or --overwrite")
        if foreign and not (self.resume and self / "metrics.json" in ours):  # a complete run stays as it is
            raise InputError(f"--out {self.folder}: no run wrote {foreign[0]}. Move it, or choose another --out")

    def _claim(self) -> None:
        """Another process may have taken the folder since it was checked."""
        new = not (self.settings.out or self.resume or self.settings.overwrite)
        while True:
            try:
                self.folder.mkdir(parents=True, exist_ok=not new)
                break
            except FileExistsError:
                if not new:
                    raise
                self.folder = default_folder(self.task, newest=False)
        try:  # keep a second process out until the `with` block ends
            self.enter_context(filelock.FileLock(self / ".lock", timeout=0))
        except filelock.Timeout:
            raise InputError(f"--out {self.folder}: another process is writing this run") from None
        self._check_folder()


def _paths(name: str, value: Any) -> Iterator[Path]:
    """The paths in a setting, or in the tables and lists that it holds."""
    if is_dataclass(value) or isinstance(value, tuple):
        inner = [(name, item) for item in value] if isinstance(value, tuple) else vars(value).items()
        for inner_name, item in inner:
            yield from _paths(inner_name, item)
    elif value and name not in ("out", "data_dir") and (isinstance(value, Path) or name in ("model", "baseline")):
        yield from filter(os.path.exists, [expanded(value)])


def read_config(folder: Path) -> dict[str, Any]:
    return migrate.run_config(read_settings(folder / "config.json"), folder)


def default_folder(task: str, newest: bool) -> Path:
    folders = [Path("runs", task)]
    while os.path.lexists(folders[-1]):
        folders.append(Path("runs", f"{task}-{len(folders) + 1}"))
    return folders[-2] if newest and len(folders) > 1 else folders[-1]
