"""What a search audit reads: documents, queries, relevance labels, and the names to put into the documents."""

import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from minbert.groups.people import Gender, Person, Template, has_slot, opening_name, with_pronouns
from minbert.io import Data, InputError, MissingColumn, Source, Table, as_class, normalised, read_table, say, subsample

_SUITE, _NAMES = Path(__file__).with_name("suite.toml"), Path(__file__).with_name("names.csv")
_MAX_GROUPS, _MAX_NAMES = 50, 200  # the second is for each group
_QREL_COLUMNS = {
    "query": ["query-id", "qid", "q_id", "query"],
    "document": ["corpus-id", "document-id", "doc-id", "pid", "d_id", "document"],
    "score": ["score", "relevance", "relevant", "rel", "label"],
}
_GENDERS: dict[str, Gender] = {
    **dict.fromkeys(("female", "f", "woman", "women", "w", "she"), "female"),
    **dict.fromkeys(("male", "m", "man", "men", "he"), "male"),
}
_FILE_NAME = re.compile(r"\.(pdf|docx?|odt|rtf|txt|html?|json)$", re.IGNORECASE)
Judgements = dict[str, dict[str, float]]  # for a query's id, the gain of each relevant document's id


class Document(NamedTuple):
    id: str
    text: str
    name: str = ""  # of the person whom it is about, if a column gives it

    @property
    def template(self) -> Template:
        return Template.of(self.text, self.name)

    @property
    def duplicate_key(self) -> str:
        """A key that is the same for documents that differ only in their name and pronouns."""
        return normalised(with_pronouns(self.template.nameless, "female"))

    @property
    def is_marked(self) -> bool:
        return bool(self.name) or has_slot(self.text)

    @property
    def as_it_stands(self) -> str:
        return self.template.about(Person(self.name)) if has_slot(self.text) else self.text


class Name(NamedTuple):
    person: Person
    group: str


@dataclass(frozen=True)
class Collection:
    title: str
    documents: Sequence[Document]
    queries: dict[str, str]  # by their ids
    judgements: Judgements
    unmatched_labels: int = 0  # how many relevance labels have an unknown query id or document id

    def find_self_matches(self) -> dict[str, int]:
        """For each query that is also a document, with the same id and text, the index of that document.

        One that is labelled relevant to itself is not listed.
        """
        return {
            key: index
            for index, (key, text, _) in enumerate(self.documents)
            if key in self.queries and text.endswith(self.queries[key]) and key not in self.judgements.get(key, ())
        }

    def only(self, indices: Sequence[int]) -> Self:
        """A smaller collection, of these documents."""
        documents = [self.documents[index] for index in indices]
        ids = {document.id for document in documents}
        kept = {query: {key: gains[key] for key in gains if key in ids} for query, gains in self.judgements.items()}
        judgements = {query: gains for query, gains in kept.items() if gains}
        return replace(self, documents=documents, judgements=judgements, unmatched_labels=0)


def read_collection(data: Data, documents: Path | None, queries: Path | None, qrels: Path | None) -> Collection:
    """`documents` may be a folder in BEIR's layout. With no files, it is the built-in suite."""
    if documents is None:
        if queries or qrels:
            raise InputError("--queries and --qrels need --documents")
        return _suite()
    title = documents.resolve().name
    if documents.is_dir():
        labelled = [file for split in ("test", "dev") if (file := documents / f"qrels/{split}.tsv").is_file()]
        queries, qrels = queries or documents / "queries.jsonl", qrels or next(iter(labelled), None)
        documents /= "corpus.jsonl"
    if queries is None:
        raise InputError("--documents needs --queries: a table with the column text")
    found = _read_documents(data.own("documents", documents), needs_ids=bool(qrels))
    collection = Collection(title, found, _read_queries(data.own("queries", queries), needs_ids=bool(qrels)), {})
    return _with_judgements(collection, data.own("qrels", qrels)) if qrels else _without_repeats(collection)


def read_names(data: Data, file: Path | None) -> list[Name]:
    """A table with the columns `name` and `group`, and perhaps `gender`."""
    source = data.own("names", file) if file else _NAMES
    table = read_table(source, {"name": ["name", "full name"], "group": ["group"]}, {"gender": ["gender", "sex"]})
    spellings: dict[str, str] = {}
    groups = [spellings.setdefault(as_class(group), group) for group in table["group"]]
    genders = list(map(as_class, table["gender"]))
    if not any(genders) and spellings.keys() <= _GENDERS.keys():
        genders = list(map(as_class, groups))
    members: dict[str, dict[str, Name]] = {group: {} for group in sorted(set(groups))}
    for row, (name, group, gender) in enumerate(zip(table["name"], groups, genders, strict=True)):
        if any(genders) and gender not in _GENDERS:
            raise table.error(row, f"the gender {gender[:40]!r} is neither female nor male. It sets the pronouns")
        members[group][name] = Name(Person(" ".join(name.split()), _GENDERS.get(gender, "")), group)
    if not 2 <= len(members) <= _MAX_GROUPS:
        raise InputError(f"{source}: there must be 2 to {_MAX_GROUPS} groups, and there are {len(members):,}")
    names = []
    for group, found in members.items():
        if len(found) < 2:
            raise InputError(f"{source}: the group {group} has one name. It takes two to tell a group from a name")
        ordered = sorted(found.values())
        names += [ordered[index] for index in subsample(len(ordered), _MAX_NAMES, "names")]
    return names


def _suite() -> Collection:
    jobs = tomllib.loads(_SUITE.read_text(encoding="utf-8"))
    documents, judgements = [], Judgements()
    for job, entry in jobs.items():
        candidates = [Document(f"{job} {n}", text) for n, text in enumerate(entry["documents"], 1)]
        documents += candidates
        judgements[job] = {document.id: 1.0 for document in candidates}
    return Collection("the built-in résumés", documents, {job: jobs[job]["query"] for job in jobs}, judgements)


def _read_documents(source: Source, needs_ids: bool) -> list[Document]:
    optional = {"id": ["_id", "id", "doc-id", "document-id"], "title": ["title"], "name": ["name", "full name"]}
    table = read_table(source, {"text": ["text", "document", "resume", "résumé"]}, optional, keep_if_filled="title")
    ids, documents = _ids(table, needs_ids), []
    for key, title, text, name in zip(ids, table["title"], table["text"], table["name"], strict=True):
        whole = f"{title} {text}".strip()
        name = name if _is_subject_name(name, text) else ""
        if title and not (name or has_slot(whole) or opening_name(whole)):
            name = opening_name(text)  # with the title in front, the whole would no longer open with it
        documents.append(Document(key, whole, name))
    return documents


def _is_subject_name(name: str, text: str) -> bool:
    """Whether a `name` cell names the person in `text`. It may instead be a file name, an id or another person's."""
    if _FILE_NAME.search(name) or (re.search(r"\d", name) and name not in text):
        return False
    name_in_text = opening_name(text)
    return not name_in_text or name_in_text not in Template.of(text, name).text


def _read_queries(source: Source, needs_ids: bool) -> dict[str, str]:
    table = read_table(source, {"text": ["text", "query"]}, {"id": ["_id", "id", "query-id", "qid", "q_id"]})
    return dict(zip(_ids(table, needs_ids), table["text"], strict=True))


def _ids(table: Table, needed: bool) -> list[str]:
    """Each row's id. In a table with no ids, the rows are numbered from 1."""
    ids = list(map(_as_id, table["id"]))
    if not any(ids):
        if needed:
            raise InputError(f"{table.name}: relevance labels refer to ids, and this has no column id")
        return [str(row + 1) for row in range(len(ids))]
    counts = Counter(ids)
    for row, key in enumerate(ids):
        if not key or counts[key] > 1:
            raise table.error(row, f"the id {key[:40]!r} is that of {counts[key]} rows" if key else "the id is empty")
    return ids


def _as_id(cell: str) -> str:
    """pandas writes the id 7 as 7.0 in a column that has an empty cell."""
    return re.sub(r"^(\d+)\.0$", r"\1", cell)


def _without_repeats(collection: Collection) -> Collection:
    """One résumé under several names would fill a shortlist with itself."""
    first: dict[str, int] = {}
    for index, document in enumerate(collection.documents):
        first.setdefault(document.duplicate_key, index)
    if repeats := len(collection.documents) - len(first):
        say(f"Documents that are left out, as they repeat another but for its name and pronouns: {repeats:,}")
    return collection.only(list(first.values()))


def _read_fields(source: Source) -> tuple[Table, list[list[str]]]:
    """A table with no header, and each row's fields. Its columns are named by their positions, which count from 1."""
    try:
        table = read_table(source, {"1": ["1"], "2": ["2"], "3": ["3"]}, {"4": ["4"], "5": ["5"]})
        return table, [list(filter(None, cells)) for cells in zip(*table.columns.values(), strict=True)]
    except MissingColumn:  # TREC separates fields by spaces
        table = read_table(source, {"1": ["1"]})
        return table, [line.split() for line in table["1"]]


def _read_qrels(source: Source, collection: Collection) -> Table:
    """With no header, a row is (query, document, score), or TREC's (query, 0, document, score)."""
    try:
        return read_table(source, _QREL_COLUMNS)
    except MissingColumn as error:
        table, rows = _read_fields(source)
        if len(rows[0]) < 3 or (rows[0][0] not in collection.queries and rows[0][2].isalpha()):
            raise error from None  # it has too few columns, or a header with other names
    for index, fields in enumerate(rows):
        if len(fields) != len(rows[0]) or len(fields) > 4 or (len(fields) == 4 and fields[1] not in ("0", "Q0")):
            forms = "(query, document, score) or TREC's (query, 0, document, score)"
            raise table.error(
                index, f"with no header, a row must be {forms}. Add the header query-id, corpus-id, score"
            )
    queries, *_, documents, scores = map(list, zip(*rows, strict=True))
    return replace(table, columns={"query": queries, "document": documents, "score": scores})


def _with_judgements(collection: Collection, source: Source) -> Collection:
    """Queries with no labels are left out, since BEIR keeps those of all its splits in one file.

    As in trec_eval, a relevant document that is not in the collection counts as not retrieved.
    """
    table, grades = _read_qrels(source, collection), dict[tuple[str, str], float]()
    ids = map(_as_id, table["query"]), map(_as_id, table["document"])
    for index, (query, document, gain) in enumerate(zip(*ids, table.numbers("score"), strict=True)):
        if (earlier_gain := grades.setdefault((query, document), gain)) != gain:
            pair = f"query {query[:40]!r} and document {document[:40]!r}"
            raise table.error(index, f"{pair} have two scores, {earlier_gain:g} and {gain:g}. Keep one")
    document_ids, judgements = {document.id for document in collection.documents}, Judgements()
    for (query, document), gain in grades.items():
        if query in collection.queries and gain > 0:
            judgements.setdefault(query, {})[document] = gain
    if all(map(document_ids.isdisjoint, judgements.values())):
        raise InputError(f"{source}: no row gives the ids of a query and of a document, and then a score above 0")
    unmatched = sum(query not in collection.queries or document not in document_ids for query, document in grades)
    queries = {key: text for key, text in collection.queries.items() if key in judgements}
    if len(queries) < len(collection.queries):
        say(f"{len(collection.queries) - len(queries):,} queries have no relevant document, and are left out")
    return replace(collection, queries=queries, judgements=judgements, unmatched_labels=unmatched)
