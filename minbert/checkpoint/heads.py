"""A classifier on disk.

With one `cls` head it is written as transformers' ForSequenceClassification. With more, the encoder is written as
the bare model, and the heads go into heads.safetensors. Either way heads.json describes the tasks.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

import torch.nn.functional as F
from torch import Tensor, nn

from minbert.checkpoint import migrate, weights
from minbert.checkpoint.card import get_model_name
from minbert.checkpoint.inputs import general_settings, read_inputs
from minbert.checkpoint.vocabulary import stated_length, tokenizer_settings
from minbert.checkpoint.weights import is_classifier, is_transformers_classifier, read_tensors, write_tensors
from minbert.config import Config
from minbert.heads import Form, Kind, Task
from minbert.io import InputError, read_settings, say, write_json
from minbert.model import Model

_PROBLEMS: dict[str, Kind] = {
    "single_label_classification": "classification",
    "multi_label_classification": "multi-label",
    "regression": "regression",
}
_MEANINGS = {
    "classification": "one class of several, by a softmax",
    "regression": "a value, as in regression",
    "one-logit": "the logit of a yes or no",
}
_UNSUPPORTED_HEADS = {
    "ForTokenClassification": "token classifiers",
    "ForQuestionAnswering": "question-answering models",
    "ForMultipleChoice": "multiple-choice models",
}
_RERANKER_KEYS = "sbert_ce_default_activation_function", "sentence_transformers"  # how CrossEncoder shows the logit


def read_heads(folder: Path, config: Config, task: Task, heads: nn.Module) -> None:
    """Give `heads` their stored weights. `task` is the first."""
    if is_transformers_classifier(read_settings(folder / "config.json")):
        source, stored, layer = folder, weights.read(folder, config), config.family.classifier
        state = {f"0.linear.{x}": stored[f"{layer}.{x}"] for x in ("weight", "bias") if f"{layer}.{x}" in stored}
        if task.regression and task.range != (0, 5) and len(state) == 2:
            (low, high), (weight, bias) = task.range, state.values()
            state = {"0.linear.weight": weight * 5 / (high - low), "0.linear.bias": (bias - low) * 5 / (high - low)}
    else:
        state = read_tensors(source := folder / "heads.safetensors")
    if {name: x.shape for name, x in state.items()} != {name: x.shape for name, x in heads.state_dict().items()}:
        raise InputError(f"{source}: the heads' weights are missing, or do not fit the labels")
    heads.load_state_dict(state)


def read_tasks(folder: Path, kind: Kind | None = None) -> tuple[list[Task], int | None]:
    """The tasks of a saved classifier, and the length at which it cuts texts. No weights are read."""
    config, file = read_settings(folder / "config.json"), folder / "heads.json"
    if (folder / "config_setfit.json").exists() or (folder / "model_head.pkl").exists():
        cause = "a SetFit model, whose head is kept in a pickle that minbert will not run"
        raise InputError(f"{folder}: {cause}. Audit its answers with --task audit --predictions")
    if not is_classifier(folder):
        name = get_model_name(folder)
        for suffix, description in _UNSUPPORTED_HEADS.items():
            if suffix in str(config.get("architectures")):
                raise InputError(f"{name}: {description} are not supported. Give a classifier of whole texts")
        advice = "Train one with --task multitask, or to audit or fix it as a search model, see --documents"
        raise InputError(f"{name}: an encoder with no classifier. {advice}")
    tasks, max_length = _described(file) if file.exists() else ([], None)
    if not is_transformers_classifier(config):
        if not any(fits(kind, task.kind) for task in tasks):
            raise InputError(f"--kind {kind}: {folder} has no such head")
        return tasks, max_length
    if not file.exists():
        most = Config.from_dict(config, str(folder / "config.json")).max_length
        max_length = length if (length := stated_length(tokenizer_settings(folder), most)) < most else None
        max_length = ((folder / "modules.json").is_file() and read_inputs(folder).max_length) or max_length
    labels = _output_names(folder, config)
    task, kind = tasks[0] if len(tasks) == 1 else Task(name="label"), _kind(folder, config, labels, kind)
    if one := kind == "one-logit":
        labels = (*task.labels[:1], *labels) if task.saved_as_one else (f"not {labels[0]}", *labels)
    labels = () if kind == "regression" else labels
    task = replace(task, labels=labels, one_logit=one, saved_as_one=one, multi_label=kind == "multi-label")
    return [task], max_length


def fits(asked: Kind | None, kind: Kind) -> bool:
    return asked in (None, kind) or (asked, kind) == ("classification", "one-logit")


def _output_names(folder: Path, config: dict[str, Any]) -> tuple[str, ...]:
    names, count = config.get("id2label"), config.get("num_labels")
    if not names or (isinstance(names, dict) and count not in (None, len(names))):  # as in transformers, the count wins
        names = {str(index): f"LABEL_{index}" for index in range(count or 2)}
    if not isinstance(names, dict) or set(names) != set(map(str, range(len(set(map(str, names.values())))))):
        raise InputError(f"{folder / 'config.json'}: id2label must give each of 0, 1, ... a label of its own")
    return tuple(str(names[str(index)]) for index in range(len(names)))


def _possible(folder: Path, config: dict[str, Any], labels: tuple[str, ...]) -> list[Kind]:
    """What the outputs may be, with the likeliest first."""
    stated, lone = _PROBLEMS.get(str(config.get("problem_type"))), len(labels) == 1
    if stated == "regression" and not lone:
        raise InputError(f"{folder}: a regression with {len(labels)} outputs, and minbert's have one. Train one each")
    if stated:
        return ["one-logit" if lone and stated != "regression" else stated]
    if not lone:
        return ["classification", "multi-label"]
    bare = labels == ("LABEL_0",) and not _reranker_settings(folder, config)
    return ["regression", "one-logit"] if bare else ["one-logit", "regression"]


def _kind(folder: Path, config: dict[str, Any], labels: tuple[str, ...], asked: Kind | None) -> Kind:
    """What config.json says the outputs are, or else the user. Failing both it is a guess, and announced as one."""
    if not (possible := [kind for kind in _possible(folder, config, labels) if fits(asked, kind)]):
        stated = config.get("problem_type")
        has = f"its config.json says {stated}" if stated else f"its number of outputs is {len(labels)}"
        raise InputError(f"--kind {asked} does not fit {folder}: {has}")
    if len(possible) > 1:
        meaning = _MEANINGS[possible[0]]
        say(f"The checkpoint does not say what it predicts, so we assume {meaning}. If not, give --kind {possible[1]}")
    return possible[0]


def is_cross_encoder(folder: Path) -> bool:
    """Whether sentence-transformers saved it as a classifier of pairs."""
    config = read_settings(folder / "config.json")
    is_declared = _reranker_settings(folder, config) or general_settings(folder).get("model_type") == "CrossEncoder"
    return bool(is_declared) and is_transformers_classifier(config)


def is_reranker(folder: Path) -> bool:
    """Whether it is a cross-encoder with one output."""
    return is_cross_encoder(folder) and len(_output_names(folder, read_settings(folder / "config.json"))) == 1


def _reranker_settings(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    if activation := general_settings(folder).get("activation_fn"):
        return {"sentence_transformers": {"activation_fn": activation}}
    return {key: config[key] for key in _RERANKER_KEYS if key in config}


def carried(folder: Path, task: Task) -> dict[str, Any]:
    """The keys of config.json that a task does not hold, and that must be saved again for other libraries.

    Where the task's kind was only guessed, that guess is not written down as a fact.
    """
    if not is_transformers_classifier(config := read_settings(folder / "config.json")):
        return {}
    labels = _output_names(folder, config)
    likeliest, *others = _possible(folder, config, labels)
    guess = {"problem_type": None} if others and likeliest == task.kind else {}
    return _reranker_settings(folder, config) | guess | (_names(labels) if task.regression else {})


def output_layer(task: Task, head: nn.Module) -> tuple[Tensor, Tensor]:
    """The weight and bias of a `cls` head as other libraries get it."""
    (weight, bias), (low, high) = (parameter.detach() for parameter in head.parameters()), task.range
    if task.one_logit and not task.saved_as_one:  # σ(z) is the softmax of (0, z)
        return F.pad(weight, (0, 0, 1, 0)), F.pad(bias, (1, 0))
    if task.regression and task.range != (0, 5):  # so that it answers in the labels' own units
        return weight * (high - low) / 5, low + bias * (high - low) / 5
    return weight, bias


def output_settings(task: Task) -> dict[str, Any]:
    """The keys of config.json that describe a head.

    To transformers, one logit with a sigmoid is multi-label with one label.
    """
    kind = "multi-label" if task.saved_as_one else "classification" if task.one_logit else task.kind
    labels = task.labels[1:] if task.saved_as_one else task.labels or (task.name,)
    return _names(labels) | {"problem_type": next(name for name, problem in _PROBLEMS.items() if problem == kind)}


def _names(labels: Sequence[str]) -> dict[str, Any]:
    return {"id2label": dict(enumerate(labels)), "label2id": {label: n for n, label in enumerate(labels)}}


def write_classifier(
    folder: Path, model: Model, tasks: list[Task], heads: nn.Module, max_length: int | None, carried: dict[str, Any]
) -> None:
    task, family, alone = tasks[0], model.config.family, len(tasks) == 1 and tasks[0].form == "cls"
    if model.pooling.is_cross_encoder and max_length:  # so that it cuts a pair where training did
        kept = {name: value for name, value in model.pooling.kept.items() if name != "processing_kwargs"}
        model.pooling = replace(model.pooling, max_length=max_length, kept=kept)
    stored = weights.to_stored(dict(model.named_parameters()), model.config, prefixed=alone)
    if alone:
        stored |= zip((f"{family.classifier}.{x}" for x in ("weight", "bias")), output_layer(task, heads), strict=True)
        for theirs, ours in family.classifier_layers.items():
            stored = {name.replace(f"{family.prefix}{ours}", theirs): tensor for name, tensor in stored.items()}
        model.write(folder, stored, "ForSequenceClassification", **output_settings(task) | carried)
    else:
        model.write(folder, stored, "Model")
        write_tensors(folder / "heads.safetensors", heads.state_dict())
    model.tokenizer.save(folder, max_length)  # so that other libraries cut a text where training did
    described = {"format": migrate.FORMAT, "max_length": max_length, "tasks": [asdict(task) for task in tasks]}
    write_json(folder / "heads.json", described)


def _described(file: Path) -> tuple[list[Task], int | None]:
    saved = read_settings(file)
    migrate.check_format(saved, file)
    try:
        tasks = [Task(**x | {key: tuple(x[key]) for key in ("labels", "columns", "range")}) for x in saved["tasks"]]
        if any(task.form not in get_args(Form) for task in tasks) or not isinstance(saved["max_length"], int | None):
            raise TypeError("a form or max_length is invalid")
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{file}: the file is damaged ({error})") from None
    return tasks, saved["max_length"]
