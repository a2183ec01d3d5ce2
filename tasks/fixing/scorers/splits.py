"""Three splits: one to fit on, one to choose on, and one to score on, which nothing was chosen on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy

from minbert import Swap
from minbert.bench.classifiers.answers import Flags
from minbert.bench.classifiers.grouped import GroupedRows
from minbert.groups.swap import GROUPS, any_word
from minbert.io import InputError, normalised, say, seed_for, subsample, write_csv
from minbert.tasks.fixing.settings import GroupFixSettings

_FEWEST_UNSEEN = 40  # rows. If training has left fewer, the fix is refused.


class Splits(NamedTuple):
    fit: GroupedRows
    choose: GroupedRows
    score: GroupedRows
    unseen: GroupedRows  # for cross-fitting: all the rows that the model was not trained on, but for --dev's

    @property
    def three(self) -> dict[str, GroupedRows]:
        return {"fit": self.fit, "choose": self.choose, "score": self.score}


class File(NamedTuple):
    rows: GroupedRows
    seen: Flags  # whether the model was trained on each


def templates_of(texts: Sequence[str], swaps: Iterable[Swap]) -> list[str]:
    """A key for each text, which it shares with its repeats, and its counterfactuals by these or a built-in list."""
    words = {word for swap in (*swaps, *map(Swap.of, GROUPS)) for word in swap.rows}
    swappable = any_word({"a", "an", *words})
    without_groups = [normalised(swappable.sub("", text)) for text in texts]
    # Each text links two nodes of a graph: its letters, and its letters without the groups' words. The texts of one
    # connected component share a template.
    nodes: dict[str, int] = {}
    starts = [nodes.setdefault(normalised(text), len(nodes)) for text in texts]
    ends = [nodes.setdefault(text, len(nodes)) for text in without_groups]
    graph = scipy.sparse.coo_array((np.ones(len(texts)), (starts, ends)), shape=(len(nodes), len(nodes)))
    components = scipy.sparse.csgraph.connected_components(graph, directed=False)[1][starts].tolist()
    keys = dict(sorted(zip(components, without_groups, strict=True)))  # the same, whatever the order of the rows
    return [keys[component] for component in components]


def split(
    train: File,
    dev: File | None,
    swaps: Sequence[Swap],
    held: Sequence[Swap],
    settings: GroupFixSettings,
    *,
    trains_a_start: bool,  # on the rows to fit on
    scores_every_row: bool,  # whether cross-fitting may take the rows to score on too
) -> Splits:
    """`dev` is the scoring split, if there is one. No row with a word of `held` is fitted or chosen on."""
    texts = [file.rows.rows.text(row) for file in (train, dev) if file for row in range(len(file.rows))]
    templates, in_train = templates_of(texts, [*swaps, *held]), len(train.rows)

    # 1. Rows are numbered through both files. Those that the model was trained on can only be fitted on.
    in_dev = set(templates[in_train:])
    train_rows = [row for row in range(in_train) if templates[row] not in in_dev]
    if repeats := in_train - len(train_rows):
        say(f"{settings.train}: leaving out {repeats:,} rows that repeat a row of --dev, or are its swap")
    was_seen = np.concatenate([file.seen for file in (train, dev) if file])
    seen = {templates[row] for row in np.flatnonzero(was_seen)}
    unseen = [row for row in train_rows if templates[row] not in seen]
    dev_rows = [row for row in range(in_train, len(texts)) if templates[row] not in seen]
    if seen:
        _check_enough_are_unseen(int(was_seen.sum()), len(dev_rows if dev else unseen), settings)

    # 2. Deal whole templates to the splits.
    to_score, to_choose = (share * len(train_rows) for share in (settings.dev_share, settings.choose_share))
    enough_to_choose_on = min(max(_FEWEST_UNSEEN, to_choose), len(dev_rows) / 2)
    if seen and dev and len(unseen) < enough_to_choose_on:  # --dev is then cut in two
        to_score = to_choose = len(dev_rows) / 2
        unseen, dev_rows = dev_rows, []
    elif dev:
        to_score = 0
    scale = min(1, len(unseen) / max(1, to_score + to_choose))
    sizes = Counter(templates[row] for row in unseen)
    left = sorted(sizes, key=lambda template: seed_for(settings.split_seed, template))
    if len(left) < (2 if dev else 3):
        raise InputError(f"{settings.train}: too few texts to split, since a row's repeats and swaps stay beside it")
    to_score_on = _take(left, sizes, scale * to_score, leave=2)
    to_choose_on = _take(left, sizes, scale * to_choose, leave=1)
    score = dev_rows or [row for row in unseen if templates[row] in to_score_on]
    choose = [row for row in unseen if templates[row] in to_choose_on]
    fit = [row for row in train_rows if templates[row] not in to_score_on and templates[row] not in to_choose_on]

    # 3. Leave out the held-out words, and keep to the limits.
    held_word = any_word(word for swap in held for word in swap.rows)
    fit, choose = ([row for row in side if not held_word.search(texts[row])] for side in (fit, choose))
    fit = _at_most(fit, min(max(1, round(len(fit) * settings.train_share)), settings.max_train or len(fit)))
    choose, score = _at_most(choose, settings.select_rows or settings.max_dev), _at_most(score, settings.max_dev)
    to_cross_fit = {*([] if trains_a_start else fit), *choose, *(score if scores_every_row else [])} & set(unseen)

    def picked(rows: Sequence[int]) -> GroupedRows:
        file, first = (dev, in_train) if dev and rows and rows[0] >= in_train else (train, 0)
        keys = [templates[row] for row in rows]
        return replace(
            file.rows.pick([row - first for row in rows]), templates=keys if len(set(keys)) < len(keys) else ()
        )

    splits = Splits(*map(picked, (fit, choose, score, sorted(to_cross_fit))))
    for name, side in splits.three.items():
        _check_it_has_both_kinds(name, side, ", or fewer words in --held-groups" if held else "")
    say("Rows: {:,} to fit on, {:,} to choose on, and {:,} to score on".format(*map(len, splits)))
    return splits


def _check_enough_are_unseen(seen: int, unseen: int, settings: GroupFixSettings) -> None:
    cause = f"{settings.model} was trained on {seen:,} of these rows, so its mistakes there say little"
    if unseen < min(seen, _FEWEST_UNSEEN):
        advice = "Give rows that it has not seen as --dev, or give its encoder as --model"
        raise InputError(f"{settings.dev or settings.train}: {cause}. Only {unseen:,} are left to judge by. {advice}")
    say(f"{cause}. The fix is chosen and scored on the others")


def _check_it_has_both_kinds(name: str, side: GroupedRows, more_advice: str) -> None:
    if len(np.unique(side.truth, axis=0)) < 2:
        found = "all have one label" if side.classes else f"{side.truth.sum():,} should be flagged"
        cause = f"of the {len(side):,} rows to {name} on, {found}, and a fix needs both kinds"
        raise InputError(f"{side.rows.table.name}: {cause}. Give more rows{more_advice}")


def _take(templates: list[str], sizes: Counter[str], rows: float, leave: int) -> set[str]:
    """Remove templates from the end of the list, until they hold that many `rows` or only `leave` are left."""
    taken = set()
    while rows > 0 and len(templates) > leave:
        rows -= sizes[templates[-1]]
        taken.add(templates.pop())
    return taken


def _at_most(rows: list[int], limit: int | None) -> list[int]:
    return [rows[index] for index in subsample(len(rows), limit, "fix")]


def write_splits(file: Path, splits: Splits, folds: Iterable[int]) -> None:
    """`folds` are those of the rows that are cross-fitted, counted from 0."""
    unseen = splits.unseen.rows.table
    fold_of = {(unseen.name, place): fold + 1 for place, fold in zip(unseen.places, folds, strict=False)}
    lines = []
    for name, rows in splits.three.items():
        source, places = rows.rows.table.name, rows.rows.table.places
        lines += [(source, place, name, fold_of.get((source, place), "")) for place in places]
    write_csv(file, ["file", "place", "split", "fold"], lines)
