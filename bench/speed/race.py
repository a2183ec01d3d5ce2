"""One race. Each contender has a process of its own, so that its peak memory is its own. They take turns step by step,
so that a machine whose speed drifts slows them all alike."""

import multiprocessing
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median
from typing import Any

import torch

from minbert.bench.speed import worker
from minbert.bench.speed.workloads import Workload
from minbert.fast import fastest_products, linear
from minbert.io import RunError, say


class _Contender:
    def __init__(self, work: Workload, folder: Path, device: torch.device, style: str) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._style, (self._pipe, other_end) = style, spawn.Pipe()
        self._process = spawn.Process(target=worker.serve, args=(other_end, work, folder, device, style))
        self._process.start()
        other_end.close()

    def ask(self, request: str) -> Any:
        self._pipe.send(request)
        return self.answer()

    def answer(self) -> Any:
        try:
            return self._pipe.recv()
        except EOFError:
            raise RunError(f"the contender {self._style!r} has stopped, for the cause that is shown above") from None

    def stop(self) -> None:
        with suppress(OSError):  # it may have stopped already
            self._pipe.send("stop")
        self._process.join()


def race(work: Workload, styles: list[str], folder: Path, device: torch.device, rounds: int) -> dict[str, Any]:
    with ExitStack() as stack:
        say(f"{work.name} in {work.precision}: warming up")
        players = {}
        for style in styles:
            players[style] = _Contender(work, folder, device, style)
            stack.callback(players[style].stop)
        for player in players.values():
            player.answer()  # that it is ready
        warm_up = {style: sum(player.ask("turn") for _ in range(work.turns)) for style, player in players.items()}

        seconds, rates = {style: [0.0] * rounds for style in styles}, []  # for each round, the mean of its turns
        for number in range(rounds):
            say(f"{work.name}: round {number + 1} of {rounds}")
            for _ in range(work.turns):
                rates.append(_matmul_gflops(device, work.precision))
                for style, player in players.items():
                    seconds[style][number] += player.ask("turn") / work.turns

        contenders = {}
        for style, times in seconds.items():
            timing = contenders[style] = {"median": median(times), "low": min(times), "high": max(times)}
            timing["peak_gb"] = players[style].ask("peak")
            timing["ratio"] = median(a / b for a, b in zip(times, seconds[styles[0]], strict=True))
            timing["start_up"] = max(0, warm_up[style] - timing["median"] * work.turns)  # compiling, for the most part
        profile = _profile(players[styles[0]], work.turns) if device.type == "cpu" else {}
    return {"rows": work.rows, "matmul_gflops": median(rates), "profile": profile, "contenders": contenders}


def _profile(player: _Contender, turns: int) -> dict[str, float]:
    player.ask("start profile")
    for _ in range(turns):
        player.ask("turn")
    return player.ask("end profile")


@fastest_products()
def _matmul_gflops(device: torch.device, precision: str) -> float:
    """The rate of one large product, in the precision and through the library that minbert trains with."""
    rows, dtype = 32768 if device.type == "cuda" else 2048, torch.bfloat16 if precision == "bf16" else torch.float32
    x, weight, bias = (torch.rand(shape, dtype=dtype, device=device) for shape in ((rows, 768), (3072, 768), (3072,)))
    linear(x, weight, bias).sum().item()
    start = time.perf_counter()
    for _ in range(4):
        out = linear(x, weight, bias)
    out[0, 0].item()
    return 4 * 2 * rows * 768 * 3072 / (time.perf_counter() - start) / 1e9
