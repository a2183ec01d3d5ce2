"""The agreement term. It is in neither paper: it is Rizk's symmetric KL, over words."""

from torch import Tensor

from .symmetric_kl import symmetric_kl


def agreement_loss(first: Tensor, second: Tensor) -> Tensor:
    """symKL(softmax(first), softmax(second)) / 4, averaged over the rows of two [M, V] logits.

    `first` is a model's prediction at the mask of a sentence, and `second` that for the same sentence about another
    group. Both get gradients. For close predictions, a quarter of the symmetric KL is the sum of both sides' KL to
    their mean.
    """
    return symmetric_kl(first, second) / 4
