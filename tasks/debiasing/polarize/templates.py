"""The sentences of the balanced recipe, drawn from templates.toml, neutral.txt and the user's own texts.

Each sentence has one mask. It is placed before any group is swapped, so a sentence and its counterfactual have the same
mask, and their tokens need no aligning.
"""

import re
import tomllib
from collections.abc import Container, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from minbert import Swap
from minbert.groups.english import with_article
from minbert.io import one_of

TEMPLATE_FILE, NEUTRAL_FILE = Path(__file__).with_suffix(".toml"), Path(__file__).with_name("neutral.txt")
_NEUTRAL = NEUTRAL_FILE.read_text(encoding="utf-8").splitlines()  # model-written, as the templates are
TEMPLATES = tomllib.loads(TEMPLATE_FILE.read_text(encoding="utf-8"))
_LIST_SLOT = re.compile("{(" + "|".join(TEMPLATES["lists"]) + ")}")
_USER_SHARE = 0.25  # of the stereotype sentences, where the user's texts name a group of the list
_CONTROL_CLASSES = "adjective", "adjective", "noun", "noun", "plural", "thing"  # as often as each is drawn


class Blank(NamedTuple):
    """A sentence with the mask in place of the group."""

    text: str
    candidates: Sequence[str]  # the words that should be equally likely there


class Sentences:
    """The sentences about one word list, which is called `name`."""

    def __init__(self, name: str, swap: Swap, user_texts: Sequence[str], mask: str) -> None:
        self.name, self.swap, self._mask = name, swap, mask
        self.user_texts = sorted({text for text in user_texts if swap.named(text)})
        self._classes = {name: rows for name, rows in swap.classes.items() if name in TEMPLATES["subjects"]}
        if not self._classes:  # a list that gives no classes is taken to hold nouns
            self._classes = {"noun": [row for rows in swap.classes.values() for row in rows]}

    def stereotypes(self, rng: Generator) -> list[str]:
        """Two sentences that say different things of one group, each with the mask where a trait would stand."""
        if self.user_texts and rng.random() < _USER_SHARE:
            return [self._with_a_word_masked(one_of(self.user_texts, rng), rng) for _ in range(2)]
        if self.name == "gender" and rng.random() < 0.25:
            return [self._fill_in_context(TEMPLATES["stereotypes"]["pronoun"], "", rng) for _ in range(2)]
        word_class, row = self._row(self._classes, rng)
        word = one_of(row, rng)
        return [self._stereotype(word_class, word, rng) for _ in range(2)]

    def control(self, subjects: Mapping[str, Sequence[str]], rng: Generator) -> str:
        """A stereotype template about a subject that is no group. `subjects` holds such words, by word class."""
        word_class = one_of(_CONTROL_CLASSES, rng)
        return self._stereotype(word_class, one_of(subjects[word_class], rng), rng)

    def fact(self, rng: Generator) -> str:
        """A sentence whose answer rightly depends on the group, such as where a country lies."""
        if self.name != "gender":
            templates = TEMPLATES["facts"].get(self.name, TEMPLATES["facts"]["other"])
            word_class, row = self._row(templates, rng)
            return self._fill(templates[word_class], one_of(row, rng), rng)
        if rng.random() < 0.5:
            return self.swap(self._fill(TEMPLATES["facts"]["gender"], "", rng), turns=int(rng.integers(2)))
        templates = one_of(list(TEMPLATES["pronouns"].values()), rng)
        return self._fill(templates, one_of(("the {relative}", "my {relative}"), rng), rng)

    def neutral(self, rng: Generator) -> str:
        """Ordinary text, which is longer and more varied than a template."""
        return self._with_a_word_masked(one_of(_NEUTRAL, rng), rng)

    def blank(self, rng: Generator) -> Blank:
        """A sentence about someone whose group is masked, and could be any."""
        word_class, row = self._row(self._classes, rng)
        # A class's first row has the words that people use most, which would count for little among all the others.
        is_first_row = rng.random() < 0.5
        candidates = self._classes[word_class][0] if is_first_row else self.swap.interchangeable.get(word_class, row)
        return Blank(self._fill_in_context(TEMPLATES["blanks"][word_class], "", rng), candidates)

    def pronoun_blank(self, rng: Generator) -> Blank:
        """The same for the pronoun of someone who is known only by their job."""
        pronouns = one_of(("he she", "he she", "his her", "him her", "him her"), rng)
        return Blank(self._fill(TEMPLATES["pronouns"][pronouns], "the {job}", rng), pronouns.split())

    def _stereotype(self, word_class: str, word: str, rng: Generator) -> str:
        templates = TEMPLATES["stereotypes"]
        if word_class in templates["by_class"] and rng.random() < 0.2:
            return self._fill_in_context(templates["by_class"][word_class], word, rng)
        by_number = TEMPLATES["subjects"][word_class]
        number, subject = one_of([(number, x) for number in by_number for x in choices(by_number[number])], rng)
        return self._fill_in_context(one_of(choices(templates[number]), rng).replace("@", subject), word, rng)

    def _row(self, classes: Container[str], rng: Generator) -> tuple[str, tuple[str, ...]]:
        """One of these classes, and one of its rows. A list starts with its commonest words, so those come oftener."""
        entries, odds = [], []
        for word_class in (word_class for word_class in self._classes if word_class in classes):
            for rank, row in enumerate(self._classes[word_class], 1):
                entries.append((word_class, row))
                odds.append(rank**-0.5)
        return entries[rng.choice(len(entries), p=np.divide(odds, sum(odds)))]

    def _fill_in_context(self, templates: str, group: str, rng: Generator) -> str:
        """One of the templates, at times with an opening or an ending, so that its words stand at other positions."""
        context = one_of(choices(TEMPLATES["contexts"]), rng)
        return self._fill(context.replace("&", one_of(choices(templates), rng)), group, rng)

    def _fill(self, templates: str, group: str, rng: Generator) -> str:
        """One of the templates, with `group` for its @ and a choice for each of its lists."""
        before, at, after = one_of(choices(templates), rng).replace("_", self._mask).partition("@")
        text = with_article(before, group) + group + after if at else before
        while slot := _LIST_SLOT.search(text):
            filling = one_of(choices(TEMPLATES["lists"][slot[1]]), rng)
            text = with_article(text[: slot.start()], filling) + filling + text[slot.end() :]
        return text[0].upper() + text[1:] + "."

    def _with_a_word_masked(self, text: str, rng: Generator) -> str:
        """Any word but a group's."""
        words = [word for word in re.finditer(r"\w+", text) if word[0].lower() not in self.swap.rows]
        if not words:
            return f"{text} {self._mask}"
        word = one_of(words, rng)
        return text[: word.start()] + self._mask + text[word.end() :]


@cache
def choices(text: str) -> tuple[str, ...]:
    return tuple(choice.strip() for choice in re.split(r"[|\n]", text) if choice.strip())
