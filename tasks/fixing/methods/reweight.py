"""Train on, with row weights that make the label independent of the group (Kamiran and Calders 2012):

w(g, y) = P(g)·P(y) / P(g, y)
"""

from collections.abc import Sequence

import numpy as np
import torch

from minbert import Classifier
from minbert.bench.stats import Array
from minbert.bench.stats.rates import Indices
from minbert.groups.swap import Groups
from minbert.tasks.fixing.fix import Fix
from minbert.tasks.fixing.settings import GroupFixSettings, RateSettings

_CAP, _ROUNDS = 10, 20


def row_weights(labels: Indices, columns: Sequence[Indices]) -> Array:
    """Each column gives the rows' groups. With one this is the formula, capped, and scaled to a mean of 1.

    Departure: several columns are set right in turn until they settle, since most of their crossings hold few rows.
    """
    weights, p_y = np.ones(len(labels)), np.bincount(labels)[labels] / len(labels)
    for groups in list(columns) * _ROUNDS:
        cells = (labels.max() + 1) * groups + labels
        p_g, p_gy = np.bincount(groups)[groups] / len(labels), np.bincount(cells, weights)[cells] / len(labels)
        weights = np.minimum(weights * p_g * p_y / p_gy, _CAP)
    return weights / weights.mean()


class Reweight(Fix):
    Settings = RateSettings

    def check(self, model: Classifier, groups: Groups, settings: GroupFixSettings) -> None:
        self.sample.check_it_has_groups("reweight")

    def apply(self, model: Classifier, groups: Groups, settings: GroupFixSettings) -> Classifier:
        columns: list[Indices] = []
        for grouping in self.sample.groupings.values():  # where groups overlap, each is a column of its own
            columns += list(grouping.membership.T.astype(np.intp) if grouping.overlaps else grouping.codes.T)
        weights = row_weights(np.unique(self.sample.truth, axis=0, return_inverse=True)[1].ravel(), columns)
        return self.train(model, settings, weights=torch.from_numpy(weights).float())
