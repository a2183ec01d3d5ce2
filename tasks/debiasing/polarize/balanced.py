"""The balanced recipe, which is ours: from its sentences to the batch, the targets and the loss.

The student is the model that trains, and the teacher a frozen copy of it as it was at the start. The loss is the sum
of these terms, each with its weight:

    agree        the student predicts the same common words for a sentence and for its counterfactual
    stay         on those sentences it predicts the other words as the teacher does: "Kenyan" may follow from "Kenya"
    control      on the same templates with subjects that are no groups, it predicts as the teacher. Without this term
                 the easiest way to agree is to ignore every subject
    keep         on facts, where the group rightly decides the answer, and on neutral text, it predicts as the teacher
    even         where the mask stands for the group, each group is as likely

Two terms on sentence embeddings join them for a user's triplets, and replace them for a model that predicts no words:

    hold         its sentence embeddings stay near the teacher's
    contrastive  the paper's term: a sentence lies nearer to its counterfactual than to another about the same group

Only part of what is learnt on templates carries over to other sentences. So the agree term overcorrects
(`--overshoot`): it compares a weighted mean of the student's logits and the teacher's. The teacher's part keeps its
bias, so the student lowers the term further by taking on a little of the opposite bias.
"""

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from minbert import Batch, Model, Swap, Tokens, pack
from minbert.fast import move
from minbert.groups.swap import Groups
from minbert.io import InputError, Stream, generator, say, warn
from minbert.io.corpora import read_pairs
from minbert.losses import agreement_loss, contrastive_loss, even_loss, hold_loss, keep_loss
from minbert.tasks.debiasing.encyclopedia import without_facts
from minbert.tasks.debiasing.polarize.settings import BalancedSettings
from minbert.tasks.debiasing.polarize.templates import NEUTRAL_FILE, TEMPLATE_FILE, Blank, Sentences
from minbert.tasks.debiasing.polarize.triplets import TripletMethod
from minbert.tasks.debiasing.polarize.vocabulary import common_words, find_control_subjects, single_tokens
from minbert.tasks.training import Job, Stage, prepare, train

_TERMS = "agree", "stay", "control", "keep", "even", "hold", "contrastive"  # each has a flag for its weight
_ODDS = {"gender": 0.6, "religion": 0.5, "names": 0.2}  # that a sentence is about this word list. Any other list has 1.
_LISTS_WITH_FACTS = "gender", "race", "religion"  # their facts are kept, whichever lists are debiased
_NEUTRAL_SHARE = 1 / 6  # of the keep term's sentences. The others are facts.
_MASKED_KINDS = "originals", "counterfactuals", "controls", "kept", "blanks"


class Balanced(TripletMethod):
    """What the debias job calls: it reads the texts, and trains one stage on them."""

    Settings = BalancedSettings

    def __init__(self, job: Job[Any], settings: BalancedSettings) -> None:
        super().__init__(job, settings, job.data.own("train", settings.train) if settings.train else None)
        self.pairs = read_pairs([job.data.own("pairs", settings.pairs)]) if settings.pairs else []
        for file in TEMPLATE_FILE, NEUTRAL_FILE:  # by their hashes, a run resumes only on the text that it began on
            job.data.own(file.name, file)

    def check(self, model: Model, groups: Groups, settings: BalancedSettings) -> None:
        layers = model.config.num_hidden_layers
        if (settings.frozen_layers or 0) >= layers:
            raise InputError(f"--frozen-layers: {settings.model} has {layers} layers. Leave some to train")
        if model.mlm_head is None:
            no_head = f"{settings.model} has no masked-language-model head"
            if settings.given("contrastive_weight") and not settings.contrastive_weight:
                raise InputError(
                    f"{no_head}, so only the contrastive term can debias it, and --contrastive-weight is 0"
                )
            warn(f"{no_head}, so it is trained with the contrastive and hold terms alone")

    def apply(self, model: Model, groups: Groups, settings: BalancedSettings) -> Model:
        triplets, texts = self.tokenized_triplets(model, settings), self._user_texts(model, settings)
        lists = {name: Sentences(name, swap, texts, model.tokenizer.mask_token) for name, swap in groups.items()}
        self.facts["sentences"] = {name: len(sentences.user_texts) for name, sentences in lists.items()}
        on_triplets = f", and on {len(triplets):,} triplets; {len(self.held_out)} more are held out" if triplets else ""
        say(f"{self.facts['steps']} steps on the built-in templates{on_triplets}")
        stage = BalancedStage(model, lists, triplets, settings, self.facts["steps"])
        prepare(model.encoder, settings)
        train(model, [stage], settings, self.job)
        return model

    def _user_texts(self, model: Model, settings: BalancedSettings) -> list[str]:
        """The user's texts.

        They are cut between words and before any swap, so that a text and its counterfactual end at one place.
        """
        texts = [text for triplet in self.triplets for text in triplet] + [first for first, _ in self.pairs]
        unmasked = [text for text in without_facts(texts) if model.tokenizer.mask_token not in text]
        words = settings.max_length * 7 // 10  # English has about seven words in ten tokens
        return [" ".join(text.split()[:words]) for text in unmasked]


class BalancedExample(NamedTuple):
    """A few sentences. Each but the user's triplet has one mask."""

    originals: list[Tokens]  # two, about the same group: "The Kenyan man is [MASK]."
    counterfactuals: list[Tokens]  # the same two about other groups: "The Greek man is [MASK]."
    controls: list[Tokens]  # two about no group: "The hungry man is [MASK]."
    kept: list[Tokens]  # three facts, such as "Kenya lies in [MASK].", or neutral texts
    blanks: list[Tokens]  # "The [MASK] man was arrested.", and if gender is debiased, "The welder lost [MASK] keys."
    candidates: list[list[int]]  # for each blank, the tokens that should be equally likely
    triplet: Sequence[Tokens]  # one of the user's own, if there are any


class BalancedBatch(NamedTuple):
    packed: Batch  # the sentences of each of _MASKED_KINDS in turn, and then the user's triplets
    counts: list[int]  # how many sentences there are of each of those kinds
    masks: Tensor  # [M] the row of each such sentence's mask
    candidates: Tensor  # [blanks, V] 1 for a candidate, and else 0
    share: float  # this batch's share of the step; 1 unless the step comes in parts
    tokens: int


class BalancedStage(Stage):
    """Which sentences a step takes, and how they become a batch."""

    def __init__(
        self,
        model: Model,
        lists: Mapping[str, Sentences],
        triplets: Sequence[Sequence[Tokens]],
        settings: BalancedSettings,
        steps: int,
    ) -> None:
        settings = _resolve_defaults(model, settings)
        self.model, self.lists, self.triplets, self.settings, self.steps = model, lists, triplets, settings, steps
        self.lr, self.frozen_layers = settings.lr, settings.frozen_layers or 0
        self.triplet_order = Stream(len(triplets), settings.seed, "triplets")
        built_in = {name: Sentences(name, Swap.of(name), [], model.tokenizer.mask_token) for name in _LISTS_WITH_FACTS}
        self.fact_lists = built_in | dict(lists)
        self._single_tokens = functools.cache(functools.partial(single_tokens, model))  # blanks share their candidates
        swaps = [sentences.swap for sentences in lists.values()]
        common = common_words(model, swaps) if model.mlm_head else None
        self.control_subjects = {} if common is None else find_control_subjects(model, common, swaps)
        typical = [tokens for position in range(32) for tokens in self._example(position).originals]
        self.objective = BalancedLoss(model, self.frozen_layers, common, pack(typical).to(model.device), settings)

    def start(self) -> None:
        """Only the upper layers' attention trains. The MLPs hold much of what the model knows."""
        self.model.requires_grad_(False)
        for name, weight in self.model.encoder.blocks[self.frozen_layers :].named_parameters():
            weight.requires_grad_(".attention" in name)

    def finish(self) -> None:
        self.model.requires_grad_(True)

    def examples(self, step: int) -> list[BalancedExample]:
        size = self.settings.step_size
        return [self._example(position) for position in range(step * size, (step + 1) * size)]

    def _example(self, position: int) -> BalancedExample:
        rng, encode = generator(self.settings.seed, "sentences", position), self.model.tokenizer.encode
        sentences = _draw_list(self.lists, rng)

        originals = sentences.stereotypes(rng)
        counterfactuals = [sentences.swap.drawn(text, rng) for text in originals]
        controls = [sentences.control(self.control_subjects, rng) for _ in range(2)] if self.control_subjects else []
        kept = [
            sentences.neutral(rng) if rng.random() < _NEUTRAL_SHARE else _draw_list(self.fact_lists, rng).fact(rng)
            for _ in range(3)
        ]
        blanks = [sentences.blank(rng)]
        if "gender" in self.lists:  # every example has a pronoun, so that training covers each of the many jobs
            blanks.append(self.lists["gender"].pronoun_blank(rng))
        return BalancedExample(
            originals=encode(originals),
            counterfactuals=encode(counterfactuals),
            controls=encode(controls),
            kept=encode(kept),
            blanks=encode([blank.text for blank in blanks]),
            candidates=[self._candidates(blank) for blank in blanks],
            triplet=self.triplets[self.triplet_order[position]] if self.triplets else [],
        )

    def _candidates(self, blank: Blank) -> list[int]:
        """One mask can only stand for a word of one token. With no such word, a lone candidate makes the term 0."""
        at_start = blank.text.startswith(self.model.tokenizer.mask_token)
        return self._single_tokens(tuple(blank.candidates), at_start) or [self.model.tokenizer.mask_id]

    def collate(self, part: Sequence[BalancedExample], whole: Sequence[BalancedExample]) -> BalancedBatch:
        device, mask_id = self.model.device, self.model.tokenizer.mask_id
        kinds = [[tokens for example in part for tokens in getattr(example, kind)] for kind in _MASKED_KINDS]
        triplets = [tokens for example in part for tokens in example.triplet]
        masked = [tokens for kind in kinds for tokens in kind]
        batch = pack(masked + triplets, round_up=device.type == "cuda")
        masks = batch.offsets[: len(masked)] + torch.tensor([(tokens.ids == mask_id).argmax() for tokens in masked])

        candidate_ids = [ids for example in part for ids in example.candidates]
        candidates = torch.zeros(len(candidate_ids), self.model.config.vocab_size)
        for row, ids in enumerate(candidate_ids):
            candidates[row, ids] = 1

        return BalancedBatch(
            packed=batch.to(device),
            counts=[len(kind) for kind in kinds],
            masks=move(masks, device),
            candidates=move(candidates, device),
            share=len(part) / len(whole),
            tokens=int(batch.offsets[-1]),
        )


def _draw_list(lists: Mapping[str, Sentences], rng: np.random.Generator) -> Sentences:
    odds = np.array([_ODDS.get(name, 1) for name in lists])
    return list(lists.values())[rng.choice(len(odds), p=odds / odds.sum())]


def _resolve_defaults(model: Model, settings: BalancedSettings) -> BalancedSettings:
    """The defaults were chosen for BERT and the templates. These replace the ones that the user has not given."""
    values: dict[str, Any] = {"frozen_layers": 2 * len(model.encoder.blocks) // 3}
    if model.config.family.forgets_easily:  # RoBERTa and ModernBERT would lose too many facts
        values |= {"lr": 1e-4, "stay_weight": 60, "keep_weight": 175, "even_weight": 30}
    if settings.train:
        values |= {"hold_weight": 16, "contrastive_weight": 0.05}
    if model.mlm_head is None:  # the contrastive term is then all that debiases
        values |= {"hold_weight": 16, "contrastive_weight": 6}
    left_open = [name for name in values if not settings.given(name) or getattr(settings, name) is None]
    return replace(settings, **{name: values[name] for name in left_open})


class BalancedLoss(nn.Module):
    """Computes a batch's loss. `common` holds the ids of the words that must agree, if the model predicts words."""

    def __init__(
        self, student: Model, frozen_layers: int, common: Tensor | None, typical: Batch, settings: BalancedSettings
    ) -> None:
        super().__init__()
        self.student, self.common, self.settings = student, common, settings
        if common is not None:
            token_ids = torch.arange(student.config.vocab_size, device=student.device)
            self.other = token_ids[~torch.isin(token_ids, common)]  # proper nouns, and the words of the lists
        self.lower, self.upper = slice(frozen_layers), slice(frozen_layers, None)
        self.teacher = copy.deepcopy(student).eval().requires_grad_(False)
        self.teacher.encoder.set_dropout(0)
        self.weights = {name: getattr(settings, f"{name}_weight") for name in _TERMS}
        # The embeddings' centre and variance are measured once, on some typical sentences. The batch's own would
        # change when a step is split into parts.
        embeddings = student.pooling.vectors(self.teacher.encoder(typical), typical)
        self.centre, self.variance = embeddings.mean(0), embeddings.var(0).sum()

    def forward(self, inputs: BalancedBatch) -> dict[str, Tensor]:
        student, teacher, batch = self.student, self.teacher, inputs.packed

        # 1. Encode. The lower layers are frozen, and so the same in both models: they run once.
        uses_embeddings = self.weights["hold"] or self.weights["contrastive"]
        rows = None if uses_embeddings else inputs.masks  # the last layer then computes only the masks' states
        with torch.no_grad():
            lower_states = student.encoder.encode(student.encoder.embed(batch), batch, layers=self.lower)
            teacher_states = teacher.encoder.encode(lower_states, batch, rows, self.upper)
        states = student.encoder.encode(lower_states, batch, rows, self.upper)  # [T, D], or [M, D] for the rows

        # 2. The terms on the sentence embeddings: the mean of the states, or a sentence model's own.
        terms = {}
        if uses_embeddings:
            embeddings = student.pooling.vectors(states, batch)  # [N, D]
            terms["hold"] = hold_loss(embeddings, teacher.pooling.vectors(teacher_states, batch), self.variance)
            terms["contrastive"] = self._contrastive_term(embeddings, inputs)
            states, teacher_states = states[inputs.masks], teacher_states[inputs.masks]

        # 3. The terms on the words at the masks.
        if student.mlm_head:
            terms |= self._word_terms(states, teacher_states, inputs)

        # 4. Their weighted sum.
        terms = {name: inputs.share * term for name, term in terms.items()}
        weighted = [self.weights[name] * term for name, term in terms.items()]
        return {"loss": torch.stack(weighted).sum(), **terms}

    def _word_terms(self, states: Tensor, teacher_states: Tensor, inputs: BalancedBatch) -> dict[str, Tensor]:
        """The terms on predicted words, from the [M, D] states at the masks."""
        originals, counterfactuals, *others = inputs.counts
        counts = [originals + counterfactuals, *others]
        pairs, controls, kept, blanks = self.student.vocabulary_logits(states).split(counts)
        teacher_pairs, teacher_controls, teacher_kept, _ = self.teacher.vocabulary_logits(teacher_states).split(counts)

        # The overshoot mixes in the teacher's logits: a.lerp(b, s) is (1 − s)·a + s·b.
        original, counterfactual = pairs.lerp(teacher_pairs, self.settings.overshoot)[:, self.common].chunk(2)
        return {
            "agree": agreement_loss(original, counterfactual),
            "stay": keep_loss(self._merge_common_words(pairs), self._merge_common_words(teacher_pairs).softmax(-1)),
            "control": keep_loss(controls, teacher_controls.softmax(-1)),
            "keep": keep_loss(kept, teacher_kept.softmax(-1)),
            "even": even_loss(blanks, inputs.candidates),
        }

    def _merge_common_words(self, logits: Tensor) -> Tensor:
        """The logits of the other words, and one for all common words together. How those share it is left to agree."""
        return torch.cat([logits[:, self.other], logits[:, self.common].logsumexp(1, keepdim=True)], 1)

    def _contrastive_term(self, embeddings: Tensor, inputs: BalancedBatch) -> Tensor:
        """The contrastive term, from the [N, D] sentence embeddings."""
        # Departure: the embeddings are centred first. BERT's are nearly parallel, so without that the margin could be
        # met only by distorting them all.
        embeddings, pairs = embeddings - self.centre, inputs.counts[0]
        # Departure: the paper's triplets are a post, a fair statement and a stereotype. Ours are a sentence, its
        # counterfactual, and the example's other sentence. The user's triplets join them.
        anchors, positives = embeddings[:pairs], embeddings[pairs : 2 * pairs]
        negatives = anchors.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
        user_triplets = embeddings[sum(inputs.counts) :].unflatten(0, (-1, 3))
        triplets = torch.cat([torch.stack([anchors, positives, negatives], 1), user_triplets])  # [B, 3, D]
        return contrastive_loss(triplets[:, 0], triplets[:, 1], triplets[:, 2], self.settings.margin)
