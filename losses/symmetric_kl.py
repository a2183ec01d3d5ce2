"""How far apart two predictions are: l_s in Jiang et al. (2019), and equation 3 in Rizk's paper."""

import torch
from torch import Tensor


def symmetric_kl(a: Tensor, b: Tensor, *, regression: bool = False) -> Tensor:
    """The mean over B examples of KL(P‖Q) + KL(Q‖P) = Σ (p − q)(log p − log q), for [B, C] logits.

    One logit stands for a Bernoulli variable, since a softmax over it would always give 0, and [B, C, 1]
    for C such variables. For `regression` it is the squared difference. Both arguments get gradients. The product form
    cannot go below 0, as the sum of two KLs does through rounding when P is close to Q.
    """
    a, b = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (a, b))
    if regression:
        terms = (a - b).square()
    elif a.ndim == 1 or a.shape[-1] == 1:
        terms = (a.sigmoid() - b.sigmoid()) * (a - b)
    else:
        log_p, log_q = a.log_softmax(-1), b.log_softmax(-1)
        terms = (log_p.exp() - log_q.exp()) * (log_p - log_q)
    return terms.sum() / max(1, len(terms))
