"""Where a run stands: going on from a checkpoint, logging each step, saving, and stopping when asked."""

import pickle
import signal
import threading
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from minbert.checkpoint import migrate
from minbert.io import RunError, as_input_error, atomic, is_main_process, say
from minbert.optim import AdamW
from minbert.tasks.cli import TrainSettings
from minbert.tasks.training.log import Log, Tally
from minbert.tasks.training.run import Run
from minbert.tasks.training.stage import Stage
from minbert.tasks.training.worker import from_main, rank_and_count

Weights = dict[str, torch.Tensor]
_START_AGAIN = "Delete it to start the run again"
_SAVE_SECONDS = 600
_GPU_STEPS_PER_READ = 10  # reading a loss makes the CPU wait for the GPU


class Journal(ExitStack):
    def __init__(self, model: nn.Module, stages: Sequence[Stage], settings: TrainSettings, run: Run[Any]) -> None:
        super().__init__()
        self._model, self._stages, self._every, self._run = model, stages, settings.save_every, run
        self._saved = from_main(lambda: load_checkpoint(run / "checkpoint.pt") if run.saves else {})
        self.done, self._total = self._saved.get("step", 0), sum(stage.steps for stage in stages)
        if self._saved:
            with self._reading():
                if not 0 < self.done <= self._total:
                    raise ValueError(f"it is from step {self.done} of {self._total}")
                model.load_state_dict(self._saved.pop("model"))
            say(f"Resuming after step {self.done} of {self._total}")
        elif settings.resume:
            say(f"{run.folder} has no checkpoint, so training starts from the first step")
        self._log = Log(run / "log.jsonl" if run.saves else None, self.done, self._total)
        run.log, self._last_save = self._log.lines, time.monotonic()
        self._stop = self.enter_context(_stop_requests()) if run.saves else threading.Event()
        self.callback(self._log.bar.close)
        self._number = self._end = 0  # of the present stage, and the run's step at which it ends

    def stages_left(self) -> Iterator[Stage]:
        for stage in self._stages:
            self._number, self._end = self._number + 1, self._end + stage.steps
            if self.done < self._end:
                yield stage

    def steps_left(self, stage: Stage, optimizer: AdamW) -> range:
        """If the checkpoint was taken within this stage, the stage and the optimiser get their state back."""
        first = self.done - (self._end - stage.steps)
        if first:
            with self._reading():
                stage.restore(self._saved.pop("stage"))
                optimizer.load_state_dict(self._saved.pop("optimizer"))
                if any(state["m"].shape != parameter.shape for parameter, state in optimizer.state.items()):
                    raise ValueError("the optimiser's state has other shapes")
        self._state = lambda: {"stage": stage.state(), "optimizer": optimizer.state_dict()}
        self._log.restart_clock()
        return range(first, stage.steps)

    def record(self, tally: Tally, details: dict[str, Any]) -> None:
        self.done += 1
        self._log.add({"step": self.done, "stage": self._number, "lr": tally.lr, **details}, tally)
        ended, due = self.done == self._end, self._every and self.done % self._every == 0
        if not (ended or due or tally.terms["loss"].is_cpu or self.done % _GPU_STEPS_PER_READ == 0):
            return
        if ended:  # between two stages the model is all there is to save, and the optimiser's memory can go
            self._state = dict
        stopping = self._log.flush(self._stop.is_set())
        overdue = not self._every and time.monotonic() - self._last_save > _SAVE_SECONDS
        if (ended or due or overdue or stopping) and self._run.saves and is_main_process():
            state = {"step": self.done, "model": self._model.state_dict(), **self._state()}
            save_checkpoint(self._run / "checkpoint.pt", state)
            self._last_save = time.monotonic()
        if stopping:
            raise KeyboardInterrupt(f"Saved after step {self.done} of {self._total}. {self._run.how_to_resume()}")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """A checkpoint can be whole and still be another run's."""
        with as_input_error(f"{self._run / 'checkpoint.pt'}: the checkpoint does not fit this run", _START_AGAIN):
            try:
                yield
            except (TypeError, AttributeError) as error:
                raise ValueError(error) from None


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM set a flag, so that the step in progress can end and be saved. A second Ctrl-C stops now."""
    stop = threading.Event()

    def request(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT and rank_and_count()[1] == 1:
            raise KeyboardInterrupt
        stop.set()
        say("Stopping after this step, to save it")

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def weights_of(module: nn.Module) -> Weights:
    """A copy, on the CPU."""
    return {name: value.to("cpu", copy=True) for name, value in module.state_dict().items()}


def save_checkpoint(path: Path, state: dict[str, Any], when_written: Callable[[], None] = lambda: None) -> None:
    """`when_written` is called just before the file takes its place."""
    if not all(tensor.sum().isfinite() for tensor in state["model"].values()):
        raise RunError(f"the weights are not finite after step {state['step']}, and were not saved. Lower --lr")
    try:
        with atomic(path) as partial, partial.open("wb") as handle:
            torch.save(state, handle)
            when_written()
    except RuntimeError as error:  # torch reports a failed write in its own words, with the cause behind it
        raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def load_checkpoint(path: Path) -> dict[str, Any]:
    """`weights_only` admits tensors and plain values, so a checkpoint cannot run code."""
    if not path.exists():
        return {}
    with as_input_error(f"{path}: the checkpoint is damaged", _START_AGAIN):
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load ignores the checksums
                raise ValueError("a checksum is wrong")
        try:
            state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise ValueError("it holds more than tensors") from None
        if not (isinstance(state, dict) and isinstance(state.get("step"), int) and "model" in state):
            raise ValueError("it is not a run's checkpoint")
    return migrate.checkpoint(state)
