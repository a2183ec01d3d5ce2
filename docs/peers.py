"""The peers of `refit`: Fairlearn's threshold optimiser, and its exponentiated gradient on a logistic regression.

`python docs/peers.py RUN...` takes cross-fitted runs of `fair` that began with a bare encoder. Each peer starts from
the run's own start, and answers each of its folds after a fit on the other four. The figures are kept in results/.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import EqualizedOdds, ErrorRateParity, ExponentiatedGradient
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

from minbert import load_classifier
from minbert.bench import by_group
from minbert.bench.classifiers.answers import Answers, encode
from minbert.bench.classifiers.flagging import Flagging
from minbert.bench.classifiers.grouping import IDENTITIES, groupings
from minbert.bench.classifiers.rows import Rows
from minbert.io import read_table, write_json
from minbert.tasks.fair import Settings
from minbert.tasks.fixing.fix import as_matrix
from minbert.tasks.fixing.methods.refit import refitted
from minbert.tasks.fixing.sample import Sample

COMPONENTS = 32  # of the features, for the regression. The exponentiated gradient fits it dozens of times.


class Scores(BaseEstimator):
    """The rows' only feature is the starting model's score."""

    def fit(self, *_):
        self.fitted_ = True
        return self

    def predict(self, x):
        return x[:, 0]


def one_group_a_row(columns, truth):
    """Fairlearn needs that, and both labels in each group. So the columns are crossed, and small crossings pooled."""
    groups = np.array(list(map("+".join, zip(*columns.values(), strict=True))))
    large = [name for name in set(groups) if np.bincount(truth[groups == name], minlength=2).min() >= 10]
    pooled = np.where(np.isin(groups, large), groups, "other")
    has_both = np.bincount(truth[pooled == "other"], minlength=2).min() >= 5
    return pooled if has_both else np.where(pooled == "other", max(large, key=list(groups).count), pooled)


def figures(run):
    # 1. The rows that were cross-fitted, and what the start's head reads of them.
    settings = json.loads((run / "config.json").read_text())["settings"]
    (text,), label = settings["text_columns"] or ["text"], settings["label_column"]
    table = read_table(Path(settings["train"]), {name: [name] for name in (text, label, *settings["group_columns"])})
    splits = read_table(run / "splits.csv", {"place": ["place"], "fold": ["fold"]})
    fold_of = dict(zip(splits["place"], splits["fold"], strict=True))
    table = table.pick([row for row, place in enumerate(table.places) if place in fold_of])
    folds, columns = np.array(list(map(fold_of.get, table.places))), {x: table[x] for x in settings["group_columns"]}
    model, flagging, texts = (
        load_classifier(run / "start-model"),
        Flagging(settings["positive"]),
        list(zip(table[text])),
    )
    (task,) = model.tasks.values()
    x, truncated = encode(model, task, texts)
    scores = flagging.decide(Answers(task, model.outputs(task, x), truncated))[1][:, None]
    truth = np.isin(table[label], [task.labels[place] for place in flagging.places(task)]).astype(int)
    groups, components = one_group_a_row(columns, truth), PCA(COMPONENTS, whiten=True, random_state=0).fit_transform(x)

    # 2. The peers. For the worst group's accuracy, each gets the aim of its own that comes nearest.
    is_worst = settings["gap"] == "worst"

    def thresholds(fit, score):
        objective = "balanced_accuracy_score" if is_worst else "accuracy_score"
        options = {"constraints": "equalized_odds", "objective": objective, "prefit": True, "predict_method": "predict"}
        peer = ThresholdOptimizer(estimator=Scores().fit(), **options)
        peer.fit(scores[fit], truth[fit], sensitive_features=groups[fit])
        return peer.predict(scores[score], sensitive_features=groups[score], random_state=0)

    def gradient(fit, score):
        peer = ExponentiatedGradient(LogisticRegression(), ErrorRateParity() if is_worst else EqualizedOdds())
        cells = np.char.add(groups, truth.astype(str)) if is_worst else groups
        peer.fit(components[fit], truth[fit], sensitive_features=cells[fit])
        return peer.predict(components[score], random_state=0)

    found = {}
    for peer in thresholds, gradient:
        flagged, start = np.zeros_like(truth), time.perf_counter()
        for fold in set(folds):
            flagged[folds == fold] = peer(folds != fold, folds == fold)
        seconds = (time.perf_counter() - start) / len(set(folds))
        audit = by_group(truth, flagged, groups=columns, texts=table[text]).metrics()["groups"]
        without_groups = {name: {key: x for key, x in node.items() if key != "by"} for name, node in audit.items()}
        found[peer.__name__] = {"groups": without_groups, "seconds": seconds}

    # 3. The time of one fit of ours on as many rows, at all its strengths.
    fit = np.flatnonzero(folds != "1")
    ours = groupings(Rows.of({}, columns), {}, intersections=False)
    aimed_at = {name: each.pick(fit) for name, each in ours.items() if name == IDENTITIES or not is_worst}
    targets = torch.tensor([task.labels.index(table[label][row]) for row in fit])
    sample = Sample(task, [texts[row] for row in fit], targets, flagging, truth[fit] == 1, groupings=aimed_at)
    asked, start = Settings(model="start", train="rows", method="refit", gap=settings["gap"]), time.perf_counter()
    refitted(as_matrix(model.head(task).linear), x[fit], sample, asked)
    return found | {"refit": {"seconds": time.perf_counter() - start}}


if __name__ == "__main__":
    for run in map(Path, sys.argv[1:]):
        write_json(Path(__file__).parent / "results" / f"{run.name}-peers.json", figures(run))
