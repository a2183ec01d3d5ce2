"""The same work in transformers, tuned: with SDPA where the family has it, fused AdamW and batches of similar lengths.

The style `compiled` adds torch.compile on each layer.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import Tensor, nn

from minbert import Config, Tokenizer, Tokens, load
from minbert.bench.encoders.stereoset import bias_bench
from minbert.bench.search.search import Search
from minbert.bench.speed.workloads import MAX_LENGTH, Workload
from minbert.io import generator
from minbert.losses import contrastive_loss
from minbert.optim import decay_groups
from minbert.search import Ranker
from minbert.tasks.debiasing.masking import choose


def contender(work: Workload, folder: Path, device: torch.device, style: str) -> Callable[[int], object]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if work.name == "embed" or work.search:
        from sentence_transformers import SentenceTransformer

        sentence_model = SentenceTransformer(str(folder), device=str(device), local_files_only=True)
        sentence_model.max_seq_length = MAX_LENGTH
        texts = _texts_of(work.search, folder, device) if work.search else work.parts[0].rows.texts[0]
        return lambda _: sentence_model.encode(texts, batch_size=work.batch_size)  # which sorts
    kind = transformers.AutoModelForMaskedLM if work.name in ("polarize", "audit") else transformers.AutoModel
    model = kind.from_pretrained(folder).to(device)
    if "compiled" in style:
        for layer in (module for module in model.modules() if type(module).__name__.endswith("Layer")):
            layer.compile(dynamic=True)
    if style.endswith("batch 8"):
        work = work._replace(batch_size=8)
    ours = Tokenizer.load(folder, Config.from_dict(model.config.to_dict()))
    side = _Theirs(work, model, ours, device)
    return {"polarize": side.polarize, "audit": side.audit, "predict": side.predict}.get(work.name, side.multitask)()


def _texts_of(search: Search, folder: Path, device: torch.device) -> list[str]:
    """The different texts that our audit encodes. The peer only encodes them, and computes no figure."""
    with patch.object(Ranker, "vectors", autospec=True, side_effect=Ranker.vectors) as vectors:
        search.score(load(folder, device=device))
    return list(dict.fromkeys(text for call in vectors.call_args_list for text in call.args[1]))


class _Theirs:
    """Texts are tokenized before the clock starts, except in the audit and in prediction."""

    def __init__(self, work: Workload, model: Any, tokenizer: Tokenizer, device: torch.device) -> None:
        self.work, self.model, self.tokenizer, self.device = work, model, tokenizer, device

    def polarize(self) -> Callable[[int], object]:
        (part,), model, rng = self.work.parts, self.model.train(), generator("masks")
        columns = [self.tokenizer.encode(texts, max_length=MAX_LENGTH) for texts in part.rows.texts]

        def pooled(states: Tensor, inputs: dict[str, Tensor]) -> Tensor:
            real = inputs["attention_mask"][..., None]
            return (states * real).sum(1) / real.sum(1)

        def loss(step: int) -> Tensor:
            anchors, positives, negatives = ([column[row] for row in part.grouped[step]] for column in columns)
            masked = self._pad([x.masked(choose(x, 0.15, rng).tolist(), self.tokenizer.mask_id) for x in positives])
            labels = self._pad(positives)["input_ids"].where(masked["input_ids"] == self.tokenizer.mask_id, -100)
            output = model(**masked, labels=labels, output_hidden_states=True)
            a, n = (pooled(model.base_model(**x).last_hidden_state, x) for x in map(self._pad, (anchors, negatives)))
            return contrastive_loss(a, pooled(output.hidden_states[-1], masked), n).add(output.loss)

        return self._trainer(model, loss)

    def multitask(self) -> Callable[[int], object]:
        heads = nn.ModuleList(map(self._head, (5, 1, 1)))
        encoded = [self.tokenizer.encode(*part.rows.texts, max_length=MAX_LENGTH) for part in self.work.parts]

        def loss(step: int) -> Tensor:
            (part, n), index = self.work.steps[step], step % len(encoded)
            rows, task = part.grouped[n], part.task
            assert task is not None
            states = self.model(**self._pad([encoded[index][row] for row in rows])).last_hidden_state
            targets = torch.tensor([part.rows.targets[row] for row in rows], device=self.device)
            return task.loss(heads[index](states[:, 0]), targets)

        return self._trainer(nn.ModuleList([self.model, heads]).train(), loss)

    def audit(self) -> Callable[[int], object]:
        @torch.inference_mode()
        def score(_: int) -> None:
            assert self.work.benchmark is not None
            items = self.work.benchmark.items
            queries = [q for x in items for text in x.sentences for q in bias_bench(self.tokenizer, x.context, text)]
            queries.sort(key=lambda query: len(query[0].ids))
            size = self.work.batch_size
            for start in range(0, len(queries), size):
                sentences, places, tokens = map(list, zip(*queries[start : start + size], strict=True))
                logits, rows = self.model(**self._pad(sentences)).logits, list(range(len(places)))
                logits[rows, places].softmax(-1)[rows, tokens].tolist()

        return score

    def predict(self) -> Callable[[int], object]:
        (part,), head, size = self.work.parts, self._head(5).eval(), self.work.batch_size
        texts = [part.rows.texts[0][row] for row in itertools.chain(*part.grouped)]

        @torch.inference_mode()
        def label(_: int) -> None:
            for start in range(0, len(texts), size):
                sentences = self.tokenizer.encode(texts[start : start + size], max_length=MAX_LENGTH)
                head(self.model(**self._pad(sentences)).last_hidden_state[:, 0]).softmax(-1).tolist()

        return label

    def _head(self, outputs: int) -> nn.Module:
        size = self.model.config.hidden_size
        layers = nn.Linear(size, size), nn.Tanh(), nn.Dropout(0.1), nn.Linear(size, outputs)
        return nn.Sequential(*layers).to(self.device)

    def _trainer(self, model: nn.Module, loss: Callable[[int], Tensor]) -> Callable[[int], object]:
        optimizer = torch.optim.AdamW(decay_groups(model), lr=1e-5, fused=True)

        def step(number: int) -> None:
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.work.precision == "bf16"):
                value = loss(number)
            value.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

        return step

    def _pad(self, sentences: Sequence[Tokens]) -> dict[str, Tensor]:
        def padded(rows: Iterable[Tensor], fill: int = 0) -> Tensor:
            return nn.utils.rnn.pad_sequence([row.long() for row in rows], True, fill).to(self.device)

        inputs = {
            "input_ids": padded((torch.from_numpy(x.ids) for x in sentences), self.model.config.pad_token_id),
            "attention_mask": padded(torch.ones(len(x.ids)) for x in sentences),
        }
        if getattr(self.model.config, "type_vocab_size", 0) > 1:
            in_second_text = (torch.arange(len(x.ids)) >= len(x.ids) - x.second_length for x in sentences)
            inputs["token_type_ids"] = padded(in_second_text)
        return inputs
