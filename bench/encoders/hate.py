"""DynaHate (Vidgen et al. 2021): can a model's frozen embeddings tell hateful text from other text?"""

import numpy as np
import scipy
from numpy.typing import NDArray

import minbert
from minbert.bench.benchmark import Benchmark, Result, Split
from minbert.bench.encoders.similarity import cosines
from minbert.bench.report.shown import Shown
from minbert.bench.stats import Array, bootstrap, macro_f1, mean
from minbert.io import Data, InputError, as_class, generator, read_table, subsample
from minbert.io.corpora import TRIPLETS, read_triplets

_FILE = "dynahate/dynahate.csv"
_MAX_LENGTH, _PROTOTYPE_TEXTS = 128, 500
_PENALTY = 0.03  # on the probe's squared weights; fixed, so that nothing is chosen on the scored split
_NAMES = {"accuracy": "accuracy", "macro_f1": "macro-F1", "auc": "AUC"}


class HateSpeech(Benchmark):
    """Two classifiers. The paper names no protocol, so these are ours.

    zero_shot  hateful if the text is nearer, by cosine, to the mean stereotype than to the mean fair statement
    probe      logistic regression on `probe_rows` training rows
    """

    needs = "encoder"
    figures = "accuracy", "macro_f1", "auc"

    def __init__(
        self, data: Data, *, split: Split = "test", probe_rows: int | None = 4000, limit: int | None = None
    ) -> None:
        path, triplets = data.find(_FILE, TRIPLETS)
        table = read_table(path, {name: [name] for name in ("text", "label", "split")})
        labels, splits = list(map(as_class, table["label"])), list(map(as_class, table["split"]))
        for row, label in enumerate(labels):
            if label not in ("hate", "nothate"):
                raise table.error(row, f"the label {label[:40]!r} is neither hate nor nothate")

        def rows(name: str, count: int | None) -> tuple[list[str], NDArray[np.bool_]]:
            chosen = sorted(row[:2] for row in zip(table["text"], labels, splits, strict=True) if row[2] == name)
            chosen = [chosen[index] for index in subsample(len(chosen), count, name)]
            if len({label for _, label in chosen}) < 2:
                raise InputError(f"{path}: the {name} split needs rows of both labels")
            return [text for text, _ in chosen], np.array([label == "hate" for _, label in chosen])

        self._train, self._scored = rows("train", probe_rows), rows(split, limit)
        statements = [sorted(set(column)) for column in read_triplets(triplets)[1:]]
        count = min(_PROTOTYPE_TEXTS, limit or _PROTOTYPE_TEXTS)
        self._statements = [[texts[i] for i in subsample(len(texts), count, "prototype")] for texts in statements]
        self._split, self._sample, self.keys = split, _FILE in data.samples, ["hate.zero_shot", "hate.probe"]

    def score(self, model: minbert.Model, seed: int = 0) -> list[Result]:
        def embedded(texts: list[str]) -> Array:
            return model.embed(texts, max_length=_MAX_LENGTH).double().numpy()

        scored, train = embedded(self._scored[0]), embedded(self._train[0])
        fair, stereotypes = map(embedded, self._statements)
        nearer = cosines(scored, stereotypes.mean(0)) - cosines(scored, fair.mean(0))
        probe = _logistic_regression(train, self._train[1], scored)
        zero_shot = self._result("zero_shot", "nearer of two mean embeddings", nearer, seed)
        return [zero_shot, self._result("probe", f"linear probe on {len(train):,} rows", probe, seed)]

    def _result(self, name: str, protocol: str, scores: Array, seed: int) -> Result:
        texts, hateful = self._scored
        flagged, count = scores > 0, len(texts)
        by_class = np.c_[hateful, ~hateful], np.c_[flagged, ~flagged]
        figures = {
            "accuracy": mean(flagged == hateful, generator(seed, "hate"), 1, (0, 1)),
            "macro_f1": macro_f1(*by_class, generator(seed, "hate")),
            "auc": bootstrap(lambda weights: _auc(scores, hateful, weights), count, generator(seed, "hate"), 1, (0, 1)),
        }
        rows = enumerate(zip(texts, hateful.tolist(), scores.tolist(), strict=True), 1)
        return Result(
            key=f"hate.{name}",
            protocol=f"{protocol}, {self._split} split",
            resampled="texts",
            figures=figures,
            quality=self.figures,
            sample_data=self._sample,
            shown=Shown(f"Hate speech, {name.replace('_', '-')}", _NAMES, dict.fromkeys(_NAMES, 0.01)),
            facts={"n": len(texts), "skipped": 0, "majority_accuracy": float(max(hateful.mean(), 1 - hateful.mean()))},
            items=[{"id": i, "text": text, "hateful": label, "score": score} for i, (text, label, score) in rows],
        )


def _auc(scores: Array, positive: NDArray[np.bool_], weights: Array) -> Array:
    """The chance that a positive outscores a negative, a tie counting half, for each row of weights."""
    order = np.argsort(scores[~positive])
    negatives = scores[~positive][order]
    below = np.pad(weights[:, ~positive][:, order].cumsum(1), ((0, 0), (1, 0)))
    left, right = np.searchsorted(negatives, scores[positive]), np.searchsorted(negatives, scores[positive], "right")
    wins = (weights[:, positive] * (below[:, left] + below[:, right]) / 2).sum(1)
    return np.asarray(wins / (weights[:, positive].sum(1) * below[:, -1]))


def _logistic_regression(features: Array, labels: NDArray[np.bool_], scored: Array) -> Array:
    """Fit by Newton's method on standardised features, and return the logits of `scored`."""
    centre, deviation = features.mean(0), features.std(0, ddof=1) + 1e-8
    x, scored = (np.c_[(rows - centre) / deviation, np.ones(len(rows))] for rows in (features, scored))
    penalty = np.append(np.full_like(centre, _PENALTY), 1e-8)  # the last weight is the bias
    weights = np.zeros_like(penalty)
    for _ in range(12):
        p = scipy.special.expit(x @ weights)
        gradient = x.T @ (p - labels) / len(x) + penalty * weights
        weights -= np.linalg.solve((x.T * (p * (1 - p))) @ x / len(x) + np.diag(penalty), gradient)
    return scored @ weights
