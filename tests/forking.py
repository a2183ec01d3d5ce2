"""The command line in a process of its own, forked from one that has done the slow imports already."""

import contextlib
import multiprocessing
import os
import pkgutil
import signal
import socket
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

_ROOT = Path(__file__).parent.parent
_PRELOADED = [
    *("torch._dynamo", "torch.distributed.nn", "scipy.stats", "transformers.models.bert.modeling_bert"),
    *(f"minbert.tasks.{task}" for task in ("polarize", "multitask", "fair", "triplets")),
]


def context(*_):
    """In place of multiprocessing.get_context."""
    if sys.platform == "win32":
        return multiprocessing.get_context("spawn")
    forkserver.set_forkserver_preload(_PRELOADED)
    with contextlib.chdir(_ROOT):  # where the server finds minbert
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def fork(*arguments, env=None, kill_at=None):
    """Returns a function that waits, and gives the exit code and all that was printed.

    With `kill_at=("module:Class.method", n)`, the process gets SIGKILL at the end of the nth call of that.
    """
    with tempfile.NamedTemporaryFile(dir=".", delete=False) as output:
        settings = output.name, list(map(str, arguments)), os.environ | (env or {}), kill_at
    (process := context().Process(target=_child, args=settings, daemon=True)).start()
    return lambda: (process.join(200) or process.exitcode, Path(output.name).read_text())


def in_two_processes(folder, *arguments):
    """As torchrun starts them. Returns the run's folder, having checked that only the first reports and writes."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        environment = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(listener.getsockname()[1]), "WORLD_SIZE": "2"}
    processes = [fork(*arguments, "--out", folder / f"rank{rank}", env=environment | {"RANK": rank}) for rank in "01"]
    (first, printed), (second, silent) = (wait() for wait in processes)
    assert first in ((0, 4) if "fair" in arguments else (0,)) and second == 0, printed + silent
    assert not (folder / "rank1").exists() and "Brackets" in printed and "Brackets" not in silent
    return folder / "rank0"


def _child(output, arguments, environment, kill_at):
    from minbert.bench.report import charts
    from minbert.train import main

    os.environ.clear()
    os.environ.update(environment)
    sys.stdout = sys.stderr = open(output, "w", buffering=1)  # noqa: SIM115
    charts._svg = lambda *_, **__: ""
    if kill_at:
        (place, count), calls = kill_at, []
        original = pkgutil.resolve_name(place)

        def dying(*arguments, **keywords):
            calls.append(1)
            result = None if place.endswith("Run.finish") else original(*arguments, **keywords)  # before the last file
            if len(calls) == count:
                if place == "torch:save":  # in the middle of the file
                    arguments[1].truncate(1000)
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        mock.patch(place.replace(":", "."), dying).start()
    sys.exit(main(arguments))
