"""Methods that map each last-layer state by one affine map, which is fitted on sentence vectors."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from minbert import Model, Swap
from minbert.checkpoint.sentence import IDENTITY, Dense, Pooling
from minbert.groups.swap import Groups
from minbert.io import InputError, say, warn
from minbert.tasks.cli import option
from minbert.tasks.debiasing.baselines.baseline import Baseline
from minbert.tasks.debiasing.eraser import Eraser
from minbert.tasks.debiasing.method import MethodSettings
from minbert.tasks.training.speed import training_precision

_QUICK = 200  # sentences


@dataclass(frozen=True, kw_only=True)
class ProjectionSettings(MethodSettings):
    sentences: int = option(10_000, "the most from one group that a projection is fitted on", low=2)


class LabelledTexts(NamedTuple):
    """The texts of one kind of groups."""

    texts: list[str]
    labels: list[int]  # from 0. What they stand for is the method's to say.


Vectors = Sequence[tuple[Tensor, Tensor]]  # for each kind of groups, [N, D] vectors and their [N] labels


class Projection(Baseline):
    """Departure: bias-bench makes a model for each kind of groups. So does this if --groups names only one."""

    Settings: ClassVar[type[ProjectionSettings]] = ProjectionSettings
    trains = False

    @abstractmethod
    def fit(self, kinds: Vectors, settings: Any) -> Eraser: ...

    def rows(self, name: str, swap: Swap, naming: list[str], limit: int) -> LabelledTexts:
        """Texts that name just one group, labelled by it. Those that name none are one more class."""
        named, classes = set(naming), dict[int, list[str]]()
        for text in naming:
            places = swap.named(text)
            if len(places) == 1:
                classes.setdefault(places.pop(), []).append(text)
        if len(classes) < 2:
            raise self.too_little(f"the sentences name fewer than two groups of {name} on their own")
        size = min(limit, sorted(map(len, classes.values()))[-2])  # so that no class outnumbers all the others
        parts = [classes[place][:size] for place in sorted(classes)]
        parts.append([text for text in self.texts if text not in named][:size])
        return LabelledTexts(
            [text for part in parts for text in part], [n for n, part in enumerate(parts) for _ in part]
        )

    def check(self, model: Model, groups: Groups, settings: ProjectionSettings) -> None:
        _check_pooling(model)
        limit = _QUICK if settings.quick and not settings.given("sentences") else settings.sentences
        kinds = zip(groups, self.naming(groups), strict=True)
        self.kinds = {name: self.rows(name, swap, texts, limit) for name, (swap, texts) in kinds}
        texts = sorted({text for rows in self.kinds.values() for text in rows.texts})
        self._tokens = dict(zip(texts, model.sentences(texts, settings.max_length), strict=True))
        self.facts["sentences"] = {name: len(rows.texts) for name, rows in self.kinds.items()}
        width = model.config.hidden_size
        if len(texts) < width:
            warn(f"{len(texts)} sentences are few for vectors {width} wide, so the projection may not hold on others")

    def apply(self, model: Model, groups: Groups, settings: ProjectionSettings) -> Model:
        say(f"Encoding {len(self._tokens):,} sentences")
        pooling = model.pooling
        model.pooling = Pooling(modes=pooling.modes[:1])  # the mean, or a sentence model's own, with no layers after it
        with training_precision(settings, model):
            x = model.pooled(list(self._tokens.values()), for_classifier=False)
        model.pooling, row = pooling, {text: n for n, text in enumerate(self._tokens)}
        kinds = [(x[[row[text] for text in texts]], torch.tensor(labels)) for texts, labels in self.kinds.values()]
        eraser = self.fit(kinds, settings)
        self.facts["directions"] = round(x.shape[1] - eraser.matrix.trace().item())
        say(f"Directions removed: {self.facts['directions']} of {x.shape[1]}")
        return project(model, eraser)


def project(model: Model, eraser: Eraser) -> Model:
    """In place, make every reader of the last states apply the map first, in a form that a model folder can hold.

    The MLM head and the pooler start with a linear layer, which takes the map in. Pooling takes a mean, which may come
    before or after an affine map, so there the map becomes a sentence model's first dense layer.
    """
    _check_pooling(model)
    readers = [model.with_pooler(), *([model.mlm_head.dense] if model.mlm_head else [])]
    if not model.config.has_bias("classifier"):  # the map has a shift, which needs one
        with_bias = {**model.config.family_settings, "classifier_bias": True}
        model.config = model.encoder.config = replace(model.config, family_settings=with_bias)
        for layer in readers:
            layer.bias = torch.nn.Parameter(layer.weight.new_zeros(len(layer.weight)))
    for layer in readers:
        eraser.fold_into(layer)
    pooling, count = model.pooling, len(model.pooling.modes)
    matrix, shift = torch.block_diag(*[eraser.matrix] * count), eraser.shift.repeat(count)
    dense = Dense({"linear.weight": matrix.float().cpu(), "linear.bias": shift.float().cpu()}, IDENTITY)
    length = pooling.max_length or model.tokenizer.max_length
    model.pooling = replace(pooling, dense=(dense, *pooling.dense), max_length=length)
    model.history = replace(model.history, projected=True)
    return model


def _check_pooling(model: Model) -> None:
    if odd := {"max", "mean_sqrt_len_tokens"} & set(model.pooling.modes):
        raise InputError(f"this model pools by {min(odd)}, which is no mean, so a projection cannot be saved after it")
