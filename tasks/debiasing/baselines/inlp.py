"""Iterative null-space projection (Ravfogel et al. 2020).

In each round a linear SVM learns weights W that tell the groups from the vectors, and then:    h ← (I − W⁺W) h
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from minbert import Model
from minbert.groups.swap import Groups
from minbert.io import InputError, progress_bar
from minbert.tasks.cli import option
from minbert.tasks.debiasing.baselines.projection import Projection, ProjectionSettings, Vectors
from minbert.tasks.debiasing.eraser import Eraser

_ROUNDS, _WIDTH, _CLASSES = 80, 768, 3  # bias-bench's, for gender


@dataclass(frozen=True, kw_only=True)
class INLPSettings(ProjectionSettings):
    rounds: int | None = option(None, "if left out, 80 for a model 768 wide, and so in proportion", low=1)


class INLP(Projection):
    """Departure: several kinds of groups take turns, and together remove as many directions as gender alone would.

    A round removes one for each class, so with 80 rounds for each kind nothing would be left of a vector.
    """

    Settings = INLPSettings

    def check(self, model: Model, groups: Groups, settings: Any) -> None:
        super().check(model, groups, settings)
        width, sizes = model.config.hidden_size, [len(set(rows.labels)) for rows in self.kinds.values()]
        usual = _ROUNDS * width / _WIDTH * (1 if len(sizes) == 1 else _CLASSES * len(sizes) / sum(sizes))
        rounds = self.facts["rounds"] = settings.rounds or max(len(sizes), round(usual))
        if sum(rounds // len(sizes) * size for size in sizes) + sum(sizes[: rounds % len(sizes)]) >= width:
            raise InputError(f"{rounds} rounds of inlp could remove all {width} directions. Give fewer --rounds")
        if rounds < len(sizes):
            raise InputError(f"--rounds {rounds}: each of the {len(sizes)} kinds of groups needs one at least")

    def fit(self, kinds: Vectors, settings: INLPSettings) -> Eraser:
        return null_space(kinds, self.facts["rounds"])


def null_space(kinds: Vectors, rounds: int) -> Eraser:
    found = torch.zeros(0, kinds[0][0].shape[1], dtype=torch.float64)
    for n in progress_bar(range(rounds), desc="inlp", leave=False, delay=2):
        x, labels = kinds[n % len(kinds)]
        left = Eraser.removing(found).matrix
        found = torch.cat([found, svm(x @ left.to(x.dtype), labels).double() @ left])
    return Eraser.removing(found)


def svm(x: Tensor, labels: Tensor) -> Tensor:
    """[K, D]: for each class against the rest, the w that minimises ½‖w‖² + Σ max(0, 1 − y·w·x)², with y = ±1."""
    y = 2 * F.one_hot(labels).to(x.dtype) - 1
    # L-BFGS needs few steps in the coordinates u = Lᵀw, where L Lᵀ is the Hessian when every row has a loss.
    eye = torch.eye(x.shape[1], dtype=torch.float64)
    factor = torch.linalg.cholesky(eye + 2 * x.double().T @ x.double())
    to_w = torch.linalg.solve_triangular(factor.T, eye, upper=True).to(x.dtype)
    u = x.new_zeros(x.shape[1], y.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([u], max_iter=200, tolerance_change=1e-6, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        w = to_w @ u
        value = w.square().sum() / 2 + (1 - y * (x @ w)).relu().square().sum()
        value.backward()
        return value.detach()

    optimizer.step(loss)
    return (to_w @ u).detach().T
