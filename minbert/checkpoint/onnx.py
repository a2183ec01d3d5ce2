"""A model as an ONNX graph, which takes the padded inputs that transformers' tokenizer gives."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minbert.checkpoint.heads import output_layer
from minbert.checkpoint.sentence import Pooling
from minbert.classifier import Classifier, Task
from minbert.model import Model
from minbert.packing import Batch, pack
from minbert.tokenizer import Tokens

_ONE_FILE = 1.9e9  # bytes. Protobuf ends at 2 GB, so larger weights go into a second file.


class Padded(nn.Module):
    """The encoder's own layers, run on a grid that has one sentence in each row."""

    def __init__(self, model: Model | Classifier, task: Task | None, words: bool) -> None:
        """The graph gives the logits of `task`, or with `words` those of the vocabulary, or else states and
        embeddings.
        """
        super().__init__()
        self.model, self.words = model.backbone, words
        self.head = output_layer(task, model.head(task)) if task and isinstance(model, Classifier) else None
        self.output_names = ["logits"] if task or words else ["last_hidden_state", "sentence_embedding"]

    def forward(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        ids, mask, model = inputs["input_ids"], inputs["attention_mask"], self.model
        slots = torch.arange(ids.numel())
        batch = Batch(
            ids=ids.flatten(),
            types=inputs.get("token_type_ids", torch.zeros_like(ids)).flatten(),
            positions=(mask.cumsum(1) - 1).clamp(min=0).flatten(),
            owners=mask,
            slots=slots,
            sentence=slots,  # the encoder reads neither this nor the offsets
            offsets=slots,
        )
        if self.head and not model.config.classifies_the_mean:
            first = model.encoder(batch, slots.view_as(ids)[:, 0] + mask.argmax(1))
            return [F.linear(model.through_pooler(first), *self.head)]
        states = model.encoder(batch).unflatten(0, ids.shape)
        if self.head:
            return [F.linear(model.through_pooler(Pooling().of_padded(states, mask)), *self.head)]
        if self.words:
            return [model.vocabulary_logits(states)]
        return [states, model.pooling.finished(model.pooling.of_padded(states, mask))]

    def inputs(self, sentences: Sequence[Tokens]) -> dict[str, Tensor]:
        def padded(rows: list[Tensor], value: int = 0) -> Tensor:
            return nn.utils.rnn.pad_sequence([row.long() for row in rows], True, value)

        found = {
            "input_ids": padded([torch.from_numpy(x.ids) for x in sentences], self.model.config.pad_token_id),
            "token_type_ids": padded([torch.arange(len(x.ids)) >= len(x.ids) - x.second_length for x in sentences]),
            "attention_mask": padded([torch.ones(len(x.ids)) for x in sentences]),
        }
        return {name: found[name] for name in self.model.tokenizer.input_names}

    @torch.no_grad()
    def expected(self, sentences: Sequence[Tokens]) -> list[Tensor]:
        """The same outputs by the packed path, which every task takes. Those of tokens come without padding."""
        model = self.model
        if self.head:
            return [F.linear(model.through_pooler(model.pooled(sentences, for_classifier=True)), *self.head)]
        states = model.encoder(batch := pack(sentences))
        if self.words:
            return [model.vocabulary_logits(states)]
        return [states, model.pooling.finished(model.pooling.vectors(states, batch))]


def write_onnx(graph: Padded, example: Sequence[Tokens], file: Path) -> None:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass  # which onnxscript brings

    inputs, axes = graph.inputs(example), {0: "batch", 1: "sequence"}
    size = sum(x.numel() * x.element_size() for x in graph.parameters())
    for name in "torch.onnx", "onnxscript":  # they list absent optional packages, and unfolded constants
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            graph.eval(),
            (),
            kwargs={"inputs": inputs},
            dynamic_shapes={"inputs": dict.fromkeys(inputs, axes)},
            input_names=list(inputs),
            output_names=graph.output_names,
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # each node has a stack trace, with the paths of this machine
    program.save(file, external_data=size > _ONE_FILE)


def largest_error(graph: Padded, batches: Sequence[Sequence[Tokens]], file: Path) -> float:
    """How far ONNX Runtime's outputs are from ours.

    Where an output exceeds 1, the error is a share of its largest value.
    """
    import onnxruntime

    session, errors = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"]), []
    for sentences in batches:
        inputs = graph.inputs(sentences)
        found = map(torch.from_numpy, session.run(None, {name: x.numpy() for name, x in inputs.items()}))
        for theirs, ours in zip(found, graph.expected(sentences), strict=True):
            theirs = theirs[inputs["attention_mask"] == 1] if theirs.ndim == 3 else theirs
            errors.append((theirs - ours).abs().max() / ours.abs().max().clamp(min=1))
    return torch.stack(errors).max().item()
