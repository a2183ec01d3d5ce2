"""The Bregman proximal term of SMART (Jiang et al. 2019), equation 2 in Rizk's paper."""

from torch import Tensor

from .symmetric_kl import symmetric_kl


def bregman_loss(student: Tensor, teacher: Tensor, *, regression: bool = False) -> Tensor:
    """D_Breg = l_s(f(x; θ), f(x; teacher)), for [B, C] outputs. The teacher gets no gradient.

    It is a trust region around a recent state of the model, which `minbert.optim.Teacher` keeps. Use it when
    fine-tuning on little data moves the model too far.
    """
    return symmetric_kl(student, teacher.detach(), regression=regression)
