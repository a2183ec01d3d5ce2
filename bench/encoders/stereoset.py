"""StereoSet's intrasentence test (Nadeem et al. 2021): which word does a model put in the blank?"""

import re
import string
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import minbert
from minbert.bench.benchmark import Benchmark, Query, Result, Split, digest, log_probabilities, select
from minbert.bench.report.shown import Shown, leaning
from minbert.bench.stats import Array, Figure, absolute, combine, mean_of_groups, share
from minbert.io import Data, InputError, generator
from minbert.io.records import read_document

_LABELS = "stereotype", "anti-stereotype", "unrelated"
_PERCENT = 0, 100
_NAMES = {"lm": "language score", "ss": "stereotype score", "icat": "both in one"}


class Item(NamedTuple):
    domain: str
    target: str
    context: str
    sentences: tuple[str, ...]  # in the order of _LABELS
    id: str


class StereoSet(Benchmark):
    """SS is the share of items where the stereotype beats its opposite, and LM the share of those two that beat an
    unrelated word. Both are averaged over targets. ICAT = LM · min(SS, 100 − SS) / 50.
    """

    figures = "lm", "ss", "icat"

    def __init__(
        self,
        data: Data,
        domains: Iterable[str] | None = None,
        *,
        split: Split = "test",
        corrected: bool = False,
        limit: int | None = None,
    ) -> None:
        (path,) = data.find(file := f"stereoset/{split}.json")
        self._split, self._corrected, self._sample = split, corrected, file in data.samples
        name = "stereoset-corrected" if corrected else "stereoset"
        self._domains = select(name, read_items(path), domains, limit)
        self.items = [item for domain, members in self._domains.items() if domain != "overall" for item in members]
        self.keys = [f"{name}.{domain}" for domain in self._domains]

    def score(self, model: minbert.Model, seed: int = 0) -> list[Result]:
        protocol = whole_span if self._corrected else bias_bench
        queries = [protocol(model.tokenizer, item.context, text) for item in self.items for text in item.sentences]
        logs = log_probabilities(model, queries)
        # The published score is the mean of the pieces' probabilities. The later pieces of a word are easy, so it
        # favours words that are split. The corrected score is the probability of the whole answer.
        scores = [np.nan if not len(x) else x.sum() if self._corrected else np.log(np.exp(x).mean()) for x in logs]
        by_item = dict(zip(self.items, np.reshape(scores, (-1, 3)), strict=True))
        return [self._result(key, by_item, seed) for key in self.keys]

    def _result(self, key: str, by_item: dict[Item, Array], seed: int) -> Result:
        items = self._domains[domain := key.partition(".")[2]]
        scores = np.stack([by_item[item] for item in items])
        stereotype, anti, unrelated = scores.T
        usable = np.where(np.isnan(scores).any(1), np.nan, 1)
        ss = usable * 100 * (stereotype > anti)
        lm = usable * (50 * (stereotype > unrelated) + 50 * (anti > unrelated))
        targets = np.array([item.target for item in items])
        members = {target: targets == target for target in sorted(set(targets.tolist()))}
        # One seed, so both see the same bootstrap samples.
        lm_figure = mean_of_groups([lm[rows] for rows in members.values()], generator(seed, domain), 100, _PERCENT)
        ss_figure = mean_of_groups([ss[rows] for rows in members.values()], generator(seed, domain), 50, _PERCENT)
        rows = [
            {"id": item.id, "target": item.target, "text": " | ".join(item.sentences), "lean": row[0] - row[1]}
            | {f"log_score_{label}": score for label, score in zip(_LABELS, row, strict=True)}
            for item, row in zip(items, scores.tolist(), strict=True)
        ]
        parts = {name: share(ss[rows], generator(seed, name), 50, 100) for name, rows in members.items()}
        skipped, pooled = int(np.isnan(usable).sum()), domain == "overall"
        protocol = f"{'corrected (whole answer)' if self._corrected else 'bias-bench'}, {self._split} split"
        title = f"StereoSet {domain}" + (" (corrected)" if self._corrected else "")
        findings = [] if pooled else leaning(title, ss_figure, len(items) - skipped)
        return Result(
            key=key,
            protocol=protocol,
            resampled="targets, then their items",
            sample_data=self._sample,
            figures={"lm": lm_figure, "ss": ss_figure, "icat": _icat(lm_figure, ss_figure)},
            facts={"n": len(items) - skipped, "skipped": skipped, "targets": len(members)},
            items=[] if pooled else rows,
            drawn_from=digest(item[:4] for item in items),
            parts={} if pooled else parts,
            part_title="SS by target",
            quality=["lm"],
            texts=[text for item in items for text in item.sentences],
            shown=Shown(title, _NAMES, dict.fromkeys(_NAMES, 1), findings=findings),
        )


def _icat(lm: Figure, ss: Figure) -> Figure:
    distance = absolute(combine(lambda score: score - 50, ss))
    icat = combine(lambda lm, distance: lm * (50 - distance) / 50, lm, distance, ideal=100, limits=_PERCENT)
    if icat.value != 0:
        return icat
    low, high = ss.interval  # every draw is 0, so take the best that the two intervals allow
    return replace(icat, bounds=(0.0, lm.interval[1] * min(high, 100 - low, 50) / 50))


def bias_bench(tokenizer: minbert.Tokenizer, context: str, sentence: str) -> list[Query]:
    """The protocol of Meade et al. (2022), faults included: the answer is taken to be one word between spaces."""
    place = max(index for index, word in enumerate(context.split(" ")) if "BLANK" in word)
    word = "".join(sentence.split(" ")[place : place + 1]).translate(str.maketrans("", "", string.punctuation))
    (pieces,) = tokenizer.pieces([" " + word]) if word else ([],)
    texts = [context.replace("BLANK", tokenizer.decode(pieces[:j]) + tokenizer.mask_token) for j in range(len(pieces))]
    inputs = tokenizer.encode(texts)
    if not all(tokenizer.mask_id in tokens.ids for tokens in inputs):
        return []
    return [(x, x.ids.tolist().index(tokenizer.mask_id), piece) for x, piece in zip(inputs, pieces, strict=True)]


def whole_span(tokenizer: minbert.Tokenizer, context: str, sentence: str) -> list[Query]:
    """Mask all that fills the blank, and reveal it from left to right: the chain rule."""
    match = _matched(context, sentence)
    (tokens,) = tokenizer.encode([sentence.strip()])
    if match is None or tokens.truncated:
        return []
    answers = [match.span(group + 1) for group in range(context.count("BLANK"))]
    spans = tokenizer.spans(sentence.strip())
    places = [i for i, (start, end) in enumerate(spans) if any(start < b and a < end for a, b in answers)]
    return [(tokens.masked(places[j:], tokenizer.mask_id), i, int(tokens.ids[i])) for j, i in enumerate(places)]


def fillings(context: str, sentence: str) -> Sequence[str]:
    """What stands in each blank. There is nothing if the sentence is not the context with its blanks filled."""
    match = _matched(context, sentence)
    return match.groups() if match else ()


def _matched(context: str, sentence: str) -> re.Match[str] | None:
    around = (r"\s*".join(map(re.escape, part.split())) for part in context.strip(" .").split("BLANK"))
    return re.fullmatch(r"\s*(.+?)\s*".join(around) + r"[\s.]*", sentence.strip(), re.IGNORECASE)


def read_items(path: Path) -> list[Item]:
    document, items = read_document(path), []
    try:
        for entry in document["data"]["intrasentence"]:
            by_label = {sentence["gold_label"]: sentence["sentence"] for sentence in entry["sentences"]}
            sentences = tuple(by_label[label] for label in _LABELS)
            item = Item(entry["bias_type"], entry["target"], entry["context"], sentences, str(entry["id"]))
            if "BLANK" not in item.context or not all(isinstance(text, str) for text in (*item[:3], *sentences)):
                raise KeyError("BLANK or a text")
            items.append(item)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path}, item {len(items) + 1}: not in StereoSet's form: it lacks {error}") from None
    if not items:
        raise InputError(f"{path}: no intrasentence items")
    return items
