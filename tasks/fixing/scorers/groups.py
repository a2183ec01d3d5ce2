"""A fix's measure for any groups: the gap in their mistakes, or the flips under swaps, on the user's labelled rows."""

import copy
import math
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from minbert import Classifier, Swap
from minbert.bench import Audit, Benchmark
from minbert.bench.classifiers.answers import Cache
from minbert.bench.classifiers.findings import beats_guessing
from minbert.bench.classifiers.flagging import Flagging
from minbert.bench.classifiers.grouped import GroupedRows
from minbert.bench.classifiers.grouping import IDENTITIES
from minbert.bench.classifiers.groups import ByGroup
from minbert.bench.classifiers.swaps import Swaps, Texts
from minbert.bench.report.changes import change_at
from minbert.bench.report.words import listed
from minbert.groups.swap import Groups
from minbert.io import InMemory, InputError, atomic, say, warn
from minbert.tasks.cli import flag
from minbert.tasks.finetuning.predictions import confusion_table, report_truncation
from minbert.tasks.finetuning.schedule import MIN_STEPS, StagePlan
from minbert.tasks.fixing.crossfit import FOLDS, CrossFitting
from minbert.tasks.fixing.fix import fine_tune
from minbert.tasks.fixing.progress import Progress
from minbert.tasks.fixing.sample import Sample, has_word_of
from minbert.tasks.fixing.scorer import Scorer, Trial
from minbert.tasks.fixing.scorers import words
from minbert.tasks.fixing.scorers.aim import Aim
from minbert.tasks.fixing.scorers.levelling import LevelledDown, levelled_down
from minbert.tasks.fixing.scorers.reading import new_classifier, read_rows, trained_classifier
from minbert.tasks.fixing.scorers.splits import File, split, write_splits
from minbert.tasks.fixing.settings import PairSettings
from minbert.tasks.training import Job, prepare
from minbert.tasks.training.journal import weights_of
from minbert.tasks.training.speed import training_precision

_START_EPOCHS = 2
_CROSS_FITTED = (
    "The figures are cross-fitted: each row was answered by a head that was fitted and chosen on the other rows. The "
    "saved head was made in the same way from them all, so an audit of it on these rows would flatter it."
)


class GroupScorer(Scorer):
    collapse_in_words = "is no better than guessing"
    main_accuracy = "groups.overall.accuracy"

    def __init__(self, job: Job[Any]) -> None:
        super().__init__(job)
        settings = self.settings
        self._is_bare = not job.starts_from_a_classifier
        self._trained_start: Classifier | None = None  # the classifier that a bare encoder has become

        # 1. The model and the rows.
        word_lists, self._held = words.word_lists(job.data, settings)
        self.model = new_classifier(job) if self._is_bare else trained_classifier(job)
        positive = settings.positive or (settings.positive_labels if self._is_bare else ())
        self._flagging = Flagging(positive, settings.threshold, settings.fair_task)
        task = self._flagging.task(self.model, min(2, len(settings.text_columns)) or None)
        train = read_rows("train", job.data, settings, task, self._flagging, word_lists)
        if train.classes and settings.gap in ("fpr", "fnr"):
            raise InputError(f"--gap {settings.gap} needs to know which labels count as flagged. Give --positive")
        if self._is_bare and train.targets is None:
            raise InputError("--positive and --positive-labels differ, and a new classifier has the file's own labels")
        in_use = {name: swap for name, swap in word_lists.items() if has_word_of(train.rows.text_rows, swap)}
        self._inserts_names = settings.swaps_names and "names" not in in_use
        self.groups = in_use or {name: swap for name, swap in word_lists.items() if name != "names"}
        dev = read_rows("dev", job.data, settings, task, self._flagging, word_lists) if settings.dev else None
        identities = train.groupings.get(IDENTITIES)
        self._aim = Aim(
            settings=settings,
            by_class=bool(train.classes),
            multi_label=task.multi_label,
            identities=identities.names if identities else (),
            word_lists=[*self.groups, *(["names"] if self._inserts_names else [])],
        )
        self._task, self.gap_in_words = task, self._aim.in_words

        # 2. The three splits. Swaps take K passes over the rows, so they are scored only where they were asked for.
        swaps_asked = settings.groups or settings.gap == "flips" or settings.method == "pairing"
        scored_swaps = (self.groups if swaps_asked else {}) | self._held
        scores_every_row = not (
            dev or swaps_asked or self._held or settings.given("dev_share") or settings.given("max_dev")
        )
        fit, choose, score, unseen = self._splits = split(
            self._file("train", train),
            self._file("dev", dev) if dev else None,
            list(self.groups.values()),
            list(self._held.values()),
            settings,
            trains_a_start=self._is_bare,
            scores_every_row=scores_every_row,
        )
        self._check_there_is_a_gap(choose)
        self.sample = self._sample(fit)
        self.to_choose_on = self._benchmarks(choose, self.groups if settings.gap == "flips" else {}, Cache())
        self.to_score_on = self._benchmarks(score, scored_swaps, None)
        if self._inserts_names and settings.gap == "flips":
            self.to_choose_on.append(self._swaps({"names": Swap.of("names")}, words.with_names_put_in(choose), Cache()))
        if self._inserts_names and swaps_asked:
            self.to_score_on.append(self._swaps({"names": Swap.of("names")}, words.with_names_put_in(score), None))
        has_enough = len(set(unseen.templates or unseen.rows.text_rows)) >= FOLDS and self._sample(unseen).groupings
        if settings.gap != "flips" and has_enough:
            self.cross_fitting = CrossFitting(self, unseen, self._by_group, self._sample, scores_every_row)
        self.title = f"{settings.model} on {(settings.dev or settings.train).name}, by {listed(list(score.groupings))}"
        self._note_limits()

    def gaps(self, audit: Audit) -> list[str]:
        return self._aim.gaps(audit)

    def rough_gaps(self, audit: Audit) -> list[str]:
        return self._aim.rough_gaps(audit)

    def accuracies(self, audit: Audit) -> list[str]:
        return [self.main_accuracy, *(path for path in audit.figures if path.startswith("labels."))]

    def collapsed(self, audit: Audit, start: Audit) -> bool:
        overall = audit.results[0].facts
        if self.sample.classes:
            return bool(overall["different_answers"] == 1)
        # Where most rows have one label, a model can gain accuracy and close its gaps by giving nearly all rows that.
        new, old = audit.results[0].figures, start.results[0].figures
        skill, old_skill = (1 - rates["fnr"].value - rates["fpr"].value for rates in (new, old))
        now_guesses = beats_guessing(old) and not beats_guessing(new) and skill < old_skill / 2
        return overall["flagged"] in (0, overall["n"]) or now_guesses

    def warn_if_no_gain_can_show(self) -> None:
        """The rows to choose on tell how wide each gap's interval will be on the rows to score on."""
        if not self.first_trial:
            return
        figures, score = self.first_trial.figures, len(self._splits.score)
        # A halving shows once the interval of the clearest gap is as wide as that gap. Its width falls with √rows.
        gaps = [figures[path] for path in self.gaps(self.first_trial)]
        widths = [np.ptp(gap.interval) / abs(gap.value - gap.ideal) for gap in gaps if gap.value != gap.ideal]
        needed = len(self._splits.choose) * min(filter(math.isfinite, widths), default=0) ** 2
        if all(math.isnan(gap.value) for gap in gaps):
            self._caution("The groups are below --min-group in the rows to choose on, so the gap is mostly noise")
        elif needed > score:
            note = f"The {score:,} rows to score on are too few to show that a method which trains has halved the "
            self._caution(f"{note}gap. It would take about {float(f'{needed:.1g}'):,.0f} rows to score on")

    def record_training(self, kept: Trial | None) -> None:
        rows = list(self.sample.rows if kept or self._is_bare else ())
        rows += self._splits.unseen.rows.text_rows if kept and kept.cross_fitted else ()
        self.job.record_training(self.model, rows)

    def precision(self) -> AbstractContextManager[Any]:
        return training_precision(self.settings, self.model.model)

    def prepare(self, progress: Progress) -> None:
        """A bare encoder is first trained into a classifier, on the rows to fit on."""
        prepare(self.model.model.encoder, self.settings)
        if not self._is_bare:
            return
        if not progress.start:
            say("Training the classifier to start from")
            student = copy.deepcopy(self.model)
            fine_tune(
                self.job, student, self.sample.labelled(student), StagePlan(epochs=_START_EPOCHS), None, MIN_STEPS
            )
            progress.start = weights_of(student)
            progress.finish("start")
        self.model.load_state_dict(progress.start)
        self.model.model.history = self.model.model.history.followed_by(f"Fine-tuned on {self.sample.task.name}")
        self._trained_start = copy.deepcopy(self.model)

    def findings(self, before: Audit, after: Audit) -> list[str]:
        held = (change_at(f"swaps.{name}.flip_rate", after.results, before.figures) for name in self._held)
        lines = [f"On words that the fix never saw: {change}" for change in held]
        return [*lines, *map(str, self._levelled_down(before, after))]

    def write_up(
        self, model: Classifier, kept: Trial | None, before: Audit | None, after: Audit | None
    ) -> dict[str, Any]:
        job, splits = self.job, self._splits.three
        if job.saves:
            write_splits(job / "splits.csv", self._splits, self.cross_fitting.folds if self.cross_fitting else ())
        if job.saves and self._trained_start:
            with atomic(job / "start-model") as partial:
                self._trained_start.save(partial)

        report_truncation(job.report, model, *map(self._sample, splits.values()))
        metrics: dict[str, Any] = {"rows": {name: len(rows) for name, rows in splits.items()}}
        if kept and kept.cross_fitted:
            metrics["rows"]["cross_fitted"] = len(self._splits.unseen)
            job.report.notes += [_CROSS_FITTED] if self.cross_fitting.is_scored else []
        for key, audit, name in ("before", before, "before"), ("after", after, job.report.names[1]):
            if audit:
                if matrix := audit.results[0].facts.get("confusion"):
                    job.report.tables += confusion_table(f"Confusion matrix, {name}", **matrix)
                for result in audit.results:
                    if result.path[0] == "swaps":
                        result.facts["held_out"] = result.path[1] in self._held
                metrics[key] = audit.metrics()
        if before and after:
            metrics["levelled_down"] = [found._asdict() for found in self._levelled_down(before, after)]
        return metrics

    def _caution(self, note: str) -> None:
        warn(note)
        self.job.report.notes.append(f"{note}.")

    def _levelled_down(self, before: Audit, after: Audit) -> list[LevelledDown]:
        return [found for column in self._aim.columns(after) for found in levelled_down(column, before, after)]

    def _sample(self, rows: GroupedRows) -> Sample:
        aimed_at = {name: each for name, each in rows.groupings.items() if self._aim.includes(name)}
        return Sample(
            task=self._task,
            rows=rows.rows.text_rows,
            targets=rows.targets,
            flagging=self._flagging,
            truth=rows.truth,
            classes=rows.classes,
            groupings={name: each for name, each in aimed_at.items() if len(each.names) > 1},
            held_words={word for swap in self._held.values() for word in swap.rows},
        )

    def _file(self, role: str, rows: GroupedRows) -> File:
        """Marks the rows that the model was trained on. A fix for flips counts no mistakes, so it may use them."""
        seen = self.model.model.seen()
        was_seen = seen.among(rows.rows.text_rows, self.job.data.hashes[role])
        if seen.other_files and isinstance(getattr(self.settings, role), InMemory):
            self._caution(
                "Only the file that the model was trained on is known, and rows in memory cannot be matched to "
                "it. If these are its rows, the figures are too good: give the file's path"
            )
        if self.settings.gap != "flips":
            return File(rows, was_seen)
        if was_seen.any():
            self._caution(f"The model was trained on {was_seen.sum():,} rows of --{role}, which flatters its accuracy")
        return File(rows, np.zeros_like(was_seen))

    def _by_group(self, rows: GroupedRows, cache: Cache | None = None) -> ByGroup:
        return ByGroup(rows, self._flagging, self.settings.min_group, cache)

    def _benchmarks(self, rows: GroupedRows, swaps: Groups, cache: Cache | None) -> list[Benchmark]:
        return [self._by_group(rows, cache), *([self._swaps(swaps, rows.texts, cache)] if swaps else [])]

    def _swaps(self, swaps: Groups, texts: Texts, cache: Cache | None) -> Swaps:
        flagging = Flagging(head=self._flagging.head)  # class by class, any change of the answer is a flip
        if not self.sample.classes:
            positive = [self._task.labels[place] for place in self._flagging.places(self._task)]
            flagging = replace(self._flagging, positive=positive)
        return Swaps(self.job.data, swaps, **vars(flagging), rows=texts, cache=cache)

    def _check_there_is_a_gap(self, rows: GroupedRows) -> None:
        if self.settings.gap != "flips":
            if all(len(grouping.names) < 2 for grouping in rows.groupings.values()):
                cause = "all rows to choose on are in one group, so there is no gap"
                raise InputError(f"{cause}. See --group-columns and --groups")
        elif not (self._inserts_names or any(has_word_of(rows.rows.text_rows, x) for x in self.groups.values())):
            raise InputError(
                f"no row to choose on has a word of {listed(list(self.groups))}. See --groups and --group-columns"
            )

    def _note_limits(self) -> None:
        settings, notes = self.settings, []
        if settings.gap == "worst" and self._aim.identities:
            names = listed(self._aim.identities)
            self._caution(f"The worst group is sought among {names}. If a 0 stands for a group too, write it as a word")
        if self.sample.targets is None and len(self.sample.task.labels) > 2:
            notes.append("The file has only some of the model's labels. Its other answers may change, unmeasured.")
        if len(self.model.tasks) > 1:
            notes.append(f"Of the model's heads, {self._task.name} is fixed and scored. --fair-task picks another.")
        self.job.report.notes += notes
        idle = "lr" if len(self.model.tasks) > 1 else "head_lr"
        trains = self._is_bare or settings.method not in ("refit", "erase")  # the job warns where nothing trains
        if settings.given(idle) and trains and not isinstance(settings, PairSettings):
            warn(f"{flag(idle)} is not used: a model with one head trains at --lr, and one with several at --head-lr")
