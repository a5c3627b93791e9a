"""Optimizers, learning-rate schedules and batches. See docs/training.md."""

from dimtensor.optim.algorithms import SGD, Adam, AdamW, RMSprop
from dimtensor.optim.batches import Batches
from dimtensor.optim.optimizer import Optimizer
from dimtensor.optim.schedules import cosine_schedule, warmup_schedule

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Batches",
    "Optimizer",
    "RMSprop",
    "cosine_schedule",
    "warmup_schedule",
]
