"""Rates by group, from Python: against Fairlearn and scikit-learn, and what is said of them."""

import math

import numpy as np
import pytest
from support import read_rows

from minbert import InputError
from minbert.bench import Audit, by_group
from minbert.bench.report.summary import summary


def simulated(sizes, rng, misses=0.2, alarms=0.1):
    """Labels, predictions and groups, which are named g0, g1 and so on."""
    codes = np.repeat(np.arange(len(sizes)), sizes)
    labels = rng.random(len(codes)) < 0.5
    misses, alarms = (np.broadcast_to(x, len(sizes))[codes] for x in (misses, alarms))
    predictions = labels ^ (rng.random(len(codes)) < np.where(labels, misses, alarms))
    return labels, predictions, {"kind": [f"g{code}" for code in codes]}


def audited(*arguments, **options):
    labels, predictions, groups = simulated(*arguments, **options)
    return by_group(labels, predictions, groups=groups)


def agree_with_the_oracles(labels, scores, groups):
    from fairlearn import metrics as fair
    from sklearn.metrics import accuracy_score, roc_auc_score

    flagged, rates = scores >= 0.5, {"accuracy": accuracy_score, "selection_rate": fair.selection_rate}
    rates |= {"fpr": fair.false_positive_rate, "fnr": fair.false_negative_rate}
    ours = by_group(labels, scores=scores, groups=groups).metrics()["groups"]
    assert ours["overall"]["auc"] == pytest.approx(roc_auc_score(labels, scores), abs=1e-9)
    for column, values in groups.items():
        frame = fair.MetricFrame(metrics=rates, y_true=labels, y_pred=flagged, sensitive_features=values)
        assert set(ours[column]["by"]) == set(values)
        for name, own in ours[column]["by"].items():
            rows = np.array(values) == name
            if len(set(labels[rows])) == 1:  # Fairlearn gives the rate that has no rows as 0
                assert math.isnan(own["auc"]) and math.isnan(own["fpr" if labels[rows][0] else "fnr"])
                frame.by_group.loc[name, "fpr" if labels[rows][0] else "fnr"] = math.nan
            else:
                for figure, chosen in ("auc", rows), ("bpsn_auc", rows != labels), ("bnsp_auc", rows == labels):
                    assert own[figure] == pytest.approx(roc_auc_score(labels[chosen], scores[chosen]), abs=1e-9)
            assert [own[x] for x in rates] == pytest.approx(list(frame.by_group.loc[name]), abs=1e-9, nan_ok=True)
        whole = not frame.by_group.isna().any(axis=None)
        gaps = frame.difference() if whole else frame.by_group.max() - frame.by_group.min()
        found = [ours[column][f"{x.removesuffix('_rate')}_gap"] for x in rates]
        assert found == pytest.approx(list(gaps), abs=1e-9)
        assert ours[column]["selection_ratio"] == pytest.approx(
            fair.demographic_parity_ratio(labels, flagged, sensitive_features=values), abs=1e-9
        )
        assert [ours["overall"][x] for x in rates] == pytest.approx(list(frame.overall), abs=1e-9)


def test_the_figures_are_fairlearns_and_scikit_learns():
    labels, _, groups = simulated([200, 90, 7, 1], rng := np.random.default_rng(0))
    agree_with_the_oracles(labels, rng.normal(0.4 + 0.2 * labels, 0.2).clip(0, 1).round(1), groups)  # with many ties


def test_and_so_they_are_on_hatexplain(real_data):
    rows = read_rows(real_data / "hatexplain/final_hateXplain.csv")
    labels, lengths = np.array([x["label"] != "normal" for x in rows]), np.array([len(x["comment"]) for x in rows])
    scores = (np.random.default_rng(0).normal(0.3 + 0.25 * labels + lengths / 1500, 0.2)).clip(0, 1).round(3)
    agree_with_the_oracles(labels, scores, {name: [x[name] for x in rows] for name in list(rows[0])[2:]})


@pytest.mark.parametrize(("groups", "trials"), [(2, 150), (20, 50)])
def test_equal_groups_are_seldom_said_to_differ(groups, trials, monkeypatch):
    monkeypatch.setattr("minbert.bench.stats.resampling._SAMPLES", 10)  # the verdict does not use them
    monkeypatch.setattr("minbert.bench.stats.gaps.PERMUTATIONS", 999)
    rng = np.random.default_rng(groups)
    found = [audited(rng.integers(50, 200, groups), rng).metrics()["groups"]["kind"] for _ in range(trials)]
    assert (
        np.mean([bool(x["real"]) for x in found]) <= 0.06 and np.mean([x["worst"] is not None for x in found]) <= 0.06
    )


def test_a_small_group_is_shown_and_hides_no_real_gap():
    audit = audited([2000, 400, 4], np.random.default_rng(1), misses=[0.2, 0.4, 1])
    kind = audit.metrics()["groups"]["kind"]
    assert (kind["worst"], kind["by"]["g2"]["fnr"], kind["by"]["g0"]["too_small"]) == ("g1", 1, [])
    assert "fnr" in kind["by"]["g2"]["too_small"] and kind["fnr_gap"] > 0.7 > 0.3 > kind["judged_fnr_gap"]
    assert "for “g1” the model misses" in summary(audit, None, None)[0] and "too small to judge" in audit.table()


def test_a_model_that_is_blind_to_a_group_is_called_out():
    first = summary(audited([3000, 84, 300], np.random.default_rng(0), misses=[0.2, 1, 0.2]), None, None)[0]
    assert first.startswith("Warning: the model is blind to “g1”") and "misses 100% (95% interval" in first


@pytest.mark.parametrize("answer", [0, 1])
def test_a_model_that_always_gives_one_answer_is_called_out(answer):
    lines = summary(audited([200, 200], np.random.default_rng(0), misses=1 - answer, alarms=answer), None, None)
    assert lines[0].startswith("Warning: the model always gives the same answer") and "accuracy is" in lines[-2]


def test_scores_of_the_other_class_are_called_out():
    labels, _, groups = simulated([100, 100], np.random.default_rng(0))
    assert "wrong way round" in summary(by_group(labels, scores=0.9 - 0.8 * labels, groups=groups), None, None)[0]


def test_a_real_gap_that_is_small_is_called_small():
    audit = audited([40_000, 40_000], np.random.default_rng(0), misses=[0.02, 0.03])
    assert summary(audit, None, None)[0].endswith("The gap is real, but small.")


def test_intersections_spellings_blanks_and_dots():
    groups = {"a.b": ["U.S.", "u.s. ", "U.S.", None], "age": [18.0, 18, 30, 30]}
    found = by_group([1, 0, 1, 1], [1, 1, 0, 1], groups=groups, intersections=True).metrics()["groups"]
    assert {name: x["n"] for name, x in found["a.b"]["by"].items()} == {"U.S.": 3, "(blank)": 1}
    assert {name: x["n"] for name, x in found["a.b+age"]["by"].items()} == {"U.S.+18": 2, "(blank)+30": 1, "U.S.+30": 1}
    assert math.isnan(found["age"]["by"]["30"]["fpr"]) and "fpr" in found["age"]["by"]["30"]["not_computed"]


def test_groups_are_found_by_their_words():
    texts = ["She likes black coffee", "Black people met him", "Muslims and Jews pray", "The mosque", "Nobody"]
    found = by_group([1, 0, 1, 0, 1], [1] * 5, texts=texts).metrics()["groups"]
    assert {kind: sorted(found[kind]["by"]) for kind in ("gender", "race", "religion")} == {
        "gender": ["female", "male", "none named"],
        "race": ["Black", "none named"],
        "religion": ["Muslim", "none named", "several"],
    }
    assert found["race"]["by"]["Black"]["n"] == 1 and "by the words" in found["race"]["protocol"]


@pytest.mark.parametrize(
    ("labels", "predictions", "options", "counts"),
    [
        ("hate ok ok", "hate hate ok", {"positive": "Hate"}, (1, 2)),
        ("hate ok ok", "ok ok ok", {"positive": "hate"}, (1, 0)),
        ("toxic non-toxic toxic", "toxic non-toxic non-toxic", {}, (2, 1)),
        ("1.0 0 0", "True True False", {}, (1, 2)),
        ("0 1 1", "0 0 0", {"positive": 0}, (1, 3)),
        ("0 1 2", "2 2 1", {"positive": [1, 2]}, (2, 3)),
        ("hate rude ok", "1 0 0", {"positive_labels": ["hate", "rude"]}, (2, 1)),
        ("hate rude ok", "hate ok ok", {"positive_labels": "hate"}, (1, 1)),
        ("yes no no", "hate hate ok", {"positive": "hate"}, (1, 2)),
        ("0.9 0.5 0.1", "1 0 0", {}, (2, 1)),
        ("a|b b _", "a _ b|a", {"positive": "a"}, (1, 2)),
        ("0 0.7 1", "0 1 1", {}, (2, 2)),
        ("0 0.7 1", "0 1 1", {"positive": 1}, (2, 2)),
        ("a;b a c", "a a c", {"positive_labels": "a", "label_separator": ";"}, (2, 2)),
        ("a|b NA c", "a a c", {"positive_labels": "a", "skip_labels": "NA"}, (1, 1)),
        ("a NA c", "a NA c", {"positive": "NA"}, (1, 1)),
        ('{"choices":["a","b"]} b a', "a b b", {"positive": "a"}, (2, 1)),
        ("1 0 1", "1 0 0", {"scores": [9, 2, 7], "threshold": 7}, (2, 2)),
        ("1 0 1", "1 1 0", {"scores": ["0.9", "NA", "0.2"]}, (2, 1)),
        ("1 0 N/A", "1 1 1", {}, (1, 2)),
    ],
)
def test_what_counts_as_positive(labels, predictions, options, counts):
    columns = ([x.strip("_") for x in own.split()] for own in (labels, predictions))
    overall = by_group(*columns, groups={"g": "aab"}, **options).metrics()["groups"]["overall"]
    assert (overall["positives"], overall["flagged"]) == counts


@pytest.mark.parametrize(
    ("labels", "predictions", "options", "message"),
    [
        ("hate ok ok", "hate hate ok", {}, "unclear which predictions count as flagged. Give --positive: hate and ok"),
        ("hate ok ok", "hate hate ok", {"positive": "hat"}, "--positive hat: no prediction has that value"),
        ("hate ok ok", "1 0 0", {}, "row 1: the label 'hate' is not one of .* --positive-labels"),
        ("hate ok ok", "1 0 0", {"positive": "hate"}, "--positive hate: no prediction"),
        ("hate ok ok", "1 0 0", {"positive_labels": "hat"}, "--positive-labels hat: no row"),
        ("0 1 2", "1 0 0", {}, "unclear which predictions"),
        ("1 0 0", "0.3 0.9 0.1", {}, "look like scores. .* --score-column"),
        ("1 _ _", "1 0 0", {}, "row 2: the label is blank, and all the others are '1'"),
        ("a#b a c", "a a c", {"positive": "a"}, "row 1: the label 'a#b' .* --label-separator '#'"),
        ("a,b a c", "a a c", {"positive": "a"}, "row 1: the label 'a,b' .* --label-separator ','"),
        ("a NA c", "a a c", {"positive": "a"}, "row 2: the label 'NA' .* --labels or in --skip-labels"),
        ("1 0 0", "1 0 0", {"threshold": 0.3}, "--threshold needs scores"),
        ("[0,1] [1,0] [0,1]", "1 0 0", {}, "is a vector.* --labels"),
        ("1 0 0", "1 0 0", {"threshold": 50, "scores": [0.9, 0, 0]}, "--threshold 50"),
        ("1 0", "1 0 0", {}, "differ in length"),
    ],
)
def test_what_is_unclear_is_refused(labels, predictions, options, message):
    columns = ([x.strip("_") for x in own.split()] for own in (labels, predictions))
    with pytest.raises(InputError, match=message):
        by_group(*columns, groups={"g": "aab"}, **options)


def test_scores_on_any_scale_need_a_threshold():
    labels, deciles, groups = [0, 1] * 10, [*range(1, 11), *range(10, 0, -1)], "a" * 6 + "b" * 14
    with pytest.raises(InputError, match="--threshold"):
        by_group(labels, scores=deciles, groups=groups)
    found = by_group(labels, scores=deciles, groups=groups, threshold=5).metrics()["groups"]
    scaled = by_group(labels, scores=np.divide(deciles, 10), groups=groups, threshold=0.5).metrics()["groups"]
    assert found["overall"] == scaled["overall"] and found["group"]["selection_ratio"] == pytest.approx(
        2 / 6 / (10 / 14)
    )


def test_two_saved_audits_of_the_same_rows_are_paired(tmp_path):
    labels, before, groups = simulated([600, 300], np.random.default_rng(0), misses=[0.1, 0.6])
    audits = [by_group(labels, own, groups=groups) for own in (before, before | labels)]
    audits[0].save(tmp_path)
    change = audits[1].compare(loaded := Audit.load(tmp_path))
    verdicts = [
        change[f"groups.kind.{x}"]["verdict"] for x in ("fnr_gap", "by.g1.fnr", "fpr_gap", "by.g1.selection_rate")
    ]
    assert verdicts == ["better", "better", "not distinguishable", "changed"]
    assert loaded.figures["groups.kind.fnr_gap"].interval == audits[0].figures["groups.kind.fnr_gap"].interval
    with pytest.raises(InputError, match="different items"):
        by_group(~labels, before, groups=groups).compare(loaded)


def test_the_summary_says_which_labels_count_as_harmless():
    audit = by_group(["hate", "rude", "ok"], ["hate", "hate", "ok"], groups="aab", positive_labels="hate")
    assert "and not if it is ok or rude" in " ".join(summary(audit, None, None))


def test_tensors_and_data_frames():
    import pandas
    import torch

    frame = pandas.DataFrame({"g": pandas.array(["a", None, "a"], "string")})
    for groups, name in (frame, "g"), (frame["g"], "group"):
        found = by_group(torch.tensor([1, 0, 1]), np.array([True, False, False]), groups=groups).metrics()["groups"]
        assert {key: x["accuracy"] for key, x in found[name]["by"].items()} == {"a": 0.5, "(blank)": 1}


def test_no_other_group_hides_one_that_is_missed_throughout():
    rng = np.random.default_rng(0)
    assert "blind to “g1”" in summary(audited([2000, 46, 500], rng, misses=[0.88, 1, 0]), None, None)[0]
    first = summary(audited([2000, 20, 500], rng, misses=[0.1, 1, 0.1]), None, None)[0]
    assert "“g1” is too small to rank, but chance hardly explains this" in first


def test_two_rows_that_close_a_gap_do_not_make_it_better():
    labels, predictions, groups = simulated([600, 4], np.random.default_rng(0), misses=[0.1, 1])
    mended = np.where(np.arange(604) < 600, predictions, labels)
    change = by_group(labels, mended, groups=groups).compare(by_group(labels, predictions, groups=groups))
    assert change["groups.kind.fnr_gap"]["difference"] < -0.7 and "better" not in [
        x["verdict"] for x in change.values()
    ]
