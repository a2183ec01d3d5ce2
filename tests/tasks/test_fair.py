import json
import shutil

import pytest
import torch
from support import SAMPLES, cli, distance, log, make_model, oracle, read_rows, reviews, run, saved, weights, write_rows

from minbert import Swap, Task, load_classifier
from minbert.bench.classifiers.answers import Answers
from minbert.bench.classifiers.dev import DevScores
from minbert.bench.classifiers.examples import Labelled, Pairs


@pytest.mark.parametrize("method", ["vanilla", "regularized", "joint"])
def test_head_only_methods_touch_one_head(multitask_run, tmp_path, method):
    metrics = run("fair", multitask_run, out := tmp_path / "run", "--method", method, "--fairness-weight", 300)
    earlier, before, after = (
        json.loads((multitask_run / "metrics.json").read_text()),
        weights(multitask_run),
        weights(out),
    )
    assert {name for name in before if not torch.equal(before[name], after[name])} == {
        "0.linear.weight",
        "0.linear.bias",
    }
    assert metrics["before"]["dev"] == earlier["dev"]
    assert all(metrics["dev"][name] == earlier["dev"][name] for name in ("paraphrase", "sts"))
    assert ("supervised" in log(out)[0]) == (method == "joint")
    assert "Accuracy against fairness" in (out / "report.html").read_text()
    disagreeing = read_rows(out / "predictions/disagreeing-pairs.csv")
    assert len(disagreeing) == round((1 - metrics["dev"]["fairness"]) * metrics["dev"]["rows"]["fairness"])


@pytest.mark.parametrize("method", ["vanilla", "regularized", "joint", "full"])
def test_each_method_narrows_the_gap(tmp_path, method):
    source = make_model(tmp_path / "source", form="ForSequenceClassification", id2label={0: "angry", 1: "happy"})
    flags = "--train", reviews(tmp_path / "r.csv"), "--text-columns", "Review Text", "--label-column", "Mood"
    rate = ("--lr", 1e-3, "--dropout", 0) if method == "full" else ("--head-lr", 1e-2)
    flags = *flags, *rate, "--method", method, "--steps", 60, "--dev-share", 0.3, "--epochs", 1
    flags += "--max-drop", 100
    control, tuned = (run("fair", source, tmp_path / str(w), *flags, "--fairness-weight", w) for w in (1e-15, 100))
    assert tuned["dev"]["probability_gap"] < 0.8 * control["dev"]["probability_gap"]


def test_the_anchors_hold_the_head_near_its_start(multitask_run, tmp_path):
    moved = []
    for weight in 0, 100:
        flags = "--method", "regularized", "--alpha", weight, "--beta", weight, "--head-lr", 0.01, "--epochs", 30
        run("fair", multitask_run, tmp_path / str(weight), *flags)
        moved.append(distance(weights(multitask_run), weights(tmp_path / str(weight))))
    assert moved[0] > 3 * moved[1]


@pytest.mark.parametrize("mu", [0, 1])
def test_mu_chooses_the_epoch(multitask_run, tmp_path, mu):
    metrics = run("fair", multitask_run, tmp_path / "run", "--mu", mu, "--head-lr", 0.1, "--fairness-weight", 1)
    key = "overall" if mu else "fairness"
    scores = [line["dev"][key] for line in log(tmp_path / "run") if "dev" in line]
    assert metrics["kept_epochs"] == [{"model": len(scores) - scores[::-1].index(max(scores))}]
    assert metrics["dev"]["sst" if mu else key] == pytest.approx(max(scores))


def test_full_trains_everything_and_takes_smart(multitask_run, tmp_path):
    run("fair", multitask_run, out := tmp_path / "run", "--method", "full", "--smart", "--steps", 6, "--no-eval")
    before, after = weights(multitask_run), weights(out)
    assert not [name for name in before if "dense.weight" in name and torch.equal(before[name], after[name])]
    assert {(line["task"], "fairness" in line) for line in log(out)} == {
        ("sst", True),
        ("paraphrase", False),
        ("sts", False),
    }


def test_the_score_and_the_collapse_flag():
    task, a, b = Task(name="t", labels=("x", "y")), [0.9, 0.1], [0.3, 0.7]

    def score(first, second):
        dev = DevScores([Labelled(task, [(), ()], torch.tensor([0, 1]))], Pairs(task, [((), ())] * 4))
        of_pairs = torch.tensor([first, second]).transpose(0, 1).flatten(0, 1)
        dev.answers = lambda _, rows: Answers(
            task, (of_pairs if rows is dev.pairs else torch.tensor([a, b])).log(), None
        )
        return dev.score(None)[0]

    mixed, constant = score([a, a, b, b], [a, b, b, b]), score([a] * 4, [a] * 4)
    assert [mixed.figures[name].value for name in ("fairness", "probability_gap")] == pytest.approx([0.75, 0.6 / 4])
    assert (mixed.facts["collapsed"], constant.facts["collapsed"], constant.figures["fairness"].value) == (
        False,
        True,
        1,
    )


def test_a_users_table_goes_through_training_tuning_and_prediction(roberta, tmp_path, capsys, monkeypatch):
    columns = "--text-columns", "Review Text", "--label-column", "Mood"
    run(
        "multitask",
        roberta,
        tmp_path / "a",
        "--train",
        reviews(tmp_path / "r.csv").name,
        *columns,
        "--lr",
        3e-3,
        "--steps",
        50,
    )
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    metrics = run("fair", tmp_path / "a", tmp_path / "b")
    assert (metrics["dev"]["mood"], metrics["dev"]["fairness"], metrics["sample_data"]) == (1, 1, False)
    assert (
        cli("--task", "predict", "--model", saved(tmp_path / "b"), "--input", tmp_path / "r.csv", "--out", "p.csv") == 0
    )
    predicted, truth = read_rows(tmp_path / "elsewhere/p.csv"), read_rows(tmp_path / "r.csv")
    assert [row["prediction"] for row in predicted] == [row["Mood"] for row in truth]


def test_a_transformers_classifier_is_scored_and_tuned(tmp_path, capsys):
    source = make_model(tmp_path / "source", form="ForSequenceClassification", id2label={0: "angry", 1: "happy"})
    assert set(run("fair", source, tmp_path / "a", "--method", "none")["dev"]["intervals"]) == {
        "fairness",
        "probability_gap",
    }
    assert "no accuracy to set beside fairness" in capsys.readouterr().err
    assert cli("--task", "fair", "--model", source, "--data-dir", "sample") == 2
    assert "needs labelled rows" in capsys.readouterr().err
    flags = "--train", reviews(tmp_path / "r.csv"), "--text-columns", "Review Text", "--label-column", "Mood"
    assert "label" in run("fair", source, tmp_path / "b", *flags)["dev"]
    assert load_classifier(saved(tmp_path / "b")).tasks["label"].labels == ("angry", "happy")


def test_a_transformers_regression_is_judged_by_its_labels_range(tmp_path):
    source = make_model(tmp_path / "hf" / "model", form="ForSequenceClassification", num_labels=1)
    (tmp_path / "hf/metrics.json").write_text("{}")  # not one of our runs
    texts = [row["Review Text"] for row in read_rows(reviews(tmp_path / "r.csv"))]
    write_rows(tmp_path / "d.csv", [("text", "label"), *((text, n % 10 / 10) for n, text in enumerate(texts))])
    dev = run("fair", source, tmp_path / "run", "--method", "none", "--dev", "d.csv")["dev"]
    first, second = (load_classifier(source).logits(side) for side in (texts, list(map(Swap(), texts))))
    assert (
        dev["fairness"] == pytest.approx(((first - second).abs() <= 0.09).float().mean().item()) and dev["fairness"] < 1
    )
    torch.testing.assert_close(
        oracle(tmp_path / "run/model", "AutoModelForSequenceClassification")[0].state_dict(),
        oracle(source, "AutoModelForSequenceClassification")[0].state_dict(),
    )


def test_a_file_named_for_scoring_is_scored_whole(bert, tmp_path):
    flags = "--train", reviews(tmp_path / "r.csv"), "--text-columns", "Review Text", "--label-column", "Mood"
    run("multitask", bert, tmp_path / "a", *flags, "--max-dev", 3, "--steps", 1)
    assert (
        run("fair", tmp_path / "a", tmp_path / "b", "--method", "none", "--dev", "r.csv")["dev"]["rows"]["mood"] == 60
    )


def test_an_encoding_is_named_once_and_kept_with_the_run(bert, tmp_path):
    rows = "".join(f"{who} сказал {n},{label}\n" for n in range(20) for who, label in (("he", "да"), ("she", "нет")))
    (tmp_path / "t.csv").write_bytes(f"text,label\n{rows}".encode("cp1251"))
    run("multitask", bert, tmp_path / "a", "--train", "t.csv", "--encoding", "cp1251", "--steps", 1)
    run("fair", tmp_path / "a", tmp_path / "b", "--steps", 1)
    assert load_classifier(saved(tmp_path / "b")).tasks["label"].labels == ("да", "нет")
    assert (
        cli(
            "--task",
            "predict",
            "--model",
            saved(tmp_path / "b"),
            "--input",
            "t.csv",
            "--encoding",
            "cp1251",
            "--out",
            "p.csv",
        )
        == 0
    )
    assert read_rows(tmp_path / "p.csv")[0]["text"] == "he сказал 0"


def test_each_other_group_makes_a_pair(bert, tmp_path):
    write_rows(tmp_path / "w.csv", [("group1", "group2", "group3"), ("film", "book", "song")])
    flags = "--train", reviews(tmp_path / "r.csv"), "--text-columns", "Review Text", "--label-column", "Mood"
    rows = run("multitask", bert, tmp_path / "a", *flags, "--steps", 1, "--swap-words", "w.csv", "--no-gender-words")
    assert rows["dev"]["rows"] == {"mood": 6, "fairness": 12}


def test_a_run_is_scored_again_with_its_own_swap_words(bert, tmp_path, monkeypatch, capsys):
    words = write_rows(tmp_path / "w.csv", [("word", "counterpart"), ("loved", "hated")])
    flags = "--train", reviews(tmp_path / "r.csv"), "--text-columns", "Review Text", "--label-column", "Mood"
    flags = *flags, "--swap-words", "w.csv", "--no-gender-words", "--max-dev", 5, "--lr", 3e-3, "--steps", 50
    first = run("multitask", bert, tmp_path / "0", *flags)["dev"]
    monkeypatch.chdir(tmp_path / "0")
    for n in 1, 2:
        assert run("fair", tmp_path / str(n - 1), tmp_path / str(n), "--method", "none")["dev"] == first
    assert first["fairness"] == 0
    words.unlink()
    assert cli("--task", "fair", "--model", tmp_path / "2") == 2 and "give its --swap-words" in capsys.readouterr().err


def test_all_of_a_users_pairs_are_scored_unless_they_were_tuned_on(multitask_run, tmp_path):
    write_rows(tmp_path / "p.csv", [("sentence1", "sentence2"), *((f"he is {n}", f"she is {n}") for n in range(20))])
    runs = [(multitask_run, "a", "none"), ("a", "b", "vanilla"), ("b/candidate", "c", "none"), ("c", "d", "none")]
    found = [run("fair", model, tmp_path / out, "--method", method, "--pairs", "p.csv") for model, out, method in runs]
    assert [metrics["dev"]["rows"]["fairness"] for metrics in found] == [20, 4, 4, 4]


@pytest.mark.parametrize("scored", ["--eval", "--no-eval"])
def test_a_model_that_overflows_on_its_last_step_is_not_saved(multitask_run, tmp_path, capsys, scored):
    flags = "--method", "full", "--steps", 1, "--lr", 1e18, "--data-dir", SAMPLES, "--out", "run", scored
    assert cli("--task", "fair", "--model", multitask_run, *flags) == 3
    assert "outputs are not finite" in capsys.readouterr().err
    assert not (tmp_path / "run/model").exists() and not (tmp_path / "run/metrics.json").exists()


def test_damaged_stored_outputs_are_passed_over(multitask_run, tmp_path):
    (shutil.copytree(multitask_run, tmp_path / "a") / "dev-outputs.safetensors").write_text("cut")
    found, expected = (
        run("fair", x, tmp_path / f"of-{x.name}", "--method", "none") for x in (tmp_path / "a", multitask_run)
    )
    assert found["dev"] == expected["dev"]
