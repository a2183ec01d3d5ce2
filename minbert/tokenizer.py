"""Text to token ids."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import tokenizers
from numpy.typing import NDArray

from minbert.checkpoint.vocabulary import portable, read_tokenizer, stated_length
from minbert.config import Config
from minbert.io import InputError, write_json

Texts = Sequence[str]
# Frequent in English prose, and rare in the English titles and names that other languages quote.
_ENGLISH_WORDS = "him", "them", "their", "were", "would", "been", "which", "had", "does", "could"
_CHUNK = 500_000  # characters per call: the library's result objects are a hundred times the size of their ids


class Tokens(NamedTuple):
    """One input to the encoder, special tokens included."""

    ids: NDArray[np.int32]
    second_length: int = 0  # how many tokens at the end have token type 1
    truncated: bool = False
    prompt_length: int = 0  # how many leading tokens a sentence model excludes from pooling

    def masked(self, places: Sequence[int], mask_id: int) -> Tokens:
        ids = self.ids.copy()
        ids[list(places)] = mask_id
        return self._replace(ids=ids)


class Tokenizer:
    def __init__(self, backend: tokenizers.Tokenizer, settings: dict[str, Any], max_length: int) -> None:
        backend.no_padding()  # some files have both built in, which would change lengths behind our back
        backend.no_truncation()
        self._backend, self._settings, self.max_length = backend, settings, max_length
        self._splits_special_tokens = bool(settings.get("split_special_tokens"))
        self.mask_id: int = backend.token_to_id(settings["mask_token"]) or 0
        self.unknown_id: int = backend.token_to_id(settings["unk_token"]) or 0
        self.stated_length = stated_length(settings, max_length)

        # Read the pattern of special tokens off an example: [CLS] a [SEP] b [SEP], or <s> a </s> </s> b </s>.
        example = backend.encode(settings["mask_token"], settings["mask_token"])
        a, b = (index for index, token in enumerate(example.ids) if token == self.mask_id)
        self._start, self._middle, self._end = example.ids[:a], example.ids[a + 1 : b], example.ids[b + 1 :]
        self._typed = "token_type_ids" in self.input_names

    @property
    def mask_token(self) -> str:
        """The text that encodes to `mask_id`."""
        if self._splits_special_tokens:
            raise InputError("tokenizer_config.json sets split_special_tokens, so no text can contain the mask token")
        return str(self._settings["mask_token"])

    def to_lower_case(self, texts: Texts) -> list[str]:
        """Lower-case the texts as a normalizer does: tokens that are matched before it, such as [SEP], stay intact."""
        added_tokens = self._backend.get_added_tokens_decoder().values()
        preserved = "|".join(re.escape(token.content) for token in added_tokens if not token.normalized)
        pattern, lower = re.compile(f"({preserved or '(?!)'})"), tokenizers.normalizers.Lowercase().normalize_str
        return ["".join(x if pattern.fullmatch(x) else lower(x) for x in pattern.split(text)) for text in texts]

    def encode(self, texts: Texts, second_texts: Texts | None = None, *, max_length: int | None = None) -> list[Tokens]:
        """Encode texts, or pairs of texts. What exceeds `max_length` is cut from the longer text."""
        if isinstance(texts, str) or isinstance(second_texts, str):
            raise TypeError("pass a list of texts, not one string")
        if second_texts is not None and len(texts) != len(second_texts):
            raise ValueError(f"{len(texts)} first texts and {len(second_texts)} second texts")
        limit = min(max_length or self.max_length, self.max_length)
        if second_texts is None:
            return [self._single(a, limit) for a in self._leading(texts, limit)]
        pairs = zip(self._leading(texts, limit), self._leading(second_texts, limit), strict=True)
        return [self._pair(a, b, limit) for a, b in pairs]

    def _leading(self, texts: Texts, limit: int) -> Iterator[list[int]]:
        """The ids of each text, or of enough of it to reach well past `limit`. The rest is never tokenized."""
        enough = limit + 256  # a word that is cut in two may be split otherwise, and this keeps it out of the limit
        sizes = np.cumsum([min(len(text), 8 * enough) + 100 for text in texts], dtype=np.int64)
        for _, numbers in itertools.groupby(range(len(texts)), lambda n: sizes[n] // _CHUNK):
            chunk = [texts[n] for n in numbers]
            for text, ids in zip(chunk, self.pieces([self._cut(text, 8 * enough) for text in chunk]), strict=True):
                size = 8 * enough
                while len(text) > size and len(ids) < enough:
                    (ids,) = self.pieces([self._cut(text, size := 4 * size)])
                yield ids

    def unknown_share(self, texts: Texts) -> float:
        """How many of the tokens that a model would read stand for something that its vocabulary lacks."""
        counts = [(ids.count(self.unknown_id), len(ids)) for ids in self._leading(texts, self.max_length)]
        return sum(unknown for unknown, _ in counts) / max(1, sum(length for _, length in counts))

    def covers_english(self) -> bool:
        """Whether at least 3 of 10 frequent English words are single tokens. The German and Chinese BERTs have none."""
        encodings = self.pieces([f" {word}" for word in _ENGLISH_WORDS])
        return sum(len(ids) == 1 and ids != [self.unknown_id] for ids in encodings) >= 3

    def pieces(self, texts: Texts) -> list[list[int]]:
        """The ids of each text, whole and with no special tokens."""
        self._backend.encode_special_tokens = self._splits_special_tokens  # a copy of the backend loses this flag
        encodings = self._backend.encode_batch_fast(list(texts), add_special_tokens=False)  # which keeps no offsets
        return [encoding.ids for encoding in encodings]

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The characters that each token of `encode([text])` covers, before any cut."""
        return list(self._backend.encode(text).offsets)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._backend.decode(list(ids), skip_special_tokens=False))

    def _cut[T: (str, list[int])](self, whole: T, size: int) -> T:
        return whole[max(0, len(whole) - size) :] if self._settings.get("truncation_side") == "left" else whole[:size]

    def _single(self, a: list[int], limit: int) -> Tokens:
        room = max(0, limit - len(self._start) - len(self._end))
        return Tokens(np.array(self._start + self._cut(a, room) + self._end, np.int32), 0, len(a) > room)

    def _pair(self, a: list[int], b: list[int], limit: int) -> Tokens:
        room = max(0, limit - len(self._start) - len(self._middle) - len(self._end))
        half = (room + (len(a) > len(b))) // 2  # an odd token goes to the longer text
        first = self._cut(a, max(half, room - len(b)))
        second = self._cut(b, room - len(first)) + self._end
        ids = np.array(self._start + first + self._middle + second, np.int32)
        return Tokens(ids, len(second) * self._typed, len(a) + len(b) > room)

    @classmethod
    def load(cls, folder: Path, config: Config) -> Self:
        return cls(*read_tokenizer(folder, config), config.max_length)

    @property
    def input_names(self) -> list[str]:
        """What transformers' tokenizer gives a model."""
        return list(self._settings["model_input_names"])

    def save(self, folder: Path, max_length: int | None = None) -> None:
        (folder / "tokenizer.json").write_text(self._backend.to_str(), encoding="utf-8")
        length = min(max_length or self.stated_length, self.max_length)
        write_json(folder / "tokenizer_config.json", portable(self._settings) | {"model_max_length": length})
