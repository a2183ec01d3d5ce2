"""One idea a file. Each takes tensors and returns a scalar (SMART takes a function), for any PyTorch model."""

from .agreement import agreement_loss
from .bregman import bregman_loss
from .contrastive import contrastive_loss
from .even import even_loss
from .fairness import fairness_loss
from .hold import hold_loss
from .keep import keep_loss
from .masked_lm import masked_lm_loss
from .smart import rewound, smart_loss
from .symmetric_kl import symmetric_kl

__all__ = [
    "agreement_loss", "bregman_loss", "contrastive_loss", "even_loss", "fairness_loss", "hold_loss", "keep_loss",
    "masked_lm_loss", "rewound", "smart_loss", "symmetric_kl",
]  # fmt: skip
