import math

import numpy as np
import pytest
import scipy

from minbert.bench.stats import Figure, mean, share
from minbert.bench.stats.seeds import change, over_seeds
from minbert.bench.stats.significance import holm


def exact(*values, ideal=0):
    """Figures with no noise from items."""
    return [Figure(x, ideal, np.full(50, x), (0, 100)) for x in values]


def test_holm_on_a_worked_case():
    assert holm([0.04, math.nan, 0.01, 0.03, 0.9]) == pytest.approx([0.09, math.nan, 0.04, 0.09, 0.9], nan_ok=True)


def test_with_seeds_alone_it_is_students_interval_and_welchs_test():
    a, b = [50, 52, 57], [60, 61, 61.5, 64]
    assert over_seeds(exact(*a)).interval == pytest.approx(scipy.stats.ttest_1samp(a, 0).confidence_interval())
    found, welch = change(exact(*a), exact(*b)), scipy.stats.ttest_ind(a, b, equal_var=False)
    assert (found.significance.p, *found.difference.interval) == pytest.approx(
        (welch.pvalue, *welch.confidence_interval())
    )
    assert found.significance.direction == "better"


def test_with_one_seed_it_is_the_paired_test_of_an_audit():
    rng = np.random.default_rng(0)
    a = rng.normal(9, 3, 400)
    b = a + rng.normal(0.1, 1, 400)
    ours, theirs = (mean(x, np.random.default_rng(1), 0, (0, np.inf)) for x in (b, a))
    found = change([ours], [theirs])
    assert found.difference.interval == ours.minus(theirs).interval and found.significance.direction == "worse"
    assert found.significance.p == pytest.approx(scipy.stats.ttest_rel(a, b).pvalue, rel=0.4)


def test_seeds_on_both_sides_of_the_ideal_do_not_cancel():
    assert change(exact(44, 56, 44, 56, ideal=50), exact(53, ideal=50)).significance.direction == "worse"


def test_a_few_items_that_all_move_one_way_are_no_proof():
    ours, theirs = (share(np.arange(8) < n, np.random.default_rng(0), 1) for n in (8, 3))
    assert change([ours], [theirs]).significance.p == pytest.approx(2 / 2**5)


def test_intervals_cover_the_truth_where_both_items_and_seeds_vary():
    rng, hits, narrow = np.random.default_rng(0), 0, 0
    for _ in range(150):
        scores = rng.normal(0, 1, 30) + rng.normal(0, 0.4, (3, 1)) + rng.normal(0, 0.3, (3, 30))
        figures = [mean(x, np.random.default_rng(1), 0) for x in scores]
        hits += math.prod(over_seeds(figures).interval) < 0
        narrow += math.prod(figures[0].interval) < 0
    assert hits >= 0.9 * 150 > narrow


@pytest.mark.parametrize("seed", range(20))
def test_an_audit_and_a_comparison_give_one_verdict_which_follows_the_interval(seed):
    rng = np.random.default_rng(seed)
    before = rng.normal(9, 3, 100)
    new, old = (mean(x, np.random.default_rng(1), 0, (0, np.inf)) for x in (before + rng.normal(0.2, 1, 100), before))
    expected = "worse" if new.minus(old).interval[0] > 0 else "not distinguishable"
    assert new.verdict(old) == change([new], [old]).significance.verdict == expected


def test_an_interval_that_ends_at_zero_is_no_change():
    new, old = Figure(1, 0, np.array([0, 0, 1, 2, 2.0]), (0, 9)), Figure(0, 0, np.zeros(5), (0, 9))
    assert new.minus(old).interval[0] == 0 and new.verdict(old) == "not distinguishable"
