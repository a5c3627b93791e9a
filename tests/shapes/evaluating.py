"""Runs an op on specs, as the analysis does."""

from dimtensor.infer.static import as_rule
from dimtensor.shapes.cases import Verdict, explore


def evaluate(function, args, kwargs):
    try:
        return explore(as_rule(function), args, kwargs)
    except (
        TypeError,
        AttributeError,
    ):  # a call that a type checker rejects, or that needs data
        return Verdict()
