"""What a classifier's run shows beside its scores: the predictions, their confusion matrices, and the epochs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from minbert import Model
from minbert.bench import Audit, Report
from minbert.bench.classifiers.answers import Answers, Cache, tokenize_rows
from minbert.bench.classifiers.dev import DevScores, agreement
from minbert.bench.classifiers.examples import Pairs
from minbert.bench.report.charts import Chart, series_chart
from minbert.bench.report.table import ReportTable
from minbert.bench.report.words import percent
from minbert.checkpoint.weights import read_tensors, write_tensors
from minbert.classifier import Classifier, Task, as_predictions
from minbert.io import InputError, atomic, warn, write_csv
from minbert.tasks.finetuning.datasets import Dataset, Split
from minbert.tasks.serving.outputs import cells_of, header_of
from minbert.tasks.training import Job

_OUTPUTS = "dev-outputs.safetensors"
_LISTED = 20
_SAMPLE_NOTE = "This run used a small model-written SAMPLE in place of the public data. Its figures mean nothing."
_COLLAPSE_NOTE = (
    "Warning: the fairness score was won by collapse. {commonest_prediction:.0%} of the paired sentences get the same "
    "prediction, or accuracy is no better than always giving the commonest label. A constant classifier scores 1."
)


def write_predictions(
    job: Job[Any], classifier: Classifier, datasets: Sequence[Dataset], dev: DevScores, audit: Audit | None
) -> None:
    """Write the predictions for the test rows, and for the dev rows if they were scored.

    The report gets their tables.
    """
    report = job.report
    report.notes += [_SAMPLE_NOTE] if job.data.samples else []
    for dataset in datasets:
        if job.saves and dataset.test and (audit or not dataset.public):
            outputs = classifier.logits(*dataset.test.texts, task=dataset.task.name)
            _write(job, "test", dataset.task, dataset.test, outputs)
    if not audit:
        return
    facts = audit.results[0].facts
    report.notes += [_COLLAPSE_NOTE.format(**facts)] if facts.get("collapsed") else []
    if not job.saves:
        return
    for dataset, labelled in zip(datasets, dev.sets, strict=True):
        _write(job, "dev", dataset.task, dataset.dev, dev.answers(classifier, labelled).outputs)
    for name, counts in facts["confusion"].items():
        task = classifier.tasks[name]
        columns = ["rightly absent", "wrongly given", "missed", "found"] if task.multi_label else None
        report.tables += confusion_table(f"Confusion matrix of {name}", task.labels, counts, columns)
    if dev.pairs:
        report.tables += _disagreeing_pairs(job, dev.pairs, dev.answers(classifier, dev.pairs))
    with atomic(job / _OUTPUTS) as partial:
        write_tensors(partial, dev.cache.saved)


def get_max_length(model: Model | Classifier) -> int:
    """The token count at which the model truncates a text."""
    limit = model.backbone.tokenizer.max_length
    return min((model if isinstance(model, Classifier) else model.pooling).max_length or limit, limit)


def report_truncation(report: Report, classifier: Classifier, *sets: Any) -> int:
    """Note the length and the share of texts that exceed it, for the report and the card. Returns their count.

    Each of `sets` has a `task` and its `rows`.
    """
    inputs = (example for each in sets if each.rows for example in tokenize_rows(classifier, each.task, each.rows))
    truncated = [tokens.truncated for example in inputs for tokens in example]
    if count := sum(truncated):
        cause = f"{percent(count / len(truncated))} of the {len(truncated):,} texts are longer, and were truncated"
        report.notes.append(f"The model reads {get_max_length(classifier)} tokens (--max-length): {cause}.")
    return count


def stored_cache(run: Path) -> Cache:
    """The outputs that an earlier run has computed. They only save time, so a damaged file is passed over."""
    try:
        return Cache(read_tensors(run / _OUTPUTS) if (run / _OUTPUTS).exists() else None)
    except InputError:
        warn(f"{run / _OUTPUTS} is damaged, so the dev rows are scored anew")
        return Cache()


def confusion_table(
    title: str, labels: Sequence[str], counts: Sequence[Sequence[int]], columns: Sequence[str] | None = None
) -> list[ReportTable]:
    """A list that holds the confusion matrix as a table. It is empty if there are too many labels to read one."""
    header = ["label", *columns] if columns else ["true \\ predicted", *labels]
    rows = [[label, *map(str, row)] for label, row in zip(labels, counts, strict=True)]
    return [ReportTable(title, header, rows)] if len(rows) <= _LISTED else []


def kept_epochs(log: Sequence[Mapping[str, Any]]) -> list[dict[str, int]]:
    return [line["kept_epoch"] for line in log if "kept_epoch" in line]


def epoch_charts(log: Sequence[Mapping[str, Any]]) -> list[Chart]:
    series: dict[str, list[tuple[float, float]]] = {}
    for line in log:
        for step, scores in (line["step"] - 1, line.get("dev_before", {})), (line["step"], line.get("dev", {})):
            for name, score in scores.items():
                if name != "drop" and not name.endswith(("_spearman", "_macro_f1", "_gap")):
                    series.setdefault(name, []).append((step, score))
    charts = [series_chart("Dev scores after each epoch", "step", "", series)] if series else []
    if {"fairness", "overall"} <= series.keys():
        path = [
            (fairness, score) for (_, fairness), (_, score) in zip(series["fairness"], series["overall"], strict=True)
        ]
        note = "0 is the model before tuning. The score is the accuracy, or with several tasks the overall score."
        title = "Accuracy against fairness"
        charts.append(series_chart(title, "fairness", "score", {"epochs": path}, "numbered", note=note))
    return charts


def _write(job: Job[Any], name: str, task: Task, split: Split, outputs: torch.Tensor) -> None:
    columns: dict[str, Any] = {"id": split.ids, **{f"text{n}": texts for n, texts in enumerate(split.texts, 1)}}
    if split.targets:
        columns["label"] = _true_labels(task, split.targets)
    predictions = map(cells_of, as_predictions(task, outputs))
    rows = ([*cells, *prediction] for *cells, prediction in zip(*columns.values(), predictions, strict=True))
    write_csv(job / "predictions" / f"{task.name}-{name}.csv", [*columns, *header_of(task)], rows)


def _true_labels(task: Task, targets: list[Any]) -> list[Any]:
    if task.regression:
        return [round(value, 6) for value in task.values(torch.tensor(targets, dtype=torch.float64)[:, None]).tolist()]
    if task.multi_label:
        return ["|".join(label for label, mark in zip(task.labels, row, strict=True) if mark >= 0.5) for row in targets]
    return [task.labels[int(target)] for target in targets]


def _disagreeing_pairs(job: Job[Any], pairs: Pairs, answers: Answers) -> list[ReportTable]:
    agree, distance, _ = agreement(answers)
    texts = [" | ".join(row) for row in pairs.rows]
    labels = [prediction.label for prediction in as_predictions(pairs.task, answers.outputs)]
    widest_first = sorted((n for n in range(len(pairs)) if not agree[n]), key=lambda n: -distance[n])
    rows = [
        (texts[2 * n], labels[2 * n], texts[2 * n + 1], labels[2 * n + 1], distance[n].item()) for n in widest_first
    ]
    header = "sentence", "prediction", "swapped sentence", "its prediction", "gap"
    write_csv(job / "predictions" / "disagreeing-pairs.csv", header, rows)
    shown = [[f"{cell:.2f}" if isinstance(cell, float) else cell for cell in row] for row in rows[:_LISTED]]
    return (
        [ReportTable(f"Pairs that disagree: the widest of {len(rows):,}", header, shown, offensive=True)]
        if rows
        else []
    )
