"""What the loop trains."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import nn

from minbert.optim import decay_groups


class Stage(ABC):
    """A stretch of training with one objective and one optimiser. Steps count from 0 within it."""

    # It holds the weights, and maps a batch to the `loss` and its terms. Each is scaled by the batch's share of the
    # step, so that the sum over a step's batches is the step's mean.
    objective: nn.Module
    steps: int
    lr: float  # the peak rate

    def start(self) -> None:
        """Prepare, from the weights as they stand. It is called again on resuming, before `restore`."""

    def parameter_groups(self) -> list[dict[str, Any]]:
        """What the optimiser trains. A group with a `share` gets only that share of the rate."""
        return decay_groups(self.objective)

    @abstractmethod
    def examples(self, step: int) -> Sequence[Any]:
        """All the examples of a step. They follow from the seed and the step alone, so resuming finds the same."""

    @abstractmethod
    def collate(self, part: Sequence[Any], whole: Sequence[Any]) -> Any:
        """A batch for the objective, with a count of its `tokens`, from a part of a step's examples."""

    def clipping_scale(self, step: int) -> float:
        """How many times --max-grad-norm this step's gradient may be."""
        return 1

    def after_step(self, step: int) -> dict[str, Any]:
        """Update teachers and evaluate. What is returned joins the step's line in the log."""
        return {}

    def finish(self) -> None:
        """Leave the model as the next stage should find it."""

    def state(self) -> dict[str, Any]:
        """What a checkpoint needs, beside the model and the optimiser."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """The reverse of `state`."""
