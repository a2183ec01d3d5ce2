"""Set methods side by side: run each with several seeds, or read finished runs, and write one table."""

import os
from dataclasses import replace
from typing import Any

from minbert.bench import Audit, registry
from minbert.bench.comparison import Comparison
from minbert.bench.report.comparison import fill_in, write_tables
from minbert.bench.report.decision import Decision
from minbert.bench.report.summary import without_data
from minbert.bench.report.words import listed
from minbert.io import InputError, read_settings
from minbert.tasks.comparing.finished import Rows, rows_of
from minbert.tasks.comparing.running import run_methods
from minbert.tasks.comparing.settings import Settings
from minbert.tasks.training import Job, read_config
from minbert.tasks.training.folder import is_run

__all__ = ["Settings", "run"]
_ON_SAMPLE = "A model was trained on a small model-written SAMPLE, and is of no use."
_OTHER_STARTS = "The runs start from different models. Perplexity, facts and associations need one tokenizer for all."


def run(settings: Settings) -> dict[str, Any]:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("compare works in one process. Under torchrun, make each run with debias, and give --runs")
    with Job("compare", replace(settings, resume=True) if _goes_on(settings) else settings) as job:
        rows = rows_of(settings.runs) if settings.runs else run_methods(job)
        audits = {name: list(map(Audit.load, folders)) for name, folders in rows.items()}
        comparison = Comparison(audits, settings.against, settings.figures)
        if settings.runs:
            job.data.paths |= {folder / "config.json" for folders in rows.values() for folder in folders}
            job.begin({})  # which now refuses to overwrite any of those

        report = job.report
        report.title = f"{listed(list(rows), 8)}, side by side" + ("" if settings.runs else f" on {settings.model}")
        report.notes += [registry.SAMPLE_NOTE] if comparison.sample_data else []
        report.notes += filter(None, [*_cautions(rows), without_data(audits[comparison.against][0])])
        fill_in(report, comparison)
        job.is_trial = _ON_SAMPLE in report.notes
        if _OTHER_STARTS in report.notes:
            report.decision = Decision(
                "undecided", "the runs start from different models, whose harm checks may not compare"
            )
        write_tables(comparison, job.folder)
        here = job.folder.resolve()
        runs = {name: [os.path.relpath(folder.resolve(), here) for folder in rows[name]] for name in rows}
        return job.conclude(comparison.metrics() | {"runs": runs}, sample_data=comparison.sample_data)


def _goes_on(settings: Settings) -> bool:
    """A comparison in --out is taken up again unasked, since that loses nothing."""
    if settings.runs or settings.overwrite or not (settings.out and is_run(settings.out)):
        return False
    config = read_config(settings.out)
    return config["task"] == "compare" and not config["settings"].get("runs")


def _cautions(rows: Rows) -> list[str]:
    configs = [read_config(folder) for folders in rows.values() for folder in folders]
    metrics = [read_settings(folder / "metrics.json") for folders in rows.values() for folder in folders]
    notes = []
    if any(config["settings"].get("quick") for config in configs):
        notes.append(registry.QUICK_NOTE)
    if any(of_run.get("trained_on_sample") for of_run in metrics):
        notes.append(_ON_SAMPLE)
    scored = {name for of_run in metrics for name in of_run.get("after", of_run)}
    if len({config.get("weights") for config in configs}) > 1 and scored & {"perplexity", "facts", "associations"}:
        notes.append(_OTHER_STARTS)
    return notes
