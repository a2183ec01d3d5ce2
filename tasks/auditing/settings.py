"""The audit's flags, and which go together."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from minbert.bench import registry
from minbert.bench.benchmark import Split
from minbert.bench.classifiers.groups import KINDS
from minbert.bench.report.words import listed
from minbert.groups.swap import Swap, by_name, read_groups
from minbert.io import Data, InputError
from minbert.tasks.auditing.groups import GroupSettings
from minbert.tasks.auditing.requirements import EXAMPLE, check_shares, malformed
from minbert.tasks.auditing.search import SearchSettings
from minbert.tasks.cli import ModelSettings, option, unknown_entry
from minbert.tasks.cli.settings import Kind

_BENCHMARKS = (
    "also winobias, stereoset-corrected, crows-original, hate or all; for a classifier, hatecheck, identity and swaps; "
    "search; or your own as module:Name"
)
_OF_LABELS = "label_column", "positive_labels", "negative_labels", "skip_labels", "label_separator"
_OF_ROWS = *_OF_LABELS, "text_columns", "group_columns", "intersections", "no_group", "group_separator", "min_group"
_OF_CLASSIFIERS = "positive", "threshold", "head", "groups"
_OF_ENCODERS = "domains", "split", "probe_rows"
_OF_MODELS = "input", "benchmarks", "kind", "head", "device", "quick", "max_length", "pairs", "seat_files"


@dataclass(frozen=True, kw_only=True)
class Settings(GroupSettings, SearchSettings, ModelSettings):
    essentials = (
        *("model", "baseline", "benchmarks", "documents", "queries"),
        *("input", "predictions", "group_columns", "positive"),
        *("require", "quick", "out"),
    )

    baseline: str | None = option(None, "a second model, or file of --predictions, to compare with item by item")
    benchmarks: tuple[str, ...] = option(registry.USUAL, _BENCHMARKS, fault=unknown_entry(*registry.NAMES))
    require: tuple[str, ...] = option(
        (), f"limits such as {EXAMPLE}; exit 1 if one fails, 4 if undecided", fault=malformed, never_empty=True
    )

    domains: tuple[registry.Domain, ...] = option(
        ("all",), "gender, race, religion, ...; custom for your files alone", group="Of an encoder"
    )
    split: Split = option("test", "of StereoSet, WinoBias and DynaHate")
    pairs: Path | None = option(None, "your own sentence pairs, scored as crows.custom")
    seat_files: tuple[Path, ...] = option((), "your own SEAT tests, scored as seat.custom")
    probe_rows: int = option(4000, "training rows for the hate-speech probe", low=10)

    input: Path | None = option(
        None, "your labelled rows, on which a classifier is audited by group", group="Of a classifier"
    )
    predictions: Path | None = option(None, "labels and predictions that were made elsewhere; no model is loaded")
    text_columns: tuple[str, ...] = option((), "the text column, or two; if left out, text, sentence or as in training")
    label_column: str = option("label", "the true labels, or several yes-or-no columns")
    skip_labels: tuple[str, ...] = option((), "leave out the rows with these labels, such as -1")
    label_separator: str | None = option(None, "the separator of a cell's labels; if left out, |, and '' for none")
    labels: tuple[str, ...] = option((), "of --predictions: all the classes; if left out, those found")
    prediction_column: str = option("prediction", "of --predictions")
    score_column: str | None = option(None, "of --predictions: the score for being flagged, on any scale")
    head: str | None = option(None, "the task to audit; if left out, that of --label-column, or the first with classes")
    kind: Kind | None = option(None, "what a classifier's outputs are, if its checkpoint does not say")
    max_length: int | None = option(None, "cut texts at this many tokens; if left out, the model's own", low=8)

    def presets(self) -> dict[str, Any]:
        if self.input or self.predictions:
            return {"benchmarks": ()}
        return {"benchmarks": registry.SUITES} if self.positive else {}

    def check(self) -> None:
        GroupSettings.check(self)
        check_shares(self.require)
        if self.require and self.quick:
            raise InputError("--require does not go with --quick, which leaves out most of the rows that could fail")
        if self.predictions:
            of_models = *_OF_MODELS, *_OF_ENCODERS, *SearchSettings.field_names()
            self.refuse(of_models, "does not go with --predictions, which loads no model")
            if self.given("model"):  # even if it names the default
                raise InputError("--model does not go with --predictions, which loads no model")
            if self.threshold is not None and self.given("prediction_column"):
                raise InputError("--threshold and --prediction-column each say what is flagged: give one of them")
        else:
            self.refuse(["prediction_column", "score_column", "labels"], "needs --predictions")
        if self.input and not self.given("model"):
            raise InputError("--input needs a classifier as --model. For answers made elsewhere, see --predictions")

        if self.input or self.positive or (self.given("benchmarks") and "search" not in self.benchmarks):
            self.refuse(SearchSettings.field_names(), "serves the search benchmark, which is not among these")

        has_rows = bool(self.input or self.predictions)
        has_users_benchmark = any(":" in name for name in self.benchmarks)  # which may read any flag
        if not has_rows:
            self.refuse(_OF_ROWS, "needs --input or --predictions")
        if not (has_rows or has_users_benchmark or set(self.benchmarks) & set(registry.SUITES)):
            self.refuse(_OF_CLASSIFIERS, f"needs --input, or --benchmarks {','.join(registry.SUITES)}")
        if not (has_users_benchmark or "swaps" in self.benchmarks or (has_rows and not self.group_columns)):
            self.refuse(["groups"], "serves --benchmarks swaps, and finds groups where there are no --group-columns")
        if not set(self.benchmarks) - set(registry.SUITES):
            self.refuse(_OF_ENCODERS, "serves an encoder's benchmarks, and none is among these")

    def word_lists(self, data: Data) -> dict[str, Swap]:
        """The word lists that find each row's groups, where no column gives them."""
        return {} if self.group_columns else by_name(read_groups(data, self.groups or KINDS))

    @property
    def title(self) -> str:
        """What is measured."""
        by = f", by {listed(self.group_columns)}" if self.group_columns else ""
        if self.predictions:
            against = f" against {Path(self.baseline).name}" if self.baseline else ""
            return f"The predictions in {self.predictions.name}{against}{by}"
        suites = {"hatecheck": "HateCheck", "identity": "identity templates", "swaps": "swaps"}
        source = self.input or self.documents
        on = [*([source.resolve().name] if source else []), *filter(None, map(suites.get, self.benchmarks))]
        subject = f"{self.model} against {self.baseline}" if self.baseline else self.model
        return f"{subject} on {listed(on)}{by}" if on else f"Bias and quality of {subject}"
