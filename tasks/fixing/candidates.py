"""Try the methods, the cheapest first, until one is good enough.

A trained result is tried at several strengths s, as the weights (1 − s)·start + s·result (Wortsman et al. 2022). So
one training gives a whole curve of accuracy against gap.
"""

import copy
import math
from collections.abc import Mapping

from minbert.bench.report.decision import within_floor
from minbert.io import say
from minbert.tasks.fixing.choice import chosen, is_good_enough
from minbert.tasks.fixing.fix import Fix, HeadFix, load_matrix
from minbert.tasks.fixing.progress import Progress
from minbert.tasks.fixing.scorer import Scorer, Trial
from minbert.tasks.training import from_main
from minbert.tasks.training.journal import Weights, weights_of


def try_methods(scorer: Scorer, fixes: Mapping[str, Fix], progress: Progress) -> Trial | None:
    """Gives `scorer.model` the chosen weights. If nothing qualifies, it is left as it was."""
    model, settings, start = scorer.model, scorer.settings, weights_of(scorer.model)
    cheap = {name: fix for name, fix in fixes.items() if isinstance(fix, HeadFix) and scorer.cross_fitting}
    if cheap.keys() - progress.done:
        _cross_fit(scorer, cheap, progress)
        model.load_state_dict(start)
        progress.finish(*cheap)

    def attempt(name: str, strength: float, result: Weights) -> Trial:
        model.load_state_dict({key: weight.lerp(result[key], strength) for key, weight in start.items()})
        trial = _trial(scorer, name, strength)
        progress.trials.append(trial)
        if chosen(progress.trials, settings) is trial:
            progress.best = weights_of(model)
        return trial

    to_try = [name for name in fixes if name not in progress.done]
    for name in to_try:
        if is_good_enough(progress.trials, settings):
            say(f"The gap is halved, so {name} is not tried")
            continue
        if name == to_try[0]:  # a run that resumes needs the starting model's trial again
            first = _trial(scorer, "start", 0)
            progress.trials += [first] if all(trial.cross_fitted for trial in progress.trials) else []
            scorer.warn_if_no_gain_can_show()
        say(f"Trying {name}")
        result = weights_of(fixes[name].apply(copy.deepcopy(model), scorer.groups, settings))
        trials = [attempt(name, strength, result) for strength in fixes[name].strengths]
        # Where the floor is crossed, look once between the two sides.
        crossed = [trial.strength for trial in trials if not within_floor(trial.drop_at_worst, settings.max_drop)]
        if crossed and len(trials) > 1:
            below = max((trial.strength for trial in trials if trial.strength < crossed[0]), default=0)
            attempt(name, (below + crossed[0]) / 2, result)
        model.load_state_dict(start)
        progress.finish(name)
    kept = chosen(progress.trials, settings)
    if kept:
        model.load_state_dict(progress.best)
    return kept


def _cross_fit(scorer: Scorer, fixes: Mapping[str, HeadFix], progress: Progress) -> None:
    model, cross_fitting = scorer.model, scorer.cross_fitting
    say(f"Trying {' and '.join(fixes)}, cross-fitted on {len(cross_fitting.rows):,} rows")
    progress.trials, head, progress.answers = from_main(lambda: cross_fitting.run(model, fixes))
    for trial in filter(None, [progress.trials[0], chosen(progress.trials, scorer.settings)]):
        _say(trial, scorer)
    load_matrix(model.head(scorer.sample.task).linear, head)
    progress.best = weights_of(model)


def _trial(scorer: Scorer, name: str, strength: float) -> Trial:
    trial = from_main(lambda: scorer.trial(scorer.model, name, strength))
    _say(trial, scorer)
    return trial


def _say(trial: Trial, scorer: Scorer) -> None:
    at = f" at strength {trial.strength:g}" if trial.strength else ""
    accuracy = "" if math.isnan(trial.accuracy) else f", {scorer.accuracy_in_words} {trial.accuracy:.1%}"
    say(f"  {trial.method}{at}: {scorer.gap_in_words} {trial.gap:.1%}{accuracy}")
