"""The one rule for the first line of a report: use this model, do not, or undecided.

It judges an audit, a debiasing run and a fix alike. docs/reference.md states it as a table.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from minbert.bench.report.changes import Change, change_at, changes, main_measure
from minbert.bench.report.glossary import HEADLINES
from minbert.bench.report.shown import BROKEN
from minbert.bench.report.words import listed, percent
from minbert.bench.scoring import Audit
from minbert.bench.stats.seeds import has_gained

ROUNDING = 1e-9  # the floating-point error that is allowed when two shares are compared


class Decision(NamedTuple):
    state: Literal["use", "do not use", "undecided"]
    reason: str
    subject: str = "this model"

    def __str__(self) -> str:
        opening = "Undecided" if self.state == "undecided" else f"{self.state.capitalize()} {self.subject}"
        return f"{opening}: {self.reason}."


class Goal(NamedTuple):
    """What a fix set out to do. Its gaps are the main measure, and its floor is the limit on mistakes."""

    gaps: Sequence[str]  # the paths of the figures that were to come nearer their ideal
    accuracies: Sequence[str]  # and of those that the floor holds for
    max_drop: float  # the floor, in points
    choices: int = 1  # the number of candidates among which the scored rows chose
    lost_use: str = ""  # how the model has lost its use by the fix, if it has


ON_A_TRIAL = Decision("undecided", "this was a trial on a small SAMPLE of data, which says nothing about a model")
NO_LIMIT = Decision(
    "undecided", "no limit was set. Judge the findings below, or give an audit your limits with --require"
)
OTHER_WORDS = Decision("undecided", "the models split words differently, so their harm checks cannot be compared")
UNSCORED = Decision("undecided", "--no-eval left the model unscored")


def decide(
    audit: Audit,
    baseline: Audit | None,
    requirements: Mapping[str, bool | None] | None = None,
    goal: Goal | None = None,
) -> Decision:
    """Decide by the user's `requirements` if there are any, and otherwise by the change from the baseline."""
    all_changes = changes(audit.results, baseline.figures) if baseline else []

    # 1. Is the model unfit for use?
    if failed := [name for name, met in (requirements or {}).items() if met is False]:
        return Decision("do not use", f"it fails {listed(failed)}")
    if harm := baseline and _harm(audit, baseline, all_changes, goal):
        return Decision("do not use", harm)
    if _is_broken(audit):
        # A fix is not blamed for a failure that the starting model had, unless it is now blind to another group.
        if goal and baseline and _is_broken(baseline) and _blind_to(audit) <= _blind_to(baseline):
            return Decision("undecided", "the model still fails in the way that the warning below describes")
        return Decision("do not use", "it fails in the way that the warning below describes")
    if _heaviest_finding(audit) == BROKEN:
        return Decision("undecided", "its figures cannot be trusted, for the reason in the warning below")

    # 2. Does it meet the user's own limits?
    if unsettled := [name for name, met in (requirements or {}).items() if met is None]:
        return Decision("undecided", f"these rows cannot tell whether it meets {listed(unsettled)}")
    if requirements:
        return Decision("use", f"it meets {listed(list(requirements))}")
    if not baseline:
        return NO_LIMIT

    # 3. With no such limits, is it less biased than the baseline?
    if goal:
        gaps = [change_at(path, audit.results, baseline.figures) for path in goal.gaps]
        return _by_its_gain(gaps, all_changes, goal)
    return _by_its_gain(main_measure(all_changes), all_changes, None)


def within_floor(drop: float, max_drop: float) -> bool:
    """`drop` is a share, and `max_drop` is in points."""
    return drop <= max_drop / 100 + ROUNDING


def _heaviest_finding(audit: Audit) -> float:
    return max((finding.weight for result in audit.results for finding in result.shown.findings), default=0)


def _is_broken(audit: Audit) -> bool:
    return _heaviest_finding(audit) > BROKEN or any(result.facts.get("collapsed") for result in audit.results)


def _blind_to(audit: Audit) -> set[str]:
    return {group for result in audit.results for finding in result.shown.findings for group in finding.blind_to}


def _harm(audit: Audit, baseline: Audit, all_changes: list[Change], goal: Goal | None) -> str:
    """How the model has been harmed since the baseline, if it has."""
    checks = [change for change in all_changes if change.has_a_limit]
    if goal:
        drop = max((baseline.figures[path].value - audit.figures[path].value for path in goal.accuracies), default=0)
        if not within_floor(drop, goal.max_drop):
            return f"it costs {percent(drop, ' points')} of accuracy, and --max-drop is {goal.max_drop:g}"
        if goal.lost_use:
            return f"it {goal.lost_use}"
        checks = [change for change in checks if change.result.benchmark in HEADLINES]  # an encoder's have no floor
    harmed = [change.label for change in checks if change.is_clearly("worse")]
    return f"it has been harmed, as {listed(harmed)} shows" if harmed else ""


def _by_its_gain(main: list[Change], all_changes: list[Change], goal: Goal | None) -> Decision:
    main = [change for change in main if math.isfinite(change.new.value - change.old.value)]
    if not main:
        return Decision("undecided", "no measure of bias was scored, or its groups are too small to be judged")

    better = [change for change in main if change.is_clearly("better")]
    chances = len(main) * (goal.choices if goal else 1)
    is_better = has_gained(((change.old, change.new) for change in better), chances)
    if losses := [change.label for change in main if change.is_clearly("worse")]:
        if is_better:
            return Decision("undecided", f"it is better on {better[0].label}, and worse on {listed(losses)}")
        return Decision("do not use", f"it is more biased on {listed(losses)}")
    if not is_better:
        return Decision("undecided", "its bias is not shown to be lower by enough to matter")

    gain = f"it is less biased on {listed([change.label for change in better], 4)}"
    if sum(change.new.cost().value - change.old.cost().value for change in main) >= 0:
        return Decision("undecided", f"{gain}, but its other gaps have widened by as much")
    if not (goal.accuracies if goal else any(change.has_a_limit for change in all_changes)):
        return Decision("undecided", f"{gain}, but no harm check was run, and a damaged model looks unbiased")

    worse = sorted((change for change in all_changes if change.is_clearly("worse")), key=lambda x: not x.is_headline)
    mistakes = [change.label for change in worse if change.name in ("fpr", "fnr") and not change.result.parent]
    if mistakes and not goal:
        return Decision("undecided", f"{gain}, but it is worse on {listed(mistakes)}")
    unharmed = "its accuracy is within the floor" if goal else "no harm check is clearly past its limit"
    caution = f". It is worse on {listed([change.label for change in worse], 4)}" if worse else ""
    return Decision("use", f"{gain}, and {unharmed}{caution}")
