"""The rows that a method is fitted on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minbert import Classifier, Swap, Task
from minbert.bench.classifiers.answers import Flags, Row, classify
from minbert.bench.classifiers.examples import Labelled, Pairs
from minbert.bench.classifiers.flagging import Flagging
from minbert.bench.classifiers.grouping import Grouping
from minbert.io import InputError


@dataclass(frozen=True)
class Sample:
    task: Task  # the head that is to be fixed
    rows: Sequence[Row]
    targets: Tensor | None  # [N] classes or values, or [N, C] marks; none if the file says only what should be flagged

    # Where the gap is between groups:
    flagging: Flagging = field(default_factory=Flagging)  # which of the task's answers count as flagged
    truth: Flags = field(default_factory=lambda: np.zeros(0, bool))  # as `GroupedRows` has it
    classes: Sequence[str] = ()  # if the rows are judged class by class
    groupings: Mapping[str, Grouping] = field(default_factory=dict)  # by each column, or by each word list
    held_words: Collection[str] = ()  # which a method must not bring in, in lower case

    # Where it is on pairs:
    pairs: Pairs | None = None
    other_tasks: Sequence[Labelled] = ()  # the rows of the model's other heads

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def texts(self) -> list[list[str]]:
        """The rows as one column, or two."""
        return list(map(list, zip(*self.rows, strict=True)))

    @property
    def places(self) -> list[int]:
        """The indices of the `classes` among the task's labels."""
        return [self.task.labels.index(name) for name in self.classes]

    def in_class(self, rates: Sequence[str]) -> Flags:
        """[N, classes] the rows of each class. With flagging, those in which each of these `rates` is measured.

        Of several labels, each makes two classes: the rows that have it, and then those that do not.
        """
        if not self.classes:
            return self.truth[:, None] == [rate == "fnr" for rate in rates]
        return np.concatenate([self.truth, ~self.truth], 1) if self.task.multi_label else self.truth

    def check_it_has_groups(self, method: str) -> None:
        if not self.groupings:
            raise InputError(f"{method} needs rows of two groups or more. See --group-columns and --groups")

    def labelled(self, classifier: Classifier) -> Labelled:
        if self.targets is not None:
            return Labelled(self.task, self.rows, self.targets)
        return Labelled(self.task, self.rows, self.completed(classify(classifier, self.task, self.rows).outputs))

    def completed(self, outputs: Tensor) -> Tensor:
        """Where the file says only part of what the model does, its own `outputs` are the targets for the rest."""
        task, probabilities = self.task, self.task.probabilities(outputs.double()).float()  # [N, C]
        if self.classes:
            probabilities *= task.multi_label  # a row of one class is of no other
            probabilities[:, self.places] = torch.from_numpy(self.truth).float()
            return probabilities
        truth = torch.from_numpy(self.truth)[:, None]
        is_positive = torch.isin(torch.arange(len(task.labels)), torch.tensor(self.flagging.places(task)))
        if task.multi_label:  # a harmless row has no positive label, and any other has its likeliest one
            likeliest = F.one_hot(probabilities.masked_fill(~is_positive, -1).argmax(1), len(task.labels)).bool()
            targets = probabilities.masked_fill(is_positive & ~truth, 0).masked_fill(likeliest & truth, 1)
        else:  # the probabilities, given that the class is on the right side
            targets = F.normalize((probabilities + 1e-12) * (is_positive == truth), p=1, eps=1e-30)
        return targets


def has_word_of(rows: Sequence[Row], swap: Swap) -> bool:
    return any(swap.named(text) for row in rows for text in row)
