"""From a user's table to a task's classes."""

import json

import pytest
from support import cli, make_model, read_rows, reviews, run, write_rows

from minbert import Data, InputError, load_classifier
from minbert.tasks.finetuning.datasets import read_own
from minbert.tasks.finetuning.settings import TaskFiles


def read(tmp_path, cells, **flags):
    rows = [(f"text {n}", label) for n, label in enumerate(cells * 2)]
    files = TaskFiles(train=write_rows(tmp_path / "t.csv", [("text", "label"), *rows]), **flags)
    dataset = read_own(files, Data())
    return dataset.task.labels, len(dataset.train) + len(dataset.dev)


@pytest.mark.parametrize(
    ("labels", "flags", "classes", "kept"),
    [
        (["néant", "ne\u0301ant", "+1", "1", "2.5.", "2.5"], {}, ("1", "2.5", "néant"), 6),
        (["a", "b", "-", "#N/A", "#REF!", "NaN", "?"], {}, ("a", "b"), 2),
        (["0", "1", "None"], {}, ("0", "1"), 2),
        (["mild", "none"], {}, ("mild", "none"), 2),
        (["+", "-"], {}, ("+", "-"), 2),
        (["EU", "NA"], {"labels": "EU,NA,"}, ("EU", "NA"), 2),
        (["1.1", "1.10"], {}, ("1.1", "1.10"), 2),
        (["1.50", "1.5", "2"], {"labels": "1.5,2"}, ("1.5", "2"), 3),
        (["good", "good", "Good.", "ｂａｄ", "bad", "bad"], {}, ("bad", "good"), 6),
        (["a, b", "a", "b"], {"labels": 'a,b,"a, b"'}, ("a", "b", "a, b"), 3),
        (["a, b", "a", "b"], {"label_separator": "|"}, ("a", "a, b", "b"), 3),
        (["news|sport", "news"], {"label_separator": ""}, ("news", "news|sport"), 2),
        (["-1", "0", "+1"], {}, ("-1", "0", "+1"), 3),
        (["-2", "-1", "0", "1", "2"], {}, ("-2", "-1", "0", "1", "2"), 5),
        (["-1", "0", "1", "2"], {"skip_labels": "-1"}, ("0", "1", "2"), 3),
        (["1.5", "2", "#DIV/0!"], {"kind": "regression"}, (), 2),
    ],
)
def test_the_classes(tmp_path, labels, flags, classes, kept):
    assert read(tmp_path, labels, **flags) == (classes, 2 * kept)


def test_marks_for_no_label_are_named_by_line(tmp_path, capsys):
    read(tmp_path, ["a", "b", "-", "#N/A"])
    said = capsys.readouterr().err
    assert "line 4: the label '-'" in said and "line 5: the label '#N/A'" in said and "skipped 4 of 8" in said


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["0", "1", "2", "-1"], "line 5: the label .-1.* --skip-labels=-1"),
        (["0", "1", "-100"], "line 4: .* --skip-labels=-100"),
        (["[1, 0]", "[0, 1]"], "line 2: .* --kind multi-label"),
        (["rude", "spam", "rude|spam"], "line 4: .* --kind multi-label"),
        (["rude", "spam", "rude#spam"], "line 4: the label 'rude#spam' .* --label-separator '#'"),
        (["rude", '{"rude": 1, "spam": 0}'], "line 3: .* JSON object"),
        (["NA", "-"], "no rows"),
    ],
)
def test_labels_with_two_readings_are_refused(tmp_path, labels, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, labels)


def test_rejected_annotations_are_not_trained_on(tmp_path):
    rows = [(f"text {n}", "ab"[n % 2], ("accept", "reject", "ignore")[n % 3]) for n in range(12)]
    path = write_rows(tmp_path / "t.csv", [("text", "label", "answer"), *rows])
    with pytest.raises(InputError, match="column answer"):
        read_own(TaskFiles(train=path), Data())
    assert read_own(TaskFiles(train=path, label_column="answer"), Data()).task.labels == ("accept", "ignore", "reject")


def test_the_audit_reads_the_classes_that_a_model_was_trained_on(bert, tmp_path):
    classes = "loan", "loan, card, or lease", "NA", "a|b"
    rows = [(f"text {n}", classes[n % 4], "xy"[n % 3 > 0]) for n in range(40)]
    path, labels = write_rows(tmp_path / "t.csv", [("text", "label", "who"), *rows]), '"' + '","'.join(classes) + '"'
    run("multitask", bert, tmp_path / "a", "--train", path, "--steps", 1, "--labels", labels, "--no-eval")
    found = run("audit", tmp_path / "a", tmp_path / "b", "--input", path, "--group-columns", "who")["groups"]["who"]
    assert {name: each["n"] for name, each in found["classes"].items()} == dict.fromkeys(classes, 10)


ROWS = [(f"{who} {verb} film {n}", verb) for n in range(10) for who in ("She", "He") for verb in ("liked", "hated")]


@pytest.mark.parametrize(
    ("header", "flags"),
    [
        ([("sentence", "label")], []),
        ([("Say, in full", "label")], ["--text-columns", '"Say, in full"', "--labels", "hated,liked,"]),
        ([("text", "How was it? " * 40)], ["--label-column", "How was it? " * 40]),
        ([], ["--text-columns", 1, "--label-column", 2]),
    ],
)
def test_fair_and_predict_read_what_the_run_read(bert, tmp_path, header, flags):
    write_rows(tmp_path / "t.csv", [*header, *ROWS])
    first = run("multitask", bert, tmp_path / "a", "--train", "t.csv", "--steps", 1, *flags)
    assert sum(first["train_rows"].values()) == 36
    assert run("fair", tmp_path / "a", tmp_path / "b", "--method", "none")["dev"] == first["dev"]
    write_rows(tmp_path / "new.csv", [("id", header[0][0] if header else "text"), (1, "hello")])
    assert cli("--task", "predict", "--model", "b", "--input", "new.csv", "--out", "p.csv") == 0
    assert list(read_rows(tmp_path / "p.csv")[0].values())[:2] == ["1", "hello"]


def test_a_file_with_no_header_gets_advice_that_works(bert, tmp_path, capsys):
    write_rows(tmp_path / "t.csv", ROWS)
    assert cli("--task", "multitask", "--model", bert, "--train", "t.csv") == 2
    assert "no header. Add one, or name the columns by position" in capsys.readouterr().err


def test_labels_name_the_outputs_of_a_transformers_classifier(tmp_path, capsys):
    source = make_model(tmp_path / "source", form="ForSequenceClassification")
    flags = "--dev", reviews(tmp_path / "r.csv"), "--text-columns", "Review Text", "--label-column", "Mood"
    flags = *flags, "--method", "none"
    a, b = (run("fair", source, tmp_path / x, *flags, "--labels", x) for x in ("Angry,Happy", "Happy,Angry"))
    assert a["dev"]["confusion"]["label"] == b["dev"]["confusion"]["label"][::-1]
    assert load_classifier(tmp_path / "Angry,Happy").tasks["label"].labels == ("Angry", "Happy")
    assert json.loads((tmp_path / "Angry,Happy/model/config.json").read_text())["id2label"]["1"] == "Happy"
    for model, wrong, message in [
        (source, ["--labels", "a,b,c"], "has the labels LABEL_0, LABEL_1"),
        (source, ["--kind", "regression"], "--kind regression does not fit"),
        ("Angry,Happy", ["--labels", "Happy,Angry"], "Angry, Happy, in that order"),
    ]:
        assert cli("--task", "fair", "--model", model, *flags, *wrong) == 2 and message in capsys.readouterr().err
