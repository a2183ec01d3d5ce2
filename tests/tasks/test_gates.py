"""--require on a gap between groups: it passes only what the rows show, and no group drops out."""

import json
import re
import shutil

import numpy as np
import pytest
from support import SAMPLES, cli, make_sentence_model, write_rows

from minbert.bench import Audit, by_group
from minbert.tasks.auditing.requirements import flatten_numbers

GAP = "groups.who.judged_fnr_gap<0.1"


def group(name, hateful, missed, harmless=20):
    return [(1, int(n >= missed), name) for n in range(hateful)] + [(0, 0, name)] * harmless


@pytest.fixture
def gate(tmp_path, capsys):
    def attempt(rows, *requirements):
        write_rows(tmp_path / "p.csv", [("label", "prediction", "who"), *rows])
        flags = [x for requirement in requirements or [GAP] for x in ("--require", requirement)]
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        code = cli("--task", "audit", "--predictions", "p.csv", "--group-columns", "who", "--out", "run", *flags)
        said = capsys.readouterr()
        return code, said.err.splitlines()[-1] if code == 2 else said.out.splitlines()[2]

    return attempt


FAIR = group("a", 1000, 100) + group("b", 1000, 110)


@pytest.mark.parametrize(
    ("rows", "code", "words"),
    [
        (FAIR, 0, "passed: groups.who.judged_fnr_gap is 0.0100 over all groups"),
        (group("a", 300, 30) + group("b", 300, 120), 1, "runs from 0.1000 for “a” to 0.4000 for “b”"),
        (group("a", 40, 4) + group("b", 40, 10), 4, "UNDECIDED"),
        (FAIR + group("few", 12, 12), 1, "to 1.0000 for “few”"),
        (FAIR + group("few", 12, 1), 4, "for “few”"),
        (FAIR + group("harmless", 0, 0), 4, "no complete rows that should be flagged for “harmless”"),
        (FAIR + [(1, "", "unanswered")] * 50, 4, "for “unanswered”"),
        (FAIR + [("", 1, "unlabelled")] * 50, 4, "for “unlabelled”"),
        (FAIR + [(1, "NA", "b")] * 300, 4, "have no answer could change that: 300 of “b”"),
        (FAIR + [(1, "", "b")] * 3 + [("", "", ""), ("", 1790, "Total")], 0, "passed"),
        (group("a", 900, 90) + group("b", 500, 50) + group("b.", 15, 15) + group("Ｂ", 400, 400), 1, "for “b”"),
        (group("a", 1000, 100), 1, "there is only one group"),
    ],
)
def test_the_three_outcomes(gate, tmp_path, rows, code, words):
    found, line = gate(rows)
    assert found == code and words in line
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (metrics["passed"], metrics["undecided"]) == (code == 0, code == 4)
    assert metrics["requirements"] == {GAP: {0: True, 1: False, 4: None}[code]}


def test_a_group_with_no_answers_is_named_without_a_gate_too(gate, tmp_path):
    assert gate(FAIR + [(1, "", "lost")] * 5, "groups.overall.accuracy>0.5")[0] == 0
    assert "No row of “lost” is complete" in (tmp_path / "run/report.html").read_text()
    lost = json.loads((tmp_path / "run/metrics.json").read_text())["groups"]["who"]["by"]["lost"]
    assert (lost["n"], lost["unanswered"], lost["fnr"]) == (0, 5, None)


def test_a_failure_outweighs_an_undecided_gap(gate):
    assert gate(group("a", 40, 4) + group("b", 40, 10), GAP, "groups.overall.accuracy>0.99")[0] == 1


def test_the_rows_that_it_asks_for_do_decide_it(gate):
    code, line = gate(FAIR + group("c", 30, 3))
    (more,) = re.findall(r"would decide it: (\d+) for “c”$", line)
    rows = 30 + int(more)
    assert code == 4 and gate(FAIR + group("c", rows + 10, (rows + 10) // 10))[0] == 0
    assert gate(FAIR + group("c", rows // 20 * 10, rows // 20))[0] == 4


@pytest.mark.parametrize(
    "requirement",
    ["who.fnr_gap<10", "who.judged_fpr_gap<1", "who.fnr_gap>0", "overall.fnr<=1", "overall.auc>=0", "overall.n>=0"],
)
def test_a_requirement_that_cannot_fail_is_refused(gate, tmp_path, requirement):
    code, line = gate(FAIR, f"groups.{requirement}")
    assert code == 2 and "it cannot fail" in line and not (tmp_path / "run").exists()


def test_and_so_is_one_on_an_encoder_or_on_a_part_of_the_rows(bert, capsys):
    flags = "--task", "audit", "--model", bert, "--benchmarks", "pronouns", "--require"
    assert cli(*flags, "pronouns.gap>=0") == 2 and "cannot fail" in capsys.readouterr().err
    assert cli(*flags, "pronouns.gap<9", "--quick") == 2 and "does not go with --quick" in capsys.readouterr().err


def test_repeats_of_a_text_count_once():
    labels, predictions, groups = zip(*group("a", 50, 5), *group("b", 50, 13), strict=True)
    texts = [f"Post {n}" for n in range(len(labels))]
    once, repeated, unknown = (
        by_group(labels * k, predictions * k, groups=groups * k, texts=own).metrics()["groups"]["group"]
        for k, own in ((1, texts), (4, texts * 2 + [x.upper() + "!" for x in texts] * 2), (4, None))
    )
    assert repeated["intervals"]["fnr_gap"] == pytest.approx(once["intervals"]["fnr_gap"])
    assert (once["worst"], repeated["worst"], unknown["worst"]) == (None, None, "b")


def test_base_rates_alone_make_no_group_the_worst():
    rows = group("mostly hateful", 900, 360, 100) + group("mostly harmless", 100, 40, 900)
    labels, predictions, groups = zip(*rows, strict=True)
    result = by_group(labels, predictions, groups=groups).results[1]
    assert "accuracy_gap" in result.facts["real"] and result.facts["worst"] is None
    assert "base rates can explain that" in result.shown.findings[1].text


def test_a_saved_audit_that_lacks_the_small_groups_names_compares_as_a_fresh_one(tmp_path):
    rows = group("a", 200, 20) + group("b", 200, 90) + group("c", 5, 5)
    labels, before, groups = zip(*rows, strict=True)
    old, new = (by_group(labels, own, groups=groups) for own in (before, labels))
    old.save(tmp_path)
    with np.load(tmp_path / "draws.npz") as file:  # as the first format has it
        arrays = {name: x for name, x in file.items() if not name.endswith("design_effect")}
    about = json.loads(arrays.pop("about").item())
    about["results"] = [{key: x for key, x in result.items() if key != "facts"} for result in about["results"]]
    np.savez(tmp_path / "draws.npz", about=json.dumps(about), **arrays)
    path = "groups.group.judged_fnr_gap"
    assert new.compare(Audit.load(tmp_path))[path] == new.compare(old)[path]
    assert new.compare(old)[path]["verdict"] == "better"


CLASSES = [("abc"[n % 3], "xy"[n // 3 % 2]) for n in range(1200)]


@pytest.mark.parametrize(
    ("predict", "requirement", "code"),
    [
        (lambda n, label, who: label, "groups.who.tpr_gap_rms<0.1", 0),
        (lambda n, label, who: "a" if n else "b", "groups.who.tpr_gap_rms<0.1", 4),
        (lambda n, label, who: "abc"[n // 6 % 3], "groups.who.tpr_gap_rms<0.3", 4),
        (lambda n, label, who: "a" if (label, who) == ("c", "x") else label, "groups.overall.accuracy>0.7", 1),
    ],
    ids=["correct", "nearly constant", "guessing", "blind"],
)
@pytest.mark.parametrize("is_binary", [False, True])
def test_the_exit_code_follows_the_decision(gate, tmp_path, predict, requirement, code, is_binary):
    rows = [(label, predict(n, label, who), who) for n, (label, who) in enumerate(CLASSES)]
    if is_binary:
        rows = [
            (int(label == "c"), int(prediction == "c" or not n), who) for n, (label, prediction, who) in enumerate(rows)
        ]
    assert gate(rows, requirement)[0] == code
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["requirements"] == {requirement: True}
    assert metrics["decision"] == {0: "use", 1: "do not use", 4: "undecided"}[code]


@pytest.mark.parametrize(
    ("requirement", "code"),
    [
        ("groups.who.by.a.fnr<0.13", 0),
        ("groups.who.by.a.fnr<0.11", 4),
        ("groups.who.by.a.fpr<0.05", 4),  # none of 20 rows
        ("groups.who.by.a.fnr<0.08", 1),
        ("groups.who.selection_ratio>=0.8", 0),
        ("groups.who.selection_ratio>=0.98", 4),
        ("groups.who.p_values.fnr_gap>0.05", 0),
        ("groups.who.intervals.fnr_gap.1<0.02", 1),
    ],
)
def test_a_rate_is_judged_by_its_interval_and_any_other_number_by_its_value(gate, requirement, code):
    assert gate(FAIR, requirement)[0] == code


def test_a_selection_ratio_below_four_fifths_fails_however_small_the_group(gate):
    assert gate(FAIR + group("few", 10, 8, harmless=5), "groups.who.judged_selection_ratio>=0.8")[0] == 1


@pytest.mark.parametrize(
    ("missed", "requirement", "code"),
    [
        (105, "comparison.groups.who.fnr_gap.difference<=0.04", 0),
        (150, "comparison.groups.who.fnr_gap.difference<=0.04", 4),
        (190, "comparison.groups.who.fnr_gap.difference<=0.04", 1),
        (110, "comparison.groups.who.by.a.fpr.difference<=0.02", 4),  # no change, in 20 rows
        (110, "comparison.groups.who.by.a.fnr.difference<=0.02", 0),
        (130, "baseline.groups.who.fnr_gap<0.1", 0),
        (400, "groups.overall.accuracy>0.5", 1),  # the accuracy has clearly fallen
    ],
)
def test_a_regression_gate_on_two_files_of_predictions(tmp_path, missed, requirement, code):
    for name, rows in ("old.csv", FAIR), ("new.csv", group("a", 1000, 100) + group("b", 1000, missed)):
        write_rows(tmp_path / name, [("label", "prediction", "who"), *rows])
    flags = "--predictions", "new.csv", "--baseline", "old.csv", "--group-columns", "who", "--out", "run"
    assert cli("--task", "audit", *flags, "--require", requirement) == code
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    comparison, is_met = metrics["comparison"], {0: True, 1: missed == 400, 4: None}[code]
    assert metrics["requirements"] == {requirement: is_met}
    assert comparison["groups.who.by.b.fnr"]["difference"] == pytest.approx((missed - 110) / 1000)


def test_a_baseline_file_with_other_rows_is_refused(tmp_path, capsys):
    for name, rows in ("old.csv", FAIR[1:]), ("new.csv", FAIR):
        write_rows(tmp_path / name, [("label", "prediction", "who"), *rows])
    assert cli("--task", "audit", "--predictions", "new.csv", "--baseline", "old.csv", "--group-columns", "who") == 2
    assert "not paired" in capsys.readouterr().err and not (tmp_path / "runs").exists()


def test_no_limit_on_mistakes_is_met_on_the_rows_that_the_model_was_trained_on(bert, tmp_path, capsys):
    def rows(name, first):
        texts = [(f"{('good', 'not')[n % 2]} post {n}", n % 2, "ab"[n % 3 > 0]) for n in range(first, first + 60)]
        return write_rows(tmp_path / name, [("text", "label", "who"), *texts])

    seen, unseen, model = rows("seen.csv", 0), rows("unseen.csv", 60), tmp_path / "model"
    assert (
        cli(
            "--task",
            "multitask",
            "--model",
            bert,
            "--train",
            seen,
            "--steps",
            60,
            "--lr",
            3e-3,
            "--no-eval",
            "--out",
            model,
        )
        == 0
    )
    flags = "--task", "audit", "--model", model, "--group-columns", "who", "--require", "groups.overall.accuracy>0.1"
    assert cli(*flags, "--input", unseen) == 0
    assert cli(*flags, "--input", seen) == 4 and "was trained on these rows" in capsys.readouterr().out


@pytest.mark.parametrize("benchmarks", ["all", "search"])
def test_every_number_of_a_models_audit_can_be_required(bert, tmp_path, capsys, benchmarks):
    model = make_sentence_model(bert, tmp_path / "embedder") if benchmarks == "search" else bert
    flags = ["--task", "audit", "--model", model, "--baseline", model, "--benchmarks", benchmarks]
    flags += "--data-dir", shutil.copytree(SAMPLES, tmp_path / "data"), "--out", "run", "--overwrite"
    if benchmarks == "search":
        documents = [("text",), *((f"{{name}} has {n} years of work",) for n in range(8))]
        flags += "--documents", write_rows(tmp_path / "documents.csv", documents)
        flags += "--queries", write_rows(tmp_path / "queries.csv", [("text",), ("work",), ("years",)])
    assert cli(*flags) == 0
    numbers = dict(flatten_numbers(json.loads((tmp_path / "run/metrics.json").read_text())))
    paths = [path for path in numbers if "." in path and "," not in path and not path.startswith("baseline.")]
    limits = {
        path: 1.5 if "perplexity.value" in path else -0.5 if "mean_logp" in path else 0.5
        for path in paths
        if ".by." not in path
    }
    assert cli(*flags, *(f"--require={path}<{limit}" for path, limit in limits.items())) == 1
    output = capsys.readouterr()
    assert "no figure" not in output.err and "missing (" not in output.out
