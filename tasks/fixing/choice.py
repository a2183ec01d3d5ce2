"""Which of the candidates to keep: the smallest gap whose accuracy stays above the floor."""

from collections.abc import Sequence

from minbert.bench.report.decision import ROUNDING, within_floor
from minbert.tasks.fixing.scorer import Trial
from minbert.tasks.fixing.settings import FixSettings


def start_of(trial: Trial, trials: Sequence[Trial]) -> Trial:
    """The starting model's trial on the same rows. Cross-fitted trials have more rows than the others."""
    return next(start for start in trials if not start.strength and start.cross_fitted == trial.cross_fitted)


def chosen(trials: Sequence[Trial], settings: FixSettings) -> Trial | None:
    """A candidate that clears the floor by less than its noise has only half its gain counted."""
    candidates = [trial for trial in trials if trial.strength]
    if [candidate.strength for candidate in candidates] == [1]:
        return candidates[0]  # there is nothing to choose, and the rows to score on will judge it

    def rank(trial: Trial) -> tuple[float, float, float]:
        start_gap = start_of(trial, trials).gap
        gain = (start_gap - trial.gap) / (start_gap or 1)
        gain *= 1 if within_floor(trial.drop_at_worst, settings.max_drop) else 0.5
        return -round(gain, 9), round(trial.drop, 9), -trial.strength

    qualified = (trial for trial in candidates if not objection(trial, start_of(trial, trials), settings))
    return min(qualified, key=rank, default=None)


def objection(trial: Trial, start: Trial, settings: FixSettings) -> str:
    """Why a candidate cannot be kept, if it cannot. A method that was asked for by name may leave the gap as it is."""
    if not within_floor(trial.drop, settings.max_drop):
        return "below the floor"
    if trial.collapsed and not start.collapsed:
        return "collapsed"
    if trial.gap > start.gap + (-ROUNDING if settings.method == "auto" else ROUNDING):
        return "no smaller gap"
    return ""


def is_good_enough(trials: Sequence[Trial], settings: FixSettings) -> bool:
    """Once a candidate halves the gap, no dearer method is tried."""
    kept = chosen(trials, settings)
    return kept is not None and not kept.too_small and kept.gap <= start_of(kept, trials).gap / 2
