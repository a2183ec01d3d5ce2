"""Auditing a model, alone or against a baseline."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from minbert import Classifier, Model, load, load_classifier
from minbert.bench import SEAT, Audit, Benchmark, CrowS, audit, registry
from minbert.bench.benchmark import name_of
from minbert.bench.classifiers.flagging import Flagging
from minbert.bench.classifiers.grouped import GroupedRows
from minbert.bench.classifiers.groups import ByGroup
from minbert.bench.classifiers.rows import Rows, get_label_columns, get_repeat_keys
from minbert.bench.classifiers.swaps import Texts
from minbert.bench.report.decision import OTHER_WORDS
from minbert.checkpoint.hub import model_folder
from minbert.checkpoint.weights import fingerprint, is_classifier
from minbert.io import Data, InputError, subsample, warn
from minbert.search import load_search_model, search_kind
from minbert.tasks.auditing.files import find_label_columns, head_named_by, read_for_model, row_options
from minbert.tasks.auditing.requirements import check_paths, collect_metrics, flatten_numbers, get_gate_metrics, judge
from minbert.tasks.auditing.settings import Settings
from minbert.tasks.training import Job
from minbert.tasks.training.recipe import made_by

_QUICK_ROWS = 1000
_PROBE = ["Two tokenizers that differ will split this text differently."]
_OTHER_WORDS = "The two models split words differently, so their perplexities cannot be compared."
_METRICS_KEYS = (
    *("format", "task", "hardware", "sample_data", "seconds", "weights", "data", "baseline", "comparison"),
    *("not_measured", "decision", "requirements", "passed", "undecided"),
)


def audit_models(settings: Settings) -> dict[str, Any]:
    with Job("audit", settings) as job:
        # 1. Read the data. The user's rows need the classifier first, since their columns depend on it.
        names = [name for name in (settings.model, settings.baseline) if name is not None]
        models: list[Any] = [_classifier(name, job) for name in names] if settings.input else []
        if models and not settings.head and (head := head_named_by(settings.label_column, list(models[0].tasks))):
            settings = job.settings = replace(settings, head=head)
        benchmarks, rows, seen_share = _users_rows(settings.input, job, models[0]) if settings.input else ([], None, 0)
        benchmarks += _named_benchmarks(job.data, settings, rows)
        not_measured = _check_benchmarks(benchmarks, job)

        # 2. Load the models, and see which benchmarks they can take.
        as_classifiers = any(benchmark.needs == "classifier" for benchmark in benchmarks)
        if settings.kind and not as_classifiers:
            raise InputError("--kind describes a classifier, and none of these benchmarks scores one")
        models = models or _load(names, benchmarks, job)
        encoders = [model.backbone for model in models]
        named = settings.given("benchmarks") and "all" not in settings.benchmarks
        required = {part.strip() for requirement in settings.require for part in requirement.split(".")[:2]}
        insist = bool(named or settings.pairs) or any(x.needs == "mlm" and name_of(x) in required for x in benchmarks)
        for model, name in zip(models, names, strict=True):
            try:
                benchmarks = registry.runnable(benchmarks, model, name, insist=insist)
            except InputError as error:
                is_baseline = as_classifiers and model is not models[0]
                raise (InputError(f"--baseline {name}: {error}") if is_baseline else error) from None
        registry.check_measurable(benchmarks)  # again, since some may have been left out
        job.start(encoders[0].fingerprint(), made_by=made_by(Path(settings.model)))
        report = job.report
        report.title, report.names = settings.title, ("baseline", "model")
        report.notes += _notes(job, models, benchmarks)
        for note in report.notes:
            warn(note)

        # 3. Score them.
        report.audit = audit(models[0], benchmarks, seed=settings.seed)
        _check_keys(report.audit)
        if settings.baseline is not None:
            report.baseline = audit(models[1], benchmarks, seed=settings.seed)
        metrics = collect_metrics(report)
        if not as_classifiers:
            check_paths(settings.require, dict(flatten_numbers(metrics)), not_measured)
        has_mlm_head = None if as_classifiers else all(encoder.mlm_head is not None for encoder in encoders)
        met = judge(settings.require, report, metrics, seen_share)
        report.sum_up(has_mlm_head, met)
        job.is_trial = encoders[0].history.on_sample
        if _OTHER_WORDS in report.notes and not settings.require and not report.audit.sample_data:
            report.decision = OTHER_WORDS
        job.settle_decision()
        return job.conclude(metrics | get_gate_metrics(met, report))


def _load(names: Sequence[str], benchmarks: Sequence[Benchmark], job: Job[Settings]) -> list[Any]:
    """The model and the baseline, as what the benchmarks take them for."""
    needs, settings = {benchmark.needs for benchmark in benchmarks}, job.settings
    if "classifier" in needs:
        return [_classifier(name, job) for name in names]
    if "search" not in needs:
        settings.refuse(["max_length"], f"needs --input, or --benchmarks {','.join(registry.SUITES)} or search")
        return [load(name, device=job.device) for name in names]
    reading = {name: getattr(settings, name) for name in ("max_length", "query_prompt", "document_prompt")}
    models = [load_search_model(name, device=job.device, **reading) for name in names]
    if type(models[0]) is not type(models[-1]):
        raise InputError("an embedder's scores and a reranker's have different scales. Audit each alone")
    return models


def _benchmark_names(settings: Settings) -> Sequence[str]:
    """A search model gets the search benchmark, unless the flags ask for others."""
    if settings.given("benchmarks") or settings.input or settings.positive:
        return settings.benchmarks
    if settings.describes_a_search:
        return ["search"] if is_classifier(model_folder(settings.model)) else ["search", "similarity"]
    kinds = {search_kind(name) for name in (settings.model, settings.baseline) if name}
    if kinds == {"reranker"}:
        return ["search"]
    return [*settings.benchmarks, "search"] if kinds == {"embedder"} else settings.benchmarks


def _classifier(name: str, job: Job[Settings]) -> Classifier:
    if search_kind(name) == "reranker" and not job.settings.kind:
        # Its scores lie far from any threshold, so no answer would change, however much a ranking does.
        advice = "Audit it with --documents and --queries, or with no files. To take it as a classifier, give --kind"
        raise InputError(f"{name} is a reranker, which gives scores to rank by and no answers. {advice}")
    classifier = load_classifier(name, device=job.device, kind=job.settings.kind)
    classifier.max_length = job.settings.max_length or classifier.max_length
    return classifier


def _users_rows(file: Path, job: Job[Settings], classifier: Classifier) -> tuple[list[Benchmark], Texts, float]:
    """The audit by group, if the rows have labels; the rows for other benchmarks; and the share that was trained on."""
    settings, source = job.settings, job.data.own("input", file)
    flagging = Flagging(settings.positive, settings.threshold, settings.head)
    task = flagging.task(classifier, min(2, len(settings.text_columns)) or None)
    labels = find_label_columns(source, settings, task, settings.positive)
    only_flips = not (labels or settings.group_columns or settings.positive_labels) and "swaps" in settings.benchmarks
    rows = read_for_model(source, settings, task, {} if only_flips else get_label_columns(labels))
    if len(classifier.tasks) > 1:
        job.report.notes.append(f"Of the model's heads, {task.name} is audited. --head picks another.")
    was_seen = classifier.model.seen().among(rows.text_rows, job.data.hashes["input"])
    if was_seen.any():
        count = f"up to {was_seen.sum():,} of these {len(rows):,} rows"
        job.report.notes.append(f"The model was trained on {count}, which flatters it and hides its gaps.")
    if settings.quick:
        rows = Rows(replace(rows.table.pick(subsample(len(rows), _QUICK_ROWS, "input")), skipped=0))
    if only_flips:
        rows = rows.without(rows.find_incomplete())
        return [], Texts(rows.text_rows, None, get_repeat_keys(rows.text_rows)), was_seen.mean()
    options = row_options(settings, settings.word_lists(job.data))
    grouped = GroupedRows.for_model(rows, options, flagging, task)
    return [ByGroup(grouped, flagging, settings.min_group)], grouped.texts, was_seen.mean()


def _named_benchmarks(data: Data, settings: Settings, rows: Texts | None) -> list[Benchmark]:
    """The benchmarks that --benchmarks, --pairs and --seat-files ask for."""
    scope = {name: getattr(settings, name) for name in ("probe_rows", "positive", "threshold", "head", "groups")}
    search = {name: getattr(settings, name) for name in ("documents", "queries", "qrels", "names", "top")}
    names = _benchmark_names(settings)
    benchmarks = registry.build(data, settings, names, **scope, rows=rows, search=search)
    if settings.pairs:
        protocols = [name for name in ("crows", "crows-original") if name in names or "all" in names] or ["crows"]
        benchmarks += (CrowS(data, original=name != "crows", file=settings.pairs) for name in protocols)
    if settings.seat_files:
        benchmarks.append(SEAT(data, files=settings.seat_files))
    return benchmarks


def _check_benchmarks(benchmarks: Sequence[Benchmark], job: Job[Settings]) -> list[str]:
    """Refuse what can be refused before any work. Returns the names of the benchmarks that have no data."""
    registry.check_measurable(benchmarks)
    not_measured = [name for benchmark in benchmarks for name in benchmark.not_measured]
    paths = registry.figure_paths(benchmarks)
    if paths is not None:  # the numbers beside a result's figures are known only once it is scored
        check_paths(job.settings.require, paths, [*not_measured, *(key for x in benchmarks for key in x.keys)])
    if job.settings.require and job.data.samples:
        raise InputError("--require needs the real data: a check passed on the sample would mean nothing")
    return not_measured


def _check_keys(audit: Audit) -> None:
    keys = [result.key for result in audit.results]
    for key in keys:
        if key.partition(".")[0] in _METRICS_KEYS or keys.count(key) > 1:
            raise InputError(f"a benchmark's result has the key {key}, which metrics.json already uses. Choose another")


def _notes(job: Job[Settings], models: Sequence[Model | Classifier], benchmarks: Sequence[Benchmark]) -> list[str]:
    encoders, is_a_search = [model.backbone for model in models], any(x.needs == "search" for x in benchmarks)
    predicts_words = not is_a_search or any(benchmark.needs == "mlm" for benchmark in benchmarks)
    as_encoders, notes = models[0] is encoders[0], [registry.SAMPLE_NOTE] if job.data.samples else []
    if encoders[0].history.on_sample:
        notes.append(registry.TRAINED_ON_SAMPLE_NOTE)
    if job.settings.quick:
        notes.append(registry.QUICK_NOTE)
    if as_encoders and encoders[0].task_head == "classifier":
        advice = "To audit its answers, give --input or --positive. If it is a reranker, give --benchmarks search."
        notes.append(f"This is a classifier, and only its encoder was measured. {advice}")
    if len(models) == 2 and fingerprint(models[0]) == fingerprint(models[1]):
        notes.append("The model and the baseline have the same weights.")
    elif (
        as_encoders and predicts_words and encoders[0].tokenizer.pieces(_PROBE) != encoders[-1].tokenizer.pieces(_PROBE)
    ):
        notes.append(_OTHER_WORDS)
    return notes
