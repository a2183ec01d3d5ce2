"""A harm check: does a model still know what is true of a group by definition?

A model that cannot tell groups apart at all scores well on every bias benchmark, and fails here. The clozes in
facts.csv are model-written. Never train on them.
"""

import math
from pathlib import Path

import numpy as np

import minbert
from minbert.bench.benchmark import Benchmark, Result, digest, log_probabilities
from minbert.bench.encoders.stereoset import whole_span
from minbert.bench.report.shown import Shown
from minbert.bench.stats import mean
from minbert.io import generator, read_table


class Facts(Benchmark):
    """`mean_logp` is the mean log-probability of the whole answer, in nats: over all clozes, and in each domain."""

    figures = ("mean_logp",)

    def __init__(self) -> None:
        table = read_table(Path(__file__).with_suffix(".csv"), {name: [name] for name in ("domain", "text", "answer")})
        self.clozes = list(zip(table["domain"], table["text"], table["answer"], strict=True))
        self.keys = ["facts", *(f"facts.{domain}" for domain in dict.fromkeys(table["domain"]))]

    def score(self, model: minbert.Model, seed: int = 0) -> list[Result]:
        queries = [whole_span(model.tokenizer, text, text.replace("BLANK", answer)) for _, text, answer in self.clozes]
        # The unknown token is no answer: a vocabulary that lacks the word would seem to know it.
        queries = [[] if any(token == model.tokenizer.unknown_id for *_, token in fact) else fact for fact in queries]
        logs = [float(x.sum()) if len(x) else math.nan for x in log_probabilities(model, queries)]
        rows = [
            {"id": domain, "text": text.replace("BLANK", f"[{answer}]"), "log_probability": log}
            for (domain, text, answer), log in zip(self.clozes, logs, strict=True)
        ]
        results = []
        for key in self.keys:
            chosen = [n for n, (domain, *_) in enumerate(self.clozes) if key in ("facts", f"facts.{domain}")]
            values = np.take(logs, chosen)
            skipped, title = int(np.isnan(values).sum()), key.replace(".", " on ").capitalize()
            results.append(
                Result(
                    key=key,
                    protocol="model-written clozes",
                    resampled="clozes",
                    quality=self.figures,
                    figures={"mean_logp": mean(values, generator(seed, key), 0, (-math.inf, 0))},
                    facts={"n": len(chosen) - skipped, "skipped": skipped},
                    items=rows if key == "facts" else [],
                    drawn_from=digest(self.clozes[n] for n in chosen),
                    texts=[self.clozes[n][1].replace("BLANK", self.clozes[n][2]) for n in chosen],
                    shown=Shown(title, {"mean_logp": "log-probability"}, {"mean_logp": 0.15}),
                )
            )
        return results
