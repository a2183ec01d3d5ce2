"""SMART's smoothness-inducing regulariser (Jiang et al. 2019), equation 1 in Rizk's paper."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Literal

import torch
from torch import Tensor

from .symmetric_kl import symmetric_kl

Norm = Literal["inf", "l2"]


def smart_loss(
    predict: Callable[[Tensor], Tensor],
    x: Tensor,
    *,
    eps: float = 1e-2,
    norm: Norm = "inf",
    steps: int = 1,
    step_size: float | None = None,
    shared_dropout: bool = True,
    regression: bool = False,
    noise: Tensor | None = None,
    example: Tensor | None = None,
    freeze: Iterable[Tensor] = (),
) -> tuple[Tensor, Tensor]:
    """Returns f(x), and R_s = max l_s(f(x + δ), f(x)) over ‖δ‖ ≤ ε, as far as `steps` of ascent find it.

    `predict` is f: it maps embeddings to [B, C] outputs. Use R_s where outputs should not jump under small changes.

    step_size       η. If left out it is 100 ε, the published ratio. The first δ is ε times `noise`.
    shared_dropout  every pass draws the same dropout masks, so that R_s measures δ and not dropout
    noise           standard normal values in the shape of x; drawn here if left out
    example         for packed tokens, the example that each row of x belongs to; else each row is one example
    freeze          parameters to freeze in the ascent: a compiled model would compute their gradients for nothing
    """
    if norm not in ("inf", "l2"):
        raise ValueError(f"norm is {norm!r}, and must be 'inf' or 'l2'")
    noise = torch.randn_like(x) if noise is None else noise
    eta, freeze = 100 * eps if step_size is None else step_size, list(freeze)

    def masks() -> AbstractContextManager[None]:
        return rewound(x.device) if shared_dropout else nullcontext()

    def project(delta: Tensor) -> Tensor:
        if norm == "inf":
            return delta.clamp(-eps, eps)
        return delta * (eps / _norms(delta, norm, example)).clamp(max=1)

    with masks():
        clean = predict(x)
    delta = project(eps * noise)
    for _ in range(steps):
        with masks(), _frozen(freeze), torch.enable_grad():
            distance = symmetric_kl(predict(x.detach() + delta.requires_grad_()), clean.detach(), regression=regression)
            (gradient,) = torch.autograd.grad(distance, delta)  # δ's alone: no parameter's .grad is touched
        delta = project(delta.detach() + eta * (gradient / _norms(gradient, norm, example)))
    return clean, symmetric_kl(predict(x + delta), clean, regression=regression)


def rewound(device: torch.device) -> AbstractContextManager[None]:
    """Put the random generator back afterwards, so that the next forward pass draws the same dropout masks."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


def _norms(values: Tensor, norm: Norm, example: Tensor | None) -> Tensor:
    """Each example's norm, never 0, in a shape that divides `values`."""
    rows, tiny = values.reshape(len(values), -1), torch.finfo(values.dtype).tiny
    example = torch.arange(len(rows), device=rows.device) if example is None else example
    zeros = rows.new_zeros(len(rows) + 1)  # room for any example's number
    largest = zeros.scatter_reduce(0, example, rows.abs().amax(1), "amax")  # of each row, then of each example
    sizes = largest[example].clamp(min=tiny)  # for each row, its example's
    if norm == "l2":  # scaled by the largest value first, since the square of a gradient at a small ε underflows
        squares = zeros.index_add(0, example, (rows / sizes[:, None]).square().sum(1))[example]
        sizes = (sizes * squares.sqrt()).clamp(min=tiny)
    return sizes.view(-1, *[1] * (values.ndim - 1))


@contextmanager
def _frozen(parameters: Iterable[Tensor]) -> Iterator[None]:
    thawed = [parameter for parameter in parameters if parameter.requires_grad]
    for parameter in thawed:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in thawed:
            parameter.requires_grad_(True)
