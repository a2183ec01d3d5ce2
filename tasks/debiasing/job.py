"""The debias job: an encoder and groups give an encoder, which is audited before and after."""

import shlex
from dataclasses import replace
from typing import Any

from minbert import Classifier, Model, Swap, load
from minbert.bench import Audit, audit, registry
from minbert.bench.encoders.completions import completions_table
from minbert.bench.encoders.drift import Drift
from minbert.bench.report.sections import Section
from minbert.bench.scoring import audit_both
from minbert.checkpoint.heads import is_reranker
from minbert.groups.swap import GROUPS, Groups, read_groups
from minbert.io import Data, InputError, is_main_process
from minbert.io.entries import source_of
from minbert.tasks.cli.by_method import check_fits
from minbert.tasks.debiasing.method import DebiasSettings, Method
from minbert.tasks.debiasing.registry import method_named
from minbert.tasks.training import Job


def debias(job: Job[Any], before: Audit | None = None) -> dict[str, Any]:
    """`before` is the audit of the untouched model, if there is one already."""
    with job:
        # 1. Read and check everything.
        settings, data, report = job.settings, job.data, job.report
        method, groups = read_inputs(job)
        trained_on, on_sample = dict(data.hashes), bool(data.samples)
        benchmarks = registry.build(data, settings) if settings.eval else []
        if settings.eval and not benchmarks:
            raise InputError(registry.NOTHING)
        model = job.starting_model(load)
        check_heads(model, settings.model)
        method.check(model, groups, settings)
        benchmarks = registry.runnable(benchmarks, model, settings.model, insist=settings.given("benchmarks"))
        if metrics := job.start(model.fingerprint(), trained_on, steps=method.facts.get("steps")):
            return metrics  # the run was complete already

        # 2. Apply the method, and save its model.
        model = method.apply(model, groups, settings)
        if not is_main_process():
            return {}
        job.keep(model)
        job.chart_losses()
        report.title = f"{settings.model}, before and after debiasing"
        report.notes += [registry.TRAINED_ON_SAMPLE_NOTE] if on_sample else []
        report.notes += [registry.SAMPLE_NOTE] if data.samples - trained_on.keys() else []
        metrics = method.facts | {"trained_on_sample": on_sample}

        # 3. Audit. The bootstrap does not follow --seed, so that runs with any seeds are paired.
        if benchmarks:
            start = job.starting_model(load)
            before, after = (before, audit(model, benchmarks)) if before else audit_both(start, model, benchmarks)
            after = replace(after, results=after.results + Drift(start).score(model))
            report.baseline, report.audit = before, after
            report.sum_up(model.mlm_head is not None)
            if model.mlm_head is not None:
                report.lead.append(Section(tables=[completions_table({"before": start, "after": model}, groups)]))
            more = method.measure({"before": start, "after": model}, settings)
            metrics["before"] = before.metrics() | more.get("before", {})
            metrics["after"] = after.metrics() | more.get("after", {})
        return job.conclude(metrics)


def read_inputs(job: Job[Any]) -> tuple[Method, Groups]:
    """After this, `job.data` has the hash of all that the result depends on, the model aside."""
    settings = job.settings
    method_class = method_named(settings.method)
    check_fits(settings, method_class.Settings)
    if not method_class.trains:
        settings.warn_that_nothing_trains(settings.method)
    if file := source_of(method_class):
        job.data.own("the method's code", file)
    return method_class(job, settings), _groups(job.data, settings)


def check_heads(model: Model | Classifier, name: str) -> None:
    """A head that was trained for a task would be lost, or would read states that it was not trained on."""
    if isinstance(model, Classifier) or model.task_head == "classifier":
        folder = model.backbone.folder
        files = (
            "--documents DOCUMENTS.csv --queries QUERIES.csv"
            if folder and is_reranker(folder)
            else "--train YOUR_ROWS.csv"
        )
        command = f"python train.py --task fair --model {shlex.quote(name)} {files}"
        raise InputError(
            f"{name} is a classifier or a cross-encoder, and debiasing its encoder would lose its head. To make its "
            f"answers fairer and keep the head, run: {command}"
        )
    if model.task_head:
        raise InputError(
            f"{name} has a head for a task such as tagging or question answering, which debiasing would lose. Debias "
            "the encoder that it was made from, with --task polarize --model ENCODER, and fine-tune that"
        )


def _groups(data: Data, settings: DebiasSettings) -> Groups:
    words = settings.swap_words and data.own("swap_words", settings.swap_words)
    if not settings.groups:
        return {"custom" if words else "gender": Swap(words, gender=settings.gender_words)}
    for name in GROUPS.keys() & settings.groups:
        data.own(f"groups:{name}", GROUPS[name])  # by its hash, a run resumes only with the words that it began with
    return read_groups(data, settings.groups) | ({"custom": Swap(words, gender=False)} if words else {})
