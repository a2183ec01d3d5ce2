"""The settings that several tasks share."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from minbert.io import InputError, warn
from minbert.tasks.cli.options import Options, flag, option

_MAX_STEP = 100_000  # examples
OF_TRAINING = (
    "steps",
    "batch_size",
    "accumulate",
    "lr",
    "warmup",
    "schedule",
    "weight_decay",
    "max_grad_norm",
    "dropout",
)
# As in optim and in the heads, which cannot be imported without PyTorch.
Schedule = Literal["linear", "cosine", "constant"]
Kind = Literal["classification", "regression", "multi-label", "one-logit"]


def _unknown_encoding(name: str) -> str | None:
    with suppress(LookupError, ValueError):
        "a".encode(name)
        return None
    return f"{name!r} is not a text encoding that Python knows"


@dataclass(frozen=True, kw_only=True)
class Reading(Options):
    encoding: str | None = option(
        None, "of your files, unless UTF-8, UTF-16 or Windows-1252", fault=_unknown_encoding, group="Your files"
    )
    sheet: str | None = option(None, "of your Excel workbooks; if left out, the first")


@dataclass(frozen=True, kw_only=True)
class RunSettings(Reading):
    seed: int = option(0, "the seed of everything random", group="The run")
    out: Path | None = option(None, "the run folder; if left out, runs/TASK, then runs/TASK-2 and so on")
    overwrite: bool = option(False, "replace the run that is in --out")


@dataclass(frozen=True, kw_only=True)
class ModelSettings(RunSettings):
    model: str = option("bert-base-uncased", "a hub name, a model folder or a run folder")
    device: str = option("auto", "auto, cpu, cuda, cuda:N or mps", group="The machine and the data")
    data_dir: Path | None = option(None, "the folder of public data sets; if left out, MINBERT_DATA or a download")
    quick: bool = option(False, "a short trial on a part of the data")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(ModelSettings):
    eval: bool = option(True, "evaluate the result", group="Training")
    steps: int | None = option(
        None, "optimiser steps over all stages; if left out, the recipe's own", low=1, high=10**7
    )
    batch_size: int = option(32, "examples in one forward pass of one process", low=1, high=_MAX_STEP)
    accumulate: int = option(1, "forward passes in one optimiser step", low=1, high=_MAX_STEP)
    lr: float = option(5e-5, "the peak learning rate of the stages that train the encoder", positive=True)
    warmup: float = option(0.1, "the share of a stage over which its learning rate rises", high=1)
    schedule: Schedule = option("linear", "what the learning rate does after the warm-up")
    weight_decay: float = option(0.01, "AdamW's decay, on matrices only")
    max_grad_norm: float = option(1.0, "clip gradients to this norm; 0 for no clipping")
    dropout: float | None = option(None, "the encoder's dropout; if left out, the model's own", high=0.9)
    max_length: int = option(128, "cut texts at this many tokens", low=8)
    resume: bool = option(False, "go on from the checkpoint in --out", group="Resuming, speed and memory")
    precision: Literal["auto", "fp32", "bf16"] = option("auto", "of training; auto is bf16 where the hardware has it")
    compile: bool | None = option(None, "compile the step; if left out, on a CPU when the run is long enough to gain")
    checkpoint_activations: bool = option(False, "recompute activations in the backward pass, to save memory")
    save_every: int = option(0, "write a checkpoint every N steps; 0 for every ten minutes")

    def check(self) -> None:
        if self.step_size > _MAX_STEP:
            raise InputError(f"--batch-size times --accumulate is over the limit of {_MAX_STEP:,} examples a step")

    def warn_that_nothing_trains(self, method: str, *more_of_training: str) -> None:
        if idle := [flag(name) for name in (*OF_TRAINING, *more_of_training) if self.given(name)]:
            warn(f"{method} takes no training steps, so it makes no use of {', '.join(idle)}")

    @property
    def repeats_a_paper(self) -> bool:
        """Whether the run repeats a paper's recipe. Such a run stays in float32 on a CPU."""
        return False

    @property
    def step_size(self) -> int:
        """Examples in one optimiser step, over all processes."""
        return self.batch_size * self.accumulate * int(os.environ.get("WORLD_SIZE", 1))
