"""What reads the encoder's states: the masked-language-model head, mean pooling, and the heads of tasks."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minbert.config import Config
from minbert.fast import Linear, linear
from minbert.packing import Batch

Form = Literal["cls", "sbert", "cosine-relu", "cosine-linear", "cosine-squared"]
Kind = Literal["classification", "regression", "multi-label", "one-logit"]


class MLMHead(nn.Module):
    """States to vocabulary logits. It costs a quarter of what the encoder does, so give it only the masked rows."""

    def __init__(self, config: Config, words: nn.Embedding) -> None:
        super().__init__()
        self.activation = config.mlm_activation
        self.dense = Linear(config.hidden_size, config.hidden_size, config.has_bias("classifier"))
        self.norm = config.new_norm()
        self.weight = words.weight if config.tie_word_embeddings else nn.Parameter(words.weight.detach().clone())
        self.bias = nn.Parameter(torch.zeros(config.vocab_size))

    def forward(self, states: Tensor) -> Tensor:
        return linear(self.norm(self.activation(self.dense(states))), self.weight, self.bias)  # [M, V]


def mean_pool(states: Tensor, batch: Batch) -> Tensor:
    """The mean of each sentence's states, special tokens included: [T, D] to [N, D]."""
    zeros = states.new_zeros(len(batch) + 1, states.shape[1])
    if states.is_cuda:  # where index_add adds in no fixed order, so the same text would not give the very same vector
        sums = zeros.index_put((batch.sentence,), states, accumulate=True)
    else:
        sums = zeros.index_add(0, batch.sentence, states)
    return sums[:-1] / batch.offsets.diff()[:, None]  # the extra row took the filler


@dataclass(frozen=True, kw_only=True)
class Task:
    """What a head predicts, and how.

    form  cls       a linear layer on tanh(pooler([CLS])), where pooler is BERT's D × D layer; a pair is one sequence
          sbert     a linear layer on (u, v, |u − v|), the pooled texts (Reimers and Gurevych 2019)
          cosine-*  cos(u, v) mapped to 0..5, with no weights
    """

    name: str
    labels: tuple[str, ...] = ()  # none for regression
    columns: tuple[str, ...] = ()  # the one or two text columns that it was trained on; none if unknown
    form: Form = "cls"
    one_logit: bool = False  # two classes from one logit, as in Rizk's paraphrase head
    range: tuple[float, float] = (0, 5)  # for regression, the values that the outputs 0 and 5 stand for
    multi_label: bool = False  # any number of the labels may hold, each by a sigmoid of its own
    saved_as_one: bool = False  # a `one_logit` head is saved with one output, and not with two

    @property
    def kind(self) -> Kind:
        if self.regression:
            return "regression"
        return "multi-label" if self.multi_label else "one-logit" if self.one_logit else "classification"

    @property
    def regression(self) -> bool:
        return not self.labels

    def probabilities(self, outputs: Tensor) -> Tensor:
        if self.multi_label:
            return outputs.sigmoid()
        return (F.pad(outputs, (1, 0)) if self.one_logit else outputs).softmax(-1)

    def values(self, outputs: Tensor) -> Tensor:
        return self.range[0] + (self.range[1] - self.range[0]) * outputs[:, 0].double() / 5

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """The mean over B rows, which may have [B] `weights`. Classes come as [B] indices or [B, C] probabilities."""
        if self.regression:
            losses = (outputs[:, 0] - targets).square()
        elif self.multi_label:  # summed over the labels: the log-likelihood of a row, as cross-entropy is
            losses = F.binary_cross_entropy_with_logits(outputs.view_as(targets), targets, reduction="none").sum(1)
        elif self.one_logit:
            yes = targets[:, 1] if targets.ndim == 2 else targets
            losses = F.binary_cross_entropy_with_logits(outputs[:, 0], yes, reduction="none")
        else:
            losses = F.cross_entropy(outputs, targets if targets.ndim == 2 else targets.long(), reduction="none")
        return (losses if weights is None else weights * losses).mean()


class Head(nn.Module):
    def __init__(self, task: Task, size: int) -> None:
        super().__init__()
        self.task = task
        if not task.form.startswith("cosine"):
            outputs = 1 if task.regression or task.one_logit else len(task.labels)
            self.linear = nn.Linear(3 * size if task.form == "sbert" else size, outputs)
            nn.init.normal_(self.linear.weight, std=0.02)
            nn.init.constant_(self.linear.bias, 2.5 if task.regression else 0)

    def forward(self, features: Tensor) -> Tensor:
        """[B, D], or [B, 2D] for (u, v), to [B, C]. Heads stay in float32, since losses compare close outputs."""
        with torch.autocast(features.device.type, enabled=False):
            features = features.to(torch.promote_types(features.dtype, torch.float32))
            if not self.task.form.startswith("cosine"):
                return self.linear(self.inputs(features))
            u, v = features.chunk(2, dim=1)
            cosine = F.cosine_similarity(u, v)[:, None]
            maps = {"relu": cosine.relu(), "linear": (cosine + 1) / 2, "squared": cosine.square()}
            return 5 * maps[self.task.form.removeprefix("cosine-")]

    def inputs(self, features: Tensor) -> Tensor:
        """What the linear layer reads."""
        if self.task.form == "cls":
            return features
        u, v = features.chunk(2, dim=1)
        return torch.cat([u, v, (u - v).abs()], dim=1)
