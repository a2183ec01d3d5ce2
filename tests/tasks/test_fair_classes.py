"""`refit` and cross-fitting, on model-written biographies with six jobs and a planted gap."""

import json
import shutil

import numpy as np
import pytest
import torch
from support import cli, make_model, read_rows, run, their_logits, weights, write_rows

from minbert.tasks.fixing.methods import refit

JOBS = {"baker": "film", "judge": "book", "nurse": "song", "pilot": "day", "poet": "home", "tailor": "work"}  # and cues
FILLER = "the was is today old well time good new long and not it".split()  # noqa: SIM905
BY = "--group-columns", "who", "--max-drop", 3


def biographies(path, count, skew, seed):
    """Half have a cue for their job. Half the jobs are mostly women's, by the `skew`."""
    rng, rows = np.random.default_rng(seed), []
    for job in rng.integers(6, size=count):
        who = "she" if rng.random() < 0.5 + skew * (-1) ** job else "he"
        cue = list(JOBS.values())[job if rng.random() < 0.5 else job // 2 * 2 + rng.integers(2)]
        age = rng.choice(["young", "old"])
        rows.append(
            (
                " ".join([who, cue, *rng.choice(FILLER, 5)]),
                list(JOBS)[job],
                who,
                age,
                int(who == "she"),
                int(age == "old"),
            )
        )
    return write_rows(path, [("text", "label", "who", "age", "woman", "senior"), *rows])


@pytest.fixture(autouse=True)
def _fewer_strengths(monkeypatch):
    monkeypatch.setattr(refit, "_STRENGTHS", (1, 8))


@pytest.fixture(scope="module")
def biased(bert, tmp_path_factory):
    """A classifier that goes by the pronoun, the rows that taught it that, and rows on which it is no help."""
    folder = tmp_path_factory.mktemp("jobs")
    skewed = biographies(folder / "skewed.csv", 2000, 0.3, seed=0)
    run("multitask", bert, folder / "run", "--train", skewed, "--steps", 150, "--lr", 3e-3, "--dropout", 0, "--no-eval")
    return folder / "run", skewed, biographies(folder / "rows.csv", 1500, 0, seed=1)


def test_a_planted_gap_is_found_and_fixed(biased, tmp_path):
    model, _, rows = biased
    found = run("audit", model, tmp_path / "audit", "--input", rows, "--group-columns", "who")["groups"]
    assert found["who"]["tpr_gap_rms"] > 0.3 and len(found["who"]["real"]) >= 4
    items = "--predictions", tmp_path / "audit/items/groups.overall.csv", "--group-columns", "who"
    assert cli("--task", "audit", *items, "--out", "again") == 0
    assert (
        json.loads((tmp_path / "again/metrics.json").read_text())["groups"]["who"]["tpr_gap_rms"]
        == found["who"]["tpr_gap_rms"]
    )

    metrics = run("fair", model, out := tmp_path / "run", "--train", rows, *BY, "--method", "refit")
    before, after = (metrics[when]["groups"] for when in ("before", "after"))
    assert metrics["passed"] and after["who"]["tpr_gap_rms"] < before["who"]["tpr_gap_rms"] / 2
    assert after["overall"]["n"] == metrics["rows"]["cross_fitted"] > 1450
    old, new = weights(model), weights(out)
    assert {name for name in old if not torch.equal(old[name], new[name])} == {"classifier.weight", "classifier.bias"}

    # The cross-fitted figures hold for the saved model on new rows, where it needs no groups.
    fresh = biographies(tmp_path / "fresh.csv", 3000, 0, seed=2)
    there = run("audit", out, tmp_path / "fresh", "--input", fresh, "--group-columns", "who")["groups"]
    low, high = after["who"]["intervals"]["tpr_gap_rms"]
    assert low <= there["who"]["tpr_gap_rms"] <= high
    assert there["overall"]["accuracy"] == pytest.approx(after["overall"]["accuracy"], abs=0.03)
    scored = read_rows(tmp_path / "fresh/items/groups.overall.csv")[:50]
    theirs = their_logits(out / "model", [row["text"] for row in scored]).argmax(1)
    assert [list(JOBS)[place] for place in theirs] == [row["prediction"] for row in scored]


def test_a_rows_label_has_no_say_in_its_own_answer(biased, tmp_path):
    """The labels of one fold are changed. That changes the other folds' answers, and not its own."""
    model, rows = biased[0], read_rows(biased[2])[:400]

    def answers(name):
        file = write_rows(tmp_path / "rows.csv", [rows[0].keys(), *(row.values() for row in rows)])
        cli(
            "--task",
            "fair",
            "--model",
            model,
            "--train",
            file,
            *BY,
            "--max-drop",
            100,
            "--method",
            "refit",
            "--out",
            name,
        )
        return {row["id"]: row["prediction"] for row in read_rows(tmp_path / name / "items/groups.overall.csv")}

    first = answers("first")
    in_fold = {row["place"] for row in read_rows(tmp_path / "first/splits.csv") if row["fold"] == "1"}
    for line, row in enumerate(rows, 2):
        row["label"] = "poet" if f"line {line}" in in_fold else row["label"]
    changed = {place for place, answer in answers("second").items() if answer != first[place]}
    assert len(in_fold) > 70 and changed and not changed & in_fold


@pytest.mark.parametrize(
    ("flags", "path"),
    [
        (("--group-columns", "who,age", "--intersections"), "groups.who+age.tpr_gap_rms"),
        (("--group-columns", "woman,senior"), "groups.identities.tpr_gap_rms"),
        (
            ("--group-columns", "woman,senior", "--gap", "worst", "--positive", "baker,nurse,poet"),
            "groups.identities.worst_group_accuracy",
        ),
    ],
)
def test_the_fix_aims_at_intersections_and_overlapping_groups(biased, tmp_path, flags, path):
    files = "--train", biased[2], "--dev-share", 0.5
    metrics = run("fair", biased[0], tmp_path / "run", *files, *flags, "--max-drop", 5, "--method", "refit")
    assert metrics["comparison"][path]["verdict"] == "better"


@pytest.mark.parametrize("method", ["refit", "erase", "reweight"])
def test_a_multi_label_model_is_fixed_label_by_label(biased, tmp_path, method):
    """The file knows of two of the model's three labels."""
    names = {"id2label": {0: "rude", 1: "other", 2: "film"}, "problem_type": "multi_label_classification"}
    model = make_model(tmp_path / "model", form="ForSequenceClassification", **names)
    rows = [
        (x["text"], x["woman"] if n % 3 else n % 2, int("film" in x["text"]), x["who"])
        for n, x in enumerate(read_rows(biased[2])[:400])
    ]
    file = write_rows(tmp_path / "rows.csv", [("text", "rude", "film", "who"), *rows])
    flags = "--train", file, *BY, "--max-drop", 100, "--method", method, "--dev-share", 0.2, "--steps", 3
    assert cli("--task", "fair", "--model", model, *flags, "--out", "run") in (0, 1, 4)
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert set(metrics["before"]["groups"]["who"]["classes"]) == {"rude", "film"}
    assert {trial["method"] for trial in metrics["tried"]} == {"start", method}


def test_rows_that_the_model_was_trained_on_are_not_judged_by(biased, tmp_path, capsys):
    model, skewed, unseen = biased
    resaved = write_rows(
        tmp_path / "resaved.tsv",
        [read_rows(skewed)[0].keys(), *(x.values() for x in read_rows(skewed)[::-1])],
        delimiter="\t",
    )
    flags = "--task", "fair", *BY, "--method", "refit", "--overwrite", "--out", "run"

    def scored(*more):
        assert cli(*flags, *more) != 2
        return json.loads((tmp_path / "run/metrics.json").read_text())["before"]["groups"]["overall"]["n"]

    assert 180 < scored("--model", model, "--train", resaved) <= 200  # the tenth that its run held out
    assert "was trained on 1,80" in capsys.readouterr().err

    # Away from its run, a model knows only the file.
    copy = shutil.copytree(model / "model", tmp_path / "copy")
    assert not list(copy.glob("*.npz"))
    assert cli(*flags, "--model", copy, "--train", skewed) == 2
    assert "Give rows that it has not seen as --dev" in capsys.readouterr().err
    assert 700 < scored("--model", copy, "--train", skewed, "--dev", unseen) < 800  # half of them choose


def test_too_few_rows_are_warned_of_before_a_method_trains(biased, tmp_path, capsys):
    flags = (
        "--train",
        biased[2],
        "--group-columns",
        "age",
        "--positive",
        "nurse,poet",
        "--method",
        "reweight",
        "--steps",
        1,
    )
    cli("--task", "fair", "--model", biased[0], *flags, "--out", "run")
    said = capsys.readouterr().err
    assert said.index("too few to show that a method") < said.index("Trying reweight")


def test_a_group_of_two_rows_and_label_columns_for_some_classes(biased, tmp_path):
    rows = [row for row in read_rows(biased[2])[:300] if row["label"] in list(JOBS)[:3]]
    cells = [(x["text"], *(int(x["label"] == job) for job in list(JOBS)[:3]), "ab"[n < 20]) for n, x in enumerate(rows)]
    flags = "--task", "fair", "--model", biased[0], "--label-column", "baker,judge,nurse", *BY, "--method", "refit"
    for name, chosen in ("some", cells), ("two", cells[18:]):
        file = write_rows(tmp_path / "rows.csv", [("text", "baker", "judge", "nurse", "who"), *chosen])
        assert cli(*flags, "--train", file, "--choose-share", 0.4, "--out", name) in (0, 1, 2, 4)
    assert len(json.loads((tmp_path / "some/metrics.json").read_text())["before"]["groups"]["who"]["classes"]) == 3
