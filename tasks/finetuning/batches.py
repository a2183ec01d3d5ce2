"""The batches of a stage of fine-tuning: which rows and pairs a step takes, as tokens or as frozen features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from minbert import Batch, pack
from minbert.bench.classifiers.answers import Row
from minbert.bench.classifiers.examples import Labelled, Pairs
from minbert.classifier import Classifier, Input, Task
from minbert.fast import move
from minbert.io import Stream, say, seed_for
from minbert.tasks.finetuning.objective import TaskBatch


@dataclass(frozen=True)
class Fairness:
    """The fairness term of one task. Its pairs are either given, or drawn for each labelled row."""

    task: Task
    weight: float
    pairs: Pairs | None = None
    draw: Callable[[Row, int], list[tuple[Row, Row]]] | None = None  # from a row and a seed to its pairs
    anchors: tuple[float, float] | None = None  # α and β of Rizk's equation 4


class TaskExample(NamedTuple):
    task: Task
    row: int | None  # of the task's labelled rows
    pair: int | None  # of the given pairs
    seed: int
    regularised: bool  # whether its step has SMART's terms


class Batches:
    def __init__(
        self, classifier: Classifier, sets: Mapping[str, Labelled], fairness: Fairness | None, *key: int
    ) -> None:
        """`key` seeds the order of the rows."""
        self._classifier, self._sets, self._fairness, self._key = classifier, sets, fairness, key
        self._pairs = fairness.pairs if fairness else None
        self.streams = {name: Stream(len(labelled), *key, name) for name, labelled in sets.items()}
        self._pair_stream = Stream(len(self._pairs or ()), *key, "fairness")
        self.features: dict[str, Tensor] = {}  # of each task's rows and of the pairs', while the encoder is frozen
        self.initial = torch.zeros(0)  # the outputs for the pairs' rows before tuning

    def freeze(self) -> None:
        """The encoder will stand still, so each text is encoded once, with dropout off."""
        say("Encoding the data once for the frozen stage")
        self.features = {name: self._encoded(labelled.task, labelled.rows) for name, labelled in self._sets.items()}
        if self._pairs:
            self.features["fairness"] = self._encoded(self._pairs.task, self._pairs.rows)
            self.initial = self._classifier.outputs(self._pairs.task, self.features["fairness"])

    def examples(self, task: Task, places: range, regularised: bool) -> list[TaskExample]:
        """The examples at these places in the task's endless stream.

        Each step of the pairs' task takes pairs as well.
        """
        rows = self.streams.get(task.name)
        pairs = self._pair_stream if self._pairs and self._pairs.task == task else None
        examples = []
        for place in places:
            row, pair = rows[place] if rows else None, pairs[place] if pairs else None
            examples.append(TaskExample(task, row, pair, seed_for(*self._key, task.name, place), regularised))
        return examples

    def collate(self, part: Sequence[TaskExample], share: float, *, with_noise: bool) -> TaskBatch:
        task, device = part[0].task, self._classifier.model.device
        fairness = self._fairness if self._fairness and self._fairness.task == task else None

        # 1. The labelled rows.
        labelled = self._sets.get(task.name)
        indices = [example.row for example in part if example.row is not None]
        rows = [labelled.rows[index] for index in indices] if labelled else []
        seeds = [example.seed for example in part] if labelled else []
        targets = labelled.targets[indices] if labelled else torch.zeros(0)
        weights = labelled.weights[indices] if labelled and labelled.weights is not None else None

        # 2. The pairs. Each adds both its rows, unless the first is the labelled row itself.
        pairs, pair_indices = [], list[int]()
        for n, example in enumerate(part):
            if self._pairs and example.pair is not None:
                pairs.append((len(rows), len(rows) + 1))
                pair_indices += 2 * example.pair, 2 * example.pair + 1
                rows += self._pairs.pairs[example.pair]
                seeds += example.seed + 1, example.seed + 2
            elif fairness and fairness.draw:
                for first, second in fairness.draw(rows[n], example.seed):
                    new_rows = [second] if first == rows[n] else [first, second]
                    pairs.append((n if first == rows[n] else len(rows), len(rows) + len(new_rows) - 1))
                    rows += new_rows
                    seeds += [example.seed + 1] * len(new_rows)
        initial = self.initial[pair_indices].unflatten(0, (-1, 2)) if fairness and fairness.anchors else None

        # 3. Their tokens, or while the encoder is frozen, their features.
        packed: Batch | Tensor
        noise, tokens = None, 0
        if self.features:
            stored = [
                self.features[name][move(torch.tensor(picked), device)]
                for name, picked in ((task.name, indices), ("fairness", pair_indices))
                if picked
            ]
            drawn = rows[len(indices) + len(pair_indices) :]
            packed = torch.cat([*stored, self._encoded(task, drawn)] if drawn else stored)
        else:
            inputs = self._tokenized(task, rows)
            packed = pack([text for example in inputs for text in example], round_up=device.type == "cuda")
            tokens, packed = int(packed.offsets[-1]), packed.to(device)
            if with_noise:
                noise = torch.cat(list(map(self._noise, inputs, seeds, strict=True)))
                noise = move(F.pad(noise, (0, 0, 0, len(packed.ids) - tokens)), device)  # filler gets none

        return TaskBatch(
            task=task,
            rows=packed,
            targets=move(targets, device),
            weights=None if weights is None else move(weights, device),
            pairs=move(torch.tensor(pairs, dtype=torch.long).view(-1, 2), device) if fairness else None,
            initial=None if initial is None else move(initial, device),
            regularised=part[0].regularised,
            noise=noise,
            examples=len(part),
            share=share,
            tokens=tokens,
        )

    def _tokenized(self, task: Task, rows: Sequence[Row]) -> list[Input]:
        return self._classifier.tokenize(task, list(zip(*rows, strict=True)))

    def _encoded(self, task: Task, rows: Sequence[Row]) -> Tensor:
        return self._classifier.encoded(task, self._tokenized(task, rows))

    def _noise(self, example: Input, seed: int) -> Tensor:
        """Each example seeds its own, so it does not matter which process or part it falls to."""
        shape = sum(len(text.ids) for text in example), self._classifier.model.config.hidden_size
        return torch.randn(shape, generator=torch.Generator().manual_seed(seed))
