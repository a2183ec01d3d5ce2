"""What every debiasing method is, and the settings that they all have."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from minbert import Model
from minbert.bench import registry
from minbert.bench.benchmark import Split
from minbert.groups.swap import Groups
from minbert.io import InputError
from minbert.tasks.cli import TrainSettings, option, unknown_entry
from minbert.tasks.training import Job


@dataclass(frozen=True, kw_only=True)
class DebiasSettings(TrainSettings):
    groups: tuple[str, ...] = option(
        (),
        "gender, race, religion, names, bias-bench:gender, or your own word lists",
        group="The groups, and the audit",
    )
    swap_words: Path | None = option(None, "more words to swap, with the columns word and counterpart")
    gender_words: bool = option(True, "swap the built-in gender words")
    benchmarks: tuple[str, ...] = option(registry.USUAL, "of the audit", fault=unknown_entry(*registry.NAMES))
    domains: tuple[registry.Domain, ...] = option(("gender",), "of the audit")
    split: Split = option("dev", "of the audit")

    def presets(self) -> dict[str, Any]:
        """The audit covers the groups that are worked on, where there are benchmarks for them."""
        kinds = [name.removeprefix("bias-bench:") for name in self.groups]
        domains = tuple(name for name in ("gender", "race", "religion") if name in kinds)
        return {"domains": domains} if domains else {}

    def check(self) -> None:
        super().check()
        if "gender" in self.groups and not self.gender_words:
            raise InputError("--groups names gender, and --no-gender-words leaves it out: give one of them")


@dataclass(frozen=True, kw_only=True)
class MethodSettings(DebiasSettings):
    """The settings of a method that `--method` names. A subclass adds that method's own flags."""

    method: str = option("", "balanced, paper, cda, dropout, sentence-debias, inlp, leace, or your own as module:Name")
    texts: Path | None = option(None, "your own: a table with the column text, or a .txt file with one a line")


class Method(ABC):
    """Only `apply` is required. A method may train in its `job`, and add to the job's report."""

    Settings: ClassVar[type[DebiasSettings]] = MethodSettings
    trains: ClassVar[bool] = True  # if not, flags such as --steps get a warning

    def __init__(self, job: Job[Any], settings: Any) -> None:
        """The place to read data, through `job.data`, since the model is not yet loaded."""
        self.job = job
        self.facts: dict[str, Any] = {}  # for metrics.json

    def check(self, model: Model, groups: Groups, settings: Any) -> None:
        """Raise an InputError if the method cannot take these. Nothing has been written yet."""

    @abstractmethod
    def apply(self, model: Model, groups: Groups, settings: Any) -> Model:
        """The debiased model. It may be `model`, changed in place."""

    def measure(self, models: dict[str, Model], settings: Any) -> dict[str, dict[str, Any]]:
        """More metrics for the models `before` and `after`, beside the audit's."""
        return {}
