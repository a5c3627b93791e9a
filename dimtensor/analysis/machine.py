"""What every part of the interpreter shares: the calls under way, and what has been found.

The parts call each other in a circle, as expressions hold calls and functions hold expressions. The
abstract methods here are that circle, and `interpreter.py` closes it.
"""

from __future__ import annotations

import abc
import ast
import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from dimtensor.analysis.declared.defaults import Defaults
from dimtensor.analysis.findings import Remedy, Severity
from dimtensor.analysis.reading.loader import Loader
from dimtensor.analysis.state.joins import FAILED
from dimtensor.analysis.state.paths import Fault, Outcome, Paths
from dimtensor.analysis.state.store import Mark
from dimtensor.analysis.state.values import (
    Array,
    Call,
    Function,
    Instance,
    List,
    Module,
    Node,
    Scope,
    Test,
    Unknown,
    Value,
)
from dimtensor.shapes.algebra import Symbol

MAX_CALL_DEPTH = 12
MAX_STEPS = 30_000
"""The expressions that are evaluated for one function before it is given up, but for its size."""
FIRST_STEPS, LAYER_STEPS, STEPS_A_LINE = 200, 1500, 20
"""The steps after which calls are no longer followed: for a function, a layer, and each line."""


class TooLong(Exception):
    """One function has taken `MAX_STEPS` past its budget, and the rest of it is given up."""


class Refuted(Exception):
    """The ranks that a search has chosen so far lead to a fault."""


@dataclass(eq=False, slots=True)
class Exits:
    """The paths that have left a function or a loop early."""

    mark: Mark
    depth: int
    outcomes: list[Outcome] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Frame:
    """A call under way, or the top level of a module."""

    scope: Scope
    call: Node | None
    returns: Exits
    loops: list[tuple[Exits, Exits]] = field(default_factory=list)
    """For each open loop, its `break`s and its `continue`s."""
    ending: list[Exits] = field(default_factory=list)
    """The breaks of the loops whose `else` is running."""
    finals: list[tuple[int, Callable[[], object]]] = field(default_factory=list)
    """The `finally` blocks that are due, each with the number of loops around it."""
    yields: List | None = None
    labels: dict[str, list[Any]] = field(default_factory=dict)
    """The sizes that have been shown under each name."""
    result: Any = None
    """The annotation that what it returns is checked against."""
    inner: Scope | None = None
    """The variables of the comprehension that is running."""


@dataclass(frozen=True)
class Site:
    module: Module
    node: Node
    function: Function | None


@dataclass(frozen=True)
class Problem:
    """What is wrong, and the calls that lead there from the function that is checked."""

    sites: tuple[Site, ...]
    code: str
    message: str
    severity: Severity
    remedy: Remedy | None = None


class Machine(Paths, abc.ABC):
    # CPython is slower at every attribute and method of an object whose `__dict__` has 30 keys.
    __slots__ = (
        "base",
        "budget",
        "called",
        "defaults",
        "frames",
        "limit",
        "muted",
        "statement",
        "steps",
    )

    def __init__(self, loader: Loader, tests: dict[Hashable, Any] | None = None) -> None:
        super().__init__(tests)
        self.loader = loader
        self.precedents: dict[Hashable, Any] = {}
        """What calls have come to in this file: see `repeats` and `summaries` in `language`."""
        self.skipped: frozenset[ast.AST] = frozenset()
        """Methods that are not to be checked, and statements at which the top level ends."""
        self.defaults = Defaults()
        self.frames: list[Frame] = []
        self.base = 0
        """The index of the frame that is checked. Those above it are calls that it makes."""
        self.shown: list[Any] = []
        self.steps = 0
        self.budget = self.limit = self.ceiling = LAYER_STEPS
        """The step after which calls are not followed, until the current one returns."""
        self.lost_rank = False
        """Whether an operand of unknown rank has made that of a result unknown."""
        self.is_far_fetched = False
        """Whether the ranks that are being tried have made an op pointless or unusual."""
        self.is_cursory = False
        """Whether the function that is checked will be run again, with ranks for its inputs."""
        self.muted = 0
        self.script: Scope | None = None
        """The variables of the module whose top level is being run."""
        self.patched: dict[str, set[str]] = {}
        """For a name, the modules and classes in which it is assigned from outside."""
        self.exposed: dict[Instance, None] = {}
        """The models that have handed out their layers, as `modules()` does."""
        self.made: list[Instance] = []
        self.within: tuple[ast.AST, ...] = ()
        """The constructors that are being run for objects that came from elsewhere."""
        self.statement: Any = None
        """The statement that is being checked."""
        self.called: tuple[Value, Call] | None = None
        """The callee and the arguments of the call expression that ended last."""

    @abc.abstractmethod
    def evaluate(self, node: Any, scope: Scope) -> Value: ...

    @abc.abstractmethod
    def execute(self, body: Sequence[Any], scope: Scope) -> None: ...

    @abc.abstractmethod
    def assign(self, target: Any, value: Value, scope: Scope) -> None: ...

    @abc.abstractmethod
    def call(self, callee: Value, call: Call) -> Value: ...

    @abc.abstractmethod
    def attribute(self, value: Value, name: str, node: Node) -> Value: ...

    @abc.abstractmethod
    def define(self, node: Any, scope: Scope) -> Value:
        """The value of a `def` or a `class`, decorated."""

    @abc.abstractmethod
    def external(self, name: str) -> Value:
        """The value of a dotted name in Python's library, or in one that has a table."""

    @abc.abstractmethod
    def check_nested(self, node: Any, scope: Scope) -> None:
        """Check a function, a lambda or a class that the checked code defines."""

    def note(self, node: ast.AST, value: Value) -> None:
        """Take note of the value that a target is given. Only `recording.Recorder` does."""

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def is_checking(self) -> bool:
        """Whether the code that runs is that of the function that is checked."""
        return not (self.in_callee or self.muted)

    @property
    def is_showing(self) -> bool:
        """Whether it is, and in the run whose shapes are shown."""
        return not (self.in_callee or self.muted or self.is_guessing)

    def begin(self, node: ast.stmt) -> None:
        """Start on a function or a statement, with a budget in step with its size."""
        is_layer = getattr(node, "name", "") in ("forward", "__call__", "__init__") or self.script
        lines = (node.end_lineno or 0) - node.lineno
        self.budget = self.limit = (LAYER_STEPS if is_layer else FIRST_STEPS) + lines * STEPS_A_LINE
        self.steps, self.ceiling, self.statement = 0, 2 * self.budget, node

    def widen_budget(self) -> None:
        """Give a function that works with shapes as many steps as a layer has."""
        extra = max(LAYER_STEPS - self.budget, 0)
        self.budget, self.limit = self.budget + extra, self.limit + extra
        self.ceiling = max(self.ceiling, 3 * LAYER_STEPS)

    def unwind(self, loops: int) -> None:
        """Run the `finally` blocks that stand inside so many loops, as a path leaves them."""
        finals = self.frame.finals
        if finals and finals[-1][0] >= loops:
            last = finals.pop()
            try:
                last[1]()
                self.unwind(loops)
            finally:
                finals.append(last)

    def exit(self, exits: Exits, value: Value, skipped: Iterable[Exits]) -> None:
        """End this path at some exits. The paths that took the `skipped` ones did not get here."""
        outcome = self.outcome(exits.mark, exits.depth, value)
        taken = [self.all_of(other.guard) for some in skipped for other in some.outcomes]
        stayed = [test.negated for test in taken if isinstance(test, Test)]
        exits.outcomes.append(outcome._replace(guard=(*stayed, *outcome.guard)))

    def forget_globals(self, function: Function) -> None:
        """Code that is not followed may run a function, which may assign the script's variables."""
        if self.script is not None and function.scope.module is self.script.module:
            for node in ast.walk(function.node):
                for name in node.names if type(node) is ast.Global else ():
                    self.set(self.script, name, self.unknown(f"{function.name} may assign it"))

    def unknown(self, reason: str) -> Unknown:
        return Unknown(reason, made_in=self.now)

    def number(self, reason: str = "") -> Unknown:
        """An int or a float."""
        number = self.unknown(reason)
        number.derived[float] = True
        return number

    def report(
        self,
        node: Node,
        code: str,
        message: str,
        severity: Severity = "error",
        remedy: Remedy | None = None,
        of_sizes: bool = False,
        operands: frozenset[Symbol] = frozenset(),
    ) -> Unknown:
        """Note a fault on this path. The result stands for what could not be computed.

        `of_sizes` says that two sizes differ, and `operands` holds the sizes that took part.
        """
        if not self.muted and self.is_possible():
            frames = self.frames[self.base :]
            nodes = [frame.call or node for frame in frames[1:]] + [node]
            sites = tuple(
                Site(frame.scope.module, at, frame.scope.function)
                for frame, at in zip(frames, nodes, strict=True)
            )
            forks = self.forks()
            problem = Problem(sites, code, message, severity, remedy)
            fault = Fault(forks, problem, code == "shape" and not of_sizes, operands)
            self.faults.append(fault)
            if (
                self.choose_rank
                and code == "shape"
                and not (forks or any(f.finals for f in frames))
            ):
                raise Refuted
            if not (self.is_guessing or fault.is_certain() or fault.is_about_rank):
                return self.unknown("it runs only if some sizes are equal")
        return self.unknown(FAILED)

    def note_unknown(self, node: Node, result: Array) -> None:
        """Note where checking stops: at a result that is the first to have an unknown size."""
        if self.is_showing:
            self.report(node, "shape-dyn", f"the result's shape is not known: {result.reason}")

    @contextlib.contextmanager
    def quietly(self, quiet: bool = True) -> Iterator[None]:
        self.muted += quiet
        try:
            yield
        finally:
            self.muted -= quiet

    @contextlib.contextmanager
    def inside(self, scope: Scope, call: Node | None = None) -> Iterator[Frame]:
        """Run code in a new frame: a call from `call`, or else one that is checked by itself."""
        base, in_callee = self.base, self.in_callee
        self.frames.append(frame := Frame(scope, call, Exits(self.mark(), len(self.open))))
        self.in_callee = call is not None
        if call is None:
            self.base = len(self.frames) - 1
        try:
            yield frame
        finally:
            self.frames.pop()
            self.base, self.in_callee = base, in_callee

    @contextlib.contextmanager
    def apart(self, scope: Scope) -> Iterator[Machine]:
        """Another interpreter, for what is worked out once and holds on every path."""
        other = type(self)(self.loader, self.interned)
        other.muted, other.within = 1, self.within
        with other.inside(scope):
            yield other
