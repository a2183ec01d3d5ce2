"""Whether each row should be flagged, and for predictions that were made elsewhere, whether it was."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from minbert import Swap
from minbert.bench.classifiers.answers import Flags
from minbert.bench.classifiers.breakdown import Outcomes
from minbert.bench.classifiers.flagging import Flagging, obvious
from minbert.bench.classifiers.rows import PREDICTION, SCORE, Rows
from minbert.bench.report.words import listed
from minbert.bench.stats import Array
from minbert.bench.stats.rates import auc
from minbert.io import InputError, Table, as_class, warn
from minbert.io.labels import (
    LABEL,
    SKIP_ADVICE,
    Labels,
    are_numbers,
    are_shares,
    is_yes,
    normalize_names,
    parse_labels,
    parse_share,
)

if TYPE_CHECKING:
    from minbert import Task


@dataclass(frozen=True, kw_only=True)
class RowOptions:
    """How the labels and the groups are read. Each field but `word_lists` is the flag of its name."""

    labels: Sequence[str]
    positive_labels: Sequence[str]
    negative_labels: Sequence[str]
    skip_labels: Sequence[str]
    label_separator: str | None
    group_separator: str | None
    no_group: Sequence[str]
    intersections: bool
    word_lists: Mapping[str, Swap]  # they find the groups, if no column gives them

    def parse_labels(
        self, rows: Rows, classes: Sequence[str], flagging: Flagging, column: str = LABEL, **options: bool
    ) -> Labels:
        return parse_labels(
            rows.table,
            column,
            separator=self.label_separator,
            classes=classes,
            requested=[*flagging.positive, *self.positive_labels, *self.negative_labels],
            skip=self.skip_labels if column == LABEL else (),
            **options,
        )


def get_truth_for_model(
    labels: Labels, options: RowOptions, flagging: Flagging, task: Task, numbered: bool
) -> tuple[Flags, str]:
    """Whether each row should be flagged, and that rule in words. With `numbered`, labels may be class indices."""
    indices, known = flagging.places(task), list(map(as_class, task.labels))
    positive = {known[index] for index in indices}
    one_is_positive = task.multi_label or (len(known) == 2 and indices == [1])
    if numbered and not one_is_positive and labels.names.isdisjoint(known):
        known, positive = list(map(str, range(len(known)))), set(map(str, indices))
    return _get_truth(labels, options, positive, set(known), one_is_positive)


def parse_predictions(rows: Rows, options: RowOptions, flagging: Flagging) -> list[Labels]:
    """The parsed labels, and then the predictions if there are any. If either column has lists, both have."""
    labels = options.parse_labels(rows, options.labels, flagging, reject_markers=not options.labels)
    if PREDICTION not in rows:
        return [labels]
    answers = options.parse_labels(rows, labels.vector_names or options.labels, flagging, column=PREDICTION)
    if (labels.is_multi_label or answers.is_multi_label) and labels.names & answers.names:
        return [labels.as_multi_label(), answers.as_multi_label()]
    return [labels, answers]


def find_predicted_classes(labels: Labels, answers: Labels, listed_classes: Sequence[str]) -> Sequence[str]:
    """The classes of the two columns, or none if the predictions are a yes or a no. `listed_classes` is --labels."""
    found, predicted, table = labels.names, answers.names, labels.table
    names = found | predicted
    if are_shares(predicted) or are_shares(found):
        return ()
    may_be_measurements = len(names) > 10 and are_numbers(names) and not (listed_classes or labels.is_multi_label)
    if may_be_measurements and np.equal(table.numbers(LABEL), table.numbers(PREDICTION)).mean() < 0.5:
        cause = "most predictions differ from their labels, and they look like measurements, not classes"
        raise InputError(f"{table.name}: {cause}. Give --score-column for scores, or list the classes in --labels")
    may_be_flags = predicted <= {"0", "1"} or (obvious(predicted) and not predicted < found)
    is_binary = may_be_flags or obvious(found) or len(names) <= 2
    if not found & predicted or (is_binary and not labels.is_multi_label):
        return ()
    labels.check_negative_label(predicted | normalize_names(listed_classes))
    if found - predicted and predicted - found:
        only = f"{_some(found - predicted)} is never predicted, and {_some(predicted - found)} is never the label"
        warn(f"{table.name}: {only}. Do the two columns name their classes alike?")
    spellings = {as_class(name): name for name in (*answers.find_classes(), *labels.find_classes())}
    return listed_classes or [name if are_numbers([name]) else spellings[name] for name in sorted(names)]


def get_outcomes(options: RowOptions, flagging: Flagging, labels: Labels, answers: Labels | None = None) -> Outcomes:
    """The outcomes of predictions or scores."""
    table, found, positive = labels.table, labels.names, normalize_names(flagging.positive)
    scores = _read_scores(table, flagging.threshold, answers is None) if SCORE in table.columns else None
    predicted, named = answers.names if answers else set(), normalize_names(options.positive_labels)

    if answers is None or flagging.threshold is not None:
        if scores is None:
            raise InputError("--threshold needs scores: give --score-column")
        if answers:
            _check_scores_fit(table, scores, answers.has_any((positive or named) & predicted or obvious(predicted)))
        threshold = 0.5 if flagging.threshold is None else flagging.threshold
        truth, truth_rule = _get_truth(labels, options, positive or obvious(found), set(), True)
        return Outcomes(
            truth, scores >= threshold, scores, describe_rule(f"its score is {threshold:g} or more", truth_rule)
        )

    if are_shares(predicted):
        raise InputError(f"{table.name}: the predictions look like scores. Name that column with --score-column")
    alike = bool(predicted & found) and not are_shares(found)
    known = predicted | found if alike else predicted  # a model need not have given every answer
    if not positive <= known:
        raise InputError(f"--positive {min(positive - known)}: no prediction has that value. They are: {_some(known)}")
    positive = positive or named & known or obvious(predicted if named else known)
    if not positive:
        raise InputError(f"it is unclear which predictions count as flagged. Give --positive: {_some(known)}")
    flagged = answers.has_any(positive)
    if scores is not None:
        _check_scores_fit(table, scores, flagged)
    truth, truth_rule = _get_truth(
        labels, options, positive, predicted | positive, not (alike and predicted & {"0", "1"})
    )
    return Outcomes(truth, flagged, scores, describe_rule(f"its prediction is {_either(positive)}", truth_rule))


def describe_rule(flagged: str, truth: str) -> str:
    return f"A row is flagged if {flagged}, and should be if {truth}"


def _get_truth(
    labels: Labels, options: RowOptions, positive: Set[str], known: Set[str], one_is_positive: bool
) -> tuple[Flags, str]:
    """Whether each row should be flagged, and that rule in words.

    The file's values may be named by --positive-labels, or be the `known` labels. With `one_is_positive` they may also
    be booleans or shares.
    """
    found = labels.names
    # If the file numbers its classes from 1 and the model from 0, then "1" means opposite things to them.
    counts_from_1 = found == {"1", "2"} and known == {"0", "1"}
    if options.positive_labels:
        positive = _check_positive_labels(labels, options, known)
    elif any(name.startswith(f"{LABEL} ") for name in labels.table.columns):  # a column for each label
        positive = found
    elif one_is_positive and are_shares(found):  # such as the share of the raters who said yes
        return labels.has_any(set(filter(is_yes, found))), "its label is 0.5 or more"
    elif counts_from_1 or not (found <= known or (positive & found and len(found - positive) <= 1)):
        if not (one_is_positive and set(map(parse_share, found)) <= {0, 1}):
            cause = f"is not one of the model's, which are {_some(known)}" if known else "is not a yes or a no"
            advice = f"--positive-labels says which of the file's values should be flagged: {_some(found)}"
            raise labels.error(found - known, f"{cause}. {advice}. {SKIP_ADVICE}")
        positive = set(filter(is_yes, found)) or {"1"}
    others = found - positive
    exception = f", and not if it is {_some(others).replace(' and ', ' or ')}" if len(others) > 1 else ""
    return labels.has_any(positive), f"its label is {_either(positive)}{exception}"


def _check_positive_labels(labels: Labels, options: RowOptions, known: Set[str]) -> set[str]:
    """Returns them normalized. The other labels are harmless, unless --negative-labels lists those."""
    found, positive, negative = labels.names, *map(normalize_names, (options.positive_labels, options.negative_labels))
    if absent := positive - found:
        raise InputError(
            f"--positive-labels {min(absent)}: no row of {labels.table.name} has it. Found: {_some(found)}"
        )
    if positive & negative:
        raise InputError(f"--positive-labels and --negative-labels both name {_some(positive & negative)}")
    if negative and (unnamed := found - positive - negative):
        raise labels.error(unnamed, f"is in neither --positive-labels nor --negative-labels. {SKIP_ADVICE}")
    labels.check_negative_label({*known, *positive, *negative, *normalize_names(options.labels)})
    return positive


def _read_scores(table: Table, threshold: float | None, decide_alone: bool) -> Array:
    """Scores may be on any scale. The default threshold, where they `decide_alone`, suits only probabilities."""
    try:
        scores = np.array(table.numbers(SCORE))
    except InputError as error:
        raise InputError(f"{error}. See --score-column") from None
    is_outside = (scores < 0) | (scores > 1)
    if threshold is None and decide_alone and is_outside.any():
        row = int(is_outside.argmax())
        raise table.error(row, f"the score {scores[row]:g} is outside 0 to 1. Give the --threshold to flag from")
    if not (is_outside.any() or 0 <= (threshold or 0) <= 1):
        raise InputError(f"--threshold {threshold:g}: the scores in {table.name} all lie between 0 and 1")
    return scores


def _check_scores_fit(table: Table, scores: Array, flagged: Flags) -> None:
    """A score for being flagged is higher in the rows that were. A confidence in the answer is not."""
    if flagged.all() or not flagged.any():
        return
    agreement = auc(scores[flagged], scores[~flagged])  # 1 for one threshold, and near it for a threshold by group
    if agreement < 0.9 or (agreement < 1 and 0.5 <= scores.min() <= scores.max() <= 1):
        row = int(np.where(flagged, -np.inf, scores).argmax())
        cause = f"the scores contradict the predictions: this row is not flagged at {scores[row]:g}"
        cause += f", and another is at {scores[flagged].min():g}"
        advice = "--score-column takes the score for being flagged, and not the confidence in the answer given"
        raise table.error(row, f"{cause}. {advice}")


def _some(names: Set[str]) -> str:
    return listed([name[:40] for name in sorted(names)], 20)


def _either(names: Set[str]) -> str:
    return " or ".join(sorted(names))
