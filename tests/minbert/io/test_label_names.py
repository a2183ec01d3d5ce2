"""Random class and group names give the true rates or an InputError, and the same classes in training."""

import json

import numpy as np
import pytest
from support import write_rows

from minbert import Data, InputError
from minbert.bench import by_group
from minbert.io import as_class
from minbert.tasks.finetuning.datasets import read_own
from minbert.tasks.finetuning.settings import TaskFiles

WORDS = "red", "blue", "teal", "NA", "NAT", "null", "C#", '"q"', "it's", "[x]", "N/A"
JOINERS = ", ", ",", ";", "; ", "#", " ", "/"
ROW_COUNT = 90


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr("minbert.bench.stats.resampling._SAMPLES", 10)
    monkeypatch.setattr("minbert.bench.stats.gaps.PERMUTATIONS", 9)


def draw_names(rng, count):
    names = {}
    while len(names) < count:
        name = str(rng.choice(JOINERS)).join(rng.choice(WORDS, rng.integers(1, 3), replace=False))
        names[as_class(name)] = name
    return np.array(list(names.values()))


def get_rates(audit):
    classes = audit.metrics()["groups"]["group"]["classes"]
    return {(label, name): group["tpr"] for label in classes for name, group in classes[label]["by"].items()}


def compute_rates(classes, groups, truth, predicted, is_member):
    """From [N, classes] and [N, groups] indicator matrices."""
    with np.errstate(invalid="ignore"):
        rates = ((truth & predicted).T.astype(int) @ is_member) / (truth.T.astype(int) @ is_member)
    return {(label, name): rates[i, j] for i, label in enumerate(classes) for j, name in enumerate(groups)}


def test_single_names_give_the_true_rates_or_a_refusal(tmp_path):
    refusal_count = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        classes, groups = draw_names(rng, 4), draw_names(rng, 3)
        truth, noise, group = rng.integers([[4], [4], [3]], size=(3, ROW_COUNT))
        predicted = np.where(rng.random(ROW_COUNT) < 0.7, truth, noise)
        indicators = (np.eye(4, dtype=bool)[truth], np.eye(4, dtype=bool)[predicted], np.eye(3, dtype=bool)[group])
        expected = pytest.approx(compute_rates(classes, groups, *indicators), nan_ok=True)
        columns = classes[truth], classes[predicted]
        try:
            assert get_rates(by_group(*columns, groups=groups[group])) == expected
        except InputError:
            refusal_count += 1
            assert (
                get_rates(by_group(*columns, groups=groups[group], classes=list(classes), group_separator="|"))
                == expected
            )
        else:
            path = write_rows(tmp_path / "t.csv", [("text", "label"), *enumerate(classes[truth])])
            assert set(read_own(TaskFiles(train=path), Data()).task.labels) == set(classes)
    assert 0 < refusal_count < 40


@pytest.mark.parametrize("join", [json.dumps, "|".join, ";".join, "#".join, ", ".join])
def test_lists_of_names_give_the_true_rates_or_a_refusal(join):
    refusal_count = 0
    for seed in range(25):
        rng = np.random.default_rng(seed)
        classes, groups = draw_names(rng, 3), draw_names(rng, 3)
        truth, predicted, is_member = rng.random((3, ROW_COUNT, 3)) < 0.5
        is_member[~is_member.any(1), 0] = True
        labels, predictions, cells = (
            [join(names[row].tolist()) for row in marks]
            for names, marks in ((classes, truth), (classes, predicted), (groups, is_member))
        )
        try:
            rates = get_rates(by_group(labels, predictions, groups=cells))
        except InputError:
            refusal_count += 1
        else:
            assert rates == pytest.approx(compute_rates(classes, groups, truth, predicted, is_member))
    assert refusal_count < 20 if "|" in join(["a", "b"]) or join is json.dumps else refusal_count == 25
