"""Sent-Debias (Liang et al. 2020): remove the direction in which a sentence and its swaps differ most.

Scale each sentence's vector to length 1, and centre each set of a sentence and its swaps. With v the first principal
component of all those:    h ← h − (h·v) v
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from minbert import Swap
from minbert.tasks.debiasing.baselines.projection import LabelledTexts, Projection, ProjectionSettings, Vectors
from minbert.tasks.debiasing.eraser import Eraser

_ENOUGH = 2000  # sentences, with their swaps, unless --sentences is given: one direction needs no more


class SentenceDebias(Projection):
    def rows(self, name: str, swap: Swap, naming: list[str], limit: int) -> LabelledTexts:
        """A label stands for a sentence and its swaps."""
        sets = naming[: limit if self.job.settings.given("sentences") else min(limit, max(1, _ENOUGH // swap.size))]
        texts = [variant for text in sets for variant in swap.variants(text)]
        return LabelledTexts(texts, [n // swap.size for n in range(len(texts))])

    def fit(self, kinds: Vectors, settings: ProjectionSettings) -> Eraser:
        return Eraser.removing(torch.stack([direction(x, int(sets.max()) + 1) for x, sets in kinds]))


def direction(x: Tensor, sets: int) -> Tensor:
    """The first principal direction of [N, D] vectors, each centred within its set. A set's rows follow each other."""
    x = F.normalize(x.double()).unflatten(0, (sets, -1))
    centred = (x - x.mean(1, keepdim=True)).flatten(0, 1)
    return torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
