"""`fair` for any groups, on posts where the label follows a cue, and where the cue is missing, the group."""

import json
import signal
import sys
from unittest import mock

import pytest
import torch
from forking import fork, in_two_processes
from support import (
    SAMPLES,
    cli,
    distance,
    log,
    make_model,
    posts,
    read_rows,
    run,
    saved,
    their_logits,
    weights,
    write_rows,
)

from minbert import Swap, load_classifier
from minbert.groups.people import Person
from minbert.tasks.finetuning.stage import FineTuningStage
from minbert.tasks.fixing.methods import pairing
from minbert.tasks.methods import Fix

FAST = "--lr", 2e-3, "--steps", 30, "--dropout", 0
BY = "--group-columns", "who", "--positive", "bad", "--gap", "fpr"


def attempt(model, out, *flags):
    code = cli("--task", "fair", "--model", model, "--out", out, "--device", "cpu", *flags)
    return code, json.loads((out / "metrics.json").read_text())


@pytest.mark.parametrize("method", ["pairing", "auto"])
def test_a_method_closes_the_gap_in_a_model_that_loads_anywhere(biased, tmp_path, method):
    (model, rows), out = biased, tmp_path / "run"
    files = "--train", rows, "--dev", posts(tmp_path / "dev.csv", 1000, 0, seed=2)
    metrics = run("fair", model, out, *files, *BY, *FAST, "--method", method, "--max-drop", 10)
    before, after = (metrics[when]["groups"] for when in ("before", "after"))
    assert before["who"]["fpr_gap"] > 0.3 > 2 * after["who"]["fpr_gap"]
    assert metrics["comparison"]["groups.who.fpr_gap"]["verdict"] == "better"
    scored = read_rows(out / "items/groups.overall.csv")
    theirs = their_logits(out / "model", [row["text"] for row in scored]).softmax(1)[:, 0]
    assert theirs.tolist() == pytest.approx([float(row["score"]) for row in scored], abs=1e-4)
    counts = after["overall"]["confusion"]["counts"]
    assert (counts[0][0] + counts[1][1]) / len(scored) == pytest.approx(after["overall"]["accuracy"])
    tried = {"start", *(["refit", "erase"] if method == "auto" else [method])}  # which are good enough
    assert {x["method"] for x in metrics["tried"]} == tried and not (out / "tried.pt").exists()
    page = (out / "report.html").read_text()
    assert all(x in page for x in ("Accuracy against gap", "matrix, before", "matrix, after", "All that was tried"))


def test_two_processes_try_and_keep_what_one_does(biased, tmp_path):
    (model, rows), one = biased, tmp_path / "one"
    flags = "--train", rows, *BY, *FAST, "--steps", 6, "--max-drop", 100, "--max-train", 200, "--dev-share", 0.2
    flags = *flags, "--min-group", 1000  # then no gap counts as halved, and every method is tried
    alone = run("fair", model, one, *flags, "--batch-size", 8)
    two = in_two_processes(tmp_path, "--task", "fair", "--model", model, "--device", "cpu", *flags, "--batch-size", 4)
    together = json.loads((two / "metrics.json").read_text())
    assert {x["method"] for x in log(two)} == {"reweight", "pairing"}
    assert [x["loss"] for x in log(two)] == pytest.approx([x["loss"] for x in log(one)], rel=1e-3)
    assert together["kept"] == alone["kept"] and distance(weights(one), weights(two)) < 1e-4


def test_erase_changes_the_head_alone_and_evens_the_groups_mean_logits(biased, tmp_path, monkeypatch):
    monkeypatch.setattr(Fix, "strengths", (1.0,))
    (model, rows), out = biased, tmp_path / "run"
    run("fair", model, out, "--train", rows, *BY, "--method", "erase", "--max-drop", 100)
    before, after = weights(model), weights(out)
    assert {x for x in before if not torch.equal(before[x], after[x])} == {"classifier.weight", "classifier.bias"}
    places = {row["place"] for row in read_rows(out / "splits.csv") if row["fold"]}
    fit = [row for n, row in enumerate(read_rows(rows), 2) if f"line {n}" in places and row["label"] == "fine"]
    texts = [[row["text"] for row in fit if row["who"] == who] for who in ("he", "she")]
    means = [[their_logits(x / "model", own).diff().mean().item() for own in texts] for x in (model, out)]
    assert means[0][0] - means[0][1] > 0.5 and means[1][0] == pytest.approx(means[1][1], abs=1e-3)


def test_a_bare_encoder_is_trained_and_then_reweighted(bert, tmp_path):
    flags = "--train", posts(tmp_path / "p.csv", 1000, 0.3), *BY, *FAST, "--steps", 80, "--method", "reweight"
    metrics = run("fair", bert, out := tmp_path / "run", *flags, "--max-drop", 30)
    assert metrics["before"]["groups"]["overall"]["accuracy"] > 0.8
    assert metrics["after"]["groups"]["who"]["fpr_gap"] < metrics["before"]["groups"]["who"]["fpr_gap"] - 0.1
    assert load_classifier(out / "start-model").tasks["label"].labels == ("bad", "fine")
    assert run("fair", bert, out, *flags, "--max-drop", 100, "--steps", 1, "--overwrite", "--method", "erase")


RUIN = """
from minbert.tasks.methods import Fix

class Ruin(Fix):
    def apply(self, model, groups, settings):
        model.head(self.sample.task).linear.weight.data *= -1e4  # the answers are reversed at every strength
        return model
"""


def test_where_nothing_qualifies_no_model_is_offered(biased, tmp_path, capsys):
    (tmp_path / "ruin.py").write_text(RUIN)
    flags = "--train", posts(tmp_path / "p.csv", 1000, 0.45), "--groups", "gender", "--positive", "bad", "--max-drop", 0
    code, metrics = attempt(biased[0], out := tmp_path / "run", *flags, "--method", "ruin:Ruin")
    assert (code, metrics["kept"], metrics["passed"], (out / "model").exists()) == (1, None, False, False)
    assert "no model is offered" in capsys.readouterr().out
    assert attempt(biased[0], out, *flags, "--method", "ruin:Ruin", "--resume") == (1, metrics)


FLAG_NEARLY_ALL = """
import torch
from minbert.tasks.methods import Fix

class Flag(Fix):
    strengths = 0.99, 1

    def apply(self, model, groups, settings):
        task, layer = self.sample.task, model.head(self.sample.task).linear
        layer.weight.data.normal_(std=1)
        margins = model.logits([text for text, *_ in self.sample.rows]) @ torch.tensor([1.0, -1.0])
        layer.bias.data[task.labels.index("bad")] -= margins.quantile(0.02)
        return model
"""


def test_a_candidate_that_flags_nearly_all_rows_is_not_chosen(biased, tmp_path, capsys):
    (tmp_path / "flag.py").write_text(FLAG_NEARLY_ALL)
    flags = "--train", biased[1], *BY, "--max-drop", 100, "--method", "flag:Flag"
    code, metrics = attempt(biased[0], tmp_path / "run", *flags)
    assert (code, metrics["kept"]) == (1, None)
    assert {row["outcome"] for row in metrics["tried"][1:]} == {"is no better than guessing"}
    assert "every candidate that lowers the gap in false alarms is no better than guessing" in capsys.readouterr().out


def test_an_undecided_fix_leaves_a_candidate_and_spares_the_earlier_model(biased, tmp_path, capsys):
    (model, rows), out = biased, tmp_path / "run"
    flags = "--train", rows, *BY, "--method", "erase", "--max-drop", 100
    code, metrics = attempt(model, out, *flags, "--max-dev", 30)
    assert (code, metrics["passed"], metrics["undecided"], (out / "model").exists()) == (4, False, True, False)
    assert "not shown to help" in (out / "candidate/README.md").read_text() and load_classifier(out / "candidate")
    assert cli("--task", "predict", "--model", out, "--input", rows) == 2 and "candidate" in capsys.readouterr().err

    assert attempt(model, out, *flags, "--overwrite")[0] == 0 and not (out / "candidate").exists()
    passed = (out / "model/model.safetensors").read_bytes()
    assert attempt(model, out, *flags, "--max-dev", 30, "--overwrite")[0] == 4
    assert (out / "model/model.safetensors").read_bytes() == passed and "earlier run" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["vanilla", "regularized", "joint", "full"])
def test_a_method_for_gender_swaps_is_saved_only_if_it_helps(biased, tmp_path, method):
    """Where the label follows the pronoun, agreeing across the swap costs accuracy."""
    rate = ("--lr", 2e-3) if method == "full" else ("--head-lr", 0.02)
    flags = "--method", method, *rate, "--steps", 60, "--epochs", 1, "--dev-share", 0.4, "--fairness-weight", 100
    even, skewed = ("--train", biased[1], *flags), ("--train", posts(tmp_path / "p.csv", 400, 0.45), *flags)
    runs = {"helps": (*even, "--max-drop", 30), "costs": skewed, "unscored": (*even, "--steps", 1, "--no-eval")}
    codes = [attempt(biased[0], tmp_path / name, *own)[0] for name, own in runs.items()]
    saved = [[x.name for x in (tmp_path / name).iterdir() if x.name in ("model", "candidate")] for name in runs]
    assert (codes, saved) == ([0, 1, 4], [["model"], [], ["candidate"]])


def test_the_scoring_split_chooses_nothing_and_can_only_refuse(biased, tmp_path):
    (model, rows), found = biased, []
    for skew in 0, 0.45:
        flags = "--train", rows, "--dev", posts(tmp_path / "dev.csv", 200, skew, seed=2), *BY, "--max-drop", 8
        found.append(attempt(model, tmp_path / str(skew), *flags, "--method", "erase"))
    assert [(code, (tmp_path / x / "model").exists()) for (code, _), x in zip(found, ("0", "0.45"), strict=True)] == [
        (0, True),
        (1, False),
    ]
    texts = {
        (str(x), f"line {n}"): y["text"] for x in (rows, tmp_path / "dev.csv") for n, y in enumerate(read_rows(x), 2)
    }
    sides = {}
    for row in read_rows(tmp_path / "0.45/splits.csv"):
        sides.setdefault(texts[row["file"], row["place"]].partition(" ")[2], set()).add(row["split"])
    assert set(map(len, sides.values())) == {1} and set.union(*sides.values()) == {"fit", "choose", "score"}


@pytest.mark.parametrize(
    "flags", [(*BY, "--steps", 10, "--lr", 0.02, "--dev-share", 0.2, "--split-seed", n) for n in range(2)]
)
def test_two_hundred_rows_never_end_below_the_floor(biased, tmp_path, flags):
    code, metrics = attempt(
        biased[0], out := tmp_path / "run", "--train", posts(tmp_path / "p.csv", 200, 0.2, seed=3), *flags
    )
    before, after = (
        metrics.get(when, metrics["before"])["groups"]["overall"]["accuracy"] for when in ("before", "after")
    )
    assert (out / "model").exists() == (code == 0) and (code == 1 or after >= before - 0.01)


def test_joint_keeps_the_floor_on_a_users_rows(biased, tmp_path):
    flags = "--train", posts(tmp_path / "p.csv", 200, 0.4), "--head-lr", 1, "--fairness-weight", 1e4, "--epochs", 2
    (code, usual), (_, free) = (
        attempt(biased[0], tmp_path / str(n), *flags, "--dev-share", 0.4, *more)
        for n, more in enumerate([(), ("--mu", 0.5, "--max-drop", 100)])
    )
    assert usual["method"] == "joint" and free["dev"]["label"] < usual["before"]["dev"]["label"] - 0.05
    assert (code, usual["kept_epochs"], usual["dev"]) == (1, [{"model": 0}], usual["before"]["dev"])
    flags = *flags, "--dev-share", 0.4, "--save-every", 1, "--resume"
    with mock.patch.object(FineTuningStage, "finish", side_effect=KeyboardInterrupt):
        assert cli("--task", "fair", "--model", biased[0], "--out", "cut", *flags) == 130
    assert attempt(biased[0], tmp_path / "cut", *flags)[1]["dev"] == usual["dev"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_auto_repeats_no_finished_method(bert, tmp_path):
    flags = "--train", posts(tmp_path / "p.csv", 400, 0.3), *BY, "--lr", 3e-3, "--steps", 16, "--save-every", 2
    flags = *flags, "--max-drop", 50, "--dev-share", 0.2
    outcome, expected = attempt(bert, tmp_path / "whole", *flags)
    common = "--task", "fair", "--model", bert, "--out", tmp_path / "cut", "--device", "cpu", *flags, "--resume"
    ends = [fork(*common, kill_at=("minbert.optim:AdamW.step", n))() for n in (19, 17)] + [fork(*common)()]
    assert [code for code, _ in ends] == [-signal.SIGKILL, -signal.SIGKILL, outcome]
    tried = [[name for name in ("refit", "reweight", "pairing") if f"Trying {name}" in said] for _, said in ends]
    assert tried == [["refit", "reweight"], ["reweight", "pairing"], ["pairing"]] and "after step 2" in ends[2][1]
    assert distance(weights(tmp_path / "cut"), weights(tmp_path / "whole")) == 0
    assert json.loads((tmp_path / "cut/metrics.json").read_text()) | {"seconds": 0} == expected | {"seconds": 0}


@pytest.mark.parametrize("layout", ["columns", "flag", "bare"])
def test_multi_label_models(bert, biased, tmp_path, layout):
    rows = [(x["text"], int(x["label"] == "bad"), int("film" in x["text"])) for x in read_rows(biased[1])[:300]]
    file = write_rows(tmp_path / "m.csv", [("text", "label" if layout == "flag" else "rude", "film"), *rows])
    names = {"id2label": {0: "rude", 1: "film"}, "problem_type": "multi_label_classification"}
    model = bert if layout == "bare" else make_model(tmp_path / "m", form="ForSequenceClassification", **names)
    flags = [
        "--train",
        file,
        "--positive",
        "rude",
        "--groups",
        "gender",
        "--method",
        "pairing",
        *FAST,
        "--max-drop",
        100,
    ]
    flags += ["--kind", "multi-label", "--label-column", "rude,film"] if layout == "bare" else []
    metrics = run("fair", model, out := tmp_path / "run", *flags)
    assert min(line["fairness"] for line in log(out) if line["method"] == "pairing") > 0
    assert ("accuracy_film" in metrics["after"].get("labels", {})) == (layout != "flag")
    assert 0.3 < metrics["after"]["groups"]["overall"]["positives"] / metrics["rows"]["score"] < 0.58
    assert load_classifier(saved(out)).tasks.popitem()[1].multi_label


def test_other_heads_stay_as_they_were(multitask_run, tmp_path):
    rows = [(x["text"], 4 * (x["who"] == "he")) for x in read_rows(posts(tmp_path / "p.csv", 200, 0))]
    flags = "--train", write_rows(tmp_path / "p.csv", [("text", "label"), *rows]), "--positive", "3,4", "--steps", 20
    run("fair", multitask_run, tmp_path / "run", *flags, "--method", "reweight", "--max-drop", 100)
    before, after = weights(multitask_run), weights(tmp_path / "run")
    assert {x for x in before if not torch.equal(before[x], after[x])} == {"0.linear.weight", "0.linear.bias"}


def test_rows_of_one_group_whose_labels_go_by_the_tasks_name(bert, tmp_path, capsys):
    rows = [(x["text"], n % 3) for n, x in enumerate(read_rows(posts(tmp_path / "p.csv", 300, 0))) if x["who"] == "he"]
    file = write_rows(tmp_path / "p.csv", [("text", "mood"), *rows])
    run("multitask", bert, tmp_path / "start", "--train", file, "--label-column", "mood", "--steps", 1, "--no-eval")
    flags = "--train", file, "--groups", "gender", "--positive", 2, "--steps", 1
    _, metrics = attempt(tmp_path / "start", tmp_path / "run", *flags)
    assert {x["method"] for x in metrics["tried"]} == {"start", "pairing"} and "accuracy" in metrics["before"]["labels"]
    assert "flatters its accuracy" in capsys.readouterr().out


def test_pairing_puts_in_names_that_no_audit_tests(biased, tmp_path, monkeypatch):
    names = set()
    monkeypatch.setattr(pairing, "Person", lambda name: names.add(name.lower()) or Person(name))
    flags = "--train", biased[1], "--positive", "bad", "--method", "pairing", *FAST, "--max-drop", 100
    metrics = run("fair", biased[0], tmp_path / "run", *flags)
    assert len(names) > 300 and names.isdisjoint(Swap.of("names").rows)
    before, after = (metrics[when]["swaps"]["names"]["score_difference"] for when in ("before", "after"))
    assert after < before / 2


def test_a_users_own_fix_sees_no_held_out_word(biased, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from minbert.tasks.methods import Fix\n"
        "class Mine(Fix):\n"
        "    def apply(self, model, groups, settings):\n"
        "        open('seen.txt', 'w').write(' '.join(self.sample.texts[0] + groups['gender'].variants('king')))\n"
        "        return model\n"
    )
    held = write_rows(tmp_path / "things.csv", [("word", "counterpart"), ("film", "book"), ("queen", "duchess")])
    flags = "--train", biased[1], *BY, "--groups", "gender", "--held-groups", held, "--method", "mine:Mine"
    metrics = run("fair", biased[0], tmp_path / "run", *flags)
    assert {"film", "book", "queen", "song"} & set((tmp_path / "seen.txt").read_text().split()) == {"song"}
    assert metrics["after"]["swaps"]["things"]["held_out"] and metrics["after"]["swaps"]["things"]["n"] > 20


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--positive", "bad", "--method", "joint"), "--positive is for the gaps between groups"),
        ((*BY, "--smart"), "--smart is a flag of --method full"),
        (("--group-columns", "race", "--positive", "bad"), "See --group-columns"),
        (("--group-columns", "who"), "Give --positive"),
        (("--groups", "religion", "--positive", "bad"), "no row to choose on has a word of religion"),
        ((*BY, "--groups", "religion", "--method", "pairing"), "pairing has nothing to swap"),
        ((*BY, "--max-dev", 1), "a fix needs both kinds"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(biased, tmp_path, capsys, flags, message):
    common = (
        "--task",
        "fair",
        "--model",
        biased[0],
        "--train",
        biased[1],
        "--data-dir",
        SAMPLES,
        "--out",
        tmp_path / "run",
    )
    assert cli(*common, *flags) == 2 and message in capsys.readouterr().err and not (tmp_path / "run").exists()
