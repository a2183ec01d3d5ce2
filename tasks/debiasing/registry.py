"""The debiasing methods by name. To add one, subclass `Method` in a file of its own, and give it a line here."""

from typing import Any

from minbert.io import InputError
from minbert.io.entries import user_class
from minbert.tasks.cli import Options, unknown_entry
from minbert.tasks.debiasing.baselines.cda import CDA
from minbert.tasks.debiasing.baselines.dropout import MoreDropout
from minbert.tasks.debiasing.baselines.inlp import INLP
from minbert.tasks.debiasing.baselines.leace import LEACE
from minbert.tasks.debiasing.baselines.sentence_debias import SentenceDebias
from minbert.tasks.debiasing.method import Method
from minbert.tasks.debiasing.polarize.balanced import Balanced
from minbert.tasks.debiasing.polarize.paper import Paper

METHODS: dict[str, type[Method]] = {
    "balanced": Balanced,
    "paper": Paper,
    "cda": CDA,
    "dropout": MoreDropout,
    "sentence-debias": SentenceDebias,
    "inlp": INLP,
    "leace": LEACE,
}
RECIPES = "balanced", "paper"  # the methods of `--task polarize`, where --recipe names them


def method_named(name: str) -> type[Method]:
    if fault := unknown_entry(*METHODS)(name):
        raise InputError(f"method: {fault}")
    return METHODS.get(name) or user_class(name, Method)


def choose_settings(values: dict[str, Any]) -> tuple[str, type[Options]]:
    """A recipe may be named by --recipe or by --method, where `polarize` stands for whichever --recipe names."""
    name = str(values.get("method", "polarize"))
    if name not in ("polarize", *RECIPES):
        return name, method_named(name).Settings
    values.pop("method", None)
    recipe = values.get("recipe", "balanced" if name == "polarize" else name)
    if name not in ("polarize", recipe):
        raise InputError(f"--method {name} names a recipe, and --recipe names {recipe}")
    if name != "polarize":
        values["recipe"] = recipe
    return recipe, METHODS["paper" if recipe == "paper" else "balanced"].Settings  # which refuses an unknown recipe
