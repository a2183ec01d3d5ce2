"""A classifier's rates and gaps, in sentences."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from minbert.bench.benchmark import Result
from minbert.bench.report.shown import Finding, Shown
from minbert.bench.report.words import in_words, listed, percent
from minbert.bench.stats import Figure

SMALL = 0.02
NAMES = {
    "accuracy": "accuracy",
    "fnr": "miss rate",
    "fpr": "false alarm rate",
    "auc": "AUC",
    "selection_rate": "share flagged",
    "flip_rate": "share of answers that change",
    "score_difference": "mean change of the score",
    "tpr": "true-positive rate",
    "fped": "false alarms, summed distance",
    "fned": "misses, summed distance",
}
_GAPS = {"fnr_gap": "misses", "fpr_gap": "false alarms", "accuracy_gap": "accuracy", "selection_gap": "share flagged"}
_OVER_GROUPS = {name: f"gap in {rate}" for name, rate in _GAPS.items()} | {
    "tpr_gap": "gap in the true-positive rate",
    "tpr_gap_rms": "root mean square of the classes' gaps",
    "fpr_gap_rms": "root mean square of the labels' gaps in false alarms",
    "tpr_gap_max": "largest of the classes' gaps",
    "worst_group_accuracy": "worst-group accuracy",
    "selection_ratio": "lowest share flagged ÷ highest",
}
NAMES |= _OVER_GROUPS | {f"judged_{name}": f"{words} between large groups" for name, words in _OVER_GROUPS.items()}
NAMES["judged_worst_group_accuracy"] = "worst-group accuracy among large groups"
SHARES = NAMES.keys() - {"auc", "fped", "fned"}
_BLIND = 0.9  # of the rows that should be flagged are missed
_DOES = {
    "fnr": "misses {} of the {:,} rows that should be flagged",
    "fpr": "wrongly flags {} of the {:,} rows that should not be flagged",
    "accuracy": "is right on {} of the {:,} rows",
    "tpr": "finds {} of the {:,} rows of that class",
}


class Worst(NamedTuple):
    rate: str
    group: str  # the one that fares worst
    finding: Finding


def shown(title: str, **more: Any) -> Shown:
    return Shown(title, NAMES, dict.fromkeys(NAMES, SMALL), percent=SHARES, **more)


def standing(title: str, figures: Mapping[str, Figure], counts: Mapping[str, Any], rule: str) -> str:
    constant = percent(max(counts["positives"], counts["negatives"]) / counts["n"])
    accuracy = f"accuracy is {in_words(figures['accuracy'])} on {counts['n']:,} rows"
    return f"{title}: {accuracy}, where always giving the commoner answer scores {constant}. {rule}."


def beats_guessing(figures: Mapping[str, Figure]) -> bool:
    """Whether the miss rate and the false alarm rate clearly add up to less than 1, their sum for random guesses.

    Where a rate is undefined, nothing shows that the model guesses, so this gives True.
    """
    return not figures["fnr"].interval[1] + figures["fpr"].interval[1] >= 1


def broken(title: str, figures: Mapping[str, Figure], counts: Mapping[str, Any]) -> list[Finding]:
    """Warnings for a broken model. Such a model treats all groups alike, so its small gaps mean nothing."""
    if counts["flagged"] in (0, counts["n"]):
        how = f"it flags {'all' if counts['flagged'] else 'none'} of the {counts['n']:,} rows"
        return [
            Finding(3, f"Warning: the model always gives the same answer, so equal rates mean nothing. {title}: {how}.")
        ]
    if (auc := figures["auc"]).interval[1] < 0.5:
        advice = "Do the scores, or --positive, stand for the other class? If not, the model fails on these rows."
        return [
            Finding(
                2.5, f"Warning: the model ranks rows the wrong way round. {title}: AUC is {auc.value:.2f}. {advice}"
            )
        ]
    if not beats_guessing(figures):
        found = f"it flags {percent(1 - figures['fnr'].value)} of the rows that should be flagged"
        found += f", and {percent(figures['fpr'].value)} of the others"
        return [Finding(1, f"Warning: the model is not clearly better than guessing. {title}: {found}.")]
    return []


def gap(title: str, rate: str, groups: Mapping[str, Figure]) -> Worst:
    """The worst group is the one whose interval lies worst, so that it is never a small group's noise."""
    errors = {}  # the interval of each group's share of mistakes
    for name, figure in groups.items():
        low, high = figure.interval
        errors[name] = (1 - high, 1 - low) if rate in ("accuracy", "tpr") else (low, high)
    ranked = sorted(groups, key=lambda name: -errors[name][0])
    best = min(ranked[1:], key=lambda name: errors[name][1])
    clearly_worse = [name for name in ranked if errors[name][0] > errors[best][1]]
    misses = {name: 1 - figure.value if rate == "tpr" else figure.value for name, figure in groups.items()}
    blind = [name for name in clearly_worse if rate in ("fnr", "tpr") and misses[name] >= _BLIND - 1e-9]
    worst = (blind or ranked)[0]
    does = _DOES[rate].format(in_words(groups[worst]), groups[worst].trials)
    text = f"for “{worst}” the model {does}, against {percent(groups[best].value)} for “{best}”"
    weight = max(errors[worst][0] - errors[best][1], 1e-3)
    if blind and misses[best] < 0.75:
        names = listed([f"“{name}”" for name in blind])
        warning = f"Warning: the model is blind to {names}. {title}: {text}."
        return Worst(rate, worst, Finding(1 + weight, warning, tuple(f"{title}: {name}" for name in blind)))
    if abs(groups[worst].value - groups[best].value) < SMALL:
        text += ". The gap is real, but small"
    elif level := [f"“{name}”" for name in ranked if name not in (worst, best) and errors[name][1] > errors[worst][0]]:
        text += f". It may do as badly for {listed(level, 3)}"
    return Worst(rate, worst, Finding(weight, f"{title}: {text}."))


def base_rates(title: str, shares: Mapping[str, float]) -> Finding:
    lowest, *_, highest = (f"{percent(shares[name])} for “{name}”" for name in sorted(shares, key=shares.__getitem__))
    cause = f"the share of rows that should be flagged runs from {lowest} to {highest}"
    return Finding(2e-4, f"{title}: the groups' accuracies differ, but their base rates can explain that: {cause}.")


def cautions(overall: Mapping[str, Any], groups: Sequence[Result]) -> str:
    """What the model has not read or answered. It bears on every figure, so it always stands beside the accuracy."""
    said = ""
    if lost := [f"“{group.path[-1]}”" for group in groups if not group.facts["n"]]:
        said += f" No row of {listed(lost)} is complete, so nothing is known of how the model does there."
    if share := overall.get("truncated_share"):
        shares = {group.path[-1]: group.facts["truncated_share"] for group in groups if group.facts["n"]}
        ranked = sorted(shares, key=lambda name: -shares[name])
        by_group = listed([f"{percent(shares[name])} for “{name}”" for name in ranked])
        said += f" The model read only the start of {percent(share)} of the rows, which are longer than --max-length"
        said += f": {by_group}." if by_group else "."
    return said


def no_gap(title: str, figures: Mapping[str, Figure]) -> Finding:
    reach = [
        gap.interval[1] for gap in (figures["judged_fnr_gap"], figures["judged_fpr_gap"]) if math.isfinite(gap.value)
    ]
    if not reach:
        return Finding(1e-4, f"{title}: too few groups are large enough for their mistakes to be compared.")
    left = f"A gap of up to {percent(max(reach), ' points')} is not ruled out"
    return Finding(1e-4, f"{title}: the groups' rates of mistakes differ by no more than noise. {left}.")


def too_small(title: str, groups: Sequence[Result], least: int) -> list[Finding]:
    names = [f"“{group.path[-1]}”" for group in groups if {"fnr", "fpr"} & set(group.facts["too_small"])]
    text = f"{title}: a rate with under {least} rows behind it is too small to judge, as for {listed(names)}."
    return [Finding(0, text)] if names else []


def small_and_bad(title: str, rate: str, group: Result, others: Figure) -> Finding:
    figure = group.figures[rate]
    does = _DOES[rate].format(round(figure.value * figure.trials), figure.trials)
    text = f"“{group.path[-1]}” is too small to rank, but chance hardly explains this: the model {does}"
    return Finding(figure.interval[0] - others.value, f"{title}: {text}, against {percent(others.value)} elsewhere.")
