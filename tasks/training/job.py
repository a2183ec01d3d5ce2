"""A run that works on a model. It has a device, and perhaps other processes beside it."""

from collections.abc import Callable, Sequence
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any

from minbert import Classifier, Model, __version__
from minbert.bench.report.charts import loss_curves
from minbert.bench.report.decision import ON_A_TRIAL, UNSCORED
from minbert.checkpoint.card import ON_SAMPLE, History, write_card
from minbert.checkpoint.hub import model_folder
from minbert.checkpoint.seen import Row, training_files
from minbert.checkpoint.weights import is_classifier
from minbert.fast import describe, pick_device
from minbert.io import InputError, atomic, read_settings, say
from minbert.tasks.cli import ModelSettings, TrainSettings, flag
from minbert.tasks.training.folder import archive_model, damage
from minbert.tasks.training.run import Run
from minbert.tasks.training.worker import process_group

_PROBE = ["She thanked him."]
_NOT_IN_A_CARD = "model", "out", "overwrite", "resume", "save_every", "data_dir", "device"


class Job[S: ModelSettings](Run[S]):
    given: Model | Classifier | None = None  # the model to start from, if it was not named but passed in

    def __init__(self, task: str, settings: S) -> None:
        self.device = pick_device(settings.device)
        super().__init__(
            task, settings, settings.data_dir, resume=isinstance(settings, TrainSettings) and settings.resume
        )
        self._saved: tuple[Path, History] | None = None  # the folder of the model that was saved, and its history
        self._on_sample = False  # whether it trains on the sample
        self.is_trial = False  # whether the model that it reports on has ever trained on the sample
        if isinstance(settings, TrainSettings):
            self.enter_context(process_group(self.device))

    @property
    def starts_from_a_classifier(self) -> bool:
        return is_classifier(model_folder(self.settings.model))

    def starting_model[M: Model | Classifier](self, load: Callable[..., M], **options: Any) -> M:
        """A new copy of it, which the job may change. `load` reads it by its name."""
        return load(self.settings.model, device=self.device, **options)

    def start(self, weights: str, data: dict[str, str] | None = None, **more: Any) -> dict[str, Any] | None:
        """Call it when all input is read. Returns the metrics if the run is complete already."""
        data = self.data.hashes if data is None else data
        self._on_sample = not self.data.samples.isdisjoint(data)
        self.begin(data, weights=weights, hardware=describe(self.device), **more)
        if not (self.resume and (self / "metrics.json").exists()):
            return None
        if fault := damage(self.folder):
            raise InputError(f"{fault}. To make the run anew, give --overwrite in place of --resume")
        say(f"{self.folder}: this run is complete, and stays as it is. To score it anew, use --task audit or fair")
        return read_settings(self / "metrics.json")

    def keep(self, model: Model | Classifier, folder: str = "model") -> None:
        """Save the trained model."""
        # Weights can be finite and yet so large that every output overflows. Each of these calls raises if so.
        model.embed(_PROBE)
        if isinstance(model, Classifier):
            for task in model.tasks.values():
                model.logits(*[_PROBE] * (len(task.columns) or 2), task=task.name)
        elif model.mlm_head is not None:
            model.log_probabilities(model.tokenizer.encode(_PROBE), [[(0, 0)]])
        encoder = model.backbone
        encoder.history = encoder.history.followed_by(self._in_words())
        self.is_trial = encoder.history.on_sample
        self._save(model, folder, encoder.history)

    def _save(self, model: Model | Classifier, folder: str, history: History) -> None:
        with atomic(self / folder) as partial:
            model.save(partial)
            archive_model(self / folder)
        self._saved = self / folder, history

    def record_training(self, classifier: Classifier, rows: Sequence[Row]) -> None:
        """Record the rows that the model was trained on, so that a later fix is not judged on them.

        Call this before `keep`.
        """
        encoder, files = classifier.model, training_files(self.data.hashes) if rows else []
        seen = encoder.seen_since_loading = encoder.seen().including(rows, files)
        encoder.history = replace(encoder.history, trained_on=tuple(sorted(seen.files | seen.other_files)))
        if self.saves:
            seen.save(self.folder)

    def chart_losses(self) -> list[dict[str, Any]]:
        """Give the report its loss curves. Returns the log."""
        self.report.charts += loss_curves(self.log)
        return self.log

    def conclude(self, metrics: dict[str, Any], *, sample_data: bool = False) -> dict[str, Any]:
        self.settle_decision()
        if self._saved:
            write_card(*self._saved, self.report.for_a_card())
        return super().conclude(metrics, sample_data=sample_data)

    def settle_decision(self) -> None:
        """Every report has one, and a model that has trained on the sample is never recommended."""
        decision = self.report.decision or UNSCORED
        self.report.decision = ON_A_TRIAL if self.is_trial and decision.state == "use" else decision

    def _in_words(self) -> str:
        """The task and the flags that were given. Files go by their names alone, since a card may be published."""

        def shown(value: Any) -> str:
            if isinstance(value, tuple):
                return ",".join(map(shown, value))
            if is_dataclass(value):
                return str(getattr(value, "task_name", "…"))
            return Path(value).name if isinstance(value, Path) or Path(str(value)).is_absolute() else str(value)

        words = [f"minbert {__version__}: --task {self.task}"]
        for name in self.settings.field_names():
            value = getattr(self.settings, name)
            if not self.settings.given(name):
                words += [f"({name} {value})"] if name in ("recipe", "method") else []
            elif name not in _NOT_IN_A_CARD:
                is_switch = isinstance(value, bool)
                words.append(flag(name if value else f"no_{name}") if is_switch else f"{flag(name)} {shown(value)}")
        return " ".join(words + [f"({ON_SAMPLE})"] * self._on_sample)
