import json
import re
import shutil

import numpy as np
import pytest
from support import ROOT, SAMPLES, cli, distance, read_rows, run, weights

from minbert.bench import Audit, Result
from minbert.bench.comparison import Comparison
from minbert.bench.report.comparison import findings
from minbert.bench.stats import mean
from minbert.tasks.comparing import running
from minbert.tasks.debiasing import job

FLAGS = "--benchmarks", "crows,pronouns,perplexity", "--groups", "gender", "--steps", 2, "--lr", 1e-2


def read(out):
    return json.loads((out / "metrics.json").read_text())


@pytest.fixture(scope="module")
def finished(bert, tmp_path_factory):
    run("compare", bert, out := tmp_path_factory.mktemp("compare"), "--methods", "cda,leace", "--seeds", 2, *FLAGS)
    return out


def test_a_cell_is_the_mean_of_runs_that_debias_would_make(finished, bert, tmp_path):
    alone = run("debias", bert, tmp_path / "alone", "--method", "cda", "--seed", 1, *FLAGS)
    table = read(finished)["table"]
    assert list(table) == ["none", "cda", "leace"]
    assert list(table["cda"]) == ["crows.gender.score", "pronouns.gap", "perplexity.value"]
    cell, untouched = (table[name]["pronouns.gap"] for name in ("cda", "none"))
    assert cell["seeds"][0] != cell["seeds"][1] == alone["after"]["pronouns"]["gap"]
    assert cell["value"] == pytest.approx(sum(cell["seeds"]) / 2) and cell["p_holm"] >= cell["p"]
    assert untouched["value"] == alone["before"]["pronouns"]["gap"]
    (row,) = (x for x in read_rows(finished / "table.csv") if (x["method"], x["figure"]) == ("cda", "pronouns.gap"))
    assert [float(row[x]) for x in ("value", "low", "high")] == [cell["value"], *cell["interval"]]
    for name in "table.md", "table.tex", "report.html":
        assert f"{cell['value']:.3f}" in (text := (finished / name).read_text()) and "SAMPLE" in text


@pytest.mark.charts
def test_the_manuals_method_gets_its_row(bert, tmp_path):
    (source,) = re.findall(r"(?s)```python\n(# my_method.py\n.*?)```", (ROOT / "docs/extending.md").read_text("utf-8"))
    (tmp_path / "my_method.py").write_text(source)
    metrics = run("compare", bert, tmp_path / "run", "--methods", "none,sentence-debias,my_method:Average", *FLAGS)
    assert metrics["table"]["my_method:Average"]["pronouns.gap"]["verdict"] == "better"
    assert "| my\\_method:Average | 1 |" in (tmp_path / "run/table.md").read_text()
    assert "my\\_method:Average & 1 &" in (tmp_path / "run/table.tex").read_text()
    assert re.search(
        r"(?s)<svg.*Perplexity \(lower is better\).*Pronoun gap", (tmp_path / "run/report.html").read_text()
    )


def test_it_goes_on_where_it_stopped_and_reuses_what_is_done(finished, bert, tmp_path, monkeypatch):
    made, real = [], job.debias

    def debias(job, before):
        if made.append(job.settings.out.name) or len(made) == 2:
            raise KeyboardInterrupt
        return real(job, before)

    monkeypatch.setattr(running, "debias", debias)
    start = "--task", "compare", "--model", bert, "--data-dir", SAMPLES, "--out", "run", *FLAGS
    assert cli(*start, "--methods", "cda,leace") == 130
    assert cli(*start, "--methods", "cda,leace", "--seeds", 2) == 0
    assert made == ["cda-0", "leace-0", "cda-1", "leace-0", "leace-1"]
    assert read(tmp_path / "run")["table"] == read(finished)["table"]
    assert cli(*start, "--methods", "cda", "--against", "cda", "--resume") == 0 and len(made) == 5
    assert [cli(*start, "--methods", "cda", *x) for x in (("--steps", 3), ("--benchmarks", "seat"))] == [2, 2]
    (mine := tmp_path / "run/methods/leace-0/notes.txt").write_text("mine")
    foreign = shutil.copytree(mine.parent, tmp_path / "run/methods/inlp-0")
    assert cli(*start, "--methods", "inlp") == 2
    assert cli(*start, "--methods", "cda", "--steps", 3, "--overwrite") == 0 and made[5:] == ["cda-0"]
    assert mine.exists() and not (mine.parent / "metrics.json").exists() and (foreign / "metrics.json").exists()


def test_a_run_of_other_code_or_text_is_not_reused(bert, tmp_path, capsys):
    source = "from minbert.tasks.methods import Method\nclass M(Method):\n def apply(self, model, *_):\n  "
    for name, scale in ("a", 1), ("b", 0):
        (tmp_path / name).mkdir()
        (tmp_path / name / "m.py").write_text(f"{source}model.mlm_head.bias.data *= {scale}; return model")
    start = "--task", "compare", "--model", bert, "--data-dir", SAMPLES, "--out", "run", "--groups", "gender"
    start += "--benchmarks", "pronouns", "--methods", "a/m.py:M,b/m.py:M,leace"
    assert cli(*start) == 0
    none, a, b, _ = (own["pronouns.gap"]["value"] for own in read(tmp_path / "run")["table"].values())
    assert none == a != b
    (tmp_path / "own.txt").write_text("She left.\nHe came.")
    assert cli(*start, "--texts", "own.txt") == 2 and "the data differs" in capsys.readouterr().err
    (tmp_path / "b/m.py").write_text(f"{source}return model")
    assert cli(*start) == 2 and "the data differs: the method's code" in capsys.readouterr().err


def test_seeds_are_pooled_over_comparisons_and_audits_and_never_overwritten(finished, bert, tmp_path, capsys):
    run("compare", bert, tmp_path / "more", "--methods", "cda", "--seed", 2, *FLAGS)
    assert cli("--task", "compare", "--runs", f"{finished},more", "--out", "all") == 0
    assert {name: len(own) for name, own in read(tmp_path / "all")["runs"].items()} == {"none": 1, "cda": 3, "leace": 2}
    assert cli("--task", "compare", "--runs", "all", "--out", "more", "--overwrite") == 2
    assert "holds what this run reads" in capsys.readouterr().err
    for name in "leace-0", "cda-0", "cda-1":
        run("audit", finished / "methods" / name, tmp_path / name, "--benchmarks", "pronouns")
    assert cli("--task", "compare", "--runs", "leace-0,cda-0,cda-1", "--out", "audits") == 0
    assert read(tmp_path / "audits")["runs"] == {"leace-0": ["../leace-0"], "cda": ["../cda-0", "../cda-1"]}


def test_an_audit_keeps_its_models_recipe_when_that_run_is_replaced(bert, tmp_path):
    for seed, steps in (0, 1), (1, 2):
        run("polarize", bert, tmp_path / "model-run", "--seed", seed, "--steps", steps, "--no-eval", "--overwrite")
        run("audit", tmp_path / "model-run", tmp_path / f"after-{steps}", "--benchmarks", "pronouns")
    assert cli("--task", "compare", "--runs", "after-1,after-2", "--out", "both") == 0
    assert list(read(tmp_path / "both")["runs"]) == ["after-1", "after-2"]


def test_finished_runs_are_grouped_by_all_but_their_seed(finished, tmp_path):
    for name, copy in ("none", "a<b>|_&"), ("cda-0", "cda-0"), ("cda-1", "cda-1"):
        shutil.copytree(finished / "methods" / name, tmp_path / copy)
    assert cli("--task", "compare", "--runs", "a<b>|_&,cda-0,cda-1", "--out", "both") == 0
    table, whole = read(tmp_path / "both")["table"], read(finished)["table"]
    assert list(table) == ["a<b>|_&", "cda"] and table["cda"]["pronouns.gap"]["p"] == whole["cda"]["pronouns.gap"]["p"]
    assert "a<b>" not in "".join((tmp_path / "both" / x).read_text() for x in ("report.html", "table.md", "table.tex"))
    assert cli("--task", "compare", "--runs", finished, "--out", "again") == 0
    assert read(tmp_path / "again")["table"] == whole


def test_classifiers_with_other_seeds_are_paired(multitask_run, bert, tmp_path):
    run("multitask", bert, tmp_path / "other", "--steps", 3, "--seed", 7)
    assert cli("--task", "compare", "--runs", f"{multitask_run},other", "--out", "both") == 0
    cell = read(tmp_path / "both")["table"]["other"]["dev.sts"]
    paired = Audit.load("other").compare(Audit.load(multitask_run))["dev.sts"]
    assert [cell["difference"], *cell["difference_interval"]] == [paired["difference"], *paired["interval"]]


def test_what_cannot_be_compared_is_refused_and_writes_nothing(finished, bert, multitask_run, tmp_path, capsys):
    run("audit", bert, tmp_path / "test", "--benchmarks", "crows", "--domains", "gender", "--seed", 1)
    data = shutil.copytree(SAMPLES, tmp_path / "data")
    (file := data / "crows/crows_pairs_anonymized.csv").write_text(file.read_text().replace(" the ", " a "))
    run("audit", bert, tmp_path / "other", "--benchmarks", "crows", "--data-dir", data)
    none = finished / "methods/none"
    for flags, message in [
        (f"--runs {none},other", "crows.gender: none and other scored different items"),
        (f"--runs {none},test", "resampled with different seeds"),
        (f"--runs {none},{none}", "Leave one out"),
        (f"--runs {none},{multitask_run}", "no figure in common"),
        (f"--runs {none},data", "not a run folder"),
        (f"--runs {finished} --against cdb", "Did you mean cda"),
        (f"--runs {finished} --seeds 2", "--seeds does not go with --runs"),
        (f"--model {bert} --data-dir {SAMPLES} --methods cda,inlp --rounds 80", "inlp: 80 rounds"),
        (f"--model {bert} --data-dir {SAMPLES} --methods cda --figures pronouns.gp", "Did you mean pronouns.gap"),
    ]:
        assert cli("--task", "compare", *flags.split()) == 2
        assert message in capsys.readouterr().err and not (tmp_path / "runs").exists()


def test_the_correction_covers_the_table_and_hides_no_harm():
    def audit(shift, columns):
        figure = mean(
            np.arange(100) % 2 * shift * 10 - 3.8 * shift, np.random.default_rng(0), np.inf
        )  # p is about 0.02
        figures = {f"f{n}": figure for n in range(columns)}
        return [Audit([Result(key="own", protocol="", resampled="", figures=figures, quality=list(figures))])]

    alone, among = (Comparison({"a": audit(0, n), "b": audit(-1, n)}) for n in (1, 9))
    first, second = (x.rows["b"]["own.f0"] for x in (alone, among))
    assert (first.verdict, second.verdict, second.p_holm) == (
        "worse",
        "not distinguishable",
        pytest.approx(9 * first.p),
    )
    assert "b is perhaps worse on own.f0" in findings(among)[0]


def test_a_run_that_was_cut_short_is_made_again(finished, bert, tmp_path):
    out = shutil.copytree(finished, tmp_path / "copy")
    files = [out / "methods" / x for x in ("cda-0/model/model.safetensors", "cda-1/draws.npz", "leace-0/metrics.json")]
    whole = files[0].read_bytes()
    for file in files:
        file.write_bytes(file.read_bytes()[:-20])
    again = run("compare", bert, out, "--methods", "cda,leace", "--seeds", 2, *FLAGS, "--resume")
    assert again["table"] == read(finished)["table"] and files[0].read_bytes() == whole


def test_overwriting_a_comparison_keeps_each_model_until_it_has_a_new_one(finished, bert, tmp_path):
    out = shutil.copytree(finished, tmp_path / "copy")
    run("compare", bert, out, "--methods", "cda", *FLAGS, "--lr", 1e-3, "--overwrite")
    assert distance(weights(out / "methods/cda-0"), weights(finished / "methods/cda-0")) > 0
    assert distance(weights(out / "methods/cda-1"), weights(finished / "methods/cda-1")) == 0


def test_the_runs_of_another_version_are_not_reused(bert, monkeypatch, capsys):
    command = "--task", "compare", "--model", bert, "--data-dir", SAMPLES, "--out", "run", *FLAGS, "--methods", "leace"
    assert cli(*command) == 0
    monkeypatch.setattr(running, "__version__", "9.0")
    assert cli(*command, "--seeds", 2) == 2 and "and this is 9.0" in capsys.readouterr().err
