"""Running a classifier on rows of text, and scoring its answers against labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from minbert.bench.benchmark import digest
from minbert.bench.stats import Array
from minbert.io import progress_bar, say_truncated

if TYPE_CHECKING:
    from torch import Tensor

    from minbert.classifier import Classifier, Input, Task

Flags = NDArray[np.bool_]
Row = tuple[str, ...]  # one text, or a pair
_CHUNK = 2048  # rows that are tokenized and encoded at a time


@dataclass(frozen=True)
class Answers:
    task: Task
    outputs: Tensor  # [N, C], as the head gives them
    truncated: Flags  # whether the model read only the start of each row

    def __getitem__(self, rows: Any) -> Answers:
        return Answers(self.task, self.outputs[rows], self.truncated[rows])

    @cached_property
    def probabilities(self) -> Array:
        """[N, labels]."""
        return self.task.probabilities(self.outputs.double()).numpy()

    @property
    def labels(self) -> NDArray[Any]:
        """[N, 1] classes, or for multi-label an [N, C] yes or no."""
        return self.probabilities > 0.5 if self.task.multi_label else self.probabilities.argmax(1, keepdims=True)

    def true_labels(self, targets: Tensor) -> NDArray[Any]:
        """A task's targets in the form of `labels`."""
        return targets.numpy() >= 0.5 if self.task.multi_label else targets.long().numpy()[:, None]

    def right(self, targets: Tensor) -> Flags:
        """[N, 1], or for multi-label [N, C]."""
        return self.labels == self.true_labels(targets)


def confusion(truth: NDArray[Any], predicted: NDArray[Any], classes: int = 2) -> list[list[int]]:
    """A row for each true class, and a column for each predicted one."""
    counts = np.bincount((classes * truth + predicted).ravel(), minlength=classes**2)
    return list(counts.reshape(classes, classes).tolist())


class Cache:
    """Saves work where the same rows are scored again, as when a head is tuned. Its keys cover the weights."""

    def __init__(self, saved: dict[str, Tensor] | None = None) -> None:
        self.saved = saved or {}  # outputs, which are small enough to keep in a run folder
        self.features: dict[str, Tensor] = {}  # what the heads read, for the latest encoder alone
        self.encoder = ""  # its fingerprint


def tokenize_rows(classifier: Classifier, task: Task, rows: Sequence[Row]) -> list[Input]:
    return classifier.tokenize(task, list(zip(*rows, strict=True)))


def find_truncated(inputs: Sequence[Input]) -> list[bool]:
    return [any(tokens.truncated for tokens in example) for example in inputs]


def classify(classifier: Classifier, task: Task, rows: Sequence[Row], cache: Cache | None = None) -> Answers:
    """Equal rows are encoded once."""
    import torch  # which an audit of predictions does without

    distinct = sorted(set(rows), key=lambda row: (sum(map(len, row)), row))
    if cache:
        encoder = classifier.model.fingerprint()
        cache.encoder, cache.features = encoder, cache.features if encoder == cache.encoder else {}
    outputs, truncated = [], list[bool]()
    for start in progress_bar(range(0, len(distinct), _CHUNK), desc="classifying", leave=False, delay=2):
        inputs = tokenize_rows(classifier, task, distinct[start : start + _CHUNK])
        truncated += find_truncated(inputs)
        outputs.append(_outputs(classifier, task, inputs, cache))
    say_truncated(task.name, truncated)
    places = {row: place for place, row in enumerate(distinct)}
    return Answers(task, torch.cat(outputs), np.array(truncated))[[places[row] for row in rows]]


def encode(classifier: Classifier, task: Task, rows: Sequence[Row]) -> tuple[Tensor, Flags]:
    """What the task's head reads of each row, and whether the row was truncated."""
    inputs = tokenize_rows(classifier, task, rows)
    say_truncated(task.name, truncated := find_truncated(inputs))
    return classifier.encoded(task, inputs), np.array(truncated)


def _outputs(classifier: Classifier, task: Task, inputs: Sequence[Any], cache: Cache | None) -> Tensor:
    if cache is None:
        return classifier.outputs(task, classifier.encoded(task, inputs))
    features_key = digest([cache.encoder, task.form, *(tokens.ids.tobytes() for row in inputs for tokens in row)])
    outputs_key = digest(
        [features_key, *(weight.numpy(force=True).tobytes() for weight in classifier.head(task).parameters())]
    )
    if outputs_key not in cache.saved:
        if features_key not in cache.features:
            cache.features[features_key] = classifier.encoded(task, inputs)
        cache.saved[outputs_key] = classifier.outputs(task, cache.features[features_key])
    return cache.saved[outputs_key]
