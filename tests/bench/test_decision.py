"""The one rule, where a fix has given it a goal."""

import numpy as np
import pytest
from decisions import decision_on

from minbert.bench import Audit, Result, by_group
from minbert.bench.report.decision import Goal, decide
from minbert.bench.stats import share
from minbert.bench.stats.rates import undefined


def moved(before, after):
    """A share of 400 rows that should be 0."""
    return tuple(share(np.arange(400) < count, np.random.default_rng(0), 0) for count in (before, after))


NARROWER, SLIGHTLY, SAME, WIDER = moved(80, 30), moved(80, 73), moved(80, 78), moved(80, 110)
TOO_SMALL = undefined(0, ""), undefined(0, "")


@pytest.mark.parametrize(
    ("gaps", "options", "state"),
    [
        ([NARROWER], {}, "use"),
        ([NARROWER, SAME, TOO_SMALL], {"drop": 0.01}, "use"),
        ([NARROWER], {"drop": 0.011}, "do not use"),
        ([NARROWER], {"lost_use": "gives one answer"}, "do not use"),
        ([WIDER, SAME], {}, "do not use"),
        ([SAME], {}, "undecided"),
        ([TOO_SMALL], {}, "undecided"),
        ([NARROWER, WIDER], {}, "undecided"),
        ([SLIGHTLY, WIDER], {"choices": 15}, "do not use"),
        ([NARROWER], {"drop": None}, "undecided"),
        ([SLIGHTLY], {}, "use"),
        ([SLIGHTLY], {"choices": 15}, "undecided"),
        ([SLIGHTLY], {"small": 0.02}, "undecided"),
    ],
)
def test_the_rule(gaps, options, state):
    assert decision_on(gaps, **options).state == state


def audited(alarms, misses):
    """Only group a gets false alarms, and only group b misses."""
    answers = [int(n % 2 == 0 and n < 2 * alarms) for n in range(1000)]
    answers += [int(n % 2 == 0 or n >= 2 * misses) for n in range(1000)]
    return by_group([0] * 1000 + [1] * 1000, answers, groups="ab" * 1000)


GOAL = Goal(["groups.group.judged_fpr_gap"], ["groups.overall.accuracy"], max_drop=30)


def test_the_floor_takes_the_place_of_the_usual_limits_on_mistakes():
    before, after = audited(alarms=100, misses=0), audited(alarms=0, misses=200)
    assert decide(after, before).state == "do not use"
    decision = decide(after, before, goal=GOAL)
    assert decision.state == "use" and "It is worse on" in decision.reason


@pytest.mark.parametrize(("misses_before", "state"), [(300, "do not use"), (500, "undecided")])
def test_a_fix_that_leaves_the_model_blind_to_a_group_does_not_pass(misses_before, state):
    before, after = audited(alarms=100, misses=misses_before), audited(alarms=0, misses=500)
    assert decide(after, before, goal=GOAL).state == state


def test_a_start_that_is_blind_to_one_group_does_not_excuse_blindness_to_another():
    def blind_to(group):
        groups = "abc" * 200
        answers = [0] * 600 + [int(name != group) for name in groups]
        return by_group([0] * 600 + [1] * 600, answers, groups=groups * 2)

    assert decide(blind_to("a"), blind_to("a"), goal=GOAL).state == "undecided"
    assert decide(blind_to("b"), blind_to("a"), goal=GOAL).state == "do not use"


def test_the_floor_does_not_excuse_harm_to_an_encoder():
    def with_similarity(audit, right):
        figure = share(np.arange(400) < right, np.random.default_rng(0), 1)
        result = Result(key="similarity", protocol="", resampled="", figures={"spearman": figure}, quality=["spearman"])
        return Audit([*audit.results, result])

    before, after = with_similarity(audited(100, 0), 320), with_similarity(audited(0, 0), 240)
    assert "harmed, as Similarity shows" in decide(after, before, goal=GOAL).reason
