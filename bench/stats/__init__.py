"""Figures, and the ways to make one from the scores of items."""

from minbert.bench.stats.figure import Array, Figure, absolute, combine
from minbert.bench.stats.resampling import bootstrap, correlation, macro_f1, mean, mean_of_groups, share

__all__ = [
    "Array", "Figure", "absolute", "bootstrap", "combine", "correlation", "macro_f1", "mean", "mean_of_groups", "share",
]  # fmt: skip
