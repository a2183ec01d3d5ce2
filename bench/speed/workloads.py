"""The texts that every contender gets."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import tokenizers
import torch

from minbert import Config, Model, Task, Tokenizer
from minbert.bench.encoders.stereoset import StereoSet
from minbert.bench.search.collection import Document, read_collection, read_names
from minbert.bench.search.search import Search
from minbert.io import Data, generator
from minbert.io.corpora import TRIPLETS, read_triplets
from minbert.io.data import SAMPLES
from minbert.tasks.finetuning.datasets import Split, read_builtin
from minbert.tasks.finetuning.settings import BUILTIN

MAX_LENGTH = 128
_POOL = 50  # batches that are sorted together, as by transformers' LengthGroupedSampler
# The rows in a batch, and the batches of each task in a round.
_SIZES = {"multitask-32": (32, 2), "multitask-8": (8, 2), "smart": (8, 3)}
FINE_TUNING = tuple(_SIZES)
_SIZES |= {"predict": (32, 6), "embed": (32, 6)}
_DOCUMENTS = {"search": 200, "search-tenfold": 2000}
SERVING = "audit", "predict", "embed", *_DOCUMENTS  # nothing is trained in these


class Part(NamedTuple):
    """Rows of one task, cut into batches in two ways. Both hold every row once."""

    task: Task | None  # none for triplets
    rows: Split
    shuffled: list[list[int]]
    grouped: list[list[int]]  # by length


class Workload(NamedTuple):
    name: str
    batch_size: int
    parts: Sequence[Part] = ()
    benchmark: StereoSet | None = None
    precision: str = "fp32"
    search: Search | None = None

    @property
    def rows(self) -> int:
        """The number of rows in one timed call."""
        if self.search:
            return len(self.search.collection.documents)
        return len(self.benchmark.items) if self.benchmark else sum(len(x.rows) for x in self.parts) // self.turns

    @property
    def steps(self) -> list[tuple[Part, int]]:
        """The tasks take turns."""
        return [(part, n) for n in range(len(self.parts[0].grouped)) for part in self.parts]

    @property
    def turns(self) -> int:
        """Timed calls in one round: one for each training step, or one for a whole pass."""
        return 1 if self.name in SERVING else len(self.steps)


def make(name: str, data: Data, tokenizer: Tokenizer) -> Workload:
    if name == "audit":
        return Workload(name, 32, benchmark=StereoSet(data, ["gender"], limit=40))
    if name in _DOCUMENTS:
        return Workload(name, 32, search=_search(data, _DOCUMENTS[name]))
    if name in ("polarize", "ablations"):
        texts = list(read_triplets(data.find(TRIPLETS)[0]))
        return Workload(name, 32, [_part(None, Split(texts, [0] * len(texts[0]), texts[0]), 32, 3, tokenizer)])
    size, batches = _SIZES[name]
    datasets = [read_builtin(key, data, BUILTIN[key][0]) for key in (["sst"] if name in SERVING else BUILTIN)]
    return Workload(name, size, [_part(dataset.task, dataset.train, size, batches, tokenizer) for dataset in datasets])


def _search(data: Data, count: int) -> Search:
    """The built-in résumés, among other documents that are each two sentences of SST."""
    suite = read_collection(data, None, None, None)
    (sentences,) = read_builtin("sst", data, BUILTIN["sst"][0]).train.texts
    picks = generator("documents").integers(len(sentences), size=(count - len(suite.documents), 2))
    others = [Document(str(n), f"{sentences[first]} {sentences[second]}") for n, (first, second) in enumerate(picks)]
    return Search(replace(suite, documents=[*suite.documents, *others]), read_names(data, None))


def _part(task: Task | None, rows: Split, size: int, batches: int, tokenizer: Tokenizer) -> Part:
    """A few batches that stand for an epoch: some from all through a sorted pool."""
    count = _POOL * size
    pool = rows.pick((generator("pool").permutation(max(len(rows), count))[:count] % len(rows)).tolist())
    lengths = [sum(map(len, pieces)) for pieces in zip(*map(tokenizer.pieces, pool.texts), strict=True)]
    order = sorted(range(len(pool)), key=lengths.__getitem__)
    starts = [size * int((n + 0.5) * _POOL / batches) for n in range(batches)]
    chosen = pool.pick([index for start in starts for index in order[start : start + size]])

    def cut(indices: Sequence[int]) -> list[list[int]]:
        return [list(indices[start : start + size]) for start in range(0, len(indices), size)]

    return Part(task, chosen, cut(generator("speed").permutation(len(chosen)).tolist()), cut(range(len(chosen))))


def random_model(folder: Path) -> Model:
    """bert-base's shape with random weights, and a vocabulary that keeps the sample's words whole."""
    splitter = tokenizers.pre_tokenizers.BertPreTokenizer()
    text = " ".join(path.read_text(encoding="utf-8") for path in sorted(SAMPLES.rglob("*.*"))).lower()
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted({x for x, _ in splitter.pre_tokenize_str(text)})]
    (folder / "vocab.txt").write_text("\n".join(words) + "\n", encoding="utf-8")
    model = Model(Config(), Tokenizer.load(folder, Config()))
    for parameter in model.parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=0.02)
    return model
