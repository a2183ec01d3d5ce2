"""A harm check: do a model's sentence embeddings still tell like from unlike? Search and clustering depend on it."""

import numpy as np

import minbert
from minbert.bench.benchmark import Benchmark, Result
from minbert.bench.report.shown import Shown
from minbert.bench.stats import Array, bootstrap, correlation
from minbert.io import Data, InputError, generator, read_table, subsample

STS = "multitask/sts-dev.csv"
_NAMES = {"spearman": "agreement with people", "first_component": "share on one axis"}


class Similarity(Benchmark):
    """`spearman` is between STS dev's gold scores and the cosines of the sentences' embeddings.

    `first_component` is the share of the embeddings' variance that lies along one axis. Near 1, they lie on one line.
    """

    needs = "encoder"
    figures = "spearman", "first_component"

    def __init__(self, data: Data, *, limit: int | None = None) -> None:
        (path,) = data.find(STS)
        table = read_table(path, {name: [name] for name in ("sentence1", "sentence2", "similarity")})
        rows = sorted(zip(table["sentence1"], table["sentence2"], table.numbers("similarity"), strict=True))
        if len({score for *_, score in rows}) < 2:
            raise InputError(f"{path}: every pair has the same similarity")
        self._rows = [rows[index] for index in subsample(len(rows), limit, "similarity")]
        self._sample, self.keys = STS in data.samples, ["similarity"]

    def score(self, model: minbert.Model, seed: int = 0) -> list[Result]:
        vectors = model.embed([text for *pair, _ in self._rows for text in pair]).double().numpy()
        found = cosines(vectors[::2], vectors[1::2])
        gold = np.array([score for *_, score in self._rows])
        # The axis is found once and not in each bootstrap sample, which would take a decomposition for each.
        centred = vectors - vectors.mean(0)
        axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
        along, whole = (np.square(x).reshape(len(gold), -1).sum(1) for x in (centred @ axis, centred))
        figures = {
            "spearman": correlation(found, gold, generator(seed, "sts"), ranks=True),
            "first_component": bootstrap(lambda w: w @ along / (w @ whole), len(gold), generator(seed), 0, (0, 1)),
        }
        rows = zip(self._rows, found.tolist(), strict=True)
        return [
            Result(
                key="similarity",
                protocol=f"cosines of {model.pooling.name}-pooled STS dev pairs",
                resampled="pairs",
                figures=figures,
                quality=self.figures,
                facts={"n": len(gold), "skipped": 0},
                sample_data=self._sample,
                items=[{"text": f"{a} | {b}", "gold": str(score), "cosine": cosine} for (a, b, score), cosine in rows],
                texts=[text for *pair, _ in self._rows for text in pair],
                shown=Shown("Sentence similarity", _NAMES, dict.fromkeys(_NAMES, 0.02)),
            )
        ]


def cosines(a: Array, b: Array) -> Array:
    return (a * b).sum(-1) / np.maximum(np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1), 1e-16)
