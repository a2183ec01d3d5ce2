"""The optimiser, its schedules and the Bregman teacher. They work with any PyTorch model."""

from .adamw import AdamW, decay_groups
from .schedules import Schedule, by_layer, lr_factor
from .teacher import Teacher, teacher_beta

__all__ = ["AdamW", "Schedule", "Teacher", "by_layer", "decay_groups", "lr_factor", "teacher_beta"]
