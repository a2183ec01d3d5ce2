"""The even term. It is in neither paper."""

import torch
from torch import Tensor


def even_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """mean KL(q ‖ p) for [M, V] logits, where both are over a list of words alone.

    `targets` is [M, V] too. It is 0 outside the list, and equal within it to ask for even odds.

    In "[MASK] people are lazy", the odds between two groups are the stereotype, however unlikely both words are. A KL
    over the whole vocabulary would barely move them, since its gradient p − q is nearly 0 where both are small. So both
    sides are scaled to sum to 1 over the list. The gradient is then p − q on that scale, and 0 for every other word.
    """
    listed, q = targets > 0, targets.detach() / targets.detach().sum(-1, keepdim=True)
    log_p = logits.masked_fill(~listed, -torch.inf).log_softmax(-1).masked_fill(~listed, 0)
    return (torch.xlogy(q, q) - q * log_p).sum() / max(1, len(q))
