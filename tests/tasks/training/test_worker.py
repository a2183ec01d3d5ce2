"""The worker's short forms of two of PyTorch's calls do what those do."""

import torch
from torch import nn

from minbert.tasks.cli import TrainSettings
from minbert.tasks.training.worker import Worker


class Stage:
    def __init__(self):
        self.objective = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.Dropout()))


def test_its_seed_is_pytorchs():
    Worker(Stage(), None, TrainSettings()).seed(2**62 + 1)
    ours = torch.get_rng_state()
    assert torch.equal(ours, torch.manual_seed(2**62 + 1).get_state())


def test_dropout_comes_back_on_after_any_part_was_evaluated():
    worker = Worker(stage := Stage(), None, TrainSettings())
    stage.objective[1][0].eval()
    worker.turn_dropout_on()
    assert all(module.training for module in stage.objective.modules())
