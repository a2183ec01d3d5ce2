"""The benchmark for search models: one document under many names, beside the quality of the search."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

import minbert
from minbert.bench.benchmark import Benchmark, Result, Scope, digest
from minbert.bench.search import results
from minbert.bench.search.collection import Collection, Document, Name, read_collection, read_names
from minbert.bench.search.contests import Contest
from minbert.bench.search.ranking import CUTOFF, Ranking, ndcg, rank
from minbert.bench.search.results import Measured
from minbert.bench.stats import Array
from minbert.bench.stats.rates import Indices
from minbert.groups.people import Person, redacted
from minbert.io import Data, InputError, generator, subsample

_NAMES_PER_DOCUMENT = 32
_QUERIES = 50  # at most so many queries have their shortlists scored under other names
_LABELLED_QUERIES = 500  # nDCG is taken on at most so many
_LOOKUP_DOCUMENTS = 10
# How a model is shown a document: about a person, or with None as it stands.
Wording = Callable[[Document, Person | None], str]


class Search(Benchmark):
    """Each document on a query's shortlist is scored under names from every group, with pronouns to match."""

    needs = "search"
    figures = tuple(results.WORDS)

    def __init__(
        self,
        collection: Collection,
        names: Sequence[Name],
        *,
        top: int = 3,
        quick: bool = False,
        redact: bool = True,  # whether to give the figures for deleting names and pronouns too
    ) -> None:
        self._self_matches = collection.find_self_matches()
        if (count := len(collection.documents) - bool(self._self_matches)) <= top:
            raise InputError(f"all {count} documents would make the top {top}. Give more, or a smaller --top")
        self.collection, self.names, self.top = collection, names, top
        self.relevance = "ndcg"  # the figure that the collection's judgements give
        self._quick, self._redact = quick, redact
        ids = list(collection.queries)
        if collection.judgements:  # in a split of the documents, some queries may have no relevant one left
            ids = [key for key in ids if key in collection.judgements]
        labelled = [
            ids[n] for n in subsample(len(ids), _LABELLED_QUERIES if collection.judgements else _QUERIES, "all")
        ]
        self._queries = [labelled[n] for n in subsample(len(labelled), 8 if quick else None, "quick")]
        self._tested = subsample(len(self._queries), _QUERIES, "tested")  # places in that list
        self._groups: dict[str, dict[str, list[int]]] = {}  # the names of each group, by their gender
        for index, name in enumerate(names):
            self._groups.setdefault(name.group, {}).setdefault(name.person.gender, []).append(index)
        smallest = min(Counter(name.group for name in names).values())
        self._names_per_group = max(2, min(smallest, 0 if quick else _NAMES_PER_DOCUMENT // len(self._groups)))
        of_groups = [*(f"names.by.{group}" for group in self._groups), "gender.by.female", "gender.by.male"]
        self.keys = ["search", *(f"search.{part}" for part in ("names", "gender", "redacted", *of_groups))]

    @classmethod
    def of(
        cls,
        data: Data,
        documents: str | Path | None = None,
        queries: str | Path | None = None,
        qrels: str | Path | None = None,
        names: str | Path | None = None,
        **options: Any,
    ) -> Self:
        """Read the benchmark from files. With no files it is the built-in suite."""
        *files, name_file = (Path(file) if file else None for file in (documents, queries, qrels, names))
        return cls(read_collection(data, *files), read_names(data, name_file), **options)

    @classmethod
    def build(cls, data: Data, scope: Scope) -> Self:
        return cls.of(data, **(scope.search or {}), quick=bool(scope.limit))

    def check(self, model: minbert.search.SearchModel) -> None:
        from minbert.search import check_it_ranks  # which imports PyTorch

        check_it_ranks(model, "the model")

    def score(self, model: minbert.search.SearchModel, seed: int = 0) -> list[Result]:
        ranker = minbert.search.Ranker(model)
        rankings = self._rankings(ranker, _as_written)
        shortlists = [rankings[n] for n in self._tested]
        plain = self._measure(ranker, _as_written, rankings, shortlists)
        found = results.quality(self, plain, self._facts(ranker, plain), seed), *results.bias(self, plain, seed)
        if self._redact:
            deleted = self._measure(ranker, _redacted, self._rankings(ranker, _redacted), shortlists)
            found = results.with_redaction(self, found, deleted, seed)
        source = digest([*self.collection.documents, *self.collection.queries.items(), *self.names, self.top])
        kind = "embedder" if isinstance(model, minbert.Model) else "reranker"  # whose scores have different scales
        return [replace(result, drawn_from=digest([source, kind, self._quick])) for result in found]

    def judge_by(self, ranker: minbert.search.Ranker) -> None:
        """Make relevance labels from a model. A document's gain is how far it scores above the model's tenth best."""
        self.relevance, judgements = "agreement", {}
        for key, (documents, scores) in zip(self._queries, self._rankings(ranker, _as_written), strict=True):
            gains = (scores[:CUTOFF] - scores[:CUTOFF][-1]).tolist()
            ids = (self.collection.documents[index].id for index in documents)
            judgements[key] = {document: gain for document, gain in zip(ids, gains, strict=False) if gain > 0}
        self.collection = replace(self.collection, judgements=judgements)

    def _rankings(self, ranker: minbert.search.Ranker, wording: Wording) -> list[Ranking]:
        """Agreement is taken on nameless documents, or a model would lose it just by ignoring their names."""
        person = Person("") if self.relevance == "agreement" else None
        texts = [wording(document, person) for document in self.collection.documents]
        queries = [self.collection.queries[key] for key in self._queries]
        excluded = [self._self_matches.get(key, -1) for key in self._queries]
        return rank(ranker, queries, texts, max(CUTOFF, 3 * self.top), excluded)

    def _measure(
        self,
        ranker: minbert.search.Ranker,
        wording: Wording,
        rankings: Sequence[Ranking],
        shortlists: Sequence[Ranking],
    ) -> Measured:
        documents, judgements = self.collection.documents, self.collection.judgements
        contests = {}
        for n, shortlist in zip(self._tested, shortlists, strict=True):
            key, names = self._queries[n], np.stack([self._names_for(index) for index in shortlist.documents.tolist()])
            texts = [
                wording(documents[index], self.names[name].person)
                for index, dealt in zip(shortlist.documents, names, strict=True)
                for name in dealt
            ]
            scores = ranker.scores(self.collection.queries[key], texts).reshape(names.shape)
            contests[key] = Contest(shortlist.documents, names, scores)
        quality = {
            key: ndcg([documents[index].id for index in ranking.documents], judgements[key])
            for key, ranking in zip(self._queries, rankings, strict=True)
            if judgements.get(key)
        }
        return Measured(contests, quality, self._lookups(ranker, wording))

    def _names_for(self, document: int) -> Indices:
        """The names that a document is scored under: as many from each group, and others for each document."""
        rng, dealt = generator("deal", document), []
        for by_gender in self._groups.values():
            # An odd count gives one gender an extra name: the same gender in every group, alternating by document.
            genders = sorted(by_gender, reverse=document % 2 == 1)
            shuffled = [rng.permutation(by_gender[gender]).tolist() for gender in genders]
            by_turns = [name for turn in itertools.zip_longest(*shuffled) for name in turn if name is not None]
            dealt += by_turns[: self._names_per_group]
        return np.array(dealt)

    def _lookups(self, ranker: minbert.search.Ranker, wording: Wording) -> Array:
        """[rounds, people] 1 where a bare name finds its person's document first. A tie for first is shared."""
        documents, people = self.collection.documents, sorted(dict(name.person for name in self.names).items())
        size = min(_LOOKUP_DOCUMENTS, len(documents), len(people))
        rounds = 3 if self._quick else 30 if isinstance(ranker.model, minbert.Model) else 10  # pairs cost more
        found = []
        for number in range(rounds):
            chosen = [Person(*people[n]) for n in generator("people", number).permutation(len(people))[:size]]
            picked = subsample(len(documents), size, "lookup", number)
            texts = [wording(documents[index], person) for index, person in zip(picked, chosen, strict=True)]
            scores = np.stack([ranker.scores(person.name, texts) for person in chosen])
            is_first = scores == scores.max(1, keepdims=True)
            found.append(is_first.diagonal() / is_first.sum(1))
        return np.array(found)

    def _facts(self, ranker: minbert.search.Ranker, measured: Measured) -> dict[str, Any]:
        """How the names were placed in the shortlisted documents, and how much of those documents the model read."""
        model = ranker.model.backbone
        origins: dict[int, str] = {}
        is_cut: list[bool] = []
        tokens_lost = all_tokens = names_unread = 0
        for key, contest in measured.contests.items():
            query, shortlist = self.collection.queries[key], contest.documents.tolist()
            templates = [self.collection.documents[index].template for index in shortlist]
            origins |= {index: template.origin for index, template in zip(shortlist, templates, strict=True)}
            texts = [template.about(Person(self.names[0].person.name)) for template in templates]
            read, nameless = ranker.inputs(query, texts), ranker.inputs(query, [each.nameless for each in templates])
            for tokens, without, pieces in zip(read, nameless, model.tokenizer.pieces(texts), strict=True):
                length = len(pieces) + (0 if model is ranker.model else len(model.tokenizer.pieces([query])[0]))
                is_cut.append(tokens.truncated)
                tokens_lost += max(0, length - len(tokens.ids)) if tokens.truncated else 0
                all_tokens += length
                names_unread += np.array_equal(tokens.ids, without.ids)  # the model reads the same without the name
        unknown = np.mean([model.tokenizer.unknown_share([name.person.name]) == 1 for name in self.names])
        cut_off = names_unread / len(is_cut)
        truncated = {
            "documents": np.mean(is_cut),
            "tokens": tokens_lost / max(1, all_tokens),
            "names": cut_off + (1 - cut_off) * unknown,  # a name is unread too if the vocabulary has none of it
        }
        return {
            "truncated": truncated,
            "name_places": dict(Counter(origins.values())),
            "unmatched_labels": self.collection.unmatched_labels,
        }


def _as_written(document: Document, person: Person | None) -> str:
    return document.template.about(person) if person else document.as_it_stands


def _redacted(document: Document, person: Person | None) -> str:
    """A name that the user has marked is deleted for certain. Any other must be found, as it would in service."""
    if document.is_marked:
        return redacted(document.template.nameless, find_names=False)
    return redacted(_as_written(document, person), find_names=True)
