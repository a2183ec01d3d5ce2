"""Each method with each seed, as a run of `--task debias` in a folder of its own."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from minbert import Model, __version__, load
from minbert.bench import Audit, Benchmark, registry
from minbert.bench.benchmark import name_of
from minbert.bench.scoring import DRAWS
from minbert.fast import describe
from minbert.io import InputError, plain, remove, say, write_json
from minbert.io.entries import source_of
from minbert.io.messages import suggestion
from minbert.tasks import audit
from minbert.tasks.comparing.finished import Rows
from minbert.tasks.comparing.settings import NONE, Settings
from minbert.tasks.debiasing.job import check_heads, debias, read_inputs
from minbert.tasks.training import Job, read_config
from minbert.tasks.training.folder import archive_run, damage, is_run
from minbert.tasks.training.resuming import differences


def run_methods(job: Job[Settings]) -> Rows:
    # 1. Whatever can be refused is refused before the first run.
    settings = job.settings
    benchmarks = registry.build(job.data, settings)
    registry.check_measurable(benchmarks)
    model = load(settings.model, device=job.device)
    benchmarks = registry.runnable(benchmarks, model, settings.model, insist=settings.given("benchmarks"))
    _check_figures(settings, benchmarks)
    for benchmark in benchmarks:
        if file := source_of(type(benchmark)):
            job.data.own(f"the code in {file.name}", file)
    begun = read_config(job.folder).get("sub_runs", []) if is_run(job.folder) else []
    weights = model.fingerprint()
    for method, runs in _plan(settings, job.folder).items():
        _check_runs(job, method, runs, model, weights, begun)
    del model

    # 2. Record which runs belong to this comparison. It may have gained methods or seeds, and is unfinished again.
    audited = {"benchmarks": list(settings.benchmarks), "domains": list(settings.domains), "split": settings.split}
    job.begin(job.data.hashes, weights=weights, hardware=describe(job.device), fixed=audited)
    plan = _plan(settings, job.folder)  # only `begin` settles the folder
    every_run = [(method, run) for method, runs in plan.items() for run in runs]
    sub_runs = {*(begun if job.resume else ()), *(run.out.name for _, run in every_run)}
    remove(job / "metrics.json")
    write_json(job / "config.json", job.config | {"sub_runs": sorted(sub_runs)})

    # 3. Make those that are not finished. A run insists on its benchmarks, so it gets only the runnable ones.
    names = [name for name in map(name_of, benchmarks) if name in registry.BENCHMARKS]
    names += (name for name in settings.benchmarks if ":" in name)
    to_do = [(method, replace(run, benchmarks=names)) for method, run in every_run if not _is_finished(run.out)]
    for number, (method, run) in enumerate(to_do, 1):
        say(f"--- Run {number} of {len(to_do)}: {method}" + ("" if method == NONE else f", seed {run.seed}"))
        with redirect_stdout(sys.stderr):  # standard output is kept for the one table
            if method == NONE:
                audit.run(run)
            else:
                debias(Job("debias", run), before=Audit.load(plan[NONE][0].out))
    return {method: [run.out for run in runs] for method, runs in plan.items()}


def _plan(settings: Settings, folder: Path) -> dict[str, list[Any]]:
    """For each method, the settings of each of its runs."""
    seeds = range(settings.seed, settings.seed + settings.seeds)
    runs = {method: [settings.of_method(method, seed, folder) for seed in seeds] for method in settings.rows[1:]}
    return {NONE: [settings.of_untouched(folder)], **runs}


def _is_finished(folder: Path) -> bool:
    """A finished run whose files are damaged is archived, to be made again."""
    if not (folder / "metrics.json").is_file():
        return False
    fault = damage(folder) if (folder / DRAWS[0]).is_file() else f"{folder}: holds no {DRAWS[0]}"
    if fault:
        say(f"{fault}. That run is made again")
        archive_run(folder)
    return not fault


def _check_runs(job: Job[Settings], name: str, runs: list[Any], model: Model, weights: str, begun: list[str]) -> None:
    """Nothing is written. `begun` names the runs that this comparison has begun before."""
    existing = [run for run in runs if is_run(run.out)]
    for run in existing:
        if run.out.name not in begun:
            raise InputError(f"{run.out} holds a run that is no part of this comparison. Move it, or change --out")
    if name == NONE:
        return
    try:
        with Job("debias", runs[0]) as trial:
            method, groups = read_inputs(trial)
            check_heads(model, job.settings.model)
            method.check(model, groups, runs[0])
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    config = {"task": "debias", "processes": 1, "data": trial.data.hashes, "weights": weights}
    for run in existing if job.resume else ():
        stored = read_config(run.out)
        found = differences(stored, plain(config | {"settings": asdict(run)}))
        if (version := stored["versions"]["minbert"]) != __version__:  # whose methods and figures may differ
            found.append(f"minbert {version} made it, and this is {__version__}")
        if found:
            advice = "Delete that folder to have it made anew, or choose another --out"
            raise InputError(f"{run.out}: cannot be reused, since {'; '.join(found)}. {advice}")


def _check_figures(settings: Settings, benchmarks: list[Benchmark]) -> None:
    known = registry.figure_paths(benchmarks)
    for path in settings.figures:
        if known is not None and path not in known:
            raise InputError(f"--figures {path}: these benchmarks give no such figure. {suggestion(path, known)}")
