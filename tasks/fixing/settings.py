"""The flags that the methods of `--task fair` share. A method takes the class that suits it, and adds its own."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from minbert.io import InputError
from minbert.tasks.auditing.groups import GroupSettings
from minbert.tasks.cli import TrainSettings, option
from minbert.tasks.finetuning.settings import QUICK, PairedTaskSettings, TuningSettings

Gap = Literal["fpr", "fnr", "both", "worst", "flips", "pairs", "search"]
_METHODS = (
    "auto, refit, erase, reweight, pairing; Rizk's vanilla, regularized, joint, full; distil; none to score; or your "
    "own as module:Name. If left out, distil for a search model, auto with --group-columns or --groups, and otherwise "
    "joint"
)
_GAPS = (
    "the gap to close: in false positives, in false negatives, in both (or in every class), in the worst group's "
    "accuracy, in flips under swaps, or on Rizk's pairs. If left out, both with --group-columns, and otherwise the "
    "method's own"
)


@dataclass(frozen=True, kw_only=True)
class FixSettings(TrainSettings):
    """The settings of every fix, of a classifier or of a search model."""

    model: str = option(
        "", "a classifier, a search model, a run that holds one, or with groups a bare encoder", required=True
    )
    method: str = option("", _METHODS, group="The fix")
    gap: Gap | None = option(None, _GAPS)
    max_drop: float = option(1.0, "the floor: how many points of accuracy a fix may cost", high=100)
    choose_share: float = option(0.2, "the share of the rows on which a fix is chosen", positive=True, high=0.4)


@dataclass(frozen=True, kw_only=True)
class GroupFixSettings(GroupSettings, TuningSettings, FixSettings):
    """The settings of a fix of a classifier that is judged by group, on labelled rows."""

    usual_gap: ClassVar[Gap] = "flips"  # where there are no --group-columns

    epochs: int = option(1, "passes over the rows; if left out, the method's own", low=1, high=10_000, group="The fix")
    held_groups: tuple[str, ...] = option((), "word lists that the fix never sees, and whose flips are scored too")

    def presets(self) -> dict[str, Any]:
        gap = self.gap or ("both" if self.group_columns else self.usual_gap)
        return {"gap": gap, "dev_share": 0.2} | ({"steps": 24, "max_train": 1000, "max_dev": 300} if self.quick else {})

    def check(self) -> None:
        TuningSettings.check(self)
        GroupSettings.check(self)
        if self.gap in ("pairs", "search"):
            needed = "one of Rizk's methods" if self.gap == "pairs" else "--method distil"
            raise InputError(f"--gap {self.gap} needs {needed}, and this is {self.method}")
        self.refuse(["test"], f"is for --gap pairs, and this is {self.gap}")
        if self.dev and self.given("dev_share"):
            raise InputError("--dev and --dev-share each say which rows to score on: give one of them")
        if not (self.train and self.eval):
            raise InputError(f"--method {self.method} chooses by labelled rows: give --train, and leave --no-eval out")

    @property
    def swaps_names(self) -> bool:
        return "names" in (self.groups or ["names"]) and "names" not in self.held_groups

    @property
    def rates(self) -> tuple[str, ...]:
        """The rates of mistakes that are to become equal."""
        return (self.gap,) if self.gap in ("fpr", "fnr") else ("fpr", "fnr")


@dataclass(frozen=True, kw_only=True)
class RateSettings(GroupFixSettings):
    """The settings of a method that aims at the groups' error rates."""

    usual_gap = "both"


@dataclass(frozen=True, kw_only=True)
class PairSettings(GroupFixSettings, PairedTaskSettings):
    """The settings of a method that is judged on pairs as in Rizk's paper, unless groups are named."""

    def presets(self) -> dict[str, Any]:
        names_groups = self.group_columns or self.groups
        if self.gap == "pairs" or not (self.gap or names_groups):
            return {"gap": "pairs"} | ({name: QUICK[name] for name in ("max_train", "max_dev")} if self.quick else {})
        return super().presets()

    def check(self) -> None:
        if self.gap == "pairs":
            PairedTaskSettings.check(self)
            cause = "is for the gaps between groups, and this run compares pairs of swapped texts. See --group-columns"
            self.refuse([*GroupSettings.field_names(), "held_groups", "choose_share"], cause)
        else:
            GroupFixSettings.check(self)
            of_pairs = "tasks", "pairs", "swap_words", "gender_words"
            self.refuse(of_pairs, f"is for --gap pairs, and this is {self.gap}")
