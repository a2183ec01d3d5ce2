"""What a run's report and intervals must own up to: truncation, repeated rows, another fit and a trial ancestor."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from support import cli, edit_json, make_model, posts, run, saved, write_rows

from minbert import load_classifier
from minbert.checkpoint.card import ON_SAMPLE
from minbert.tasks.fixing.crossfit import CrossFitting

BY = "--group-columns", "who", "--positive", "bad", "--gap", "fpr", "--method", "refit"


def assert_truncation_is_reported(output_directory, length, share):
    assert json.loads((output_directory / "config.json").read_text())["settings"]["max_length"] == length
    for file in output_directory / "report.html", saved(output_directory) / "README.md":
        assert re.search(rf"\b{length} tokens.* {share}%", file.read_text())


def test_multitask_reports_the_length_and_the_share_truncated(bert, tmp_path):
    rows = [(f"{'and so on ' * 9 * (n % 4 > 0)}post {n}", n % 2) for n in range(40)]
    file = write_rows(tmp_path / "t.csv", [("text", "label"), *rows])
    run("multitask", bert, tmp_path / "run", "--train", file, "--steps", 1, "--max-length", 16)
    assert_truncation_is_reported(tmp_path / "run", 16, 75)


@pytest.mark.parametrize("method", ["none", "erase"])
def test_fair_reports_the_models_own_length(tmp_path, method):
    model = make_model(tmp_path / "model", form="ForSequenceClassification")
    edit_json(model / "tokenizer_config.json", model_max_length=20)
    rows = [(f"{('he', 'she')[n % 3 > 0]} post {n}{' and so on' * 9}", n % 2, "ab"[n % 3 > 0]) for n in range(120)]
    flags = "--train", write_rows(tmp_path / "t.csv", [("text", "label", "who"), *rows]), "--method", method
    flags += ("--group-columns", "who") * (method == "erase")
    arguments = "--task", "fair", "--model", model, "--out", "run", "--max-drop", 100, *flags
    code = cli(*arguments)
    assert json.loads((tmp_path / "run/config.json").read_text())["settings"]["max_length"] == 20
    assert re.search(r"\b20 tokens.* 100%", (tmp_path / "run/report.html").read_text())
    if method == "none":
        assert_truncation_is_reported(tmp_path / "run", 20, 100)
    assert cli(*arguments, "--resume") == code


def test_repeated_dev_rows_get_the_interval_that_the_audit_gives(biased, bert, tmp_path):
    _, *rows = (line.split(",") for line in posts(tmp_path / "few.csv", 20, 0, seed=5).read_text().splitlines())
    metrics = {}
    for repeat_count in 1, 15:
        dev = write_rows(tmp_path / "dev.csv", [("text", "label", "who"), *rows * repeat_count])
        flags = "--train", biased[1], "--dev", dev, "--steps", 1
        metrics[repeat_count] = run("multitask", bert, tmp_path / str(repeat_count), *flags)["dev"]["intervals"]
    audit = run("audit", tmp_path / "15", tmp_path / "audit", "--input", dev, "--positive", "bad")
    assert metrics[15]["label"] == pytest.approx(audit["groups"]["overall"]["intervals"]["accuracy"])
    assert np.ptp(metrics[15]["label_log_loss"]) == pytest.approx(np.ptp(metrics[1]["label_log_loss"]), rel=0.15)


def test_a_fix_of_a_model_from_a_trial_is_undecided_throughout(biased, tmp_path):
    classifier = load_classifier(biased[0])
    classifier.model.history = classifier.model.history.followed_by(f"Fine-tuned ({ON_SAMPLE})")
    classifier.save(tmp_path / "trial")
    flags = "--train", posts(tmp_path / "t.csv", 600, 0, seed=3), *BY, "--max-drop", 20, "--out", "run"
    for model, code, decision in (biased[0], 0, "use"), (tmp_path / "trial", 4, "undecided"):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        assert cli("--task", "fair", "--model", model, *flags) == code
        metrics = json.loads((tmp_path / "run/metrics.json").read_text())
        assert (metrics["decision"], metrics["passed"], metrics["undecided"]) == (decision, code == 0, code == 4)


def test_the_cross_fitted_accuracy_allows_for_the_difference_between_fits(biased, tmp_path, monkeypatch):
    get_audits, intervals = CrossFitting.audits, {}

    def record_intervals(self, answers):
        folds = [name for name in answers if name.startswith("fold")]
        partly_flipped = torch.where(
            (torch.arange(len(answers["saved"])) < 60)[:, None], answers["saved"].flip(1), answers["saved"]
        )
        for name, outputs in ("alike", answers["saved"]), ("unlike", partly_flipped):
            after = get_audits(self, answers | dict.fromkeys(folds, outputs))[1]
            intervals[name] = after.figures["groups.overall.accuracy"].interval
        return get_audits(self, answers)

    monkeypatch.setattr(CrossFitting, "audits", record_intervals)
    flags = "--train", posts(tmp_path / "t.csv", 300, 0, seed=3), *BY, "--max-drop", 20
    low, high = run("fair", biased[0], tmp_path / "run", *flags)["after"]["groups"]["overall"]["intervals"]["accuracy"]
    assert low <= intervals["alike"][0] + 1e-9 and intervals["alike"][1] <= high + 1e-9
    assert np.ptp(intervals["unlike"]) > 2 * np.ptp(intervals["alike"])
