"""Calls of functions from source. A signature with shapes is trusted; any other is followed."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from dimtensor.analysis.declared import hinting, hints, solving
from dimtensor.analysis.declared.given import Maker
from dimtensor.analysis.declared.hints import ANY, ClassHint, Hint, Signed, Solution, TensorHint
from dimtensor.analysis.declared.matching import Misfit
from dimtensor.analysis.declared.signatures import Parameter, Signature, bind, signature_of
from dimtensor.analysis.declared.solving import Solver
from dimtensor.analysis.language import caches, classes
from dimtensor.analysis.language.functions import (
    follow,
    forget,
    has_tensors,
    is_one_line,
    is_ours,
    known_variables,
    receiver_of,
)
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.reading.syntax import FUNCTIONS, is_stub
from dimtensor.analysis.state.agreement import set_apart
from dimtensor.analysis.state.joins import has_failed, join_all, renew
from dimtensor.analysis.state.origins import origin_of
from dimtensor.analysis.state.values import (
    MISSING,
    Array,
    Call,
    Choice,
    Class,
    Function,
    Instance,
    Invalid,
    List,
    Unknown,
    Value,
    is_stretch,
    leaves,
)
from dimtensor.shapes.algebra import Poly
from dimtensor.shapes.spec import Run, show_shape
from dimtensor.shapes.unknown import UNKNOWN, Symbolic


def title_of(function: Function) -> str:
    is_special = function.name in ("__init__", "__call__", "forward")
    return function.owner.name if function.owner and is_special else function.name


def call_function(
    m: Machine, function: Function, call: Call, declared: Function | None = None
) -> Value:
    """`declared` is the overload whose signature counts."""
    if (
        declared is None
        and any(signature_of(m, overload).has_shapes for overload in function.overloads)
        and not (is_ours(function) and _body_tells_more(m, function, call))
    ):
        return _call_overloaded(m, function, call)
    signature = signature_of(m, declared or function)
    bound, unsure = bind(m, signature, call)
    receiver = receiver_of(function, call)
    known = known_variables(m, function, receiver)
    is_trusted = is_ours(function) and function.name != "__init__"
    is_trusted = is_trusted and not _body_tells_more(m, function, call)
    if not (signature.has_shapes or is_trusted or _asks_more(signature)):
        return follow(m, function, call, known, None if declared else (bound, unsure))

    def work(solver: Solver) -> Value:
        solver.owner = "the layer" if receiver else ""
        if function.name == "__init__" and receiver is not None and function.owner is not None:
            own, *others = signature.named
            fit_arguments(solver, replace(signature, named=others), bound, unsure)
            keep_arguments(solver, receiver, function.owner, signature, own.hint)
            return _initialize(m, function, call, solver.solution)
        fit_arguments(solver, signature, bound, unsure)
        if is_trusted or signature.result.has_shapes:
            solver.check_result(signature.result)
            # A name that the caller has too may be how two loose annotations say that sizes agree.
            shared = m.frame.scope.types if solver.solution else {}
            given = m, function, call, signature
            if not is_ours(function):
                if receiver is not None and "forward" in receiver.slots:
                    return m.unknown("the forward of its object has been replaced")
                if _has_own_sizes(function, signature, receiver):
                    return _refined(*given, bound, solver.solution)
                if _leaves_open(signature.result, shared | solver.solution):
                    likely = _likely_result(signature, solver.present)
                    return _refined(*given, bound, solver.solution, likely)
                if _has_constants(solver.solution, receiver):
                    mark = m.mark()
                    _from_body(*given, solver.solution)
                    m.undo(mark)
            return _trust(m, function, signature, bound, solver.solution, receiver)
        return follow(m, function, call, solver.solution)

    return solving.solve(m, call.node, title_of(function), work, known)


def _body_tells_more(m: Machine, function: Function, call: Call) -> bool:
    """Whether one of our functions cannot declare its result: a layer whose signature has no
    shapes, or a line that computes a size from arguments that are the same on every path."""
    signature = signature_of(m, function)
    if function.owner:
        return function.name == "__call__" and not signature.has_shapes
    if signature.result is not hints.INT or not is_one_line(function):
        return False
    return not any(type(m.narrow(x)) is Choice for x in (*call.args, *call.kwargs.values()))


def _asks_more(signature: Signature) -> bool:
    stars = signature.stars is not None and hints.is_ours(signature.stars.hint)
    return stars or any(parameter.hint.is_checked for parameter in signature.named)


def _has_own_sizes(function: Function, signature: Signature, receiver: Instance | None) -> bool:
    """Whether it is a method of an object that is built from ints. No type variable ties its
    signature to those, so only its body tells which sizes it takes and gives."""
    if receiver is None or function.owner is None or function.owner.parameters:
        return False
    return hints.is_ours(signature.result) and bool(signature.result.variables)


def _has_constants(solution: Solution, receiver: Instance | None) -> bool:
    """What a function does with constant sizes can fail where it does not with symbols."""
    is_built = receiver is None or not receiver.given
    return is_built and any(type(size) is int and size > 1 for size in solution.values())


def _leaves_open(result: Hint, solution: Solution) -> bool:
    """Whether the annotation of a result allows several shapes, or has a name that is new."""
    for part in hints.walk(result):
        if part is hints.INT or sum(o.has_shapes for o in getattr(part, "options", ())) > 1:
            return True
        if isinstance(part, TensorHint) and part.library != "dimtensor":
            dims = part.dims or ()
            if any(dim is UNKNOWN or (type(dim) is Run and not dim.name) for dim in dims):
                return True
            if any(hints.key_of(name) not in solution for name in hints.variables_in(dims)):
                return True
    return False


def _refined(
    m: Machine,
    function: Function,
    call: Call,
    signature: Signature,
    bound: dict[str, Value],
    solution: Solution,
    likely: Hint | None = None,
) -> Value:
    """The result that the body gives, where that tells more than its annotation."""
    mark = m.mark()
    with contextlib.suppress(Invalid):
        is_worth_it = has_tensors(m, bound) or any(type(v) in (tuple, Poly) for v in bound.values())
        names = hints.variables_in(tuple(hints.dims_in(signature.result)))
        is_worth_it |= any(name.name in bound for name in names)  # its sizes are arguments
        is_worth_it &= not (isinstance(function.node, FUNCTIONS) and is_stub(function.node))
        result = _from_body(m, function, call, signature, solution) if is_worth_it else MISSING
        is_declared = likely and type(one := m.narrow(result)) is Choice and one.test.vague
        if _has_ranks(m, result) and not is_declared:
            with m.quietly():
                known = dict(solution)
                return solving.check(m, call.node, signature.result, result, "", known, keeps=True)
    m.undo(mark)
    trusted = _trust(m, function, signature, bound, solution, receiver_of(function, call))
    if likely is None or has_failed(trusted):
        return trusted
    reason = f"the signature of {title_of(function)} does not tell"
    return m.likely(Maker(m, solution, False, reason).value(likely), trusted)


def _likely_result(signature: Signature, present: dict[Hashable, bool]) -> Hint | None:
    """The option of a result that goes with those of the arguments, if it takes nothing else.

    `"n p" | "n"` to `"m p" | "m"` gives a matrix for a matrix.
    """
    result, named = signature.result, signature.named
    if not isinstance(result, hints.UnionHint) or not all(p.hint.has_shapes for p in named[1:]):
        return None
    always = [p.hint.names for p in named if not isinstance(p.hint, hints.UnionHint)]
    optional = frozenset().union(*(p.hint.names for p in named)).difference(*always) & result.names
    if not optional or optional - present.keys():
        return None
    given = {name for name in optional if present[name]}
    fitting = [option for option in result.options if option.names & optional == given]
    is_one = len({show_shape(o.dims or ()) if type(o) is TensorHint else o for o in fitting}) == 1
    return fitting[0] if is_one and named[0].hint.has_shapes else None


def _from_body(
    m: Machine, function: Function, call: Call, signature: Signature, solution: Solution
) -> Value:
    """Follow a call whose signature fits. The body has been checked by itself, so faults count only
    with sizes that this could not know, or in how it relates arguments that are all `...`."""
    receiver = receiver_of(function, call)
    is_new = _has_own_sizes(function, signature, receiver) or (
        _has_constants(solution, receiver)
        and not any(fault.what.sites[-1].node is call.node for fault in m.faults)
    )
    parts = (part for parameter in signature.named for part in hints.walk(parameter.hint))
    shapes = [part.dims or () for part in parts if isinstance(part, TensorHint)]
    is_blank = any(
        all(type(dim) is Run and not dim.name for dim in dims) for dims in shapes if dims
    )
    known = len(m.faults)
    try:
        with m.quietly(not (is_blank or is_new)):
            return follow(m, function, call, solution)
    finally:
        found = (f for f in m.faults[known:] if f.what.code == "shape")
        m.faults[known:] = [f for f in found if is_new or f.operands]


def _has_ranks(m: Machine, value: Value) -> bool:
    """Whether a value has no part that is not known, and no axes that cannot be told."""
    for leaf in leaves(m.narrow(value)):
        if type(leaf) is Array:
            if any(type(d) is Run and not origin_of(d).of_input for d in m.resolve_all(leaf.dims)):
                return False
        elif type(leaf) is tuple:
            if not all(_has_ranks(m, item) for item in leaf):
                return False
        elif not (leaf is None or isinstance(leaf, int | Symbolic)):
            return False
    return True


def fit_arguments(
    solver: Solver, signature: Signature, bound: dict[str, Value], unsure: set[str]
) -> None:
    left_out, seen = [], set(solver.solution)
    for parameter in signature.named:
        hint, value = parameter.hint, bound.get(parameter.name, MISSING)
        if parameter.name in unsure:
            value = Unknown("")
        elif value is MISSING and hint.has_shapes:
            value = _size_by_default(solver.m, parameter)
        if value is MISSING or value is None:
            solver.present = dict.fromkeys(hint.names, False) | solver.present
            left_out += [(v, parameter.name) for v in hint.variables if v not in seen]
        else:
            solver.fit(hint, value, parameter.name)
        seen.update(hint.variables)
    if (star := signature.star) and star.hint.has_shapes and not _has_blanks(star, signature):
        solver.fit(hints.ItemsHint(star.hint), bound[star.name], star.name)
    if (stars := signature.stars) and hints.is_ours(stars.hint):
        solver.fit(hints.MappingHint(stars.hint), bound[stars.name], stars.name)
    solver.finish(left_out)


def _has_blanks(star: Parameter, signature: Signature) -> bool:
    """Whether only `*args` has some names of axes. They are often meant anew for each item."""
    others = (signature.result, *(parameter.hint for parameter in signature.named))
    return bool(star.hint.names.difference(*(hint.names for hint in others)))


def _size_by_default(m: Machine, parameter: Parameter) -> Value:
    """A default that is a size, and no placeholder for one that is computed later."""
    default = parameter.default_value(m)
    sizes = [part.dim for part in hints.walk(parameter.hint) if isinstance(part, hints.SizeHint)]
    is_size = type(default) is int and default >= 0 and all(map(hints.lone_variable, sizes))
    return default if is_size else MISSING


def keep_arguments(
    solver: Solver, instance: Instance, cls: Class, signature: Signature, own: Hint = ANY
) -> None:
    """Give a new object the sizes that its constructor solved, and check its class's `Div`s.

    `own` is the annotation of `self`, which may give them in terms of the arguments.
    """
    m, solution = solver.m, solver.solution
    if isinstance(own, ClassHint):
        solver.finish([(v, v.name) for v in own.variables if v not in solution])
        listed = hinting.paired(cls.parameters, own.arguments).items()
        solution |= {v: hints.filled(hints.as_dims(hint), solution)[0] for v, hint in listed}
    solver.finish([(v, v.name) for v in cls.parameters if v not in solution])
    sizes = {v: solution[v] for v in cls.parameters if v in solution}
    instance.arguments[cls] = {v: size for v, size in sizes.items() if not hints.variables_in(size)}
    if (weight := classes.declared(m, cls, "weight")) and isinstance(weight[0], TensorHint):
        sides = hints.filled(weight[0].dims or (), solving.arguments_of(m, instance, weight[1]))
        if UNKNOWN in sides[:2] and cls.scope and cls.scope.module.name.startswith("dimtensor."):
            sides = tuple(sizes.values())  # a convolution's groups hide one of them
        set_apart(size for size in sides[:2] if not hints.variables_in(size))
    if any(type(m.resolve(size)) is int for size in sizes.values()):
        for parameter in signature.named:
            solver.check_result(parameter.hint, parameter.name)
        for name, hint in _promises(m, cls):
            Solver(m, solver.node, instance.arguments[cls]).check_result(hint, f"{cls.name}.{name}")


def _promises(m: Machine, cls: Class) -> list[tuple[str, Hint]]:
    """The annotations of a class's attributes and results."""
    if "promises" not in cls.cache:
        declared = {
            name: classes.declared(m, cls, name) for name in classes.survey(cls).annotations
        }
        found = [(name, annotation[0]) for name, annotation in declared.items() if annotation]
        for method in classes.methods(cls):
            if method.returns and type(own := classes.own_member(m, cls, method.name)) is Function:
                found.append((method.name, signature_of(m, own).result))
        cls.cache["promises"] = found
    promises: list[tuple[str, Hint]] = cls.cache["promises"]
    return promises


def _initialize(m: Machine, function: Function, call: Call, solution: Solution) -> Value:
    """Run a constructor. That of one of our layers waits until it is needed, if it holds none."""
    instance = call.args[0]
    if not (is_ours(function) and instance.cls is function.owner) or _builds_layers(function):
        return follow(m, function, call, solution)

    def later() -> None:
        with m.apart(function.scope) as other:
            follow(other, function, call, solution)

    instance.pending = later
    return None


def _builds_layers(function: Function) -> bool:
    cache = function.scope.module.cache
    if ("builds", function.node) not in cache:
        called = [node.func for node in ast.walk(function.node) if isinstance(node, ast.Call)]
        names = [getattr(node, "attr", getattr(node, "id", "")) for node in called]
        cache["builds", function.node] = any(n[:1].isupper() and "Error" not in n for n in names)
    return bool(cache["builds", function.node])


def _trust(
    m: Machine,
    function: Function,
    signature: Signature,
    bound: dict[str, Value],
    solution: Solution,
    receiver: Instance | None,
) -> Value:
    arguments = [leaf for value in bound.values() for leaf in leaves(value)]
    if failed := next(filter(has_failed, arguments), None):
        return failed
    reasons = (value.reason for value in arguments if type(value) in (Unknown, Array))
    reason = next(filter(None, reasons), f"the signature of {title_of(function)} does not tell")
    if not is_ours(function):
        forget(m, function, bound, receiver)
    elif (
        read := caches.after_call(m, function, signature, bound, solution, receiver)
    ) is not MISSING:
        return read
    if function.binding == "class" and arguments and type(arguments[0]) is Class:
        receiver = Instance(arguments[0], m.now)
        receiver.given = True
    sizes = {key: m.resolve(size) for key, size in solution.items()}  # as the fit has named them
    return Maker(m, sizes, False, reason, receiver or MISSING).value(signature.result)


def _call_overloaded(m: Machine, function: Function, call: Call) -> Value:
    """The first overload that fits. If the arguments leave that open, what they all return."""
    arguments = [leaf for value in (*call.args, *call.kwargs.values()) for leaf in leaves(value)]
    ranks = (m.resolve_all(value.dims) for value in arguments if type(value) is Array)
    is_open = function.name != "__init__" and (
        Unknown in map(type, arguments) or any(any(map(is_stretch, dims)) for dims in ranks)
    )
    doubts: dict[Function, int] = {}  # of those that fit: the literals that may not be given
    misfits: dict[Function, Misfit] = {}
    for overload in function.overloads:
        signature, mark = signature_of(m, overload), m.mark()
        try:
            bound, unsure = bind(m, signature, call)
            if all(_may_be(p.hint, bound[p.name]) for p in signature.named if p.name in bound):
                known = known_variables(m, overload, receiver_of(overload, call))
                fit_arguments(Solver(m, call.node, known), signature, bound, unsure)
                literal = (p.name for p in signature.named if type(p.hint) is hints.Literally)
                given = (Unknown("") if name in unsure else bound.get(name, 0) for name in literal)
                doubts[overload] = sum(type(value) not in (int, str, bool) for value in given)
        except Invalid:
            pass
        except Misfit as misfit:
            misfits[overload] = misfit
        m.undo(mark)
        if doubts.get(overload) == 0 and not is_open:
            break
    fitting = [*doubts] if is_open else sorted(doubts, key=doubts.__getitem__)
    if is_open and len(fitting) > 1:
        results = []
        for overload in fitting:
            mark = m.mark()
            with m.quietly():
                results.append(call_function(m, function, call, overload))
            m.undo(mark)
        return renew(m, join_all(m, results))
    nearest = sorted(misfits, key=lambda overload: misfits[overload].about == "ranks")
    return call_function(m, function, call, [*fitting, *nearest, function][0])


def _may_be(hint: Hint, value: Any) -> bool:
    """Whether an argument may be of a parameter's type, shapes aside."""
    if isinstance(hint, hints.UnionHint):
        return any(_may_be(option, value) for option in hint.options)
    if type(value) is Array:
        return isinstance(hint, TensorHint | hints.Variable) or hint is ANY
    if isinstance(hint, hints.Literally) and type(value) in (int, str, bool):
        return value in hint.values
    if type(value) is str:
        return not hint.has_shapes
    if hint is hints.NONE:
        return value is None or type(value) in (Unknown, Choice)
    is_other = value is None or isinstance(value, tuple | List | int)
    return not (isinstance(hint, TensorHint) and is_other)


def call_signed(m: Machine, callee: Signed, call: Call) -> Value:
    hint = callee.hint

    def work(solver: Solver) -> Value:
        for place, pair in enumerate(zip(hint.parameters or (), call.args, strict=False)):
            solver.fit(*pair, f"argument {place + 1}")
        solver.finish()
        return Maker(m, solver.solution, False, "its annotation does not tell").value(hint.result)

    return solving.solve(m, call.node, "", work, callee.solution)
