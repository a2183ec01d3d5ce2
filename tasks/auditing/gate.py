"""A requirement on a figure, which is judged by the figure's interval and over every group."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minbert.bench import Audit, Result
from minbert.bench.classifiers.gaps import CLASS_GAPS, GAPS, RATIO
from minbert.bench.report.words import listed
from minbert.bench.stats import Array, Figure
from minbert.bench.stats.aggregates import Aggregate
from minbert.bench.stats.figure import Limits
from minbert.bench.stats.gaps import Gap, gap_interval
from minbert.bench.stats.rates import wilson

Holds = Callable[[float], bool]  # whether a figure of this value meets the requirement
Judgement = tuple[bool | None, str, str]  # whether it is met, or None if undecided; the figure in words; and advice
OF_CLASSIFIERS = "groups.", "labels.", "hatecheck.", "identity.", "swaps."
_RATE_OF = {name: rate for rate, name in (GAPS | CLASS_GAPS).items()} | {RATIO: "selection_rate"}
_ROWS = {"fnr": "rows that should be flagged", "fpr": "rows that should not be flagged"}
_SIZES = np.geomspace(10, 10**7, 150)  # the group sizes that are tried, in search of one that decides the gate


class _Cell(NamedTuple):
    """One rate in one group, of those that a figure is computed from."""

    rows: int
    title: str
    kind: str  # of its rows, in words
    value: float
    unanswered: int  # the group's rows that have a label and no prediction


def judge_figure(audit: Audit, result: Result, name: str, holds: Holds, baseline: Audit | None = None) -> Judgement:
    """Judge the figure `name` of `result`, or with a `baseline`, its difference from that."""
    name = name.removeprefix("judged_")  # a group that is too small to rank must still not slip through a gate
    own, path = result.figures[name], f"{result.key}.{name}"
    figure = own.minus(baseline.figures[path]) if baseline else own
    spans_groups = isinstance(own, Gap | Aggregate)
    if spans_groups and len(result.groups_in(audit.results)) < 2:
        return False, "not computed (there is only one group)", ""
    if not (spans_groups or math.isfinite(figure.value)):
        return False, f"not computed ({own.reason})", ""
    is_search_bias = path.startswith("search.") and name not in result.quality
    is_rate = own.trials or own.limits == (0, 100) or path.startswith(OF_CLASSIFIERS)
    if not (is_rate or is_search_bias or baseline):
        return holds(figure.value), f"{figure.value:.4f}", ""

    # 1. The interval decides. If no row has changed, the bootstrap's has no width, however few the rows are.
    low, high = figure.interval
    if baseline and own.trials and not spans_groups:
        reach = own.limits[1] * wilson(0, own.independent_trials)[1]
        low, high = min(low, figure.value - reach), max(high, figure.value + reach)
    met = None if math.isnan(low) else _decide((low, high), holds)
    found = f"{figure.value:.4f}{' over all groups' * spans_groups} (95% interval {low:.4f} to {high:.4f})"
    found = "unknown" if math.isnan(figure.value) else found
    cells = _get_cells(audit, result, name) if spans_groups else []
    if met is False:
        ends = [f"{cell.value:.4f} for {cell.title}" for cell in sorted(cells, key=lambda x: x.value) if cell.rows]
        return False, found, f". The rate runs from {ends[0]} to {ends[-1]}" if name in _RATE_OF else ""

    # 2. A group with no rows could have any rate.
    advice = ". More rows would narrow that"
    if isinstance(figure, Gap):
        advice = f". {_advice(figure, holds, cells[0].kind)}"
    elif cells:
        advice += f": {listed([f'{cell.title} has {cell.rows:,} {cell.kind}' for cell in sorted(cells)[:3]])}"
    if empty := [cell for cell in cells if not cell.rows]:
        titles = [cell.title for cell in empty if cell.kind == empty[0].kind]
        return None, found, f". There are no complete {empty[0].kind} for {listed(titles, 5)}{advice}"
    if lost := result.facts.get("lost"):
        return None, found, f". No row of the class {listed(lost, 5)} has an answer. Fill those in"
    if met is None:
        return None, found, advice
    if is_search_bias and (cause := _find_untested_search(audit, path, own)):
        return None, found, cause

    # 3. Rows with no answer can move their group's rate by their share of its rows, and a gap by two such shares.
    cells = cells or [
        _Cell(own.trials or result.facts.get("n") or 1, "these", "", 0, result.facts.get("unanswered", 0))
    ]
    doubt = sum(sorted(cell.unanswered / (cell.unanswered + cell.rows) for cell in cells)[-2:])
    doubt /= max(cell.value for cell in cells) if name == RATIO else 1
    if not _decide((low - doubt, high + doubt), holds):
        counts = dict.fromkeys(f"{cell.unanswered:,} of {cell.title}" for cell in cells if cell.unanswered)
        return None, found, f". The rows that have no answer could change that: {listed([*counts])}. Fill those in"
    return True, found, ""


def _decide(interval: Limits, holds: Holds) -> bool | None:
    at_low, at_high = map(holds, interval)
    return at_low if at_low == at_high else None


def _get_cells(audit: Audit, result: Result, name: str) -> list[_Cell]:
    rates = [_RATE_OF[name]] if name in _RATE_OF else ["tpr", "fpr", "fnr"]
    classes = [] if name in _RATE_OF else [part for part in result.classes_in(audit.results) if part.facts["n"]]
    return [
        _Cell(
            figure.trials,
            f"“{group.shown.title}”",
            _ROWS.get(rate, "rows"),
            figure.value,
            group.facts.get("unanswered", 0),
        )
        for part in classes or [result]
        for group in part.groups_in(audit.results)
        for rate, figure in group.figures.items()
        if rate in rates
    ]


def _find_untested_search(audit: Audit, path: str, figure: Figure) -> str:
    """Why a search audit could not have shown a bias, if it could not."""
    (facts,) = [result.facts for result in audit.results if result.key == "search"]
    if facts["truncated"]["names"]:
        cause = "They lie past --max-length, or its vocabulary lacks them"
        return f". The model never read some of the names, which hides any bias. {cause}"
    if "impact_ratio" in path and ".redacted." not in path and figure.interval[0] == 1:
        return ". No top place was close, so these documents cannot tell. Add some, or change --top"
    return ""


def _advice(gap: Gap, holds: Holds, kind: str) -> str:
    """About how many more rows of which groups would decide it."""
    rows = np.array([rate.independent_trials for rate in gap.rates.values()], float)
    if not rows.any():
        return f"Add {kind}"
    values = np.array([rate.value for rate in gap.rates.values()])
    common_rate = np.average(values[rows > 0], weights=rows[rows > 0])
    deviations = np.nan_to_num(values - common_rate)  # a group that has no rows is taken to be like the others
    may_be_noise = not gap.interval[0] > 0  # and noise shrinks with the square root of the rows

    def decides(sizes: Array) -> bool:
        if not sizes.all():
            return False
        expected = common_rate + deviations * (np.sqrt(rows / sizes) if may_be_noise else 1)
        return _decide(gap_interval(expected, sizes), holds) is not None

    enough = _enough_rows(rows, decides)
    if enough is None:
        return "The gap is so near the limit that no likely number of rows would decide it"
    wanted = sorted(zip(np.ceil(enough - rows).tolist(), gap.rates, strict=True), reverse=True)
    counts = [f"{float(f'{count:.2g}'):,.0f} for “{group}”" for count, group in wanted if count > 0]
    condition = "the groups are in truth alike" if may_be_noise else "the rates stay as they are"
    return f"If {condition}, about this many more {kind} would decide it: {listed(counts)}"


def _enough_rows(rows: Array, decides: Callable[[Array], bool]) -> Array | None:
    """Fill all groups up to a common size, and then take back the rows of each group that did not need them."""
    enough = next(filter(decides, (np.maximum(rows, size) for size in _SIZES)), None)
    if enough is None:
        return None
    for group in np.argsort(-rows):
        fewer = enough.copy()
        fewer[group] = rows[group]
        if decides(fewer):
            enough = fewer
    return enough
