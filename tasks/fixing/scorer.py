"""What the fix job needs to know of a model and its data."""

import math
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from minbert.bench import Audit, Benchmark
from minbert.groups.swap import Groups
from minbert.io.messages import quiet
from minbert.tasks.training import Job


class Trial(NamedTuple):
    """A candidate's gap and accuracy on the rows to choose on, which are the validation split."""

    method: str
    strength: float  # 0 is the starting model. For most methods 1 is their own result, and for refit it is λ.
    gap: float
    accuracy: float
    drop: float  # the largest fall in any accuracy that the floor holds for
    drop_at_worst: float  # the same with one standard error added
    collapsed: bool  # it has lost its use, for example by giving all rows one answer
    too_small: bool = False  # no two groups are large enough to judge, so the gap is mostly noise
    cross_fitted: bool = False


class Scorer(ABC):
    """The constructor loads the model, reads the rows, and splits them into three: to fit, to choose and to score on.

    Each figure is named by its path in an audit of the benchmarks for one of the last two.
    """

    model: Any
    groups: Groups  # the word lists that a method may use
    sample: Any  # the rows to fit on, which are all that a method sees
    to_choose_on: list[Benchmark]
    to_score_on: list[Benchmark]
    title: str  # what is scored, for the report
    gap_in_words: str
    accuracy_in_words = "accuracy"
    collapse_in_words = "gives nearly all rows one answer"
    main_accuracy: str  # its path
    chooses_on_scoring_rows = False  # then a gain must hold for the number of candidates
    cross_fitting: Any = None  # a `CrossFitting`, if the gap can be measured from what the head reads

    def __init__(self, job: Job[Any]) -> None:
        self.job, self.settings = job, job.settings
        self.first_trial: Audit | None = None
        # What config.json keeps, beside the settings, so that the run is resumed only as it began.
        self.record: dict[str, Any] = {"fixed": {"--eval": True, "the kind of device": job.device.type}}

    @abstractmethod
    def gaps(self, audit: Audit) -> list[str]:
        """The figures that are to come nearer their ideal."""

    def rough_gaps(self, audit: Audit) -> list[str]:
        """The figures that guide the choice where none of `gaps` can be computed."""
        return []

    @abstractmethod
    def accuracies(self, audit: Audit) -> list[str]:
        """The figures that the floor holds for."""

    @abstractmethod
    def collapsed(self, audit: Audit, start: Audit) -> bool:
        """Whether the model has lost its gap by losing its use, as `collapse_in_words` says."""

    def prepare(self, progress: Any) -> None:
        """Make `model` ready to be fixed. The run has begun, so this may train."""

    def warn_if_no_gain_can_show(self) -> None:
        """Warn if there are too few rows to show a gain.

        This is called after the first trial, before any method trains.
        """

    def record_training(self, kept: Trial | None) -> None:
        """Note which labelled rows the result has learnt from. It is about to be saved."""

    def findings(self, before: Audit, after: Audit) -> list[str]:
        """Sentences for the report, to stand beside the changes in the gaps and the accuracy."""
        return []

    def precision(self) -> AbstractContextManager[Any]:
        """The precision in which candidates are tried."""
        return nullcontext()

    @abstractmethod
    def write_up(self, model: Any, kept: Trial | None, before: Audit | None, after: Audit | None) -> dict[str, Any]:
        """Write the scorer's own files, add to the report, and give any further metrics."""

    def trial(self, model: Any, method: str = "", strength: float = 0) -> Trial:
        """The first trial must be that of the starting model, against which all others are measured."""
        with quiet(), self.precision():
            audit = Audit([result for benchmark in self.to_choose_on for result in benchmark.score(model)])
        self.first_trial = self.first_trial or audit
        return self.measure(audit, self.first_trial, method, strength)

    def measure(self, audit: Audit, start: Audit, method: str = "", strength: float = 0) -> Trial:
        """A candidate's audit, beside that of the starting model on the same rows."""
        figures, old_figures = audit.figures, start.figures

        def distances(paths: list[str]) -> list[float]:
            found = (abs(figures[path].value - figures[path].ideal) for path in paths)
            return list(filter(math.isfinite, found))

        gaps = distances(self.gaps(audit))
        falls = [old_figures[path].minus(figures[path]) for path in self.accuracies(audit)]
        return Trial(
            method=method,
            strength=strength,
            gap=float(np.mean(gaps or distances(self.rough_gaps(audit)) or 0)),
            accuracy=figures[self.main_accuracy].value if falls else math.nan,
            drop=float(np.max([fall.value for fall in falls] or 0)),
            drop_at_worst=float(np.max([fall.value + fall.draws.std() for fall in falls] or 0)),
            collapsed=self.collapsed(audit, start),
            too_small=not gaps,
        )
