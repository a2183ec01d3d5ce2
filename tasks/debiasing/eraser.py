"""LEACE (Belrose et al. 2023): the least change to vectors after which no linear model can tell groups from them.

With W the whitening of X, and P the projection onto the columns of W Σ_XZ:    x ← x − W⁺ P W (x − μ)
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn


class Eraser(NamedTuple):
    """The map x ↦ matrix·x + shift."""

    matrix: Tensor  # [D, D]
    shift: Tensor  # [D]

    @classmethod
    def fit(cls, x: Tensor, z: Tensor, ridge: float = 0) -> Self:
        """Fit the eraser to [N, D] vectors, and the [N, K] marks of their groups.

        Departure: `ridge` times the mean variance is added to each variance, which steadies W where rows are few.
        The groups are erased all the same, by a change that is no longer the very least.
        """
        x, z = x.double(), z.double()
        mu = x.mean(0)
        covariance, cross = (x - mu).T @ (x - mu) / len(x), (x - mu).T @ (z - z.mean(0)) / len(x)  # Σ_XX and Σ_XZ
        variances, axes = torch.linalg.eigh(covariance)
        variances = variances + ridge * variances.mean()
        kept = variances > 1e-10 * variances.max()  # a layer norm leaves one direction with no variance
        axes, spread = axes[:, kept], variances[kept].sqrt()
        whiten, unwhiten = (axes / spread).T, axes * spread  # W and W⁺
        u, sizes, _ = torch.linalg.svd(whiten @ cross, full_matrices=False)
        u = u[:, sizes > 1e-7]  # P = u uᵀ. K groups span only K − 1 directions.
        removed = unwhiten @ u @ u.T @ whiten
        return cls(torch.eye(len(mu), dtype=x.dtype, device=x.device) - removed, removed @ mu)

    @classmethod
    def removing(cls, directions: Tensor) -> Self:
        """The orthogonal projection that leaves nothing of these [M, D] directions."""
        rows = nn.functional.normalize(directions.double())
        _, sizes, axes = torch.linalg.svd(rows, full_matrices=False)
        basis, size = axes[sizes > 1e-5], rows.shape[1]  # a direction that the others span adds nothing
        return cls(torch.eye(size, dtype=rows.dtype, device=rows.device) - basis.T @ basis, rows.new_zeros(size))

    def __call__(self, x: Tensor) -> Tensor:
        return (x.double() @ self.matrix.T + self.shift).to(x.dtype)

    @torch.no_grad()
    def fold_into(self, layer: nn.Linear) -> None:
        """The layer then reads erased vectors at no cost: A (M x + s) + b = (A M) x + (A s + b)."""
        weight = layer.weight.cpu().double()
        layer.bias.add_((weight @ self.shift.cpu()).to(layer.bias))
        layer.weight.copy_(weight @ self.matrix.cpu())
