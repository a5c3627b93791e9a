"""Follows one call of a Python function, an instruction ahead of the interpreter.

It keeps a shadow of the interpreter's stack, to tell whose attribute is read or set. An instruction
that it has no rule for makes its results `UNKNOWN`, which may be any object, so a new Python can
cost a proof but not make a wrong one.
"""

from __future__ import annotations

import dis
import functools
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from dimtensor.autograd import Gradients, Tape
from dimtensor.autograd.staging import is_deferred
from dimtensor.compiler.arguments import has_a_twin
from dimtensor.compiler.proof import known
from dimtensor.compiler.proof.captured import UNKNOWN, Captured
from dimtensor.compiler.proof.guards import MISSING
from dimtensor.compiler.proof.known import Unprovable
from dimtensor.core.access import is_scalar
from dimtensor.core.tensor import Tensor
from dimtensor.infer.ownership import package_of
from dimtensor.infer.placeholders import Placeholder
from dimtensor.infer.sizes import StandIn
from dimtensor.infer.trees import nesting

_NULL: Any = object()  # what the interpreter keeps beside a callable that is no method
_NEW: Any = object()  # a part of a tensor or an ndarray, or a container that has just been built
_TAPE: Any = object()  # one that has just been made, or a transaction of caches

_NO_RESULT = ("POP_", "JUMP", "NOP", "NOT_TAKEN", "KW_NAMES", "RESUME", "STORE_FAST", "DELETE_FAST")
_EXITS = ("RETURN_", "YIELD_", "RERAISE")
_ATTRIBUTE_FIELD = re.compile(r"\{[^{}:!]*\.")


class Instruction(NamedTuple):
    name: str
    argument: Any
    effect: int | None  # on the depth of the stack; None if that depends on a jump
    follower: int  # the offset of the next one
    jumps: bool
    has_name: bool
    in_place: bool


@dataclass(frozen=True)
class Listing:
    instructions: dict[int, Instruction]  # by offset
    handles: bool  # whether it has an `except`
    intercepts: bool  # whether it runs code on any exception: `finally`, a bare `except`
    has_with: bool  # each is looked at when it is reached


@functools.lru_cache(maxsize=4096)
def listing_of(code: CodeType) -> Listing:
    given = list(dis.get_instructions(code))
    ends = [x.offset for x in given[1:]] + [len(code.co_code)]
    found: dict[int, Instruction] = {}
    for x, end in zip(given[::-1], ends[::-1], strict=True):
        if x.opname == "EXTENDED_ARG":
            found[x.offset] = found[end]
            continue
        effects = {dis.stack_effect(x.opcode, x.arg, jump=jump) for jump in (False, True)}
        effect = effects.pop() if len(effects) == 1 and x.opname != "FOR_ITER" else None
        in_place = x.opname == "BINARY_OP" and x.argrepr.endswith("=")
        name = "BINARY_SUBSCR" if (x.opname, x.argrepr) == ("BINARY_OP", "[]") else x.opname
        kinds = x.opcode in dis.hasjrel, x.opcode in dis.hasname
        found[x.offset] = Instruction(name, x.argval, effect, end, *kinds, in_place)
    handlers = [x.follower for x in found.values() if x.name == "PUSH_EXC_INFO"]
    has_with = any(x.name == "BEFORE_WITH" for x in found.values())
    if has_with:
        handlers = [x for x in handlers if found[x].name != "WITH_EXCEPT_START"]
    intercepts = not all(_is_choosy(found, x) for x in handlers)
    return Listing(found, bool(handlers), intercepts, has_with)


def _is_choosy(instructions: dict[int, Instruction], offset: int) -> bool:
    """Whether the handler that starts here consists of `except` clauses that name their errors."""
    while (step := instructions[offset]).name != "RERAISE":
        if step.name == "CHECK_EXC_MATCH":
            offset = instructions[step.follower].argument
        elif step.name.startswith(("LOAD_", "BUILD_TUPLE")) and step.argument != "BaseException":
            offset = step.follower
        else:
            return False
    return True


class _Reflector(NamedTuple):
    """`getattr` or one of its kin, which may only be called. A method is bound to its `base`."""

    name: str
    base: Any = MISSING


class _Super(NamedTuple):
    base: Any


class _Space(NamedTuple):
    """An object's `__dict__`, which is read as a whole unless it is at once asked for one name."""

    base: Any


class Follower:
    """Reports to `state` what each instruction of a frame reads, and stops one that would write.

    dimtensor's code is `trusted`: its globals are memos, and it writes only where it shows.
    """

    def __init__(self, frame: FrameType, state: Captured, *, trusted: bool) -> None:
        self._state, self._trusted = state, trusted
        self._instructions = listing_of(frame.f_code).instructions
        self._stack: list[Any] = []  # the top of the real one
        self._loaded: tuple[str, ...] = ()  # variables that the last instruction pushed
        self._last: Instruction | None = None
        self._raised = False

    def step(self, frame: FrameType) -> None:
        step, last = self._instructions[frame.f_lasti], self._last
        if step is last and not step.jumps:  # its argument was extended
            return
        if last and not last.jumps and self._skipped(last.follower, step):
            raise Unprovable("could not be followed")
        self._last, self._raised = step, False
        if self._loaded:
            variables = frame.f_locals
            self._stack += [variables.get(name, UNKNOWN) for name in self._loaded]
            self._loaded = ()
        _RULES.get(step.name, Follower._other)(self, step, frame)

    def unwind(self) -> None:
        self._stack, self._loaded, self._last, self._raised = [], (), None, True

    def leave(self) -> None:
        if not (self._raised or (self._last and self._last.name.startswith(_EXITS))):
            raise Unprovable("could not be followed")
        self._drop(len(self._stack))

    def _skipped(self, offset: int, until: Instruction) -> bool:
        """Whether an instruction that matters went unreported. Some that do not always go so."""
        while (step := self._instructions.get(offset)) is not until:
            if step is None or step.has_name or step.name.startswith(("CALL", "STORE")):
                return True
            self._drop(len(self._stack))
            self._loaded, offset = (), step.follower
        return False

    # The stack.

    def _pop(self) -> Any:
        return self._stack.pop() if self._stack else UNKNOWN

    def _take(self, count: int) -> list[Any]:
        return [self._pop() for _ in range(count)][::-1]

    def _drop(self, count: int) -> list[Any]:
        """Take operands, of which none may be a reflector, as its calls could not be seen."""
        taken = self._take(count)
        for item in taken:
            if type(item) is _Reflector and not self._trusted:
                raise Unprovable(f"passes {item.name} on")
        return [self._read(x.base, "__dict__") if type(x) is _Space else x for x in taken]

    def _looks_up(self, space: int, key: int) -> bool:
        """Take the top two operands if they are a `__dict__` and a name, at these places."""
        pair = self._take(2)
        if found := type(pair[space]) is _Space and type(pair[key]) is str:
            self._read(pair[space].base, pair[key])
        self._stack += [UNKNOWN] if found else pair
        return found

    def _other(self, step: Instruction, frame: FrameType) -> None:
        if step.has_name or step.name in ("LOAD_BUILD_CLASS", "IMPORT_STAR"):
            raise Unprovable("defines a class, or changes a global variable")
        if step.effect is None:
            self._drop(len(self._stack))
        elif step.name.startswith(_NO_RESULT):
            self._drop(-step.effect)
        elif step.name.startswith("BUILD_"):
            self._drop(1 - step.effect)
            self._stack.append(UNKNOWN if step.name == "BUILD_STRING" else _NEW)
        else:
            self._drop(max(-step.effect, 0) + 1)
            self._stack += [UNKNOWN] * (max(step.effect, 0) + 1)

    def _nothing(self, step: Instruction, frame: FrameType) -> None:
        pass

    def _constant(self, step: Instruction, frame: FrameType) -> None:
        self._stack.append(_NULL if step.name == "PUSH_NULL" else step.argument)

    def _copy(self, step: Instruction, frame: FrameType) -> None:
        items = self._take(step.argument)
        self._stack += [*items, items[0]]

    def _swap(self, step: Instruction, frame: FrameType) -> None:
        first, *between, last = self._take(step.argument)
        self._stack += [last, *between, first]

    # Reads.

    def _variable(self, step: Instruction, frame: FrameType) -> None:
        self._loaded = step.argument if type(step.argument) is tuple else (step.argument,)
        if step.name.startswith("STORE"):
            self._drop(1)
            self._loaded = self._loaded[1:]

    def _global(self, step: Instruction, frame: FrameType) -> None:
        name, state = step.argument, self._state
        value: Any = (dict.get if self._trusted else state.entry)(frame.f_globals, name)
        if name not in frame.f_globals:
            value = frame.f_builtins.get(name, UNKNOWN)
        if any(value is function for function in known.REFLECTORS):
            value = _Reflector(value.__name__)
        elif not self._trusted and value is not UNKNOWN:
            state.reach(value)
        self._stack += [value] * (step.effect or 0)

    def _attribute(self, step: Instruction, frame: FrameType) -> None:
        name, taken = step.argument, 3 if step.name == "LOAD_SUPER_ATTR" else 1
        if name == "get" and self._stack and type(self._stack[-1]) is _Space:
            value: Any = _Reflector("__dict__.get", self._pop().base)
        elif taken == 3:
            value = self._read(_Super(self._drop(3)[-1]), name)
        elif (base := self._drop(1)[0]) is not UNKNOWN and name == "__dict__":
            value = _Space(base)
        else:
            value = self._read(base, name)
        self._stack += [value] * ((step.effect or 0) + taken)

    def _read(self, base: Any, name: str) -> Any:
        inherited = type(base) in (_Super, super)
        if inherited:
            base = base.base if type(base) is _Super else base.__self__
        if not self._trusted:
            if name in known.ESCAPING:
                raise Unprovable(f"uses {name}")
            text = base is UNKNOWN or (type(base) is str and _ATTRIBUTE_FIELD.search(base))
            if name in ("format", "format_map") and text:
                raise Unprovable("formats a string that may name attributes")
        elif type(base) is type(sys):
            return vars(base).get(name, UNKNOWN)
        if base is _NEW or base is _TAPE or (type(base) is np.ndarray and name != "base"):
            return UNKNOWN
        value = self._state.attribute(base, name, inherited=inherited)
        is_class = issubclass(type(base), type)
        if name in known.REFLECTING:
            return _Reflector(name, MISSING if is_class else base)
        if is_class and issubclass(base, known.CONTAINERS) and not self._trusted:
            self._state.reach(getattr(base, name, None))  # as in `list.append(log, x)`
        return value

    def _item(self, step: Instruction, frame: FrameType) -> None:
        if step.name == "BINARY_SLICE" or not self._looks_up(0, 1):
            self._stack.append(_item_of(*self._drop(1 - (step.effect or 0))))

    def _contains(self, step: Instruction, frame: FrameType) -> None:
        if not self._looks_up(1, 0):
            self._other(step, frame)

    def _import(self, step: Instruction, frame: FrameType) -> None:
        level, names = self._drop(2)
        if not self._trusted:
            name = importlib.util.resolve_name(
                "." * level + step.argument, frame.f_globals.get("__package__")
            )
            if name not in sys.modules:
                raise Unprovable(f"imports {name}")
            module = sys.modules[name if names else package_of(name)]
            self._state.reach(module)
        self._stack.append(UNKNOWN if self._trusted else module)

    def _import_from(self, step: Instruction, frame: FrameType) -> None:
        module = self._pop()
        self._stack += [module, UNKNOWN if self._trusted else self._read(module, step.argument)]

    def _match_class(self, step: Instruction, frame: FrameType) -> None:
        subject, cls, names = self._drop(3)
        if step.argument:
            self._read(cls, "__match_args__")
            names = (*names, *getattr(cls, "__match_args__", ()))
        for name in names:
            self._read(subject, name)
        self._stack.append(UNKNOWN)

    def _identity(self, step: Instruction, frame: FrameType) -> None:
        """The function is given stand-ins for tensors, and copies of the containers around them."""
        pair = self._drop(2)
        for old, new in (pair, pair[::-1]):
            twins = type(new) is type(old) and nesting(old) is not None
            twins = twins or (type(new) is type(old) and has_a_twin(old))
            tensors = issubclass(type(old), Tensor) and issubclass(type(new), Placeholder)
            if self._state.has(old) and not self._state.has(new) and (twins or tensors):
                raise Unprovable("asks whether an argument is an object that it has captured")
        self._stack.append(UNKNOWN)

    def _with(self, step: Instruction, frame: FrameType) -> None:
        """Another block's exit would run code that nothing watches, were the trace given up."""
        (manager,) = self._drop(1)
        if not (self._trusted or manager is _TAPE or issubclass(type(manager), Tape)):
            raise Unprovable(
                f"has a with that is no tape's and no transaction's in {frame.f_code.co_qualname}"
            )
        self._stack += [UNKNOWN, UNKNOWN]

    # Calls. Python code that they run is followed in its turn.

    def _call(self, step: Instruction, frame: FrameType) -> None:
        self._take(step.name == "CALL_KW")
        arguments = self._drop(step.argument)
        below, above = self._take(2)
        function, result = below if above is _NULL else above, UNKNOWN
        if type(function) is _Reflector:
            bound = () if function.base is MISSING else (function.base,)
            result = self._reflect(function.name, *bound, *arguments)
        elif function is Tape or known.is_transaction(function):
            result = _TAPE
        elif function is super:
            first = frame.f_locals.get(next(iter(frame.f_code.co_varnames), ""), UNKNOWN)
            result = _Super(arguments[-1] if arguments else first)
        elif function is type and len(arguments) == 1:
            (value,) = arguments
            hidden = value is UNKNOWN or value is _NEW
            if not self._trusted and (hidden or issubclass(type(value), Placeholder | StandIn)):
                raise Unprovable("may ask for the exact type of a tensor or a size")
            result = UNKNOWN if hidden else type(value)
        self._stack.append(result)

    def _call_with_stars(self, step: Instruction, frame: FrameType) -> None:
        operands = self._drop(1 - (step.effect or 0))
        self._stack.append(_TAPE if any(map(known.is_transaction, operands[:2])) else UNKNOWN)

    def _reflect(self, how: str, base: Any = UNKNOWN, name: Any = UNKNOWN, *rest: Any) -> Any:
        if "setattr" in how or "delattr" in how:
            self._store(base, name, *rest)
        elif type(name) is str:
            if name == "__dict__" and how == "__getattribute__" and base is not UNKNOWN:
                return _Space(base)
            value = self._read(base, name)
            return value if how == "getattr" else UNKNOWN
        elif base is not UNKNOWN:
            self._state.all_attributes(base.base if type(base) is _Super else base)
        elif not self._trusted:
            raise Unprovable(f"calls {how} on a computed object with a computed name")
        return UNKNOWN

    # Writes.

    def _write(self, base: Any, classes: Any) -> None:
        """Stop a write that may go to an object of these classes which was there before."""
        if base is UNKNOWN:
            if not self._trusted and self._state.has_any(classes):
                raise Unprovable("may change an object that it did not make")
        elif self._state.has(base) and issubclass(type(base), classes):
            raise Unprovable(f"changes {known.name_of(base)}")

    def _store(self, base: Any, name: Any, value: Any = UNKNOWN) -> None:
        """It changes nothing to store what is there, as `self.total += x` does with a tensor."""
        base = base.base if type(base) is _Super else base
        if issubclass(type(base), type) and not self._trusted:
            raise Unprovable(f"changes {base.__qualname__}")
        if type(name) is str and is_deferred(inspect.getattr_static(type(base), name, None)):
            self._read(base, name)
        elif value is UNKNOWN or type(name) is not str or self._read(base, name) is not value:
            self._write(base, object)

    def _set_attribute(self, step: Instruction, frame: FrameType) -> None:
        *value, base = self._drop(-(step.effect or 0))
        self._store(base, step.argument, *value)

    def _set_item(self, step: Instruction, frame: FrameType) -> None:
        operands = self._drop(-(step.effect or 0))
        value = operands.pop(0) if step.name.startswith("STORE") else UNKNOWN
        if value is UNKNOWN or _item_of(*operands) is not value:
            self._write(operands[0], known.CONTAINERS)

    def _set_shared(self, step: Instruction, frame: FrameType) -> None:
        self._drop(-(step.effect or 0))
        free = step.argument in frame.f_code.co_freevars
        if free and self._state.is_shared(step.argument):
            raise Unprovable(f"changes {step.argument}")

    def _operator(self, step: Instruction, frame: FrameType) -> None:
        left, _ = self._drop(2)
        if step.in_place:
            store = self._instructions[step.follower]
            if store.name.startswith(("STORE_FAST", "STORE_DEREF")):
                name = store.argument[0] if type(store.argument) is tuple else store.argument
                left = frame.f_locals.get(name, UNKNOWN)
            self._write(left, known.CONTAINERS)
        kept = step.in_place and issubclass(type(left), Tensor) and not is_scalar(left)
        self._stack.append(left if kept else UNKNOWN)


def _item_of(base: Any, key: Any, *stop: Any) -> Any:
    if issubclass(type(base), Tensor | np.ndarray | Gradients):
        return _NEW
    if type(base) is dict and type(key) in (int, str):
        return base.get(key, UNKNOWN)
    if type(base) in (list, tuple) and type(key) is int and not stop:
        return base[key] if -len(base) <= key < len(base) else UNKNOWN
    return UNKNOWN


_RULES: dict[str, Callable[[Follower, Instruction, FrameType], None]] = {
    name: rule
    for rule, names in {
        Follower._nothing: "PRECALL",
        Follower._constant: "LOAD_CONST LOAD_SMALL_INT PUSH_NULL",
        Follower._copy: "COPY",
        Follower._swap: "SWAP",
        Follower._variable: "LOAD_DEREF LOAD_FAST LOAD_FAST_BORROW LOAD_FAST_CHECK "
        "LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW STORE_FAST_LOAD_FAST",
        Follower._global: "LOAD_GLOBAL",
        Follower._attribute: "LOAD_ATTR LOAD_METHOD LOAD_SUPER_ATTR",
        Follower._item: "BINARY_SUBSCR BINARY_SLICE",
        Follower._contains: "CONTAINS_OP",
        Follower._import: "IMPORT_NAME",
        Follower._import_from: "IMPORT_FROM",
        Follower._match_class: "MATCH_CLASS",
        Follower._identity: "IS_OP",
        Follower._with: "BEFORE_WITH BEFORE_ASYNC_WITH",
        Follower._call: "CALL CALL_KW",
        Follower._call_with_stars: "CALL_FUNCTION_EX",
        Follower._set_attribute: "STORE_ATTR DELETE_ATTR",
        Follower._set_item: "STORE_SUBSCR STORE_SLICE DELETE_SUBSCR",
        Follower._set_shared: "STORE_DEREF DELETE_DEREF",
        Follower._operator: "BINARY_OP",
    }.items()
    for name in names.split()
}
