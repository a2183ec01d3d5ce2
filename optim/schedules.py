"""How the learning rate changes from step to step, and from layer to layer."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from torch import nn

Schedule = Literal["linear", "cosine", "constant"]


def lr_factor(step: int, steps: int, warmup: float = 0.1, schedule: Schedule = "linear") -> float:
    """The share of the peak rate for step 0, 1, ..., steps − 1.

    It rises in a line over the first `warmup` share of the steps, and then falls towards 0 or stays. No step gets a
    rate of 0, which would waste it.
    """
    rising = round(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    progress = (step - rising) / max(1, steps - rising)
    return {"linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2, "constant": 1.0}[schedule]


def by_layer(groups: Iterable[dict[str, Any]], layers: Sequence[nn.Module], decay: float) -> list[dict[str, Any]]:
    """Split an optimiser's groups, so that the rate can fall from the top layer down (Howard and Ruder 2018).

    Each new group has a `share` of the rate: decay^k for the kth layer from the top. `layers` go from the bottom up.
    A parameter counts for the last layer that holds it, and one that is in none has the whole rate.
    """
    shares: dict[nn.Parameter, float] = {}
    for height, layer in enumerate(layers):
        shares |= dict.fromkeys(layer.parameters(), decay ** (len(layers) - height))
    parts: dict[tuple[int, float], dict[str, Any]] = {}
    for number, group in enumerate(groups):
        for parameter in group["params"]:
            share = shares.get(parameter, 1)
            part = parts.setdefault((number, share), group | {"params": [], "share": share})
            part["params"].append(parameter)
    return list(parts.values())
