"""How this process runs an objective: its share of a step, its precision, and the fast paths."""

import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from minbert.encoder import Block, Encoder
from minbert.fast import fastest_products, without_cudnn
from minbert.fast.compile import compile_blocks, compile_update
from minbert.fast.memory import cast_once, without_gelus
from minbert.io import is_main_process
from minbert.optim import AdamW
from minbert.tasks.cli import TrainSettings
from minbert.tasks.training.speed import in_bf16, should_compile
from minbert.tasks.training.stage import Stage


class Worker:
    def __init__(self, stage: Stage, optimizer: AdamW, settings: TrainSettings) -> None:
        objective = self._objective = stage.objective
        self.rank, self.count = rank_and_count()
        self._parts, self._modules = settings.accumulate, list(objective.modules())
        self._device = next(objective.parameters()).device
        # DistributedDataParallel is right only while every pass of a step is inside the objective's one `forward`.
        self._parallel = DistributedDataParallel(objective, find_unused_parameters=True) if self.count > 1 else None

        self._bf16, compiled, self._cast_once = settings.precision == "bf16", False, nn.ModuleList()
        if encoder := _trained_encoder(objective):
            self._bf16 = in_bf16(settings, encoder.config, self._device)
            compiled = should_compile(stage, encoder, settings, self.count)
            encoder.run_block = Block.__call__  # an earlier stage may have been compiled
            if compiled:
                compile_blocks(encoder)
                compile_update(optimizer)
            # SMART makes three passes. One that is recomputed in the backward pass would find the shared copy gone.
            if self._bf16 and getattr(stage, "smart", None) and not encoder.checkpoint_activations:
                self._cast_once.append(encoder)
        self.facts = {"precision": "bf16" if self._bf16 else "fp32", "compiled": compiled}  # for the log

    def seed(self, seed: int) -> None:
        """Seed as torch.manual_seed does, but only for the devices in use. Seeding the others slows a small step."""
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            torch.cuda.manual_seed_all(seed)
        elif self._device.type == "mps":
            torch.mps.manual_seed(seed)

    def turn_dropout_on(self) -> None:
        """Put the objective in training mode. Checking every module is quicker than setting it."""
        if not all(module.training for module in self._modules):
            self._objective.train()

    def parts(self, examples: Sequence[Any]) -> Iterator[Sequence[Any]]:
        """This process's examples, in --accumulate parts. Processes exchange their gradients after the last alone."""
        mine = examples[self.rank :: self.count]
        for part in range(self._parts):
            more_to_come = part < self._parts - 1
            held_back = self._parallel.no_sync() if self._parallel and more_to_come else nullcontext()
            with fastest_products(), without_cudnn(), held_back:
                yield mine[part :: self._parts]

    def forward(self, batch: Any) -> dict[str, Tensor]:
        # With its cache on, autocast would reuse weights that were cast while SMART had them frozen.
        autocast = torch.autocast(self._device.type, torch.bfloat16, enabled=self._bf16, cache_enabled=False)
        with autocast, cast_once(self._cast_once), without_gelus() if self._device.type == "cpu" else nullcontext():
            return (self._parallel or self._objective)(batch)


def _trained_encoder(objective: nn.Module) -> Encoder | None:
    for module in objective.modules():
        if isinstance(module, Encoder) and any(parameter.requires_grad for parameter in module.parameters()):
            return module
    return None


def prepare(encoder: Encoder, settings: TrainSettings) -> None:
    encoder.checkpoint_activations = settings.checkpoint_activations
    if settings.dropout is not None:
        encoder.set_dropout(settings.dropout)


def rank_and_count() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # PyTorch would import this later, and its default arguments would then keep the group and its threads alive until
    # Python exits, where they can abort a run that has succeeded.
    importlib.import_module("torch.distributed.nn")
    # The others wait while the first process evaluates, which can outlast the default time-out.
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=6))
    try:
        yield
    finally:
        dist.destroy_process_group()


def from_main[T](compute: Callable[[], T]) -> T:
    """Compute on the first process, and give the result to all."""
    box: list[Any] = [compute() if is_main_process() else None]
    if dist.is_initialized():
        dist.broadcast_object_list(box)
    return box[0]


def summed(values: Tensor) -> Tensor:
    if dist.is_initialized():
        dist.all_reduce(values)
    return values
