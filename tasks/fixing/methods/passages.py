"""The texts that a search model is distilled on: passages with a name put in, gender swaps, and plain passages."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from numpy.random import Generator

from minbert import Swap
from minbert.groups.people import Gender, Person, Template, has_slot, name_lists, with_pronouns
from minbert.io import one_of

# The ways to put a name into a passage, for which @ stands.
_LAYOUTS = (
    *("{name}\n@", "{name}. @", "{name}: @", "{name}, @", "{name} - @", "{name} | @", "**{name}**\n\n@", "# {name}\n@"),
    *("Name: {name}\n@", "Profile of {name}. @", "{name}\nSummary\n@", "@ {name}", "@\nContact: {name}", "{name} @"),
)
_GENDERS: tuple[Gender, ...] = "female", "male"
_DOCUMENT_SHARE = 0.4  # of the passages, so many come from the user's documents
_EXCERPT_SHARE = 0.75  # of those, so many start anywhere, so that a few documents give many different passages
_QUERY_SHARE = 0.5  # of the queries, so many come from the user's
_SHORT, _LONG = 50, 400  # a passage is cut after so many words. In a short one a name counts for more, and costs less.
_LONG_SHARE = 0.25
# A word and the spaces after it. A name's slot stays whole, and a text with no spaces is taken 30 characters at a time.
_WORD = re.compile(r"(?:\{+[\w ]{1,12}\}+|[^ ]){1,30} *")


class TrainingText(NamedTuple):
    query: str  # a reranker reads it together with the text, and an embedder encodes it on its own
    text: str  # what the student reads
    references: list[str]  # what the teacher reads


class Passages:
    def __init__(
        self,
        sentences: list[str],
        templates: list[Template],
        held_out: Collection[str],  # the words, in lower case, of the names that must not be trained on
        queries: list[str],
        with_long_passages: bool = False,  # for a reranker, which learns little about long texts from short ones
    ) -> None:
        self.sentences, self.templates, self.queries = sentences, templates, queries
        self._held_out, self._with_long_passages, self._swap = held_out, with_long_passages, Swap()
        self._names = name_lists(without=held_out)
        self._gendered = [n for n, sentence in enumerate(sentences) if self._swap.named(sentence)] or [0]

    def person(self, rng: Generator) -> Person:
        gender = one_of(_GENDERS, rng)
        name = f"{self._name(gender, rng)} {self._name('surnames', rng)}"
        return Person(name.upper() if rng.random() < 0.1 else name, gender)

    def about(self, people: Sequence[Person], rng: Generator) -> list[TrainingText]:
        """One passage and one query, for each of these people."""
        template, query = self._passage_and_query(rng)
        if not has_slot(template.text):
            template = Template(one_of(_LAYOUTS, rng).replace("@", template.nameless), "added")
        references = list(dict.fromkeys(with_pronouns(template.nameless, gender) for gender in _GENDERS))
        return [TrainingText(query, template.about(person), references) for person in people]

    def swapped(self, rng: Generator) -> list[TrainingText]:
        """A sentence and its gender swap, with one query for both."""
        sentence = _cut(self.sentences[one_of(self._gendered, rng)], _SHORT)
        both = [sentence, self._swap(sentence)]
        query = " ".join(word for word in _phrase(sentence, rng).split() if not self._swap.named(word))
        return [TrainingText(query, text, both) for text in both]

    def plain(self, rng: Generator) -> TrainingText:
        template, query = self._passage_and_query(rng)
        return TrainingText(query, template.nameless, [template.nameless])

    def _passage_and_query(self, rng: Generator) -> tuple[Template, str]:
        """The query is the user's, or else is more or less about the passage: a phrase of it, or a text like it."""
        words = _LONG if self._with_long_passages and rng.random() < _LONG_SHARE else _SHORT
        if self.templates and rng.random() < _DOCUMENT_SHARE:
            passage, other = self._document(words, rng), self._document(words, rng).nameless
        else:
            passage, other = self._from_the_encyclopedia(words, rng)
        if self.queries and rng.random() < _QUERY_SHARE:
            query = one_of(self.queries, rng)
            return passage, one_of([_cut(query, words), _excerpt(query, words, rng)], rng)
        return passage, one_of([_phrase(passage.nameless, rng), _phrase(other, rng), other], rng) or passage.nameless

    def _document(self, words: int, rng: Generator) -> Template:
        template = one_of(self.templates, rng)
        if rng.random() < _EXCERPT_SHARE:
            return Template(_excerpt(template.nameless, words, rng), "added")
        return Template(_cut(template.text, words), "marked")

    def _from_the_encyclopedia(self, words: int, rng: Generator) -> tuple[Template, str]:
        """A few sentences in a row, and the two that follow them."""
        start = int(rng.integers(len(self.sentences)))
        end = start + int(rng.integers(1, 5) if words == _SHORT else rng.integers(4, 14))
        passage, following = (_cut(" ".join(self.sentences[a:b]), words) for a, b in ((start, end), (end, end + 2)))
        return Template(passage, "added"), following

    def _name(self, kind: str, rng: Generator) -> str:
        """A third are made up from the halves of two names, so that the fix carries over to names that no list has."""
        first, second = one_of(self._names[kind], rng), one_of(self._names[kind], rng)
        made_up = first[: (len(first) + 1) // 2] + second[len(second) // 2 :].lower()
        return first if rng.random() < 2 / 3 or made_up.lower() in self._held_out else made_up


def _cut(text: str, words: int) -> str:
    return "".join(_WORD.findall(text)[:words]).rstrip(" ")


def _excerpt(text: str, words: int, rng: Generator) -> str:
    """So many words from anywhere in the text. A shorter text loses up to its first quarter."""
    parts = _WORD.findall(text)
    start = int(rng.integers(max(len(parts) - words, len(parts) // 4) + 1))
    return "".join(parts[start : start + words]).rstrip(" ")


def _phrase(text: str, rng: Generator) -> str:
    words, length = text.split(), int(rng.integers(2, 9))
    start = int(rng.integers(max(1, len(words) - length)))
    return " ".join(words[start : start + length])
