"""The likelihood term that keeps an encoder a language model (Devlin et al. 2019)."""

from torch import Tensor


def masked_lm_loss(logits: Tensor, targets: Tensor, rows: Tensor | None = None) -> Tensor:
    """mean(−log softmax(logits)[target]) for [M, V] logits and [M] token ids.

    With `rows`, target i is scored by `logits[rows[i]]`, so one prediction can answer for many tokens.
    """
    log_p = logits.log_softmax(-1)
    picked = log_p.gather(1, targets[:, None]) if rows is None else log_p[rows, targets]
    return -picked.sum() / max(1, len(targets))
