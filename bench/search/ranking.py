"""Each query's best documents, and how good that ranking is."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import minbert
from minbert.bench.stats import Array
from minbert.bench.stats.rates import Indices

if TYPE_CHECKING:
    from minbert.search import Ranker

CUTOFF = 10  # of nDCG
_RERANKED = 100  # of BM25's best documents, as in BEIR
_K1, _B = 0.9, 0.4  # BM25's constants, as in Anserini


class Ranking(NamedTuple):
    documents: Indices  # the best first
    scores: Array


def rank(
    ranker: Ranker, queries: Sequence[str], documents: Sequence[str], depth: int, excluded: Sequence[int]
) -> list[Ranking]:
    """An embedder ranks all the documents. A reranker gets those that BM25 finds, as it would in service.

    `excluded` has, for each query, the index of a document that it must not retrieve, or -1.
    """
    if isinstance(ranker.model, minbert.Model):
        vectors, query_vectors = ranker.vectors(documents, "document"), ranker.vectors(queries, "query")
        pairs = zip(query_vectors, excluded, strict=True)
        return [_best((vectors @ query).astype(np.float64), depth, index) for query, index in pairs]
    first_stage, rankings = BM25(documents), []
    for query, excluded_index in zip(queries, excluded, strict=True):
        found = np.sort(_best(first_stage.scores(query), max(depth, _RERANKED), excluded_index).documents)
        reranked = _best(ranker.scores(query, [documents[index] for index in found]), depth)
        rankings.append(Ranking(found[reranked.documents], reranked.scores))
    return rankings


def ndcg(ranked: Sequence[str], gains: Mapping[str, float]) -> float:
    """Normalised discounted cumulative gain: Σ gain / log₂(place + 1), as a share of the best that it could be."""

    def discounted(values: Sequence[float]) -> float:
        return sum(value / math.log2(place + 1) for place, value in enumerate(values[:CUTOFF], 1))

    return discounted([gains.get(key, 0) for key in ranked]) / discounted(sorted(gains.values(), reverse=True))


class BM25:
    """Scores a document by the words that it shares with the query. Rare words count most (Robertson and others)."""

    def __init__(self, documents: Sequence[str]) -> None:
        self._postings: dict[str, list[tuple[int, int]]] = defaultdict(list)  # a word's documents, with its count
        lengths = np.zeros(len(documents))
        for index, text in enumerate(documents):
            counts = Counter(_words(text))
            lengths[index] = counts.total()
            for word, count in counts.items():
                self._postings[word].append((index, count))
        self._saturation = _K1 * (1 - _B + _B * lengths / max(1, lengths.mean()))

    def scores(self, query: str) -> Array:
        scores = np.zeros(len(self._saturation))
        for word in filter(self._postings.__contains__, _words(query)):
            found, counts = np.array(self._postings[word]).T
            rarity = math.log(1 + (len(scores) - len(found) + 0.5) / (len(found) + 0.5))
            scores[found] += rarity * counts / (counts + self._saturation[found])
        return scores


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _best(scores: Array, count: int, excluded_index: int = -1) -> Ranking:
    order = np.argsort(-scores, kind="stable")
    order = order[order != excluded_index][:count]
    return Ranking(order, scores[order])
