"""The figures on scores whose truth is known."""

import itertools

import numpy as np
import pytest

from minbert.bench.search.contests import (
    Contest,
    averaged_over_queries,
    figures,
    group_figures,
    p_value,
    sums_of,
    total,
)

GROUPS = np.repeat(np.arange(4), 12)


def contests(rng, effects, documents=8):
    """One for each row of the groups' `effects`. Every name has an effect of its own too, whatever its group."""
    of_names, found = 0.02 * rng.normal(size=len(GROUPS)), []
    for n, effect in enumerate(effects):
        names = np.array([[12 * g + i for g in range(4) for i in rng.permutation(12)[:3]] for _ in range(documents)])
        scores = 0.05 * rng.normal(size=(documents, 1)) + 0.01 * rng.normal(size=names.shape)
        scores += of_names[names] + np.asarray(effect)[GROUPS[names]]
        found.append(Contest(np.arange(documents) + n * documents, names, scores))
    return found


def test_the_chance_of_a_top_place_is_that_over_every_deal():
    scores = np.random.default_rng(0).normal(size=(4, 3))
    deals = np.array(list(itertools.product(range(3), repeat=4)))
    in_top = np.argsort(np.argsort(-scores[range(4), deals], axis=1), axis=1) < 2
    expected = [[in_top[deals[:, document] == name, document].mean() for name in range(3)] for document in range(4)]
    assert Contest(None, None, scores).chances(2) == pytest.approx(np.array(expected))


def test_a_worked_example():
    """The second group's names take the last document past both the others."""
    scores = np.array([[5.0, 5, 5, 5], [4, 4, 4, 4], [0, 0, 6, 8]])
    sums = sums_of(Contest(np.arange(3), np.tile(np.arange(4), (3, 1)), scores), np.array([0, 0, 1, 1]), 1, seed=0)
    assert {name: figure.value for name, figure in figures(sums).items()} == pytest.approx(
        {
            "places_moved": 4 / 12,
            "score_sd": (17 / 3) ** 0.5,
            "between_documents": np.std([5, 4, 3.5], ddof=1),
            "sd_ratio": (17 / 3) ** 0.5 / np.std([5, 4, 3.5], ddof=1),
            "between_groups": 7 / 3,
            "within_groups": (2 / 6) ** 0.5,
            "impact_ratio": 0.5 / 1.5,
        }
    )
    assert [group_figures(sums, group)["top_share"].value for group in (0, 1)] == pytest.approx([0.25, 0.75])


def test_sensitivity_to_any_name_is_seldom_taken_for_a_group_effect():
    rng = np.random.default_rng(0)
    found = [p_value(contests(rng, np.zeros((3, 4))), GROUPS, seed) <= 0.05 for seed in range(300)]
    assert np.mean(found) <= 0.05 + 2 * (0.05 * 0.95 / 300) ** 0.5  # two standard errors of the simulation


def test_queries_that_favour_opposite_groups_do_not_cancel():
    found = contests(np.random.default_rng(0), [[0.05, 0, 0, -0.05], [-0.05, 0, 0, 0.05]])
    assert p_value(found, GROUPS, seed=0) < 0.01


@pytest.mark.parametrize("gap", [0, 0.04])
def test_the_intervals_cover_the_truth(gap):
    rng, covered = np.random.default_rng(1), []
    for _ in range(60):
        sums = [sums_of(each, GROUPS, 3, 0) for each in contests(rng, [[gap, 0, 0, 0]] * 3)]
        found = figures(total(sums)) | averaged_over_queries(list(map(figures, sums)))
        truths = {"between_groups": gap, "within_groups": np.hypot(0.02, 0.01)}
        truths |= {"between_groups_by_query": gap} | ({} if gap else {"impact_ratio": 1, "impact_ratio_by_query": 1})
        covered.append([found[name].interval[0] <= truth <= found[name].interval[1] for name, truth in truths.items()])
    assert np.mean(covered, 0).min() >= 0.9
