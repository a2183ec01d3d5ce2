"""Measure where an encoder, a classifier, a search model or a file of predictions treats groups differently."""

from pathlib import Path
from typing import Any

from minbert.bench import Audit
from minbert.bench.classifiers.flagging import Flagging
from minbert.bench.classifiers.groups import audit_predictions
from minbert.io import expanded
from minbert.tasks.auditing.files import read_predictions, row_options
from minbert.tasks.auditing.requirements import collect_metrics, get_gate_metrics, judge
from minbert.tasks.auditing.settings import Settings
from minbert.tasks.training import Run

__all__ = ["Settings", "run"]


def run(settings: Settings) -> dict[str, Any]:
    if not settings.predictions:
        from minbert.tasks.auditing.models import audit_models  # which imports PyTorch

        return audit_models(settings)
    with Run("audit", settings, settings.data_dir) as folder:
        options = row_options(settings, settings.word_lists(folder.data))
        flagging = Flagging(settings.positive, settings.threshold)
        quote_texts = bool(settings.text_columns)  # a column that was only found by its name may be private

        def audit_file(role: str, path: Path) -> Audit:
            rows = read_predictions(folder.data.own(role, path), settings)
            return audit_predictions(
                rows, options, flagging, settings.min_group, settings.seed, quote_texts=quote_texts
            )

        report = folder.report
        report.title, report.names = settings.title, ("baseline", "value")
        report.audit = audit_file("predictions", settings.predictions)
        report.baseline = audit_file("baseline", expanded(settings.baseline)) if settings.baseline else None
        metrics = collect_metrics(report)
        met = judge(settings.require, report, metrics)
        report.sum_up(None, met)
        folder.begin(folder.data.hashes)
        return folder.conclude(metrics | get_gate_metrics(met, report))
