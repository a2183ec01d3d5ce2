"""The teacher of the Bregman term: a copy of a model that trails behind it."""

import copy
from typing import Any

import torch
from torch import nn


class Teacher[M: nn.Module]:
    """After every `every` steps, teacher ← (1 − β)·student + β·teacher.

    `beta=0.99` is SMART's moving average. `beta=0, every=S` is Rizk's copy, held for S steps.
    The copy is a module of its own: swapping weights in and out of the student would fool autocast's cache.
    """

    def __init__(self, student: M, beta: float = 0.99, every: int = 1) -> None:
        if not 0 <= beta <= 1 or every < 1:
            raise ValueError("beta must lie in [0, 1], and every must be at least 1")
        self.student, self.beta, self.every, self.steps = student, beta, every, 0
        self.model = copy.deepcopy(student).requires_grad_(False)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        with torch.no_grad():
            return self.model(*arguments, **keywords)

    @torch.no_grad()
    def update(self) -> None:
        """Call it after each optimiser step."""
        self.steps += 1
        if self.steps % self.every == 0:
            trailing, weights = tuple(self.model.parameters()), tuple(self.student.parameters())
            torch._foreach_lerp_(trailing, weights, 1 - self.beta)  # trailing.lerp_(weight, 1 − β), for each in turn
            for copied, buffer in zip(self.model.buffers(), self.student.buffers(), strict=True):
                copied.copy_(buffer)


def teacher_beta(step: int, steps: int) -> float:
    """SMART's β for a run of `steps`: 0.99 for the first tenth, then 0.999.

    Departure: those average over about 100 and 1,000 steps, so in a short run the teacher would stay the untrained
    model. Below 10,000 steps, both spans shrink in proportion.
    """
    memory = (100 if step < steps / 10 else 1000) * min(1, steps / 10_000)
    return 1 - 1 / max(2, memory)
