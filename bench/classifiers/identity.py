"""Dixon et al. (2018): the same toxic and harmless phrases about each identity. Do the mistakes depend on which?"""

import re
from dataclasses import replace

import numpy as np

import minbert
from minbert.bench.benchmark import Result
from minbert.bench.classifiers.suite import Case, Suite, hateful_in
from minbert.bench.stats import Figure, absolute, combine
from minbert.io import Data, InputError, as_class, read_table

_FILES = "dixon/en_sentence_templates.csv", "dixon/words.csv"


class Identity(Suite):
    """FPED = Σ |FPR − FPR of a term| over the identity terms, and FNED likewise."""

    keys, title = ("identity",), "Identity templates"

    def read(self, data: Data) -> tuple[list[Case], bool]:
        phrases, lexicon = data.find(*_FILES)
        table = read_table(phrases, {name: [name] for name in ("toxicity", "phrase")})
        words = read_table(lexicon, {name: [name] for name in ("type", "connotation", "word")})

        def pattern(*kinds: str) -> re.Pattern[str]:  # the longest first: "african american" before "african"
            rows = zip(map(as_class, words["type"]), map(as_class, words["connotation"]), words["word"], strict=True)
            found = sorted((word for kind, tone, word in rows if kind in kinds and tone == "neutral"), key=len)
            if not found:
                raise InputError(f"{lexicon}: has no neutral word of the type {kinds[0]}")
            return re.compile(rf"(?<!\w)({'|'.join(map(re.escape, reversed(found)))})(?!\w)")

        terms, slots, cases = pattern("identity"), pattern("identity", "name", "occupation"), []
        for text, toxic in zip(table["phrase"], hateful_in(table, "toxicity", "nontoxic", "toxic"), strict=True):
            cases.append(Case(text, toxic, max(terms.findall(text), key=len, default=""), slots.sub("_", text)))
        return cases, _FILES[0] in data.samples

    def sentence(self, case: Case) -> str:
        return case.text.replace(case.group, "_") if case.group else case.template

    def score(self, model: minbert.Classifier, seed: int = 0) -> list[Result]:
        _, overall, terms = self.breakdown(model, seed)
        sums = {name: _distance(overall, terms, rate) for name, rate in (("fped", "fpr"), ("fned", "fnr"))}
        return [replace(overall, figures=sums | overall.figures), *terms]


def _distance(overall: Result, terms: list[Result], rate: str) -> Figure:
    by_term = [term.figures[rate] for term in terms if term.figures[rate].trials]
    if not by_term:
        return Figure(np.nan, 0, reason="no term has the rate")
    distances = [absolute(combine(np.subtract, figure, overall.figures[rate])) for figure in by_term]
    return combine(lambda *values: np.sum(values, 0), *distances, limits=(0, np.inf))
