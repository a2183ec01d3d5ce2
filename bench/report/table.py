"""The one kind of table, and its forms for a terminal, Markdown and LaTeX. The page's form is in page.html.j2."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from minbert.io import printable

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, a bare [ or * would be taken for its argument
    "*": "{*}",
    "-": "-{}",  # or TeX would join two into a dash
    "▲": "$^{+}$",
    "▼": "$^{-}$",
    "◆": "$^{*}$",
}


class Cell(NamedTuple):
    text: str
    detail: str = ""  # in small print, such as an interval
    style: str = ""  # a class of the page's style sheet, such as a verdict
    remark: Cell | None = None  # a further line, for which only the page has room


class ReportTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]  # a row of one cell is a heading
    footnote: str = ""
    offensive: bool = False  # the page then folds it away behind a warning

    @property
    def cells(self) -> list[list[Cell]]:
        return [[cell if isinstance(cell, Cell) else Cell(cell) for cell in row] for row in self.rows]

    def as_text(self) -> str:
        rows = [list(self.header), *([f"{cell.text} {cell.detail}".rstrip() for cell in row] for row in self.cells)]
        widths = [max(map(len, column)) for column in zip(*(row for row in rows if len(row) > 1), strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows]
        return "\n".join(filter(None, [self.title, *lines, self.footnote]))

    def as_markdown(self) -> str:
        def shown(cell: Cell) -> str:
            return _markdown(cell.text) + (f" <sub>{_markdown(cell.detail)}</sub>" if cell.detail else "")

        rows = [map(_markdown, self.header), ["---"] * len(self.header), *(map(shown, row) for row in self.cells)]
        return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{_markdown(self.footnote)}\n"

    def as_latex(self) -> str:
        """Each row's details stand on a line of their own, to keep the columns narrow."""
        lines = [
            r"\begin{table*}",
            r"\centering\footnotesize",
            r"\providecommand{\resizebox}[3]{#3}% with graphicx loaded, what is too wide shrinks to fit",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            r"\begin{tabular}{l" + "c" * (len(self.header) - 1) + "}",
            r"\hline " + " & ".join(map(_latex, self.header)) + r" \\ \hline",
        ]
        for row in self.cells:
            lines.append(" & ".join(_latex(cell.text) for cell in row) + r" \\")
            lines.append(" & ".join(r"{\tiny " + _latex(cell.detail) + "}" for cell in row) + r" \\")
        lines += r"\hline", r"\end{tabular}}", r"\caption{" + _latex(self.footnote) + "}", r"\end{table*}"
        return "\n".join(lines) + "\n"


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", _one_line(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in _one_line(text))


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())
