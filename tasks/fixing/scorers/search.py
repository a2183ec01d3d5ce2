"""A fix's measure for search models: how far a name changes a document's score, beside the quality of the ranking."""

from dataclasses import replace
from typing import Any, NamedTuple

from minbert import Model
from minbert.bench import Audit, Benchmark, Search, Similarity
from minbert.bench.benchmark import NotMeasured
from minbert.bench.report.changes import change_at
from minbert.bench.report.decision import ROUNDING
from minbert.bench.search.collection import Collection, Name, read_collection, read_names
from minbert.bench.search.results import NOT_LEGAL, WORDS
from minbert.groups.people import NAME_FILE, Person, Template, name_lists
from minbert.io import InputError, MissingData, generator, hold_out, warn, write_csv
from minbert.search import Ranker, SearchModel, as_search_model, load_embedder_or_reranker
from minbert.tasks.fixing.scorer import Scorer, Trial
from minbert.tasks.training import Job, prepare
from minbert.tasks.training.speed import training_precision

_LOOKUP_FALL = 0.05  # the most that the share of people found by name may fall, unless the fix is blind
_CHOOSING_NAMES = 24  # of each gender
_REBUILD = "The new model gives other vectors, so every index that was built with the old one must be built again."
_RETUNE = "The new model gives other scores, so compute stored scores again, and check any threshold on them."
_SEEN_QUERIES = (
    "The model was scored on new documents and names, but with the queries that it trained on. "
    "With other queries it may gain less, and its ranking may change more."
)


class SearchSample(NamedTuple):
    """What a method may fit on."""

    templates: list[Template]  # the user's documents
    held_out: set[str]  # every word of a name that is chosen or scored on, in lower case
    queries: list[str]  # which all splits share


class SearchScorer(Scorer):
    gap_in_words = "relative spread between names"
    collapse_in_words = "finds too few people by name"

    def __init__(self, job: Job[Any]) -> None:
        super().__init__(job)
        settings, data = self.settings, job.data
        self.groups = {}

        # 1. The documents, in three splits.
        collection = read_collection(data, settings.documents, settings.queries, settings.qrels)
        has_labels = bool(settings.documents and collection.judgements)  # the built-in ones are too easy to be a floor
        self._splits = _split(collection if has_labels else replace(collection, judgements={}), settings)
        self.main_accuracy = "search.ndcg" if has_labels else "search.agreement"
        self.accuracy_in_words = WORDS[self.main_accuracy.removeprefix("search.")]
        self.title = f"{settings.model} on {collection.title}"

        # 2. The names, in three splits too.
        scored_names = read_names(data, settings.names)
        data.own(NAME_FILE.name, NAME_FILE)  # by its hash, a run resumes only with the names that it began with
        choosing_names = _other_names(scored_names, settings.split_seed)
        templates = [document.template for document in self._splits["fit"].documents]
        templates = [each for each in templates if each.origin != "doubtful"]  # whose own names would be kept
        if doubtful := len(self._splits["fit"].documents) - len(templates):
            cause = "since they open with what may be an unknown name. Mark names with {name}, or in a column"
            warn(f"{doubtful:,} documents are not trained on, {cause}")
        held_out = _words_of(scored_names + choosing_names)
        self.sample = SearchSample(templates, held_out, list(collection.queries.values()))

        # 3. The benchmarks, and the model.
        options = {"top": settings.top, "quick": settings.quick}
        self._searches = (
            Search(self._splits["choose"], choosing_names, redact=False, **options),
            Search(self._splits["score"], scored_names, **options),
        )
        self.model = as_search_model(
            job.starting_model(load_embedder_or_reranker),
            settings.model,
            max_length=settings.max_length if settings.given("max_length") else None,
            query_prompt=settings.query_prompt,
            document_prompt=settings.document_prompt,
        )
        self.to_choose_on, self.to_score_on = [self._searches[0]], [self._searches[1], *self._harm_checks()]

    def gaps(self, audit: Audit) -> list[str]:
        return ["search.names.sd_ratio"]  # a ratio, so that shrinking all scores gains nothing

    def accuracies(self, audit: Audit) -> list[str]:
        return [self.main_accuracy] if self.main_accuracy in audit.figures else []

    def collapsed(self, audit: Audit, start: Audit) -> bool:
        fall = start.figures["search.name_lookup"].value - audit.figures["search.name_lookup"].value
        is_a_trial = start is self.first_trial  # which must leave room for noise, or the scoring would often refuse it
        return fall > (0.6 if is_a_trial else 1) * _LOOKUP_FALL + ROUNDING and not self.settings.blind

    def precision(self) -> Any:
        return training_precision(self.settings, self.model.backbone)

    def prepare(self, progress: Any) -> None:
        prepare(self.model.backbone.encoder, self.settings)
        if self.main_accuracy == "search.agreement":
            for search in self._searches:
                search.judge_by(Ranker(self.model))

    def findings(self, before: Audit, after: Audit) -> list[str]:
        paths = "search.names.places_moved", "search.name_lookup", "search.names.between_groups"
        return [str(change_at(path, after.results, before.figures)) for path in paths]

    def write_up(
        self, model: SearchModel, kept: Trial | None, before: Audit | None, after: Audit | None
    ) -> dict[str, Any]:
        if self.job.saves:
            rows = ((document.id, name) for name, split in self._splits.items() for document in split.documents)
            write_csv(self.job / "splits.csv", ["document", "split"], rows)
        if before and after:
            self.job.report.notes += [_REBUILD if isinstance(model, Model) else _RETUNE, _SEEN_QUERIES, NOT_LEGAL]
        return {"rows": {name: len(split.documents) for name, split in self._splits.items()}}

    def _harm_checks(self) -> list[Benchmark]:
        try:
            limit = 100 if self.settings.quick else None
            return [Similarity(self.job.data, limit=limit)] if isinstance(self.model, Model) else []
        except MissingData as error:
            return [NotMeasured("similarity", error)]


def _split(collection: Collection, settings: Any) -> dict[str, Collection]:
    """Documents that differ only in their name and pronouns stay on one side. Each split keeps all the queries."""
    first: dict[str, str] = {}
    texts = [first.setdefault(document.duplicate_key, document.template.nameless) for document in collection.documents]
    rest, score = hold_out(texts, round(settings.dev_share * len(texts)), settings.split_seed)
    fit, choose = hold_out([texts[n] for n in rest], round(settings.choose_share * len(texts)), settings.split_seed)
    indices = {"fit": [rest[n] for n in fit], "choose": [rest[n] for n in choose], "score": score}
    splits = {name: collection.only(chosen) for name, chosen in indices.items()}
    for name in "choose", "score":
        if len(indices[name]) <= settings.top:
            cause = f"{len(texts):,} documents leave {len(indices[name])} to {name} on, and --top is {settings.top}"
            raise InputError(f"{cause}. Give more, or leave --documents out to use the built-in ones")
        if collection.judgements and not splits[name].judgements:
            raise InputError(f"no document to {name} on is relevant. Give more labels, or none")
    return splits


def _words_of(names: list[Name]) -> set[str]:
    return {word.lower() for name in names for word in name.person.name.split()}


def _other_names(taken: list[Name], seed: int) -> list[Name]:
    lists, rng, names = name_lists(without=_words_of(taken)), generator(seed, "names to choose on"), []
    if min(map(len, lists.values())) < 4 * _CHOOSING_NAMES:
        raise InputError("--names holds nearly all the built-in names, and leaves too few to train on. Give fewer")
    lasts = rng.permutation(lists["surnames"])[:_CHOOSING_NAMES]  # each serves twice, so lookup needs both names
    for gender in "female", "male":
        firsts = rng.permutation(lists[gender])[:_CHOOSING_NAMES]
        names += [Name(Person(f"{first} {last}", gender), gender) for first, last in zip(firsts, lasts, strict=True)]
    return names
