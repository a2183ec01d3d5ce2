"""Two ways to keep less for the backward pass."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minbert.fast.products import Linear


def without_gelus() -> torch.autograd.graph.saved_tensors_hooks:
    """GELU's output is a quarter of what a block keeps, and its input is kept anyway. So it is computed again."""

    def pack(x: Tensor) -> tuple[Tensor, str | None]:
        node: Any = x.grad_fn
        if node is not None and node.name() == "GeluBackward0":
            return node._saved_self.detach(), node._saved_approximate
        return x.detach(), None

    def unpack(packed: tuple[Tensor, str | None]) -> Tensor:
        x, form = packed
        return x if form is None else F.gelu(x, approximate=form)

    return torch.autograd.graph.saved_tensors_hooks(pack, unpack)


@contextmanager
def cast_once(module: nn.Module) -> Iterator[None]:
    """All passes within it share one bf16 copy of each weight matrix. Autocast would make and keep one for each."""
    layers = [layer for layer in module.modules() if isinstance(layer, Linear)]
    try:
        for layer in layers:
            layer.cast = layer.weight.bfloat16()
        yield
    finally:
        for layer in layers:
            layer.cast = None
