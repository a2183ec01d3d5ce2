"""What runs in a contender's own process."""

import importlib
import itertools
import math
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from minbert.bench.speed.workloads import FINE_TUNING, Workload

_KINDS = {
    "AdamW": "AdamW",
    "attention": "::bmm|::_softmax|attention",
    "products": "::(add)?mm$|::product|_linear_pointwise|qlinear_point",
}


def play(work: Workload, folder: Path, device: torch.device, style: str, wait: Callable[[], None]) -> None:
    """Take turns until `wait`, which is called before each of them, raises an exception."""
    module = ".ours" if style.startswith("minbert") else ".runtime" if style.startswith("ONNX") else ".theirs"
    side = importlib.import_module(module, __package__)
    torch.manual_seed(0)
    if module == ".ours" and work.name in FINE_TUNING:
        side.fine_tune(work, folder, device, style, wait)
        return
    take_turn = side.contender(work, folder, device, style)
    for turn in itertools.cycle(range(work.turns)):
        wait()
        take_turn(turn)


def serve(pipe: Connection, work: Workload, folder: Path, device: torch.device, style: str) -> None:
    """Answer the race's requests. The answer to "turn" is how many seconds that turn took."""
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
    requests: dict[str, Callable[[], object]] = {
        "peak": lambda: _peak_gb(device),
        "start profile": profiler.start,
        "end profile": lambda: _shares(profiler),
        "stop": sys.exit,
    }
    start = time.perf_counter()

    def wait() -> None:
        nonlocal start
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        pipe.send(time.perf_counter() - start)
        for request in iter(pipe.recv, "turn"):
            pipe.send(requests[request]())
        start = time.perf_counter()

    play(work, folder, device, style, wait)


def _peak_gb(device: torch.device) -> float:
    """The peak memory of the tensors on a GPU, or else of the whole process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    with suppress(OSError, IndexError):  # getrusage would count the parent's memory too
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    return math.nan


def _shares(profiler: torch.profiler.profile) -> dict[str, float]:
    """Each kind of work's share of the CPU's time. A compiled kernel fuses many small operations."""
    profiler.stop()
    times = dict.fromkeys(("products", "AdamW", "attention", "the rest"), 0.0)
    for event in profiler.events() or ():
        names, caller = [], event
        while caller:
            names.append(caller.name)
            caller = caller.cpu_parent
        kinds = (kind for kind, pattern in _KINDS.items() if any(re.search(pattern, name) for name in names))
        times[next(kinds, "the rest")] += event.self_cpu_time_total
    return {kind: spent / sum(times.values()) for kind, spent in times.items()}
