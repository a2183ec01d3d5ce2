"""The short table and the chart that open a report: the figures that stand for each benchmark, and what got worse."""

from collections.abc import Sequence

from minbert.bench.benchmark import Result
from minbert.bench.report.changes import Change, changes, main_measure
from minbert.bench.report.charts import Chart, interval_chart
from minbert.bench.report.figures import Figures, difference_cell, figure_cell, unit_of
from minbert.bench.report.glossary import HEADLINES, explanation, headlines, label
from minbert.bench.report.table import Cell, ReportTable

_SHORT = 14  # rows. A longer table loses those that say least.
Row = tuple[Result, str]  # a figure, by its result and its name


def short_table(results: Sequence[Result], baseline: Figures, names: Sequence[str], said: str = "") -> ReportTable:
    """Each benchmark is explained above its rows, unless that has been `said` already."""
    moved = {(change.result.key, change.name): change for change in changes(results, baseline)}
    chosen = _rows_with_changes(results, list(moved.values())) if moved else _rows(results)
    rows: list[Sequence[Cell | str]] = []
    for result, name in chosen:
        if explanation(result) not in said and result.key != "groups.overall":  # which has no gap
            said += explanation(result)
            rows.append([explanation(result)])
        title, unit = Cell(label(result, name), "SAMPLE" * result.sample_data), unit_of(result, name)
        value = figure_cell(result.figures[name], unit)
        if not moved:
            rows.append([title, value, result.shown.remarks.get(name, "")])
        elif change := moved.get((result.key, name)):
            verdict = Cell(change.verdict + ", but small" * change.small, style=change.verdict)
            before, difference = figure_cell(change.old, unit).text, difference_cell(change.old, change.new, unit)
            rows.append([title, before, value.text, difference, verdict])
        else:
            rows.append([title, "", value, "", ""])
    header = ["", *names, "change", ""] if moved else ["", names[1], ""]
    return ReportTable("", header, rows, "Brackets hold 95% intervals.")


def lead_chart(results: Sequence[Result], baseline: Figures) -> list[Chart]:
    """An encoder's first measure of bias, in each domain. A classifier's groups have charts of their own."""
    of_bias = [(result, name) for result, name in _all_headlines(results) if name not in result.quality]
    if not of_bias or of_bias[0][0].benchmark not in HEADLINES:
        return []
    rows = [(result, name) for result, name in of_bias if result.benchmark == of_bias[0][0].benchmark]
    figures = {label(result, name): result.figures[name] for result, name in rows}
    paths = {label(result, name): f"{result.key}.{name}" for result, name in rows}
    return [interval_chart(figures, {title: baseline[path] for title, path in paths.items() if path in baseline})]


def _all_headlines(results: Sequence[Result]) -> list[Row]:
    return [(result, name) for result in results for name in headlines(result)]


def _rows(results: Sequence[Result]) -> list[Row]:
    """In a long table, a benchmark's `overall` stands for its domains."""
    rows = _all_headlines(results)
    pooled = {result.benchmark for result, _ in rows if result.key.endswith(".overall")} & HEADLINES.keys()
    shorter = [row for row in rows if row[0].benchmark not in pooled or row[0].key.endswith(".overall")]
    return rows if len(rows) <= _SHORT else shorter


def _rows_with_changes(results: Sequence[Result], all_changes: Sequence[Change]) -> list[Row]:
    """A long table keeps the main measure, the harm checks, and what changed beyond noise."""
    rows = _all_headlines(results)
    worse = [change for change in all_changes if change.is_clearly("worse") and not change.is_headline][:_SHORT]
    kept = [*main_measure(all_changes), *worse]
    kept += (change for change in all_changes if change.is_headline and change.verdict in ("better", "worse"))
    keys = {(change.result.key, change.name) for change in kept}
    for result, name in rows:
        is_only_a_check = set(headlines(result)) <= set(result.quality)
        if len(rows) <= _SHORT or is_only_a_check:
            keys.add((result.key, name))
    return [(result, name) for result in results for name in result.figures if (result.key, name) in keys]
