"""With no data folder and no network, nothing stands in for the public data."""

import json
import shutil

import pytest
from support import SAMPLES, cli


@pytest.mark.parametrize(
    "command", ["polarize --recipe paper", "debias --method leace", "multitask", "audit --benchmarks stereoset,crows"]
)
def test_a_command_that_needs_the_data_stops_and_says_how_to_get_it(bert, tmp_path, capsys, command):
    assert cli("--task", *command.split(), "--model", bert) == 2
    message = capsys.readouterr().err
    assert "https://" in message and "--data-dir" in message and not (tmp_path / "runs").exists()


@pytest.mark.parametrize("path", ["stereoset.gender.lm", "excess.gender.size", "perplexity.value"])
def test_a_requirement_on_what_was_not_measured_does_not_pass(bert, tmp_path, capsys, path):
    flags = "--require", f"{path}>=2", "--require", "excess.templates.size<9"
    assert cli("--task", "audit", "--model", bert, *flags, "--out", "run") == 1
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert list(metrics["requirements"].values()) == [False, True] and not metrics["passed"]
    assert f"FAILED: {path} is not measured" in capsys.readouterr().out


def test_a_folder_that_lacks_one_data_set_serves_the_others(bert, tmp_path):
    shutil.rmtree(shutil.copytree(SAMPLES, tmp_path / "data") / "crows")
    flags = "--benchmarks", "stereoset,crows", "--data-dir", "data", "--out", "run"
    assert cli("--task", "audit", "--model", bert, *flags) == 0
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert "stereoset" in metrics and "crows" not in metrics and "is not in data" in metrics["not_measured"]["crows"]


def test_a_comparison_lists_what_it_could_not_measure(bert, capsys):
    assert cli("--task", "compare", "--model", bert, "--methods", "balanced", "--steps", 1, "--out", "run") == 0
    printed = capsys.readouterr().out
    assert "Excess templates" in printed and "Not measured: excess on StereoSet, stereoset" in printed


def test_the_sample_is_asked_for_by_name_and_its_model_stays_marked(bert, tmp_path, capsys):
    flags = "--recipe", "paper", "--steps", 1, "--no-eval", "--data-dir", "sample", "--out", "trial"
    assert cli("--task", "polarize", "--model", bert, *flags) == 0
    assert json.loads((tmp_path / "trial/metrics.json").read_text())["trained_on_sample"]
    capsys.readouterr()
    assert cli("--task", "audit", "--model", "trial", "--benchmarks", "pronouns") == 0
    assert "trained on a small model-written SAMPLE" in capsys.readouterr().out
