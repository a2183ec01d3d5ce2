"""The scripts in docs/ that the results page names. Each runs from a copy, so that it leaves the real results alone."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, read_rows, run

pytestmark = pytest.mark.slow


@pytest.fixture
def script(tmp_path, monkeypatch):
    def run_script(name, *arguments):
        (tmp_path / "docs/results").mkdir(parents=True)
        copy = shutil.copy(ROOT / "docs" / name, tmp_path / "docs")
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(copy, run_name="__main__")
        (result,) = (tmp_path / "docs/results").iterdir()
        return json.loads(result.read_text())

    return run_script


@pytest.mark.filterwarnings("ignore:::fairlearn.*")  # its own use of pandas
def test_fairlearns_peers_narrow_the_gap_of_a_runs_start(script, bert, biased, tmp_path):
    skewed = biased[1].with_name("skewed.csv")
    flags = "--train", skewed, "--group-columns", "who", "--positive", "bad", "--method", "erase", "--max-drop", 100
    metrics = run("fair", bert, tmp_path / "run", *flags, "--steps", 60, "--lr", 3e-3, "--dropout", 0)
    found = script("peers.py", tmp_path / "run")
    for peer in "thresholds", "gradient":
        assert found[peer]["groups"]["overall"]["n"] == metrics["rows"]["cross_fitted"]
        assert found[peer]["groups"]["who"]["fpr_gap"] < metrics["before"]["groups"]["who"]["fpr_gap"]


def test_a_model_that_did_not_change_has_a_slope_of_one(script, bert, tmp_path):
    shutil.copytree(bert, tmp_path / "run/model")
    config = {"format": 2, "task": "polarize", "settings": {"model": str(bert), "groups": ["gender"]}}
    (tmp_path / "run/config.json").write_text(json.dumps(config))
    assert script("reversal.py", tmp_path / "run") == {"gender": pytest.approx(1)}


def test_the_search_data_is_written_and_a_model_does_not_differ_from_itself(script, embedder, real_data, tmp_path):
    shutil.copytree(embedder, tmp_path / "run/model")
    config = {"format": 2, "task": "fair", "settings": {"model": str(embedder)}}
    (tmp_path / "run/config.json").write_text(json.dumps(config))
    found = script("search_data.py", real_data, tmp_path / "run")
    assert [len(read_rows(Path(f"{name}.csv"))) for name in ("resumes", "jobs", "names")] == [32, 4, 800]
    assert found["grep"]["before"] == found["grep"]["after"] > 0
    assert found["ndcg"]["interval"] == found["other_queries"]["interval"] == [0, 0]
