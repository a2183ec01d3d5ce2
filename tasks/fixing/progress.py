"""What a fix has finished so far. It is kept in tried.pt, so that a run which is stopped repeats no method."""

from typing import Any

from torch import Tensor

from minbert.io import as_input_error, is_main_process, remove, say
from minbert.tasks.fixing.scorer import Trial
from minbert.tasks.training import Job, from_main
from minbert.tasks.training.journal import Weights, load_checkpoint, save_checkpoint
from minbert.tasks.training.log import write_log

FILE = "tried.pt"


class Progress:
    def __init__(self, job: Job[Any]) -> None:
        self._job = job
        nothing: dict[str, Any] = {"done": [], "trials": [], "log": [], "start": {}, "model": {}}
        saved = from_main(lambda: load_checkpoint(job / FILE) if job.saves else {}) or nothing
        with as_input_error(f"{job / FILE}: the file does not fit this run", "Delete it to start the run again"):
            self.done: list[str] = saved["done"]  # the methods
            self.trials = [Trial(*fields) for fields in saved["trials"]]
            self.log: list[dict[str, Any]] = saved["log"]  # of all trainings, one after the other
            self.start: Weights = saved["start"]  # of the starting classifier, if this run trained it
            self.best: Weights = saved["model"]
            self.answers: dict[str, Tensor] = saved.get("answers", {})  # of cross-fitting, if there was any
        if self.done:
            say(f"Finished already: {', '.join(self.done)}")

    def finish(self, *methods: str) -> None:
        """The loop's own files are then free for the next method."""
        self.done += methods
        if not is_main_process():
            return
        job, steps_before = self._job, len(self.log)
        for line in job.log:
            place = {"step": steps_before + line["step"], "stage": len(self.done), "method": methods[-1]}
            self.log.append(line | place)
        job.log = []
        if not job.saves:
            return
        state = {"done": self.done, "trials": list(map(list, self.trials)), "log": self.log, "start": self.start}

        def free() -> None:  # first, or the next method could go on from this one's checkpoint
            remove(job / "checkpoint.pt")
            remove(job / "log.jsonl")

        save_checkpoint(job / FILE, state | {"step": len(self.log), "model": self.best, "answers": self.answers}, free)

    def join_logs(self) -> None:
        """The job's log becomes that of all its trainings."""
        self._job.log = self.log
        if self._job.saves:
            write_log(self._job / "log.jsonl", self.log)

    def close(self) -> None:
        if self._job.saves:
            remove(self._job / FILE)
