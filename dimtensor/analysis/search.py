"""Several inputs without a shape: each gets a rank at its first use, and all ways are tried."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from dimtensor.analysis import ranks
from dimtensor.analysis.language.classes import CONSTRUCTORS
from dimtensor.analysis.machine import Machine, Refuted
from dimtensor.analysis.ops import tensors
from dimtensor.analysis.reading.syntax import nodes_in, parameters
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.origins import Standing, origin_of
from dimtensor.analysis.state.values import Array, Function, Scope, Unknown, Value
from dimtensor.shapes.algebra import Symbol, symbols
from dimtensor.shapes.spec import Run

MAX_STEPS, MAX_STEPS_OF_ONE = 10_000, 700
"""The steps for all the ways, and the most that the function may take by itself."""
RANKS = (2, 3, 4, 1, 0, 5, 6)
_DATA = re.compile(r"[xX]_?[a-z]*|z\d?|data|points|logits|inputs?|feat.*|emb.*|hidden.*")
"""Names of inputs that hold rows of features, and so are not square."""


@dataclass
class Search:
    """A walk, depth first, over the ranks of some parameters."""

    function: Function
    names: Sequence[str]
    libraries: dict[str, str]
    """The parameters that the code treats as tensors, each with its library."""
    library: str = ""
    """That of any other parameter that turns out to be a tensor."""
    batches: dict[str, list[str]] = field(default_factory=dict)
    """The parameters that are only unpacked, as in `x, y = batch`, each with its targets."""
    is_worth_it: bool = True
    earlier: Function | None = None
    """A method that runs first, whose parameters are among these too."""
    taken: list[int] = field(default_factory=list)
    """For each input in the order of use, the place of its rank among those to try."""
    chosen: list[int] = field(default_factory=list)
    """The ranks that this run has given."""
    last: frozenset[Symbol] = frozenset()
    """The axes of the input that got the last of those."""
    outcome: object = None
    has_misfit: bool = False
    """Whether sizes have differed at usual ranks, so that unusual ones need not be tried."""
    known: int = 0
    """How many faults there were before this run."""

    def settle(self, arguments: dict[str, Value]) -> bool:
        """Take in which arguments a first run has used as tensors. Return whether to search."""
        for name in self.names if self.library else ():
            value = arguments.get(name)
            if type(value) is Unknown and Array in value.derived and not unknowns.is_number(value):
                self.libraries[name] = self.library
                self.is_worth_it |= not ranks.is_layer(self.function)
        return self.is_worth_it

    def start(self, m: Machine) -> None:
        self.chosen, self.known = [], len(m.faults)

    def enter(self, m: Machine, scope: Scope) -> None:
        values = dict(scope.slots)
        for batch, names in self.batches.items():
            items = {name: Unknown(values[batch].reason, name, m.now, True) for name in names}
            scope.slots[batch] = tuple(items.values())
            values |= items
        for name in self.names:
            value = values.get(name)
            if type(value) is Unknown and name in self.libraries:
                unknowns.as_tensor(m, value, self.libraries[name])
            elif type(value) is Unknown:
                value.derived[tensors.SEARCHED] = True
            elif type(value) is Array and value.run and value.run.name:
                origin_of(value.run).of_input = True

    def choose(self, m: Machine, run: Run) -> None:
        """Give a run its axes, if it is an input's."""
        origin = origin_of(run)
        is_input = origin.of_input and origin.where in self.names and not origin.is_declared
        if not is_input or origin.standing > Standing.FREE:
            return
        if any(ranks.is_fatal(fault) for fault in m.faults[self.known :]):
            return  # no rank of this one would mend that
        if m.is_far_fetched and self.has_misfit:
            raise Refuted
        if len(self.chosen) == len(self.taken):
            self.taken.append(0)
        # An input is most often like the one before it.
        first = self.chosen[-1] if self.chosen else 3 if ranks.is_layer(self.function) else 2
        rank = sorted(RANKS, key=lambda n: n != first)[self.taken[len(self.chosen)]]
        self.chosen.append(rank)
        m.learn_rank(run, max(rank - origin.behind, 0))
        axes, is_data = m.resolve_all([run]), bool(_DATA.fullmatch(origin.where))
        ranks.set_axes_apart(axes, is_data, origin.behind)
        self.last = frozenset(part for axis in axes for part in symbols(axis))
        for part in self.last if rank == 2 and not is_data else ():
            origin_of(part).may_be_setting = True

    def advance(self, trial: ranks.Trial | None) -> bool:
        """Go on to the next way, if there is one."""
        del self.taken[len(self.chosen) :]
        fault = trial.fatal[0] if trial and trial.fatal else None
        outcome = self.chosen[:-1], fault and (fault.what.sites[-1].node, fault.what.message)
        is_aside = fault and self.last and fault.operands and fault.operands.isdisjoint(self.last)
        if self.taken and outcome == self.outcome and is_aside:
            self.taken.pop()  # the last input makes no difference to the shapes at fault
        self.outcome = outcome
        self.has_misfit |= bool(
            trial and fault and not (trial.is_far_fetched or fault.is_about_rank)
        )
        while self.taken and self.taken[-1] == len(RANKS) - 1:
            self.taken.pop()
        if self.taken:
            self.taken[-1] += 1
        return bool(self.taken)


def plan(function: Function, scope: Scope) -> Search | None:
    """The search for a function whose arguments are in `scope`, which is yet to be settled."""
    if function.name in CONSTRUCTORS:
        return None
    values = {name: scope.slots.get(name) for name in _required(function)}
    bare = [n for n, v in values.items() if type(v) is Array and v.run and len(v.dims) == 1]
    names = [name for name, value in values.items() if type(value) is Unknown or name in bare]
    library = tensors.library_for(function) if names else ""
    if not library:
        return None
    own = library if library != "numpy" else ""  # NumPy takes lists for arrays
    batches = _batches(function, [name for name in names if name not in bare]) if own else {}
    names += [name for targets in batches.values() for name in targets]
    libraries = dict.fromkeys(_used_as_tensors(function, library).intersection(names), library)
    is_worth_it = len(names) > 1 if ranks.is_layer(function) else libraries or bare or batches
    return Search(function, names, libraries, own, batches, bool(is_worth_it))


def _batches(function: Function, names: Sequence[str]) -> dict[str, list[str]]:
    found = {}
    for statement in function.node.body:  # type: ignore[union-attr]
        match statement:
            case ast.Assign([ast.Tuple(targets)], ast.Name(name)) if name in names:
                uses = [n for n in nodes_in(function.node) if type(n) is ast.Name and n.id == name]
                plain = [target.id for target in targets if type(target) is ast.Name]
                if len(uses) == 1 and len(plain) == len(targets):
                    found[name] = plain
    return found


def plan_pair(first: Function, second: Function) -> Search | None:
    """The search for two methods that run one after the other."""
    if not tensors.libraries_in(second.scope.module):
        return None
    names = _required(first)[1:] + _required(second)[1:]
    libraries: dict[str, str] = {}
    for method in (first, second):
        if library := tensors.library_for(method):
            libraries |= dict.fromkeys(_used_as_tensors(method, library) & {*names}, library)
    return Search(second, names, libraries, earlier=first)


def _required(function: Function) -> list[str]:
    return [arg.arg for arg, default in parameters(function.node.args) if default is None]


def _used_as_tensors(function: Function, library: str) -> set[str]:
    """The variables whose attributes, indices or operators are a tensor's."""
    found, namespaces, table = [], set(), tensors.library_named(library)
    for node in nodes_in(function.node):
        if type(node) is ast.Attribute and node.attr in ("shape", "ndim", "T", "mT"):
            found.append(node.value)
        elif type(node) is ast.Call and type(method := node.func) is ast.Attribute:
            found += [method.value] * tensors.is_tensor_method(method.attr, library)
            if method.attr in table.functions and method.attr not in table.methods:
                namespaces.add(getattr(method.value, "id", ""))  # as `xp` in `xp.asarray(a)`
        elif type(node) is ast.BinOp and type(node.op) is ast.MatMult:
            found += [node.left, node.right]
        elif type(node) is ast.Subscript and type(node.slice) is ast.Tuple:
            found += [node.value] * (ast.Slice in map(type, node.slice.elts))
    return {node.id for node in found if type(node) is ast.Name} - namespaces
