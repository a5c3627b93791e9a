"""Reverse-mode gradients: the tape, and what it returns."""

from dimtensor.autograd.custom import custom_op
from dimtensor.autograd.gradients import Gradients
from dimtensor.autograd.tape import Tape

__all__ = ["Gradients", "Tape", "custom_op"]
