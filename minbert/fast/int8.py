"""Serving with 8-bit integers in the blocks' matrix products. All else stays in float32.

Each row of a weight matrix, and each token's vector, is scaled so that its largest value is 127, and rounded:

    x Wᵀ ≈ s · (round(x/s) · round(W/r)ᵀ) · r

A token has a scale of its own, so a text's answer does not depend on what else is in its batch.
"""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from minbert.io import InputError
from minbert.model import Model


def rounded(x: Tensor, top: int = 127) -> tuple[Tensor, Tensor]:
    """Whole numbers from −top to top, and the scale of each row."""
    scale = torch.maximum(x.amax(1, keepdim=True), -x.amin(1, keepdim=True)).clamp_(min=1e-30) / top
    return (x * scale.reciprocal()).round_(), scale


def _product(x: Tensor, packed: Any, scale: Tensor) -> Tensor:
    """`x` is unsigned, with 128 for 0. Signed, it is a thousand times slower on a CPU with AVX-512 and no AMX."""
    zeros = torch.zeros(len(scale), dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        x, 1.0, 128, packed, scale, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


@functools.cache
def _top_weight() -> int:
    """A CPU without VNNI adds two products in 16 bits, which overflow unless the weights keep to 7."""
    packed = torch.ops.onednn.qlinear_prepack(torch.full((64, 64), 127, dtype=torch.int8), None)
    sums = _product(torch.full((64, 64), 255, dtype=torch.uint8), packed, torch.ones(64))
    return 127 if (sums == 64 * 127 * 127).all() else 63


class Int8Linear(nn.Module):
    def __init__(self, layer: nn.Linear, for_onnx: bool) -> None:
        super().__init__()
        whole, scale = rounded(layer.weight.detach(), _top_weight())
        self.bias = torch.zeros(len(scale)) if layer.bias is None else layer.bias.detach()
        self._scale = scale[:, 0]
        self._packed = torch.ops.onednn.qlinear_prepack(whole.to(torch.int8), None)
        self.whole = whole.to(torch.int8).T.contiguous() if for_onnx else None

    def forward(self, x: Tensor) -> Tensor:
        whole, scale = rounded(x)
        unsigned = whole.add_(128).to(torch.uint8)
        if torch.compiler.is_exporting():
            inputs = unsigned, self.whole, torch.tensor(128, dtype=torch.uint8)
            shape = x.shape[0], len(self.bias)
            sums = torch.onnx.ops.symbolic("::MatMulInteger", inputs, dtype=torch.int32, shape=shape, version=18)
            return sums.float() * self._scale * scale + self.bias
        y = _product(unsigned, self._packed, self._scale)
        return torch.addcmul(self.bias, y, scale, out=y)


def to_int8(model: Model, *, for_onnx: bool = False) -> None:
    """Quantise the model in place. It can then predict and embed, and can no longer be trained or saved."""
    if model.device.type != "cpu" or not torch.backends.mkldnn.is_available():
        raise InputError("--precision int8 needs --device cpu, and a PyTorch that was built with oneDNN")
    for name, layer in list(model.encoder.blocks.named_modules()):
        if isinstance(layer, nn.Linear):
            model.encoder.blocks.set_submodule(name, Int8Linear(layer, for_onnx))
            del layer.weight  # now, so that the memory never holds both forms of all weights
