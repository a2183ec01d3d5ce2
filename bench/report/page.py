"""The one report of every task: report.html, and what a terminal and a notebook show of it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from minbert.bench.benchmark import Result
from minbert.bench.report.charts import Chart
from minbert.bench.report.decision import ON_A_TRIAL, Decision, decide
from minbert.bench.report.sections import Section, Sections, render
from minbert.bench.report.summary import MOST_FINDINGS, summary, without_data
from minbert.bench.report.table import ReportTable
from minbert.bench.scoring import Audit
from minbert.io import write_csv, write_text


@dataclass(repr=False)
class Report:
    """What a run has to show, in the order of the page. A task fills it in as it goes."""

    decision: Decision | None = None
    title: str = ""  # what was measured, in words
    verdicts: list[str] = field(default_factory=list)  # of --require
    summary: list[str] = field(default_factory=list)  # the most important first
    notes: list[str] = field(default_factory=list)
    lead: list[Section] = field(default_factory=list)
    audit: Audit | None = None  # each of its results becomes a section
    baseline: Audit | None = None
    names: Sequence[str] = ("before", "after")  # of the baseline and the model
    tables: list[ReportTable] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)  # of the training
    caveat: str = ""  # what this task's figures do not show, beyond what every page says

    def sum_up(self, has_mlm_head: bool | None, requirements: Mapping[str, bool | None] | None = None) -> None:
        """Take the decision and the findings from the audit. `has_mlm_head` is None for a classifier."""
        assert self.audit is not None
        self.decision = ON_A_TRIAL if self.audit.sample_data else decide(self.audit, self.baseline, requirements)
        self.summary = summary(self.audit, self.baseline, has_mlm_head)
        self.notes += filter(None, [without_data(self.audit)])

    @property
    def findings(self) -> list[str]:
        """The first few of the summary, and every warning. The page has the others further down."""
        return [line for n, line in enumerate(self.summary) if n < MOST_FINDINGS or line.startswith("Warning")]

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each figure, before and after."""
        return (self.audit or Audit([])).to_frame(self.baseline)

    def for_a_card(self) -> list[str]:
        """The lines under "What was measured" in a model card."""
        if not self.audit:
            return []
        return [str(self.decision), *self.notes, *self.summary, "", self.audit.table(self.baseline, self.names)]

    def __repr__(self) -> str:
        """What a terminal shows."""
        tables = [self._sections.short_table()] if self.audit else [x for part in self.lead for x in part.tables]
        findings = [f"- {line}" for line in (*self.verdicts, *self.findings)]
        parts = [str(self.decision or ""), "\n".join(findings), *(table.as_text() for table in tables)]
        return "\n\n".join(filter(None, [*parts, "\n".join(self.notes)]))

    def _repr_html_(self) -> str:
        """What Jupyter shows."""
        sections = [*([self._sections.for_a_notebook()] if self.audit else []), *self.lead]
        findings = [*self.verdicts, *self.findings, *self.notes]
        return render("notebook.html.j2", decision=self.decision, findings=findings, sections=sections)

    def write(self, folder: Path, config: Mapping[str, Any]) -> None:
        """The page, and the audits' bootstrap samples and items. `config` is the run's config.json."""
        results = self.audit.results if self.audit else []
        old_results = {result.key: result for result in self.baseline.results} if self.baseline else {}
        if self.audit:
            self.audit.save(folder)
        if self.baseline:
            self.baseline.save(folder, baseline=True)
        for result in results:
            _write_items(folder / "items", result, old_results.get(result.key), self.names[0])

        sections = [*([self._sections.overview()] if self.audit else []), *self.lead]
        if others := [line for line in self.summary if line not in self.findings]:
            sections.append(Section("More findings", others))
        sections += *self._sections.all(), Section(tables=self.tables)
        sections += [Section("Training", charts=self.charts)] if self.charts else []
        has_groups = any(result.parent and "accuracy" in result.figures for result in results)
        page = render("page.html.j2", report=self, sections=sections, config=config, has_groups=has_groups)
        write_text(folder / "report.html", page)

    @property
    def _sections(self) -> Sections:
        results, old_results = (audit.results if audit else [] for audit in (self.audit, self.baseline))
        return Sections(results, old_results, self.names, said=" ".join(self.findings))


def items_file(key: str) -> str:
    return re.sub(r"[^\w.-]", "_", key) + ".csv"


def _write_items(folder: Path, result: Result, old: Result | None, baseline_name: str) -> None:
    rows = [item | {"sample_data": True} if result.sample_data else dict(item) for item in result.items]
    if old and old.items:
        for row, item in zip(rows, old.items, strict=True):
            row |= {f"{baseline_name}_{key}": value for key, value in item.items() if isinstance(value, float)}
    if rows:
        header = list(dict.fromkeys(key for row in rows for key in row))
        write_csv(folder / items_file(result.key), header, ([row.get(key) for key in header] for row in rows))
