"""Stages of fine-tuning, Rizk's recipes, and which task each step belongs to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from minbert.io import InputError
from minbert.tasks.cli import Options, option

MIN_STEPS = 100  # unless a length is given, since a few epochs of a small file are too few steps to learn from
Sampling = Literal["annealed", "proportional", "round-robin", "sequential"]
Recipe = Literal[
    "interleaved", "baseline", "frozen", "reduced", "full-then-reduced", "full-reduced-heads",
    "cosine-v1", "cosine-v2", "smart-reduced", "full-then-smart",
]  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class StagePlan(Options):
    """A [[stages]] table."""

    epochs: int = option(1, "the model is scored after each", low=1, high=10_000)
    shares: dict[str, float] = option({}, "the share of a task's rows in one epoch; each takes new ones", positive=True)
    frozen: bool = option(False, "train the heads alone")
    lr: float | None = option(None, "if left out, --lr, or --head-lr for a frozen stage", positive=True)
    smart: bool = option(True, "whether --smart applies to this stage")
    keep: Literal["best", "best-heads", "last"] = option("best", "best-heads keeps each head's own best epoch")

    def check(self) -> None:
        if self.keep == "best-heads" and not self.frozen:
            raise InputError("keep: best-heads needs a frozen stage, since heads of different epochs share one encoder")


def _rizk(*stages: StagePlan, **more: Any) -> dict[str, Any]:
    settings = {"batch_size": 8, "lr": 1e-5, "warmup": 0, "schedule": "constant", "sampling": "sequential"}
    settings |= {"weight_decay": 0, "max_grad_norm": 0, "head_dropout": 0.3, "smart_eps": 1e-2, "smart_every": 1}
    return settings | {"stages": stages} | more


def _reduced(epochs: int) -> StagePlan:
    return StagePlan(epochs=epochs, shares={"paraphrase": 1 / 20})


RECIPES: dict[str, dict[str, Any]] = {
    "interleaved": {"stages": (StagePlan(epochs=3, shares={"sst": 2 / 3, "paraphrase": 0.1, "sts": 2 / 3}),)},
    # The nine rows of Rizk's Table 1, in its order.
    "baseline": _rizk(StagePlan(epochs=10)),
    "frozen": _rizk(StagePlan(epochs=10, frozen=True)),
    "reduced": _rizk(_reduced(5)),
    "full-then-reduced": _rizk(StagePlan(epochs=2), _reduced(10)),
    "full-reduced-heads": _rizk(
        StagePlan(epochs=2), _reduced(3), StagePlan(epochs=30, frozen=True, keep="best-heads"), head_lr=1e-5
    ),
    "cosine-v1": _rizk(_reduced(10), sts_form="sbert"),  # Rizk does not say which form is which
    "cosine-v2": _rizk(_reduced(10), sts_form="cosine-relu"),
    "smart-reduced": _rizk(_reduced(10), smart=True),
    "full-then-smart": _rizk(StagePlan(epochs=2, smart=False), _reduced(10), smart=True),
}


def epoch_sizes(plan: StagePlan, rows: dict[str, int], step_size: int) -> list[int]:
    """Steps of each task in one epoch."""
    return [math.ceil(count * plan.shares.get(name, 1) / step_size) for name, count in rows.items()]


def divide(total: int, weights: Sequence[int]) -> list[int]:
    """Split --steps among stages in proportion to their own lengths, with at least one each."""
    ends = np.round(np.cumsum(weights) / sum(weights) * (total - len(weights))).astype(int)
    return [1 + int(steps) for steps in np.diff(ends, prepend=0)]


def epoch_ends(steps: int, epochs: int) -> list[int]:
    return sorted({math.ceil(steps * epoch / epochs) for epoch in range(1, epochs + 1)})


def task_order(sizes: Sequence[int], steps: int, epochs: int, sampling: Sampling) -> list[int]:
    """The task of each step. A task's share of the steps is its size to the power α.

    α is 1 for proportional and 0 for round-robin. Annealed (Stickland and Murray 2019) takes it from 1 to 0.2, so the
    small tasks weigh most at the end. Departure: α falls with each step, not each epoch, and tasks are not drawn at
    random but take turns in those proportions. Both matter only in short runs, which they make steadier.
    """
    order, credit = [], np.zeros(len(sizes))
    for step in range(steps):
        alpha = {"annealed": 1 - 0.8 * step / max(1, steps - 1), "round-robin": 0}.get(sampling, 1)
        weights = np.power(sizes, float(alpha))
        credit += weights / weights.sum()
        order.append(int(credit.round(9).argmax()))
        credit[order[-1]] -= 1
    if sampling == "sequential":  # Rizk's order: within an epoch, one task after the other
        ends = epoch_ends(steps, epochs)
        order = [task for start, end in zip([0, *ends], ends, strict=False) for task in sorted(order[start:end])]
    return order
