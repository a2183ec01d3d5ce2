"""The flags that say which group each row is in, and what counts as flagged. The audit and the fix share them."""

import math
from dataclasses import dataclass

from minbert.bench.classifiers.gaps import MIN_GROUP
from minbert.io import InputError
from minbert.tasks.cli import Options, option


@dataclass(frozen=True, kw_only=True)
class GroupSettings(Options):
    group_columns: tuple[str, ...] = option(
        (), "the columns that give each row's groups; if left out, see --groups", group="Groups, and what is flagged"
    )
    intersections: bool = option(False, "also cross the group columns")
    no_group: tuple[str, ...] = option((), "their values that mean what a blank does, such as No_race")
    group_separator: str | None = option(None, "the separator of a cell's groups; if left out, |, and '' for none")
    groups: tuple[str, ...] = option(
        (), "word lists, to find groups by and to swap: gender, race, religion, names, identities, files"
    )
    min_group: int = option(MIN_GROUP, "a rate with fewer rows behind it is too small to judge", low=1)
    positive: tuple[str, ...] = option(
        (), "the model's labels that count as flagged; if left out, each of three or more classes is judged in turn"
    )
    positive_labels: tuple[str, ...] = option((), "the file's values that should be flagged; if left out, the same")
    negative_labels: tuple[str, ...] = option((), "and those that should not; if left out, all the others")
    threshold: float | None = option(
        None, "flag from this score up; if left out, by the likeliest class", low=-math.inf
    )

    def check(self) -> None:
        if self.negative_labels and not self.positive_labels:
            raise InputError("--negative-labels needs --positive-labels")
        if self.no_group and not self.group_columns:
            raise InputError("--no-group needs --group-columns")
