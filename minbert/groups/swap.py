"""Rewriting a text for the other gender, or for each of the K groups that a word list tells apart."""

import copy
import functools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from numpy.random import Generator

from minbert.groups.english import SENSES, is_english, is_possessive, with_article
from minbert.io import Data, InputError, Source, as_class, expanded, read_table
from minbert.io.messages import suggestion
from minbert.io.records import read_document

# Each CSV file beside this one is built in under its name. They are model-written.
GROUPS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.csv"))}
Row = tuple[str, ...]
Words = Source | list[Row]  # a table, or its rows
_THEIRS, _THEIR_FILE = "bias-bench:", "wordlists/bias_attribute_words.json"
_MAX_GROUPS = 100
_INTERCHANGEABLE = "adjective", "plural", "noun", "name", "place"  # any word of such a class may stand for any other
_PRONOUNS = {"his": "her", "her": "his", "him": "her", "hers": "his"}
_FIRST_TWO = {
    "word": ["word", "group1", "a", "from", "male"],
    "counterpart": ["counterpart", "group2", "b", "to", "swap", "female"],
}


class _Entry(NamedTuple):
    """A row of a word list."""

    words: Row
    sense: str = ""  # in which it applies
    word_class: str = ""


def _read_words(source: Words, senses: bool) -> list[_Entry]:
    """The rows of a table with the columns `word` and `counterpart`, or `group1`, `group2`, `group3` and so on."""
    if isinstance(source, list):
        return [_Entry(row) for row in source]
    more = ["sense", "class", *(f"group{n}" for n in range(3, _MAX_GROUPS + 2))]
    table = read_table(source, _FIRST_TWO, {name: [name] for name in more})
    kinds = [as_class(kind) if senses else "" for kind in table.columns.pop("sense")]
    classes = [as_class(kind) for kind in table.columns.pop("class")]
    columns = {name: words for name, words in table.columns.items() if any(words)}
    if len(columns) > _MAX_GROUPS:
        raise InputError(f"{source}: more than the limit of {_MAX_GROUPS} groups")
    for name, words in columns.items():
        if not all(words):
            raise table.error(words.index(""), f"{name} is empty. Every row needs a word for each group")
    if unknown := next((kind for kind in kinds if kind not in SENSES), None):
        raise table.error(kinds.index(unknown), f"the sense {unknown!r} is none of {', '.join(filter(None, SENSES))}")
    return list(map(_Entry, zip(*columns.values(), strict=True), kinds, classes, strict=True))


@functools.cache
def _read_built_in(file: Path, senses: bool) -> list[_Entry]:
    """A run asks for the same few lists many times."""
    return _read_words(file, senses)


def _entries_of(source: Words, senses: bool) -> list[_Entry]:
    if isinstance(source, Path) and source in GROUPS.values():
        return _read_built_in(source, senses)
    return _read_words(source, senses)


class Swap:
    """`Swap()("She thanked her brother")` is "He thanked his sister".

    `words` is a table with K interchangeable words a row. Each is replaced by the next in its row, and where a word is
    listed twice the first row wins. It adds to the built-in gender words, or stands alone if `gender` is false.
    With `grammar`, a row applies only in its `sense`, a name keeps its capital, and "a" and "an" follow the new
    word. A user's list may be in any language, so with one the articles change only in English text.
    """

    def __init__(self, words: str | Words | None = None, *, gender: bool = True, grammar: bool = False) -> None:
        sources: list[Words] = [Path(words) if isinstance(words, str) else words] if words else []
        self._entries: dict[str, list[_Entry]] = {}  # for a word in lower case, its rows, each turned to start with it
        self.classes: dict[str, list[Row]] = {}  # the rows, by their `class`
        self._places: dict[str, int] = {}  # of each word in its first row
        self.names: Row = ()  # of the groups: the words of the first row
        for source in [*sources, GROUPS["gender"]] if gender else sources:
            for row, sense, word_class in _entries_of(source, senses=grammar):
                self.classes.setdefault(word_class, []).append(row)
                self.names = self.names or row
                for place, word in enumerate(row):
                    turned = _Entry(row[place:] + row[:place], sense, word_class)
                    for key in dict.fromkeys([word, unicodedata.normalize("NFC", word)]):  # a Mac may split its accents
                        self._entries.setdefault(key.lower(), []).append(turned)
                        self._places.setdefault(key.lower(), place)
        self.interchangeable = {  # all the words of each class in which any may stand for any other
            word_class: list(dict.fromkeys(word for row in rows for word in row))
            for word_class, rows in self.classes.items()
            if grammar and word_class in _INTERCHANGEABLE
        }
        # No row can say when "her" is "his" and when "him". A list that only pairs them up gets the grammar for it.
        listed = [entry.words for word in ("her", "his", "him") for entry in self._entries.get(word, ())]
        usual = all({*map(str.lower, row)} in ({"his", "her"}, {"him", "her"}, {"his", "hers"}) for row in listed)
        self._is_built_in = words in GROUPS.values()
        self._grammar, self._pronouns = grammar, usual and (gender or bool(listed))
        for row in _PRONOUNS.items() if self._pronouns else ():
            self._entries[row[0]] = [_Entry(row)]
            self._places.setdefault(row[0], int(row[0].startswith("her")))
        # A word with no context takes its first row that needs none, or else its first.
        self.rows = {word: min(entries, key=lambda x: x.sense != "").words for word, entries in self._entries.items()}
        self.counterparts = {word: row[1] for word, row in self.rows.items()}
        self.size = math.lcm(*map(len, self.rows.values()))  # K: after so many turns, every row is back
        self._pattern = any_word(self._entries)

    @classmethod
    def of(cls, groups: str | Source) -> Self:
        """One kind of groups alone: gender, race, religion, names, identities, or a table."""
        if groups == "gender":
            return cls()
        return cls(GROUPS.get(groups, groups) if isinstance(groups, str) else groups, gender=False, grammar=True)

    def __call__(self, text: str, turns: int = 1) -> str:
        return self._rewritten(text, lambda match: self._replacement(match, turns))

    def drawn(self, text: str, rng: Generator) -> str:
        """One of the other variants, at random. A word for people or a place may become any other of its class."""
        turns, pick = int(rng.integers(1, self.size)), rng.random()

        def replacement(match: re.Match[str]) -> str:
            entry = self._entry(match)
            peers = self.interchangeable.get(entry.word_class, [])
            if len(peers) < 2:
                return self._replacement(match, turns)
            listed = entry.words[0]
            shift = 1 + int(pick * (len(peers) - 1))  # the same for all, so different words get different replacements
            other = peers[(peers.index(listed) + shift) % len(peers)]
            return other if match[0] == listed and match.start() else _cased(other, match[0], False)

        return self._rewritten(text, replacement)

    def _rewritten(self, text: str, replacement: Callable[[re.Match[str]], str]) -> str:
        parts, end = list[str](), 0
        adjusts_articles = self._grammar and (self._is_built_in or is_english(text))
        for match in self._pattern.finditer(text):
            before, word = text[end : match.start()], replacement(match)
            parts += with_article(before, word) if adjusts_articles and word != match[0] else before, word
            end = match.end()
        return "".join(parts) + text[end:]

    def without(self, words: Iterable[str]) -> Self:
        """The same, less every row that has one of these words, alone or in a phrase."""
        rest, held = copy.copy(self), any_word(words).search
        kept = {word: [x for x in entries if not any(map(held, x.words))] for word, entries in self._entries.items()}
        rest._entries = {word: entries for word, entries in kept.items() if entries}
        rest.interchangeable = {
            word_class: [word for word in peers if not held(word)] for word_class, peers in self.interchangeable.items()
        }
        rest.rows = {word: entries[0].words for word, entries in rest._entries.items()}
        return rest

    def variants(self, text: str) -> list[str]:
        """The K texts, of which the first is `text` itself."""
        return [self(text, turns) for turns in range(self.size)]

    def named(self, text: str) -> set[int]:
        """The places, in the rows, of the groups that a text names."""
        found = (match[0] for match in self._pattern.finditer(text) if self._replacement(match, 1) != match[0])
        return {self._places[word.lower()] for word in found}

    def _entry(self, match: re.Match[str]) -> _Entry:
        """The first row that has this word in the sense that it has here. Without one, the word stays as it is."""
        entries = self._entries.get(match[0].lower(), ())
        return next((entry for entry in entries if SENSES[entry.sense](match)), _Entry((match[0],)))

    def _replacement(self, match: re.Match[str], turns: int) -> str:
        word, row = match[0], self._entry(match).words
        if turns % len(row) == 0 or word in ("ms", "MS"):  # a unit or an abbreviation, and no title
            return word
        other = row[turns % len(row)]
        if self._pronouns and word.lower() in ("her", "his") and not is_possessive(match):
            other = "him" if word.lower() == "her" else "hers"
        return _cased(other, word, self._grammar and word == row[0])


Groups = dict[str, Swap]  # word lists, by their names


def _cased(new: str, old: str, as_listed: bool) -> str:
    if old.isupper() and len(old) > 1:
        return new.upper()
    if old[0].isupper():
        return new[0].upper() + new[1:]
    return new if as_listed else new.lower()


def any_word(words: Iterable[str]) -> re.Pattern[str]:
    """Matches whole words, in any case, and the longest first."""
    # For speed, a place in a text meets only the words with its letter: (?=[h])(?:hers|her|he)|(?=[s])(?:she|son).
    by_initial: dict[str, list[str]] = {}
    for word in sorted(filter(None, words), key=len, reverse=True):
        by_initial.setdefault(word[0].upper().casefold()[0], []).append(word)  # upper: "ı" matches "i" too
    branches = []
    for similar in by_initial.values():
        initials = re.escape("".join(sorted({word[0] for word in similar})))
        longest_first = "|".join(map(re.escape, similar))
        branches.append(f"(?=[{initials}])(?:{longest_first})")
    either = "|".join(branches) or "(?!)"  # with no words, nothing matches
    return re.compile(rf"(?<!\w)({either})(?!\w)", re.IGNORECASE)


def read_groups(data: Data, names: Sequence[str]) -> dict[str, Swap]:
    """What --groups names: built-in lists, bias-bench's, and the user's files."""

    def read(n: int, name: str) -> Swap:
        if name.startswith(_THEIRS):
            return Swap(_of_bias_bench(data, name.removeprefix(_THEIRS)), gender=False)
        if name not in GROUPS and not expanded(name).exists():
            raise InputError(f"--groups {name}: no such file, and no built-in list. {suggestion(name, GROUPS)}")
        return Swap.of(name if name in GROUPS else data.own(f"groups:{n}", expanded(name)))

    return {name: read(n, name) for n, name in enumerate(names)}


def _of_bias_bench(data: Data, name: str) -> list[Row]:
    (path,) = data.find(_THEIR_FILE)
    lists = document if isinstance(document := read_document(path), dict) else {}
    if name not in lists:
        raise InputError(f"--groups {_THEIRS}{name}: {path} has no such list. {suggestion(name, lists)}")
    rows: list[Any] = lists[name] if isinstance(lists[name], list) and lists[name] else [None]
    if not all(isinstance(row, list) and len(row) > 1 and all(x and isinstance(x, str) for x in row) for row in rows):
        raise InputError(f"{path}: {name} is not a list of rows, each of two or more words")
    return list(map(tuple, rows))


def by_name(swaps: Mapping[str, Swap]) -> dict[str, Swap]:
    """A file's list goes by the file's name without its folder and suffix, unless another list has that name too."""
    stems = [Path(name).stem for name in swaps]
    return {stem if stems.count(stem) == 1 else name: swaps[name] for stem, name in zip(stems, swaps, strict=True)}
