"""The one training loop.

Two helpers keep the housekeeping out of it, and neither affects the result. The `Journal` logs, saves and resumes.
The `Worker` is this process, number `rank` of `count`. Alone, it takes a whole step and just calls the objective.
"""

from collections.abc import Sequence
from typing import Any

from torch import nn

from minbert.io import seed_for
from minbert.optim import AdamW, lr_factor
from minbert.tasks.cli import TrainSettings
from minbert.tasks.training.journal import Journal
from minbert.tasks.training.log import Tally
from minbert.tasks.training.run import Run
from minbert.tasks.training.stage import Stage
from minbert.tasks.training.worker import Worker


def train(model: nn.Module, stages: Sequence[Stage], settings: TrainSettings, run: Run[Any]) -> None:
    with Journal(model, stages, settings, run) as journal:
        for stage in journal.stages_left():
            # 1. Set up. Each stage has an optimiser of its own.
            stage.start()
            optimizer = new_optimizer(stage, settings)
            worker = Worker(stage, optimizer, settings)
            for step in journal.steps_left(stage, optimizer):
                worker.seed(seed_for(settings.seed, "dropout", journal.done, worker.rank))
                tally = take_step(stage, step, optimizer, worker, settings)  # phases 2 to 6

                # 7. The stage moves its teacher, scores the dev data, and in the end puts back its best weights.
                details = stage.after_step(step)
                if step == stage.steps - 1:
                    stage.finish()
                journal.record(tally, details | worker.facts)
    model.eval()


def new_optimizer(stage: Stage, settings: TrainSettings) -> AdamW:
    weights = stage.parameter_groups()
    return AdamW(weights, weight_decay=settings.weight_decay)


def take_step(stage: Stage, step: int, optimizer: AdamW, worker: Worker, settings: TrainSettings) -> Tally:
    worker.turn_dropout_on()
    examples, tally = stage.examples(step), Tally()
    for part in worker.parts(examples):  # more than one where a step is too large for the memory
        # 2. Data: examples become one packed batch.
        batch = stage.collate(part, examples)

        # 3. Forward: the objective gives the loss and its terms.
        terms = worker.forward(batch)

        # 4. Backward: the parts' gradients add up. Those of several processes are averaged, and we want their sum.
        (terms["loss"] * worker.count).backward()
        tally.add(terms, batch.tokens)

    # 5. The learning rate warms up, and then follows its schedule.
    lr = stage.lr * lr_factor(step, stage.steps, settings.warmup, settings.schedule)
    for group in optimizer.param_groups:
        group["lr"] = lr * group.get("share", 1)

    # 6. Update: AdamW clips the gradients and moves the weights.
    optimizer.max_grad_norm = settings.max_grad_norm * stage.clipping_scale(step) or None
    optimizer.step()
    optimizer.zero_grad()
    return tally.close(lr)
