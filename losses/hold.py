"""The hold term. It is in neither paper."""

from torch import Tensor


def hold_loss(pooled: Tensor, centres: Tensor, variance: Tensor | float | None = None) -> Tensor:
    """mean ‖pooled − m‖² / variance, for [N, D] sentence embeddings and their [N, D] targets m.

    With m from the starting model, it keeps the space as it was. It needs no masked-language-model head. Dividing by
    the `variance` of m, summed over its D values, makes one weight serve any model. If that is left out it is the
    batch's own.
    """
    m = centres.detach()
    variance = m.var(0).sum() if variance is None else variance
    return (pooled - m).square().sum() / max(1, len(m)) / variance
