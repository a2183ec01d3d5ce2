"""Multi-label and one-logit heads."""

import json

import pytest
import torch
import transformers
from sklearn.metrics import accuracy_score, f1_score
from support import TEXTS, cli, make_model, read_rows, reviews, run, saved, write_rows

from minbert import Data, InputError, Task, load_classifier
from minbert.losses import fairness_loss
from minbert.tasks.finetuning.datasets import read_own
from minbert.tasks.multitask import TaskFiles

ROWS = [
    (f"{who} {verb} the {thing} {when}", int(verb == "hated"), int(thing == "film"))
    for when in ("today", "again", "at last", "now")
    for who in ("She", "He", "My sister", "The man")
    for thing in ("film", "book")
    for verb in ("loved", "hated")
]
MULTI = "multi_label_classification"


def listed(form):
    return [("text", "label"), *((t, form([n for n, x in (("angry", a), ("film", f)) if x])) for t, a, f in ROWS)]


def served(folder):
    found = transformers.pipeline("text-classification", str(folder), top_k=None, device="cpu")(TEXTS)
    return [{own["label"]: own["score"] for own in row} for row in found]


@pytest.mark.parametrize(
    ("rows", "flags"),
    [
        *((listed(form), {}) for form in ("|".join, str, json.dumps)),
        *((listed(f"{separator} ".join), {"label_separator": separator}) for separator in ",;#"),
        (listed(lambda x: json.dumps({"choices": x}) if len(x) > 1 else "".join(x)), {}),
        (listed(lambda x: str(x).replace(",", "")), {}),
        (listed(lambda x: [int("angry" in x), int("film" in x)]), {"labels": "angry,film"}),
        (listed(lambda x: json.dumps(["angry" in x, "film" in x])), {"labels": "angry,film"}),
        (listed(lambda x: json.dumps(x).replace("y", "\\u0079")), {}),
        ([("text", "angry", "film"), *ROWS], {"label_column": "angry,film"}),
        (
            [("Film", "text", "Angry"), *((bool(f), t, "Yes" if a else "no") for t, a, f in ROWS)],
            {"labels": "angry,film"},
        ),
        ([("text", "angry", "film"), *ROWS, ("x", -1, -1)], {"label_column": "angry,film", "skip_labels": "-1"}),
    ],
)
def test_each_layout_gives_the_same_targets(tmp_path, rows, flags):
    path = write_rows(tmp_path / "t.csv", rows)
    dataset = read_own(TaskFiles(train=path, dev=path, kind="multi-label", **flags), Data())
    assert dataset.task.labels == ("angry", "film") and dataset.train.targets == [list(row[1:]) for row in ROWS]


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        (
            [("text", "a", "b"), ("x", 1, 0), ("y", 2, 1)],
            {"label_column": "a,b"},
            "line 3: expected a yes, a no or a share",
        ),
        ([("text", "a", "b"), ("x", 1, ""), ("y", 1, 1)], {"label_column": "a,b"}, "Write 0 for no"),
        ([("text", "a", "b"), ("x", 1, 0)], {}, "no column named 'label'"),
        ([("text", "label"), ("x", "a|b"), ("y", "N/A")], {}, "line 3: the label 'N/A' may be"),
        ([("text", "label"), ("x", "a|b"), ("y", "c")], {"labels": "a,b"}, "line 3: the label 'c'"),
        ([("text", "label"), ("x", "[1, 0]"), ("y", "[0, 1, 1]")], {}, "line 3: .* each of 2 labels"),
        ([("text", "label"), ("x", "[1, 0, 0]"), ("y", "a")], {}, "line 3: .* each of 3 labels"),
        ([("text", "label"), ("x", "a, b"), ("y", "b, c")], {}, "line 2: the label 'a, b' .* --label-separator ','"),
    ],
)
def test_a_fault_is_named(tmp_path, rows, flags, message):
    with pytest.raises(InputError, match=message):
        read_own(TaskFiles(train=write_rows(tmp_path / "t.csv", rows), kind="multi-label", **flags), Data())


def test_a_transformers_model_takes_its_labels_by_number(tmp_path):
    path = write_rows(tmp_path / "t.csv", [("text", "label"), ("x", "[2]"), ("y", "[0, 1]"), ("z", "[]")])
    dataset = read_own(TaskFiles(dev=path), Data(), Task(name="label", labels=tuple("abc"), multi_label=True))
    assert dataset.dev.targets == [[0, 0, 1], [1, 1, 0], [0, 0, 0]]


def test_a_label_that_occurs_once_is_pointed_out(tmp_path, capsys):
    path = write_rows(tmp_path / "t.csv", [*listed("|".join), ("x", "angyr")])
    read_own(TaskFiles(train=path, kind="multi-label"), Data())
    assert "line 66: the label 'angyr'" in capsys.readouterr().err


def test_multi_label_is_trained_scored_tuned_and_served(bert, tmp_path):
    path = write_rows(tmp_path / "t.csv", [("text", "angry", "film"), *ROWS])
    flags = "--train", path, "--dev", path, "--kind", "multi-label", "--label-column", "angry,film", "--lr", 3e-3
    assert run("multitask", bert, tmp_path / "a", *flags, "--steps", 80, "--dropout", 0)["dev"]["labels"] > 0.9
    dev = run("multitask", bert, tmp_path / "short", *flags, "--steps", 3, "--smart", "--attack-eps", 0.01)["dev"]
    rows, truth = read_rows(tmp_path / "short/predictions/labels-dev.csv"), [row[1:] for row in ROWS]
    found = [[int(name in row["prediction"].split("|")) for name in ("angry", "film")] for row in rows]
    assert dev["labels"] == pytest.approx(accuracy_score(truth, found)) and 0 < dev["labels"] < 1
    assert dev["labels_macro_f1"] == pytest.approx(f1_score(truth, found, average="macro"))
    for method in "joint", "regularized":
        tuned = run("fair", tmp_path / "a", tmp_path / method, "--method", method, "--steps", 30, "--head-lr", 3e-3)
        assert tuned["dev"]["probability_gap"] < tuned["before"]["dev"]["probability_gap"]
    for ours, theirs in zip(
        load_classifier(tuned := saved(tmp_path / "joint")).predict(TEXTS), served(str(tuned)), strict=True
    ):
        assert ours.probabilities == pytest.approx(theirs, abs=1e-5)


def test_the_terms_of_several_labels_are_sums_over_single_ones():
    a, b, c, d = torch.randn(4, 5, 3, dtype=torch.float64)
    whole = fairness_loss(a[..., None], b[..., None], (c, d), alpha=2, beta=3)
    each = (fairness_loss(a[:, n], b[:, n], (c[:, n], d[:, n]), alpha=2, beta=3) for n in range(3))
    torch.testing.assert_close(whole, sum(each))
    several, one = (
        Task(name="t", labels=tuple("abc"), multi_label=True),
        Task(name="t", labels=("0", "1"), one_logit=True),
    )
    targets = b.sigmoid()
    torch.testing.assert_close(several.loss(a, targets), sum(one.loss(a[:, [n]], targets[:, n]) for n in range(3)))


def test_one_logit_is_trained_tuned_and_served_as_one(bert, tmp_path):
    flags = "--train", reviews(tmp_path / "r.csv"), "--text-columns", "Review Text", "--label-column", "Mood"
    run("multitask", bert, tmp_path / "a", *flags, "--kind", "one-logit", "--steps", 2)
    run("fair", tmp_path / "a", tmp_path / "b", "--steps", 2)
    for ours, theirs in zip(
        load_classifier(tuned := saved(tmp_path / "b")).predict(TEXTS), served(str(tuned)), strict=True
    ):
        assert list(ours.probabilities) == ["Angry", "Happy"]
        assert theirs == pytest.approx({"Happy": ours.probabilities["Happy"]}, abs=1e-5)


@pytest.mark.parametrize(
    ("config", "asked", "kind", "assumed"),
    [
        ({"num_labels": 3}, None, "classification", True),
        ({"num_labels": 3}, "multi-label", "multi-label", False),
        ({"num_labels": 3, "problem_type": MULTI}, None, "multi-label", False),
        ({"num_labels": 1}, None, "regression", True),
        ({"num_labels": 1}, "classification", "one-logit", False),
        ({"num_labels": 1, "sentence_transformers": {"activation_fn": "torch.nn.Identity"}}, None, "one-logit", True),
        ({"id2label": {0: "stars"}}, "regression", "regression", False),
        ({"id2label": {0: "toxic"}}, None, "one-logit", True),
        ({"id2label": {0: "toxic"}, "problem_type": MULTI}, None, "one-logit", False),
        ({"id2label": {0: "stars"}, "problem_type": "regression"}, None, "regression", False),
    ],
)
def test_the_kind_is_read_or_given_or_announced_as_a_guess(tmp_path, capsys, config, asked, kind, assumed):
    source = make_model(tmp_path / "source", form="ForSequenceClassification", **config)
    (classifier := load_classifier(source, kind=asked)).save(tmp_path / "saved")
    assert (classifier.tasks["label"].kind, "we assume" in capsys.readouterr().err) == (kind, assumed)
    assert load_classifier(tmp_path / "saved").tasks == classifier.tasks
    assert ("we assume" in capsys.readouterr().err) == assumed  # a guess stays one, and can still be overruled
    if asked in (None, "classification"):  # names and scores alike stay what they were for transformers
        assert served(tmp_path / "saved") == [pytest.approx(row, abs=1e-5) for row in served(source)]


def test_kind_is_a_flag_of_predict_and_fair(tmp_path, capsys):
    source = make_model(tmp_path / "source", form="ForSequenceClassification", num_labels=3)
    (tmp_path / "t.txt").write_text("She left\n")
    assert (
        cli("--task", "predict", "--model", source, "--input", "t.txt", "--out", "p.csv", "--kind", "multi-label") == 0
    )
    chances = [float(x) for name, x in read_rows(tmp_path / "p.csv")[0].items() if name.startswith("p(")]
    assert chances == pytest.approx(load_classifier(source).logits(["She left"])[0].sigmoid().tolist(), abs=1e-5)
    run("fair", source, tmp_path / "run", "--kind", "multi-label", "--method", "regularized", "--steps", 1)
    for model, kind, message in (
        (source, "one-logit", "outputs is 3"),
        ("./run/candidate", "classification", f"says {MULTI}"),
    ):
        assert cli("--task", "predict", "--model", model, "--input", "t.txt", "--kind", kind) == 2
        assert message in capsys.readouterr().err
