"""Which figures of a classifier's audit a fix tries to lower. `--gap` and the kind of labels decide that."""

from collections.abc import Sequence
from dataclasses import dataclass

from minbert.bench import Audit, Result
from minbert.bench.classifiers.gaps import WORST
from minbert.tasks.fixing.settings import GroupFixSettings

_IN_WORDS = {
    "fpr": "gap in false alarms",
    "fnr": "gap in misses",
    "both": "mean gap in false alarms and misses",
    "worst": "share of mistakes in the worst group",
    "flips": "share of answers that a swap changes",
}


@dataclass(frozen=True, kw_only=True)
class Aim:
    settings: GroupFixSettings
    by_class: bool  # whether each class has its own rates, as it does where no label counts as flagged
    multi_label: bool
    identities: Sequence[str]  # the yes-or-no columns that together say which groups a row belongs to
    word_lists: Sequence[str]  # whose swaps are counted with --gap flips

    @property
    def in_words(self) -> str:
        if self.by_class and self.settings.gap == "both":
            return "root mean square of the classes' gaps"
        return _IN_WORDS[str(self.settings.gap)]

    def gaps(self, audit: Audit) -> list[str]:
        """The paths of the gaps among the groups that are large enough to judge."""
        if self.settings.gap == "flips":  # a list that few rows have a word of is too small to judge, as a group can be
            figures = audit.figures
            return [path for path in self.rough_gaps(audit) if figures[path].trials >= self.settings.min_group]
        return [f"{column.key}.judged_{name}" for column in self.columns(audit) for name in self._figure_names]

    def rough_gaps(self, audit: Audit) -> list[str]:
        """The paths of the gaps among all groups."""
        if self.settings.gap == "flips":
            return [f"swaps.{name}.flip_rate" for name in self.word_lists]
        return [f"{column.key}.{name}" for column in self.columns(audit) for name in self._figure_names]

    def includes(self, column: str) -> bool:
        """Whether the fix aims at this column's groups.

        With --gap worst, yes-or-no columns count only through `identities`, so a column's 0 is no group.
        """
        return not (self.settings.gap == "worst" and column in self.identities)

    def columns(self, audit: Audit) -> list[Result]:
        """The results that hold the gaps of each group column."""
        columns = (result for result in audit.results[1:] if result.path[0] == "groups" and not result.parent)
        return [column for column in columns if self.includes(column.path[1])]

    @property
    def _figure_names(self) -> list[str]:
        if self.settings.gap == "worst":
            return [WORST]
        if self.by_class:
            return ["tpr_gap_rms", "fpr_gap_rms"] if self.multi_label else ["tpr_gap_rms"]
        return [f"{rate}_gap" for rate in self.settings.rates]
