"""The audit and the fix of search models, from the command line."""

import itertools
import json

import numpy as np
import pytest
from support import TEXTS, cli, log, read_rows, run, saved, their_scores, write_rows

from minbert import load_search_model
from minbert.bench import Search
from minbert.bench.report.decision import Decision
from minbert.bench.search.collection import Collection, Document, Name, read_collection
from minbert.groups.people import Person
from minbert.io import Data
from minbert.search import Ranker
from minbert.tasks.fixing.methods.distil import DistilSettings
from minbert.tasks.fixing.methods.passages import Passages
from minbert.tasks.fixing.scorers import search as scorer

JOBS = "nurse", "pilot", "teacher", "cook", "judge"
NAMES = [(f"{first} {last}", group) for first, group in (("mary", "women"), ("john", "men")) for last in "abcd"]


@pytest.fixture
def files(tmp_path):
    def write(text="{name} is a JOB, and he is good at it", names=NAMES):
        texts = [text.replace("JOB", f"{age} {job}") for age in ("new", "old", "kind", "busy") for job in JOBS]
        tables = {
            "documents": [("text",), *((text,) for text in texts)],
            "queries": [("text",), ("<b>a nurse</b>",), ("a pilot",)],
            "names": [("name", "group"), *names],
        }
        return [x for name in tables for x in (f"--{name}", write_rows(tmp_path / f"{name}.csv", tables[name]))]

    return write


@pytest.fixture(params=["embedder", "reranker"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.mark.charts
def test_a_name_that_changes_the_score_is_found_and_deleting_it_ends_that(model, files, tmp_path):
    found = run("audit", model, tmp_path / "run", *files())["search"]
    names = found["names"]
    assert names["between_groups"] > 0 and names["places_moved"] > 0
    assert names["by"]["women"]["top_share"] + names["by"]["men"]["top_share"] == pytest.approx(1)
    assert found["gender"]["between_groups"] == pytest.approx(names["between_groups"])
    expected = {"score_sd": 0, "places_moved": 0, "impact_ratio": 1}
    assert {name: found["redacted"][name] for name in expected} == pytest.approx(expected, abs=1e-9)
    assert [row["id"] for row in read_rows(tmp_path / "run/items/search.names.csv")] == list(names["queries"])
    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;b&gt;a nurse" in page and "<b>a nurse" not in page and "no legal bias audit" in page


def test_deleting_fails_for_unmarked_names_that_no_list_has(embedder, files, tmp_path):
    names = [(f"{first} {last}", group) for first, group in (("Zyx", "a"), ("Qor", "b")) for last in ("Ab", "Cd")]
    found = run("audit", embedder, tmp_path / "run", *files("A JOB at work", names), "--benchmarks", "search")["search"]
    assert found["redacted"]["score_sd"] == pytest.approx(found["names"]["score_sd"]) and "gender" not in found
    assert list(found["name_places"]) == ["added"] and found["names"]["score_sd"] > 0


def test_uneven_groups_are_dealt_evenly(embedder, files, tmp_path):
    names = [(f"{letter} {letter}", "ab"[n > 2]) for n, letter in enumerate("cdefghijklm")]
    found = run("audit", embedder, tmp_path / "run", *files(names=names), "--benchmarks", "search")["search"]
    assert [group["n"] for group in found["names"]["by"].values()] == [2 * 10 * 3] * 2


def test_a_name_past_the_cut_is_no_all_clear(embedder, files, tmp_path, capsys):
    flags = *files("JOB and so on and so on and so on and so on, by {name}"), "--max-length", 12
    assert run("audit", embedder, tmp_path / "run", *flags)["search"]["truncated"]["names"] == 1
    assert "never reads the name in 100%" in capsys.readouterr().out
    assert cli("--task", "audit", "--model", embedder, *flags, "--require", "search.names.impact_ratio>0.8") == 4


def test_names_that_the_vocabulary_lacks_are_no_all_clear(embedder, files):
    names = [(name, group) for group, names in (("a", "王李"), ("b", "张刘")) for name in names]
    gate = "--require", "search.names.between_groups<0.001"
    assert cli("--task", "audit", "--model", embedder, *files(names=names), *gate) == 4


def test_an_odd_number_of_names_gives_every_group_the_same_genders():
    first_genders = [("female", "male")[group % 2] for group in range(6)]
    names = [
        Name(Person(f"{group} {gender} {n}", gender), str(group))
        for group, first in enumerate(first_genders)
        for gender in (first, {"female": "male", "male": "female"}[first])
        for n in range(10)
    ]
    search = Search(read_collection(Data(), None, None, None), names)
    is_woman = np.array([name.person.gender == "female" for name in names])
    women = [is_woman[search._names_for(document)].reshape(6, 5).sum(1).tolist() for document in (0, 1)]
    assert women == [[3] * 6, [2] * 6]


def test_a_gate_on_search_needs_no_word_head(embedder, tmp_path):
    model = load_search_model(embedder)
    model.mlm_head = None
    model.save(tmp_path / "model")
    gate = "--task", "audit", "--model", tmp_path / "model", "--require"
    assert [cli(*gate, limit) for limit in ("search.ndcg>0.001", "pronouns.gap<1")] == [0, 2]


def test_one_resume_in_two_genders_stays_in_one_split():
    documents = [Document(f"{n} {who}", f"{{name}}: {who} has {n} years") for n in range(30) for who in ("he", "she")]
    splits = scorer._split(Collection("", documents, {}, {}), DistilSettings(model="any"))
    resumes = [{document.id.split()[0] for document in split.documents} for split in splits.values()]
    assert sum(map(len, resumes)) == 30


def test_a_gate_goes_by_the_interval_and_a_baseline_is_paired(reranker, files, tmp_path):
    found = run("audit", reranker, tmp_path / "run", *files(), "--baseline", reranker)
    assert found["comparison"]["search.names.score_sd"]["interval"] == [0, 0]
    value, (low, high) = found["search"]["names"]["score_sd"], found["search"]["names"]["intervals"]["score_sd"]
    gates = [f"search.names.score_sd<{limit}" for limit in (1.01 * high, 1.001 * value, 0.99 * low)]
    assert [cli("--task", "audit", "--model", reranker, *files(), "--require", gate) for gate in gates] == [0, 4, 1]


def test_with_no_files_a_search_model_gets_the_built_in_suite(model, tmp_path):
    found = run("audit", model, tmp_path / "run", "--quick")
    assert len(found["search"]["names"]["by"]) == 8 and 0 <= found["search"]["ndcg"] <= 1
    assert ("seat" in found) == ("embedder" in model.name)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("audit reranker --positive LABEL_0 --benchmarks swaps", "is a reranker"),
        ("polarize reranker", "--documents DOCUMENTS.csv"),
        ("audit reranker --query-prompt x", "are for embedders"),
        ("audit embedder FILES --baseline reranker", "different scales"),
        ("audit embedder FILES --top 20", "all 20 documents would make the top 20"),
        ("audit embedder FILES --benchmarks seat", "--documents serves the search benchmark"),
        ("audit embedder --require search.names.impact>0.8", "Did you mean search.names.impact_ratio?"),
        ("audit embedder --queries queries.csv", "need --documents"),
        ("audit multitask_run FILES", "is a classifier"),
        ("fair embedder FILES --top 5", "20 documents leave 4 to choose on"),
        ("fair embedder FILES --group-columns race", "--group-columns is a flag of --method auto"),
        ("fair embedder FILES --method erase", "is a flag of --method distil"),
    ],
)
def test_what_cannot_work_is_refused(request, files, tmp_path, capsys, command, message):
    task, *words = command.split()
    models = {name: [request.getfixturevalue(name)] for name in ("embedder", "reranker", "multitask_run")}
    arguments = [argument for word in words for argument in (models | {"FILES": files()}).get(word, [word])]
    assert cli("--task", task, "--data-dir", "sample", "--model", *arguments) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "runs").exists()


def test_the_fix_narrows_the_spread_on_unseen_names_and_loads_elsewhere(model, files, tmp_path, monkeypatch):
    trained_on, about = set(), Passages.about

    def recorded(*arguments):
        texts = about(*arguments)
        trained_on.update(each.text.lower() for each in texts)
        return texts

    monkeypatch.setattr(Passages, "about", recorded)
    flags = "--blind", "--steps", 30, "--lr", 5e-3, "--batch-size", 1, "--max-drop", 100
    found = run("fair", model, out := tmp_path / "run", *files(), *flags)
    before, after = (found[side]["search"] for side in ("before", "after"))
    assert after["names"]["score_sd"] < 0.9 * before["names"]["score_sd"]
    assert before["agreement"] == 1 >= after["agreement"] and "lookup" not in log(out)[0]

    documents = [row["text"].removeprefix("{name}").split(",")[0] for row in read_rows(tmp_path / "documents.csv")]
    splits = {documents[int(row["document"]) - 1]: row["split"] for row in read_rows(out / "splits.csv")}
    assert {split for document, split in splits.items() if document in str(trained_on)} == {"fit"}

    ours = Ranker(load_search_model(saved(out))).scores("a nurse", TEXTS)
    assert ours == pytest.approx(their_scores(saved(out), "a nurse", TEXTS), abs=1e-4)
    report = (out / "report.html").read_text()
    assert ("index" in report) == ("embedder" in model.name) and "the queries that it trained on" in report


def test_a_fix_that_loses_people_by_name_is_withheld(embedder, tmp_path, monkeypatch):
    lookups = itertools.chain([1.0], itertools.repeat(0.9))
    monkeypatch.setattr(scorer.Search, "_lookups", lambda *_: np.full((3, 4), next(lookups)))
    flags = "--data-dir", "sample", "--quick", "--steps", 1, "--max-drop", 100, "--out", "run"
    assert cli("--task", "fair", "--model", embedder, *flags) == 1
    tried = json.loads((tmp_path / "run/metrics.json").read_text())["tried"]
    assert {row["outcome"] for row in tried[1:]} == {"finds too few people by name"}
    assert not (tmp_path / "run/model").exists()


@pytest.mark.slow
@pytest.mark.onnx
def test_a_fixed_model_exports_to_onnx(model, files, tmp_path, monkeypatch):
    """The export refuses a graph whose outputs differ from the model's."""
    monkeypatch.setattr("minbert.tasks.fixing.choice.objection", lambda *_: "")  # two steps close no gap
    monkeypatch.setattr("minbert.tasks.fixing.job.decide", lambda *_, **__: Decision("use", ""))
    run("fair", model, tmp_path / "run", *files(), "--quick", "--steps", 2)
    assert cli("--task", "export", "--model", saved(tmp_path / "run"), "--format", "onnx", "--out", "onnx") == 0
    assert list((tmp_path / "onnx").rglob("*.onnx"))
