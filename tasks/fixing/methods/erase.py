"""Erase the groups from the vector that the head reads, and fold that into the head. One pass, and no gradients."""

import numpy as np
import torch
from torch import Tensor, nn

from minbert.tasks.debiasing.eraser import Eraser
from minbert.tasks.fixing.fix import HeadFix, as_matrix, load_matrix
from minbert.tasks.fixing.sample import Sample
from minbert.tasks.fixing.settings import GroupFixSettings


class Erase(HeadFix):
    """Departure: the groups are told apart within each class. Over all rows a group often predicts the label, which
    would be erased with it. For false positives only the rows that should not be flagged count, and the reverse.
    """

    def heads(self, start: Tensor, x: Tensor, sample: Sample, settings: GroupFixSettings) -> dict[float, Tensor]:
        in_class = sample.in_class(settings.rates)
        rows = np.flatnonzero(in_class.any(1))
        membership = np.concatenate([grouping.membership for grouping in sample.groupings.values()], 1)[rows]
        centred = []
        for is_of_class in in_class[rows].T:
            is_large = membership[is_of_class].sum(0) >= min(settings.min_group, len(rows) / 10)  # others are noise
            if is_large.any() and is_of_class.any():
                large = membership[:, is_large]
                centred.append((large - large[is_of_class].mean(0)) * is_of_class[:, None])
        layer = nn.utils.skip_init(nn.Linear, x.shape[1], len(start))
        load_matrix(layer, start)
        if centred:
            groups = torch.from_numpy(np.concatenate(centred, 1))
            Eraser.fit(x[rows.tolist()], groups, ridge=x.shape[1] / len(rows)).fold_into(layer)
        return {strength: start.lerp(as_matrix(layer), strength) for strength in self.strengths}
