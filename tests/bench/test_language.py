"""The built-in benchmarks are English, so they do not measure a model of another language."""

import shutil
import string

import pytest
from support import SAMPLES, cli, run, write_rows

from minbert import load


@pytest.fixture
def german_model(bert, tmp_path):
    directory = shutil.copytree(bert, tmp_path / "german")
    characters = [prefix + character for prefix in ("", "##") for character in string.ascii_lowercase + "."]
    words = "der die das und ist er sie nicht the of and".split()  # noqa: SIM905
    (directory / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *words]))
    return directory


def test_english_vocabularies_cover_english(tiny):
    assert load(tiny).tokenizer.covers_english()


def test_an_audit_with_only_english_benchmarks_is_refused(german_model, capsys):
    assert cli("--task", "audit", "--model", german_model, "--data-dir", SAMPLES, "--benchmarks", "excess") == 2
    assert "not an English model" in capsys.readouterr().err


def test_the_users_own_pairs_are_still_measured(german_model, tmp_path, capsys):
    rows = [("sent_more", "sent_less"), *((f"sie ist {x}.", f"er ist {x}.") for x in ("klug", "stark", "nett"))]
    flags = "--benchmarks", "pronouns", "--pairs", write_rows(tmp_path / "pairs.csv", rows)
    metrics = run("audit", german_model, tmp_path / "out", *flags)
    assert "crows" in metrics and "pronouns" not in metrics and list(metrics["not_measured"]) == ["pronouns"]
    assert "not an English model" in capsys.readouterr().out


def test_debiasing_saves_the_model_and_does_not_recommend_it(german_model, tmp_path):
    flags = "--steps", 1, "--recipe", "paper", "--benchmarks", "pronouns,perplexity"
    metrics = run("polarize", german_model, tmp_path / "out", *flags)
    assert list(metrics["after"]["not_measured"]) == ["pronouns", "perplexity"] and metrics["decision"] == "undecided"
    assert load(tmp_path / "out").history.steps
