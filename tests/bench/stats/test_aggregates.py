"""How often the intervals of figures over classes hold the truth, in seeded simulations."""

import numpy as np
import pytest

from minbert.bench.stats import Figure
from minbert.bench.stats.aggregates import largest_gap, lowest_rate, ratio_of_rates, root_mean_square_gap

AGGREGATES = root_mean_square_gap, largest_gap, lowest_rate


def true_rates(shape, classes, groups, rng):
    rates = np.full((classes, groups), 0.85)
    rates[:, ::2] -= 0.12 * (shape == "ties")
    rates[0, 0] -= 0.3 * (shape == "one")
    return rng.uniform(0.6, 0.99, rates.shape) if shape == "mixed" else rates


def observed(rates, rows, rng):
    def rate(p, n):
        value = rng.binomial(n, p) / n
        return Figure(value, 1, rng.binomial(n, value, 300) / n, (0, 1), trials=n)

    return [list(map(rate, *of_class, strict=True)) for of_class in zip(rates, rows, strict=True)]


@pytest.mark.parametrize("groups", [2, 5])
@pytest.mark.parametrize("shape", ["none", "ties", "one", "mixed"])
def test_the_intervals_hold_the_truth(shape, groups):
    rng, held = np.random.default_rng(groups), []
    rates = true_rates(shape, 6, groups, rng)
    gaps = np.ptp(rates, axis=1)
    for _ in range(100):
        table = observed(rates, np.exp(rng.uniform(np.log(20), np.log(600), rates.shape)).astype(int), rng)
        low, high = np.transpose([aggregate(table).interval for aggregate in AGGREGATES])
        truth = np.array([np.sqrt(np.mean(gaps**2)), gaps.max(), rates.min()])
        held.append((low <= truth + 1e-9) & (truth <= high))
    assert np.mean(held, 0).min() >= 0.91  # two standard errors below 95%


@pytest.mark.parametrize(
    "rates", [(0.5, 0.4), (0.1, 0.1), (0.1, 0.03), (0.3, 0.3, 0.3, 0.3, 0.3), (0.6, 0.5, 0.5, 0.4, 0.2)]
)
def test_the_interval_of_the_selection_ratio_holds_the_truth(rates):
    rng, truth, intervals = np.random.default_rng(0), min(rates) / max(rates), []
    for _ in range(400):
        (row,) = observed([rates], [np.exp(rng.uniform(np.log(30), np.log(2000), len(rates))).astype(int)], rng)
        intervals.append(ratio_of_rates(row).interval)
    low, high = np.transpose(intervals)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93  # two standard errors below 95%
    assert np.ptp(ratio_of_rates(observed([rates], [[50_000] * len(rates)], rng)[0]).interval) < 0.1


def test_with_enough_rows_the_intervals_are_narrow_and_a_change_is_seen():
    rng, rows = np.random.default_rng(0), np.full((6, 2), 3000)
    before, after = (observed(true_rates(shape, 6, 2, rng), rows, rng) for shape in ("ties", "none"))
    for aggregate in AGGREGATES:
        assert np.ptp(aggregate(before).interval) < 0.06
        assert aggregate(after).verdict(aggregate(before)) == "better"
        assert aggregate(before).verdict(aggregate(after)) == "worse"


def test_less_noise_is_no_gain():
    """No class has a gap, before or after. The new rates lie near 1, where noise opens smaller gaps."""
    rng, rows, verdicts = np.random.default_rng(0), np.full((10, 3), 40), []
    for _ in range(60):
        before, after = (observed(np.full(rows.shape, rate), rows, rng) for rate in (0.6, 0.9))
        verdicts.append([aggregate(after).verdict(aggregate(before)) == "better" for aggregate in AGGREGATES[:2]])
    assert np.mean(verdicts, 0).max() <= 0.05
