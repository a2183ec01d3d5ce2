"""An encoder with a head for each of its tasks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from minbert.checkpoint.card import write_card
from minbert.checkpoint.heads import carried, is_cross_encoder, read_heads, read_tasks, write_classifier
from minbert.checkpoint.hub import model_folder
from minbert.heads import Head, Kind, Task
from minbert.io import InputError
from minbert.model import Model, finite, load, measured_by_apply
from minbert.packing import Batch
from minbert.tokenizer import Texts, Tokens

Input = tuple[Tokens, ...]  # one example: a sequence, or two where a pair's texts are encoded apart


class Prediction(NamedTuple):
    label: str | float  # the likeliest class; for multi-label, those above ½, joined by |; for regression, the value
    probabilities: dict[str, float]  # empty for regression


class Classifier(nn.Module):
    """`load_classifier` gives a trained one. The constructor puts new heads on `model`, and takes it over."""

    def __init__(self, model: Model, tasks: Sequence[Task], *, max_length: int | None = None) -> None:
        super().__init__()
        size = model.config.hidden_size
        model.with_pooler()
        model.mlm_head = None  # fine-tuning leaves it behind, and it would then give wrong answers
        self.model, self.tasks, self.max_length = model, {task.name: task for task in tasks}, max_length
        sizes = [size if task.form == "cls" else model.pooling.size(size) for task in tasks]
        self.heads = nn.ModuleList(map(Head, tasks, sizes, strict=True)).to(model.device)
        self.carried: dict[str, Any] = {}  # what a loaded head's config.json said, and a saved one must say again
        self.is_cross_encoder = False  # whether its checkpoint says that it reads pairs
        self.report: Any = None  # a `minbert.bench.Report`, on a classifier that `fair.apply` has returned

    @property
    def backbone(self) -> Model:
        return self.model

    def predict(self, texts: Texts, second_texts: Texts | None = None, *, task: str | None = None) -> list[Prediction]:
        """Label texts, or pairs of texts. `task` may be left out if only one head takes that many texts."""
        chosen = self._task(task, 1 + (second_texts is not None))
        return as_predictions(chosen, self.logits(texts, second_texts, task=chosen.name))

    def logits(self, texts: Texts, second_texts: Texts | None = None, *, task: str | None = None) -> Tensor:
        """The head's raw outputs, [B, C] on the CPU."""
        chosen = self._task(task, 1 + (second_texts is not None))
        inputs = self.tokenize(chosen, [texts] if second_texts is None else [texts, second_texts])
        return self.outputs(chosen, self.encoded(chosen, inputs))

    def embed(self, texts: Texts) -> Tensor:
        """Sentence embeddings, [N, D] on the CPU."""
        return self.model.embed(texts, max_length=self.model.pooling.max_length or self.max_length)

    def save(self, folder: str | Path) -> None:
        """Write a folder for `load_classifier`. transformers reads its encoder, and a lone `cls` head too."""
        tasks = list(self.tasks.values())
        write_classifier(Path(folder), self.model, tasks, self.heads, self.max_length, self.carried)
        write_card(Path(folder), self.model.history, measured_by_apply(self))

    def forward(self, task: Task, x: Tensor, batch: Batch) -> Tensor:
        """Turn [T, D] embeddings into what the task's head reads: [B, D], or [B, 2D] where texts are encoded apart."""
        model = self.model
        if task.form == "cls":
            return model.through_pooler(model.encoder.summary(x, batch))
        vectors = model.pooling.vectors(model.encoder.encode(x, batch), batch)
        return vectors.view(len(batch) // 2, -1)  # a pair's texts are neighbours

    def head(self, task: Task) -> Head:
        return cast(Head, self.heads[list(self.tasks).index(task.name)])

    def _task(self, name: str | None, texts: int) -> Task:
        if name is not None and name not in self.tasks:
            raise InputError(f"this classifier has no task {name!r}. It has: {', '.join(self.tasks)}")
        fitting = [t for t in self.tasks.values() if name in (None, t.name) and len(t.columns) in (0, texts)]
        if len(fitting) != 1:
            takes = ", ".join(f"{task.name} takes {len(task.columns)}" for task in self.tasks.values())
            raise InputError(f"name one task that takes {texts} text{'s' * (texts - 1)}: {takes}")
        if texts == 1 and self.is_cross_encoder and not fitting[0].columns:
            raise InputError("this cross-encoder scores pairs, such as a query and a document: pass second_texts too")
        return fitting[0]

    def tokenize(self, task: Task, columns: Sequence[Sequence[str]]) -> list[Input]:
        pooling, preprocess = self.model.pooling, self.model.preprocess_texts
        if task.form == "cls" and pooling.is_cross_encoder:  # whose prompt goes before the first text alone
            columns = [preprocess(columns[0], pooling.default_prompt), *map(preprocess, columns[1:])]
        if task.form == "cls":
            return [(tokens,) for tokens in self.model.tokenizer.encode(*columns, max_length=self.max_length)]
        return list(zip(*(self.model.sentences(texts, self.max_length) for texts in columns), strict=True))

    @torch.no_grad()
    def encoded(self, task: Task, inputs: Sequence[Input]) -> Tensor:
        """What `forward` gives with dropout off, for any number of examples."""
        sentences = [tokens for example in inputs for tokens in example]
        states = self.model.pooled(sentences, for_classifier=task.form == "cls").to(self.model.device)
        if task.form != "cls":
            return states.view(len(inputs), 2 * states.shape[1])
        return self.model.through_pooler(states)

    @torch.no_grad()
    def outputs(self, task: Task, features: Tensor) -> Tensor:
        outputs: Tensor = self.head(task)(features)
        return finite(outputs.cpu())


def as_predictions(task: Task, outputs: Tensor) -> list[Prediction]:
    if task.regression:
        return [Prediction(value, {}) for value in task.values(outputs).tolist()]
    rows = (dict(zip(task.labels, row, strict=True)) for row in task.probabilities(outputs).tolist())
    if task.multi_label:
        return [Prediction("|".join(label for label, p in row.items() if p > 0.5), row) for row in rows]
    return [Prediction(max(row, key=row.__getitem__), row) for row in rows]


def load_classifier(name: str | Path, *, device: str | torch.device = "auto", kind: Kind | None = None) -> Classifier:
    """Load a multitask or fair run, or a ForSequenceClassification that transformers saved, in evaluation mode.

    `kind` says what the outputs are, where the checkpoint does not.
    """
    folder = model_folder(name)
    return assemble(folder, *read_tasks(folder, kind), device)


def assemble(folder: Path, tasks: list[Task], max_length: int | None, device: str | torch.device) -> Classifier:
    model = load(folder, device=device)
    if model.pooler is None:
        raise InputError(f"{folder}: the checkpoint lacks the pooler that its classifier reads")
    with torch.random.fork_rng([]):  # the new heads' random values are replaced at once
        classifier = Classifier(model, tasks, max_length=max_length)
    read_heads(folder, model.config, tasks[0], classifier.heads)
    classifier.carried, classifier.is_cross_encoder = carried(folder, tasks[0]), is_cross_encoder(folder)
    return classifier.eval()
