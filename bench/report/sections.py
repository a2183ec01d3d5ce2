"""The sections of a report, one for each result, and their HTML. That loads nothing, and escapes every text."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from minbert.bench.benchmark import Result
from minbert.bench.report.charts import Chart, group_chart, heat_map, interval_chart
from minbert.bench.report.figures import class_tables, figure_table, group_table, item_table, part_table
from minbert.bench.report.overview import lead_chart, short_table
from minbert.bench.report.table import ReportTable
from minbert.bench.report.words import capitalised

_CHARTED = ["fnr", "fpr", "top_share"]  # of the groups' figures


@dataclass
class Section:
    title: str = ""
    sentences: list[str] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    tables: list[ReportTable] = field(default_factory=list)
    caption: str = ""
    folded: list[Section] = field(default_factory=list)  # details, which the reader can open
    legend: Sequence[str] = ()  # the names of the charts' two colours, if they show a baseline


@dataclass
class Sections:
    """The sections of a report on an audit's results, perhaps beside those of a baseline."""

    results: Sequence[Result]
    old_results: Sequence[Result] = ()
    names: Sequence[str] = ("baseline", "model")
    said: str = ""  # the findings that stand above, and are not repeated

    def __post_init__(self) -> None:
        self._baseline = {
            f"{result.key}.{name}": figure for result in self.old_results for name, figure in result.figures.items()
        }
        self._legend = self.names if self.old_results else ()

    def short_table(self) -> ReportTable:
        return short_table(self.results, self._baseline, self.names, self.said)

    def overview(self) -> Section:
        return Section(
            charts=lead_chart(self.results, self._baseline), tables=[self.short_table()], legend=self._legend
        )

    def for_a_notebook(self) -> Section:
        """The overview, which always has a chart here. The whole table is folded away."""
        section = self.overview()
        with_groups = [result for result in self._in_order() if result.groups_in(self.results)]
        if not section.charts and self.results:
            first = (with_groups or self._in_order())[0]
            section.charts = self._section(first).charts or [interval_chart(first.visible, {})]
        tables = [figure_table(self._in_order(), self._baseline, self.names)]
        tables += (group_table(result.groups_in(self.results), self._baseline, self.names) for result in with_groups)
        section.folded.append(Section("Every figure", tables=tables))
        return section

    def all(self) -> list[Section]:
        return list(map(self._section, self._in_order()))

    def _in_order(self) -> list[Result]:
        """The results that get a section. The one with the most serious finding comes first."""
        shown = [result for result in self.results if not result.parent]
        weights = [max((finding.weight for finding in result.shown.findings), default=0) for result in shown]
        if shown:
            shown.insert(0, shown.pop(weights.index(max(weights))))
        return shown

    def _section(self, result: Result) -> Section:
        results, baseline, title = self.results, self._baseline, result.shown.title
        old = next((other for other in self.old_results if other.key == result.key), None)
        findings = [finding.text for finding in result.shown.findings if finding.text not in self.said]
        sentences = [capitalised(text.removeprefix(f"{title}: ")) for text in findings]
        caption = f"Resampled: {result.resampled}."
        section = Section(capitalised(title) or result.key, sentences, caption=caption, legend=self._legend)

        if classes := result.classes_in(results):
            sides = {self.names[0]: self.old_results} if old else {}
            for name, side in (sides | {self.names[1]: results}).items():
                by_class = {of_class.shown.title: of_class.groups_in(side) for of_class in classes}
                section.charts.append(
                    heat_map(by_class, f"True-positive rates, {name}" if sides else "True-positive rates")
                )
            section.tables += class_tables(result, results, baseline, self.names)
        if groups := result.groups_in(results):
            rates = [name for name in _CHARTED if name in groups[0].figures] or ["accuracy"]
            section.charts += (group_chart(groups, baseline, rate) for rate in rates)
            section.tables.append(group_table(groups, baseline, self.names))
        elif result.figures and not result.shown.standing:
            figures = {result.name(name): figure for name, figure in result.visible.items()}
            before = {result.name(name): figure for name, figure in old.figures.items()} if old else {}
            section.charts.append(interval_chart(figures, before))
        if result.figures:
            section.tables.append(figure_table([result], baseline, self.names))

        if result.parts:
            old_parts = old.parts if old else {}
            order = sorted(result.parts, key=lambda name: old_parts.get(name, result.parts[name]).value)
            parts = {name: result.parts[name] for name in order}
            chart, table = interval_chart(parts, old_parts), part_table("", parts, old_parts, self.names)
            section.folded.append(Section(result.part_title, charts=[chart], tables=[table]))
        section.tables += result.shown.tables
        items = result.shown.listing or item_table(result, old, self.names)
        section.tables += [items] if items and items.rows else []
        return section


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values).lstrip()


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
