"""Fairness tuning: equations 3 and 4 in Rizk's paper."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .symmetric_kl import symmetric_kl


def fairness_loss(
    first: Tensor,
    second: Tensor,
    initial: tuple[Tensor, Tensor] | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    regression: bool = False,
) -> Tensor:
    """symKL(P₁, P₂) + α·KL(P₁‖P₁⁰) + β·KL(P₂‖P₂⁰), for the [B, C] logits of sentences and of their swaps.

    `initial` holds the logits from before tuning. Without it only the first term is left, which any constant
    prediction brings to 0: then add the task's own loss, or the classifier collapses.
    """
    loss = symmetric_kl(first, second, regression=regression)
    if initial is not None:
        loss = loss + alpha * _kl(first, initial[0], regression) + beta * _kl(second, initial[1], regression)
    return loss


def _kl(now: Tensor, then: Tensor, regression: bool) -> Tensor:
    now, then = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (now, then.detach()))
    if regression:  # half of l_s, as KL is of the symmetric KL between two Gaussians
        return symmetric_kl(now, then, regression=True) / 2
    count = max(1, len(now))
    if now.ndim == 1 or now.shape[-1] == 1:
        now, then = (F.pad(x.reshape(-1, 1), (1, 0)) for x in (now, then))  # σ(z) is the softmax of (0, z)
    log_p = now.log_softmax(-1)
    return (log_p.exp() * (log_p - then.log_softmax(-1))).sum() / count
