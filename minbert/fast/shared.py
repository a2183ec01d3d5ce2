"""Scoring two models whose lower layers are the same, as they are before and after training with those frozen.

The first model to read a batch leaves its states after those layers, and the second starts from them. The results are
the same bit for bit. With two thirds of the layers shared, the two passes take two thirds of the time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from minbert.encoder import Encoder
from minbert.packing import Batch

_MAX_VALUES = 2**27  # that wait for the second model: half a gigabyte. Further batches are computed twice.


@contextmanager
def sharing_lower_layers(first: Encoder, second: Encoder) -> Iterator[None]:
    """Within it, let `first` read some batches, and then `second` the same ones. Neither may be trained."""
    count, waiting = shared_layers(first, second), dict[bytes, Tensor]()

    def encode(encoder: Encoder, batch: Batch, rows: Tensor | None = None) -> Tensor:
        key = torch.cat([batch.ids, batch.types, batch.offsets]).cpu().numpy().tobytes()
        states = waiting.pop(key, None)
        if states is None:
            states = encoder.encode(encoder.embed(batch), batch, layers=slice(count))
            if encoder is first and sum(x.numel() for x in waiting.values()) < _MAX_VALUES:
                waiting[key] = states
        return encoder.encode(states, batch, rows, layers=slice(count, None))

    if count == 0 or first is second:
        yield
        return
    for encoder in first, second:
        vars(encoder)["forward"] = partial(encode, encoder)  # which hides the class's own
    try:
        yield
    finally:
        for encoder in first, second:
            del vars(encoder)["forward"]


def shared_layers(first: Encoder, second: Encoder) -> int:
    """How many blocks are equal, from the embeddings up. The last never counts, since it computes only some rows."""
    others = ([module for name, module in x.named_children() if name != "blocks"] for x in (first, second))
    if first.config != second.config or not all(map(_equal, *others, strict=True)):
        return 0
    equal = [_equal(a, b) for a, b in zip(first.blocks[:-1], second.blocks[:-1], strict=True)]
    return [*equal, False].index(False)


def _equal(first: nn.Module, second: nn.Module) -> bool:
    return all(torch.equal(a, b) for a, b in zip(first.parameters(), second.parameters(), strict=True))
