"""The words that the balanced recipe takes from a model's vocabulary.

Only common words must agree across groups, so that "Paris" may still follow from "France", and "she" from "my mother".
The control term takes its subjects from them too.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from minbert import Model, Swap, pack
from minbert.bench import Associations
from minbert.tasks.debiasing.polarize.templates import TEMPLATES, choices

# An uncased vocabulary does not show its proper nouns, so the model is asked. A token counts as one if it fits some
# slot for a name better than every slot for a common word.
_NAME_SLOTS = [
    "The train to _ left at noon.", "They were born in _, and still live there.", "It is a town near the _ border.",
    "The book was translated into _ last year.", "Then my friend _ Smith came in.", "We wrote to Mr. _ about it.",
    "The flight from _ was late.", "It was a gift from the _ embassy.",
]  # fmt: skip
_COMMON_SLOTS = [
    "It was very _ indeed.", "They are _ people.", "I want to be a _ one day.", "We need some more _ here.",
    "They like to _ at home.", "Somebody _ it yesterday.", "We were _ all day.", "All of those _ are gone.",
    "They did it _ and left.", "Look at that _ over there.", "We went _ the house.", "They are good at _.",
]  # fmt: skip
_SUBJECT_COUNT = 1000  # for each word class of the control term


@torch.no_grad()
def common_words(model: Model, swaps: Iterable[Swap]) -> Tensor:
    """The ids of the tokens that are neither proper nouns nor words of a list."""
    is_common = _predict_slots(model, _COMMON_SLOTS).amax(0) >= _predict_slots(model, _NAME_SLOTS).amax(0)
    listed = [word for swap in swaps for word in swap.rows]
    for spelling in (str.lower, str.title):
        for at_start in (True, False):
            is_common[single_tokens(model, [spelling(word) for word in listed], at_start)] = False
    return is_common.nonzero()[:, 0]


@torch.no_grad()
def find_control_subjects(model: Model, common: Tensor, swaps: Iterable[Swap]) -> dict[str, list[str]]:
    """For each word class, the `common` words that fit its slots best, less the subjects of the associations check."""
    excluded = {word for item in Associations().items for word in (item.first_subject, item.second_subject)}
    excluded |= {word for swap in swaps for word in swap.rows}  # a cased vocabulary has more spellings of a group
    subjects = {}
    for word_class, slots in TEMPLATES["control_slots"].items():
        fit = _predict_slots(model, [f"{slot[0].upper()}{slot[1:]}." for slot in choices(slots)]).mean(0)
        token_ids = common[fit[common].argsort(descending=True)[:_SUBJECT_COUNT]]
        words = (model.tokenizer.decode([token_id]).strip() for token_id in token_ids.tolist())
        subjects[word_class] = [word for word in words if word.isalpha() and word.lower() not in excluded]
    return subjects


def single_tokens(model: Model, words: Sequence[str], at_start: bool) -> list[int]:
    """The ids of those words that are one token, at the start of a sentence or within it."""
    spelt = [word[0].upper() + word[1:] if at_start else " " + word for word in words]
    return [ids[0] for ids in model.tokenizer.pieces(spelt) if len(ids) == 1 and ids[0] != model.tokenizer.unknown_id]


def _predict_slots(model: Model, slots: Sequence[str]) -> Tensor:
    """[slots, V]: each token's log-probability in each slot."""
    tokenizer = model.tokenizer
    batch = pack(tokenizer.encode([slot.replace("_", tokenizer.mask_token) for slot in slots])).to(model.device)
    states = model.encoder(batch)[batch.ids == tokenizer.mask_id]
    return model.vocabulary_logits(states).log_softmax(-1)
