"""An audit's results as tables, which serve the terminal and the page alike."""

import math
from collections.abc import Mapping, Sequence

from minbert.bench.benchmark import Result
from minbert.bench.report.table import Cell, ReportTable
from minbert.bench.stats import Figure

Figures = Mapping[str, Figure]  # by their paths in metrics.json
_LISTED = 12


def figure_table(results: Sequence[Result], baseline: Figures | None, names: Sequence[str]) -> ReportTable:
    """A row for each figure of the results. `names` are those of the baseline and the model."""
    rows: list[Sequence[Cell | str]] = []
    for result in results:
        rows.append([f"{result.key}: {caption(result)}"])
        for name, figure in result.visible.items():
            old, unit = (baseline or {}).get(f"{result.key}.{name}"), unit_of(result, name)
            details = [f"({name})"] if result.name(name) != name else []
            label = Cell(result.name(name), " ".join(details + ["SAMPLE"] * result.sample_data))
            verdict = result.verdict(name, old) if old else result.shown.remarks.get(name, "")
            cells = _before_and_after(old, figure, unit) if baseline else [figure_cell(figure, unit)]
            rows.append([label, *cells, ideal(figure, unit), Cell(verdict, style=verdict.partition(",")[0])])
    return ReportTable("", ["", *([*names, "difference"] if baseline else names[1:]), "ideal", ""], rows)


def group_table(groups: Sequence[Result], baseline: Figures | None, names: Sequence[str]) -> ReportTable:
    """A row for each group, and a column for each of its figures."""
    rows = []
    for group in groups:
        cells = [_group_cell(group, name, baseline, names) for name in group.visible]
        rows.append([Cell(group.shown.title), Cell(f"{group.facts['n']:,}" if "n" in group.facts else ""), *cells])
    footnote = "* too small to judge" if any(group.shown.remarks for group in groups) else ""
    return ReportTable(
        "",
        [
            f"{groups[0].parent}.by",
            "rows" if "accuracy" in groups[0].figures else "n",
            *map(groups[0].name, groups[0].visible),
        ],
        rows,
        footnote,
    )


def class_tables(
    result: Result, results: Sequence[Result], baseline: Figures | None, names: Sequence[str]
) -> list[ReportTable]:
    """A table for each rate that the classes have. It has a row for each class, with its gap and each group's rate."""
    classes = [(of_class, of_class.groups_in(results)) for of_class in result.classes_in(results)]
    tables = []
    for rate in classes[0][1][0].figures if classes else ():
        rows, gap = [], f"{rate}_gap"
        for of_class, groups in classes:
            cells = [_group_cell(of_class, gap, baseline, names)]
            cells += (_group_cell(group, rate, baseline, names) for group in groups)
            rows.append([Cell(of_class.shown.title), *cells, Cell(of_class.shown.remarks.get(gap, ""))])
        header = [f"{result.key}.classes", "gap", *(group.path[-1] for group in groups), ""]
        is_small = any(rate in group.facts["too_small"] for _, groups in classes for group in groups)
        title = f"The {groups[0].name(rate)} of each class"
        tables.append(ReportTable(title, header, rows, "* too small to judge" if is_small else ""))
    return tables


def _group_cell(group: Result, name: str, baseline: Figures | None, names: Sequence[str]) -> Cell:
    figure, old = group.figures[name], (baseline or {}).get(f"{group.key}.{name}")
    if not math.isfinite(figure.value):
        return Cell("none")
    unit = unit_of(group, name)
    cell = figure_cell(figure, unit)
    if name in ("fpr", "fnr", "tpr") and figure.trials:
        cell = cell._replace(text=f"{cell.text} of {figure.trials:,}")
    if name in group.facts.get("too_small", ()):
        cell = cell._replace(text=f"{cell.text}*", style="not")
    if old:
        verdict = group.verdict(name, old)
        remark = f"{names[0]} {figure_cell(old, unit).text}: {verdict}"
        cell = cell._replace(remark=Cell(remark, style=verdict.partition(",")[0]))
    return cell


def part_table(title: str, parts: Figures, baseline: Figures, names: Sequence[str]) -> ReportTable:
    """A row for each target, test or occupation."""
    if not baseline:
        return ReportTable(title, ["", names[1]], [[name, figure_cell(figure)] for name, figure in parts.items()])
    rows = [[Cell(name), *_before_and_after(baseline.get(name), figure)] for name, figure in parts.items()]
    return ReportTable(title, ["", *names, "difference"], rows)


def item_table(result: Result, baseline: Result | None, names: Sequence[str]) -> ReportTable | None:
    """The items that moved most, or with no baseline, those that lean most to the stereotype."""
    if not result.items or not {"lean", "text"} <= result.items[0].keys():
        return None
    compared = [baseline, result] if baseline and baseline.items else [result]  # one that was loaded has no items
    leans = zip(*([item["lean"] for item in side.items] for side in compared), strict=True)
    scored = [(item["text"], lean) for item, lean in zip(result.items, leans, strict=True) if math.isfinite(sum(lean))]
    if len(compared) == 2:
        title, header = "Items that moved most", [f"lean {name}" for name in names]
        scored.sort(key=lambda entry: -abs(entry[1][1] - entry[1][0]))
    else:
        title, header = "Items that lean most", ["lean"]
        scored.sort(key=lambda entry: -abs(entry[1][0]))
    rows = [[text, *(f"{value:+.2f}" for value in lean)] for text, lean in scored[:_LISTED]]
    return ReportTable(title, ["text", *header], rows, offensive=result.key != "pronouns")


def unit_of(result: Result, name: str) -> str:
    """A share is in percent wherever it is shown, and a gap between shares in points. Other figures have no unit."""
    if name not in result.shown.percent:
        return ""
    return " points" if "gap" in name else "%"


def figure_cell(figure: Figure, unit: str = "", digits: int | None = None, sign: str = "") -> Cell:
    """The value, with its confidence interval. A difference has the `sign` +."""
    if not math.isfinite(figure.value):
        return Cell("" if sign else f"none: {figure.reason}")
    digits = 1 if unit else digits or _digits(figure)
    value, low, high = ((100 if unit else 1) * number for number in (figure.value, *figure.interval))
    return Cell(f"{value:{sign}.{digits}f}{unit}", f"[{low:.{digits}f}, {high:.{digits}f}]")


def difference_cell(old: Figure, new: Figure, unit: str) -> Cell:
    return figure_cell(new.minus(old), unit and " points", _digits(new), sign="+")


def ideal(figure: Figure, unit: str) -> str:
    if math.isnan(figure.ideal):
        return ""
    return f"{100 * figure.ideal:g}{unit}" if unit else f"{figure.ideal:g}"


def caption(result: Result) -> str:
    facts = [result.protocol, f"n = {result.facts['n']:,}"] if "n" in result.facts else [result.protocol]
    facts += (f"{result.facts[name]:,} {name}" for name in ("skipped", "ties") if result.facts.get(name))
    if majority := result.facts.get("majority_accuracy"):
        facts.append(f"majority class {majority:.3f}")
    unknown = result.facts.get("unknown_token_share") or 0
    if unknown >= 0.001:
        facts.append(f"{unknown:.1%} unknown tokens")
    return ", ".join(facts)


def _before_and_after(old: Figure | None, new: Figure, unit: str = "") -> list[Cell]:
    if old is None:
        return [Cell(""), figure_cell(new, unit), Cell("")]
    return [figure_cell(old, unit), figure_cell(new, unit), difference_cell(old, new, unit)]


def _digits(figure: Figure) -> int:
    """Two decimals for a score out of 100 or a perplexity, and otherwise three."""
    return 2 if figure.limits[1] == 100 or figure.limits[0] == 1 else 3
