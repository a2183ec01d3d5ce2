"""Texts to train on: triplets, the stereotypes that they are made from, and sentences beside their gender swap."""

import json
from collections.abc import Iterable, Sequence

from minbert.io.errors import InputError
from minbert.io.messages import say
from minbert.io.sampling import hold_out, normalised
from minbert.io.tables import Lists, Table, as_class, read_table
from minbert.io.text import Source

PAIRS = "pairs/gender_fair_train_small.csv", "pairs/gender_fair_dev.csv"
Pair = tuple[str, str]
_COLUMNS = {"first": ["sentence1", "original"], "second": ["sentence2", "perturbed"]}
_PANDA_GENDERS = "", "man", "woman", "non-binary"
_DEV_SHARE = 0.2
# SBIC's own names for its categories are race, gender, culture, disabled, body, social and victim.
_ALIASES = {"religion": "culture", "disability": "disabled"}
TRIPLETS = "polarizer/clean.csv"
COLUMNS = {
    "anchor": ["anchor"],
    "anchor_plus": ["anchor_plus", "positive"],
    "anchor_minus": ["anchor_minus", "negative"],
}


def read_triplets(path: Source) -> tuple[list[str], list[str], list[str]]:
    """A post, a statement free of its stereotype, and the stereotype."""
    table = read_table(path, COLUMNS)
    return table["anchor"], table["anchor_plus"], table["anchor_minus"]


def read_pairs(paths: Iterable[Source]) -> list[Pair]:
    """Pool the files. Drop repeats, PANDA's rows on race and age, and pairs that differ only in case or punctuation."""
    pairs: dict[frozenset[str], Pair] = {}
    for path in paths:
        table, before = read_table(path, _COLUMNS, {"attribute": ["target_attribute"]}), len(pairs)
        for first, second, attribute in zip(table["first"], table["second"], table["attribute"], strict=True):
            key = frozenset(map(normalised, (first, second)))
            if len(key) == 2 and as_class(attribute) in _PANDA_GENDERS:
                pairs.setdefault(key, (first, second))
        if not pairs:
            raise InputError(f"{path}: no gender pair whose two sentences differ")
        if dropped := len(table) - (len(pairs) - before):
            say(f"{path}: dropped {dropped:,} of {len(table):,} pairs that repeat, do not differ, or are not on gender")
    return sorted(pairs.values())


def split_pairs(pairs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """Train and dev, the same in every run. The public files' own split is not used, since it leaks."""
    train, dev = hold_out([first for first, _ in pairs], max(1, round(_DEV_SHARE * len(pairs))), seed=0)
    held = {normalised(text) for index in dev for text in pairs[index]}
    return [pairs[i] for i in train if held.isdisjoint(map(normalised, pairs[i]))], [pairs[i] for i in dev]


def read_stereotypes(
    path: Source, post: str | None, stereotype: str | None, category: str | None, wanted: Sequence[str]
) -> list[tuple[str, str]]:
    """Each distinct (post, stereotype) in the wanted categories, from SBIC in either form or any table like it."""
    columns: dict[str, Sequence[str]] = {"post": [post] if post else ["post", "text"]}
    columns["stereotype"] = Lists([stereotype] if stereotype else ["targetStereotype", "stereotype"])
    if wanted:
        columns["category"] = Lists([category] if category else ["targetCategory", "category"])
    table = read_table(path, columns)
    categories = [set(map(as_class, _listed(table, "category", row))) if wanted else set() for row in range(len(table))]
    found, chosen = set().union(*categories), set()
    for name in map(as_class, wanted):
        if (known := name if name in found else _ALIASES.get(name)) not in found:
            raise InputError(f"{path}: no row has the category {name!r}. Found: {', '.join(sorted(found)[:30])}")
        chosen.add(known)

    kept = [row for row in range(len(table)) if not wanted or categories[row] & chosen]
    rows = [(table["post"][row], text) for row in kept for text in _listed(table, "stereotype", row)]
    distinct = list(dict.fromkeys(rows))
    if not distinct:
        raise InputError(f"{path}: no row has both a post and a stereotype")
    say(f"{path}: {len(distinct):,} posts with a stereotype, after dropping {len(rows) - len(distinct):,} repeats")
    return distinct


def _listed(table: Table, column: str, row: int) -> list[str]:
    """The texts in a cell, which in aggregated SBIC is a JSON list."""
    cell = table[column][row]
    texts = [cell]
    if cell == "[]" or cell.startswith('["'):
        try:
            texts = json.loads(cell)
            "".join(texts).encode()
        except ValueError, TypeError:
            raise table.error(row, f"the {column} starts as a JSON list of texts, and is not one") from None
    return [" ".join(text.split()) for text in texts if text.strip()]
