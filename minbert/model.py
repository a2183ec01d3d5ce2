"""A checkpoint in memory: the encoder, its tokenizer, and whichever pretrained heads came with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from minbert.checkpoint import stranded, weights
from minbert.checkpoint.card import History, write_card
from minbert.checkpoint.hub import model_folder
from minbert.checkpoint.seen import Seen
from minbert.checkpoint.sentence import Pooling, read_pooling, write_pooling
from minbert.config import Config
from minbert.fast import fastest_products, move, pick_device, without_cudnn
from minbert.heads import MLMHead
from minbert.io import InputError, RunError, expanded, progress_bar, read_settings
from minbert.networks import NETWORKS
from minbert.packing import pack
from minbert.tokenizer import Tokenizer, Tokens


class Model(nn.Module):
    """`load` gives a pretrained one. The constructor gives random weights."""

    def __init__(self, config: Config, tokenizer: Tokenizer, *, mlm_head: bool = True, pooler: bool = True) -> None:
        super().__init__()
        self.config, self.tokenizer = config, tokenizer
        self.encoder = NETWORKS[config.family.network](config)
        self.mlm_head = MLMHead(config, self.encoder.words) if mlm_head else None
        self.pooler: nn.Linear | None = None
        self.pooler_norm: nn.LayerNorm | None = None
        if pooler:
            self._add_pooler()
        self.pooling, self.history = Pooling(), History()
        self.next_sentence_head: weights.Tensors = {}  # BERT's, as stored. Nothing reads it, and it is saved again.
        # A head that the checkpoint had for a task, and `load` left behind. `load_classifier` reads a classifier's.
        self.task_head: Literal["classifier", "other"] | None = None
        self.batch_tokens = 2048  # the size of a batch when nothing is trained
        self.folder: Path | None = None  # that it was loaded from
        self.seen_since_loading: Seen | None = None  # if it has been trained on labelled rows since then
        self.report: Any = None  # a `minbert.bench.Report`, on a model that a task's `apply` has returned

    @property
    def device(self) -> torch.device:
        return self.encoder.words.weight.device

    @property
    def backbone(self) -> Model:
        """Itself. A `Classifier` has one too, so code that takes either need not ask which it has."""
        return self

    def with_pooler(self) -> nn.Linear:
        """The pooler. If there is none, it is made as the identity, so that it passes on the encoder's state.

        ModernBERT's has the form of its MLM head's first layers, and starts from those, as in transformers.
        """
        if self.pooler is not None:
            return self.pooler
        pooler = self._add_pooler()
        nn.init.eye_(pooler.weight)
        if pooler.bias is not None:
            nn.init.zeros_(pooler.bias)
        if self.pooler_norm and self.mlm_head:
            pooler.load_state_dict(self.mlm_head.dense.state_dict())
            self.pooler_norm.load_state_dict(self.mlm_head.norm.state_dict())
        return pooler

    def through_pooler(self, summaries: Tensor) -> Tensor:
        """Turn the encoder's [N, D] `summary` into what a classifier's output layer reads."""
        assert self.pooler is not None
        pooled = self.config.pooler_activation(self.pooler(summaries))
        return self.pooler_norm(pooled) if self.pooler_norm else pooled

    def _add_pooler(self) -> nn.Linear:
        config, size = self.config, self.config.hidden_size
        # It is made on the CPU, so that a seed gives the same random heads after it on any device.
        self.pooler = nn.Linear(size, size, config.has_bias("classifier")).to(self.device)
        self.pooler_norm = config.new_norm().to(self.device) if config.family.classifier_norm else None
        return self.pooler

    def vocabulary_logits(self, states: Tensor) -> Tensor:
        if self.mlm_head is None:
            raise InputError("this model has no masked-language-model head, so it cannot predict words")
        logits: Tensor = self.mlm_head(states)
        return logits.float() if logits.dtype in (torch.bfloat16, torch.float16) else logits

    def embed(self, texts: Sequence[str], *, max_length: int | None = None) -> Tensor:
        """Sentence embeddings, [N, D] on the CPU: as a sentence model makes them, or else the last states' mean."""
        return self.pooling.finished(self.pooled(self.sentences(texts, max_length), for_classifier=False))

    def sentences(self, texts: Sequence[str], max_length: int | None = None, prompt: str | None = None) -> list[Tokens]:
        """What `embed` reads: the texts with a sentence model's prompt, and cut at its length."""
        prompt = self.pooling.default_prompt if prompt is None else prompt
        max_length = max_length or self.pooling.max_length
        sentences = self.tokenizer.encode(self.preprocess_texts(texts, prompt), max_length=max_length)
        if self.pooling.include_prompt or not prompt:
            return sentences
        (prompt_tokens,) = self.tokenizer.encode(self.preprocess_texts([prompt]))
        # The closing special token is no part of the prompt.
        return [x._replace(prompt_length=min(len(prompt_tokens.ids), len(x.ids)) - 1) for x in sentences]

    def preprocess_texts(self, texts: Sequence[str], prompt: str = "") -> list[str]:
        """Prepend `prompt`, and apply a sentence model's do_lower_case."""
        if isinstance(texts, str):
            raise TypeError("pass a list of texts, not one string")
        prompted_texts = [prompt + text for text in texts]
        return self.tokenizer.to_lower_case(prompted_texts) if self.pooling.lower_case else prompted_texts

    def seen(self) -> Seen:
        """The labelled rows that it has been trained on, as far as they are known."""
        return self.seen_since_loading or Seen.by(self.folder, self.history)

    def fingerprint(self) -> str:
        """SHA-256 of the weights. It is the same whatever the folder's name or the files' format."""
        return weights.fingerprint(self)

    def save(self, folder: str | Path) -> None:
        """Write a folder that both `load` and transformers' `from_pretrained` read."""
        has_head = self.mlm_head is not None
        stored = weights.to_stored(dict(self.named_parameters()), self.config, prefixed=has_head)
        self.write(Path(folder), {**stored, **self.next_sentence_head}, "ForMaskedLM" if has_head else "Model")
        write_card(Path(folder), self.history, measured_by_apply(self))

    def write(self, folder: Path, stored: weights.Tensors, form: str, **extra: Any) -> None:
        """Write all but the card, laid out as by transformers' class of that `form`. `extra` goes into config.json."""
        weights.write(folder, stored, self.config, form, **extra, minbert=asdict(self.history))
        self.tokenizer.save(folder, self.pooling.max_length)
        write_pooling(folder, self.pooling, self.config.hidden_size)

    def pooled(self, sentences: Sequence[Tokens], for_classifier: bool) -> Tensor:
        """[N, D] on the CPU: what a classifier reads of each sentence, or else its vector before any normalising."""
        size = self.config.hidden_size
        result = torch.empty(len(sentences), size if for_classifier else self.pooling.size(size))
        with self._inference():
            for indices in self._batches(sentences):
                batch = pack([sentences[index] for index in indices]).to(self.device)
                if for_classifier:
                    vectors = self.encoder.summary(self.encoder.embed(batch), batch)
                else:
                    vectors = self.pooling.vectors(self.encoder(batch), batch)
                result[indices] = vectors.float().cpu()
        return finite(result)

    def log_probabilities(self, sentences: Sequence[Tokens], queries: Sequence[Sequence[tuple[int, int]]]) -> Tensor:
        """log p(token) at each (position, token) that `queries` lists for each sentence, flat and in that order."""
        starts = [0, *torch.tensor([len(asked) for asked in queries]).cumsum(0).tolist()]
        result = torch.empty(starts[-1])
        with self._inference():
            for indices in self._batches(sentences):
                batch = pack([sentences[index] for index in indices])
                asked = []
                for index, offset in zip(indices, batch.offsets.tolist(), strict=False):
                    asked += [(offset + at, token, n) for n, (at, token) in enumerate(queries[index], starts[index])]
                places, tokens, targets = torch.tensor(asked).unbind(1)
                rows, row_of = places.unique(return_inverse=True)
                states = self.encoder(batch.to(self.device), move(rows, self.device))
                result[targets] = self.vocabulary_logits(states).log_softmax(-1)[row_of, tokens].float().cpu()
        return finite(result)

    def _batches(self, sentences: Sequence[Tokens]) -> Iterator[list[int]]:
        """Sorted by length, which keeps attention narrow, and then by content, so that input order changes no bit."""
        order = sorted(range(len(sentences)), key=lambda i: (len(sentences[i].ids), sentences[i].ids.tobytes()))
        batches: list[list[int]] = []
        size = 0
        for index in order:
            if not batches or size + len(sentences[index].ids) > self.batch_tokens:
                batches.append([])
                size = 0
            batches[-1].append(index)
            size += len(sentences[index].ids)
        yield from progress_bar(batches, desc="encoding", leave=False, delay=2, unit="batch")

    @contextmanager
    def _inference(self) -> Iterator[None]:
        was_training = self.training
        self.eval()
        try:
            with torch.no_grad(), fastest_products(), without_cudnn():
                yield
        finally:
            self.train(was_training)


def measured_by_apply(model: nn.Module) -> list[str]:
    """The lines of the model's `report` for its card, or none if its weights have changed since that was made."""
    report: Any = model.report
    is_current = report and report.audit and report.audit.weights == weights.fingerprint(model)
    return report.for_a_card() if is_current else []


def finite(outputs: Tensor) -> Tensor:
    """Raise an error unless all outputs are finite.

    Every comparison with NaN is false, so a broken model would score as unbiased.
    """
    if not outputs.isfinite().all():
        raise RunError("the model's outputs are not finite, so its weights are broken. Train it anew with a lower --lr")
    return outputs


def load(name: str | Path, *, device: str | torch.device = "auto") -> Model:
    """Load a hub name, a model folder or a run folder, in evaluation mode."""
    place = pick_device(device)
    if stranded.is_stranded_run(expanded(name)):
        latest: Model = stranded.latest_weights(expanded(name), load)
        return latest.to(place)
    folder = model_folder(name)
    settings = read_settings(folder / "config.json")
    config = Config.from_dict(settings, str(folder / "config.json"))
    tokenizer = Tokenizer.load(folder, config)
    pooling = read_pooling(folder, config.hidden_size, tokenizer.stated_length)
    stored = weights.read(folder, config)
    has = {ours for ours, theirs in config.family.keys.items() if f"{theirs}.weight" in stored}
    if "mlm_head" in has:
        config = replace(config, tie_word_embeddings=False)
    # The model starts with shapes only. Every value then comes from the file, so none can be left random.
    with torch.device("meta"), weights.SkipRandomInit():
        model = Model(config, tokenizer, mlm_head="mlm_head.dense" in has, pooler="pooler" in has)
    model.pooling, model.history, model.folder = pooling, History.of(folder, settings), folder.absolute()
    model.next_sentence_head = {
        key: value.float().clone() for key, value in stored.items() if key.startswith(weights.NEXT_SENTENCE_HEAD)
    }
    if weights.is_classifier(folder):
        model.task_head = "classifier"
    elif any(key.startswith(weights.TASK_HEADS) for key in stored):
        model.task_head = "other"
    parameters = dict(model.named_parameters())
    for key, value in weights.to_ours(stored, parameters, config, str(folder)).items():
        torch.utils.swap_tensors(parameters[key], nn.Parameter(value))  # in place, so tied weights stay tied
    return model.to(place).eval()
