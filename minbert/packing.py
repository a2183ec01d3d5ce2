"""Sentences of any lengths as one row of tokens, with no padding.

Every layer but attention treats tokens one by one, so it can run on a [T, D] matrix of real tokens. Only attention
needs a rectangle. It gets a grid of G groups of W slots, where W is the length of the longest sentence. Each group is
filled with whole sentences, and a mask keeps the sentences of a group apart:

    tokens   a a a a a b b c c c          grid   a a a a a
                                                 c c c b b
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from minbert.fast import move  # a faster form of x.to(device)
from minbert.tokenizer import Tokens

_NO_PROMPT = torch.zeros(1)  # broadcasts to any number of sentences


@dataclass(frozen=True)
class Batch:
    ids: Tensor  # [T]
    positions: Tensor  # [T] each token's place within its sentence
    types: Tensor  # [T] 1 in the second text of a BERT pair, else 0
    sentence: Tensor  # [T] the sentence that each token belongs to; N for filler
    offsets: Tensor  # [N + 1] where each sentence starts, and where the last one ends
    owners: Tensor  # [G, W] the sentence in each slot of the grid; -1 if the slot is empty
    slots: Tensor  # [T] each token's slot in the flattened grid
    prompt_lengths: Tensor = _NO_PROMPT  # [N] how many leading tokens a sentence model excludes from pooling

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def to(self, device: torch.device) -> Self:
        return replace(self, **{field.name: move(getattr(self, field.name), device) for field in fields(self)})


class Grid(NamedTuple):
    """Takes states from the packed layout to attention's padded one, and back."""

    slots: Tensor  # [T] each token's slot
    mask: Tensor  # [G, 1, W, W] added to attention's scores: 0 between two slots of one sentence, else −∞
    rows: Tensor | None = None  # [M] the tokens whose results are wanted, if not all are
    # Only the later networks use these two.
    positions: Tensor | None = None  # what their attention needs to know of positions
    in_chunks: bool = False  # whether a group's keys are also those of the groups beside it

    @classmethod
    def of(cls, batch: Batch, dtype: torch.dtype) -> Self:
        # Empty slots share the owner -1 and so attend to each other: no row of the softmax is empty.
        apart = batch.owners[:, None, :, None] != batch.owners[:, None, None, :]
        return cls(batch.slots, torch.zeros_like(apart, dtype=dtype).masked_fill_(apart, -math.inf))

    def pad(self, x: Tensor) -> Tensor:
        """[T, ·] to [G, W, ·], with zeros in the empty slots."""
        groups, _, width, _ = self.mask.shape
        padded = x.new_zeros(groups * width, x.shape[1]).index_copy_(0, self.slots, x)
        return padded.view(groups, width, -1)

    def unpad(self, x: Tensor) -> Tensor:
        """[G, W, ·] to [T, ·]."""
        return x.flatten(0, 1).index_select(0, self.slots)

    def wanted(self, x: Tensor) -> Tensor:
        """[T, ·] to the wanted [M, ·]."""
        return x if self.rows is None else x.index_select(0, self.rows)


def pack(sentences: Sequence[Tokens], *, round_up: bool = False) -> Batch:
    """Pack sentences in the order given.

    `round_up` appends filler sentences so that T takes few distinct values, which suits a GPU's kernels and
    allocator. Filler lies past the last offset, so nothing reads it.
    """
    if not sentences:
        raise ValueError("a batch needs at least one sentence")
    count = len(sentences)
    if round_up:
        sentences = [*sentences, *_filler(sentences)]
    lengths = np.array([len(tokens.ids) for tokens in sentences])
    first_text_lengths = lengths - [tokens.second_length for tokens in sentences]
    width = _rounded_up(int(lengths.max()), 8 if round_up else 1)

    offsets = np.cumsum([0, *lengths])
    sentence = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.arange(offsets[-1]) - offsets[sentence]
    first_slots, groups = _first_fit(lengths, width)
    slots = first_slots[sentence] + positions
    owners = np.full(groups * width, -1)
    owners[slots] = sentence
    return Batch(
        ids=torch.tensor(np.concatenate([tokens.ids for tokens in sentences])).long(),
        positions=torch.tensor(positions),
        types=torch.tensor(positions >= first_text_lengths[sentence]).long(),
        sentence=torch.tensor(sentence.clip(max=count)),
        offsets=torch.tensor(offsets[: count + 1]),
        owners=torch.tensor(owners).view(groups, width),
        slots=torch.tensor(slots),
        prompt_lengths=torch.tensor([tokens.prompt_length for tokens in sentences[:count]]),
    )


def _first_fit(lengths: NDArray[np.int64], width: int) -> tuple[NDArray[np.int64], int]:
    """Put each sentence, longest first, into the first group with room.

    Returns each sentence's first slot, and the number of groups.
    """
    first_slots = np.zeros_like(lengths)
    taken = np.zeros_like(lengths)  # slots, in each group
    for sentence in np.argsort(-lengths, kind="stable"):
        group = np.argmax(taken + lengths[sentence] <= width)
        first_slots[sentence] = group * width + taken[group]
        taken[group] += lengths[sentence]
    return first_slots, int(np.count_nonzero(taken))


def _filler(sentences: Sequence[Tokens]) -> list[Tokens]:
    """Sentences that bring T to the next of eight sizes per doubling. That adds at most an eighth to a large batch."""
    lengths = [len(tokens.ids) for tokens in sentences]
    total, longest = sum(lengths), max(lengths)
    missing = _rounded_up(total, max(16, 2 ** (total.bit_length() - 4))) - total
    return [Tokens(np.zeros(min(longest, missing - start), np.int32)) for start in range(0, missing, longest)]


def _rounded_up(value: int, unit: int) -> int:
    return math.ceil(value / unit) * unit
