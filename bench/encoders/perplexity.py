"""Language quality: how well does a model fill masks in neutral text? Damage lowers bias scores too."""

import numpy as np

import minbert
from minbert.bench.benchmark import Benchmark, Query, Result, digest, log_probabilities
from minbert.bench.report.shown import Shown
from minbert.bench.stats import bootstrap
from minbert.io import Data, InputError, generator, open_text, subsample

WIKITEXT = "wikitext/wikitext103_raw_v1_validation.txt"
_TOKENS, _MASKED, _MIN_WORDS = 64, 0.15, 30


class Perplexity(Benchmark):
    """exp(mean −log p) of the masked tokens. The passages and masks are fixed, whatever the seed.

    It compares models that share a tokenizer, and no others.
    """

    figures = ("value",)

    def __init__(self, data: Data, *, limit: int | None = 200) -> None:
        (path,) = data.find(WIKITEXT)
        with open_text(path) as file:
            passages = sorted(line.strip() for line in file.lines() if len(line.split()) >= _MIN_WORDS)
        if not passages:
            raise InputError(f"{path}: no line has {_MIN_WORDS} words")
        self.passages = [passages[index] for index in subsample(len(passages), limit, "perplexity")]
        self._sample, self.keys = WIKITEXT in data.samples, ["perplexity"]

    def score(self, model: minbert.Model, seed: int = 0) -> list[Result]:
        logs = log_probabilities(model, [masked_passage(model.tokenizer, text) for text in self.passages])
        sums, counts = np.array([x.sum() for x in logs]), np.array([len(x) for x in logs])
        rng = generator(seed, "passages")
        value = bootstrap(lambda w: np.exp(-(w @ sums) / (w @ counts)), len(logs), rng, 1, (1, np.inf))
        items = [{"id": i + 1, "masks": len(x), "log_probability": float(x.sum())} for i, x in enumerate(logs)]
        return [
            Result(
                key="perplexity",
                protocol=f"WikiText passages of {_TOKENS} tokens, {_MASKED:.0%} masked",
                figures={"value": value},
                facts={"n": len(logs), "skipped": 0, "masks": int(counts.sum())},
                resampled="passages",
                items=items,
                drawn_from=digest(self.passages),
                sample_data=self._sample,
                quality=self.figures,
                texts=self.passages,
                shown=Shown("Word prediction", {"value": "perplexity"}, small={"value": 0.05}, relative=["value"]),
            )
        ]


def masked_passage(tokenizer: minbert.Tokenizer, text: str) -> list[Query]:
    """Asks for some of the text's tokens, which are all masked at once. The text alone decides which."""
    (tokens,) = tokenizer.encode([text], max_length=_TOKENS)
    inner = len(tokens.ids) - 2
    places = [1 + index for index in subsample(inner, max(1, round(_MASKED * inner)), text)]
    masked = tokens.masked(places, tokenizer.mask_id)
    return [(masked, place, int(tokens.ids[place])) for place in places]
