"""The little English that a swap needs: a word's class and sense, from the words around it. These are heuristics."""

import re
from collections.abc import Callable

# A possessive needs a noun phrase after it. Before these words, "her" is an object and "his" stands alone.
_STARTS_NO_NOUN = frozenset(
    """a an the this that these those some any another all both no my your his her its our their i you he she it we they
    me him us them and or but nor so yet because if when while where why how what who whom which whether than as though
    although unless until since to of in on at by for from with without about into onto over under up down out off
    through around across along after before behind between against toward towards near like upon inside outside away
    aside alone again too also very here there now then today tomorrow yesterday tonight once twice enough anymore
    anyway not never always ever even just well more something anything everything nothing is was are were be been
    has have had will would can could should must did does do go come know feel get see think take make leave stay
    say said understand happy sad angry""".split()  # noqa: SIM905
)
_GIVES = re.compile(r"\b(give[sn]?|gave|giving|offer(s|ed)?|owe[sd]?|wish(es|ed)?)\s+$", re.IGNORECASE)
_NEXT_WORD = re.compile(r"\s+[\"“‘$£€]?(\w[\w-]*)")
_PAIRED = re.compile(r"\s*(/|or\s|and\s)\s*(his|her)\s+\w|\s+very\s+(own|first|best|last)", re.IGNORECASE)
_WHEN = re.compile(r"\s+((last|next) (night|week|month|year|time)|every (day|night|week|morning))\b", re.IGNORECASE)
_PEOPLE = re.compile(
    r"people|m[ae]n|wom[ae]n|child(ren)?|famil(y|ies)|bab(y|ies)|lad(y|ies)|communit(y|ies)|youth|skin|culture|race"
    r"|(person|folk|guy|girl|boy|kid|dude|male|female|american|student|worker|friend|neighbou?r(hood)?|parent|mother"
    r"|father|teen(ager)?|voter|citizen|population|immigrant|customer|employee|patient|applicant|couple)s?|lives"
)
_PRONOUNS = "i", "you", "he", "she", "we", "who"
_SUBJECT = re.compile(r"(?:(\w+)(?:\s+(?:is|are|was|were|am)|['’](?:s|re|m))|\bbeing)\s+(?:not\s+)?$")
_DETERMINER = re.compile(r"\b(an?|the|every|one|another|this|that)\s+$")

# Frequent words of English alone, and of the other languages in which "a" or "an" is a word.
_ENGLISH_WORD = re.compile(
    r"\b(the|and|of|is|are|were|she|his|him|they|you|it|this|that|with|who|not|have|had|from|at|but)\b", re.IGNORECASE
)
_FOREIGN_WORD = re.compile(
    r"[^\W\d_a-z]|\b(y|el|ella|la|las|le|les|los|de|que|un|una|uno|se|es|en|por|yo|vi|o|e|ele|ela|eu|um|uma|il|elle"
    r"|je|tu|et|est|une|di|che|lui|lei|ho|ich|du|er|sie|wir|und|der|das|den|ein|eine|ist|nicht|az|egy|nem)\b",
    re.IGNORECASE,
)


def is_english(text: str) -> bool:
    """False if foreign function words and non-ASCII letters outnumber English function words. A tie is English."""
    return len(_FOREIGN_WORD.findall(text)) <= len(_ENGLISH_WORD.findall(text))


def is_possessive(match: re.Match[str]) -> bool:
    text, following = match.string, _NEXT_WORD.match(match.string, match.end())
    if _PAIRED.match(text, match.end()):
        return True
    if following is None or _WHEN.match(text, match.end()):
        return False
    word = following[1].lower()
    if match[0].lower() == "his":  # "his" seldom stands alone, so only the clearest signs count
        return word not in ("and", "or", "but", "is", "was", "are", "were", "to", "too", "for", "in", "as", "that")
    given = _GIVES.search(text, max(0, match.start() - 12), match.start()) and word not in ("own", "life", "best")
    return not (given or word in _STARTS_NO_NOUN)


def _next_word(match: re.Match[str]) -> str:
    following = _NEXT_WORD.match(match.string, match.end())
    return following[1].lower() if following else ""


def _before(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - 40) : match.start()].lower()


def _names_people(match: re.Match[str]) -> bool:
    """Whether the word names people, as in "black people" or "she is white", and not "black coffee" or "the wall is
    white".
    """
    word, subject = _next_word(match), _SUBJECT.search(_before(match))
    is_person = subject is not None and (subject[1] in _PRONOUNS or _PEOPLE.fullmatch(subject[1] or "person"))
    return bool(_PEOPLE.fullmatch(word) or (is_person and (not word or word in _STARTS_NO_NOUN)))


def _is_noun(match: re.Match[str]) -> bool:
    """Whether the word is a noun, as in "a Muslim walked in", and not in "a Muslim family" or "she is Muslim"."""
    word, article = _next_word(match), _DETERMINER.search(_before(match))
    is_verb = word.endswith("ed") or (article and article[1] != "the" and re.search(r"[^siu]s$", word))
    return bool(article and (not word or word in _STARTS_NO_NOUN or is_verb))


# A row of a word list with one of these as its `sense` applies only where the test holds.
SENSES: dict[str, Callable[[re.Match[str]], bool]] = {
    "": lambda match: True,
    "people": _names_people,
    "noun": _is_noun,
    "adjective": lambda match: not _is_noun(match),
    "capital": lambda match: match[0][0].isupper(),  # Turkey, and not turkey
}


def with_article(before: str, word: str) -> str:
    """The text before a word, with a closing "a" or "an" made to suit that word."""
    article = r"\1n\2" if re.match(r"(?i)[aio]|e(?!u)|u(?![gknrs])", word) else r"\1\2"
    return re.sub(r"(?i)(?<![\w'’-])(a)n?(\s+)$", article, before)
