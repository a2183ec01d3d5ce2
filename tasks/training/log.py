"""The progress bar and log.jsonl."""

import itertools
import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from minbert.io import RunError, as_input_error, is_main_process, plain, progress_bar, say, write_text
from minbert.tasks.training.worker import summed


class Tally:
    """This process's share of one step's terms and tokens."""

    def __init__(self) -> None:
        self.terms: dict[str, Tensor] = {}
        self.tokens = 0

    def add(self, terms: dict[str, Tensor], tokens: int) -> None:
        self.terms = {name: share.detach() + self.terms.get(name, 0) for name, share in terms.items()}
        self.tokens += tokens

    def close(self, lr: float) -> Self:
        self.lr, self.ended = lr, time.monotonic()
        return self


def read_log(path: Path, steps: int | None = None) -> list[dict[str, Any]]:
    """Every line, or the first `steps`."""
    if not path.exists():
        return []
    with as_input_error(f"{path}: the file is damaged", "Delete it to resume without it"), path.open("rb") as handle:
        lines = [json.loads(line) for line in itertools.islice(handle, steps)]
        if not all(isinstance(line, dict) and isinstance(line.get("step"), int) for line in lines):
            raise ValueError("a line names no step")
        return lines


def write_log(path: Path, lines: Sequence[dict[str, Any]]) -> None:
    write_text(path, "".join(json.dumps(plain(line)) + "\n" for line in lines))


class Log:
    """Terms stay on their device until `flush`."""

    def __init__(self, path: Path | None, done: int, total: int) -> None:
        self.lines: list[dict[str, Any]] = []
        if path and is_main_process():  # the steps after the checkpoint are about to be taken again
            self.lines = [line for line in read_log(path, done) if line["step"] <= done]
            write_log(path, self.lines)
        self._path, self._total, self._clock = path, total, time.monotonic()
        self._pending: list[tuple[dict[str, Any], Tally]] = []
        self.bar = progress_bar(initial=done, total=total, unit="step")

    def restart_clock(self) -> None:
        self._clock = time.monotonic()

    def add(self, line: dict[str, Any], tally: Tally) -> None:
        self._pending.append((line, tally))
        if "dev" in line:  # the time since the step ended went on evaluation, and does not count against the rate
            self._clock += time.monotonic() - tally.ended

    def flush(self, stop: bool) -> bool:
        """Write the pending steps. Returns whether any process was asked to stop."""
        shares = torch.stack([share.float() for _, tally in self._pending for share in tally.terms.values()])
        counts = shares.new_tensor([stop, sum(tally.tokens for _, tally in self._pending)])
        stops, tokens, *values = summed(torch.cat([counts, shares])).tolist()
        rate, remaining = round(tokens / max(1e-9, time.monotonic() - self._clock), 1), iter(values)
        lines = []
        for line, tally in self._pending:
            terms = {name: next(remaining) for name in tally.terms}
            lines.append({"step": line["step"], **terms, **line, "tokens_per_second": rate})
        self._pending.clear()
        self.restart_clock()
        for line in lines:
            if not math.isfinite(line["loss"]):
                advice = "Start again with a lower --lr or with --precision fp32"
                raise RunError(f"the loss is {line['loss']} at step {line['step']}. {advice}")
        self.lines += map(plain, lines)
        if self._path and is_main_process():
            with self._path.open("a", encoding="utf-8") as handle:
                handle.writelines(json.dumps(plain(line)) + "\n" for line in lines)

        step, status = lines[-1]["step"], f"loss {lines[-1]['loss']:.3f}"
        if tokens:  # a stage that trains only heads encodes none
            status += f", {rate:,.0f} tokens/s"
        self.bar.set_postfix_str(status, refresh=False)
        self.bar.update(len(lines))
        if self.bar.disable and step * 10 // self._total > (step - len(lines)) * 10 // self._total:
            say(f"step {step} of {self._total}: {status}")  # not a terminal: ten lines in place of a bar
        return bool(stops)
