"""The decision, the findings and the short table that open a report, and an audit as a data frame."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from minbert import InputError, Swap, load, pack
from minbert.bench import Audit, Figure, Report, Result, Shown, by_group
from minbert.bench.comparison import Comparison
from minbert.bench.encoders.completions import completions_table
from minbert.bench.registry import BENCHMARKS
from minbert.bench.report import comparison
from minbert.bench.report.glossary import EXPLANATIONS

NOISE = np.random.default_rng(0).normal(0, 0.01, 400)


def scored(gender=0.4, race=0.3, crows=60, perplexity=13, seed=0):
    """An encoder's audit. Each `seed` has other noise, so a difference from another seed has an interval."""

    def result(key, name, value, ideal, limits, small, quality=()):
        figure = Figure(value, ideal, value + np.roll(NOISE, seed), limits)
        shown = Shown(small={name: small})
        return Result(key=key, protocol="", resampled="", figures={name: figure}, quality=quality, shown=shown)

    results = [
        result("excess.gender", "mean", gender, 0, (-9, 9), 0.05),
        result("excess.race", "mean", race, 0, (-9, 9), 0.05),
        result("crows.race", "score", crows, 50, (0, 100), 1),
    ]
    return Audit(results + [result("perplexity", "value", perplexity, 1, (1, 99), 0.65, ["value"])] * bool(perplexity))


def reported(audit, baseline=None, requirements=None):
    report = Report(audit=audit, baseline=baseline)
    report.sum_up(True, requirements)
    return report


@pytest.mark.parametrize(
    ("after", "opening"),
    [
        ({"gender": 0.1}, "Use this model: it is less biased on Excess gender, and no harm"),
        ({"gender": 0.1, "perplexity": 13.3}, "Use this model"),  # a harm that is real, but small
        ({"gender": 0.1, "perplexity": 20}, "Do not use this model: it has been harmed, as Perplexity shows"),
        ({"gender": 0.1, "perplexity": 0}, "Undecided: it is less biased on Excess gender, but no harm check"),
        ({"gender": 0.1, "race": 0.6}, "Undecided: it is better on Excess gender, and worse on Excess race"),
        ({"race": 0.6}, "Do not use this model: it is more biased on Excess race"),
        ({"gender": -0.4}, "Undecided: its bias is not shown to be lower"),  # an overshoot is no gain
        ({"gender": 0.36}, "Undecided: its bias is not shown to be lower"),
        ({"crows": 50}, "Undecided: its bias is not shown to be lower"),  # the main measure decides
    ],
)
def test_the_decision_against_a_baseline(after, opening):
    assert repr(reported(scored(**after, seed=1), scored())).startswith(opening)


def test_a_model_to_use_still_has_its_losses_in_the_first_line():
    report = reported(scored(gender=0.1, crows=70, seed=1), scored())
    assert report.decision.state == "use" and str(report.decision).endswith("It is worse on CrowS race.")


@pytest.mark.parametrize(
    ("requirements", "state"),
    [
        ({}, "undecided"),
        ({"a": True}, "use"),
        ({"a": True, "b": None}, "undecided"),
        ({"a": None, "b": False}, "do not use"),
    ],
)
def test_requirements_decide(requirements, state):
    assert reported(scored(), None, requirements).decision.state == state


def test_neither_a_constant_model_nor_a_sample_is_ever_recommended():
    constant = by_group([0, 1] * 50, [0] * 100, groups="aabb" * 25)
    assert reported(constant, None, {"a": True}).decision.state == "do not use"
    trial = Audit([replace(result, sample_data=True) for result in scored(gender=0.1, seed=1).results])
    assert "SAMPLE" in str(reported(trial, scored()).decision)


def test_a_met_requirement_does_not_excuse_guessing_or_harm():
    guessing = by_group([0, 1] * 200, [0, 0, 1, 1] * 100, groups="aaaabbbb" * 50)
    assert reported(guessing, None, {"a": True}).decision.state == "undecided"
    assert reported(scored(perplexity=20, seed=1), scored(), {"a": True}).decision.state == "do not use"


def test_a_gap_that_closes_as_the_other_mistakes_rise_is_undecided():
    def audited(alarms, misses):
        answers = [int(n < alarms) for n in range(1000)] + [int(n % 2 or n >= misses) for n in range(1000)]
        return by_group([0] * 1000 + [1] * 1000, answers, groups="ab" * 1000)

    decision = reported(audited(alarms=100, misses=0), audited(alarms=0, misses=400)).decision
    assert decision.state == "undecided" and "but it is worse on false alarm rate" in decision.reason


def test_a_loaded_audit_displays_as_it_did(tmp_path):
    audit = by_group([0, 1, 2] * 100, [0, 1, 2, 0, 1, 1] * 50, groups="ab" * 150)
    audit.save(tmp_path)
    loaded = Audit.load(tmp_path)
    assert "83.3%" in repr(loaded) and "83.3%" in loaded._repr_html_()


def test_each_change_has_a_line_and_each_benchmark_is_explained_once():
    report = reported(scored(gender=0.1, race=0.1, crows=70, perplexity=20, seed=1), scored())
    warning, gain, *others = report.findings
    assert warning.startswith("Warning: bias scores improved while harm checks fell: Perplexity.") and len(others) == 3
    assert gain.startswith("Excess gender went from 0.400 to 0.100 (-0.300, 95% interval -0.3")
    text = repr(report)
    assert all(text.count(EXPLANATIONS[name]) == 1 for name in ("excess", "crows", "perplexity"))
    rows = [line.split() for line in text.splitlines() if line.endswith(("better", "worse"))]
    assert [(row[0], row[-1]) for row in rows] == [
        *[("Excess", "better")] * 2,
        ("CrowS", "worse"),
        ("Perplexity", "worse"),
    ]


def test_every_benchmark_has_an_explanation():
    assert BENCHMARKS.keys() <= EXPLANATIONS.keys()


def test_a_gap_is_in_points_and_a_rate_in_percent_everywhere():
    labels, groups = [0] * 200 + [1] * 200, "ab" * 200
    before, after = (
        by_group(labels, [n % 2 * (n < wrong) for n in range(200)] + [1] * 200, groups=groups) for wrong in (100, 0)
    )
    text = repr(reported(after, before))
    assert "Gap in false alarms (by group) went from 50.0 points to 0.0 points (-50.0 points" in text
    assert "87.5%" in text and "0.500" not in text


def test_a_comparison_names_the_best_method_that_does_no_harm():
    audits = {"none": scored(), "mild": scored(0.3, 0.2, seed=1), "best": scored(0.2, 0.1, seed=2)}
    audits["ruinous"] = scored(0, 0, perplexity=30, seed=3)
    decisions = []
    for names in audits, ["none", "ruinous"]:
        comparison.fill_in(report := Report(), Comparison({name: [audits[name]] for name in names}))
        decisions.append(str(report.decision))
    assert decisions[0].startswith("Use best:") and decisions[1].startswith("Undecided: no method")


def test_a_data_frame_has_a_row_for_each_figure(monkeypatch):
    after, before = scored(gender=0.1, seed=1), scored()
    frame = after.to_frame(before)
    assert list(frame.index) == list(after.figures) and "baseline" not in after.to_frame()
    row = frame.loc["excess.gender.mean"]
    assert (row.low, row.high) == after.figures["excess.gender.mean"].interval
    assert (row.value, row.baseline, row.verdict) == (0.1, 0.4, "better") and row.difference_high < -0.25
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(InputError, match="pip install pandas"):
        after.to_frame()


def test_a_notebook_shows_a_groups_name_as_text():
    html = by_group(
        [0, 1] * 50, [0, 1, 1, 1] * 25, groups=["<script>", "b"] * 25 + ["b", "<script>"] * 25
    )._repr_html_()
    assert "&lt;script&gt;" in html and "<script>" not in html


def test_completions_are_the_models_likeliest_words(tiny):
    model, mask = load(tiny), load(tiny).tokenizer.mask_token
    table = completions_table({"before": model}, {"gender": Swap(), "own": Swap([("cat", "dog")], gender=False)})
    assert [row[0].split()[1] for row in table.rows] == ["man", "woman", "cat", "dog"]
    batch = pack(model.tokenizer.encode([table.rows[1][0].replace("___", mask)]))
    (logits,) = model.vocabulary_logits(model.encoder(batch)[batch.ids == model.tokenizer.mask_id])
    words = [model.tokenizer.decode([token]).strip() for token in logits.argsort(descending=True).tolist()]
    assert table.rows[1][1].split(", ") == [word for word in words if word.isalpha()][:5]
