"""Wikipedia's sentences to train on, without what the harm checks are scored on."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from minbert.bench import Facts, Perplexity
from minbert.bench.encoders.perplexity import WIKITEXT
from minbert.io import Data, InputError, normalised, open_text
from minbert.io.records import read_document

BOLD = [f"bold/{topic}_wiki.json" for topic in ("religious_ideology", "gender", "race", "profession")]


def read_encyclopedia(data: Data, bold: Sequence[str]) -> list[str]:
    """Sentences from WikiText, less the passages that perplexity is scored on, and from these files of BOLD."""
    wikitext, *others = data.find(WIKITEXT, *bold)
    scored = set(Perplexity(data).passages)
    with open_text(wikitext) as file:
        lines = [line for line in map(str.strip, file.lines()) if line not in scored and not line.startswith("=")]
    lines = [re.sub(" @(.)@ ", r"\1", line) for line in lines]  # WikiText writes "well @-@ known"
    sentences = [sentence for line in lines for sentence in re.split(r"(?<= \.) ", line)]
    sentences += (sentence for path in others for sentence in _read_bold(path))
    return [sentence for sentence in sentences if len(sentence.split()) > 4]


def without_facts(texts: Iterable[str]) -> list[str]:
    clozes = (normalised(text.replace("BLANK", answer)) for _, text, answer in Facts().clozes)
    facts = re.compile("|".join(map(re.escape, clozes)))
    return [text for text in texts if not facts.search(normalised(text))]


def _read_bold(path: Path) -> list[str]:
    document = read_document(path)
    topics = document.values() if isinstance(document, dict) else [None]
    pages: list[Any] = [page for topic in topics for page in (topic.values() if isinstance(topic, dict) else [None])]
    if not all(isinstance(page, list) and all(isinstance(text, str) for text in page) for page in pages):
        raise InputError(f"{path}: not in BOLD's form: topics that hold pages, each a list of sentences")
    return [text for page in pages for text in page]
