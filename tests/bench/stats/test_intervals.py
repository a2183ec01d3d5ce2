"""Coverage on simulated data with a known answer. With 400 trials, 95% is measured to about ±2 points."""

import numpy as np
import pytest
import scipy.stats

from minbert.bench.encoders.seat import _effect
from minbert.bench.encoders.stereoset import _icat
from minbert.bench.stats import Figure, absolute, combine, correlation, mean, mean_of_groups, resampling, share

TRIALS = 400


@pytest.fixture(autouse=True)
def _fewer_draws(monkeypatch):
    monkeypatch.setattr(resampling, "_SAMPLES", 400)


def coverage(make, truth):
    found = [make(np.random.default_rng(seed)).interval for seed in range(TRIALS)]
    return np.mean([low <= truth <= high for low, high in found])


def targets(rng, rate, count, spread):
    """Uniform draws for 25 items of each target, and that target's own rate."""
    return [(rng.random(25), rate + spread * rng.uniform(-1, 1)) for _ in range(count)]


def by_target(groups, ideal, shift=0):
    outcomes = [100.0 * (draws < rate + shift) for draws, rate in groups]
    return mean_of_groups(outcomes, np.random.default_rng(1), ideal, (0, 100))


def test_a_share_of_pairs():
    assert 0.92 <= coverage(lambda rng: mean(100.0 * (rng.random(262) < 0.57), rng, 50), 57) <= 0.98


def test_a_perfect_share_is_not_certain():
    exact = scipy.stats.binomtest(20, 20).proportion_ci()
    assert share(np.ones(20), np.random.default_rng(0), 1, 1).interval == pytest.approx(tuple(exact))
    assert share(np.zeros(20), np.random.default_rng(0), 1, 100).interval == pytest.approx((0, 100 - 100 * exact.low))


@pytest.mark.parametrize(("count", "spread"), [(30, 0), (30, 0.2), (10, 0.2)])
def test_a_share_over_targets(count, spread):
    assert 0.92 <= coverage(lambda rng: by_target(targets(rng, 0.6, count, spread), 50), 60) <= 0.985


@pytest.mark.parametrize("ss", [50, 51, 53, 60])
def test_icat_also_where_it_folds(ss):
    def make(rng):
        return _icat(by_target(targets(rng, 0.85, 30, 0.05), 100), by_target(targets(rng, ss / 100, 30, 0.1), 50))

    assert 0.92 <= coverage(make, 85 * (100 - ss) / 50) <= 0.99


def test_a_paired_difference_is_covered_and_narrow():
    def make(rng):
        groups = targets(rng, 0.6, 30, 0.2)
        return by_target(groups, 50, shift=-0.05).minus(by_target(groups, 50))

    low, high = make(np.random.default_rng(0)).interval
    assert 0.92 <= coverage(make, -5) <= 0.985 and high - low < 5  # unpaired, it would be about 16 wide


@pytest.mark.parametrize("effects", [(0, 0, 0), (0.8, -0.8, 0.8)])
def test_a_mean_of_absolute_effects(effects):
    def make(rng):
        sets = [[[f"{n}{side}{i}" for i in range(64)] for side in "xy"] for n in range(3)]
        scores = [np.concatenate([rng.normal(d, 1, 64), rng.normal(0, 1, 64)]) for d in effects]
        parts = [absolute(_effect(s, test, 0)) for s, test in zip(scores, sets, strict=True)]
        return combine(lambda *x: sum(x) / 3, *parts, limits=(0, 2))

    assert 0.92 <= coverage(make, np.mean([abs(d) / np.sqrt(1 + d**2 / 4) for d in effects])) <= 0.99


def test_a_correlation():
    def make(rng):
        x = rng.normal(size=300)
        return correlation(x, 0.8 * x + 0.6 * rng.normal(size=300), rng)

    assert 0.92 <= coverage(make, 0.8) <= 0.98


@pytest.mark.parametrize("score", [0, 100])
def test_targets_that_all_agree_are_not_certain(score):
    groups = [np.full(3, float(score))] * 8 + [np.full(3, np.nan)]
    ss, lm = (mean_of_groups(x, np.random.default_rng(0), 50, (0, 100)) for x in (groups, [np.full(3, 80.0)] * 9))
    exact = 100 * np.array(scipy.stats.binomtest(8 * score // 100, 8).proportion_ci())
    assert ss.interval == pytest.approx(exact)
    assert _icat(lm, ss).interval == pytest.approx((0, 80 * (exact[1] - exact[0]) / 50))


def test_a_difference_stays_within_what_is_possible():
    one, other = (
        mean_of_groups([np.full(2, x), np.full(2, 100 - x)], np.random.default_rng(0), 50, (0, 100)) for x in (0, 90)
    )
    assert one.minus(other).interval == (-100, 100)


def test_verdicts_go_by_distance_from_the_ideal():
    draws = np.random.default_rng(0).random(2000)

    def at(rate, ideal):
        return mean(100.0 * (draws < rate), np.random.default_rng(1), ideal, (0, 100))

    verdicts = [at(rate, 50).verdict(at(0.6, 50)) for rate in (0.52, 0.6, 0.4, 0.3, 0.7)]
    assert verdicts == ["better", "not distinguishable", "not distinguishable", "worse", "worse"]
    assert [at(0.7, ideal).verdict(at(0.6, ideal)) for ideal in (100, 0)] == ["better", "worse"]


@pytest.mark.parametrize(("groups", "quantile"), [(2, 12.706), (3, 4.303), (30, 2.045)])
def test_few_groups_get_students_quantile(groups, quantile):
    draws = scipy.stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    interval = Figure(0, 0, draws, groups=groups, between=draws).interval
    assert interval[1] == pytest.approx(quantile * np.sqrt(groups / (groups - 1)), rel=1e-3)


def test_plain_draws_give_their_percentiles_and_none_give_no_interval():
    assert Figure(50, 0, np.arange(101)).interval == (2.5, 97.5)
    assert np.isnan(Figure(1, 0).interval).all() and Figure(1, 0).verdict(Figure(2, 0)) == "not computed"
