"""Fine-tune one encoder on sentiment, paraphrase and similarity, or on your own tasks."""

# The loss is in finetuning/objective.py.

from dataclasses import dataclass, replace
from typing import Any, Literal

import torch

from minbert import Classifier, load
from minbert.bench import Benchmark, audit
from minbert.bench.classifiers.attack import UnderAttack
from minbert.bench.classifiers.dev import DevScores
from minbert.bench.classifiers.examples import Labelled
from minbert.bench.report.decision import NO_LIMIT, Decision
from minbert.bench.report.words import listed
from minbert.heads import Form
from minbert.io import Data, InputError, is_main_process, say, seed_for, warn
from minbert.io.messages import quiet
from minbert.tasks.cli import flag, option
from minbert.tasks.finetuning.datasets import Dataset, read_builtin, read_own
from minbert.tasks.finetuning.pairs import fairness_task, find_pairs
from minbert.tasks.finetuning.predictions import epoch_charts, kept_epochs, report_truncation, write_predictions
from minbert.tasks.finetuning.schedule import MIN_STEPS, RECIPES, Recipe, StagePlan, divide
from minbert.tasks.finetuning.settings import BUILTIN, QUICK, PairedTaskSettings, SmartSettings, TaskFiles
from minbert.tasks.finetuning.stage import FineTuningStage, Scores
from minbert.tasks.training import Job, prepare, train

__all__ = ["Settings", "StagePlan", "TaskFiles", "run"]


@dataclass(frozen=True, kw_only=True)
class Settings(SmartSettings, PairedTaskSettings):
    essentials = (
        *("model", "smart", "recipe", "train", "text_columns", "label_column"),
        *("epochs", "lr", "quick", "data_dir", "out", "resume"),
    )

    recipe: Recipe = option("interleaved", "ours, or one of the nine rows of Rizk's Table 1", group="The recipe")
    stages: tuple[StagePlan, ...] = option((), "your own stages, with epochs, shares, frozen, lr, smart and keep")
    epochs: int | None = option(
        None, "of the recipe's stage, if it has only one; interleaved has 3", low=1, high=10_000
    )
    builtin: tuple[Literal["sst", "paraphrase", "sts"], ...] = option(
        ("sst", "paraphrase", "sts"), "Rizk's tasks to train on; none if you give your own"
    )
    layer_decay: float = option(1.0, "each layer's rate, as a share of that of the one above it", positive=True, high=1)
    sts_form: Form = option("cls", "the head of sts")
    attack_eps: float = option(0.0, "also score under a perturbation of this size that is aimed at the label")

    @property
    def repeats_a_paper(self) -> bool:
        return self.recipe != "interleaved"

    def presets(self) -> dict[str, Any]:
        builtin = {"builtin": ()} if self.train or self.tasks else {}
        return RECIPES[self.recipe] | (QUICK if self.quick else {}) | builtin

    def check(self) -> None:
        PairedTaskSettings.check(self)
        SmartSettings.check(self)
        if self.own_task() and not self.train:
            raise InputError(f"{flag(next(iter(self.own_task())))} describes a task of your own, and needs --train")
        names = [*self.builtin, *self.own_names]
        if not names or not self.stages or len(set(names)) < len(names):
            raise InputError("there must be at least one stage and one task, and no two tasks of one name")
        if self.epochs and len(self.stages) > 1:
            raise InputError("epochs: this recipe has several stages. Use --steps, or write your own [[stages]]")
        if self.steps and self.steps < len(self.stages):
            raise InputError(f"--steps {self.steps} is fewer than the recipe's {len(self.stages)} stages")
        unknown = [name for plan in self.stages for name in plan.shares if name not in names]
        if unknown and self.given("stages"):
            raise InputError(f"stages: shares names {unknown[0]!r}, and the tasks are {', '.join(names)}")
        if self.smart and all(plan.frozen or not plan.smart for plan in self.stages):
            raise InputError("--smart needs a stage that trains the encoder")
        if (self.given("lr") or self.layer_decay < 1) and all(plan.frozen for plan in self.stages):
            name = "lr" if self.given("lr") else "layer-decay"
            raise InputError(f"{name}: no stage trains the encoder. The heads' rate is --head-lr")


def run(settings: Settings) -> dict[str, Any]:
    with Job("multitask", settings) as job:
        # 1. Read and check the data.
        settings = job.settings
        own_tasks = [*settings.tasks, *([TaskFiles(**settings.own_task())] if settings.train else [])]
        datasets = _read(own_tasks, job.data, settings)
        tasks = [dataset.task for dataset in datasets]
        paired = datasets[tasks.index(fairness_task(tasks, settings))]
        _, pairs = find_pairs(paired.task, paired, job.data, settings, score_all=True)
        if not pairs:
            warn(f"no dev text of {paired.task.name} has a word to swap, so fairness is not measured")
        if any(plan.frozen for plan in settings.stages) and all(task.form.startswith("cosine") for task in tasks):
            raise InputError("a frozen stage has nothing to train: cosine heads have no weights")
        model = load(settings.model, device=job.device)
        if metrics := job.start(model.fingerprint(), **settings.record(own_tasks, job.device)):
            return metrics  # the run was complete already

        # 2. Put a new head on the encoder for each task, and train.
        torch.manual_seed(seed_for(settings.seed, "heads"))
        classifier = Classifier(model, tasks, max_length=settings.max_length)
        sets = [dataset.labelled(dataset.train) for dataset in datasets]
        dev = DevScores([dataset.labelled(dataset.dev) for dataset in datasets], pairs or None, bool(job.data.samples))
        stages = _stages(classifier, sets, dev, settings)
        metrics = {
            "steps": sum(stage.steps for stage in stages),
            "train_rows": {labelled.task.name: len(labelled) for labelled in sets},
            "truncated": report_truncation(job.report, classifier, *sets, *dev.sets),
        }
        for note in job.report.notes:  # before the training, which a truncation may make pointless
            warn(note)
        sizes = ", ".join(f"{rows:,} {name}" for name, rows in metrics["train_rows"].items())
        say(f"{metrics['steps']:,} steps on {sizes} {'SAMPLE rows' if job.data.samples else 'rows'}")
        prepare(model.encoder, settings)
        train(classifier, stages, settings, job)
        if not is_main_process():
            return {}
        job.record_training(classifier, [row for labelled in sets for row in labelled.rows])
        job.keep(classifier)

        # 3. Score it. The bootstrap does not follow --seed, so that runs with any seeds are paired.
        report, log = job.report, job.chart_losses()
        report.title = f"{settings.model}, fine-tuned on {listed(list(classifier.tasks))}"
        report.charts += epoch_charts(log)
        if settings.eval:
            report.audit, report.names = audit(classifier, _benchmarks(dev, settings, job.device)), ("", "score")
            report.sum_up(None)
            if report.decision == NO_LIMIT:
                report.decision = Decision(
                    "undecided", "it is trained, but not yet audited by group (--task audit --input)"
                )
            metrics |= report.audit.metrics()
        write_predictions(job, classifier, datasets, dev, report.audit)
        return job.conclude(metrics | {"kept_epochs": kept_epochs(log)})


def _read(own_tasks: list[TaskFiles], data: Data, settings: Settings) -> list[Dataset]:
    builtin = {name: BUILTIN[name][0] for name in settings.builtin}
    if "sts" in builtin:
        builtin["sts"] = replace(builtin["sts"], form=settings.sts_form)
    datasets = [read_own(files, data) for files in own_tasks]
    datasets += (read_builtin(name, data, task) for name, task in builtin.items())
    return [dataset.reduced(settings.max_train, settings.max_dev, settings.train_share) for dataset in datasets]


def _stages(classifier: Classifier, sets: list[Labelled], dev: DevScores, settings: Settings) -> list[FineTuningStage]:
    to_choose_by = replace(dev, pairs=None).for_choosing(settings.selection_rows(classifier.model.device))

    def evaluate() -> Scores:
        with quiet():
            (result,) = to_choose_by.score(classifier)
        return {name: figure.value for name, figure in result.figures.items()}

    stages = [
        FineTuningStage(
            classifier,
            [labelled for labelled in sets if not (plan.frozen and labelled.task.form.startswith("cosine"))],
            replace(plan, epochs=settings.epochs or plan.epochs),
            settings,
            number=number,
            smart=settings if settings.smart and plan.smart and not plan.frozen else None,
            evaluate=evaluate if settings.eval else None,
            head_dropout=settings.head_dropout_for(classifier),
            layer_decay=settings.layer_decay,
        )
        for number, plan in enumerate(settings.stages, 1)
    ]
    if settings.steps:
        for stage, steps in zip(stages, divide(settings.steps, [stage.steps for stage in stages]), strict=True):
            stage.steps = steps
    elif settings.own_names and not (settings.epochs or settings.given("stages") or settings.given("recipe")):
        stages[0].steps = max(stages[0].steps, MIN_STEPS)
    return stages


def _benchmarks(dev: DevScores, settings: Settings, device: torch.device) -> list[Benchmark]:
    if not settings.attack_eps:
        return [dev]
    sets = dev.for_choosing(settings.selection_rows(device)).sets
    return [dev, UnderAttack(sets, sample_data=dev.sample_data, eps=settings.attack_eps)]
