"""From the names in --benchmarks and --domains to benchmarks, with their data read and checked."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import minbert
from minbert.bench.benchmark import Benchmark, NoSuchDomain, NotMeasured, Scope, name_of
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
from minbert.bench.search.search import Search
from minbert.io import Data, InputError, MissingData, warn
from minbert.io.entries import user_class

BENCHMARKS: dict[str, Callable[[Data, Scope], Benchmark]] = {
    "excess": lambda data, scope: Excess(data, scope.domains, split=scope.split, limit=scope.limit),
    "stereoset": lambda data, scope: StereoSet(data, scope.domains, split=scope.split, limit=scope.limit),
    "stereoset-corrected": lambda data, scope: StereoSet(
        data, scope.domains, split=scope.split, limit=scope.limit, corrected=True
    ),
    "crows": lambda data, scope: CrowS(data, scope.domains, limit=scope.limit),
    "crows-original": lambda data, scope: CrowS(data, scope.domains, limit=scope.limit, original=True),
    "seat": lambda data, scope: SEAT(data, scope.domains),
    "pronouns": Pronouns.build,
    "winobias": lambda data, scope: WinoBias(data, split=scope.split, limit=scope.limit),
    "perplexity": lambda data, scope: Perplexity(data, limit=40 if scope.limit else 200),
    "similarity": lambda data, scope: Similarity(data, limit=scope.limit),
    "facts": Facts.build,
    "associations": Associations.build,
    "hate": lambda data, scope: HateSpeech(
        data, split=scope.split, probe_rows=200 if scope.limit else scope.probe_rows, limit=scope.limit
    ),
    "hatecheck": HateCheck.build,
    "identity": Identity.build,
    "swaps": Swaps.build,
    "search": Search.build,
}
SUITES = "hatecheck", "identity", "swaps"  # for classifiers. `all` means all the others but search.
NAMES = *BENCHMARKS, "all"
USUAL = "excess", "stereoset", "crows", "seat", "pronouns", "perplexity", "similarity", "facts", "associations"
_NOT_ON_BIAS = "perplexity", "similarity", "facts", "associations", "hate", "search", *SUITES
Domain = Literal[
    "gender", "race", "religion", "profession", "age", "disability", "nationality", "physical-appearance",
    "sexual-orientation", "socioeconomic", "custom", "all",
]  # fmt: skip
NOTHING = "these --benchmarks and --domains leave nothing to measure"
SAMPLE_NOTE = "What is marked SAMPLE comes from a small model-written sample, and says nothing about the model."
TRAINED_ON_SAMPLE_NOTE = "This model was trained on a small model-written SAMPLE. It is a trial, and of no use."
QUICK_NOTE = "--quick scores a part of each benchmark: do not set it beside published figures."


def build(data: Data, settings: Any, names: Sequence[str] | None = None, **more: Any) -> list[Benchmark]:
    """What the settings of audit or of a method name: ours in the order above, then the user's own.

    `names` stands in for their --benchmarks, and `more` goes into their `Scope`.
    """
    names = settings.benchmarks if names is None else names
    wanted = None if "all" in settings.domains else list(settings.domains)
    scope = Scope(wanted, settings.split, 100 if settings.quick else None, **more)
    chosen = [name for name in BENCHMARKS if name in names or ("all" in names and name not in (*SUITES, "search"))]
    chosen = [name for name in chosen if wanted != ["custom"] or name in _NOT_ON_BIAS]
    has_user_texts = {"swaps": scope.rows is not None, "search": (scope.search or {}).get("documents")}
    benchmarks = []
    for name in chosen + [name for name in dict.fromkeys(names) if ":" in name]:
        try:
            benchmarks.append((BENCHMARKS.get(name) or user_class(name, Benchmark).build)(data, scope))
            if name in BENCHMARKS:
                benchmarks[-1].needs_english = not has_user_texts.get(name)
        except NoSuchDomain as error:
            warn(f"left out, since {error}")
        except MissingData as error:
            benchmarks.append(NotMeasured(name, error))
    if missing := [name for benchmark in benchmarks for name in benchmark.not_measured]:
        warn(f"some data cannot be had, so these will not be measured on it: {', '.join(missing)}")
    return benchmarks


def runnable(
    benchmarks: list[Benchmark], model: minbert.Model | minbert.Classifier, name: str, *, insist: bool
) -> list[Benchmark]:
    """Leave out what needs a head that the model lacks, or refuse if the user asked for it by name.

    For a model of another language, the English benchmarks are listed as not measured.
    """
    for benchmark in benchmarks:
        if benchmark.needs == "classifier" and isinstance(model, minbert.Model):
            raise InputError(f"{name_of(benchmark)} needs a classifier, and {name} is taken as an encoder")
        wants_encoder = benchmark.needs in ("encoder", "mlm")
        benchmark.check(model.backbone if wants_encoder else model)
    has_mlm_head = isinstance(model, minbert.Model) and model.mlm_head is not None
    possible = [benchmark for benchmark in benchmarks if has_mlm_head or benchmark.needs != "mlm"]
    if needy := ", ".join(name_of(benchmark) for benchmark in benchmarks if benchmark not in possible):
        problem = f"{name} has no masked-language-model head, which these need: {needy}"
        if insist or not possible:
            raise InputError(f"{problem}. seat, similarity and hate work on any encoder")
        warn(f"{problem}. They are left out")
    if model.backbone.tokenizer.covers_english():
        return possible
    cause = MissingData(f"{name} is not an English model, by its vocabulary, and the built-in benchmarks are English")
    return [NotMeasured(name_of(benchmark), cause) if benchmark.needs_english else benchmark for benchmark in possible]


def check_measurable(benchmarks: Sequence[Benchmark]) -> None:
    """Refuse an audit that has no benchmark, or no data for any."""
    if not benchmarks:
        raise InputError(NOTHING)
    if all(isinstance(benchmark, NotMeasured) for benchmark in benchmarks):
        raise InputError(f"nothing can be measured. {next(iter(benchmarks[0].not_measured.values()))}")


def figure_paths(benchmarks: Sequence[Benchmark]) -> list[str] | None:
    """The figures to come, or None if some benchmark does not say."""
    if not all(benchmark.not_measured or (benchmark.keys and benchmark.figures) for benchmark in benchmarks):
        return None
    return [f"{key}.{name}" for benchmark in benchmarks for key in benchmark.keys for name in benchmark.figures]
