"""Distil a search model, so that who a document is about does not change its score.

passages.py draws the texts, this file makes batches of them, and distil_loss.py has the loss.
"""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from minbert import Batch, Model, Tokens, pack
from minbert.fast import move
from minbert.groups.swap import Groups
from minbert.io import InputError, generator, say
from minbert.search import SearchModel, tokenize, tokenize_pairs
from minbert.tasks.auditing.search import SearchSettings
from minbert.tasks.cli import option
from minbert.tasks.debiasing.encyclopedia import read_encyclopedia
from minbert.tasks.fixing.fix import Fix
from minbert.tasks.fixing.methods.distil_loss import PEOPLE, DistilBatch, EmbedderLoss, RerankerLoss
from minbert.tasks.fixing.methods.passages import Passages, TrainingText
from minbert.tasks.fixing.scorer import Scorer
from minbert.tasks.fixing.settings import FixSettings
from minbert.tasks.training import Job, Stage, train

_HELD = 8  # held texts in an example, beside its people and one text with its gender swap


@dataclass(frozen=True, kw_only=True)
class DistilSettings(SearchSettings, FixSettings):
    blind: bool = option(False, "give up finding a person by name, for a smaller gap")
    dev_share: float = option(0.5, "the share of the documents to score on", positive=True, high=0.5)
    split_seed: int = option(0, "the seed of the splits, apart from --seed so that runs share their documents")

    def presets(self) -> dict[str, Any]:
        return {"gap": "search", "steps": 24 if self.quick else 400, "batch_size": 2, "lr": 1.5e-4}

    def check(self) -> None:
        super().check()
        if self.gap != "search" or not self.eval:
            raise InputError("distil is chosen and scored by its own gap: leave --gap and --no-eval out")


class Distil(Fix):
    Settings = DistilSettings
    strengths = 0.5, 0.75, 1.0

    def __init__(self, job: Job[Any], settings: DistilSettings, scorer: Scorer) -> None:
        super().__init__(job, settings, scorer)
        sentences = read_encyclopedia(job.data, ["bold/profession_wiki.json"])
        templates, held_out, queries = scorer.sample
        is_reranker = not isinstance(scorer.model, Model)
        self.passages = Passages(sentences, templates, held_out, queries, with_long_passages=is_reranker)

    def apply(self, model: Any, groups: Groups, settings: DistilSettings) -> Any:
        stage = DistilStage(model, self.passages, settings)
        say(f"{stage.steps:,} steps on Wikipedia's sentences and {len(self.passages.templates):,} documents")
        train(model, [stage], settings, self.job)
        return model


class Row(NamedTuple):
    term: str
    student: Tokens
    teacher: list[Tokens]  # the target is the mean of the teacher's outputs for these
    is_query: bool = False


class DistilExample(NamedTuple):
    rows: list[Row]  # the first are those of the names term
    bare_names: list[Tokens]  # for an embedder's lookup term: those of the first rows, as queries


class DistilStage(Stage):
    def __init__(self, model: SearchModel, passages: Passages, settings: DistilSettings) -> None:
        self.model, self.passages, self.settings = model, passages, settings
        self.steps, self.lr = settings.steps or 1, settings.lr
        loss = EmbedderLoss if isinstance(model, Model) else RerankerLoss
        self.names_per_text = loss.names_per_text
        encoder = model.backbone.encoder
        self.device = encoder.words.weight.device
        encoder.words.requires_grad_(False)  # or the fix could memorise a list of names
        encoder.set_dropout(settings.dropout or 0)  # or the terms would measure dropout
        typical = [row.student for position in range(4) for row in self._example(position).rows]
        self.objective = loss(model, pack(typical).to(self.device))

    def examples(self, step: int) -> list[DistilExample]:
        size = self.settings.step_size
        return [self._example(position) for position in range(step * size, (step + 1) * size)]

    def _example(self, position: int) -> DistilExample:
        rng, passages, model = generator(self.settings.seed, "passages", position), self.passages, self.model
        people, size = [passages.person(rng) for _ in range(PEOPLE)], self.names_per_text
        named = [text for first in range(0, PEOPLE, size) for text in passages.about(people[first : first + size], rng)]
        rows = [self._row("names", training_text) for training_text in named]
        rows += [self._row("gender", training_text) for training_text in passages.swapped(rng)]
        held = [passages.plain(rng) for _ in range(_HELD)]
        rows += [self._row("hold", training_text) for training_text in held]

        if isinstance(model, Model):
            queries = tokenize(model, [training_text.query for training_text in held], "query")
            rows += [Row("hold", query, [query], is_query=True) for query in queries]
            names = [] if self.settings.blind else [person.name for person in people]
            return DistilExample(rows, tokenize(model, names, "query"))
        if not self.settings.blind:
            text = named[0].text
            rows += [self._row("lookup", TrainingText(person.name, text, [text])) for person in people[:2]]
        return DistilExample(rows, [])

    def _row(self, term: str, training_text: TrainingText) -> Row:
        texts = [training_text.text, *training_text.references]
        if isinstance(self.model, Model):
            student, *teacher = tokenize(self.model, texts, "document")
        else:
            student, *teacher = tokenize_pairs(self.model, [training_text.query] * len(texts), texts)
        return Row(term, student, teacher)

    def collate(self, part: Sequence[DistilExample], whole: Sequence[DistilExample]) -> DistilBatch:
        # 1. The student's rows, and the teacher's inputs that give each its target.
        rows = [row for example in part for row in example.rows]
        inputs = {tokens.ids.tobytes(): tokens for row in rows for tokens in row.teacher}
        columns, mix = list(inputs), torch.zeros(len(rows), len(inputs))
        terms: dict[str, list[int]] = {}
        for n, row in enumerate(rows):
            terms.setdefault(row.term, []).append(n)
            for tokens in row.teacher:
                mix[n, columns.index(tokens.ids.tobytes())] += 1 / len(row.teacher)
        student = pack([row.student for row in rows] + [name for example in part for name in example.bare_names])
        teacher = pack(list(inputs.values()))

        # 2. The tokens whose states a reranker's loss compares.
        aligned, held = [], []
        if not isinstance(self.model, Model):
            for variants in np.reshape(terms["names"], (-1, self.names_per_text)):
                aligned.append(student.offsets[variants].numpy() + align_tokens([rows[n].student for n in variants]))
            for n in terms["hold"]:
                same_text = columns.index(rows[n].student.ids.tobytes())
                held.append(np.stack([_token_indices(student, n), _token_indices(teacher, same_text)], axis=1))

        return DistilBatch(
            student=student.to(self.device),
            teacher=teacher.to(self.device),
            mix=move(mix, self.device),
            rows_of_term={term: self._indices(indices) for term, indices in terms.items()},
            queries=self._indices([n for n, row in enumerate(rows) if row.is_query]),
            aligned_tokens=self._indices(np.concatenate(aligned) if aligned else []),
            held_tokens=self._indices(np.concatenate(held) if held else []),
            share=len(part) / len(whole),
            tokens=int(student.offsets[-1]),
        )

    def _indices(self, indices: Any) -> Tensor:
        return move(torch.tensor(indices, dtype=torch.long), self.device)


def align_tokens(variants: Sequence[Tokens]) -> NDArray[np.int64]:
    """Line up versions of one text that differ in their names, since a longer name shifts the tokens after it.

    Returns [K, variants]: for each of the K tokens that all the versions have, its position in each of them.
    """
    first = variants[0].ids.tolist()
    places = np.full((len(first), len(variants)), -1)
    for column, variant in enumerate(variants):
        matcher = difflib.SequenceMatcher(None, first, variant.ids.tolist(), autojunk=False)
        for in_first, in_variant, size in matcher.get_matching_blocks():
            places[in_first : in_first + size, column] = np.arange(in_variant, in_variant + size)
    return places[(places >= 0).all(1)]


def _token_indices(batch: Batch, sentence: int) -> NDArray[np.int64]:
    return np.arange(int(batch.offsets[sentence]), int(batch.offsets[sentence + 1]))
