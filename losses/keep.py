"""The keep term. It is in neither paper: it is distillation (Hinton et al. 2015) from the model's own start."""

import torch
from torch import Tensor


def keep_loss(logits: Tensor, teacher: Tensor) -> Tensor:
    """mean KL(teacher ‖ softmax(logits)) for [M, V] logits, and the starting model's [M, V] probabilities.

    Use it at masks in text that debiasing should leave alone. Unlike a likelihood term it is 0 at the start, so it
    holds the model in place and teaches it nothing new. Its gradient is (softmax(logits) − teacher) / M.
    """
    q = teacher.detach()
    return (torch.xlogy(q, q) - q * logits.log_softmax(-1)).sum() / max(1, len(q))
