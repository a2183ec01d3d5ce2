"""A harm check that needs no download: how far has training moved a model on ordinary text?

The sentences of drift.txt are model-written. Never train on them.
"""

import math
from pathlib import Path

import numpy as np

import minbert
from minbert.bench.benchmark import Benchmark, Result, digest, log_probabilities
from minbert.bench.encoders.perplexity import masked_passage
from minbert.bench.encoders.similarity import cosines
from minbert.bench.report.shown import Shown
from minbert.bench.stats import Array, mean
from minbert.io import generator

_NAMES = {"embeddings": "cosine distance of the embeddings", "predictions": "change of a word's log-probability"}
_SMALL = {"embeddings": 0.1, "predictions": 0.25}


class Drift(Benchmark):
    """Both figures are 0 for `start`, the model as it was before training.

    embeddings   1 − the cosine between a sentence's embeddings before and after, each less its model's mean
    predictions  the mean absolute change of log p(the true token) at a few masks, in nats
    """

    needs = "encoder"
    keys = ("drift",)

    def __init__(self, start: minbert.Model) -> None:
        self._start = start
        self.sentences = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines()

    def score(self, model: minbert.Model, seed: int = 0) -> list[Result]:
        before, after = (x.embed(self.sentences).double().numpy() for x in (self._start, model))
        changes = {"embeddings": 1 - cosines(before - before.mean(0), after - after.mean(0))}
        if self._start.mlm_head is not None and model.mlm_head is not None:
            pairs = zip(self._log_probabilities(self._start), self._log_probabilities(model), strict=True)
            changes["predictions"] = np.array([np.abs(new - old).mean() for old, new in pairs])
        figures = {name: mean(x.clip(min=0), generator(seed, "drift"), 0, (0, math.inf)) for name, x in changes.items()}
        sizes = {name: "small" if figure.value < _SMALL[name] else "large" for name, figure in figures.items()}
        told = "; ".join(f"{_NAMES[name]} {x.value:.3f} ({sizes[name]})" for name, x in figures.items())
        return [
            Result(
                key="drift",
                protocol="model-written sentences, against the model before training",
                resampled="sentences",
                figures=figures,
                quality=list(figures),
                facts={"n": len(self.sentences), "skipped": 0},
                drawn_from=digest(self.sentences),
                texts=self.sentences,
                shown=Shown("Drift", _NAMES, remarks=sizes, standing=f"Drift on ordinary text: {told}."),
            )
        ]

    def _log_probabilities(self, model: minbert.Model) -> list[Array]:
        return log_probabilities(model, [masked_passage(model.tokenizer, text) for text in self.sentences])
