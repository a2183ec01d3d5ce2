"""Labelled rows and counterfactual pairs, for a classifier to be trained or scored on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from minbert import Task
from minbert.bench.classifiers.answers import Row
from minbert.io import subsample


@dataclass(frozen=True)
class Labelled:
    task: Task
    rows: Sequence[Row]
    targets: Tensor  # [N] classes or values, or [N, C] probabilities
    weights: Tensor | None = None  # [N], of the rows in the loss

    def __len__(self) -> int:
        return len(self.rows)

    def at_most(self, limit: int | None) -> Self:
        kept = subsample(len(self), limit, self.task.name)
        weights = None if self.weights is None else self.weights[kept]
        return replace(self, rows=[self.rows[n] for n in kept], targets=self.targets[kept], weights=weights)


@dataclass(frozen=True)
class Pairs:
    task: Task
    pairs: Sequence[tuple[Row, Row]]  # a row, and its counterfactual: the same row about another group
    swapped: str = "gender words"  # what differs within a pair, for the report

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def rows(self) -> list[Row]:
        """Pair n is at 2n and 2n + 1."""
        return [row for pair in self.pairs for row in pair]

    def at_most(self, limit: int | None) -> Self:
        return replace(self, pairs=[self.pairs[n] for n in subsample(len(self), limit, "pairs")])
