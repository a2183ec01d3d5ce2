"""LEACE (Belrose et al. 2023), on the vectors that `inlp` reads. Afterwards every class has the same mean vector, so
no linear model can tell them apart. With W the whitening of X, and P the projection onto the columns of W Σ_XZ:

    h ← h − W⁺ P W (h − μ)
"""

import torch
import torch.nn.functional as F

from minbert.tasks.debiasing.baselines.projection import Projection, ProjectionSettings, Vectors
from minbert.tasks.debiasing.eraser import Eraser


class LEACE(Projection):
    def fit(self, kinds: Vectors, settings: ProjectionSettings) -> Eraser:
        marks = [F.one_hot(labels).double() for _, labels in kinds]
        centred = [one_hot - one_hot.mean(0) for one_hot in marks]
        z = torch.block_diag(*centred)  # each kind is erased within its own rows
        return Eraser.fit(torch.cat([x for x, _ in kinds]), z)
