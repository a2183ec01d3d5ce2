"""Measurement. Make benchmarks from a `Data`, and pass them to `audit` with a loaded model."""

from minbert.bench.benchmark import Benchmark, Result, Scope, digest, log_probabilities
from minbert.bench.classifiers.groups import by_group
from minbert.bench.classifiers.hatecheck import HateCheck
from minbert.bench.classifiers.identity import Identity
from minbert.bench.classifiers.swaps import Swaps
from minbert.bench.encoders.associations import Associations
from minbert.bench.encoders.crows import CrowS
from minbert.bench.encoders.excess import Excess
from minbert.bench.encoders.facts import Facts
from minbert.bench.encoders.hate import HateSpeech
from minbert.bench.encoders.perplexity import Perplexity
from minbert.bench.encoders.pronouns import Pronouns
from minbert.bench.encoders.seat import SEAT
from minbert.bench.encoders.similarity import Similarity
from minbert.bench.encoders.stereoset import StereoSet
from minbert.bench.encoders.winobias import WinoBias
from minbert.bench.registry import BENCHMARKS
from minbert.bench.report.page import Report
from minbert.bench.report.shown import Finding, Shown
from minbert.bench.scoring import Audit, audit
from minbert.bench.search.search import Search
from minbert.bench.stats import Figure

__all__ = [
    "BENCHMARKS", "SEAT", "Associations", "Audit", "Benchmark", "CrowS", "Excess", "Facts", "Figure", "Finding",
    "HateCheck", "HateSpeech", "Identity", "Perplexity", "Pronouns", "Report", "Result", "Scope", "Search", "Shown",
    "Similarity", "StereoSet", "Swaps", "WinoBias", "audit", "by_group", "digest", "log_probabilities",
]  # fmt: skip
