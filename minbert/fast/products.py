"""Linear layers, through whichever of PyTorch's two CPU libraries is the faster.

PyTorch multiplies float32 matrices with Intel's MKL. On AMD's processors with AVX-512, oneDNN runs at about twice
that rate. It also rounds differently, which moves a vocabulary logit by up to about 1e-4. So the training loop and
scoring in bulk ask for it, and a direct call of the encoder gives transformers' own values.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minbert.fast.device import cpu_name

_PREFER_ONEDNN = (
    "AMD" in cpu_name()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")  # it is not public, so a release may drop it
)
_SMALL = 2**16  # a layer with fewer weights has little to gain, and the call has a fixed cost
_use_onednn = False


@contextmanager
def fastest_products() -> Iterator[None]:
    """Within it, `linear` uses oneDNN where that is the faster."""
    global _use_onednn
    before, _use_onednn = _use_onednn, _PREFER_ONEDNN
    try:
        yield
    finally:
        _use_onednn = before


class Linear(nn.Linear):
    cast: Tensor | None = None  # the weight in bf16, while several passes share it

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.matrix, self.bias)

    @property
    def matrix(self) -> Tensor:
        if self.cast is None:
            return self.weight
        return self.cast if self.weight.requires_grad else self.cast.detach()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """x Wᵀ + b."""
    plain = x.is_cpu and x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if _use_onednn and plain and x.ndim == 2 and len(x) > 0 and weight.numel() >= _SMALL:
        # The operator's first call imports the compiler, which takes seconds that scoring can do without.
        return (_product if torch.is_grad_enabled() or torch.compiler.is_compiling() else _onednn)(x, weight, bias)
    return F.linear(x, weight, bias)


def _onednn(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a bᵀ + bias."""
    b = b if b.T.is_contiguous() else b.contiguous()
    return torch.ops.mkldnn._linear_pointwise(a, b, None if bias is None else bias.contiguous(), "none", [], "")


_product = torch.library.custom_op("minbert::product", _onednn, mutates_args=())  # torch.compile calls it as it is


@_product.register_fake
def _(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return a.new_empty(a.shape[0], b.shape[0])


def _backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
    """For y = x Wᵀ + b and g = ∂L/∂y: ∂L/∂x = g W, ∂L/∂W = gᵀ x, and ∂L/∂b is the sum of g's rows."""
    (x, weight), (for_x, for_weight, *for_bias) = ctx.saved_tensors, ctx.needs_input_grad
    gradients = _product(g, weight.T) if for_x else None, _product(g.T, x.T) if for_weight else None
    return *gradients, g.sum(0) if any(for_bias) else None


_product.register_autograd(_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:2]))
