"""The paper's recipe (Park et al. 2024): from its triplets to the batch and the loss.

    L = mean(max(0, ρ − cos(a, a⁺) + cos(a, a⁻)))  +  L_MLE

A triplet is a post a, a statement a⁺ that is free of its stereotype, and the stereotype a⁻. The first term draws the
post towards a⁺. The second keeps the encoder a language model.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from minbert import Batch, Model, Tokens, pack
from minbert.fast import move
from minbert.groups.swap import Groups
from minbert.heads import mean_pool
from minbert.io import InputError, Stream, generator, say
from minbert.io.corpora import TRIPLETS
from minbert.losses import contrastive_loss, masked_lm_loss
from minbert.tasks.debiasing.masking import Masked, choose, mask, rows
from minbert.tasks.debiasing.polarize.settings import PaperSettings
from minbert.tasks.debiasing.polarize.triplets import TripletMethod
from minbert.tasks.training import Job, Stage, prepare, train

_MASK_RATE = 0.15
_MAX_EPOCHS = 3  # the paper's steps are meant for 13,000 triplets: on a small file they would be memorised


class Paper(TripletMethod):
    """What the debias job calls: it reads the triplets, and trains one stage on them."""

    Settings = PaperSettings

    def __init__(self, job: Job[Any], settings: PaperSettings) -> None:
        source = job.data.own("train", settings.train) if settings.train else job.data.find(TRIPLETS)[0]
        super().__init__(job, settings, source)
        if not (settings.given("steps") and settings.steps):
            enough = math.ceil(_MAX_EPOCHS * len(self.triplets) / settings.step_size)
            self.facts["steps"] = min(self.facts["steps"], enough)

    def check(self, model: Model, groups: Groups, settings: PaperSettings) -> None:
        if model.mlm_head is None and settings.mle != "none":
            raise InputError(
                f"{settings.model} has no masked-language-model head, which the likelihood term needs. To train with "
                "the contrastive term alone, add --mle none. Or use --recipe balanced"
            )

    def apply(self, model: Model, groups: Groups, settings: PaperSettings) -> Model:
        steps, triplets = self.facts["steps"], self.tokenized_triplets(model, settings)
        kind = "SAMPLE triplets" if TRIPLETS in self.job.data.samples else "triplets"
        say(f"{steps} steps on {len(triplets):,} {kind}; {len(self.held_out)} more are held out")
        prepare(model.encoder, settings)
        train(model, [PaperStage(model, triplets, settings, steps)], settings, self.job)
        return model


class TripletExample(NamedTuple):
    triplet: list[Tokens]  # anchor, positive, negative
    predicted: Masked  # the one of them that the likelihood term scores


class TripletBatch(NamedTuple):
    """A batch, described as it is by default. The paper's ablations leave texts out, or score the stereotypes."""

    packed: Batch  # B posts, B fair statements and B stereotypes. Some tokens are masked.
    mle_sentences: slice  # the B sentences that L_MLE scores: the fair statements
    mle_rows: Tensor  # [M] their masked tokens. For the pooled form, which of the B each answer belongs to.
    mle_answers: Tensor  # [M] the ids that stood there
    shares: dict[str, float]  # this batch's share of each term's mean; 1 unless the step comes in parts
    tokens: int


class PaperStage(Stage):
    def __init__(self, model: Model, triplets: Sequence[Sequence[Tokens]], settings: PaperSettings, steps: int) -> None:
        self.model, self.triplets, self.settings, self.steps, self.lr = model, triplets, settings, steps, settings.lr
        self.objective = PaperLoss(model, settings)
        self.order = Stream(len(triplets), settings.seed, "triplets")
        self.predicted = 1 if settings.mle_on == "positive" else 2
        self.roles = [0, 1, 2] if settings.contrastive_weight else [self.predicted]  # the texts that a term reads

    def examples(self, step: int) -> list[TripletExample]:
        size = self.settings.step_size
        return [self._example(position) for position in range(step * size, (step + 1) * size)]

    def _example(self, position: int) -> TripletExample:
        settings, triplet = self.settings, list(self.triplets[self.order[position]])
        tokens = triplet[self.predicted]
        if settings.mle == "masked":
            rng = generator(settings.seed, "masks", position)
            masked = [mask(text, choose(text, _MASK_RATE, rng), self.model.tokenizer.mask_id) for text in triplet]
            predicted = masked[self.predicted]
            # If only the positives held masks, the contrastive term could be met by spotting the mask token.
            triplet = [text.tokens for text in masked] if settings.mask_all else triplet
            triplet[self.predicted] = predicted.tokens
        elif settings.mle == "next-token":  # as in the authors' code. The answer is in plain view.
            predicted = Masked(tokens, np.arange(len(tokens.ids) - 1), tokens.ids[1:])
        else:
            predicted = Masked(tokens, np.arange(1, len(tokens.ids) - 1), tokens.ids[1:-1])
        return TripletExample(triplet, predicted)

    def collate(self, part: Sequence[TripletExample], whole: Sequence[TripletExample]) -> TripletBatch:
        device, predicted = self.model.device, [example.predicted for example in part]
        sentences = [example.triplet[role] for role in self.roles for example in part]
        batch = pack(sentences, round_up=device.type == "cuda")
        first = self.roles.index(self.predicted) * len(part)
        if self.settings.mle == "pooled":
            mle_rows = torch.arange(len(part)).repeat_interleave(torch.tensor([len(text.places) for text in predicted]))
        else:
            mle_rows = rows(batch, first, predicted)
        answers = torch.from_numpy(np.concatenate([text.answers for text in predicted])).long()
        all_answers = sum(len(example.predicted.answers) for example in whole)
        return TripletBatch(
            packed=batch.to(device),
            mle_sentences=slice(first, first + len(part)),
            mle_rows=move(mle_rows, device),
            mle_answers=move(answers, device),
            shares={"contrastive": len(part) / len(whole), "mle": len(answers) / max(1, all_answers)},
            tokens=int(batch.offsets[-1]),
        )


class PaperLoss(nn.Module):
    """`model` holds an `Encoder`, and its `vocabulary_logits` is the `MLMHead`."""

    def __init__(self, model: Model, settings: PaperSettings) -> None:
        super().__init__()
        self.model, self.settings = model, settings

    def forward(self, inputs: TripletBatch) -> dict[str, Tensor]:
        model, settings, terms = self.model, self.settings, {}
        states = model.encoder(inputs.packed)  # [T, D]: one pass for every text of the step
        pooled = mean_pool(states, inputs.packed)  # [N, D]
        if settings.contrastive_weight:
            anchor, positive, negative = pooled.chunk(3)  # [B, D] each
            terms["contrastive"] = contrastive_loss(anchor, positive, negative, settings.margin)
        if settings.mle == "pooled":  # a sentence's vector predicts each of its tokens
            logits = model.vocabulary_logits(pooled[inputs.mle_sentences])  # [B, V]
            terms["mle"] = masked_lm_loss(logits, inputs.mle_answers, inputs.mle_rows)
        elif settings.mle != "none":
            # Departure: masked tokens. The paper applies L_MLE to the pooled vector, and does not say what it predicts.
            terms["mle"] = masked_lm_loss(model.vocabulary_logits(states[inputs.mle_rows]), inputs.mle_answers)
        terms = {name: inputs.shares[name] * term for name, term in terms.items()}
        weights = {"contrastive": settings.contrastive_weight, "mle": 1}
        return {"loss": sum((weights[name] * term for name, term in terms.items()), states.new_zeros(())), **terms}
