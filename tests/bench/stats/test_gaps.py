"""How often a gate and a paired verdict on a gap are wrong, in seeded simulations where the truth is known."""

from statistics import NormalDist

import numpy as np
import pytest
import scipy
from decisions import decision_on

from minbert.bench.stats import Figure
from minbert.bench.stats.gaps import Gap, chance_by_pairs, chance_of_gap, gap_interval
from minbert.bench.stats.rates import Resampler
from minbert.bench.stats.seeds import change

GROUPS = 2, 5, 30
LIMIT = 0.1


def counted(hits, rows):
    return Figure(hits / rows, 0, [hits / rows], (0, 1), trials=rows)


def unequal_sizes(groups, rng, largest=2000):
    return np.exp(rng.uniform(np.log(10), np.log(largest), groups)).astype(int)


def true_rates(shape, groups, base, gap):
    """One group stands out, half of them do, or they are spread evenly."""
    places = np.arange(groups)
    return base + gap * {"one": places == 0, "half": places % 2 == 0, "even": places / (groups - 1)}[shape]


def test_for_two_equal_groups_the_shuffle_is_fishers_exact_test():
    exact = scipy.stats.fisher_exact([[8, 32], [16, 24]]).pvalue
    assert chance_of_gap([counted(8, 40), counted(16, 40)], np.random.default_rng(0)) == pytest.approx(exact, abs=0.01)


def test_two_groups_have_newcombes_published_interval():
    assert gap_interval(np.array([56 / 70, 48 / 80]), np.array([70, 80])) == pytest.approx((0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize("shape", ["one", "half", "even"])
@pytest.mark.parametrize("base", [0, 0.03, 0.45])
def test_a_gate_seldom_passes_or_fails_wrongly(groups, shape, base):
    """The true gap is right at the limit, where either mistake is likeliest."""
    rng, rates, intervals = np.random.default_rng(groups), true_rates(shape, groups, base, LIMIT), []
    for _ in range(600):
        rows = unequal_sizes(groups, rng)
        intervals.append(gap_interval(rng.binomial(rows, rates) / rows, rows))
    low, high = np.transpose(intervals)
    assert np.mean(high < LIMIT) <= 0.05 and np.mean(low > LIMIT) <= 0.05


@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize("base", [0.01, 0.2, 0.5])
def test_a_fair_model_seldom_fails_even_a_tight_gate(groups, base):
    rng = np.random.default_rng(groups)
    sizes = [unequal_sizes(groups, rng) for _ in range(600)]
    assert np.mean([gap_interval(rng.binomial(rows, base) / rows, rows)[0] > 0.01 for rows in sizes]) <= 0.05


@pytest.mark.parametrize("groups", GROUPS)
def test_with_enough_rows_a_gate_decides(groups):
    rng, rows = np.random.default_rng(0), np.full(groups, 2000)
    fair, unfair = (rng.binomial(rows, true_rates("one", groups, 0.2, gap)) / rows for gap in (0, 0.2))
    assert gap_interval(fair, rows)[1] < LIMIT < gap_interval(unfair, rows)[0]


def paired_gaps(before, after, sizes, rng, copies=1):
    """Two models' gaps on the same rows. A row that is hard for one tends to be hard for the other."""
    codes = np.repeat(np.arange(len(sizes)), sizes)
    hardness, rows = rng.normal(size=len(codes)), np.tile(np.arange(len(codes)), copies)
    resampler, gaps = Resampler(len(rows), rng, list(map(str, rows)) if copies > 1 else ()), []
    for rates in before, after:
        cuts = np.array([NormalDist().inv_cdf(rate) for rate in rates])
        wrong = (0.9 * hardness + 0.436 * rng.normal(size=len(codes)) < cuts[codes])[rows]
        members = {str(code): np.flatnonzero(codes[rows] == code) for code in range(len(sizes))}
        gaps.append(Gap.of({name: resampler.rate(own, wrong, 0, "") for name, own in members.items()}))
    return gaps


@pytest.fixture
def few_draws(monkeypatch):
    monkeypatch.setattr("minbert.bench.stats.resampling._SAMPLES", 100)
    monkeypatch.setattr("minbert.bench.stats.rates._BLOCKS", 200)


@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize(
    ("shape", "gap", "old_base", "new_base"),
    [("one", 0, 0.3, 0.03), ("one", 0, 0.02, 0.5), ("one", 0.2, 0.4, 0.02), ("even", 0.3, 0.1, 0.1)],
)
def test_a_gap_that_stays_is_seldom_said_to_move(few_draws, groups, shape, gap, old_base, new_base):
    rng, said = np.random.default_rng(groups), []
    rates = [true_rates(shape, groups, base, gap) for base in (old_base, new_base)]
    for _ in range(200 if groups == 2 else 60):
        before, after = paired_gaps(*rates, unequal_sizes(groups, rng, 500), rng)
        said.append(after.verdict(before))
    assert said.count("better") <= 0.05 * len(said) and said.count("worse") <= 0.05 * len(said)


@pytest.mark.parametrize("groups", GROUPS)
def test_a_gap_that_closes_is_seen_to(few_draws, groups):
    rng, rates = np.random.default_rng(0), [true_rates("one", groups, 0.1, gap) for gap in (0.3, 0)]
    pairs = [paired_gaps(*rates, np.full(groups, 300), rng) for _ in range(10)]
    assert sum(after.verdict(before) == "better" and before.verdict(after) == "worse" for before, after in pairs) >= 9


def test_repeated_rows_add_no_certainty(few_draws):
    rates, widths = [true_rates("one", 3, 0.2, gap) for gap in (0.2, 0)], []
    for copies in 1, 5:
        before, after = paired_gaps(*rates, [100, 60, 40], np.random.default_rng(0), copies)
        widths.append([np.ptp(before.interval), np.ptp(after.minus(before).interval)])
    assert widths[1] == pytest.approx(widths[0], rel=0.15)


def test_a_comparison_over_seeds_is_as_sound(few_draws):
    before, after = paired_gaps([0.4] * 10, [0.02] * 10, [100] * 10, np.random.default_rng(0))
    assert after.value < before.value - 0.08 and change([after, after], [before, before]).significance.p > 0.05


def test_a_fix_that_only_moves_the_overall_rate_seldom_passes(few_draws):
    """It has four gaps, and so four chances."""
    rng, rates = np.random.default_rng(0), [true_rates("one", 2, base, 0.2) for base in (0.3, 0.1)]
    decisions = [decision_on([paired_gaps(*rates, [150, 80], rng) for _ in range(4)]) for _ in range(150)]
    assert np.mean([decision.state == "use" for decision in decisions]) <= 0.05


def test_groups_that_share_rows_are_seldom_said_to_differ():
    """Three groups are the very same rows, which would fool a shuffle."""
    hits = np.random.default_rng(0).binomial(200, 0.3, (400, 2))
    chances = [chance_by_pairs([counted(first, 200)] * 3 + [counted(second, 200)]) for first, second in hits]
    assert np.mean(np.array(chances) <= 0.05) <= 0.05
    assert chance_by_pairs([counted(40, 200)] * 3 + [counted(90, 200)]) < 0.001
