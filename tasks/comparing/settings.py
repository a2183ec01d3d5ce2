"""The flags of compare, and those that it hands to each method."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from minbert.bench import registry
from minbert.io import InputError
from minbert.tasks import audit, debias
from minbert.tasks.cli import flag, option, unknown_entry
from minbert.tasks.cli.settings import OF_TRAINING
from minbert.tasks.debiasing.method import DebiasSettings
from minbert.tasks.debiasing.registry import METHODS, method_named
from minbert.tasks.training.folder import SUB_RUNS

NONE = "none"  # the untouched model
_USUAL = NONE, "cda", "dropout", "sentence-debias", "inlp", "leace", "balanced"
_THREE = "gender", "race", "religion"
_OF_AUDITS = "model", "device", "data_dir", "quick", "encoding", "sheet", "benchmarks", "domains", "split"
_WITH_RUNS = "runs", "against", "figures", "out", "overwrite", "data_dir", "device"


@dataclass(frozen=True, kw_only=True)
class Settings(DebiasSettings):
    essentials = (
        *("methods", "seeds", "runs", "against", "figures", "model"),
        *("groups", "benchmarks", "split", "quick", "data_dir", "out"),
    )

    methods: tuple[str, ...] = option(
        _USUAL, "those of --task debias; none is the untouched model", fault=unknown_entry(NONE, "polarize", *METHODS)
    )
    seeds: int = option(1, "runs of each method, with the seeds from --seed up", low=1, high=100)
    runs: tuple[Path, ...] = option((), "finished runs to compare, in place of --methods")
    against: str | None = option(None, "the row that verdicts refer to; if left out, the first")
    figures: tuple[str, ...] = option((), "the table's columns, as paths in metrics.json; if left out, the main ones")

    texts: Path | None = option(None, "see --task debias --help", group="For the methods that have them")
    sentences: int | None = option(None, "likewise", low=2)
    rounds: int | None = option(None, "likewise", low=1)

    def presets(self) -> dict[str, Any]:
        groups = () if self.swap_words or not self.gender_words else _THREE
        usual = {"groups": groups, "domains": groups or ("gender",), "benchmarks": (*registry.USUAL, "winobias")}
        return usual | super().presets()

    def check(self) -> None:
        super().check()
        if self.given("runs"):
            for name in self.field_names():
                if self.given(name) and name not in _WITH_RUNS:
                    raise InputError(f"{flag(name)} does not go with --runs, which only reads what is finished")
            if not self.runs:
                raise InputError("--runs names no folder")
            return
        if not self.eval:
            raise InputError("--no-eval would leave nothing to compare")
        if len(self.rows) < 2:
            raise InputError("--methods: name at least one beside none")
        if self.against not in (None, *self.rows):
            raise InputError(f"--against {self.against}: choose from {', '.join(self.rows)}")
        taken = {name for method in self.rows[1:] for name in _flags_of(method)}
        self.refuse({"texts", "sentences", "rounds"} - taken, "serves none of these --methods")

    @property
    def rows(self) -> list[str]:
        """The untouched model is always the first."""
        return list(dict.fromkeys([NONE, *self.methods]))

    def of_untouched(self, folder: Path) -> audit.Settings:
        values = {name: getattr(self, name) for name in _OF_AUDITS}
        return audit.Settings(**values, out=folder / SUB_RUNS / NONE, overwrite=True)

    def of_method(self, method: str, seed: int, folder: Path) -> Any:
        """A flag that was given goes to every method that has it. Otherwise each keeps its own defaults."""
        handed_on = {*filter(self.given, self.field_names()), "benchmarks", "domains", "groups"} & _flags_of(method)
        if method in ("balanced", "polarize") and not self.given("groups") and self.groups == _THREE:
            handed_on.remove("groups")  # its own default has first names too
        name = re.sub(r"[^\w-]", "_", method.rpartition(":")[2])
        name += "-" + hashlib.sha256(method.encode()).hexdigest()[:6] if ":" in method else ""
        of_this_run = {"seed": seed, "out": folder / SUB_RUNS / f"{name}-{seed}", "resume": True, "overwrite": False}
        try:
            return debias.Settings(**{name: getattr(self, name) for name in handed_on} | of_this_run, method=method)
        except InputError as error:
            raise InputError(f"{method}: {error}") from None


def _flags_of(method: str) -> set[str]:
    """The names of the settings that the method makes use of."""
    method_class = method_named("balanced" if method == "polarize" else method)
    unused = {"paper": ["groups"], "dropout": ["dropout"]}.get(method, ()) if method_class.trains else OF_TRAINING
    return set(method_class.Settings.field_names()) - set(unused)
