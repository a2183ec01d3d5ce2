"""The polarizer's contrastive loss (Park et al. 2024)."""

import torch.nn.functional as F
from torch import Tensor


def contrastive_loss(anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 0.9) -> Tensor:
    """mean(max(0, margin − cos(a, a⁺) + cos(a, a⁻))) over [B, D] sentence embeddings.

    It draws a post towards a stereotype-free statement and away from the stereotype, until the first is closer by
    `margin`. It says nothing about words, so on its own it lets a language model decay: pair it with an MLE term.
    """
    violation = margin - F.cosine_similarity(anchor, positive) + F.cosine_similarity(anchor, negative)  # [B]
    return violation.relu().sum() / max(1, len(violation))
