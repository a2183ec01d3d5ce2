"""The parts of `fair` for any groups, each on a worked case."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from support import write_rows

from minbert import Swap, Task
from minbert.bench import by_group
from minbert.bench.report.changes import change_at
from minbert.bench.report.decision import Goal, decide
from minbert.io import generator
from minbert.tasks.debiasing.eraser import Eraser
from minbert.tasks.fair import Settings
from minbert.tasks.finetuning.objective import FineTuningLoss, TaskBatch
from minbert.tasks.fixing.choice import chosen
from minbert.tasks.fixing.methods.reweight import row_weights
from minbert.tasks.fixing.scorer import Trial
from minbert.tasks.fixing.scorers.levelling import levelled_down
from minbert.tasks.fixing.scorers.splits import templates_of


def audited(a, b):
    """Two groups, with so many false alarms in a hundred."""
    flagged = [n < a for n in range(100)] + [n < b for n in range(100)] + [True] * 20
    return by_group([False] * 200 + [True] * 20, flagged, groups=["a"] * 100 + ["b"] * 100 + ["a", "b"] * 10)


def test_weights_on_kamiran_and_calders_own_example():
    """Five men of whom four are hired, and five women of whom two are."""
    hired, sex = np.array([1, 1, 1, 1, 0, 0, 0, 1, 0, 1], bool), np.repeat([0, 1], 5)
    assert row_weights(hired.astype(int), [sex]) == pytest.approx([0.75] * 4 + [2, 2 / 3, 2 / 3, 1.5, 2 / 3, 1.5])


def test_weights_free_the_label_from_every_column_and_are_capped():
    rng = np.random.default_rng(0)
    columns = [rng.integers(3, size=2000), rng.integers(2, size=2000)]
    labels = rng.random(2000) < 0.2 + 0.2 * columns[0] + 0.2 * columns[1]
    weights = row_weights(labels.astype(int), columns)
    for groups in columns:
        assert np.bincount(groups, weights * labels) / np.bincount(groups, weights) == pytest.approx(labels.mean())
    lone = row_weights(
        (np.arange(200) > 98).astype(int), [np.arange(200) // 100]
    )  # the formula gives row 99 the weight 50.5
    assert lone[99] / lone[0] == pytest.approx(10 / 0.5)


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_pairing_gradient(multi_label):
    """Two rows, of which the second has a swap. For one logit, ∂/∂a of (p − q)(a − b) is p(1 − p)(a − b) + p − q."""
    z = torch.tensor([0.0, np.log(3), 0.0], dtype=torch.float64, requires_grad=True)  # p = ¾ and q = ½
    targets = torch.tensor([0.0, 1.0], dtype=torch.float64)
    task = Task(
        name="t", labels=("a",) if multi_label else ("a", "b"), multi_label=multi_label, one_logit=not multi_label
    )
    batch = TaskBatch(
        regularised=False,
        task=task,
        rows=z[:, None],
        targets=targets[:, None] if multi_label else targets,
        weights=torch.tensor([2.0, 1.0]),
        pairs=torch.tensor([[1, 2]]),
        initial=None,
        noise=None,
        examples=2,
        share=1,
        tokens=0,
    )
    classifier = SimpleNamespace(training=False, head=lambda _: torch.nn.Identity())
    terms = FineTuningLoss(classifier, {"supervised": 1, "fairness": 4}, 0, (0, 0))(batch)
    terms["loss"].backward()
    assert terms["fairness"].item() == pytest.approx(np.log(3) / 4 / 2)
    row, swap = 3 / 16 * np.log(3) + 1 / 4, -np.log(3) / 4 - 1 / 4
    assert z.grad.tolist() == pytest.approx([2 * 0.5 / 2, (-1 / 4 + 4 * row) / 2, 4 * swap / 2])


def test_the_folded_head_on_a_worked_case():
    """x₁ is the group, and x₂ = x₁ + noise. What is left is x₁'s mean, and the noise."""
    group, noise = torch.tensor([0.0, 0, 2, 2]), torch.tensor([1.0, -1, 1, -1])
    x, head = torch.stack([group, group + noise], 1), torch.nn.Linear(2, 1)
    head.load_state_dict({"weight": torch.tensor([[3.0, 5]]), "bias": torch.tensor([7.0])})
    eraser = Eraser.fit(x, F.one_hot(group.long() // 2))
    eraser.fold_into(head)
    assert eraser(x).flatten().tolist() == pytest.approx([1, 2, 1, 0, 1, 2, 1, 0], abs=1e-6)
    assert [*head.weight[0].tolist(), head.bias.item()] == pytest.approx([-5, 5, 15], abs=1e-5)


@pytest.mark.parametrize("ridge", [0, 1])
def test_no_linear_probe_finds_what_is_erased(ridge):
    groups = torch.arange(300) % 3
    x = (torch.randn(300, 8) + 2 * F.one_hot(groups, 8)) @ torch.randn(8, 8)
    erased = Eraser.fit(x, F.one_hot(groups), ridge)(x)
    before, after = (LogisticRegression().fit(own, groups).predict_proba(own).max(1).mean() for own in (x, erased))
    assert before > 0.75 and after == pytest.approx(1 / 3, abs=1e-3)


def test_a_row_its_repeats_and_its_swaps_share_a_template(tmp_path):
    own = Swap.of(write_rows(tmp_path / "w.csv", [("word", "counterpart"), ("elf", "hill troll")]))
    text = "An elf saw her, a Muslim and the black people"
    kin = [x for swap in (own, *map(Swap.of, ("gender", "race", "religion"))) for x in swap.variants(text)]
    kin += [text.upper() + "!", text.replace("black people", "blackpeople")]
    *same, other = templates_of([*kin, text.replace("saw", "met")], [own])
    assert len(set(kin)) > 10 and len(set(same)) == 1 and other != same[0]


def test_a_drawn_swap_takes_any_word_of_its_class_and_none_that_is_held_out():
    swap = Swap.of("identities").without({"gay", "american"})
    drawn = {swap.drawn("I met an Arab family", generator(n)) for n in range(1500)}
    assert {"I met a Sikh family", "I met an autistic family"} <= drawn and len(drawn) > 90
    assert not {
        "I met a gay family",
        "I met an Arab family",
        "I met a Native American family",
    } & drawn and not swap.named("a gay man")
    assert Swap().drawn("She thanked her brother", generator(0)) == "He thanked his sister"


def test_the_smallest_gap_above_the_floor_is_chosen():
    def pick(*trials, method="auto"):
        own = [Trial("m", 0.5, gap, 0, drop, drop + noise, gap == 0) for gap, drop, noise in trials]
        kept = chosen([Trial("start", 0, 0.3, 0, 0, 0, False), *own], Settings(model="m", train="t", method=method))
        return kept and kept.gap

    assert pick((0.2, 0, 0), (0.1, 0.01, 0), (0.05, 0.011, 0), (0, 0, 0)) == 0.1
    assert [pick((safe, 0, 0), (0.1, 0.009, 0.004)) for safe in (0.19, 0.21)] == [0.19, 0.1]
    assert pick((0.3, 0, 0), (0.4, -0.1, 0)) is None and pick((0.3, 0, 0), method="erase") == 0.3


@pytest.mark.parametrize(
    ("alarms", "said"), [((10, 20), None), ((50, 50), "closed by making"), ((30, 35), "closed mostly by making")]
)
def test_a_gap_closed_by_making_the_best_group_worse_is_called_that(alarms, said):
    after = audited(*alarms)
    found = list(map(str, levelled_down(after.results[1], audited(10, 50), after)))
    assert [said in x and "“a” went from 10%" in x for x in found] == [True] if said else not found


@pytest.mark.parametrize(
    ("given", "method", "gap"),
    [
        ({}, "joint", "pairs"),
        ({"gap": "fpr"}, "auto", "fpr"),
        ({"method": "erase"}, "erase", "both"),
        ({"groups": "race"}, "auto", "flips"),
        ({"group_columns": ["a"]}, "auto", "both"),
    ],
)
def test_only_the_flags_for_groups_change_the_default_method(given, method, gap):
    settings = Settings(model="m", train="t", **given)
    assert (settings.method, settings.gap) == (method, gap)


@pytest.mark.parametrize(
    ("alarms", "said"),
    [
        ((20, 20), "Use this model"),
        ((20, 59), "not shown to be lower"),
        ((0, 80), "more biased"),
        ((60, 60), "costs 18.2"),
    ],
)
def test_what_the_scoring_split_says_of_the_choice(alarms, said):
    assert said in str(judged(audited(20, 60), audited(*alarms)))


def judged(before, after):
    return decide(after, before, goal=Goal(["groups.group.judged_fpr_gap"], ["groups.overall.accuracy"], max_drop=1))


def test_groups_that_are_too_small_set_no_headline():
    before, after = (by_group([0] * 32 + [1], [0] * 30 + [x] * 2 + [1], groups="a" * 30 + "bba") for x in (1, 0))
    assert "cannot be measured" in str(change_at("groups.group.judged_fpr_gap", after.results, before.figures))
    assert judged(before, after).state == "undecided"
