"""The decision on a fix whose figures are made up."""

from minbert.bench import Audit, Figure, Result, Shown
from minbert.bench.report.decision import Goal, decide


def decision_on(gaps, drop=0, small=0, **goal):
    """The decision on a fix that moved each of these (before, after), and lost `drop` of accuracy if that is known."""
    names, audits = [f"gap{n}" for n in range(len(gaps))], []
    for figures, accuracy in zip(zip(*gaps, strict=True), (0.9, 0.9 - (drop or 0)), strict=True):
        figures = dict(zip(names, figures, strict=True)) | {"accuracy": Figure(accuracy, 1, [accuracy] * 2, (0, 1))}
        shown = Shown(small=dict.fromkeys(names, small))
        audits.append(Audit([Result(key="rows", protocol="", resampled="", figures=figures, shown=shown)]))
    accuracies = [] if drop is None else ["rows.accuracy"]
    return decide(*reversed(audits), goal=Goal([f"rows.{name}" for name in names], accuracies, max_drop=1, **goal))
