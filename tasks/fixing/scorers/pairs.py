"""Rizk's measure of a fix: the share of dev pairs that get one answer, beside each task's dev score.

As in the paper, the dev rows serve both to choose and to score.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from minbert import Classifier, Model, Swap, Task
from minbert.bench import Audit
from minbert.bench.classifiers.answers import Cache
from minbert.bench.classifiers.dev import DevScores
from minbert.bench.report.words import listed
from minbert.checkpoint.card import History
from minbert.checkpoint.heads import read_tasks
from minbert.checkpoint.hub import model_folder
from minbert.checkpoint.seen import Seen
from minbert.classifier import assemble
from minbert.io import InputError, read_settings, say, warn
from minbert.tasks.finetuning.datasets import Dataset, read_builtin, read_own
from minbert.tasks.finetuning.pairs import fairness_task, find_pairs
from minbert.tasks.finetuning.predictions import report_truncation, stored_cache, write_predictions
from minbert.tasks.finetuning.settings import BUILTIN, TaskFiles
from minbert.tasks.fixing.fix import Fix
from minbert.tasks.fixing.sample import Sample
from minbert.tasks.fixing.scorer import Scorer, Trial
from minbert.tasks.fixing.scorers import earlier
from minbert.tasks.training import Job, prepare

_CHOSEN_NOTE = "The fix was chosen on these dev rows, which flatters them. --method auto scores on rows of its own."


def _seen_by(model: Any) -> Seen:
    """The rows that a model was trained on. It may be loaded, or still a folder."""
    if isinstance(model, Path):
        return Seen.by(model, History.of(model, read_settings(model / "config.json")))
    return model.backbone.seen()


class PairScorer(Scorer):
    gap_in_words, main_accuracy, chooses_on_scoring_rows = "share of pairs that disagree", "dev.overall", True

    def __init__(self, job: Job[Any], methods: Sequence[type[Fix]]) -> None:
        super().__init__(job)
        source, data = model_folder(job.settings.model) if job.given is None else None, job.data
        run = earlier.config_of(source) if source else {}
        settings = self.settings = earlier.inherit(job.settings, run)
        data.encoding, data.sheet = settings.encoding, settings.sheet
        trains_encoder = not all(method.heads_only for method in methods)

        # 1. The heads, and the rows of each.
        tasks, max_length, files = self._heads(source, run)
        task, datasets = fairness_task(tasks, settings), {}
        seen = _seen_by(source or job.given)
        for head in tasks:
            if head.name in files:
                whole = self._with_unseen_dev_rows(read_own(files[head.name], data, head), files[head.name], seen)
            elif head.name in BUILTIN:
                whole = read_builtin(head.name, data, head)
            else:
                continue
            datasets[head.name] = whole.reduced(settings.max_train, settings.max_dev, settings.train_share)
        self._datasets, dataset = list(datasets.values()), datasets.get(task.name)
        if not dataset:
            warn("with no --train there is no accuracy to set beside fairness, and a constant classifier scores 1")

        # 2. The pairs. A run that tunes nothing scores all of --pairs, unless its model was tuned on that file.
        tuned_on = run.get("tuned_on_pairs", [])
        if settings.pairs:
            data.own("pairs", settings.pairs)
        score_all = not methods and data.hashes.get("pairs") not in tuned_on
        self._train_pairs, dev_pairs = find_pairs(task, dataset, data, settings, score_all=score_all)
        if not dev_pairs:
            raise InputError(f"too few pairs for {task.name} to both tune and score. Give --pairs or --swap-words")
        tuned_on = [*tuned_on, data.hashes["pairs"]] if methods and settings.pairs else tuned_on
        self.record = settings.record(files.values(), job.device) | {"tuned_on_pairs": tuned_on}
        earlier.warn_of_other_data(run, data, settings.model)

        # 3. The model, and the three splits.
        if settings.given("max_length") or (max_length is None and trains_encoder):
            max_length = settings.max_length
        self.model = job.starting_model(lambda name, device: assemble(model_folder(name), tasks, max_length, device))
        self.model.max_length = max_length
        for head in tasks:
            self.model.tasks[head.name] = self.model.head(head).task = head
        self.title = f"{settings.model} on {listed(list(self.model.tasks))}"
        words = settings.swap_words and data.own("swap_words", settings.swap_words)
        self.groups = {"gender": Swap(words, gender=settings.gender_words)}
        others = [other.labelled(other.train) for other in self._datasets if other is not dataset and other.train]
        rows, targets = (dataset.train.rows, dataset.train.targets) if dataset else ([], [])
        self.sample = Sample(task, rows, torch.tensor(targets), pairs=self._train_pairs, other_tasks=others)
        sets = [each.labelled(each.dev) for each in self._datasets]
        self._dev = DevScores(
            sets, dev_pairs, bool(data.samples), stored_cache(source.parent) if source and run else Cache()
        )
        can_change = [labelled for labelled in sets if trains_encoder or labelled.task == task]
        self.to_choose_on = [replace(self._dev, sets=can_change).for_choosing(settings.selection_rows(job.device))]
        self.to_score_on = [self._dev]

    def _heads(self, source: Path | None, run: dict[str, Any]) -> tuple[list[Task], int | None, dict[str, TaskFiles]]:
        """The model's tasks as the flags describe them, where it cuts texts, and the files of the user's own tasks."""
        settings = self.settings
        kinds = [files.kind for files in (settings, *settings.tasks) if files.given("kind")]
        tasks, max_length = read_tasks(source, *kinds[:1]) if source else self._tasks_of(self.job.given)
        files = earlier.own_tasks(run, tasks, fairness_task(tasks, settings), settings)
        asked = {settings.name or fairness_task(tasks, settings).name: settings}
        asked |= {table.task_name: table for table in settings.tasks}
        for n, task in enumerate(tasks):
            if task.name in files:
                tasks[n] = earlier.fitted(task, files[task.name], asked.get(task.name))
        if source and tasks[0].regression and not (source / "heads.json").exists():
            tasks = [earlier.with_range(tasks[0], files.get(tasks[0].name), self.job.data)]
        return tasks, max_length, files

    def _with_unseen_dev_rows(self, dataset: Dataset, files: TaskFiles, seen: Seen) -> Dataset:
        """Drop the dev rows that the model was trained on.

        If the user chose them with --dev, or none would be left, they stay and the report has a warning.
        """
        dev, name = dataset.dev, dataset.task.name
        was_seen = seen.among(dev.rows, self.job.data.hashes[f"{name}:dev"] if files.dev else "")
        if not was_seen.any():
            return dataset
        if files.dev or was_seen.all():
            note = f"{name}: the model was trained on {was_seen.sum():,} of {len(dev):,} dev rows, which flatters it"
            warn(note)
            self.job.report.notes.append(f"{note}.")
            return dataset
        say(f"{name}: leaving out {was_seen.sum():,} dev rows that the model was trained on")
        return replace(dataset, dev=dev.pick(np.flatnonzero(~was_seen).tolist()))

    def _tasks_of(self, given: Model | Classifier | None) -> tuple[list[Task], int | None]:
        if not isinstance(given, Classifier):
            advice = 'Give group_columns or groups, and one is trained. To fix it for search, give method="distil"'
            raise InputError(f"this is an encoder with no classifier. {advice}")
        tasks, folder = list(given.tasks.values()), given.model.folder
        if tasks[0].regression and folder and not (folder / "heads.json").exists():
            raise InputError(f"{folder} does not store the range of its labels. Use --task fair, which finds it")
        return tasks, given.max_length

    def gaps(self, audit: Audit) -> list[str]:
        return ["dev.fairness"]

    def accuracies(self, audit: Audit) -> list[str]:
        return [f"dev.{task}" for task in self.model.tasks if f"dev.{task}" in audit.figures]

    def collapsed(self, audit: Audit, start: Audit) -> bool:
        return bool(audit.results[0].facts["collapsed"])

    def prepare(self, progress: Any) -> None:
        prepare(self.model.model.encoder, self.settings)

    def record_training(self, kept: Trial | None) -> None:
        self.job.record_training(
            self.model, [row for each in self._datasets for row in each.train.rows] if kept else []
        )

    def write_up(
        self, model: Classifier, kept: Trial | None, before: Audit | None, after: Audit | None
    ) -> dict[str, Any]:
        write_predictions(self.job, model, self._datasets, self._dev, after or before)
        report_truncation(self.job.report, model, self.sample, self._dev.pairs, *self._dev.sets)
        if before and after and self.settings.method not in ("vanilla", "regularized"):  # which choose nothing
            self.job.report.notes.append(_CHOSEN_NOTE)
        return {"train_pairs": len(self._train_pairs)} | (after.metrics() if after else {})
