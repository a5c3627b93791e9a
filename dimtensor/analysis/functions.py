"""Calls of functions from source. A signature with shapes is trusted; any other is followed into."""

from __future__ import annotations

import ast
from dataclasses import replace

from dimtensor.analysis import classes, hints, solving, unknowns
from dimtensor.analysis.given import Maker
from dimtensor.analysis.hints import ANY, Hint, Signed, Solution, TensorHint
from dimtensor.analysis.joins import has_failed, join_all
from dimtensor.analysis.machine import MAX_CALL_DEPTH, MAX_STEPS, Frame, Machine
from dimtensor.analysis.paths import Dead
from dimtensor.analysis.signatures import Parameter, Signature, bind, signature_of
from dimtensor.analysis.solving import Misfit, Solver
from dimtensor.analysis.syntax import FUNCTIONS, is_generator, is_stub
from dimtensor.analysis.values import (
    CLOCK,
    MISSING,
    Array,
    Call,
    Function,
    Instance,
    Invalid,
    List,
    Scope,
    Unknown,
    Value,
    is_stretch,
    leaves,
)


class Return(Exception):
    """A `return` that is the only way out of its function."""

    def __init__(self, value: Value) -> None:
        self.value = value


def is_ours(function: Function) -> bool:
    """Whether a function is dimtensor's own, and so is known by its signature alone."""
    return function.scope.module.name.startswith("dimtensor.")


def receiver_of(function: Function, call: Call) -> Instance | None:
    first = call.args[0] if call.args and function.owner else None
    return first if type(first) is Instance and function.owner in first.cls.order else None


def known_variables(m: Machine, function: Function, receiver: Instance | None) -> Solution:
    """What the type variables of the enclosing functions and of the receiver stand for."""
    known = {k: v for k, v in function.scope.types.items() if isinstance(k, hints.Variable)}
    if receiver is not None and function.owner is not None:
        known |= solving.arguments_of(m, receiver, function.owner)
    return known


def title_of(function: Function) -> str:
    is_special = function.owner and function.name in ("__init__", "__call__", "forward")
    return function.owner.name if function.owner and is_special else function.name


def call_function(m: Machine, function: Function, call: Call) -> Value:
    if function.overloads and function.name != "__init__":
        if any(signature_of(m, overload).has_shapes for overload in function.overloads):
            return _call_overloaded(m, function, call)
    signature = signature_of(m, function)
    bound, unsure = bind(m, signature, call)
    receiver = receiver_of(function, call)
    known = known_variables(m, function, receiver)
    if not (signature.has_shapes or is_ours(function)):
        return follow(m, function, call, bound, unsure, known)

    def work(solver: Solver) -> Value:
        solver.owner = "the layer" if receiver else ""
        fit_arguments(solver, signature, bound, unsure)
        if function.name == "__init__" and receiver is not None and function.owner is not None:
            keep_arguments(solver, receiver, function.owner)
            return _initialize(m, function, call, bound, unsure, solver.solution)
        if is_ours(function) or signature.result.has_shapes:
            solver.check_result(signature.result)
            return _trust(m, function, signature, bound, solver.solution, receiver)
        return follow(m, function, call, bound, unsure, solver.solution)

    return solving.solve(m, call.node, title_of(function), work, known)


def fit_arguments(
    solver: Solver, signature: Signature, bound: dict[str, Value], unsure: set[str]
) -> None:
    left_out = []
    for parameter in signature.named:
        hint, value = parameter.hint, bound.get(parameter.name, MISSING)
        if parameter.name in unsure:
            value = Unknown("")
        elif value is MISSING and hint.has_shapes:
            default = parameter.default_value(solver.m)
            value = (
                default
                if (type(default) is int and default > 0) or (default == 0 and _is_zero(parameter))
                else MISSING
            )
        if value is MISSING or value is None:
            left_out.append((hint, parameter.name))
        else:
            solver.fit(hint, value, parameter.name)
    if signature.star and signature.star.hint.has_shapes:
        solver.fit(
            hints.ItemsHint(signature.star.hint), bound[signature.star.name], signature.star.name
        )
    solver.finish(left_out)


def _is_zero(parameter: Parameter) -> bool:
    """Whether a default of 0 is a size, and no placeholder for one that is computed later."""
    sizes = [part.dim for part in hints.walk(parameter.hint) if isinstance(part, hints.SizeHint)]
    return all(hints.lone_variable(size) for size in sizes)


def keep_arguments(solver: Solver, instance: Instance, cls: classes.Class) -> None:
    """Give a new object the sizes that its constructor solved, and check the `Div`s of its class."""
    m, solution = solver.m, solver.solution
    solver.finish([(variable, variable.name) for variable in cls.parameters])
    instance.arguments[cls] = {v: solution[v] for v in cls.parameters if v in solution}
    if any(type(m.resolve(size)) is int for size in instance.arguments[cls].values()):
        own = Solver(m, solver.node, instance.arguments[cls])
        for name, hint in _promises(m, cls):
            own.check_result(hint, f"{cls.name}.{name}")


def _promises(m: Machine, cls: classes.Class) -> list[tuple[str, Hint]]:
    """The annotations in a class that divide."""
    if "promises" not in cls.cache:
        found = cls.cache["promises"] = []
        for name, (statement, _) in classes.survey(cls).annotations.items():
            if "Div" in ast.unparse(statement.annotation) and (
                hint := classes.declared(m, cls, name)
            ):
                found.append((name, hint[0]))
        for method in classes.methods(cls):
            if method.returns and method.name in ("__call__", "forward"):
                if type(function := classes.own_member(m, cls, method.name)) is Function:
                    found.append((method.name, signature_of(m, function).result))
    return cls.cache["promises"]  # type: ignore[no-any-return]


def _initialize(
    m: Machine,
    function: Function,
    call: Call,
    bound: dict[str, Value],
    unsure: set[str],
    solution: Solution,
) -> Value:
    """Run a constructor. That of one of dimtensor's layers waits until it is needed."""
    instance = call.args[0]
    if function.scope.module.name.startswith("dimtensor.nn") and instance.cls is function.owner:

        def later() -> None:
            with m.apart(function.scope) as other:
                follow(other, function, call, bound, unsure, solution)

        instance.pending = later
        return None
    return follow(m, function, call, bound, unsure, solution)


def _trust(
    m: Machine,
    function: Function,
    signature: Signature,
    bound: dict[str, Value],
    solution: Solution,
    receiver: Instance | None,
) -> Value:
    if any(map(has_failed, bound.values())):
        return next(filter(has_failed, bound.values()))
    reason = next(
        (
            v.reason
            for value in bound.values()
            for v in leaves(value)
            if type(v) is Unknown and v.reason
        ),
        f"the signature of {title_of(function)} does not tell",
    )
    if not is_ours(function):
        forget(m, function, bound, receiver)
    first = next(iter(bound.values()), MISSING)
    owner = Instance(first) if type(first) is classes.Class else receiver or MISSING
    if type(first) is classes.Class:
        owner.given = True
    return Maker(m, solution, False, reason, owner).value(signature.result)


def forget(
    m: Machine, function: Function, bound: dict[str, Value], receiver: Instance | None
) -> None:
    """Forget what a function that is not followed may change."""
    reason = f"{function.name} may change it"
    for value in bound.values():
        unknowns.escape(m, value, reason)
    if receiver is not None:
        for name, writers in classes.changeable(receiver.cls).items():
            is_direct = function.name in writers or any(
                writer in classes.survey(base).calls.get(function.name, ())
                for base in receiver.cls.order
                for writer in writers
            )
            if is_direct:
                m.set(receiver, ("set", name.removesuffix("[]")), MISSING)
                m.set(receiver, "<changed>", True)


def _call_overloaded(m: Machine, function: Function, call: Call) -> Value:
    """The first overload that fits. If the arguments leave that open, what they all return."""
    arguments = [leaf for value in (*call.args, *call.kwargs.values()) for leaf in leaves(value)]
    arrays = [v for v in arguments if type(v) is Array]
    is_open = Unknown in map(type, arguments) or any(
        any(map(is_stretch, m.resolve_all(array.dims))) for array in arrays
    )
    fitting, misfit = [], None
    for overload in function.overloads:
        signature, mark = signature_of(m, overload), m.mark()
        try:
            bound, unsure = bind(m, signature, call)
            if all(_may_be(p.hint, bound[p.name]) for p in signature.named if p.name in bound):
                known = known_variables(m, overload, receiver_of(overload, call))
                fit_arguments(Solver(m, call.node, known), signature, bound, unsure)
                fitting.append(overload)
        except Invalid:
            pass
        except Misfit:
            misfit = misfit if misfit is not None and "ranks" not in misfit[1] else (overload, "")
        finally:
            m.undo(mark)
        if fitting and not is_open:
            break
    if len(fitting) > 1:
        results = []
        for overload in fitting:
            mark = m.mark()
            with m.quietly():
                results.append(call_function(m, overload, call))
            m.undo(mark)
        return join_all(m, results)
    if fitting or misfit:
        return call_function(m, fitting[0] if fitting else misfit[0], call)  # type: ignore[index]
    return call_function(m, replace(function, overloads=()), call)


def _may_be(hint: Hint, value: Value) -> bool:
    """Whether an argument may be of a parameter's type, shapes aside."""
    if isinstance(hint, hints.UnionHint):
        return any(_may_be(option, value) for option in hint.options)
    if type(value) is Array:
        return isinstance(hint, TensorHint | hints.Variable) or hint is ANY
    if isinstance(hint, hints.Literally) and type(value) in (int, str, bool):
        return value in hint.values
    is_other = value is None or isinstance(value, tuple | List | int | str)
    return not (isinstance(hint, TensorHint) and is_other)


def call_signed(m: Machine, callee: Signed, call: Call) -> Value:
    hint = callee.hint

    def work(solver: Solver) -> Value:
        for place, (parameter, value) in enumerate(
            zip(hint.parameters or (), call.args, strict=False)
        ):
            solver.fit(parameter, value, f"argument {place + 1}")
        solver.finish()
        return Maker(m, solver.solution, False, "its annotation does not tell").value(hint.result)

    return solving.solve(m, call.node, "", work, callee.solution)


def follow(
    m: Machine,
    function: Function,
    call: Call,
    bound: dict[str, Value],
    unsure: set[str],
    types: Solution,
) -> Value:
    """Run a function's body on a call's arguments."""
    signature, node = signature_of(m, function), function.node
    receiver = receiver_of(function, call)
    if reason := _why_not(m, function, receiver):
        forget(m, function, bound, receiver)
        if receiver is not None and function.name in classes.CONSTRUCTORS:
            receiver.given = True
        return Maker(m, dict(types), False, reason).value(signature.result)
    scope = Scope(function.scope.module, function.scope, function)
    scope.types = dict(types)
    scope.slots.update(bound)
    for parameter in signature.named:
        if parameter.name in unsure:
            default = parameter.default_value(m)
            scope.slots[parameter.name] = Maker(m, scope.types, True).value(
                parameter.hint, parameter.name, default
            )
        elif parameter.name not in bound:
            scope.slots[parameter.name] = parameter.default_value(m)
        elif type(value := bound[parameter.name]) is Unknown and isinstance(
            parameter.hint, TensorHint
        ):
            unknowns.as_tensor(m, value, parameter.hint.library)
    with m.inside(scope, call.node) as frame:
        result = run(m, frame, node)
    if result is MISSING:
        result = m.unknown(f"{function.name} raises")
    if (
        type(result) is Unknown
        and isinstance(signature.result, TensorHint)
        and not has_failed(result)
    ):
        return Maker(m, {}, False, result.reason).value(signature.result)
    return result


def _why_not(m: Machine, function: Function, receiver: Instance | None) -> str:
    node = function.node
    if isinstance(node, FUNCTIONS):
        is_method = function.owner is not None and function.name not in classes.CONSTRUCTORS
        if is_method and is_stub(node):
            return f"{function.name} is left to subclasses"
        if is_method and receiver and receiver.given and receiver.cls is function.owner:
            if classes.is_overridden(function):
                return f"subclasses have their own {function.name}"
        if isinstance(node, ast.AsyncFunctionDef):
            return f"{function.name} is a coroutine"
    if (
        sum(
            frame.scope.function is not None and frame.scope.function.node is node
            for frame in m.frames
        )
        > 1
    ):
        return f"{function.name} is recursive"
    if len(m.frames) - m.base > MAX_CALL_DEPTH or m.steps > MAX_STEPS:
        return f"{function.name} is past the bound on calls that are followed"
    return ""


def run(m: Machine, frame: Frame, node: ast.AST) -> Value:
    """Run a function's body in its frame. The result is `MISSING` if every path raises."""
    exits, scope = frame.returns, frame.scope
    scope.born = next(CLOCK)  # a closure that is returned reads it
    if isinstance(node, FUNCTIONS) and _is_generator(scope, node):
        frame.yields = List()
    try:
        if isinstance(node, ast.Lambda):
            leave(m, m.evaluate(node.body, scope))
        else:
            m.execute(node.body, scope)  # type: ignore[attr-defined]
            leave(m, None)
    except Return as only:
        result = only.value
    except Dead:
        m.undo(exits.mark)
        result = m.merge(exits.mark, exits.outcomes, ignored=scope) if exits.outcomes else MISSING
    m.release(exits.mark, scope)
    return frame.yields or result


def _is_generator(scope: Scope, node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    cache = scope.module.cache
    if ("generator", node) not in cache:
        cache["generator", node] = is_generator(node)
    return bool(cache["generator", node])


def leave(m: Machine, value: Value) -> None:
    """Return from the current function, on this path."""
    frame = m.frame
    exits = frame.returns
    if not (exits.outcomes or frame.loops) and len(m.open) == exits.depth:
        raise Return(value)
    exits.outcomes.append(m.outcome(exits.mark, exits.depth, value))
    raise Dead(left=True)
