"""The fix job: read and split the rows, try each method, choose, and score before and after."""

import copy
import math
from dataclasses import replace
from typing import Any

from minbert.bench import Audit, audit
from minbert.bench.report.decision import ON_A_TRIAL, UNSCORED, Decision, Goal, decide
from minbert.checkpoint.weights import fingerprint
from minbert.io import InputError, is_main_process
from minbert.tasks.cli.by_method import check_fits
from minbert.tasks.finetuning.predictions import epoch_charts, get_max_length, kept_epochs
from minbert.tasks.fixing import report
from minbert.tasks.fixing.candidates import try_methods
from minbert.tasks.fixing.fix import Fix, HeadFix
from minbert.tasks.fixing.progress import Progress
from minbert.tasks.fixing.registry import fixes_named, settings_of
from minbert.tasks.fixing.scorer import Scorer, Trial
from minbert.tasks.fixing.scorers import earlier
from minbert.tasks.fixing.scorers.groups import GroupScorer
from minbert.tasks.fixing.scorers.pairs import PairScorer
from minbert.tasks.fixing.scorers.search import SearchScorer
from minbert.tasks.training import Job, read_config
from minbert.tasks.training.folder import is_run

_FOLDERS = {"use": "model", "undecided": "candidate", "do not use": None}  # where the run leaves the new weights


def fix(job: Job[Any]) -> dict[str, Any]:
    with job:
        # 1. Read and check everything.
        settings = job.settings
        check_fits(settings, settings_of(settings.method))
        methods = fixes_named(settings.method)
        scorer = _scorer(job, methods)
        settings, model, fixes = scorer.settings, scorer.model, _suitable(methods, scorer)
        _record_max_length(job, model)
        if metrics := job.start(fingerprint(model), **scorer.record):
            return metrics  # the run was complete already

        # 2. Try each method, and choose.
        progress = Progress(job)
        scorer.prepare(progress)
        start = copy.deepcopy(model)
        kept = try_methods(scorer, fixes, progress) if fixes else None
        if not is_main_process():
            return {}
        progress.join_logs()

        # 3. Score. The bootstrap does not follow --seed, so that runs with any seeds are paired.
        if progress.answers and (not kept or kept.cross_fitted):
            old, new = scorer.cross_fitting.audits(progress.answers)
            before: Audit | None = replace(old, weights=fingerprint(start))
            after = replace(new, weights=fingerprint(model)) if kept else None
        else:
            before = _audit(start, scorer) if settings.eval and fixes else None
            after = _audit(model, scorer) if settings.eval and (kept or not fixes) else None
        decision = _decision(scorer, progress, kept, before, after) if fixes else None  # `none` claims no gain

        # 4. Save and report.
        if folder := _FOLDERS[decision.state] if decision else "model":
            scorer.record_training(kept)
            job.keep(model, folder)
        job.report.charts += epoch_charts(job.chart_losses())
        metrics = {"method": settings.method, "gap": settings.gap, "max_drop": settings.max_drop}
        metrics |= {"steps": len(progress.log), "kept_epochs": kept_epochs(progress.log)}
        metrics |= report.fill_in(job.report, scorer, progress.trials, kept, before, after, decision)
        metrics = job.conclude(metrics | scorer.write_up(model, kept, before, after))
        progress.close()
        return metrics


def _scorer(job: Job[Any], methods: dict[str, type[Fix]]) -> Scorer:
    if job.settings.gap == "search":
        return SearchScorer(job)
    job.settings = earlier.with_the_named_head(job)
    return PairScorer(job, list(methods.values())) if job.settings.gap == "pairs" else GroupScorer(job)


def _record_max_length(job: Job[Any], model: Any) -> None:
    """A model keeps its own length unless --max-length is given, and config.json must have the one that is used."""
    stored = read_config(job.folder)["settings"] if job.resume and is_run(job.folder) else {}
    if stored.get("max_length") != job.settings.max_length:  # earlier releases stored the flag's unused default
        job.settings = replace(job.settings, max_length=get_max_length(model))


def _suitable(methods: dict[str, type[Fix]], scorer: Scorer) -> dict[str, Fix]:
    """The methods, ready to apply. Where there are several, one that does not suit the data is passed over."""
    fixes, settings = {}, scorer.settings
    for name, method in methods.items():
        fix = method(scorer.job, settings, scorer)
        try:
            fix.check(scorer.model, scorer.groups, settings)
            fixes[name] = fix
        except InputError as error:
            if not fixes and name == list(methods)[-1]:
                raise
            scorer.job.report.notes.append(f"Not tried: {error}.")
    if all(isinstance(fix, HeadFix) for fix in fixes.values()) and scorer.job.starts_from_a_classifier:
        settings.warn_that_nothing_trains(settings.method, "epochs", "sampling", "head_lr", "head_dropout")
    return fixes


def _audit(model: Any, scorer: Scorer) -> Audit:
    return replace(audit(model, scorer.to_score_on), weights=fingerprint(model))


def _decision(
    scorer: Scorer, progress: Progress, kept: Trial | None, before: Audit | None, after: Audit | None
) -> Decision:
    settings, epochs = scorer.settings, kept_epochs(progress.log)
    if not kept:
        return Decision("do not use", report.why_nothing_was_kept(progress.trials, scorer))
    if not (before and after):
        return UNSCORED
    if epochs == [{"model": 0}]:
        return Decision("do not use", f"every epoch cost more accuracy than --max-drop {settings.max_drop:g} allows")

    choices = (len(progress.trials) - 1) * (settings.epochs if epochs else 1) if scorer.chooses_on_scoring_rows else 1
    if progress.answers and settings.method == "auto":  # the cross-fitted rows decided whether more was tried
        choices = 2
    has_collapsed = scorer.collapsed(after, before) and not scorer.collapsed(before, before)
    lost_use = scorer.collapse_in_words if has_collapsed else ""
    old, new = before.figures, after.figures
    accuracies = [path for path in scorer.accuracies(after) if math.isfinite(old[path].value - new[path].value)]
    decision = decide(after, before, goal=Goal(scorer.gaps(after), accuracies, settings.max_drop, choices, lost_use))
    # A model that was ever trained on the sample is not recommended. A trial on the sample itself may go on.
    descends_from_a_trial = scorer.model.backbone.history.on_sample and not scorer.job.data.samples
    return ON_A_TRIAL if decision.state == "use" and descends_from_a_trial else decision
