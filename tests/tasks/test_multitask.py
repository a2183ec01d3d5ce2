import json
from collections import Counter

import pytest
import scipy.stats
import torch
from sklearn.metrics import log_loss
from support import SAMPLES, cli, distance, log, oracle, read_rows, reviews, run, weights, write_rows

from minbert import Task, load, load_classifier
from minbert.classifier import Head
from minbert.encoder import Encoder
from minbert.io.tables import read_table
from minbert.optim import AdamW
from minbert.tasks.finetuning.schedule import RECIPES, divide, task_order
from minbert.tasks.finetuning.stage import FineTuningStage


def stages(tmp_path, *tables):
    (path := tmp_path / "stages.toml").write_text("".join(f"[[stages]]\n{table}\n" for table in tables))
    return "--config", path


@pytest.mark.parametrize(
    ("flags", "eps"),
    [(["--steps", 7], 0.01), (["--steps", 8], 0.05), (["--steps", 8, "--recipe", "smart-reduced"], 0.01)],
)
def test_the_ball_is_wider_from_four_passes_on(bert, tmp_path, flags, eps):
    flags = *flags, "--builtin", "sst", "--max-train", 16, "--batch-size", 8, "--no-eval", "--smart"
    for name, more in {"chosen": (), "same": ("--smart-eps", eps), "other": ("--smart-eps", 0.06 - eps)}.items():
        run("multitask", bert, tmp_path / name, *flags, *more)
    chosen, same, other = (weights(tmp_path / name) for name in ("chosen", "same", "other"))
    assert distance(chosen, same) == 0 < distance(chosen, other)


def test_the_rate_falls_by_layer(bert, tmp_path):
    """Adam's first step moves a weight by the rate, whatever its gradient."""
    flags = "--steps", 1, "--no-eval", "--weight-decay", 0, "--lr", 1e-2
    run("multitask", bert, tmp_path / "whole", *flags)
    run("multitask", bert, tmp_path / "falling", *flags, "--layer-decay", 0.5)
    start, whole, falling = load(bert), *(load_classifier(tmp_path / name) for name in ("whole", "falling"))
    for name, parameter in falling.model.encoder.named_parameters():
        share = 1 / 2 if name.startswith("blocks.1") else 1 / 4 if name.startswith("blocks.0") else 1 / 8
        moved = (parameter - start.encoder.get_parameter(name)).abs().max().item()
        assert moved == pytest.approx(1e-2 * share, rel=1e-2), name
    assert distance(whole.heads.state_dict(), falling.heads.state_dict()) < 1e-7


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_runs(bert, tmp_path, recipe):
    dev = run("multitask", bert, out := tmp_path / "run", "--recipe", recipe, "--steps", 12)["dev"]
    assert dev["overall"] == pytest.approx((dev["sst"] + dev["paraphrase"] + (dev["sts"] + 1) / 2) / 3)
    assert [line["step"] for line in log(out)] == list(range(1, 13))
    assert {line["stage"] for line in log(out)} == set(range(1, len(RECIPES[recipe]["stages"]) + 1))
    assert ({"smart", "bregman"} <= log(out)[-1].keys()) == ("smart" in recipe)


def test_the_saved_classifier_gives_the_reported_scores(multitask_run):
    dev, classifier = json.loads((multitask_run / "metrics.json").read_text())["dev"], load_classifier(multitask_run)
    sst = read_table(SAMPLES / "multitask/ids-sst-dev.csv", {n: [n] for n in ("sentence", "sentiment")})
    cells = Counter(zip(sst["sentiment"], (p.label for p in classifier.predict(sst["sentence"])), strict=True))
    assert dev["confusion"]["sst"] == [[cells[a, b] for b in "01234"] for a in "01234"]
    assert dev["sst"] == pytest.approx(sum(cells[a, a] for a in "01234") / len(sst))
    sts = read_table(SAMPLES / "multitask/sts-dev.csv", {n: [n] for n in ("sentence1", "sentence2", "similarity")})
    written = {(x["text1"], x["text2"]): x["prediction"] for x in read_rows(multitask_run / "predictions/sts-dev.csv")}
    values = [float(written[pair]) for pair in zip(sts["sentence1"], sts["sentence2"], strict=True)]
    assert [p.label for p in classifier.predict(sts["sentence1"], sts["sentence2"], task="sts")] == pytest.approx(
        values
    )
    both = values, sts.numbers("similarity")
    assert (dev["sts"], dev["sts_spearman"]) == pytest.approx(
        (scipy.stats.pearsonr(*both)[0], scipy.stats.spearmanr(*both)[0])
    )
    assert [row["id"] for row in read_rows(multitask_run / "predictions/sst-test.csv")] == ["x1", "x2", "x3", "x4"]
    theirs, tokenizer = oracle(multitask_run / "model", "AutoModel")
    states = theirs(**tokenizer("A fine film", return_tensors="pt")).last_hidden_state
    torch.testing.assert_close(classifier.embed(["A fine film"]), states.mean(1))


def test_the_best_epoch_is_kept(multitask_run):
    metrics, epochs = (
        json.loads((multitask_run / "metrics.json").read_text()),
        [x for x in log(multitask_run) if "dev" in x],
    )
    best = max(reversed(epochs), key=lambda line: line["dev"]["overall"])
    assert metrics["dev"]["overall"] == pytest.approx(best["dev"]["overall"])
    assert metrics["kept_epochs"] == [{"model": best["epoch"]}] and len(epochs) == 3


def test_a_frozen_stage_encodes_once_and_keeps_each_heads_best(bert, tmp_path, monkeypatch):
    passes, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda *arguments: passes.append(1) or encode(*arguments))
    counts = []
    for epochs in 1, 12:
        config = stages(tmp_path, f'epochs = {epochs}\nfrozen = true\nkeep = "best-heads"\nlr = 0.05')
        dev = run("multitask", bert, out := tmp_path / f"run{epochs}", *config)["dev"]
        counts.append(len(passes) - sum(counts))
    assert counts[0] == counts[1]
    assert distance(load(out).encoder.state_dict(), load(bert).encoder.state_dict()) == 0
    for name in "sst", "paraphrase", "sts":
        assert dev[name] == pytest.approx(max(line["dev"][name] for line in log(out) if "dev" in line))


@pytest.mark.parametrize(
    ("flags", "terms"),
    [
        ([], {"smart", "bregman"}),
        (["--smart-weight", 0, "--teacher", "copy"], {"bregman"}),
        (["--bregman-weight", 0, "--smart-norm", "l2", "--smart-steps", 2, "--smart-eps", 1], {"smart"}),
        (["--smart-dropout", "fresh", "--sts-form", "sbert", "--precision", "bf16"], {"smart", "bregman"}),
    ],
)
def test_smart_terms_are_logged_and_change_the_result(tiny, tmp_path, flags, terms):
    flags = "--steps", 3, "--sampling", "round-robin", "--no-eval", "--lr", 1e-3, "--smart", *flags
    run("multitask", tiny, out := tmp_path / "run", *flags)
    last = log(out)[-1]
    assert {name for name in ("smart", "bregman") if last.get(name, 0) > 0} == terms
    assert last["loss"] == pytest.approx(last["supervised"] + 3 * sum(last[name] for name in terms))
    for name in terms:  # the control makes the same passes and draws the same masks, and gives that term no say
        run("multitask", tiny, tmp_path / name / "control", *flags, f"--{name}-weight", 1e-30)
        assert distance(weights(out), weights(tmp_path / name / "control")) > 1e-5


def test_every_third_batch_of_each_task_is_regularised(bert, tmp_path, monkeypatch):
    """Three tasks that take turns would leave two of them out, if it were every third step."""
    limits, step = [], AdamW.step
    monkeypatch.setattr(AdamW, "step", lambda self: limits.append(self.max_grad_norm) or step(self))
    run("multitask", bert, out := tmp_path / "run", "--steps", 12, "--sampling", "round-robin", "--no-eval", "--smart")
    for task in "sst", "paraphrase", "sts":
        lines = [line for line in log(out) if line["task"] == task]
        assert ["smart" in line and "bregman" in line for line in lines] == [True, False, False, True]
        assert all(line["loss"] == line["supervised"] for line in lines[1:3])
    assert limits == [3 if "smart" in line else 1 for line in log(out)]


def test_a_teacher_that_is_the_student_costs_nothing(bert, tmp_path):
    flags = (
        "--steps",
        4,
        "--no-eval",
        "--lr",
        1e-2,
        "--smart",
        "--smart-every",
        1,
        "--teacher",
        "copy",
        "--teacher-every",
    )
    for every, expected in (1, [True] * 4), (2, [True, False, True, False]):
        run("multitask", bert, out := tmp_path / str(every), *flags, every)
        assert [line["bregman"] < 1e-9 for line in log(out)] == expected


def test_an_attack_lowers_the_scores(bert, tmp_path):
    metrics = run("multitask", bert, tmp_path / "run", "--steps", 9, "--attack-eps", 0.05)
    assert metrics["attacked"]["overall"] < metrics["dev"]["overall"]


def test_a_polarize_run_can_be_fine_tuned(bert, tmp_path):
    run("polarize", bert, tmp_path / "first", "--steps", 1, "--no-eval")
    assert "fairness" in run("multitask", tmp_path / "first", tmp_path / "second", "--quick", "--smart")["dev"]


def test_task_orders():
    assert task_order([9, 1, 1], 6, 1, "round-robin") == [0, 1, 2] * 2
    assert task_order([2, 3, 1], 12, 2, "sequential") == [0, 0, 1, 1, 1, 2] * 2
    assert Counter(task_order([90, 10], 100, 1, "proportional")[:50]) == {0: 45, 1: 5}
    annealed = task_order([90, 10], 10_000, 1, "annealed")
    assert (sum(annealed[:100]), sum(annealed[-100:])) == pytest.approx((10, 100 / (1 + 9**0.2)), abs=1.5)
    assert divide(10, [1000, 1, 1]) == [8, 1, 1] and divide(102, [3, 1]) == [76, 26]


def test_reduced_epochs_take_fresh_rows(bert, tmp_path, monkeypatch):
    seen, collate = [], FineTuningStage.collate
    monkeypatch.setattr(
        FineTuningStage, "collate", lambda self, *parts: seen.extend(x.row for x in parts[0]) or collate(self, *parts)
    )
    config = stages(tmp_path, "epochs = 4\nshares = {paraphrase = 0.25}")
    flags = (
        "--builtin",
        "paraphrase",
        "--batch-size",
        6,
        "--no-eval",
        "--no-compile",
    )  # whose rule looks at some batches
    run("multitask", bert, tmp_path / "run", *config, *flags)
    assert sorted(seen) == list(range(24)) != seen


@pytest.mark.parametrize(("form", "expected"), [("relu", [3, 0]), ("linear", [4, 1]), ("squared", [1.8, 1.8])])
def test_cosine_maps(form, expected):
    features = torch.tensor([[1.0, 0, 3, 4], [1, 0, -3, 4]])  # cosines 0.6 and −0.6
    assert Head(Task(name="t", form=f"cosine-{form}"), 2)(features)[:, 0].tolist() == pytest.approx(expected)


def test_several_own_tasks_from_toml_learn(bert, tmp_path):
    (folder := tmp_path / "project").mkdir()
    rows = [
        (row["Review Text"], "ok", "900,5" if row["Mood"] == "Happy" else "100")
        for row in read_rows(reviews(folder / "r.csv"))
    ]
    write_rows(folder / "p.csv", [("a", "b", "price"), *rows], delimiter=";")
    (folder / "c.toml").write_text(
        "epochs = 25\nlr = 3e-3\ndropout = 0\n"
        '[[tasks]]\nname = "mood"\ntrain = "r.csv"\ntext-columns = ["review text"]\nlabel-column = "mood"\n'
        '[[tasks]]\nname = "price"\ntrain = "p.csv"\ntext_columns = ["a", "b"]\nlabel_column = "price"\n'
        'kind = "regression"\nform = "sbert"\n'
    )
    metrics = run("multitask", bert, tmp_path / "run", "--config", folder / "c.toml", "--batch-size", 16)
    assert metrics["dev"]["mood"] == 1 and metrics["dev"]["price"] > 0.9 and metrics["sample_data"] is False
    classifier = load_classifier(tmp_path / "run")
    assert classifier.predict(["He hated the film today"])[0].label == "Angry"
    assert classifier.predict(["He loved the film today"], ["ok"])[0].label == pytest.approx(900, abs=250)


@pytest.mark.parametrize(
    ("dev", "message"),
    [
        ("He sang,Bored", "dev.csv, line 2: the label 'Bored' is not one of Angry, Happy"),
        ("", "dev.csv: no rows"),
        ("He sang,0", "the label '0' is not one of Angry, Happy"),
    ],
)
def test_data_is_checked_before_the_model_loads(tmp_path, capsys, dev, message):
    (tmp_path / "dev.csv").write_text(f"Review Text,Mood\n{dev}\n")
    columns = "--text-columns", "Review Text", "--label-column", "Mood", "--dev", "dev.csv"
    assert cli("--task", "multitask", "--model", "./absent", "--train", reviews(tmp_path / "r.csv"), *columns) == 2
    assert message in capsys.readouterr().err


def test_dev_rows_that_are_in_train_are_reported(bert, tmp_path, capsys):
    files = "--train", reviews(tmp_path / "r.csv"), "--dev", reviews(tmp_path / "d.csv", 64)
    run(
        "multitask",
        bert,
        tmp_path / "run",
        *files,
        "--text-columns",
        "Review Text",
        "--label-column",
        "Mood",
        "--steps",
        1,
    )
    assert "60 of 64 dev rows also occur in train" in capsys.readouterr().err
    assert "classifier.weight" in weights(tmp_path / "run")


def test_a_share_of_the_rows_keeps_the_tasks_proportions(bert, tmp_path):
    flags = "--steps", 3, "--train-share", 0.25
    assert run("multitask", bert, tmp_path / "a", *flags)["train_rows"] == {"sst": 11, "paraphrase": 6, "sts": 5}
    assert run("fair", tmp_path / "a", tmp_path / "b", "--epochs", 1, "--batch-size", 1)["steps"] == 11
    both = run("multitask", bert, tmp_path / "c", *flags, "--max-train", 7)
    assert both["train_rows"] == {"sst": 7, "paraphrase": 6, "sts": 5}


def test_log_loss_and_calibration_error_follow_from_the_saved_predictions(multitask_run):
    dev = json.loads((multitask_run / "metrics.json").read_text())["dev"]
    for task in "sst", "paraphrase":
        rows, bins = read_rows(multitask_run / f"predictions/{task}-dev.csv"), {}
        p = [[float(x) for name, x in row.items() if name.startswith("p(")] for row in rows]
        for row, own in zip(rows, p, strict=True):
            bins.setdefault(int(10 * max(own)), []).append((row["label"] == row["prediction"]) - max(own))
        expected = log_loss([int(row["label"]) for row in rows], p, labels=range(len(p[0])))
        assert dev[f"{task}_log_loss"] == pytest.approx(expected, abs=1e-3)
        assert dev[f"{task}_calibration_error"] == pytest.approx(
            sum(abs(sum(x)) for x in bins.values()) / len(rows), abs=1e-3
        )
