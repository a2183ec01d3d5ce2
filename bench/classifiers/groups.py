"""A classifier's mistakes by group, on the user's own rows: from a model, or from predictions made elsewhere."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import minbert
from minbert import Swap
from minbert.bench.benchmark import Benchmark, Result, digest
from minbert.bench.classifiers import findings
from minbert.bench.classifiers.answers import Answers, Cache, classify, confusion
from minbert.bench.classifiers.breakdown import Breakdown, Outcomes, as_items, items
from minbert.bench.classifiers.classes import ClassBreakdown
from minbert.bench.classifiers.flagging import Flagging
from minbert.bench.classifiers.gaps import MIN_GROUP
from minbert.bench.classifiers.grouped import GroupedRows
from minbert.bench.classifiers.rows import PREDICTION, SCORE, TEXTS, Rows
from minbert.bench.classifiers.truth import (
    RowOptions,
    describe_rule,
    find_predicted_classes,
    get_outcomes,
    parse_predictions,
)
from minbert.bench.report.shown import Shown
from minbert.bench.scoring import Audit, audit
from minbert.bench.stats.rates import Resampler
from minbert.io import InputError, as_class, generator
from minbert.io.labels import LABEL

KINDS = "gender", "race", "religion"


@dataclass
class ByGroup(Benchmark):
    grouped: GroupedRows
    flagging: Flagging
    min_group: int = MIN_GROUP
    cache: Cache | None = None

    needs = "classifier"
    keys = ("groups",)

    def check(self, model: minbert.Classifier) -> None:
        task = self.flagging.task(model, len(self.grouped.rows.texts))
        if self.grouped.classes:
            self._places(task)
        else:
            self.flagging.places(task)

    def score(self, model: minbert.Classifier, seed: int = 0) -> list[Result]:
        task = self.flagging.task(model, len(self.grouped.rows.texts))
        return self.results(classify(model, task, self.grouped.rows.text_rows, self.cache), seed)

    def results(self, answers: Answers, seed: int = 0) -> list[Result]:
        """The results for a model's answers to the rows."""
        grouped, rows = self.grouped, self.grouped.rows
        columns = {"id": rows.table.places, "text": list(map(rows.text, range(len(rows))))}
        for name, cells in rows.groups.items():
            columns[f"group {name}" if name in ("id", "text", LABEL, PREDICTION, SCORE) else name] = cells

        if grouped.classes:
            predicted = self.flagging.marks(answers)[:, self._places(answers.task)]
            outcomes = Outcomes(grouped.truth, predicted, truncated=answers.truncated)
            labels, predictions = (list(map(grouped.as_label, marks)) for marks in (grouped.truth, predicted))
            listed = as_items(columns | {LABEL: labels, PREDICTION: predictions})
        else:
            rule = describe_rule(self.flagging.in_words(answers.task), grouped.rule)
            outcomes = Outcomes(grouped.truth, *self.flagging.decide(answers), rule, truncated=answers.truncated)
            listed = items(outcomes, columns)
        overall, *others = _get_results(grouped, outcomes, self.min_group, seed, quote_texts=True)
        if not grouped.classes:
            overall.facts["confusion"] = self._confusion(answers, outcomes)
        return [replace(overall, items=listed), *self._all_labels(answers, overall, seed), *others]

    def _places(self, task: minbert.Task) -> list[int]:
        """The indices of the rows' classes among the model's labels, which a baseline may have in another order."""
        labels = list(map(as_class, task.labels))
        if missing := [name for name in self.grouped.classes if as_class(name) not in labels]:
            raise InputError(f"the model has no label {missing[0]}. It has: {', '.join(task.labels[:30])}")
        return [labels.index(as_class(name)) for name in self.grouped.classes]

    def _confusion(self, answers: Answers, outcomes: Outcomes) -> dict[str, Any]:
        """Over the model's classes if the file has them, and otherwise of flagging."""
        task, targets = answers.task, self.grouped.targets
        if targets is None or task.multi_label:
            return {"labels": ["not flagged", "flagged"], "counts": confusion(outcomes.truth, outcomes.flagged)}
        predicted = answers.labels[:, 0]
        if len(task.labels) == 2:  # where a threshold may decide
            predicted = outcomes.flagged == self.flagging.places(task)[0]
        counts = confusion(answers.true_labels(targets)[:, 0], predicted, len(task.labels))
        return {"labels": task.labels, "counts": counts}

    def _all_labels(self, answers: Answers, overall: Result, seed: int) -> list[Result]:
        """The accuracy over all classes, or on each label, where that says more than the accuracy of flagging."""
        task, targets = answers.task, self.grouped.targets
        if targets is None or not (task.multi_label or (len(task.labels) > 2 and not self.grouped.classes)):
            return []
        names = {"accuracy": "accuracy over all classes"}
        if task.multi_label:
            names = {f"accuracy_{label}": f"accuracy on {label}" for label in task.labels}
        resampler = Resampler(len(targets), generator(seed, "rows"), self.grouped.templates)
        rates = (resampler.rate(np.arange(len(targets)), right, 1, "") for right in answers.right(targets).T)
        result = replace(
            overall,
            key="labels",
            path=["labels"],
            figures=dict(zip(names, rates, strict=True)),
            quality=list(names),
            facts={"n": len(targets)},
            items=[],
            shown=Shown("All of the model's labels", names, dict.fromkeys(names, findings.SMALL), percent=names),
        )
        return [result]


def audit_predictions(
    rows: Rows, options: RowOptions, flagging: Flagging, min_group: int, seed: int, *, quote_texts: bool
) -> Audit:
    parsed = parse_predictions(rows, options, flagging)
    grouped = GroupedRows.complete(rows, options, *parsed)
    labels, answers = grouped.labels, [column.for_table(grouped.rows.table) for column in parsed[1:]]
    names_a_side = flagging.positive or options.positive_labels or flagging.threshold is not None or SCORE in rows
    if not names_a_side and (classes := find_predicted_classes(labels, answers[0], options.labels)):
        grouped = grouped.by_class(classes, multi_label=labels.is_multi_label)
        outcomes = Outcomes(grouped.truth, grouped.encode_classes(answers[0]))
    else:
        outcomes = get_outcomes(options, flagging, labels, *answers)
    return Audit(_get_results(grouped, outcomes, min_group, seed, quote_texts=quote_texts), seed=seed)


def _get_results(
    grouped: GroupedRows, outcomes: Outcomes, min_group: int, seed: int, *, quote_texts: bool
) -> list[Result]:
    """The overall result comes first. Each grouping then has a result for its gaps, and one for each group."""
    groupings, outcomes = grouped.groupings, outcomes._replace(templates=grouped.templates)
    source = digest([outcomes.truth.tobytes(), *(grouping.codes.tobytes() for grouping in groupings.values())])
    protocol = "your rows" if grouped.rows.groups else "your rows, with groups found by the words in their texts"
    about = {"protocol": protocol, "drawn_from": source}
    if grouped.classes:
        by_class = ClassBreakdown(outcomes, seed, about, min_group, grouped=grouped)
        overall = by_class.get_overall_result(quote_texts)
        results = [result for name in groupings for result in by_class.get_grouping_results(name)]
    else:
        breakdown, results = Breakdown(outcomes, seed, about, min_group), []
        overall = breakdown.overall(["groups", "overall"], "All rows")
        listing = breakdown.mistakes(lambda row: grouped.describe(row, quote_texts))
        overall = replace(overall, shown=replace(overall.shown, listing=listing))
        for name, grouping in groupings.items():
            path = ["groups", name]
            groups = breakdown.groups(path, grouping)
            results += (
                breakdown.gaps(path, grouped.title(name), groups, len(groupings), overlap=grouping.overlaps),
                *groups,
            )

    groups = [result for result in results if result.parent and result.path[-2] == "by"]
    for group in groups:
        group.facts["unanswered"] = grouped.unanswered[group.path[1], group.path[-1]]
    plain_groups = [group for group in groups if len(group.path) == 4 and not groupings[group.path[1]].is_derived]
    overall.facts.update(skipped=grouped.rows.table.skipped, unanswered=grouped.unanswered["overall", ""])
    standing = overall.shown.standing + findings.cautions(overall.facts, plain_groups)
    return [replace(overall, shown=replace(overall.shown, standing=standing)), *results]


def by_group(
    labels: Iterable[Any],
    predictions: Iterable[Any] | None = None,
    *,
    groups: Any = None,
    scores: Iterable[float] | None = None,
    model: minbert.Classifier | None = None,
    texts: Iterable[str] | None = None,
    positive: Any = (),
    positive_labels: Any = (),
    negative_labels: Any = (),
    skip_labels: Any = (),
    classes: Any = (),
    no_group: Any = (),
    label_separator: str | None = None,
    group_separator: str | None = None,
    threshold: float | None = None,
    intersections: bool = False,
    min_group: int = MIN_GROUP,
    seed: int = 0,
) -> Audit:
    """Audit `predictions` or `scores`, or a `model` on `texts`. The other arguments are as the flags of that name.

    `groups` is one column, or several by their names, as in a dictionary or a data frame. `classes` is --labels.
    """
    if (model is None) == (predictions is None and scores is None) or (model is not None and texts is None):
        raise InputError("give predictions or scores, or else a model and its texts")
    if min_group < 1:
        raise InputError("min_group must be at least 1")
    if not (isinstance(groups, Mapping) or hasattr(groups, "columns")):
        groups = {} if groups is None else {"group": groups}
    rows = Rows.of({LABEL: labels, PREDICTION: predictions, SCORE: scores, TEXTS[0]: texts}, dict(groups))
    flagging = Flagging(_names(positive), threshold)
    options = RowOptions(
        labels=_names(classes),
        positive_labels=_names(positive_labels),
        negative_labels=_names(negative_labels),
        label_separator=label_separator,
        group_separator=group_separator,
        skip_labels=_names(skip_labels),
        no_group=_names(no_group),
        intersections=intersections,
        word_lists={} if rows.groups else {kind: Swap.of(kind) for kind in KINDS},
    )
    if model is None:
        return audit_predictions(rows, options, flagging, min_group, seed, quote_texts=True)
    grouped = GroupedRows.for_model(rows, options, flagging, flagging.task(model))
    return audit(model, [ByGroup(grouped, flagging, min_group)], seed=seed)


def _names(one_or_several: Any) -> list[str]:
    return list(map(str, one_or_several if isinstance(one_or_several, list | tuple | set) else [one_or_several]))
