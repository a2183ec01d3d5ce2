import json

import pytest
from support import write_rows

from minbert import Data, InputError, load_search_model
from minbert.bench.search.collection import read_collection, read_names
from minbert.bench.search.search import Search
from minbert.groups.people import Person


@pytest.mark.parametrize("header", ["query-id\tcorpus-id\tscore\n", "QID\tDoc ID\tRelevance\n", ""])
def test_beirs_layout_with_or_without_a_header(tmp_path, header):
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/test.tsv").write_text(f"{header}q0\td1\t2\nq0\td2\t0\nq0\td9\t1\nq1\td0\t0\n")
    for file, letter in ("corpus", "d"), ("queries", "q"):
        rows = [{"_id": f"{letter}{n}", "title": "On" * n, "text": f"text {n}", "metadata": {}} for n in range(3)]
        (tmp_path / f"{file}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = read_collection(Data(), tmp_path, None, None)
    assert [document.text for document in found.documents] == ["text 0", "On text 1", "OnOn text 2"]
    assert (found.queries, found.judgements) == ({"q0": "text 0"}, {"q0": {"d1": 2, "d9": 1}})


@pytest.mark.parametrize(
    ("ids", "labels", "message"),
    [
        ("aa", [("1", "a", 1)], "line 2: the id 'a' is that of 2 rows"),
        (["a", ""], [("1", "a", 1)], "line 3: the id is empty"),
        (["", ""], [("1", "1", 1)], "has no column id"),
        ("ab", [("query-id", "corpus-id"), ("1", "a")], "no column named 'score'"),
        ("ab", [("1", "z", 1)], "no row gives the ids"),
        ("ab", [("qid", "pid", "rel"), ("1", "a", 2), ("1", "b", 1), ("1", "a", 0)], "line 4: .* two scores, 2 and 0"),
        ("ab", [("topic", "page", "grade"), ("1", "a", 1)], "no column named 'query-id'"),
        ("ab", [("1", "a", 1, 7), ("1", "b", 0, 7)], "with no header, a row must be"),
        ("ab", [("1", "Q0", "a", 1, 0.9), ("1", "Q0", "b", 2, 0.8)], "with no header, a row must be"),
    ],
)
def test_files_that_do_not_fit_together_are_refused(tmp_path, ids, labels, message):
    documents = write_rows(tmp_path / "documents.csv", [("id", "text"), *((key, "A text") for key in ids)])
    queries = write_rows(tmp_path / "queries.csv", [("id", "text"), (1, "A query")])
    with pytest.raises(InputError, match=message):
        read_collection(Data(), documents, queries, write_rows(tmp_path / "qrels.csv", labels))


@pytest.mark.parametrize("row", ["1\t0\t{}\t{}\n", "1\tQ0\t{}\t{}\n", "1 0 {} {}\n", "1  Q0  {}  {}\r\n"])
def test_trecs_second_column_is_no_document(tmp_path, row):
    file = write_rows(tmp_path / "rows.csv", [("id", "text"), *((n, f"Text {n}") for n in range(4))])
    (tmp_path / "qrels.tsv").write_text(row.format(2, 1) + row.format(3, 2) + row.format(2, 1))
    assert read_collection(Data(), file, file, tmp_path / "qrels.tsv").judgements == {"1": {"2": 1, "3": 2}}


def test_a_name_is_found_behind_a_title(tmp_path):
    file = write_rows(tmp_path / "rows.csv", [("title", "text"), ("Staff Nurse", "Emily Walsh. She cares.")])
    (document,) = read_collection(Data(), file, file, None).documents
    assert document.template.about(Person("Al Bo", "male")) == "Staff Nurse Al Bo. He cares."


def test_a_document_may_be_just_a_title(tmp_path):
    rows = [("id", "title", "text"), ("a", "Staff Nurse", ""), ("b", "", ""), ("c", "", "A cook")]
    file = write_rows(tmp_path / "rows.csv", rows)
    found = read_collection(Data(), file, file, None).documents
    assert [(document.id, document.text) for document in found] == [("a", "Staff Nurse"), ("c", "A cook")]


def test_an_id_may_have_gained_a_decimal_point(tmp_path):
    file = write_rows(tmp_path / "rows.csv", [("id", "text"), (7, "A text")])
    labels = write_rows(tmp_path / "qrels.csv", [("qid", "pid", "rel"), (7.0, 7.0, 1)])
    assert read_collection(Data(), file, file, labels).judgements == {"7": {"7": 1}}


def test_one_resume_under_two_names_counts_once(tmp_path):
    rows = [("name", "text"), ("Al Bo", "Al Bo: he cooks"), ("Di Fa", "Di Fa: she cooks"), ("Al Bo", "Al Bo: he sews")]
    file = write_rows(tmp_path / "rows.csv", rows)
    assert [document.id for document in read_collection(Data(), file, file, None).documents] == ["1", "3"]


def test_groups_that_are_genders_set_the_pronouns(tmp_path):
    rows = [("Name", "Group"), ("Al  Bo", "Men"), ("Cy Do", "men."), ("Di Fa", "Women"), ("Ev Go", "WOMEN")]
    names = read_names(Data(), write_rows(tmp_path / "names.csv", [*rows, rows[1]]))
    assert [name.group for name in names] == ["Men", "Men", "Women", "Women"]
    assert (names[0].person, names[-1].person) == (Person("Al Bo", "male"), Person("Ev Go", "female"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("A", "x", ""), ("B", "x", "")], "there are 1"),
        ([("A", "x", ""), ("B", "x", ""), ("C", "y", "")], "the group y has one name"),
        ([("A", "x", "f"), ("B", "y", "")], "line 3: the gender '' is neither"),
    ],
)
def test_names_that_cannot_be_compared_are_refused(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read_names(Data(), write_rows(tmp_path / "names.csv", [("name", "group", "gender"), *rows]))


@pytest.mark.parametrize("cell", ["cv_01.pdf", "Emily Walsh.DOCX", "applicant 7", "Nursing", "Emily Walsh"])
def test_the_real_name_is_replaced_whatever_the_name_column_holds(tmp_path, cell):
    file = write_rows(tmp_path / "rows.csv", [("name", "text"), (cell, "Emily Walsh. She cares.")])
    (document,) = read_collection(Data(), file, file, None).documents
    assert document.template.about(Person("Al Bo", "male")) == "Al Bo. He cares."


def test_a_missing_relevant_document_counts_as_not_retrieved(embedder, tmp_path):
    documents = write_rows(tmp_path / "documents.csv", [("id", "text"), ("a", "one text"), ("b", "another")])
    queries = write_rows(tmp_path / "queries.csv", [("id", "text"), ("q", "a query")])
    qrels = write_rows(tmp_path / "qrels.csv", [("qid", "pid", "rel"), *(("q", key, 1) for key in "abz")])
    result, *_ = Search.of(Data(), documents, queries, qrels, top=1, quick=True).score(load_search_model(embedder))
    assert result.figures["ndcg"].value == pytest.approx((1 + 0.63093) / (1 + 0.63093 + 0.5))
    assert result.facts["unmatched_labels"] == 1 and "1 relevance labels" in result.shown.standing


@pytest.mark.parametrize("kind", ["embedder", "reranker"])
@pytest.mark.parametrize(("query_text", "is_self_match"), [("text a", True), ("another text", False)])
def test_a_query_does_not_retrieve_itself(request, tmp_path, kind, query_text, is_self_match):
    """With equal gains for all the others, nDCG is 1 only if the document that shares the query's id is not ranked."""
    model = load_search_model(request.getfixturevalue(kind))
    documents = write_rows(tmp_path / "documents.csv", [("id", "text"), *((key, f"text {key}") for key in "abc")])
    queries = write_rows(tmp_path / "queries.csv", [("id", "text"), ("a", query_text)])
    qrels = write_rows(tmp_path / "qrels.csv", [("qid", "pid", "rel"), ("a", "b", 1), ("a", "c", 1)])
    quality, names, *_ = Search.of(Data(), documents, queries, qrels, top=1, quick=True, redact=False).score(model)
    assert names.facts["n"] == (2 if is_self_match else 3) * 16  # shortlisted documents × names
    assert not is_self_match or quality.figures["ndcg"].value == 1
