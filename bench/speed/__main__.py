"""Time minbert beside transformers, ONNX Runtime and sentence-transformers. docs/reference.md has the method."""

import importlib.metadata
import importlib.util
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import torch

from minbert import load
from minbert.bench.speed import ours, workloads
from minbert.bench.speed.ours import ABLATIONS
from minbert.bench.speed.race import race
from minbert.bench.speed.workloads import FINE_TUNING, SERVING
from minbert.fast import describe, has_bf16, keep_freed_memory, pick_device
from minbert.io import Data, InputError, warn, write_json
from minbert.io.data import SAMPLES
from minbert.tasks.cli import Options, option
from minbert.tasks.cli.failures import exit_code
from minbert.tasks.cli.flags import parse

Name = Literal[
    "polarize",
    "multitask-32",
    "multitask-8",
    "smart",
    "audit",
    "predict",
    "embed",
    "search",
    "search-tenfold",
    "ablations",
]
_PEERS = "transformers", "onnxruntime", "onnxscript", "sentence_transformers"
_TOGETHER = 4  # contenders, each of which holds a model and its optimiser


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    json: Path | None = option(None, "write the results here too", group="Flags")
    model: str = option("auto", "a hub name, a folder, or random: bert-base's shape, which needs no network. "
                        "auto is bert-base-uncased on a CPU, and random on a GPU")  # fmt: skip
    data_dir: Path | None = option(None, "the folder of public data sets; if left out, MINBERT_DATA or a download")
    device: str = option("auto", "auto, cpu, cuda, cuda:N or mps")
    workloads: tuple[Name, ...] = option(get_args(Name)[:-3], "what to time; also search, search-tenfold and ablations")
    precisions: tuple[Literal["fp32", "bf16", "int8"], ...] = option((), "if left out, all that suit the hardware")
    rounds: int = option(3, "timed passes over each workload", low=1)
    compile: bool = option(True, "compile our training steps, and time theirs both with and without")


def main(arguments: Sequence[str]) -> int:
    settings = parse(Settings, arguments, "python -m minbert.bench.speed", __doc__)
    device = pick_device(settings.device)
    source = settings.model if settings.model != "auto" else "bert-base-uncased" if device.type == "cpu" else "random"
    offline = source == "random" and not os.environ.get("MINBERT_DATA")
    data = Data(settings.data_dir or (SAMPLES if offline else None))
    peers = [name for name in _PEERS if importlib.util.find_spec(name)]
    if "transformers" not in peers:
        raise InputError(f"the speed benchmark needs its peers: pip install {' '.join(_PEERS)}")
    if missing := [name for name in _PEERS if name not in peers]:
        warn(f"the peers that need {', '.join(missing)} are left out")
    if settings.json and not settings.json.absolute().parent.is_dir():
        raise InputError(f"--json {settings.json}: no such folder")
    keep_freed_memory()  # or the large product would be slowed by fresh pages
    report: dict[str, Any] = {"hardware": describe(device), "model": source, "rounds": settings.rounds}
    report |= {name: importlib.metadata.version(name) for name in ("torch", *peers)}
    print(f"{source} on {report['hardware']}", flush=True)

    def keep(title: str, result: dict[str, Any]) -> None:
        report["sample_data"] = bool(data.samples)
        print(_table(f"{title} (SAMPLE texts)" if data.samples else title, result), flush=True)
        if settings.json:
            write_json(settings.json, report)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = workloads.random_model(folder) if source == "random" else load(source, device="cpu")
        model.save(folder)
        if model.config.model_type != "bert":  # the graph that is written for ONNX Runtime is BERT's
            peers = [peer for peer in peers if peer != "onnxruntime"]
        for key in settings.workloads:
            texts = workloads.make(key, data, model.tokenizer)
            for precision in _precisions(key, settings, device):
                for baseline, styles in _races(key, precision, settings, device, peers).items():
                    work = texts._replace(precision=precision)
                    result = race(work, styles, folder, device, settings.rounds)
                    if key in ("polarize", "multitask-32"):
                        rate = ours.flop(work, model) / result["contenders"][styles[0]]["median"] / 1e9
                        result |= {"gflops": rate, "share_of_matmul": rate / result["matmul_gflops"]}
                    report.setdefault(key, {}).setdefault(precision, {})[baseline] = result
                    keep(f"{key} in {precision}", result)
    return 0


def _precisions(name: str, settings: Settings, device: torch.device) -> list[str]:
    if name in SERVING:
        usual = ["fp32", "int8"] if name == "predict" and device.type == "cpu" else ["fp32"]
    else:
        usual = ["fp32", "bf16"] if has_bf16(device) else ["fp32"]
    if settings.precisions:
        return [precision for precision in usual if precision in settings.precisions]
    return usual[-1:] if device.type == "cuda" or name == "ablations" else usual


def _races(
    name: str, precision: str, settings: Settings, device: torch.device, peers: list[str]
) -> dict[str, list[str]]:
    """The contenders of each race. minbert comes first."""
    compiled = settings.compile and name not in SERVING
    compiled_by_default = compiled and device.type == "cpu"  # as a long run is. On a GPU, the default is eager.
    mine = "minbert" if name in SERVING or compiled_by_default else "minbert, eager"
    if name == "ablations":
        twins = list(ABLATIONS) if compiled_by_default else [f"{x}, eager" for x in ABLATIONS if "eager" not in x]
        size = _TOGETHER - 1
        return {f"plain twins {n // size + 1}": [mine, *twins[n : n + size]] for n in range(0, len(twins), size)}
    if name == "search-tenfold":  # which shows how our own time and memory grow
        return {"tuned": [mine]}
    if name in ("embed", "search"):
        return {"tuned": [mine, "sentence-transformers"]} if "sentence_transformers" in peers else {}
    if name == "smart":
        forms = "minbert, published form", "minbert, plain step"
        return {"tuned": [mine, *(mine.replace("minbert", form) for form in forms)]}
    others = [] if precision == "int8" else ["tuned", "tuned, compiled"] if compiled else ["tuned"]
    if name in FINE_TUNING and compiled:
        others.append("minbert, eager" if compiled_by_default else "minbert")
    if name == "predict" and precision != "int8":
        others.append("tuned, batch 8")
    if name == "predict" and device.type == "cpu" and {"onnxruntime", "onnxscript"} <= set(peers):
        others += "ONNX Runtime", "ONNX Runtime, our export"
    return {"tuned": [mine, *others]}


def _table(title: str, result: dict[str, Any]) -> str:
    rows = f" for {result['rows']} rows" if "rows" in result else ""
    lines = [f"{title}: seconds{rows}, as median (fastest to slowest round)"]
    for style, timing in result["contenders"].items():
        line = "{median:8.3f} ({low:.3f} to {high:.3f})  {ratio:5.2f} × minbert's time  {peak_gb:5.2f} GB".format(
            **timing
        )
        lines.append(
            f"  {style:40}{line}" + (f"  {timing['start_up']:.0f} s to start" if timing.get("start_up", 0) > 3 else "")
        )
    if result.get("profile"):
        lines.append("  minbert's time: " + ", ".join(f"{kind} {x:.0%}" for kind, x in result["profile"].items()))
    if "gflops" in result:
        share = "{gflops:.0f} GFLOP/s: {share_of_matmul:.0%} of a large matrix product's {matmul_gflops:.0f}"
        lines.append("  " + share.format(**result))
    return "\n".join(lines)


if __name__ == "__main__":
    sys.exit(exit_code(lambda: main(sys.argv[1:])))
