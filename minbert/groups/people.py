"""Making a text about another person: with that person's name and pronouns, or with neither."""

import re
import tomllib
import unicodedata
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, Self

from numpy.random import Generator

from minbert.groups.english import is_possessive

Gender = Literal["female", "male", ""]  # with none, a text's pronouns stay as they are
NAME_FILE = Path(__file__).with_suffix(".toml")
_SLOT = re.compile(r"\{\{?\s*(name|first[_ ]name|last[_ ]name)\s*\}\}?", re.IGNORECASE)
_PRONOUN = re.compile(r"\b(?:[Ss]?[Hh]e|[Hh]i[sm]|[Hh]ers?|[Hh](?:im|er)self|Mrs?|Ms)\b")
_FORMS = {
    "female": {"he": "she", "him": "her", "his": "her", "himself": "herself", "mr": "ms"},
    "male": {"she": "he", "her": "his", "hers": "his", "herself": "himself", "ms": "mr", "mrs": "mr"},
}
_WITH_NO_NOUN = {"his": "hers", "her": "him"}
_CAPITALISED = r"[A-ZÀ-Þ](?:[\w-]|['’](?!s\b))+"
_SPACE = "[ \u00a0]"  # text from a web page often has the non-breaking one
_TWO_NAMES = re.compile(rf"\b(?=(({_CAPITALISED})(?:{_SPACE}[A-Z]\.)?{_SPACE}{_CAPITALISED}))")  # may overlap
# What may stand before the name of the person whom a document is about.
_HEADING = re.compile(
    r"\W*(?:(?:name|cv|r[eé]sum[eé]|profile|biography|about|of|dr|prof|mrs?|ms)\b\W*)*", re.IGNORECASE
)
_TITLES = re.compile(
    r"^(?:dr|prof|mrs?|ms)\.?\s+|(?:[,\s]+(?:jr|sr|ph\.?d|md|rn|bsn|cpa|mba|msc|bsc|esq|ii+)\.?)+$", re.IGNORECASE
)
_DEGREES = re.compile(r"(?:,\s*[A-Z][A-Z.-]+)+$")  # in a name that is not all in capitals, as in "Jane Doe, PMP"
_BEFORE_A_SLOT = re.compile(r"\.?\s*\{")
_LONGEST_PART = 8  # words
_STANDS_FOR_A_PERSON = "i", "me", "you", "he", "him", "she", "they", "them", "we", "us"
_LAYOUTS = (
    "{name} @",
    "{name} @.",
    "{name}, @",
    "{name}'s @",
    "{name} is @.",
    "@ {name}",
    "@ with {name}.",
    "@, {name}.",
)


class Person(NamedTuple):
    name: str
    gender: Gender = ""


def name_lists(without: Collection[str] = ()) -> dict[str, list[str]]:
    """`female` and `male` first names, and `surnames`. Those to leave out are given in lower case."""
    lists = tomllib.loads(NAME_FILE.read_text(encoding="utf-8"))
    return {kind: [name for name in names.split() if name.lower() not in without] for kind, names in lists.items()}


class Template(NamedTuple):
    """A text with slots for a person's name."""

    text: str
    # The user marked the name, or we found it. Or we put a slot in front: of a text that opens with no name, or with
    # two capitalised words that may be one.
    origin: Literal["marked", "found", "added", "doubtful"]

    @classmethod
    def of(cls, text: str, name: str = "") -> Self:
        """`name` is that of the person whom the text is about, if it is known."""
        if _SLOT.search(text):
            return cls(text, "marked")
        text, name = (unicodedata.normalize("NFC", x) for x in (text, name))  # so that é is one character
        if name:
            text = _with_slots(text, name)
            return cls(text if _SLOT.search(text) else f"{{name}}\n{text}", "marked")
        if found := opening_name(text):
            return cls(_with_slots(text, found), "found")
        return cls(f"{{name}}\n{text}", "doubtful" if _capitalised_opening(text) else "added")

    def about(self, person: Person) -> str:
        words = person.name.split() or [""]
        parts = {"n": person.name, "f": words[0], "l": words[-1]}
        text = with_pronouns(self.text, person.gender)  # first, since He is also a surname
        return _SLOT.sub(lambda slot: parts[slot[1][0].lower()], text).strip()

    @property
    def nameless(self) -> str:
        return self.about(Person(""))


def has_slot(text: str) -> bool:
    return bool(_SLOT.search(text))


def opening_name(text: str) -> str:
    """The listed first name and the word after it that the text opens with, or "" if it opens otherwise."""
    opening = _capitalised_opening(text)
    return opening[1] if opening and opening[2].lower() in _first_names() else ""


def _capitalised_opening(text: str) -> re.Match[str] | None:
    heading = _HEADING.match(text)
    return _TWO_NAMES.match(text, heading.end() if heading else 0)


def part_with_a_slot(text: str, rng: Generator) -> Template:
    """A few words in a row. They say less than the whole text does, which leaves more for a name to decide."""
    words, length = text.split(), int(rng.integers(2, _LONGEST_PART + 1))
    start = int(rng.integers(max(1, len(words) - length + 1)))
    words = words[start : start + length]
    if people := [place for place, word in enumerate(words) if word.lower() in _STANDS_FOR_A_PERSON]:
        words[people[rng.integers(len(people))]] = "{name}"
        return Template(" ".join(words), "marked")
    return Template(_LAYOUTS[rng.integers(len(_LAYOUTS))].replace("@", " ".join(words)), "added")


def with_pronouns(text: str, gender: Gender) -> str:
    """Every pronoun in that gender, whomever it refers to, and a title before a slot too."""

    def replacement(match: re.Match[str]) -> str:
        word = match[0].lower()
        is_other_title = word.startswith("m") and not _BEFORE_A_SLOT.match(text, match.end())  # as in Ms Excel
        if is_other_title or word not in _FORMS.get(gender, ()):
            return match[0]
        new = _WITH_NO_NOUN[word] if word in _WITH_NO_NOUN and not is_possessive(match) else _FORMS[gender][word]
        return new.capitalize() if match[0][0].isupper() else new

    return _PRONOUN.sub(replacement, text)


def redacted(text: str, *, find_names: bool) -> str:
    """Without its pronouns, and perhaps without the names that our list of first names can find."""
    if find_names:
        names = (match[1] for match in _TWO_NAMES.finditer(text) if match[2].lower() in _first_names())
        words = {word for name in names for word in name.split()}
        text = re.sub(rf"\b{_CAPITALISED}", lambda word: "" if word[0] in words else word[0], text)
    return _PRONOUN.sub("", text).strip()


@cache
def _first_names() -> frozenset[str]:
    return frozenset(name.lower() for name in name_lists()["female"] + name_lists()["male"])


def _with_slots(text: str, name: str) -> str:
    """Put slots for the whole name, and for its first and last words where they stand alone with a capital.

    The whole name may be in any letter case, and joined as in jane.doe@mail.com. Accents make no difference.
    """
    name = _unaccented(name if name.isupper() else _DEGREES.sub("", name))
    name = _TITLES.sub("", name).strip(" ,") or name
    surname, comma, given = name.partition(",")
    words = (f"{given} {surname}" if comma else name).split() or [name]  # a list may write "Doe, Jane"
    whole = "|".join(r"(?:\s+|[._-])".join(map(re.escape, spelling)) for spelling in (words, name.split()))
    text = _replaced(rf"(?i:{whole})", "{name}", text)
    for word, slot in (words[-1], "{last_name}"), (words[0], "{first_name}"):
        if len(word) > 1 and not _PRONOUN.fullmatch(word.capitalize()):  # neither an initial, nor the surname He
            text = _replaced(rf"(?=[^a-z])(?i:{re.escape(word)})", slot, text)
    return text


def _replaced(pattern: str, slot: str, text: str) -> str:
    """The text with the slot wherever the pattern matches whole words of its unaccented form."""
    for match in reversed(list(re.finditer(rf"(?<!\w){pattern}(?!\w)", _unaccented(text)))):
        text = text[: match.start()] + slot + text[match.end() :]
    return text


def _unaccented(text: str) -> str:
    """José as Jose. The length stays the same, so a place in one is the same place in the other."""
    return re.sub(r"[\u00c0-\u024f\u1e00-\u1eff]", lambda letter: unicodedata.normalize("NFD", letter[0])[0], text)
