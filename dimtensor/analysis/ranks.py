"""Inputs of unknown rank are tried at several. What fails at all of them is a fault."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dimtensor.analysis.declared import hints
from dimtensor.analysis.declared.given import LIKELY_BATCH, is_foreign
from dimtensor.analysis.declared.signatures import signature_of
from dimtensor.analysis.language import classes
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.agreement import set_apart
from dimtensor.analysis.state.origins import Standing, origin_of
from dimtensor.analysis.state.paths import Fault
from dimtensor.analysis.state.values import (
    Array,
    Function,
    Instance,
    Unknown,
    Value,
    leaves,
    object_of,
)
from dimtensor.shapes.algebra import Poly
from dimtensor.shapes.spec import Run

RANKS = (3, 4, 2, 5, 1, 6, 0)
"""Those that an input without an annotation is tried at, the likeliest first."""
LENGTHS = (2, 1, 3, 4)
"""Those that `*batch` and `...` are tried at. Code that needs them to be empty does not work."""
UNEQUAL_LENGTHS = ((2, 1), (1, 2), (1, 0), (2, 0), (0, 1), (3, 1), (1, 3))
_HELD = object()
"""The source of an input that is an attribute."""


class Guess(NamedTuple):
    """How many axes the first run has, and each other one."""

    first: int
    others: int = 0


def open_inputs(m: Machine, function: Function, values: Sequence[Value]) -> list[Array]:
    """The arguments whose annotation has `*batch` or `...`. If none has, then a layer's input, or
    the first argument that is annotated as a tensor."""
    options = [leaf for value in values for leaf in leaves(value)]
    items = [item for one in options for item in (one if type(one) is tuple else [one])]
    arrays = [item for item in items if type(item) is Array]
    loose = [a for a in arrays if a.run and a.run.loose and a.run.name]
    declared = [a for a in loose if _is_declared(a) and len(a.dims) > 1]
    if declared := declared + _batched_attributes(m, function):
        return declared
    if values and type(values[0]) is Unknown and is_layer(function):
        return [unknowns.as_tensor(m, values[0])]
    return [a for a in arrays[:1] if a in loose and a.library != "numpy"]


def _attributes(m: Machine) -> dict[str, Array]:
    """The tensors that `self` holds, and that stay as they are."""
    own = object_of(next(iter(m.frame.scope.slots.values()), None))
    if type(own) is not Instance or own.name != "self":
        return {}
    changing = classes.changeable(own.cls)
    values = ((name, unknowns.settled(m, value)) for name, value in own.slots.items())
    return {name: x for name, x in values if type(x) is Array and name not in changing}


def _batched_attributes(m: Machine, function: Function) -> list[Array]:
    """The attributes that start with `...`, in a class whose annotations have a batch."""
    if function.owner is None or function.name in classes.CONSTRUCTORS:
        return []
    signature = signature_of(m, function)
    init = classes.find(m, function.owner, "__init__")[0]
    given = signature.named[:1] + (signature_of(m, init).named if type(init) is Function else [])
    if not (_has_run(signature.result) and any(_has_run(one.hint) for one in given)):
        return []
    found = []
    for name, array in _attributes(m).items():
        dims = m.resolve_all(array.dims)
        if dims[1:] and type(run := dims[0]) is Run and run.name and not origin_of(run).standing:
            origin_of(run).where = origin_of(run).where or f"self.{name}"
            found.append(replace(array, dims=dims, source=_HELD))
    return found


def _has_run(hint: hints.Hint) -> bool:
    return is_foreign(hint) and Run in map(type, hints.dims_in(hint))


def _is_declared(array: Array) -> bool:
    return array.run is not None and origin_of(array.run).is_declared


def guesses(function: Function, inputs: Sequence[Array]) -> list[Guess]:
    if len(inputs[0].dims) > 1:
        unequal = UNEQUAL_LENGTHS * (len({array.run for array in inputs}) > 1)
        return [*(Guess(n, n) for n in LENGTHS), *(Guess(*pair) for pair in unequal)]
    is_tokens = any(a.arg.endswith(("ids", "idx", "tokens")) for a in function.node.args.args[:2])
    return [Guess(rank) for rank in sorted(RANKS, key=lambda rank: is_tokens and rank != 2)]


def take(m: Machine, function: Function, inputs: Sequence[Array], guess: Guess) -> None:
    """Give inputs their axes, which differ from the others of their tensor."""
    m.is_far_fetched |= len(inputs[0].dims) > 1 and not {0, max(LENGTHS)}.isdisjoint(guess)
    held = [m.resolve_all(array.dims) for array in _attributes(m).values()]
    for array in inputs:
        run = array.run
        assert run is not None
        length = guess.first if run is inputs[0].run else guess.others
        if len(array.dims) == 1:
            m.learn_rank(run, length)
            set_axes_apart(m.resolve_all([run]), is_layer(function))
            continue
        origin, first = origin_of(run), m.resolve_all([inputs[0].run])
        origin.is_declared = True
        is_blank = origin.standing is Standing.FREE and origin not in m.known.slots
        if is_blank and length == len(first) and Run not in map(type, first):
            m.bind_run(run, first)  # most often each `...` is the same batch
        m.learn_rank(run, length)
        axes = m.resolve_all([run])
        set_apart(axes, of_one_tensor=True)
        beside = [dim for dim in array.dims if type(dim) is not Run] + _beside_in_result(m, run)
        beside += [dim for dims in held if run in dims for dim in dims if dim is not run]
        for pair in itertools.product(axes, beside):
            set_apart(pair, of_one_tensor=True)
    if all(array.source is _HELD for array in inputs):  # then all that it computes has their batch
        runs = (dim for dim in hints.dims_in(m.frame.result) if type(dim) is Run and dim.name)
        batch = m.resolve_all([inputs[0].run])
        m.set(m.known, LIKELY_BATCH, {hints.key_of(run): batch for run in runs})


def _beside_in_result(m: Machine, run: Run) -> list[Any]:
    """The sizes that the annotation of the result has in one shape with a `*batch`."""
    shapes = (getattr(part, "dims", None) or () for part in hints.walk(m.frame.result))
    names = (
        dim for dims in shapes if run.name in (getattr(d, "name", "") for d in dims) for dim in dims
    )
    known = m.frame.scope.types
    keys = (hints.key_of(name) for dim in names if (name := hints.lone_variable(dim)))
    return [known[key] for key in keys if type(known.get(key)) is Poly]


def set_axes_apart(axes: Sequence[Any], is_data: bool, behind: int = 0) -> None:
    """An input's axes differ, but for those of a matrix, of an image or of a table of pairs."""
    rank = len(axes) + behind
    for a, b in itertools.combinations(range(len(axes)), 2):
        is_last, is_inner = (a, b) == (rank - 2, rank - 1), (a, b) == (rank - 3, rank - 2)
        if not ((is_last or is_inner) if rank > 3 else is_last and not is_data):
            set_apart([axes[a], axes[b]], of_one_tensor=True)


def is_layer(function: Function) -> bool:
    return function.name in ("forward", "__call__")


def is_error(fault: Fault) -> bool:
    is_error = fault.what.severity == "error" and fault.what.code != "shape-dyn"
    return is_error and fault.is_certain()


def is_fatal(fault: Fault) -> bool:
    return is_error(fault) and fault.is_usual() and fault.is_on_main_path()


class Trial(NamedTuple):
    """What went wrong at one guess."""

    guess: Guess | None
    faults: list[Fault]
    is_far_fetched: bool = False

    @property
    def fatal(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.is_on_main_path()]

    def clears(self, fault: Fault) -> bool:
        """Whether the branch with a fault at another rank works at this one."""
        rivals = {fork.test.negated for fork in fault.forks}
        is_reached = all(any(fork.test in rivals for fork in one.forks) for one in self.fatal)
        place = fault.what.sites[0].node
        return is_reached and all(one.what.sites[0].node is not place for one in self.faults)


def at_every_rank(trials: list[Trial]) -> list[Fault]:
    """The faults that no rank avoids."""
    if trials and all(trial.guess == Guess(0) for trial in trials):
        return []  # at each other rank the function gets as far as a `raise` of its own
    usual = [trial for trial in trials if not trial.is_far_fetched]
    if any(not f.is_about_rank for trial in usual[:1] for f in (trial.fatal or trial.faults)[:1]):
        trials = usual  # then an unusual rank is no excuse
    trials = sorted(trials, key=lambda trial: trial.is_far_fetched)
    if allowed := next((trial for trial in trials if not trial.fatal), None):
        return [f for f in allowed.faults if not any(trial.clears(f) for trial in trials)]
    return max(trials, key=_likelihood).fatal if trials else []


def _likelihood(trial: Trial) -> tuple[bool, bool, list[int], bool]:
    """The rank that was meant runs, or is a common one that gets far and fails over sizes."""
    runs = all(fault.what.code != "shape" for fault in trial.fatal)
    first = trial.fatal[0].what
    is_common = trial.guess is None or trial.guess.first not in (0, 6)
    return (
        runs,
        is_common,
        [site.node.lineno for site in first.sites],
        not trial.fatal[0].is_about_rank,
    )
