"""Several methods on one table. A row is a method with its seeds, and a column is a figure."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from minbert.bench.benchmark import Result
from minbert.bench.report.glossary import HEADLINES, is_a_detail
from minbert.bench.scoring import Audit
from minbert.bench.stats import Figure
from minbert.bench.stats.seeds import change, over_seeds
from minbert.bench.stats.significance import holm
from minbert.io import InputError, warn
from minbert.io.messages import suggestion

Audits = Mapping[str, Sequence[Audit]]  # for each method, an audit for each of its seeds


class Column(NamedTuple):
    path: str  # in metrics.json
    title: str
    result: Result  # of the reference row
    name: str  # of the figure in it

    @property
    def is_quality(self) -> bool:
        return self.name in self.result.quality


@dataclass
class Entry:
    """One figure of one method."""

    figure: Figure
    seeds: list[float]  # each one's value
    difference: Figure | None = None  # from the reference row, which has none of what follows
    p: float = math.nan
    p_holm: float = math.nan
    verdict: str = ""
    small: bool = False  # real, and too small to matter
    perhaps_worse: bool = False  # worse by its own p, though not after the correction

    def metrics(self) -> dict[str, Any]:
        metrics = {"value": self.figure.value, "interval": self.figure.interval, "seeds": self.seeds}
        if self.difference is not None:
            metrics |= {"difference": self.difference.value, "difference_interval": self.difference.interval}
            metrics |= {"p": self.p, "p_holm": self.p_holm, "verdict": self.verdict}
        return metrics


class Comparison:
    """Verdicts are against the row `against`, or else the first. `paths` picks the columns."""

    def __init__(self, audits: Audits, against: str | None = None, paths: Sequence[str] = ()) -> None:
        if against is not None and against not in audits:
            raise InputError(f"--against {against}: no row has that name. {suggestion(against, audits)}")
        _check_paired(audits)
        every_audit = [audit for seeds in audits.values() for audit in seeds]
        self.against = against or next(iter(audits))
        self.seeds = {method: len(seeds) for method, seeds in audits.items()}
        self.sample_data = any(audit.sample_data for audit in every_audit)
        self.columns = _columns(audits[self.against][0], every_audit, paths)
        self.rows: dict[str, dict[str, Entry]] = {method: {} for method in audits}

        tested = []
        for column in self.columns:
            figures = {method: [audit.figures[column.path] for audit in seeds] for method, seeds in audits.items()}
            for method, seeds in figures.items():
                entry = self.rows[method][column.path] = Entry(over_seeds(seeds), [figure.value for figure in seeds])
                if method != self.against:
                    tested.append((entry, column, change(seeds, figures[self.against])))

        # Holm's correction covers the whole table: the chance that any of its verdicts is a fluke is at most 5%.
        corrected = holm([found.significance.p for *_, found in tested])
        for (entry, column, (difference, alone)), p_holm in zip(tested, corrected, strict=True):
            entry.difference, entry.p, entry.p_holm = difference, alone.p, p_holm
            entry.verdict = alone._replace(p=p_holm).verdict
            reference = self.rows[self.against][column.path].figure
            small = column.result.shown.is_small(column.name, difference.value, reference.value)
            if entry.verdict == "not distinguishable":
                entry.perhaps_worse = alone.verdict == "worse" and not small
            else:
                entry.small = small

    def metrics(self) -> dict[str, Any]:
        table = {method: {path: entry.metrics() for path, entry in row.items()} for method, row in self.rows.items()}
        return {"against": self.against, "table": table}


def _check_paired(audits: Audits) -> None:
    first_method = next(iter(audits))
    first_items: dict[str, tuple[str, str]] = {}  # for each result, the first method that has it, and its items
    for method, seeds in audits.items():
        for result in (result for audit in seeds for result in audit.results if result.drawn_from):
            other, items = first_items.setdefault(result.key, (method, result.drawn_from))
            if items != result.drawn_from:
                who = f"the runs of {method}" if other == method else f"{other} and {method}"
                advice = "Score them on the same data, with the same --split and --quick"
                raise InputError(f"{result.key}: {who} scored different items, so they cannot be compared. {advice}")
        if any(audit.seed != audits[first_method][0].seed for audit in seeds):
            advice = "Score their models again with one --seed, by --task audit or fair"
            raise InputError(f"{first_method} and {method} were resampled with different seeds. {advice}")


def _columns(reference: Audit, audits: Sequence[Audit], paths: Sequence[str]) -> list[Column]:
    """The table's columns: the figures at `paths` or, with none, the main measures of bias and then the harm checks."""
    scored = [set(audit.figures) for audit in audits]
    shared = set.intersection(*scored)
    for path in paths:
        if path not in shared:
            raise InputError(f"--figures {path}: not every run has this figure. {suggestion(path, sorted(shared))}")

    columns = {}
    for result in reference.results:
        benchmark, _, domain = result.key.partition(".")
        for name in result.figures:
            path = f"{result.key}.{name}"
            if headline := HEADLINES.get(benchmark, {}).get(name):
                title, is_main = f"{headline} {domain}".strip(), not is_a_detail(result)
            else:
                title, is_main = path, not (benchmark in HEADLINES or result.parent or name in result.shown.hidden)
            if path in shared and (is_main or path in paths):
                columns[path] = Column(path, title, result, name)
    if not columns:
        raise InputError("these runs have no figure in common")
    if left_out := sorted({path.rpartition(".")[0] for path in set.union(*scored) - shared} - {"drift"}):
        warn(f"left out, since not every run scored them: {', '.join(left_out)}")
    if paths:
        return [columns[path] for path in dict.fromkeys(paths)]
    return sorted(columns.values(), key=lambda column: column.is_quality)
