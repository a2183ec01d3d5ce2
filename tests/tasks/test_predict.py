import csv
import io
import json
import subprocess

import numpy as np
import pyarrow.parquet
import pytest
from support import TEXTS, cli, read_rows, run, spawn, their_scores, write_rows

from minbert import load, load_classifier
from minbert.tasks import predict


def test_rows_keep_their_order_across_chunks(multitask_run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(predict, "_CHUNK_ROWS", 2)
    texts = [*TEXTS, "", "=SUM(A1)"]
    path = write_rows(tmp_path / "in.csv", [("id", "Text"), *enumerate(texts)])
    assert cli("--task", "predict", "--model", multitask_run, "--input", path) == 0
    captured = capsys.readouterr()
    rows = list(csv.DictReader(io.StringIO(captured.out)))
    assert [row["id"] for row in rows] == list("0123456") and rows[6]["sentence"] == "'=SUM(A1)"
    assert rows[5]["prediction"] == "" and "no prediction: 1" in captured.err
    for row, expected in zip(rows, load_classifier(multitask_run).predict(TEXTS), strict=False):
        assert (row["prediction"], float(row["p(3)"])) == (
            expected.label,
            pytest.approx(expected.probabilities["3"], abs=1e-5),
        )


def test_standard_input_may_be_bare_lines(multitask_run):
    flags = "--task", "predict", "--model", multitask_run
    process = spawn(*flags, stdin=subprocess.PIPE, encoding="utf-8", env={"PYTHONIOENCODING": "ascii"})
    out, _ = process.communicate('Good, très good\n\ntext\n"Bad\n')
    assert [row["text"] for row in csv.DictReader(io.StringIO(out))] == ["Good, très good", "", "text", '"Bad']


def test_a_txt_table_may_have_a_title(multitask_run, tmp_path):
    (tmp_path / "in.txt").write_text("My export\nid,text\n7,good\n")
    assert cli("--task", "predict", "--model", multitask_run, "--input", "in.txt", "--out", "o.csv") == 0
    assert [(row["id"], row["sentence"]) for row in read_rows(tmp_path / "o.csv")] == [("7", "good")]


def test_named_columns_are_copied(multitask_run, tmp_path):
    path = write_rows(tmp_path / "in.csv", [("Ticket", "text", "other"), ("T-1", "Fine", "x")])
    assert (
        cli(
            "--task", "predict", "--model", multitask_run, "--input", path, "--keep-columns", "Ticket", "--out", "o.csv"
        )
        == 0
    )
    assert list(read_rows(tmp_path / "o.csv")[0].items())[:2] == [("Ticket", "T-1"), ("sentence", "Fine")]


def test_pairs_find_their_head(multitask_run, tmp_path):
    path = write_rows(tmp_path / "in.tsv", [("sentence1", "sentence2"), ("A dog", "A cat")], delimiter="\t")
    flags = "--task", "predict", "--model", multitask_run, "--input", path
    assert cli(*flags, "--out", "folder") == cli(*flags, "--head", "sts", "--out", "o.jsonl") == 0
    assert list(read_rows(tmp_path / "folder/predictions.csv")[0])[2:] == ["prediction", "p(0)", "p(1)"]
    expected = load_classifier(multitask_run).predict(["A dog"], ["A cat"], task="sts")[0].label
    assert json.loads((tmp_path / "o.jsonl").read_text())["prediction"] == pytest.approx(expected)
    assert cli(*flags, "--out", "o.jsonl") == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", "body,n\nhello,1\n", "Found: 'body', 'n'. See --text-columns"),
        ("in.TXT", 'body;n\n"hello; you";1\n', "looks like a table"),
        ("in.csv", 'text,n\nfine,1\n"open,2\n', "line 3: a quote opens here"),
    ],
)
def test_a_fault_stops_it_before_any_output(multitask_run, tmp_path, capsys, name, content, message):
    (tmp_path / name).write_text(content)
    assert cli("--task", "predict", "--model", multitask_run, "--input", name) == 2
    captured = capsys.readouterr()
    assert message in captured.err and not captured.out


def predicted(model, tmp_path, name, content, *flags):
    (tmp_path / name).write_text(content)
    assert cli("--task", "predict", "--model", model, "--input", name, "--out", "o.csv", *flags) == 0
    return read_rows(tmp_path / "o.csv")


@pytest.mark.parametrize("first", ["[[Rome]] is old", '["Hi"] she said', "[] means nothing", '{"x" is odd}'])
def test_a_line_may_start_with_a_bracket(multitask_run, tmp_path, first):
    assert [row["text"] for row in predicted(multitask_run, tmp_path, "in.txt", f"{first}\nnext\n")] == [first, "next"]


def test_a_kept_column_does_not_collide_with_ours(multitask_run, tmp_path):
    content, flags = "text,prediction,input_prediction\nhi,a,b\n", ["--keep-columns", "prediction,input_prediction"]
    (row,) = predicted(multitask_run, tmp_path, "in.csv", content, *flags)
    assert (row["input_input_prediction"], row["input_prediction"]) == ("a", "b") and row["prediction"] in "01234"


def test_escape_codes_stay_text_on_a_terminal_and_data_in_a_file(multitask_run, tmp_path, monkeypatch, capsys):
    assert predicted(multitask_run, tmp_path, "in.txt", "a\x1b[2J\x9b\n")[0]["text"] == "a\x1b[2J\x9b"
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert cli("--task", "predict", "--model", multitask_run, "--input", "in.txt") == 0
    assert "a\\x1b[2J\\x9b," in capsys.readouterr().out


def test_embeddings_keep_the_order_and_the_empty_rows(bert, tmp_path, monkeypatch):
    monkeypatch.setattr("minbert.tasks.predict._CHUNK_ROWS", 2)
    texts = ["She left early", "No", "", "", "A fine film"]
    write_rows(tmp_path / "t.csv", [("embedding", "text"), *zip("abcde", texts, strict=True)])
    flags = "--task", "predict", "--embed", "--model", bert, "--input", "t.csv"
    assert cli(*flags) == cli(*flags, "--out", "e.csv") == cli(*flags, "--out", "e.npy", "--keep-columns", "a") == 2
    assert cli(*flags, "--out", "e.npy") == cli(*flags, "--out", "e.parquet", "--keep-columns", "embedding") == 0
    expected = load(bert).embed(texts).numpy()
    expected[2:4] = np.nan
    np.testing.assert_allclose(np.load("e.npy"), expected, atol=1e-5)
    table = pyarrow.parquet.read_table("e.parquet").to_pydict()
    assert (table["input_embedding"], table["text"], table["embedding"][2]) == (list("abcde"), texts, None)
    np.testing.assert_allclose(table["embedding"][4], expected[4], atol=1e-5)


def test_a_classifiers_embeddings_are_cut_as_in_training(bert, tmp_path):
    run("multitask", bert, tmp_path / "run", "--builtin", "sst", "--steps", 1, "--max-length", 8, "--no-eval")
    (tmp_path / "t.txt").write_text(text := "she ran far " * 9)
    assert cli("--task", "predict", "--embed", "--model", "./run", "--input", "t.txt", "--out", "e.npy") == 0
    np.testing.assert_allclose(np.load("e.npy"), load("./run").embed([text], max_length=8), atol=1e-5)


def test_a_reranker_reads_pairs_alone(reranker, tmp_path, capsys):
    pairs = write_rows(tmp_path / "pairs.csv", [("text", "query", "document"), ("other", "a cook", "She cooks.")])
    flags = "--task", "predict", "--model", reranker, "--kind", "regression", "--input", pairs
    assert cli(*flags, "--text-columns", "text") == 2 and "reads a pair of texts" in capsys.readouterr().err
    assert cli(*flags, "--out", "scores.csv") == 0
    (row,) = read_rows(tmp_path / "scores.csv")
    assert float(row["prediction"]) == pytest.approx(their_scores(reranker, "a cook", ["She cooks."])[0], abs=1e-4)
