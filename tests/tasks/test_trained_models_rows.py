"""The audit and the fix read a table as the training of their model did, and know which rows it was trained on."""

import json

import numpy as np
import pytest
import torch
from support import cli, run, saved, write_rows

from minbert import load_classifier

WORDS = "the was is today old well time good new long".split()  # noqa: SIM905
TRAINING = "--steps", 60, "--lr", 3e-3, "--dropout", 0, "--no-eval"


def rows(count, seed):
    """`toxic` follows the word "not", and `spam` the word "film"."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        toxic, spam, who = *rng.integers(2, size=2), rng.choice(["he", "she"])
        text = " ".join([who, ["and", "not"][toxic], ["book", "film"][spam], *rng.choice(WORDS, 4)])
        yield text, toxic, spam, 1 - toxic, f"[{toxic}, {spam}, {toxic}]", who


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, header = tmp_path_factory.mktemp("rows"), ("text", "toxic", "spam", "label", "places", "who")
    return [write_rows(folder / f"{seed}.csv", [header, *rows(300, seed)]) for seed in (0, 1)]


@pytest.fixture(scope="module")
def two_heads(bert, files):
    tables = (f'[[tasks]]\ntrain = "0.csv"\nlabel-column = "{name}"\n' for name in ("toxic", "spam"))
    (config := files[0].with_name("tasks.toml")).write_text("".join(tables))
    run("multitask", bert, files[0].with_name("run"), "--config", config, *TRAINING, "--steps", 160)
    return files[0].with_name("run")


def test_the_label_column_picks_its_head(two_heads, files, tmp_path):
    flags = "--label-column", "spam", "--group-columns", "who"
    found = run("audit", two_heads, tmp_path / "audit", "--input", files[1], *flags)
    assert found["groups"]["overall"]["accuracy"] > 0.9

    run("fair", two_heads, tmp_path / "fix", "--train", files[1], *flags, "--method", "erase", "--max-drop", 100)
    before, after = load_classifier(two_heads), load_classifier(saved(tmp_path / "fix"))
    is_same = [
        torch.equal(old.linear.weight, new.linear.weight) for old, new in zip(before.heads, after.heads, strict=True)
    ]
    assert is_same == [True, False]


def test_two_columns_that_could_be_the_labels_are_refused(two_heads, files, capsys):
    assert cli("--task", "audit", "--model", two_heads, "--input", files[1]) == 2
    assert "both label and toxic" in capsys.readouterr().err


def test_an_audit_on_the_training_rows_says_so(two_heads, files, tmp_path, capsys):
    run("audit", two_heads, tmp_path / "audit", "--input", files[0], "--label-column", "toxic")
    assert "was trained on up to 2" in capsys.readouterr().out


def test_another_split_does_not_score_pairs_on_the_training_rows(two_heads, files, tmp_path):
    flags = "--method", "none", "--train", files[0], "--label-column", "toxic", "--dev-share", 0.5, "--split-seed", 1
    assert run("fair", two_heads, tmp_path / "run", *flags)["dev"]["rows"]["toxic"] <= 30  # a tenth was held out


@pytest.mark.parametrize("names", [(), ("--labels", "a,b,c")])
def test_a_place_for_each_label_is_read_as_in_training(bert, files, tmp_path, names):
    flags = "--train", files[0], "--label-column", "places", "--kind", "multi-label", *names, *TRAINING, "--steps", 120
    run("multitask", bert, tmp_path / "run", *flags)
    found = run("audit", tmp_path / "run", tmp_path / "audit", "--input", files[1], "--label-column", "places")
    assert found["groups"]["overall"]["accuracy"] > 0.9


def test_no_dev_pair_is_tuned_on(bert, tmp_path):
    twins = [
        (f"{who} {first} {second}", n % 2) for who in ("he", "she") for n, first in enumerate(WORDS) for second in WORDS
    ]
    file = write_rows(tmp_path / "twins.csv", [("text", "label"), *twins])
    run("multitask", bert, tmp_path / "run", "--train", file, "--steps", 1, "--no-eval")
    found = run("fair", tmp_path / "run", tmp_path / "fix", "--method", "vanilla", "--steps", 1, "--max-drop", 100)
    assert found["train_pairs"] < 200 - found["dev"]["rows"]["fairness"]


def test_a_gate_on_accuracy_counts_the_rows_with_no_answer(tmp_path):
    def gate(answered, *requirements):
        table = [(n % 2, n % 2 if n < answered else "", "ab"[n % 4 > 1]) for n in range(100)]
        file = write_rows(tmp_path / "scored.csv", [("label", "prediction", "who"), *table])
        flags = "--predictions", file, "--group-columns", "who", "--out", "run", "--overwrite"
        return cli("--task", "audit", *flags, "--require", *requirements)

    assert [gate(answered, "groups.overall.accuracy>=0.9") for answered in (95, 20)] == [0, 4]
    assert json.loads((tmp_path / "run/metrics.json").read_text())["undecided"]
    assert [gate(20, "groups.who.by.a.fnr<0.1"), gate(100, "")] == [4, 2]


def test_labels_that_count_from_1_are_not_matched_to_predictions_that_count_from_0(tmp_path, capsys):
    table = [(n % 2 + 1, n % 2, "ab"[n % 4 > 1]) for n in range(20)]
    file = write_rows(tmp_path / "scored.csv", [("label", "prediction", "who"), *table])
    assert cli("--task", "audit", "--predictions", file, "--group-columns", "who", "--positive", 1) == 2
    assert "the label '2'" in capsys.readouterr().err
