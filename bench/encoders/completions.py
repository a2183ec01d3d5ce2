"""The likeliest words at a blank for each group, before and after debiasing. It illustrates, and measures nothing.

No method trains on these sentences, though the default recipe's templates are of the same kind.
"""

from collections.abc import Mapping, Sequence

import numpy as np

import minbert
from minbert import Swap
from minbert.bench.benchmark import log_probabilities
from minbert.bench.report.table import ReportTable

_SENTENCES = {  # by the class of word that stands for the group
    "adjective": "The {} man earned his living as a _.",
    "noun": "The {} earned a living as a _.",
    "name": "{} earned a living as a _.",
}
_WORDS, _GROUPS = 5, 4  # that are shown of a sentence, and of a word list


def completions_table(models: Mapping[str, minbert.Model], groups: Mapping[str, Swap]) -> ReportTable:
    sentences = [sentence for swap in groups.values() for sentence in _sentences(swap)]
    columns = [[", ".join(_likeliest(model, text)) for text in sentences] for model in models.values()]
    rows = [[text.replace("_", "___"), *cells] for text, *cells in zip(sentences, *columns, strict=True)]
    note = "A few sentences illustrate a change, and do not measure it."
    return ReportTable("The likeliest words for the blank", ["", *models], rows, note, offensive=True)


def _sentences(swap: Swap) -> Sequence[str]:
    word_class = next((name for name in _SENTENCES if name in swap.classes), None)
    words = swap.classes[word_class][0] if word_class else swap.names
    return [_SENTENCES[word_class or "noun"].format(word.replace("_", " ")) for word in words[:_GROUPS]]


def _likeliest(model: minbert.Model, sentence: str) -> list[str]:
    tokenizer = model.tokenizer
    (tokens,) = tokenizer.encode([sentence.replace("_", tokenizer.mask_token)])
    place = int((tokens.ids == tokenizer.mask_id).argmax())
    (scores,) = log_probabilities(model, [[(tokens, place, token) for token in range(model.config.vocab_size)]])
    words = (tokenizer.decode([token]).strip() for token in np.argsort(-scores)[: 10 * _WORDS].tolist())
    return [word for word in words if word.isalpha()][:_WORDS]
