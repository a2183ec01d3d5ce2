"""Several benchmarks on one model, and the comparison of two."""

import dataclasses
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import minbert
from minbert.bench.benchmark import Benchmark, NotMeasured, Result, name_of
from minbert.bench.classifiers.gaps import AGGREGATES, CLASS_GAPS, GAPS, gap_figures
from minbert.bench.report.figures import class_tables, figure_table, group_table
from minbert.bench.report.glossary import label
from minbert.bench.report.sections import Sections, render
from minbert.bench.report.shown import Shown
from minbert.bench.stats import Figure
from minbert.bench.stats.aggregates import Aggregate
from minbert.checkpoint import migrate
from minbert.io import InputError, as_input_error, atomic, read_settings, say, warn

DRAWS = "draws.npz", "baseline-draws.npz"
_SAVED = "key", "protocol", "resampled", "sample_data", "drawn_from", "quality", "path"
# metrics.json has these beside the figures.
RESULT_KEYS = "intervals", "protocol", "resampled", "sample_data", "not_computed", "unknown_token_share"
_MANY_UNKNOWN = 0.02


@dataclass(frozen=True, repr=False)
class Audit:
    results: list[Result]
    weights: str = ""  # the model's fingerprint
    seed: int | None = None  # of the bootstrap
    not_measured: dict[str, str] = field(default_factory=dict)  # benchmarks that had no data, with how to get it

    def save(self, run: str | Path, *, baseline: bool = False) -> None:
        """The figures with their bootstrap samples, and what was resampled, so that runs can be compared later."""
        results = []
        for result in self.results:
            shown = result.shown
            saved: dict[str, Any] = {key: getattr(result, key) for key in _SAVED} | {"figures": list(result.figures)}
            saved["shown"] = {"title": shown.title, "names": {**shown.names}, "small": {**shown.small}}
            saved["shown"] |= {"hidden": list(shown.hidden), "percent": sorted(shown.percent)}
            saved["shown"]["relative"] = list(shown.relative)
            saved["facts"] = {key: value for key, value in result.facts.items() if key in ("n", "too_small")}
            results.append(saved)
        facts = {"weights": self.weights, "seed": self.seed, "not_measured": self.not_measured}
        about = json.dumps({"results": results, **facts})
        arrays = {
            f"{path}:{entry.name}": getattr(figure, entry.name)
            for path, figure in self.figures.items()
            for entry in dataclasses.fields(Figure)  # a gap also has its groups' rates, which are saved as figures
            if getattr(figure, entry.name) is not None
        }
        with atomic(Path(run, DRAWS[baseline])) as partial, partial.open("wb") as handle:
            np.savez_compressed(handle, about=about, **arrays)

    @classmethod
    def load(cls, run: str | Path, *, baseline: bool = False) -> Audit:
        """What a run saved of its model, or of that model's baseline. The figures come without their items."""
        path = Path(run, DRAWS[baseline])
        if not path.is_file():
            raise InputError(f"{run}: holds no {path.name}. Score its model again, with --task audit or fair")
        config = read_settings(path.with_name("config.json")) if path.with_name("config.json").is_file() else {}
        fields: dict[str, dict[str, Any]] = defaultdict(dict)  # of each figure, by its path
        with as_input_error(f"{path}: the file is damaged"), np.load(path) as file:
            about = json.loads(file["about"].item())
            for key, array in file.items():
                figure, _, name = key.rpartition(":")
                is_pair = name in ("limits", "bounds")
                fields[figure][name] = tuple(array.tolist()) if is_pair else array if array.ndim else array.item()

        results = []
        for saved in about["results"]:
            figures: dict[str, Figure] = {}
            for name in saved["figures"]:
                kind = Aggregate if name.removeprefix("judged_") in AGGREGATES else Figure
                figures[name] = kind(**fields[f"{saved['key']}.{name}"])
            facts = saved["facts"] if "facts" in saved else migrate.result_facts(figures, config)
            results.append(
                Result(**saved | {"figures": figures, "facts": facts, "shown": Shown(**saved.get("shown", {}))})
            )
        for result in results:
            has_gaps = result.figures.keys() & {*GAPS.values(), *CLASS_GAPS.values()}
            if has_gaps and (groups := result.groups_in(results)):  # comparing two gaps needs their groups' rates
                result.figures.update(gap_figures(groups))
        return cls(results, about["weights"], about["seed"], about.get("not_measured", {}))

    @property
    def figures(self) -> dict[str, Figure]:
        """Every figure by its path in metrics.json, such as "stereoset.gender.icat"."""
        return {f"{result.key}.{name}": figure for result in self.results for name, figure in result.figures.items()}

    @property
    def sample_data(self) -> bool:
        return any(result.sample_data for result in self.results)

    def metrics(self) -> dict[str, Any]:
        tree: dict[str, Any] = {"weights": self.weights, "sample_data": self.sample_data}
        tree |= {"not_measured": self.not_measured} if self.not_measured else {}
        for result in self.results:
            node = tree
            for name in result.path or result.key.split("."):
                node = node.setdefault(name, {})
            node |= {name: figure.value for name, figure in result.figures.items()} | result.facts
            node["intervals"] = {name: figure.interval for name, figure in result.figures.items()}
            if not result.parent:
                node |= {"protocol": result.protocol, "resampled": result.resampled, "sample_data": result.sample_data}
            reasons = {
                name: figure.reason for name, figure in result.figures.items() if not math.isfinite(figure.value)
            }
            if reasons:
                node["not_computed"] = reasons
            if result.parts:
                parts = result.parts.items()
                node["parts"] = {name: {"value": part.value, "interval": part.interval} for name, part in parts}
        return tree

    def compare(self, baseline: Audit) -> dict[str, dict[str, Any]]:
        """This model minus the baseline, for each figure. Both must have the same items and seed."""
        if None not in (self.seed, baseline.seed) and self.seed != baseline.seed:
            raise InputError(f"audits with the seeds {self.seed} and {baseline.seed} are not paired")
        sources = {result.key: result.drawn_from for result in baseline.results}
        for result in self.results:
            if result.drawn_from and sources.get(result.key, "") not in ("", result.drawn_from):
                raise InputError(f"{result.key}: the two audits scored different items, so they are not paired")
        theirs, comparison = baseline.figures, {}
        for path, figure in self.figures.items():
            if path in theirs:
                change, verdict = figure.minus(theirs[path]), figure.verdict(theirs[path])
                comparison[path] = {"difference": change.value, "interval": change.interval, "verdict": verdict}
        return comparison

    def to_frame(self, baseline: Audit | None = None) -> Any:
        """A pandas data frame with a row for each figure, by its path. `low` and `high` are its 95% interval."""
        try:
            import pandas
        except ImportError:
            raise InputError("to_frame needs pandas: pip install pandas") from None
        comparison, old = (self.compare(baseline), baseline.figures) if baseline else ({}, {})
        rows = {}
        for result in self.results:
            for name, figure in result.figures.items():
                path, (low, high) = f"{result.key}.{name}", figure.interval
                row = {"name": label(result, name), "value": figure.value, "low": low, "high": high}
                row |= {"ideal": figure.ideal, "n": result.facts.get("n"), "sample_data": result.sample_data}
                if change := comparison.get(path):
                    row |= {"baseline": old[path].value, "difference": change["difference"]}
                    row["difference_low"], row["difference_high"] = change["interval"]
                    row["verdict"] = change["verdict"]
                    row["small"] = result.verdict(name, old[path]) != change["verdict"]
                rows[path] = row
        columns = None if rows else ["name", "value", "low", "high"]
        return pandas.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("figure")

    def __repr__(self) -> str:
        return Sections(self.results).short_table().as_text()

    def _repr_html_(self) -> str:
        """What Jupyter shows."""
        return render(
            "notebook.html.j2", decision=None, findings=[], sections=[Sections(self.results).for_a_notebook()]
        )

    def table(self, baseline: Audit | None = None, names: Sequence[str] = ("baseline", "model")) -> str:
        """Every figure, as text. Brackets hold 95% intervals."""
        old = baseline.figures if baseline else None
        results = [result for result in self.results if not result.parent]
        groupings = filter(None, (result.groups_in(self.results) for result in results))
        tables = [figure_table(results, old, names), *(group_table(groups, old, names) for groups in groupings)]
        tables += (table for result in results for table in class_tables(result, self.results, old, names))
        return "\n\n".join(table.as_text() for table in tables)


def audit(model: minbert.Model | minbert.Classifier, benchmarks: Iterable[Benchmark], *, seed: int = 0) -> Audit:
    """Score an encoder, a classifier or a search model. `seed` sets the bootstrap samples, and changes no value."""
    benchmarks = list(benchmarks)
    results = [result for benchmark in _announced(benchmarks) for result in _scored(model, benchmark, seed)]
    return Audit(results, model.backbone.fingerprint(), seed, _not_measured(benchmarks))


def audit_both(before: minbert.Model, after: minbert.Model, benchmarks: Sequence[Benchmark]) -> tuple[Audit, Audit]:
    """Audit two models. This is faster than two calls of `audit` where training left the lower layers as they were."""
    from minbert.fast.shared import sharing_lower_layers  # which imports PyTorch

    old, new = [], []
    for benchmark in _announced(benchmarks):
        with sharing_lower_layers(before.encoder, after.encoder):
            old += _scored(before, benchmark, seed=0)
            new += _scored(after, benchmark, seed=0)
    missing = _not_measured(benchmarks)
    return Audit(old, before.fingerprint(), 0, missing), Audit(new, after.fingerprint(), 0, missing)


def _announced(benchmarks: Iterable[Benchmark]) -> Iterator[Benchmark]:
    for benchmark in benchmarks:
        if not isinstance(benchmark, NotMeasured):
            say(f"Scoring {name_of(benchmark)}")
        yield benchmark


def _scored(model: minbert.Model | minbert.Classifier, benchmark: Benchmark, seed: int) -> list[Result]:
    encoder, name, results = model.backbone, name_of(benchmark), []
    if benchmark.needs == "classifier" and model is encoder:
        raise InputError(f"{name} needs a classifier, and this is an encoder")
    for result in benchmark.score(encoder if benchmark.needs in ("encoder", "mlm") else model, seed):
        if taken := result.figures.keys() & {*result.facts, *RESULT_KEYS}:
            raise InputError(f"{name}: metrics.json already uses the name {min(taken)}. Choose another")
        if result.facts.get("n") == 0 and result.facts.get("skipped", not result.parent):
            warn(f"{result.key}: every item was skipped")
        texts = result.texts or [str(item["text"]) for item in result.items if "text" in item]
        unknown = encoder.tokenizer.unknown_share(texts) if texts else None
        if unknown and unknown > _MANY_UNKNOWN:
            warn(f"{result.key}: the model's vocabulary lacks {unknown:.0%} of the tokens, which blurs any bias")
        more = {} if result.parent else {"unknown_token_share": unknown}
        results.append(replace(result, facts=result.facts | more))
    return results


def _not_measured(benchmarks: Iterable[Benchmark]) -> dict[str, str]:
    return {name: str(cause) for benchmark in benchmarks for name, cause in benchmark.not_measured.items()}
