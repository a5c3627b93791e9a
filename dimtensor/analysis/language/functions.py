"""Runs the body of a function on the arguments of a call."""

from __future__ import annotations

import ast

from dimtensor.analysis.declared import hints, solving
from dimtensor.analysis.declared.given import Maker
from dimtensor.analysis.declared.hints import Solution, TensorHint
from dimtensor.analysis.declared.signatures import Parameter, bind, signature_of
from dimtensor.analysis.language import changes, classes, repeats
from dimtensor.analysis.language.summaries import Occasion
from dimtensor.analysis.machine import MAX_CALL_DEPTH, MAX_STEPS, Frame, Machine
from dimtensor.analysis.reading import stores
from dimtensor.analysis.reading.syntax import FUNCTIONS, is_generator, is_stub
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.joins import has_failed
from dimtensor.analysis.state.paths import Dead
from dimtensor.analysis.state.values import (
    CLOCK,
    MISSING,
    Array,
    Call,
    Dict,
    Function,
    Instance,
    List,
    Partial,
    Scope,
    Unknown,
    Value,
    is_stretch,
    leaves,
    object_of,
)
from dimtensor.shapes.algebra import Poly
from dimtensor.shapes.spec import Run

FAR_STEPS, FEW_STEPS = 1500, 100
MIN_WASTED, MAX_WASTED = 30, 300
"""The steps of a call that count if it comes to nothing, and the most that like calls may take."""
MAX_NEAR_LINES, MAX_FAR_LINES, MAX_ASIDE_LINES = 60, 25, 8
"""The longest function that is followed without a tensor: in the same module, in another, and
from there."""


class Return(Exception):
    """A `return` that is the only way out of its function."""

    def __init__(self, value: Value) -> None:
        self.value = value


def is_ours(function: Function) -> bool:
    """Whether a function is dimtensor's own, and so is known by its signature alone."""
    return function.scope.module.name.startswith("dimtensor.")


def receiver_of(function: Function, call: Call) -> Instance | None:
    first = object_of(call.args[0]) if call.args and function.owner else None
    return first if type(first) is Instance and function.owner in first.cls.order else None


def known_variables(m: Machine, function: Function, receiver: Instance | None) -> Solution:
    """What the type variables of the enclosing functions and of the receiver stand for."""
    known: Solution = {
        k: v for k, v in function.scope.types.items() if isinstance(k, hints.Variable)
    }
    if receiver is not None and function.owner is not None:
        known |= solving.arguments_of(m, receiver, function.owner)
    return known


def forget(
    m: Machine, function: Function, bound: dict[str, Value], receiver: Instance | None
) -> None:
    """Forget what a function that is not followed may change."""
    reason = f"{function.name} may change it"
    m.forget_globals(function)
    changes.forget_stores(m, function, bound, reason)
    for value in bound.values():
        unknowns.escape(m, value, reason)
    if receiver is not None:
        changeable, others = classes.changed_by(receiver.cls, function.name)
        for name in changeable:
            m.set(receiver, ("set", name.removesuffix("[]").partition(".")[0]), MISSING)
            m.set(receiver, "<changed>", True)
        if not receiver.given and stores.RECONFIGURES.match(function.name):
            others = {*others, *changeable}  # its sizes are those of one call, and no symbols
        for name in others & receiver.slots.keys():
            m.set(receiver, name, m.unknown(reason))


def hand_over(m: Machine, value: Value, reason: str) -> None:
    """Forget what code that is not followed may change through a value, or by calling it."""
    unknowns.escape(m, value, reason)
    for one in leaves(value):
        call = Call(m.statement, one.args if type(one) is Partial else ())
        if type(function := one.function if type(one) is Partial else one) is Function:
            forget(m, function, {}, receiver_of(function, call))


def follow(
    m: Machine,
    function: Function,
    call: Call,
    types: Solution,
    binding: tuple[dict[str, Value], set[str]] | None = None,
) -> Value:
    """The result of a call. `types` holds what the function's type variables stand for, and
    `binding` what `bind` gives, if that is at hand."""
    signature, node = signature_of(m, function), function.node
    bound, unsure = binding or bind(m, signature, call)
    receiver = receiver_of(function, call)
    is_near = function.scope.module is m.frames[m.base].scope.module
    has_shapes = has_tensors(m, bound)
    budget = _budget(m, function, bound, is_near, has_shapes)
    if not m.in_callee and m.steps < m.ceiling:  # each of its own calls is worth something
        own = FEW_STEPS * (6 if function.name == "__init__" else 1)
        m.limit = m.budget = max(m.budget, m.steps + own)
    outline = None
    if not ((is_near and has_shapes) or function.scope.function or function.name == "__init__"):
        outline = repeats.outline(m, function, bound.values(), is_near)
    wasted, reason = m.precedents.get(outline, (0, "")) if outline else (0, "")
    if wasted < (MAX_WASTED if has_shapes else MAX_WASTED // 4):
        reason = _why_not(m, function, receiver, budget)
    if reason:
        forget(m, function, bound, receiver)
        if receiver is not None and function.name in classes.CONSTRUCTORS:
            receiver.given = True
            # It is not built again: other arguments would give it other sizes.
            receiver.lazy |= {"<built>": True, "<skipped>": True}
        if isinstance(signature.result, hints.TupleHint) and not signature.result.has_shapes:
            return m.unknown(reason)  # such annotations often outlive the tuple
        return Maker(m, dict(types), False, reason).value(signature.result)
    occasion = None if signature.has_shapes else Occasion.of(m, function, bound)
    if occasion and (result := occasion.recall()) is not MISSING:
        forget(m, function, bound, receiver)
        return result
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
            scope.slots[parameter.name] = _default(m, function, parameter)
        elif type(value := bound[parameter.name]) is Unknown and isinstance(
            parameter.hint, TensorHint
        ):
            unknowns.as_tensor(m, value, parameter.hint.library)
        elif type(value) is Poly and type(parameter.hint) is TensorHint and parameter.hint.dims:
            # Its default has made it an int, but the caller's own callers pass tensors.
            maker = Maker(m, scope.types, False, f"{parameter.name} is given a number")
            scope.slots[parameter.name] = maker.value(parameter.hint)
    limit, m.limit = m.limit, m.budget if budget == MAX_STEPS else min(m.limit, m.steps + budget)
    mark, steps = m.mark(), m.steps
    try:
        with m.inside(scope, call.node) as frame:
            result = run(m, frame, node)
    finally:
        m.limit = limit
    if frame.yields is not None:
        changes.forget_since(m, mark, f"{function.name} changes it whenever it is resumed")
    if occasion:
        occasion.keep(result, is_own_check=False)
    if result is MISSING:
        result = m.unknown(f"{function.name} raises")
    elif outline and m.steps > steps + MIN_WASTED and repeats.came_to_nothing(m, mark, result):
        reason = getattr(result, "reason", "") or f"{function.name} gives no shape"
        m.precedents[outline] = wasted + m.steps - steps, reason
    if (
        type(result) is Unknown
        and isinstance(signature.result, TensorHint)
        and not has_failed(result)
    ):
        return Maker(m, {}, False, result.reason).value(signature.result)
    return result


def _default(m: Machine, function: Function, parameter: Parameter) -> Value:
    """A list or a dict is the same one in each call, with whatever earlier ones have put in it."""
    value, own = parameter.default_value(m), (parameter.name, stores.ITEM)
    is_filled = type(value) in (List, Dict) and own in changes.stores_of(function)
    return m.unknown(f"{function.name} changes its default") if is_filled else value


def has_tensors(m: Machine, bound: dict[str, Value]) -> bool:
    """Whether a call has an argument of which some axis is known."""
    for value in bound.values():
        for leaf in leaves(value):
            for item in leaf if isinstance(leaf, tuple) else [unknowns.settled(m, leaf)]:
                if type(item) is Array and not all(map(is_stretch, m.resolve_all(item.dims))):
                    return True
    return False


def _budget(
    m: Machine, function: Function, bound: dict[str, Value], is_near: bool, has_shapes: bool
) -> int:
    """The steps that a call is worth. Most of what gets no tensor is bookkeeping."""
    receiver = next(iter(bound.values()), None)
    is_own = type(receiver) is Instance and receiver.born < m.frame.scope.born
    if type(receiver) is Instance and any(c.name.endswith(".Module") for c in receiver.cls.order):
        inputs = [one for value in [*bound.values()][1:2] for one in leaves(m.narrow(value))]
        has_rank = any(
            type(x) is Array and Run not in map(type, m.resolve_all(x.dims)) for x in inputs
        )
        if has_rank or (function.name == "__init__" and not _is_factory(m.frames[m.base].scope)):
            m.widen_budget()
        if is_near or function.name == "forward" or (function.name == "__init__" and not is_own):
            return MAX_STEPS
    if has_shapes or function.scope.function is not None:  # a wrapper, or a closure
        return MAX_STEPS if is_near else FAR_STEPS
    body = getattr(function.node, "body", None)
    lines = body[-1].end_lineno - body[len(body) > 1].lineno if isinstance(body, list) else 0
    most = MAX_NEAR_LINES if is_near else MAX_FAR_LINES
    is_aside = not is_near and m.limit - m.steps < FEW_STEPS  # one such call within another
    if function.name in classes.CONSTRUCTORS:
        return FAR_STEPS if is_near else FEW_STEPS * (is_own or not is_aside or is_ours(function))
    if lines > (MAX_ASIDE_LINES if is_aside else most):
        return 0
    return FAR_STEPS if is_near else FEW_STEPS


def _is_factory(scope: Scope) -> bool:
    """Whether a function can only build a model, as it calls none of its own variables."""
    function, cache = scope.function, scope.module.cache
    if function is None or function.owner is not None:
        return False
    if ("factory", function.node) not in cache:
        nodes = [*ast.walk(function.node)]
        own = {n.id for n in nodes if type(n) is ast.Name and type(n.ctx) is ast.Store}
        callees = [n.func for n in nodes if type(n) is ast.Call]
        is_used = any(getattr(f, "id", "") in own or type(f) is ast.Call for f in callees)
        returns = isinstance(body := function.node.body, list) and type(body[-1]) is ast.Return
        cache["factory", function.node] = returns and not is_used
    return bool(cache["factory", function.node])


def is_one_line(function: Function) -> bool:
    body = getattr(function.node, "body", None)
    return not isinstance(body, list) or len(body) == 1 + (type(body[0]) is ast.Expr)


def _why_not(m: Machine, function: Function, receiver: Instance | None, budget: int) -> str:
    node = function.node
    if function.scope.module.path.endswith(".pyi"):
        return f"{function.name} is known only by its stub"
    if isinstance(node, FUNCTIONS):
        is_method = function.owner is not None and function.name not in classes.CONSTRUCTORS
        if is_method and is_stub(node):
            return f"{function.name} is left to subclasses"
        if (
            is_method
            and receiver
            and receiver.given
            and receiver.cls is function.owner
            and classes.is_overridden(function)
        ):
            return f"subclasses have their own {function.name}"
        if isinstance(node, ast.AsyncFunctionDef):
            return f"{function.name} is a coroutine"
    if [one.node for frame in m.frames if (one := frame.scope.function)].count(node) > 1:
        return f"{function.name} is recursive"
    if not budget:
        return f"{function.name} is long, and gets no tensor of known shape"
    limit = m.budget if budget == MAX_STEPS else m.limit
    if is_one_line(function) and (budget > FEW_STEPS or not m.in_callee):
        limit = max(limit, 2 * m.ceiling)
    if len(m.frames) - m.base > MAX_CALL_DEPTH or m.steps > limit:
        return f"{function.name} is past the bound on calls that are followed"
    return ""


def run(m: Machine, frame: Frame, node: ast.AST) -> Value:
    """Run a function's body in its frame. The result is `MISSING` if every path raises."""
    exits, scope = frame.returns, frame.scope
    scope.born = next(CLOCK)  # a closure that is returned reads it
    if isinstance(node, FUNCTIONS) and _is_generator(scope, node):
        frame.yields = List((), "iterator")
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
    m.unwind(0)
    if not (exits.outcomes or frame.loops or frame.ending) and len(m.open) == exits.depth:
        raise Return(value)
    m.exit(exits, value, [*frame.ending, *(other for pair in frame.loops for other in pair)])
    raise Dead(left=True)
