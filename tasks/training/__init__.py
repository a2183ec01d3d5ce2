"""The loop, the run folder, checkpoints and processes."""

from typing import TYPE_CHECKING

from minbert.io.lazy import lazily
from minbert.tasks.training.run import Run, read_config

if TYPE_CHECKING:
    from minbert.tasks.training.job import Job
    from minbert.tasks.training.loop import train
    from minbert.tasks.training.stage import Stage
    from minbert.tasks.training.worker import from_main, prepare
else:
    __getattr__ = lazily(__name__, ("Job", "Stage", "from_main", "prepare", "train"), "job", "loop", "stage", "worker")
