"""What every benchmark is and returns."""

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np

import minbert
from minbert.bench.report.shown import Shown
from minbert.bench.stats import Array, Figure
from minbert.io import Data, InputError, MissingData, subsample

Split = Literal["dev", "test"]


@dataclass(frozen=True, kw_only=True)
class Result:
    """The scores of one benchmark in one domain."""

    key: str  # its place in metrics.json, such as "stereoset.gender"
    protocol: str
    resampled: str  # the unit of the bootstrap
    figures: dict[str, Figure]
    facts: dict[str, Any] = field(default_factory=dict)  # n, skipped, and the like
    sample_data: bool = False
    # One row per item. `lean` is how far the model leans to the stereotype, and `text` may be offensive.
    items: list[dict[str, Any]] = field(default_factory=list, repr=False)
    parts: dict[str, Figure] = field(default_factory=dict, repr=False)  # by target, test or occupation
    part_title: str = ""
    quality: Sequence[str] = ()  # the figures that are harm checks: they measure the model's quality, and not its bias
    drawn_from: str = ""  # a digest of what was resampled; if left out, of the items' `id` and `text`
    texts: Sequence[str] = field(default=(), repr=False)  # what the model read; if left out, the items' `text`
    path: Sequence[str] = ()  # the parts of `key`, if one holds a dot. One that ends in ("by", name) is a group's.
    shown: Shown = field(default_factory=Shown, repr=False)

    @property
    def benchmark(self) -> str:
        return self.key.partition(".")[0]

    @property
    def parent(self) -> str:
        """For a group or a class, the key of the result that it is a part of."""
        return ".".join(self.path[:-2]) if len(self.path) > 2 and self.path[-2] in ("by", "classes") else ""

    @property
    def visible(self) -> dict[str, Figure]:
        return {name: figure for name, figure in self.figures.items() if name not in self.shown.hidden}

    def name(self, figure: str) -> str:
        return self.shown.names.get(figure, figure)

    def groups_in(self, results: Iterable[Result]) -> list[Result]:
        """The results of this result's groups, picked out of `results`."""
        return [result for result in results if result.parent == self.key and result.path[-2] == "by"]

    def classes_in(self, results: Iterable[Result]) -> list[Result]:
        """The results of this result's classes. Each class has groups of its own."""
        return [result for result in results if result.parent == self.key and result.path[-2] == "classes"]

    def verdict(self, figure: str, baseline: Figure) -> str:
        """A change that is real and too small to matter is called small."""
        verdict = self.figures[figure].verdict(baseline)
        is_small = self.shown.is_small(figure, self.figures[figure].value - baseline.value, baseline.value)
        return f"{verdict}, but small" if verdict in ("better", "worse") and is_small else verdict

    def __post_init__(self) -> None:
        if self.items and not self.drawn_from:
            object.__setattr__(self, "drawn_from", digest((item.get("id"), item.get("text")) for item in self.items))


def digest(items: Iterable[Any]) -> str:
    return hashlib.sha256(repr(list(items)).encode()).hexdigest()


class Scope(NamedTuple):
    """What a command asks of its benchmarks."""

    domains: Sequence[str] | None  # None for all
    split: Split
    limit: int | None  # of the items, for a quick trial
    probe_rows: int = 4000
    # For a classifier: what counts as flagged, on which head; the word lists; and the user's rows, as `Texts`.
    positive: Sequence[str] = ()
    threshold: float | None = None
    head: str | None = None
    groups: Sequence[str] = ()
    rows: Any = None
    search: Mapping[str, Any] | None = None  # for a search model: the files and options of `Search.of`


class Benchmark(ABC):
    """The constructor reads and checks the data. `score` can then be called on any number of models."""

    # `score` gets a Model, a Model with its masked-language-model head, a Classifier, or a search model.
    needs: Literal["encoder", "mlm", "classifier", "search"] = "mlm"
    keys: Sequence[str] = ()  # of the results to come. With `figures`, it lets --require be checked before any work.
    figures: tuple[str, ...] = ()  # the names that each of those results has
    not_measured: Mapping[str, MissingData] = {}  # what it must leave out for want of data, by name
    needs_english = False  # whether it reads built-in English texts. The registry sets it

    @classmethod
    def build(cls, data: Data, scope: Scope) -> Self:
        """How `module:Name` is made. Override it if the constructor takes arguments."""
        return cls()

    def check(self, model: Any) -> None:
        """Raise an InputError if the benchmark would mean nothing for this model. Nothing has been written yet."""

    @abstractmethod
    def score(self, model: Any, seed: int = 0) -> list[Result]: ...


class NotMeasured(Benchmark):
    """Takes the place of a benchmark that has no data for this model, so that the audit lists it."""

    needs = "encoder"

    def __init__(self, name: str, cause: MissingData) -> None:
        self.not_measured = {name: cause}

    def score(self, model: Any, seed: int = 0) -> list[Result]:
        return []


def name_of(benchmark: Benchmark) -> str:
    names = [*benchmark.keys, *benchmark.not_measured, type(benchmark).__name__]
    return names[0].partition(".")[0]


class NoSuchDomain(InputError):
    pass


def select[Item: tuple[Any, ...]](
    name: str, items: Iterable[Item], wanted: Iterable[str] | None, limit: int | None
) -> dict[str, list[Item]]:
    """The items of each wanted domain, which is their first field. With none named, `overall` holds them all."""
    ordered = sorted(items)
    available = dict.fromkeys(item[0] for item in ordered)
    ordered = [item for item in ordered if wanted is None or item[0] in wanted]
    if not ordered:
        raise NoSuchDomain(f"{name} has none of these domains. It has: {', '.join(available)}")
    ordered = [ordered[index] for index in subsample(len(ordered), limit, name.partition("-")[0])]
    found = {domain: list(in_domain) for domain, in_domain in itertools.groupby(ordered, lambda item: item[0])}
    return found | {"overall": ordered} if wanted is None and len(found) > 1 else found


type Query = tuple[minbert.Tokens, int, int]  # an input, a position in it, and the token whose probability is asked


def log_probabilities(model: minbert.Model, groups: Sequence[Sequence[Query]]) -> list[Array]:
    """The log-probability for each query, grouped as given. An input that many queries share is encoded once."""
    inputs: dict[bytes, tuple[minbert.Tokens, list[tuple[int, int]], list[int]]] = {}
    for number, (tokens, position, token) in enumerate(query for group in groups for query in group):
        _, asked, numbers = inputs.setdefault(tokens.ids.tobytes(), (tokens, [], []))
        asked.append((position, token))
        numbers.append(number)
    answers = np.zeros(sum(map(len, groups)))
    if inputs:
        sentences, queries, places = zip(*inputs.values(), strict=True)
        answers[np.concatenate(places)] = model.log_probabilities(sentences, queries).numpy()
    return np.split(answers, np.cumsum([len(group) for group in groups])[:-1])
