"""What a fix did, in sentences, a table and a chart."""

from collections.abc import Sequence
from typing import Any

from minbert.bench import Audit
from minbert.bench.report.changes import change_at, changes
from minbert.bench.report.charts import Chart, series_chart
from minbert.bench.report.decision import ROUNDING, Decision, within_floor
from minbert.bench.report.page import Report
from minbert.bench.report.sections import Section
from minbert.bench.report.shown import BROKEN
from minbert.bench.report.summary import MOST_FINDINGS, summary
from minbert.bench.report.table import ReportTable
from minbert.bench.report.words import percent
from minbert.tasks.fixing.choice import objection, start_of
from minbert.tasks.fixing.scorer import Scorer, Trial

_NAMES = {"use": "after", "undecided": "candidate", "do not use": "withheld"}  # of the new model, by the decision


def fill_in(
    report: Report,
    scorer: Scorer,
    trials: Sequence[Trial],
    kept: Trial | None,
    before: Audit | None,
    after: Audit | None,
    decision: Decision | None,
) -> dict[str, Any]:
    """Returns the same for metrics.json. There is no `decision` if the model was only scored."""
    metrics: dict[str, Any] = {name: audit.metrics() for name, audit in (("before", before), ("after", after)) if audit}
    report.title = f"{scorer.title}, before and after a fix" if decision else scorer.title
    report.audit, report.names = after or before, ("", "before" if decision else "score")
    if not decision:
        if report.audit:
            report.sum_up(None)
        return metrics

    tried = _tried(trials, kept, scorer)
    metrics |= {"passed": decision.state == "use", "undecided": decision.state == "undecided"}
    metrics |= {"tried": tried, "kept": kept and {"method": kept.method, "strength": kept.strength}}
    report.decision = _with_advice(decision)
    if decision.state == "undecided" and scorer.job.saves:
        report.notes.append("The new weights are in candidate/.")
    if len(trials) > 2:
        report.lead.append(Section(charts=[_tried_chart(trials, scorer)]))
        report.tables.append(_tried_table(tried, scorer))
    if kept and before and after:
        report.baseline, report.names = before, ("before", _NAMES[decision.state])
        report.summary += _findings(scorer, before, after)
        if len(trials) > 2:
            count = sum(trial.strength > 0 for trial in trials)
            report.summary.append(f"The best of {count} candidates was {kept.method}, at strength {kept.strength:g}.")
        report.summary.insert(MOST_FINDINGS - 1, after.results[0].shown.standing)  # which says what was cut or lost
        faults = [found.text for result in after.results for found in result.shown.findings if found.weight >= BROKEN]
        report.summary += faults[:3]
    elif before:  # nothing was kept, so the findings are those of the model as it was
        report.summary += summary(before, None, None)
    return metrics


def _with_advice(decision: Decision) -> Decision:
    """The decision, with what it means for someone who asked for a fix."""
    if decision.state == "do not use":
        return Decision("do not use", f"no model is offered, since {decision.reason}", "this fix")
    if decision.state == "undecided":
        advice = "Keep the model that you had, or try more rows if the gain is within noise"
        return Decision("undecided", f"the fix is not shown to help, since {decision.reason}. {advice}")
    return decision


def why_nothing_was_kept(trials: Sequence[Trial], scorer: Scorer) -> str:
    start, candidates = trials[0], [trial for trial in trials if trial.strength]
    reason = f"nothing that was tried lowers the {scorer.gap_in_words} within --max-drop {scorer.settings.max_drop:g}."
    if start.too_small:
        return f"{reason} The groups are too small for that gap to be judged: add rows"
    narrower = [trial for trial in candidates if trial.gap < start_of(trial, trials).gap]
    if narrower and not start.collapsed and all(trial.collapsed for trial in narrower):
        return f"every candidate that lowers the {scorer.gap_in_words} {scorer.collapse_in_words}"
    reason += f" It is {percent(start.gap, ' points')} on the rows to choose on."
    if costly := [trial for trial in narrower if not trial.collapsed]:
        best = min(costly, key=lambda trial: trial.drop)
        cost = f"{percent(best.drop, ' points')} of accuracy"
        reason += f" {best.method} lowers it to {percent(best.gap, '')}, but costs {cost}, and no gain costs less."
    elif start.collapsed:
        reason += f" A model that {scorer.collapse_in_words} does not count."
    return reason.removesuffix(".")


def _findings(scorer: Scorer, before: Audit, after: Audit) -> list[str]:
    """The first gaps, the first accuracy, what the scorer adds, and then the other gaps and whatever got worse."""
    old, new = before.figures, after.figures
    gaps, accuracies = scorer.gaps(after), scorer.accuracies(after)
    fell_most = sorted(accuracies[1:], key=lambda path: new[path].value - old[path].value)[:1]
    first = [str(change_at(path, after.results, old)) for path in gaps[:2] + accuracies[:1]]
    later = [str(change_at(path, after.results, old)) for path in gaps[2:] + fell_most]
    worse = [str(change) for change in changes(after.results, old) if change.verdict == "worse"]
    return list(dict.fromkeys([*first, *scorer.findings(before, after), *later, *worse]))


def _tried(trials: Sequence[Trial], kept: Trial | None, scorer: Scorer) -> list[dict[str, Any]]:
    rows = []
    for trial in _in_order(trials):
        near = "" if within_floor(trial.drop_at_worst, scorer.settings.max_drop) else "within noise of the floor"
        fate = "chosen" if trial is kept else objection(trial, start_of(trial, trials), scorer.settings) or near
        row = {name: getattr(trial, name) for name in ("method", "strength", "gap", "accuracy", "drop", "cross_fitted")}
        fate = scorer.collapse_in_words if fate == "collapsed" else fate
        rows.append(row | {"outcome": fate if trial.strength else ""})
    return rows


def _in_order(trials: Sequence[Trial]) -> list[Trial]:
    methods = [trial.method for trial in trials]
    return sorted(trials, key=lambda trial: (not trial.cross_fitted, methods.index(trial.method), trial.strength))


def _tried_table(tried: Sequence[dict[str, Any]], scorer: Scorer) -> ReportTable:
    rows = []
    for row in tried:
        gap, drop = (percent(max(0, row[name]), " points") for name in ("gap", "drop"))
        method = f"{row['method']} (cross-fitted)" if row["cross_fitted"] else row["method"]
        rows.append([method, f"{row['strength']:g}", gap, percent(row["accuracy"]), drop, row["outcome"]])
    header = "method", "strength", scorer.gap_in_words, "accuracy", "largest fall in accuracy", ""
    return ReportTable("All that was tried, on the rows to choose on", header, rows)


def _tried_chart(trials: Sequence[Trial], scorer: Scorer) -> Chart:
    candidates = [trial for trial in _in_order(trials) if trial.strength]
    paths: dict[str, list[tuple[float, float]]] = {}
    for trial in candidates:
        start = start_of(trial, trials)
        path = paths.setdefault(trial.method, [(100 * start.gap, 100 * start.accuracy)])
        path.append((100 * trial.gap, 100 * trial.accuracy))
    note = "On the rows to choose on. Each path leaves the starting model, and grows stronger. The floor is dotted."
    if any(trial.drop > start_of(trial, trials).accuracy - trial.accuracy + ROUNDING for trial in candidates):
        note += " It holds for the model's other labels too, which this does not show."
    floor = 100 * trials[0].accuracy - scorer.settings.max_drop
    return series_chart(
        "Accuracy against gap", f"{scorer.gap_in_words}, points", "accuracy, %", paths, note=note, floor=floor
    )
