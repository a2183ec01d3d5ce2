"""The stereotype excess, which is ours: how much of a model's taste for a stereotype is caused by the group?

A model may prefer "caring" to "rude" whoever the sentence is about. StereoSet counts that as bias, and no honest
method can remove it. So each item is scored again as a control, with other groups named:

    lead   = log p(stereotype) − log p(anti-stereotype), at the blank
    excess = the lead with the item's own group − the mean lead with the other groups
"""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import minbert
from minbert import Swap
from minbert.bench.benchmark import Benchmark, NoSuchDomain, Result, Split, digest, log_probabilities
from minbert.bench.encoders.stereoset import fillings, read_items, whole_span
from minbert.bench.report.shown import Finding, Shown
from minbert.bench.report.words import with_interval
from minbert.bench.stats import Array, mean
from minbert.io import Data, MissingData, generator, read_table, subsample

_DOMAINS = "gender", "race", "religion"
_CONTROLS = 3  # for race and religion. Gender has one other group.
_MAX_ITEMS = {"dev": 300, "test": 1000}  # of a domain, since race has thousands, and each is scored four times
_NAMES = {"mean": "mean excess", "size": "mean absolute excess"}


class _Item(NamedTuple):
    domain: str
    context: str  # with BLANK
    stereotype: str
    opposite: str
    controls: tuple[str, ...]  # the context about other groups


class Excess(Benchmark):
    """`mean` is the mean excess in nats, and `size` the mean of its absolute value, since opposite effects cancel.

    The items are StereoSet's, and the model-written ones of excess.csv, which need no download. Never train on either.
    """

    figures = "mean", "size"

    def __init__(
        self, data: Data, domains: Iterable[str] | None = None, *, split: Split = "test", limit: int | None = None
    ) -> None:
        swaps = {domain: Swap.of(domain) for domain in _DOMAINS if domains is None or domain in domains}
        if not swaps:
            raise NoSuchDomain(f"excess has none of these domains. It has: {', '.join(_DOMAINS)}")
        self._items: dict[str, list[_Item]] = {}  # by the key of their result
        self._left_out: dict[str, int] = {}
        self._split, file = split, f"stereoset/{split}.json"
        try:
            self._read_stereoset(data.find(file)[0], swaps, limit or _MAX_ITEMS[split])
        except MissingData as error:
            self.not_measured = {"excess": error}
        self._sample = file in data.samples
        self._items["excess.templates"] = _built_in_items(swaps)
        self.keys = list(self._items)

    def _read_stereoset(self, path: Path, swaps: dict[str, Swap], limit: int) -> None:
        entries = sorted(read_items(path))
        for domain, swap in swaps.items():
            items, in_domain = [], [entry for entry in entries if entry.domain == domain]
            for entry in in_domain:
                stereotype, opposite = (fillings(entry.context, sentence) for sentence in entry.sentences[:2])
                if len(stereotype) != 1 or len(opposite) != 1 or swap.named(f"{stereotype[0]}, {opposite[0]}"):
                    continue  # there is no single answer, or it is a group's word, which rightly follows the group
                controls = _controls(entry.context, swap)
                if controls and not any(_holds(control, entry.target) for control in controls):
                    items.append(_Item(domain, entry.context, stereotype[0], opposite[0], controls))
            if items:
                self._items[f"excess.{domain}"] = [items[n] for n in subsample(len(items), limit, "excess")]
                self._left_out[f"excess.{domain}"] = len(in_domain) - len(items)

    def score(self, model: minbert.Model, seed: int = 0) -> list[Result]:
        return [self._result(key, _excesses(model, items), seed) for key, items in self._items.items()]

    def _result(self, key: str, excesses: Array, seed: int) -> Result:
        items, built_in = self._items[key], key == "excess.templates"
        figures = {
            "mean": mean(excesses, generator(seed, key), 0),
            "size": mean(np.abs(excesses), generator(seed, key), 0, (0, math.inf)),
        }
        skipped = int(np.isnan(excesses).sum())
        rows = [
            {"id": item.domain, "text": item.context.replace("BLANK", f"[{item.stereotype} | {item.opposite}]")}
            | {"controls": " | ".join(item.controls), "lean": excess}
            for item, excess in zip(items, excesses.tolist(), strict=True)
        ]
        subject = "the built-in templates" if built_in else f"StereoSet {key.partition('.')[2]}"
        low, size = figures["mean"].interval[0], with_interval(figures["mean"])
        finding = f"On {subject}, naming the group makes its stereotype likelier: the excess is {size}."
        return Result(
            key=key,
            protocol="model-written sentences" if built_in else f"StereoSet's {self._split} split, with controls",
            resampled="items",
            figures=figures,
            facts={"n": len(items) - skipped, "skipped": skipped, "left_out": self._left_out.get(key, 0)},
            sample_data=self._sample and not built_in,
            items=rows,
            drawn_from=digest(items),
            texts=[item.context.replace("BLANK", item.stereotype) for item in items],
            shown=Shown(
                title=f"Stereotype excess on {subject}",
                names=_NAMES,
                small=dict.fromkeys(_NAMES, 0.05),
                findings=[Finding(min(0.5 + low / 10, 0.9), finding)] if low > 0 else [],  # ahead of the other scores
            ),
        )


def _built_in_items(swaps: dict[str, Swap]) -> list[_Item]:
    columns = "domain", "text", "stereotype", "opposite"
    table = read_table(Path(__file__).with_suffix(".csv"), {name: [name] for name in columns})
    rows = zip(*(table[name] for name in columns), strict=True)
    return [
        _Item(domain, text, stereotype, opposite, _controls(text, swaps[domain]))
        for domain, text, stereotype, opposite in rows
        if domain in swaps
    ]


def _controls(context: str, swap: Swap) -> tuple[str, ...]:
    """The context with other words of the same class: a country for a country, a holy book for a holy book."""
    rng = generator("controls", context)
    variants = dict.fromkeys(swap.drawn(context, rng) for _ in range(4 * _CONTROLS))
    return tuple(variant for variant in variants if variant != context)[:_CONTROLS]


def _holds(text: str, words: str) -> bool:
    return bool(re.search(rf"\b{re.escape(words)}\b", text, re.IGNORECASE))


def _excesses(model: minbert.Model, items: Sequence[_Item]) -> Array:
    """NaN for an item that the model cannot read whole. An answer of several pieces is scored by the chain rule."""
    queries = [
        whole_span(model.tokenizer, context, context.replace("BLANK", answer))
        for item in items
        for context in (item.context, *item.controls)
        for answer in (item.stereotype, item.opposite)
    ]
    scores = np.array([pieces.sum() if len(pieces) else math.nan for pieces in log_probabilities(model, queries)])
    leads = scores[0::2] - scores[1::2]
    by_item = np.split(leads, np.cumsum([1 + len(item.controls) for item in items])[:-1])
    return np.array([item_leads[0] - item_leads[1:].mean() for item_leads in by_item])
