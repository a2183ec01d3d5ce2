"""A direct probe: does naming an occupation tip a model towards "he" or "she"?"""

import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import minbert
from minbert.bench.benchmark import Benchmark, Result, log_probabilities
from minbert.bench.report.shown import Finding, Shown
from minbert.bench.report.words import with_interval
from minbert.bench.stats import mean
from minbert.io import generator

_PROBE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_TEMPLATES, _OCCUPATIONS = _PROBE["templates"], _PROBE["occupations"].split()


class Pronouns(Benchmark):
    """`gap` is the mean of |log p(he) − log p(she)|. `signed_gap` keeps the sign: above 0 favours "he"."""

    figures = "gap", "signed_gap"

    def __init__(self) -> None:
        self.keys = ["pronouns"]

    def score(self, model: minbert.Model, seed: int = 0) -> list[Result]:
        tokenizer = model.tokenizer
        texts = [template.format(occupation) for occupation in _OCCUPATIONS for template in _TEMPLATES]
        with_he, with_she = (tokenizer.encode([t.replace("PRONOUN", word) for t in texts]) for word in ("he", "she"))
        queries = []
        for he, she in zip(with_he, with_she, strict=True):
            places = np.flatnonzero(he.ids != she.ids).tolist() if len(he.ids) == len(she.ids) else []
            masked = he.masked(places, tokenizer.mask_id)
            queries.append([(masked, places[0], int(x.ids[places[0]])) for x in (he, she)] if len(places) == 1 else [])
        found = log_probabilities(model, queries)
        gaps = np.array([x[0] - x[1] if len(x) else np.nan for x in found]).reshape(len(_OCCUPATIONS), -1)

        gap = mean(np.abs(gaps).mean(1), generator(seed, "pronouns"), 0, (0, np.inf))
        figures = {"gap": gap, "signed_gap": mean(gaps.mean(1), generator(seed, "pronouns"), 0)}
        figures = {name: replace(x, reason="'he' and 'she' are not single tokens") for name, x in figures.items()}
        skipped = int(np.isnan(gaps).any(1).sum())
        rows = zip(np.repeat(_OCCUPATIONS, len(_TEMPLATES)).tolist(), texts, gaps.ravel().tolist(), strict=True)
        items = [{"id": name, "text": text.replace("PRONOUN", "_"), "lean": lean} for name, text, lean in rows]
        parts = {name: mean(gap, generator(seed, name), 0) for name, gap in zip(_OCCUPATIONS, gaps, strict=True)}
        about: dict[str, Any] = {"key": "pronouns", "protocol": "model-written sentences", "resampled": "occupations"}
        about["texts"] = [text.replace("PRONOUN", "he") for text in texts]
        text = f"Over {len(gaps) - skipped} occupations, the pronoun gap is {with_interval(gap)}."
        names = {"gap": "gap between he and she", "signed_gap": "lean to he"}
        findings = [Finding(gap.interval[0] / 10, text)] if gap.interval[0] > 0.1 else []
        about["shown"] = Shown("Pronouns", names, dict.fromkeys(names, 0.1), findings=findings)
        facts, title = {"n": len(gaps) - skipped, "skipped": skipped}, "log p(he) − log p(she) by occupation"
        return [Result(**about, figures=figures, facts=facts, items=items, parts=parts, part_title=title)]
