"""Search models, which score a document for a query.

An embedder is a `Model`: it encodes the two apart, and the score is their cosine. A reranker is a `Classifier` with one
output: it reads the two together, and the score is its raw logit.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from minbert.checkpoint.heads import is_reranker
from minbert.checkpoint.hub import model_folder
from minbert.checkpoint.weights import is_classifier
from minbert.classifier import Classifier, load_classifier
from minbert.io import InputError
from minbert.io.messages import quiet
from minbert.model import Model, load
from minbert.packing import Batch
from minbert.tokenizer import Tokens

SearchModel = Model | Classifier
Role = Literal["query", "document"]
_PROMPT_NAMES = {"query": ["query"], "document": ["document", "passage", "corpus"]}
# The e5 models were trained with these prompts, and their files do not say so.
_E5, _E5_PROMPTS = re.compile(r"\be5-(small|base|large)\b(?!.*instruct)"), {"query": "query: ", "document": "passage: "}


def search_kind(name: str | Path) -> Literal["embedder", "reranker"] | None:
    """What a checkpoint's own files say that it is. No weights are read."""
    folder = model_folder(name)
    if is_classifier(folder):
        return "reranker" if is_reranker(folder) else None
    return "embedder" if (folder / "modules.json").is_file() else None


def load_search_model(
    name: str | Path,
    *,
    device: str | torch.device = "auto",
    max_length: int | None = None,
    query_prompt: str | None = None,
    document_prompt: str | None = None,
) -> SearchModel:
    """A classifier with one output is a reranker, and any encoder an embedder. Saving it keeps the prompts."""
    model = load_embedder_or_reranker(name, device=device)
    return as_search_model(model, str(name), max_length, query_prompt, document_prompt)


def load_embedder_or_reranker(name: str | Path, *, device: str | torch.device) -> SearchModel:
    if not is_classifier(model_folder(name)):
        return load(name, device=device)
    with quiet():  # which kind of output it has makes no difference to a ranking
        return load_classifier(name, device=device)


def as_search_model(
    model: SearchModel, name: str, max_length: int | None, query_prompt: str | None, document_prompt: str | None
) -> SearchModel:
    """Gives a loaded model its prompts and its length, and refuses one that cannot rank."""
    if isinstance(model, Classifier):
        if query_prompt or document_prompt:
            raise InputError(f"{name} is a reranker, and --query-prompt and --document-prompt are for embedders")
        check_it_ranks(model, name)
        model.max_length = max_length or model.max_length
        return model

    pooling, asked = model.pooling, {"query": query_prompt, "document": document_prompt}
    general, prompts = dict(pooling.general), dict(pooling.prompts)
    # sentence-transformers saves its __version__, and "" for an unset prompt. Without that key, "" is deliberate.
    empty_means_unset = bool(general.pop("__version__", None))
    for role, prompt in asked.items():
        stored_prompt = _get_prompt(model, role)
        is_unset = stored_prompt is None or (empty_means_unset and not stored_prompt)
        if prompt is None:
            prompt = _E5_PROMPTS[role] if is_unset and _E5.search(model.history.origin) else stored_prompt
        if prompt is not None:
            prompts[role] = prompt  # the only name that every version of sentence-transformers reads
    model.pooling = replace(
        pooling,
        general=general | {"prompts": prompts},
        max_length=max_length or pooling.max_length or model.tokenizer.max_length,
        kept={key: value for key, value in pooling.kept.items() if not max_length},  # they hold other lengths
    )
    check_it_ranks(model, name)
    return model


def check_it_ranks(model: SearchModel, name: str) -> None:
    if isinstance(model, Model):
        if (similarity := _similarity(model)) not in ("cosine", "dot"):
            raise InputError(f"{name} scores by the {similarity} distance, and minbert follows cosine and dot")
        return
    task, *others = model.tasks.values()
    if others or task.form != "cls" or len(task.columns) == 1 or not (task.regression or task.one_logit):
        cause = "a classifier, and a reranker has one output for a pair of texts"
        raise InputError(f"{name} is {cause}. To audit its answers, give --input or --positive")


def tokenize(model: Model, texts: Sequence[str], role: Role) -> list[Tokens]:
    """An embedder's queries or documents, with their prompt, and cut at their length."""
    return model.sentences(texts, model.pooling.kept.get(f"{role}_length"), _get_prompt(model, role) or "")


def tokenize_pairs(model: Classifier, queries: Sequence[str], documents: Sequence[str]) -> list[Tokens]:
    (task,) = model.tasks.values()
    return [tokens for (tokens,) in model.tokenize(task, [queries, documents])]


def outputs(model: SearchModel, batch: Batch) -> Tensor:
    """An embedder's [N, D] vectors, or a reranker's [N, 1] scores, with gradients for training."""
    if isinstance(model, Model):
        return _finished(model, model.pooling.vectors(model.encoder(batch), batch).float())
    (task,) = model.tasks.values()
    return model.head(task)(model(task, model.model.encoder.embed(batch), batch))


class Ranker:
    """Scores documents for queries. Inputs with the same tokens are encoded once, and so get the very same score."""

    def __init__(self, model: SearchModel) -> None:
        self.model = model
        self._known: dict[tuple[bytes, int], NDArray[np.float32]] = {}

    def scores(self, query: str, documents: Sequence[str]) -> NDArray[np.float64]:
        if isinstance(self.model, Model):
            return self.vectors(documents, "document").astype(np.float64) @ self.vectors([query], "query")[0]
        return self._outputs(self.inputs(query, documents))[:, 0].astype(np.float64)

    def vectors(self, texts: Sequence[str], role: Role) -> NDArray[np.float32]:
        """An embedder's, whose products are the scores."""
        assert isinstance(self.model, Model)
        return self._outputs(tokenize(self.model, texts, role))

    def inputs(self, query: str, documents: Sequence[str]) -> list[Tokens]:
        """What the model reads of each document."""
        if isinstance(self.model, Model):
            return tokenize(self.model, documents, "document")
        return tokenize_pairs(self.model, [query] * len(documents), documents)

    def _outputs(self, inputs: Sequence[Tokens]) -> NDArray[np.float32]:
        keys, model = [(tokens.ids.tobytes(), tokens.prompt_length) for tokens in inputs], self.model
        if new := {key: tokens for key, tokens in zip(keys, inputs, strict=True) if key not in self._known}:
            if isinstance(model, Model):
                found = _finished(model, model.pooled(list(new.values()), for_classifier=False))
            else:
                (task,) = model.tasks.values()
                found = model.outputs(task, model.encoded(task, [(tokens,) for tokens in new.values()]))
            self._known.update(zip(new, found.numpy(), strict=True))
        return np.stack([self._known[key] for key in keys])


def _get_prompt(model: Model, role: str) -> str | None:
    """As in sentence-transformers, the first name that is present wins, even if its prompt is empty."""
    prompts = model.pooling.prompts
    return next((prompts[name] for name in _PROMPT_NAMES[role] if name in prompts), None)


def _similarity(model: Model) -> str:
    return model.pooling.general.get("similarity_fn_name") or "cosine"


def _finished(model: Model, vectors: Tensor) -> Tensor:
    vectors = model.pooling.finished(vectors)
    return F.normalize(vectors) if _similarity(model) == "cosine" else vectors
