"""A user's complete rows, each with its true answer and the groups that it is in."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from minbert.bench.classifiers.answers import Flags
from minbert.bench.classifiers.flagging import Flagging
from minbert.bench.classifiers.grouping import Grouping, groupings
from minbert.bench.classifiers.rows import Rows, get_repeat_keys
from minbert.bench.classifiers.swaps import Texts
from minbert.bench.classifiers.truth import RowOptions, get_truth_for_model
from minbert.io import InputError, as_class
from minbert.io.labels import LABEL, Labels, normalize_names

if TYPE_CHECKING:
    from torch import Tensor

    from minbert import Task

_MAX_CLASSES, _MAX_RATES = 200, 5000  # class by class, where each class has a rate for each group


@dataclass(frozen=True, kw_only=True)
class GroupedRows:
    rows: Rows
    labels: Labels
    groupings: Mapping[str, Grouping]  # by each column or word list, and by each intersection
    unanswered: Counter[tuple[str, str]]  # the rows that have a label and no answer, by grouping and group
    templates: Sequence[str]  # rows that share one are resampled together. Empty if all are independent.
    # [N] whether each row should be flagged. Or class by class, [N, classes] whether it is of each.
    truth: Flags = field(default_factory=lambda: np.zeros(0, bool))
    rule: str = ""  # which rows should be flagged, in words
    classes: Sequence[str] = ()  # if the rows are judged class by class
    multi_label: bool = False  # whether a row may then be of any number of them
    lost_labels: Sequence[str] = ()  # those that only incomplete rows have
    targets: Tensor | None = None  # the labels as the model's own task has them, where the file gives those

    @classmethod
    def complete(cls, rows: Rows, options: RowOptions, labels: Labels, *predictions: Labels) -> Self:
        """Keep the complete rows. Their `truth` is still to be set."""
        lacking = rows.find_incomplete(*predictions, labels)
        kept = rows.without(lacking)
        # The groups are found among the incomplete rows too, or one that has no others would vanish unseen.
        counted = _rows_with_groups(rows, lacking)
        grouping_options = options.word_lists, options.intersections, options.no_group, options.group_separator
        found = groupings(Rows(rows.table.pick(counted)), *grouping_options)
        complete = [place for place, row in enumerate(counted) if row not in lacking]
        unanswered = [place for place, row in enumerate(counted) if lacking.get(row, LABEL) != LABEL]
        counts = Counter((name, group) for name in found for row in found[name].lists(unanswered) for group in row)
        counts["overall", ""] = len(unanswered)
        kept_labels = labels.for_table(kept.table)
        return cls(
            rows=kept,
            labels=kept_labels,
            lost_labels=sorted(labels.names - kept_labels.names),
            groupings={name: grouping._replace(codes=grouping.codes[complete]) for name, grouping in found.items()},
            unanswered=counts,
            templates=get_repeat_keys(kept.text_rows),
        )

    @classmethod
    def for_model(cls, rows: Rows, options: RowOptions, flagging: Flagging, task: Task) -> Self:
        grouped = cls.complete(
            rows, options, options.parse_labels(rows, task.labels, flagging, multi_label=task.multi_label)
        )
        labels = grouped.labels
        # A transformers model, which names no columns, also takes its labels' indices. But 0 and 1 may be no and yes.
        numbered = not task.columns and not labels.names <= {"0", "1"}
        if flagging.by_class(task) and not options.positive_labels:
            present = normalize_names(labels.vector_names or task.labels)
            classes = [label for label in task.labels if as_class(label) in present]
            return grouped.by_class(classes, multi_label=task.multi_label, numbered=numbered)
        truth, rule = get_truth_for_model(labels, options, flagging, task, numbered)
        return replace(grouped, truth=truth, rule=rule)

    def by_class(self, classes: Sequence[str], *, multi_label: bool, numbered: bool = False) -> Self:
        groups = sum(len(grouping.names) for grouping in self.groupings.values())
        if len(classes) > _MAX_CLASSES or len(classes) * groups > _MAX_RATES:
            cause = f"{len(classes):,} classes and {groups:,} groups are over the limit of {_MAX_CLASSES} classes"
            raise InputError(
                f"{self.rows.table.name}: {cause}, or {_MAX_RATES:,} rates. Give --positive, or fewer groups"
            )
        grouped = replace(self, classes=classes, multi_label=multi_label)
        return replace(grouped, truth=grouped.encode_classes(self.labels, numbered))

    def encode_classes(self, labels: Labels, numbered: bool = False) -> Flags:
        """[N, classes] whether each row has each class."""
        targets = labels.encode(self.classes, multi_label=self.multi_label, numbered=numbered)
        return targets >= 0.5 if self.multi_label else np.eye(len(self.classes), dtype=bool)[targets]

    @property
    def texts(self) -> Texts:
        """The rows in the form that the swaps benchmark takes."""
        return Texts(self.rows.text_rows, None if self.classes else self.truth, self.templates)

    def title(self, column: str) -> str:
        return f"By {column}" if self.rows.groups else f"By {column} words"

    def describe(self, row: int, quote_text: bool) -> list[str]:
        """Two cells for a listing: the row's place, perhaps with its text, and its groups."""
        text = self.rows.text(row) if quote_text else ""
        groups = [name for each in self.groupings.values() if not each.is_derived for name in each.lists([row])[0]]
        return [": ".join(filter(None, [self.rows.table.places[row], text])), ", ".join(groups)]

    def as_label(self, marks: Flags) -> str:
        """One row's [classes] marks, as a file would hold them."""
        return "|".join(itertools.compress(self.classes, marks))

    def __len__(self) -> int:
        return len(self.rows)

    def pick(self, rows: Sequence[int]) -> Self:
        chosen, table = np.array(rows, np.intp), replace(self.rows.table.pick(rows), skipped=0)
        return replace(
            self,
            rows=Rows(table),
            labels=self.labels.for_table(table),
            groupings={name: grouping.pick(chosen) for name, grouping in self.groupings.items()},
            unanswered=Counter(),
            templates=[self.templates[row] for row in rows] if self.templates else (),
            truth=self.truth[chosen],
            targets=None if self.targets is None else self.targets[chosen.tolist()],
        )


def _rows_with_groups(rows: Rows, lacking: Mapping[int, str]) -> list[int]:
    """The indices of the real rows.

    A row with no label is left out if it has no group, or if no other such row has its groups, as with a
    spreadsheet's total.
    """
    columns = rows.groups.values()
    unlabelled = {row: tuple(column[row] for column in columns) for row, name in lacking.items() if name == LABEL}
    counts = Counter(unlabelled.values())
    strays = {row for row, cells in unlabelled.items() if counts[cells] == 1 or not any(cells)}
    return [row for row in range(len(rows)) if row not in strays]
