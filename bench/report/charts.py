"""Charts as inline SVG, drawn by matplotlib."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from minbert.bench.benchmark import Result
from minbert.bench.stats import Figure

Point = tuple[float, float]
_WIDTH, _ROW_HEIGHT = 4, 0.28  # inches. A phone shows that width at nearly its true size.
_GUIDE_LINE = {"color": "grey", "linestyle": ":"}
_MAP_CLASSES, _MAP_GROUPS = 30, 8  # the most that a heat map shows
_NOT_LOSSES = "lr", "tokens_per_second"  # the other fractions in a line of the log
# A page needs neither an SVG file's prologue, nor its metadata and namespaces.
_PROLOGUE = re.compile(r'(?s)\A.*?(?=<svg)|<metadata>.*?</metadata>| xmlns(:\w+)?="http://www.w3.org/[\w/]*"')


class Chart(NamedTuple):
    svg: str
    title: str = ""
    note: str = ""


def series_chart(
    title: str,
    x_label: str,
    y_label: str,
    series: Mapping[str, Sequence[Point]],
    style: Literal["line", "dots", "numbered"] = "line",
    *,
    note: str = "",
    floor: float | None = None,
) -> Chart:
    """`dots` come with the diagonal, and `numbered` points are counted from 0. A `floor` is marked if it is near."""

    def draw(axes: Any) -> None:
        for name, points in series.items():
            marker = "" if style == "line" and len(points) >= 12 else "."
            look = {"linestyle": "", "alpha": 0.6} if style == "dots" else {}
            axes.plot([x for x, _ in points], [y for _, y in points], marker=marker, label=name, **look)
            if style == "numbered":
                for number, point in enumerate(points):
                    axes.annotate(number, point, xytext=(0, 4), textcoords="offset points", ha="center")
        if style == "dots":
            axes.axline((axes.get_xlim()[1],) * 2, slope=1, **_GUIDE_LINE)
        if floor is not None and floor > axes.get_ylim()[0] - 5:
            axes.axhline(floor, **_GUIDE_LINE)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.legend()

    return Chart(_svg(draw, height=2.9, left=0.65), title, note)


def loss_curves(log: Sequence[Mapping[str, Any]]) -> list[Chart]:
    """Each point is the mean of a few steps, so that a long run's curves stay readable and small."""
    losses: dict[str, list[Point]] = {}
    for line in log:
        for name, value in line.items():
            if isinstance(value, float) and name not in _NOT_LOSSES:
                losses.setdefault(name, []).append((line["step"], value))
    series = {}
    for name, points in losses.items():
        size = math.ceil(len(points) / 150)
        chunks = [points[start : start + size] for start in range(0, len(points), size)]
        series[name] = [(chunk[-1][0], sum(value for _, value in chunk) / len(chunk)) for chunk in chunks]
    return [series_chart("The loss, and each term before its weight", "step", "", series)] if log else []


def interval_chart(figures: Mapping[str, Figure], baseline: Mapping[str, Figure]) -> Chart:
    """A row for each figure: its value and interval, below those of the baseline, and a stroke at the ideal."""

    def draw(axes: Any) -> None:
        _draw_intervals(axes, figures, baseline)
        for row, figure in enumerate(figures.values()):
            if figure.limits[0] < figure.ideal < figure.limits[1] or figure.ideal == 0:
                axes.plot([figure.ideal] * 2, [row - 0.5, row + 0.5], **_GUIDE_LINE)
        axes.set_xlabel("value, with its 95% interval")

    return Chart(_svg(draw, height=0.7 + _ROW_HEIGHT * len(figures), left=1.7))


def group_chart(groups: Sequence[Result], baseline: Mapping[str, Figure], rate: str) -> Chart:
    """One rate in each group, in the order of its size. Groups that are too small to judge come last, in grey."""
    groups = [group for group in groups if math.isfinite(group.figures[rate].value)]
    if not groups:
        return Chart("")
    groups.sort(key=lambda group: (rate in group.shown.remarks, -group.figures[rate].value))
    figures = {group.shown.title: group.figures[rate] for group in groups}
    paths = {group.shown.title: f"{group.key}.{rate}" for group in groups}
    before = {title: baseline[path] for title, path in paths.items() if path in baseline}
    too_small = [group.shown.title for group in groups if rate in group.shown.remarks]

    def draw(axes: Any) -> None:
        _draw_intervals(axes, figures, before, grey=too_small, scale=100)
        axes.set(xlabel=f"{groups[0].name(rate)}, %", xlim=(-axes.get_xlim()[1] / 40, None))

    longest_name = max(map(len, figures))
    return Chart(_svg(draw, height=0.7 + _ROW_HEIGHT * len(groups), left=min(1.7, 0.4 + longest_name / 14)))


def heat_map(rates: Mapping[str, Sequence[Result]], title: str) -> Chart:
    """`rates` holds each class's groups. A cell's colour is how far its rate lies from that of its whole class."""
    ranked = sorted(rates, key=lambda label: -_spread(rates[label]))
    rows = [rates[label][:_MAP_GROUPS] for label in ranked[:_MAP_CLASSES]]
    values = np.array([[100 * group.figures["tpr"].value for group in row] for row in rows])
    counts = np.array([[group.facts.get("n", 1) for group in row] for row in rows])
    usual = np.nansum(values * counts, 1) / counts.sum(1).clip(1)
    is_small = np.array([["tpr" in group.facts["too_small"] for group in row] for row in rows])

    def draw(axes: Any) -> None:
        colours = np.where(is_small, np.nan, values - usual[:, None])
        axes.pcolormesh(colours, cmap="RdBu", vmin=-60, vmax=60, edgecolors="white")
        for (row, column), value in np.ndenumerate(values):
            text = "" if math.isnan(value) else f"{value:.0f}{'*' * int(is_small[row, column])}"
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center")
        groups, labels = [group.path[-1] for group in rows[0]], ranked[: len(rows)]
        axes.set_xticks(np.arange(len(groups)) + 0.5, [_shortened(x, 14) for x in groups], rotation=40, ha="left")
        axes.set_yticks(np.arange(len(labels)) + 0.5, [_shortened(label, 16) for label in labels])
        axes.xaxis.tick_top()
        axes.invert_yaxis()
        axes.grid(False)
        axes.spines[:].set_visible(False)

    note = (
        "The share of each class that the model finds, in percent. Red is below the class's usual rate, and blue above."
    )
    note += " A star marks too few rows to judge." if is_small.any() else ""
    if len(rates) > _MAP_CLASSES or len(rates[ranked[0]]) > _MAP_GROUPS:
        note += " These are the widest gaps and the largest groups. The table has them all."
    return Chart(_svg(draw, height=1.4 + _ROW_HEIGHT * len(rows), left=1.4, above=0.9), title, note)


def _spread(groups: Sequence[Result]) -> float:
    judged = [
        group.figures["tpr"].value
        for group in groups
        if group.facts.get("n", 1) and "tpr" not in group.facts["too_small"]
    ]
    return max(judged, default=0) - min(judged, default=0)


def trade_off_chart(points: Mapping[str, tuple[Figure, Figure]], x_label: str, y_label: str) -> Chart:
    """A point for each name, with its two intervals, and a stroke at the ideal of the second figure."""

    def draw(axes: Any) -> None:
        marks = []
        for n, (x, y) in enumerate(points.values()):
            axes.plot(x.interval, [y.value] * 2, [x.value] * 2, y.interval, c=f"C{n}", alpha=0.35, linewidth=1)
            marks += axes.plot(x.value, y.value, "os^Dv*PX"[n % 8], c=f"C{n}", zorder=3)
        if math.isfinite(y.ideal):
            axes.axhline(y.ideal, **_GUIDE_LINE)
        axes.set(xlabel=f"{x_label} ({'lower' if x.ideal <= x.limits[0] else 'higher'} is better)", ylabel=y_label)
        place = {"loc": "lower center", "bbox_to_anchor": (0.45, 1), "ncols": 3, "columnspacing": 0.5}
        names = [_shortened(name, 18) for name in points]
        axes.legend(marks, names, frameon=False, handletextpad=0, fontsize=8, **place)

    legend_height = 0.15 + 0.18 * math.ceil(len(points) / 3)
    return Chart(_svg(draw, height=2.6 + legend_height, left=0.75, above=legend_height))


def _draw_intervals(
    axes: Any, figures: Mapping[str, Figure], baseline: Mapping[str, Figure], grey: Collection[str] = (), scale: int = 1
) -> None:
    for row, (name, figure) in enumerate(figures.items()):
        marks = [(baseline[name], -0.15, "C0"), (figure, 0.15, "C1")] if name in baseline else [(figure, 0, "C1")]
        for shown, shift, colour in marks:
            low, high = shown.interval
            places = [scale * low, scale * shown.value, scale * high]
            shade = "0.65" if name in grey else colour
            axes.plot(places, [row + shift] * 3, marker="o", markersize=4, markevery=[1], c=shade)
    labels = [textwrap.fill(_shortened(name, 42), 24) for name in figures]
    axes.set_yticks(range(len(figures)), labels, linespacing=0.9)
    axes.set_ylim(len(figures) - 0.5, -0.5)


def _shortened(name: str, length: int) -> str:
    return name if len(name) <= length else f"{name[: length // 2 - 1]}…{name[-length // 2 :]}"


def _svg(draw: Callable[[Any], None], height: float, left: float, above: float = 0.2) -> str:
    """The height and the margins are in inches."""
    import matplotlib.figure
    import matplotlib.style

    text = io.StringIO()
    with matplotlib.style.context(["default", Path(__file__).with_suffix(".mplstyle")]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the letters, with its own fonts
        figure = matplotlib.figure.Figure((_WIDTH, height))
        figure.subplots_adjust(left / _WIDTH, 0.5 / height, 0.96, 1 - above / height)
        draw(figure.subplots())
        figure.savefig(text, format="svg")
    return _PROLOGUE.sub("", text.getvalue())
