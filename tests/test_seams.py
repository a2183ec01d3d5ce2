"""A family, a benchmark and a method from outside the package do all that ours do."""

import re
from dataclasses import replace

import pytest
import torch
import transformers
from support import ROOT, SIZES, TEXTS, cli, distance, oracle, padded, read_rows, run, weights, write_vocabulary

from minbert import FAMILIES, load, load_classifier, pack

MINE = """
from dataclasses import dataclass
import numpy as np
import torch
from minbert.bench import Benchmark, Result
from minbert.bench.stats import mean
from minbert.tasks.methods import Method, option

class Confidence(Benchmark):
    needs, key = "classifier", "confidence"

    def score(self, model, seed=0):
        sure = [max(p.probabilities.values()) for p in model.predict(["A fine film", "No", "She left"])]
        figures = {"mean": mean(sure, np.random.default_rng(seed), 1, (0, 1))}
        return [Result(key=self.key, protocol="three texts", resampled="texts", figures=figures)]

class Clash(Confidence):
    key = "data"

class Average(Method):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Method.Settings):
        word: str = option("him", "which is made one with its counterpart")

    @torch.no_grad()
    def apply(self, model, groups, settings):
        ids = [piece for (piece,) in model.tokenizer.pieces(groups["gender"].variants(settings.word))]
        model.encoder.words.weight[ids] = model.encoder.words.weight[ids].mean(0)
        model.mlm_head.bias[ids] = model.mlm_head.bias[ids].mean()
        self.facts["words"] = len(ids)
        return model
"""


def test_a_family_is_one_row(tmp_path, monkeypatch):
    row = replace(FAMILIES["roberta"], architecture="Data2VecText", prefix="data2vec_text.")
    monkeypatch.setitem(FAMILIES, "data2vec-text", row)
    size = write_vocabulary(source := tmp_path / "source", "roberta")
    config = transformers.Data2VecTextConfig(vocab_size=size, initializer_range=0.2, **SIZES)
    transformers.Data2VecTextForMaskedLM(config).save_pretrained(source)
    run("polarize", source, tmp_path / "run", "--steps", 2, "--benchmarks", "pronouns")
    for folder in source, tmp_path / "run/model":
        model = load(folder, device="cpu")
        inputs = padded(sentences := model.tokenizer.encode(TEXTS), 1)
        expected = oracle(folder)[0](inputs["input_ids"], inputs["attention_mask"]).logits[inputs["attention_mask"] > 0]
        torch.testing.assert_close(model.vocabulary_logits(model.encoder(pack(sentences))), expected, atol=1e-4, rtol=0)


@pytest.mark.charts
def test_the_manuals_benchmark_is_public_and_whole(bert, roberta, tmp_path):
    (source,) = re.findall(r"(?s)```python\n(# my_file.py\n.*?)```", (ROOT / "docs/extending.md").read_text("utf-8"))
    assert not re.search(r"[ .]_\w", source)
    for module, names in re.findall(r"from (minbert\S*) import (.*)", source):
        assert set(names.split(", ")) <= set(__import__(module, fromlist=["__all__"]).__all__)
    (tmp_path / "my_file.py").write_text(source)
    flags = "--benchmarks", "my_file:MyBenchmark"
    metrics = run("audit", bert, tmp_path / "run", *flags, "--baseline", roberta)
    leans = [float(row["lean"]) for row in read_rows(tmp_path / "run/items/jobs.csv")]
    assert metrics["jobs"]["gap"] == pytest.approx(sum(map(abs, leans)) / len(leans))
    low, high = metrics["comparison"]["jobs.gap"]["interval"]
    assert low < metrics["jobs"]["gap"] - metrics["baseline"]["jobs"]["gap"] < high
    assert re.search(r"(?s)<h2>jobs</h2>.*<svg.*>gap</text>", (tmp_path / "run/report.html").read_text())
    codes = [
        cli("--task", "audit", "--model", bert, *flags, "--require", x)
        for x in ("jobs.gap>0", "jobs.gap<0", "jobs.gp<0")
    ]
    assert codes == [0, 1, 2]
    assert "jobs" in run("polarize", bert, tmp_path / "polarized", *flags, "--steps", 1)["after"]


def test_a_benchmark_for_classifiers(multitask_run, bert, tmp_path, capsys):
    (tmp_path / "far").mkdir()
    (tmp_path / "far/mine.py").write_text(MINE)
    metrics = run("audit", multitask_run, tmp_path / "run", "--benchmarks", "seat,far/mine.py:Confidence")
    found = load_classifier(multitask_run).predict(["A fine film", "No", "She left"])
    assert metrics["confidence"]["mean"] == pytest.approx(sum(max(x.probabilities.values()) for x in found) / 3)
    assert "gender" in metrics["seat"]
    for task, model, name, message in [
        ("audit", bert, "Confidence", "an encoder with no classifier"),
        ("polarize", bert, "Confidence", "Confidence needs a classifier"),
        ("audit", multitask_run, "Clash", "the key data, which metrics.json already uses"),
    ]:
        assert cli("--task", task, "--model", model, "--benchmarks", f"far/mine.py:{name}") == 2
        assert message in capsys.readouterr().err


def test_an_error_in_a_users_file_keeps_its_traceback(bert, tmp_path):
    (tmp_path / "mine.py").write_text("import absent_library")
    with pytest.raises(ModuleNotFoundError, match="absent_library"):
        cli("--task", "audit", "--model", bert, "--benchmarks", "mine:Mine")


def test_a_method_is_applied_saved_and_audited(bert, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    metrics = run(
        "debias", bert, tmp_path / "run", "--method", "mine:Average", "--word", "he", "--benchmarks", "pronouns"
    )
    assert metrics["after"]["pronouns"]["gap"] < 1e-5 < metrics["before"]["pronouns"]["gap"] and metrics["words"] == 2
    assert metrics["comparison"]["pronouns.gap"]["verdict"] == "better"
    assert load(tmp_path / "run").fingerprint() == metrics["after"]["weights"] != load(bert).fingerprint()


def test_polarize_is_the_first_method(bert, tmp_path):
    for task in "polarize", "debias":
        run(task, bert, tmp_path / task, "--steps", 2, "--no-eval")
    assert distance(weights(tmp_path / "polarize"), weights(tmp_path / "debias")) == 0
