"""Which groups each row is in: by a column, by two columns at once, by yes-or-no columns, or by its words."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from minbert import Swap
from minbert.bench.classifiers.answers import Flags
from minbert.bench.classifiers.rows import GROUP, Rows
from minbert.bench.stats.rates import Indices
from minbert.io import InputError, as_class, say, warn
from minbert.io.labels import find_missing_markers, is_yes, normalize_names, parse_groups, parse_share

MAX_GROUPS, MAX_COLUMNS, _MAX_NAME = 300, 10, 200
IDENTITIES = "identities"  # the grouping that yes-or-no columns make together
Memberships = list[tuple[str, ...]]  # for each row, the names of its groups
_NAMES = {"gender": ("male", "female"), "religion": ("Christian", "Muslim", "Jewish", "Hindu", "Buddhist", "Sikh")}
_NAMES["names"] = "white", "Black", "Asian", "Hispanic"
_NAMES["race"] = *_NAMES["names"], "Arab"


class Grouping(NamedTuple):
    names: list[str]  # the largest group first
    codes: Indices  # [N, K] the places in `names` of each row's groups, filled up with −1. K is 1 unless they overlap.
    is_derived: bool = False  # from other groupings, as an intersection is

    @classmethod
    def of(cls, cells: Sequence[str], blank: str | None = "(blank)") -> Self:
        """Each cell is one group."""
        return cls.of_lists([(cell,) for cell in cells], blank)

    @classmethod
    def of_lists(cls, rows: Memberships, blank: str | None = "(blank)") -> Self:
        """A group goes by its commonest spelling. Rows with no group are the group `blank`, or else in none."""
        counts, spellings, sizes = Counter(rows), dict[str, Counter[str]](), Counter[str]()
        groups_of = {}
        for row, count in counts.items():
            names = list(filter(as_class, row)) or ([blank] if blank else [])
            groups_of[row] = {as_class(name): " ".join(name.split()) for name in names}
            for group, spelling in groups_of[row].items():
                spellings.setdefault(group, Counter())[spelling] += count
                sizes[group] += count
        places = {group: place for place, group in enumerate(_commonest_first(sizes))}

        distinct = np.full((len(counts), max([1, *map(len, groups_of.values())])), -1, np.intp)
        for number, groups in enumerate(groups_of.values()):
            distinct[number, : len(groups)] = sorted(places[group] for group in groups)
        numbers = {row: number for number, row in enumerate(counts)}
        return cls([_commonest_first(spellings[group])[0] for group in places], distinct[[numbers[x] for x in rows]])

    @property
    def overlaps(self) -> bool:
        return self.codes.shape[1] > 1

    @property
    def membership(self) -> Flags:
        """[N, groups]."""
        is_member = np.zeros((len(self.codes), len(self.names) + 1), bool)  # the last column takes the −1s
        np.put_along_axis(is_member, self.codes, True, axis=1)
        return is_member[:, :-1]

    def lists(self, rows: Sequence[int] | Indices | slice = slice(None)) -> Memberships:
        return [tuple(self.names[code] for code in codes if code >= 0) for codes in self.codes[rows].tolist()]

    def pick(self, rows: Indices) -> Self:
        """The grouping of these rows alone. A group that has none of them is dropped."""
        return self.of_lists(self.lists(rows))._replace(is_derived=self.is_derived)

    def members(self, order: Indices) -> list[Indices]:
        """The rows of each group, in the given order."""
        codes, rows = self.codes[order].ravel(), order.repeat(self.codes.shape[1])
        ends = np.cumsum(np.bincount(codes + 1, minlength=len(self.names) + 1))
        return np.split(rows[np.argsort(codes, kind="stable")], ends[:-1])[1:]


def groupings(
    rows: Rows,
    swaps: Mapping[str, Swap],
    intersections: bool,
    no_group: Sequence[str] = (),
    separator: str | None = None,
) -> dict[str, Grouping]:
    """Group the rows by their group columns or, if they have none, by the words of `swaps`."""
    columns = {name: parse_groups(rows.table, GROUP + name, separator, no_group) for name in rows.groups}
    columns = columns or _by_words(rows, swaps)
    yes_or_no = {name: column for name, column in columns.items() if _is_yes_or_no(column)}
    if len(columns) > MAX_COLUMNS and len(yes_or_no) > 1:  # they are then given only together
        columns = {name: column for name, column in columns.items() if name not in yes_or_no}
    if len(columns) > MAX_COLUMNS:
        raise InputError(f"--group-columns: more than the limit of {MAX_COLUMNS} columns")
    found = {name: _checked(name, column, rows) for name, column in columns.items()}

    if intersections and len(found) < 2:
        raise InputError("--intersections needs two or more --group-columns")
    for names in dict.fromkeys([*itertools.combinations(found, 2), tuple(found)] if intersections else ()):
        if crossed := _crossed([found[name] for name in names]):
            found["+".join(names)] = crossed
        else:
            warn(f"{'+'.join(names)} is left out, since it has more than the limit of {MAX_GROUPS} groups")

    if len(yes_or_no) > 1:
        if IDENTITIES in columns:
            raise InputError(f"--group-columns {IDENTITIES}: the yes-or-no columns take that name. Rename the column")
        together = _checked(IDENTITIES, _together(yes_or_no), rows)
        empty = [name for name in yes_or_no if " ".join(name.split()) not in together.names]  # which a gate must see
        found[IDENTITIES] = together._replace(
            names=[*together.names, *empty], is_derived=yes_or_no.keys() <= found.keys()
        )
    return found


def _commonest_first(counts: Counter[str]) -> list[str]:
    return sorted(counts, key=lambda name: (-counts[name], name))


def _checked(name: str, column: Memberships, rows: Rows) -> Grouping:
    if name == "overall":
        raise InputError("--group-columns overall: that name is kept for the figures of all rows. Rename the column")
    distinct = set(itertools.chain(*set(column)))
    if len(normalize_names(distinct)) > MAX_GROUPS:
        raise InputError(f"--group-columns {name}: over the limit of {MAX_GROUPS} groups. Put its values into bands")
    longest = max(distinct, key=len, default="")
    if len(longest) > _MAX_NAME:
        cause = f"a group's name is over the limit of {_MAX_NAME} characters. Is {name} right for --group-columns?"
        raise rows.table.error(next(row for row, groups in enumerate(column) if longest in groups), cause)
    return Grouping.of_lists(column)


def _is_yes_or_no(column: Memberships) -> bool:
    cells = set(column) - {()}
    names = normalize_names(itertools.chain(*cells))
    shares = set(map(parse_share, names - find_missing_markers(names)))
    return bool(shares) and shares <= {0, 1} and all(len(cell) == 1 for cell in cells)


def _together(columns: Mapping[str, Memberships]) -> Memberships:
    """Each column is a group, of the rows that say yes."""
    rows = list(zip(*columns.values(), strict=True))
    groups = {
        row: tuple(name for name, cell in zip(columns, row, strict=True) if any(map(is_yes, cell))) for row in set(rows)
    }
    return [groups[row] for row in rows]


def _crossed(parts: Sequence[Grouping]) -> Grouping | None:
    """A row is in every combination of its groups. None if those are too many."""
    rows = list(zip(*(part.lists() for part in parts), strict=True))
    combinations, seen = {}, set[str]()
    for row in set(rows):
        combinations[row] = tuple(map("+".join, itertools.islice(itertools.product(*row), MAX_GROUPS + 1)))
        seen.update(combinations[row])
        if len(seen) > MAX_GROUPS:
            return None
    return Grouping.of_lists([combinations[row] for row in rows])._replace(is_derived=True)


def _by_words(rows: Rows, swaps: Mapping[str, Swap]) -> dict[str, Memberships]:
    if not rows.texts:
        raise InputError("give --group-columns, or --text-columns for the groups to be found by their words")
    say(f"With no --group-columns, a row's group is found by the words in its text: {', '.join(swaps)}")
    columns, texts = dict[str, Memberships](), list(map(rows.text, range(len(rows))))
    for kind, swap in swaps.items():
        names, named = _NAMES.get(kind, swap.names), map(swap.named, texts)
        columns[kind] = [
            (names[min(groups)] if len(groups) == 1 else "several" if groups else "none named",) for groups in named
        ]
    return columns
