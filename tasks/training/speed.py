"""Whether a stage trains in bf16, and whether it is compiled.

Both follow from its settings, its texts and the hardware, and never from a clock, so a resumed run
makes the same choice.
"""

import torch

from minbert import Config, Model
from minbert.encoder import Encoder
from minbert.fast import has_bf16
from minbert.fast.compile import obstacle
from minbert.io import say
from minbert.tasks.cli import TrainSettings
from minbert.tasks.training.stage import Stage

_WIDE = 256  # a narrower model gains nothing from bf16 on a CPU
_REPAYS = 1.5e13  # tokens times the trained weights of the blocks: about 180,000 tokens through all of bert-base
_LOOKED_AT = 8  # steps, whose tokens stand for those of the stage


def should_compile(stage: Stage, encoder: Encoder, settings: TrainSettings, processes: int) -> bool:
    device, wanted = encoder.words.weight.device, settings.compile
    if wanted is None:  # on a GPU, a compiled step of the usual size is no faster
        wanted = device.type == "cpu" and repays_compiling(_tokens(stage) / processes, encoder)
    if not wanted:
        return False
    say("Compiling the step. The first time, that takes about a minute")
    if cause := obstacle(device):
        say(f"Since {cause}, this run is not compiled")
    return not cause


def in_bf16(settings: TrainSettings, config: Config, device: torch.device) -> bool:
    if settings.precision != "auto":
        return settings.precision == "bf16"
    return has_bf16(device) and (device.type != "cpu" or (config.hidden_size >= _WIDE and not settings.repeats_a_paper))


def training_precision(settings: TrainSettings, model: Model) -> torch.autocast:
    """Autocast to the precision of training, for passes that serve the training and give no final score."""
    return torch.autocast(model.device.type, torch.bfloat16, enabled=in_bf16(settings, model.config, model.device))


def repays_compiling(tokens: float, encoder: Encoder) -> bool:
    return tokens * sum(weight.numel() for weight in encoder.blocks.parameters() if weight.requires_grad) >= _REPAYS


def _tokens(stage: Stage) -> float:
    steps = [stage.examples(step) for step in range(min(_LOOKED_AT, stage.steps))]
    return stage.steps * sum(stage.collate(examples, examples).tokens for examples in steps) / max(1, len(steps))
