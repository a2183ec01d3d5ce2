"""Adam with decoupled weight decay (Loshchilov and Hutter 2019)."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

_SLICE = 2**19  # values. A few slices of this size fit into a CPU's cache together.


def update(theta: Tensor, g: Tensor, m: Tensor, v: Tensor, numbers: Sequence[float]) -> None:
    """One step, in place, for the weights θ, their gradient g, and its running means m and v."""
    lr, beta1, beta2, eps, decay, clip, c1, c2 = numbers
    m.mul_(beta1).add_(g, alpha=(1 - beta1) * clip)  # m ← β₁·m + (1 − β₁)·g, where g is scaled by `clip`
    v.mul_(beta2).addcmul_(g, g, value=(1 - beta2) * clip**2)  # v ← β₂·v + (1 − β₂)·g²
    theta.mul_(1 - lr * decay)  # θ ← θ − lr·decay·θ
    theta.addcdiv_(m, v.sqrt().add_(eps * c2), value=-lr * c2 / c1)  # θ ← θ − lr·m̂ / (√v̂ + ε)


class AdamW(torch.optim.Optimizer):
    """With `max_grad_norm`, gradients are first scaled down so that together they have at most that norm.

    That leaves `.grad` as it was, and `grad_norm` keeps the norm.
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[dict[str, Any]],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        max_grad_norm: float | None = None,
    ) -> None:
        if min(lr, eps, weight_decay) < 0 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError("lr, eps and weight_decay must not be negative, and betas must lie in [0, 1)")
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})
        self.max_grad_norm = max_grad_norm
        self.grad_norm = torch.zeros(())  # √Σg², over all gradients
        self.update: Callable[..., None] = _update_in_slices  # on a CPU. A compiled `update` can take its place.

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        clip = self._clipping_factor()
        for group in self.param_groups:
            for t, parameters in self._count_step(group["params"]).items():
                # m and v start at 0, so step t corrects them: m̂ = m/c₁, and √v̂ = √v/c₂.
                beta1, beta2 = group["betas"]
                c1, c2 = 1 - beta1**t, (1 - beta2**t) ** 0.5
                numbers = group["lr"], beta1, beta2, group["eps"], group["weight_decay"], clip, c1, c2
                tensors = [(p, p.grad, self.state[p]["m"], self.state[p]["v"]) for p in parameters]
                if all(parameter.is_cpu for parameter in parameters):
                    self._update_one_by_one(tensors, numbers, t)
                else:
                    _update_together(tensors, numbers)
        return loss

    def _count_step(self, parameters: Iterable[Tensor]) -> dict[int, list[Tensor]]:
        """Count a step for each parameter that has a gradient, and give it a state at its first.

        Returns them by their counts, which differ because a head sits out the steps of another task.
        """
        by_step = defaultdict(list)
        for parameter in parameters:
            if parameter.grad is not None:
                state = self.state[parameter]
                if not state:
                    state.update(step=0, m=torch.zeros_like(parameter), v=torch.zeros_like(parameter))
                state["step"] += 1
                by_step[state["step"]].append(parameter)
        return by_step

    def _update_one_by_one(self, tensors: Sequence[Any], numbers: Sequence[Any], t: int) -> None:
        numbers = [float(number) for number in numbers]
        for theta, g, m, v in tensors:
            self.update(theta, g, m, v, numbers)
            # A rare word's m and v would sink to subnormal numbers, on which a CPU is many times slower. Adding 1e-30,
            # which is far below ε, keeps them normal for well over 16 steps.
            if t % 16 == 1:
                m += 1e-30
                v += 1e-30

    def _clipping_factor(self) -> Tensor | float:
        """The factor that scales the gradients. It stays a tensor, or the CPU would have to wait for a GPU."""
        gradients = [p.grad for group in self.param_groups for p in group["params"] if p.grad is not None]
        if self.max_grad_norm is None or not gradients:
            return 1.0
        if gradients[0].is_cpu:  # where a dot product is the fastest way to a norm
            self.grad_norm = torch.stack([g.flatten().dot(g.flatten()) for g in gradients]).sum().sqrt()
        else:
            self.grad_norm = torch.stack(torch._foreach_norm(gradients)).norm()
        return (self.max_grad_norm / (self.grad_norm + 1e-6)).clamp(max=1)


def _update_in_slices(theta: Tensor, g: Tensor, m: Tensor, v: Tensor, numbers: Sequence[float]) -> None:
    """A CPU mostly waits for memory, so it takes a large tensor in slices that stay in its cache for the update."""
    if not (theta.is_contiguous() and g.is_contiguous()):
        return update(theta, g, m, v, numbers)
    for start in range(0, theta.numel(), _SLICE):
        part = slice(start, start + _SLICE)
        update(theta.view(-1)[part], g.view(-1)[part], m.view(-1)[part], v.view(-1)[part], numbers)


def _update_together(tensors: Sequence[Any], numbers: Sequence[Any]) -> None:
    """The equations of `update` again, for a GPU, where launching an operation takes longer than computing it.

    Each of PyTorch's `_foreach` functions applies one operation to a whole list of tensors in a few launches.
    """
    theta, g, m, v = zip(*tensors, strict=True)
    lr, beta1, beta2, eps, decay, clip, c1, c2 = numbers
    g = torch._foreach_mul(g, clip)
    torch._foreach_lerp_(m, g, 1 - beta1)  # m ← β₁·m + (1 − β₁)·g
    torch._foreach_mul_(v, beta2)
    torch._foreach_addcmul_(v, g, g, value=1 - beta2)  # v ← β₂·v + (1 − β₂)·g²
    del g  # so that the roots can take its memory
    roots = torch._foreach_sqrt(v)
    torch._foreach_add_(roots, eps * c2)
    torch._foreach_mul_(theta, 1 - lr * decay)  # θ ← θ − lr·decay·θ
    torch._foreach_addcdiv_(theta, m, roots, value=-lr * c2 / c1)  # θ ← θ − lr·m̂ / (√v̂ + ε)


def decay_groups(model: nn.Module) -> list[dict[str, Any]]:
    """The trainable parameters in two groups: matrices decay; biases and norms, which are vectors, do not."""
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    matrices = [parameter for parameter in trainable if parameter.ndim > 1]
    vectors = [parameter for parameter in trainable if parameter.ndim <= 1]
    return [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}]
