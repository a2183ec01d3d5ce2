"""More masked-token training (Devlin et al. 2019), which `cda` and `dropout` both are."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from minbert import Batch, Model, Tokens, pack
from minbert.fast import move
from minbert.groups.swap import Groups
from minbert.io import InputError, generator, say
from minbert.losses import masked_lm_loss
from minbert.tasks.debiasing.baselines.baseline import Baseline
from minbert.tasks.debiasing.masking import Masked, choose, rows
from minbert.tasks.debiasing.method import MethodSettings
from minbert.tasks.training import Stage, prepare, train

BUDGET = 195_000  # tokens: as many as the default polarize recipe trains on
_MAX_EPOCHS = 3  # or a small file would be memorised


class Continued(Baseline):
    """Departure: bias-bench takes 2,000 steps of 512 passages. This stops at `BUDGET`, unless --steps is given."""

    @abstractmethod
    def corpus(self, groups: Groups) -> list[str]:
        """The texts, in the order of training."""

    def check(self, model: Model, groups: Groups, settings: MethodSettings) -> None:
        if model.mlm_head is None:
            raise InputError(f"{settings.model} has no masked-language-model head, which cda and dropout train")
        texts = self.corpus(groups)
        if not texts:
            raise self.too_little("there is no sentence to train on")
        self._rows = model.tokenizer.encode(texts, max_length=settings.max_length)
        tokens_read = np.cumsum([len(tokens.ids) for tokens in self._rows] * _MAX_EPOCHS)
        examples = min(len(tokens_read), int(tokens_read.searchsorted(BUDGET / (10 if settings.quick else 1))) + 1)
        steps = settings.steps or math.ceil(examples / settings.step_size)
        epochs, rest = divmod(steps * settings.step_size, len(texts))
        self.facts |= {
            "steps": steps,
            "tokens": int(epochs * tokens_read[len(texts) - 1] + (tokens_read[rest - 1] if rest else 0)),
        }

    def apply(self, model: Model, groups: Groups, settings: MethodSettings) -> Model:
        say("{steps} steps on {tokens:,} tokens".format(**self.facts))
        prepare(model.encoder, settings)
        train(model, [MaskedStage(model, self._rows, settings, self.facts["steps"])], settings, self.job)
        return model


class MaskedBatch(NamedTuple):
    packed: Batch
    rows: Tensor  # [M] the tokens that are asked
    answers: Tensor  # [M]
    share: float  # this batch's share of the step's answers
    tokens: int


class MaskedLMLoss(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: MaskedBatch) -> dict[str, Tensor]:
        logits = self.model.vocabulary_logits(self.model.encoder(inputs.packed, inputs.rows))
        return {"loss": inputs.share * masked_lm_loss(logits, inputs.answers)}


@dataclass(eq=False)
class MaskedStage(Stage):
    model: Model
    texts: Sequence[Tokens]
    settings: MethodSettings
    steps: int

    def __post_init__(self) -> None:
        self.objective, self.lr = MaskedLMLoss(self.model), self.settings.lr

    def examples(self, step: int) -> list[Masked]:
        size = self.settings.step_size
        return [self._masked(position) for position in range(step * size, (step + 1) * size)]

    def _masked(self, position: int) -> Masked:
        """15% of the tokens are asked. Of those, 80% are masked, 10% replaced at random, and 10% left in view."""
        tokens, rng = self.texts[position % len(self.texts)], generator(self.settings.seed, "masks", position)
        places = choose(tokens, 0.15, rng)
        roll = rng.random(len(places))
        shown = tokens.masked(places[roll < 0.9].tolist(), self.model.tokenizer.mask_id)
        replaced = places[(roll >= 0.8) & (roll < 0.9)]
        shown.ids[replaced] = rng.integers(self.model.config.vocab_size, size=len(replaced))
        return Masked(shown, places, tokens.ids[places])

    def collate(self, part: Sequence[Masked], whole: Sequence[Masked]) -> MaskedBatch:
        device = self.model.device
        batch = pack([text.tokens for text in part], round_up=device.type == "cuda")
        answers = torch.from_numpy(np.concatenate([text.answers for text in part])).long()
        asked = move(rows(batch, 0, part), device), move(answers, device)
        share = len(answers) / max(1, sum(len(text.answers) for text in whole))
        return MaskedBatch(batch.to(device), *asked, share, int(batch.offsets[-1]))
