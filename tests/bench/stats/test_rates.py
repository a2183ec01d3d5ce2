"""Rates, gaps and AUCs: their values on worked cases, and how often their intervals and verdicts are wrong."""

import numpy as np
import pytest
import scipy

from minbert.bench.stats import share
from minbert.bench.stats.gaps import gap_interval
from minbert.bench.stats.rates import Resampler


def rate(hits, rows, seed=0):
    return Resampler(rows, np.random.default_rng(seed)).rate(np.arange(rows), np.arange(rows) < hits, 0, "")


@pytest.mark.parametrize(("hits", "rows"), [(0, 42), (3, 17), (50, 50), (700, 3000)])
def test_a_rates_interval_is_wilsons(hits, rows):
    assert rate(hits, rows).interval == pytest.approx(scipy.stats.binomtest(hits, rows).proportion_ci(method="wilson"))


def test_blocks_of_rows_vary_as_rows_do():
    assert rate(6000, 20_000).draws.std() == pytest.approx((0.3 * 0.7 / 20_000) ** 0.5, rel=0.1)


def test_rows_of_one_template_count_as_one():
    templates, holds = [str(n // 50) for n in range(1000)], np.arange(1000) < 500
    low, high = Resampler(1000, np.random.default_rng(0), templates).rate(np.arange(1000), holds, 0, "").interval
    assert low < 0.32 and high > 0.68  # as for 20 rows, where 1,000 would give 0.47 to 0.53


def test_rows_of_a_template_count_for_less_as_they_agree_more():
    rng, effects = np.random.default_rng(0), []
    resampler = Resampler(4000, rng, [str(n // 10) for n in range(4000)])
    for copied in 0, 0.5, 1:  # two rows of a template then correlate by its square
        holds = np.where(rng.random(4000) < copied, (rng.random(400) < 0.3).repeat(10), rng.random(4000) < 0.3)
        effects.append(resampler.rate(np.arange(4000), holds, 0, "").design_effect)
    assert effects == pytest.approx([1, 1 + 9 / 4, 10], rel=0.15)


@pytest.mark.parametrize("rates", [[0.2, 0.2], [0.2] * 20, [0.1, 0.3], [0.1, 0.1, 0.2, 0.3, 0.3]])
def test_a_gaps_interval_covers_the_true_gap(rates):
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        sizes = rng.integers(20, 300, len(rates))
        low, high = gap_interval(rng.binomial(sizes, rates) / sizes, sizes)
        covered.append(low <= np.ptp(rates) <= high)
    assert np.mean(covered) > 0.93


@pytest.mark.parametrize("positives", [8, 60])
def test_an_aucs_interval_covers_the_true_auc(positives):
    rng, truth, covered = np.random.default_rng(0), np.arange(200) < positives, []
    resampler = Resampler(200, rng)
    for _ in range(300):
        order = np.argsort(scores := rng.normal(1.2 * truth))
        low, high = resampler.auc(scores, order[truth[order]], order[~truth[order]]).interval
        covered.append(low <= scipy.stats.norm.cdf(1.2 / 2**0.5) <= high)
    assert np.mean(covered) > 0.91


@pytest.mark.parametrize(("mended", "verdict"), [(4, "not distinguishable"), (5, "not distinguishable"), (6, "better")])
def test_a_few_items_that_move_one_way_are_noise(mended, verdict):
    before, after = (share(np.arange(300) >= n, np.random.default_rng(0), 1) for n in (mended, 0))
    assert after.verdict(before) == verdict and (scipy.stats.binomtest(0, mended).pvalue < 0.05) == (
        verdict == "better"
    )
