"""A comparison of methods for people: its findings, its table in each form, and charts of bias against quality."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from minbert.bench.comparison import Column, Comparison, Entry
from minbert.bench.report.charts import Chart, trade_off_chart
from minbert.bench.report.decision import ON_A_TRIAL, Decision
from minbert.bench.report.figures import figure_cell
from minbert.bench.report.glossary import explanation, headlines
from minbert.bench.report.page import Report
from minbert.bench.report.sections import Section
from minbert.bench.report.table import Cell, ReportTable
from minbert.bench.report.words import listed
from minbert.io import plain, write_csv, write_text

_MAX_COLUMNS, _MAX_CHARTS = 6, 24
_MARKS = {"better": "▲", "worse": "▼", "changed": "◆"}
_CSV_HEADER = "method figure seeds value low high against difference difference_low difference_high p p_holm verdict"
_CAVEAT = (
    "A figure with no mark may still have changed: the more cells a table has, the larger a change must be to get one. "
    "With one seed, a verdict is on that one model, and not on its method. Each method ran with one setting, which may "
    "not be its best."
)


def fill_in(report: Report, comparison: Comparison) -> None:
    report.summary, report.caveat = findings(comparison), _CAVEAT
    report.decision = ON_A_TRIAL if comparison.sample_data else _decision(comparison)
    report.notes += filter(None, [" ".join(dict.fromkeys(explanation(x.result) for x in comparison.columns)).strip()])
    if charts := list(_charts(comparison)):
        caption = "A dotted line marks no bias. Items are paired, so a change can be real where bars overlap."
        report.lead.append(Section("Bias against quality", charts=charts, caption=caption))
    caption = "It is also in table.csv, table.md and table.tex."
    report.lead.append(Section("The table", tables=tables(comparison), caption=caption))


def write_tables(comparison: Comparison, folder: Path) -> None:
    write_csv(folder / "table.csv", [*_CSV_HEADER.split(), "sample_data"], _csv_rows(comparison))
    write_text(folder / "table.md", "\n".join(table.as_markdown() for table in tables(comparison)))
    write_text(folder / "table.tex", "\n".join(table.as_latex() for table in tables(comparison)))


def _decision(comparison: Comparison) -> Decision:
    """Choose, among the methods that gain on the first measure of bias and harm nothing, the one nearest the ideal."""
    columns = [column for column in comparison.columns if column.name in headlines(column.result)]
    rows = comparison.rows.values()
    columns = [column for column in columns if all(math.isfinite(row[column.path].figure.value) for row in rows)]
    checks = [column.path for column in columns if column.is_quality]
    of_bias = [
        column
        for column in columns
        if not column.is_quality and not math.isnan(column.result.figures[column.name].ideal)
    ]
    if not (checks and of_bias):
        return Decision("undecided", "a choice needs a measure of bias and a harm check, and this table lacks one")
    main = [column for column in of_bias if column.result.benchmark == of_bias[0].result.benchmark]

    distances = {}
    for method, row in comparison.rows.items():
        clear = {path: entry.verdict for path, entry in row.items() if not entry.small}
        verdicts = [clear.get(column.path) for column in main]
        is_harmed = any(clear.get(path) == "worse" or row[path].perhaps_worse for path in checks)
        if "better" in verdicts and "worse" not in verdicts and not is_harmed:
            distances[method] = sum(row[column.path].figure.cost().value for column in main)
    titles = listed([column.title for column in main], 4)
    if not distances:
        return Decision("undecided", f"no method is shown to gain on {titles} without harming the model")
    best = min(distances, key=distances.__getitem__)
    return Decision("use", f"of the methods that are not shown to harm the model, it does best on {titles}", best)


def findings(comparison: Comparison) -> list[str]:
    """A sentence for each method."""
    lines, against = [], "the untouched model" if comparison.against == "none" else comparison.against
    for method, row in comparison.rows.items():
        if method == comparison.against:
            continue
        by_verdict: dict[str, list[str]] = {"better": [], "worse": [], "changed": [], "perhaps worse": []}
        for column in comparison.columns:
            entry, old = row[column.path], comparison.rows[comparison.against][column.path]
            change = f"{old.figure.value:.3g} → {entry.figure.value:.3g}" + (", small" if entry.small else "")
            verdict = "perhaps worse" if entry.perhaps_worse else entry.verdict
            by_verdict.get(verdict, []).append(f"{column.title} ({change})")
        clauses = [f"{verdict} on {listed(changes)}" for verdict, changes in by_verdict.items() if changes]
        lines.append(f"Against {against}, {method} is {'; '.join(clauses) or 'not distinguishable'}.")
        bias_fell = any(row[column.path].verdict == "better" for column in comparison.columns if not column.is_quality)
        harmed = any(row[column.path].verdict == "worse" for column in comparison.columns if column.is_quality)
        lines[-1] += " Damage improves bias scores too." if bias_fell and harmed else ""
    if not any(column.is_quality for column in comparison.columns):
        lines.append("Warning: this table has no harm check and no accuracy, and a broken model looks unbiased.")
    return lines


def tables(comparison: Comparison) -> list[ReportTable]:
    """A wide comparison comes in several."""
    found = []
    for columns in _split(comparison.columns):
        rows: list[list[Cell | str]] = []
        for method, row in comparison.rows.items():
            rows.append([method, str(comparison.seeds[method]), *(_cell(row[column.path]) for column in columns)])
        found.append(
            ReportTable("", ["Method", "Seeds", *(column.title for column in columns)], rows, _legend(comparison))
        )
    return found


def _split(columns: Sequence[Column]) -> Iterator[Sequence[Column]]:
    """Measures of bias never share a table with harm checks, unless all fit into one."""
    if len(columns) <= _MAX_COLUMNS:
        yield columns
        return
    for is_quality in False, True:
        of_kind = [column for column in columns if column.is_quality == is_quality]
        yield from (of_kind[start : start + _MAX_COLUMNS] for start in range(0, len(of_kind), _MAX_COLUMNS))


def _cell(entry: Entry) -> Cell:
    if not math.isfinite(entry.figure.value):
        return Cell("none")
    value, interval, *_ = figure_cell(entry.figure)
    style = entry.verdict if entry.verdict in _MARKS else ""
    return Cell(value + _MARKS.get(entry.verdict, ""), interval, style, Cell("a small change") if entry.small else None)


def _legend(comparison: Comparison) -> str:
    sample = "SAMPLE data: these figures say nothing about a model. " if comparison.sample_data else ""
    covered = "items, and over seeds where there are several" if max(comparison.seeds.values()) > 1 else "items alone"
    marks = f"▲ is better than {comparison.against} and ▼ worse"
    if any(entry.verdict == "changed" for row in comparison.rows.values() for entry in row.values()):
        marks += ", and ◆ differs"
    return f"{sample}Brackets hold 95% intervals over {covered}. {marks}: paired, and Holm-corrected over all figures."


def _charts(comparison: Comparison) -> Iterator[Chart]:
    """Each measure of bias, against the harm check that is nearest to it."""
    checks = [column for column in comparison.columns if column.is_quality]
    biases = [column for column in comparison.columns if checks and not column.is_quality]
    for bias in biases[:_MAX_CHARTS]:
        usual = "similarity" if bias.path.startswith("seat.") else "perplexity"
        check = min(checks, key=lambda column: (column.result is not bias.result, column.result.key != usual))
        points = {method: (row[check.path].figure, row[bias.path].figure) for method, row in comparison.rows.items()}
        yield trade_off_chart(points, check.title, bias.title)


def _csv_rows(comparison: Comparison) -> Iterator[list[object]]:
    for method, row in comparison.rows.items():
        for path, entry in row.items():
            figure = len(entry.seeds), entry.figure.value, *entry.figure.interval
            difference = (entry.difference.value, *entry.difference.interval) if entry.difference else (None,) * 3
            test = entry.p, entry.p_holm, entry.verdict
            yield plain([method, path, *figure, comparison.against, *difference, *test, comparison.sample_data])
