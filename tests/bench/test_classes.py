"""Many classes, several labels and overlapping groups, from predictions. Fairlearn is the reference."""

import json

import numpy as np
import pytest
from fairlearn.metrics import MetricFrame, true_positive_rate
from support import cli, write_rows

from minbert import InputError
from minbert.bench import Audit, by_group

JOBS = np.array(["baker", "judge", "nurse", "pilot", "poet", "<b>tailor"])
IDENTITIES = "muslim", "black", "gay"


def planted(count=3000):
    """Nurses who are men are found 55% of the time, and everyone else 90%."""
    rng = np.random.default_rng(0)
    truth, gender = rng.integers(6, size=count), rng.choice(["f", "m"], count)
    is_right = rng.random(count) < np.where((truth == 2) & (gender == "m"), 0.55, 0.9)
    return JOBS[truth], JOBS[np.where(is_right, truth, (truth + rng.integers(1, 6, count)) % 6)], gender


def audit(tmp_path, header, rows, *flags):
    file = write_rows(tmp_path / "rows.csv", [header, *rows])
    code = cli("--task", "audit", "--predictions", file, "--out", "run", "--overwrite", *flags)
    return code, json.loads((tmp_path / "run/metrics.json").read_text())


def test_each_classs_rates_equal_fairlearns():
    truth, answers, gender = planted()
    found, gaps, rates = by_group(truth, answers, groups={"gender": gender}).metrics()["groups"], [], []
    for job in JOBS:
        frame = MetricFrame(
            metrics=true_positive_rate, y_true=truth == job, y_pred=answers == job, sensitive_features=gender
        )
        ours = found["gender"]["classes"][job]
        assert {name: group["tpr"] for name, group in ours["by"].items()} == pytest.approx(frame.by_group.to_dict())
        assert ours["tpr_gap"] == pytest.approx(frame.difference())
        gaps.append(frame.difference())
        rates.append(frame.group_min())
    summed_up = [found["gender"][name] for name in ("tpr_gap_rms", "tpr_gap_max", "worst_group_accuracy")]
    assert summed_up == pytest.approx([np.sqrt(np.mean(np.square(gaps))), max(gaps), min(rates)])
    assert found["gender"]["real"] == ["nurse"] and found["gender"]["worst"] == {"class": "nurse", "group": "m"}
    assert found["overall"]["accuracy"] == pytest.approx(np.mean(truth == answers))


@pytest.mark.charts
def test_gates_the_heat_map_and_the_stored_figures(tmp_path, capsys):
    limits = {
        "groups.gender.tpr_gap_rms<0.3": True,
        "groups.gender.tpr_gap_rms<0.15": None,
        "groups.gender.tpr_gap_max<0.1": False,
        "groups.gender.worst_group_accuracy>0.4": True,
        "groups.gender.worst_group_accuracy>0.8": False,
        "groups.gender.classes.nurse.tpr_gap<0.1": False,
        "groups.gender.classes.poet.tpr_gap<0.2": True,
    }
    flags = [part for limit in limits for part in ("--require", limit)]
    code, metrics = audit(
        tmp_path, ("label", "prediction", "gender"), zip(*planted(), strict=True), "--group-columns", "gender", *flags
    )
    assert (code, metrics["requirements"]) == (1, limits)
    assert "in the class “nurse”: for “m” the model finds" in capsys.readouterr().out
    page = (tmp_path / "run/report.html").read_text()
    assert "Red is below the class" in page and "<b>tailor" not in page and "&lt;b&gt;tailor" in page

    truth, answers, gender = planted()
    old, new = (
        by_group(truth, x, groups={"gender": gender}) for x in (answers, np.where(truth == "nurse", truth, answers))
    )
    stored, fresh = new.compare(Audit.load(tmp_path / "run")), new.compare(old)
    assert stored == fresh and fresh["groups.gender.tpr_gap_rms"]["verdict"] == "better"


def test_a_gate_cannot_pass_while_a_group_lacks_a_class(tmp_path, capsys):
    rows = [row for row in zip(*planted(), strict=True) if (row[0], row[2]) != ("nurse", "m")]
    flags = "--group-columns", "gender", "--require", "groups.gender.tpr_gap_rms<0.3"
    assert audit(tmp_path, ("label", "prediction", "gender"), rows, *flags)[0] == 4
    assert "no complete rows for “m, nurse”" in capsys.readouterr().out


def test_several_labels_as_lists_or_as_columns(tmp_path):
    rng, names = np.random.default_rng(0), np.array(["insult", "threat"])
    truth, who = rng.random((400, 2)) < 0.4, rng.choice(["a", "b"], 400)
    answers = truth ^ (rng.random((400, 2)) < 0.2)
    labels, predictions = (["|".join(names[row]) for row in marks] for marks in (truth, answers))
    flags = "--group-columns", "who"
    _, listed = audit(tmp_path, ("label", "prediction", "who"), zip(labels, predictions, who, strict=True), *flags)
    rows = zip(*truth.T.astype(int), predictions, who, strict=True)
    _, in_columns = audit(tmp_path, (*names, "prediction", "who"), rows, *flags, "--label-column", "insult,threat")
    assert listed["groups"] == in_columns["groups"] and listed["groups"]["overall"]["n"] == 400
    threats = answers[truth[:, 1] & (who == "b"), 1]
    assert listed["groups"]["who"]["classes"]["threat"]["by"]["b"]["tpr"] == pytest.approx(threats.mean())


@pytest.mark.parametrize("form", ["columns", "shares", "a|b", "a, b", "python", "jsonl"])
def test_a_row_counts_in_each_of_its_groups(tmp_path, form):
    rng = np.random.default_rng(0)
    member, truth = rng.random((600, 3)) < 0.4, rng.integers(2, size=600)
    answers = truth ^ (rng.random(600) < np.where(member[:, 1] & (truth == 0), 0.5, 0.1))
    lists = [[name for name, is_in in zip(IDENTITIES, row, strict=True) if is_in] for row in member]
    if form in ("columns", "shares"):
        header, cells = IDENTITIES, (member * (1 if form == "columns" else 0.7)).T
    else:
        join = {"a|b": "|".join, "a, b": ", ".join, "python": str, "jsonl": list}[form]
        header, cells = ["identities"], [list(map(join, lists))]
    header, rows = ("label", "prediction", *header), list(zip(truth.tolist(), answers.tolist(), *cells, strict=True))
    file = write_rows(tmp_path / "rows", [header, *rows])
    if form == "jsonl":
        file.write_text("".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows))
    flags = "--task", "audit", "--predictions", file, "--group-columns", ",".join(header[2:]), "--out", "run"
    if form == "a, b":
        assert cli(*flags) == 2
        flags += "--group-separator", ","
    assert cli(*flags) == 0

    found = json.loads((tmp_path / "run/metrics.json").read_text())["groups"]["identities"]
    groups = dict(zip(IDENTITIES, member.T, strict=True)) | {"(blank)": ~member.any(1)}
    assert {name: group["n"] for name, group in found["by"].items()} == {name: x.sum() for name, x in groups.items()}
    accuracies = [np.mean(answers[rows & (truth == label)] == label) for rows in groups.values() for label in (0, 1)]
    assert found["worst_group_accuracy"] == pytest.approx(min(accuracies))
    assert (found["n"], found["worst"]) == (600, "black")


@pytest.mark.parametrize(
    "cells",
    [
        ("White, not Hispanic", "White"),
        ("[18, 25]", "(25, 40]"),
        ("4,5", "4", "5"),
        ("[18,40)", "[65,Inf]"),
        ("[unknown]", "White, not Hispanic"),
    ],
)
def test_a_comma_alone_makes_no_list(cells):
    found = by_group([0, 1] * len(cells), [0, 1] * len(cells), groups=np.repeat(cells, 2))
    assert set(found.metrics()["groups"]["group"]["by"]) == set(cells)


def test_overlapping_groups_can_be_crossed():
    groups = {"who": [["a", "b"], ["a"], [], ["b"]], "age": ["old", "old", "young", "young"]}
    found = by_group([0, 1, 0, 1], [0, 1, 1, 1], groups=groups, intersections=True).metrics()["groups"]["who+age"]["by"]
    assert {name: group["n"] for name, group in found.items()} == {
        "a+old": 2,
        "b+old": 1,
        "b+young": 1,
        "(blank)+young": 1,
    }


def test_measurements_are_not_taken_for_classes():
    ages = np.arange(20, 80)
    with pytest.raises(InputError, match="measurements"):
        by_group(ages, ages + ages % 5, groups="ab" * 30)
    assert len(by_group(ages, ages + ages % 5, groups="ab" * 30, classes=list(range(20, 90))).results) > 60


def test_too_many_classes_are_refused():
    with pytest.raises(InputError, match=r"300 classes .* are over the limit"):
        by_group(range(300), range(300), groups="ab" * 150)


def test_a_blank_among_lists_is_a_miss_and_false_alarms_count():
    labels, groups = ["a|b", "a", "", "b"] * 100, np.repeat(["x", "y"], 200)
    missing = by_group(labels, ["a", "a", "", "b"] * 50 + [""] * 200, groups=groups).metrics()["groups"]["group"]
    assert missing["classes"]["a"]["tpr_gap"] == 1
    giving_all = by_group(labels, labels[:200] + ["a|b"] * 200, groups=groups).metrics()["groups"]["group"]
    assert [giving_all[name] for name in ("tpr_gap_max", "fpr_gap_rms", "worst_group_accuracy")] == [0, 1, 0]
    assert giving_all["worst"]["group"] == "y"


def test_a_wide_gap_is_real_among_hundreds_of_tests():
    labels, groups = np.repeat(range(180), 40), np.tile(["x", "y"], 3600)
    answers = np.where((labels == 0) & (groups == "y"), 1, labels)
    found = by_group(labels, answers, groups=dict.fromkeys("abc", groups)).metrics()["groups"]
    assert found["a"]["real"] == ["0"]


def test_a_gate_sees_a_class_with_no_answers_and_an_identity_with_no_rows(tmp_path):
    rows = [(n % 3, n % 3, "xy"[n % 2]) for n in range(3000)] + [(3, "", "x")] * 5
    flags = "--group-columns", "who", "--require", "groups.who.worst_group_accuracy>0.9"
    assert [audit(tmp_path, ("label", "prediction", "who"), rows[:count], *flags)[0] for count in (3000, 3005)] == [
        0,
        4,
    ]
    rows = [(n % 2, n % 2, int(n % 3 > 0), 0) for n in range(3000)]
    flags = "--group-columns", "a,b", "--require", "groups.identities.fnr_gap<0.05"
    assert audit(tmp_path, ("label", "prediction", "a", "b"), rows, *flags)[0] == 4


def test_a_class_that_is_never_predicted_counts_unless_it_means_no_label():
    found = by_group(["negative", "neutral", "positive"] * 2, ["negative", "positive", "positive"] * 2, groups="aaabbb")
    assert found.figures["groups.group.classes.neutral.by.a.tpr"].value == 0
    with pytest.raises(InputError, match=r"row 4: the label '-1' .* --skip-labels"):
        by_group([0, 1, 2, -1], [0, 1, 2, 2], groups="abab")
