"""Types the call of a function or a layer from its signature.

mypy cannot compare dims that are equal only by arithmetic. So the dims are solved and checked here,
and mypy gets the signature with its result filled in and no dims left in its parameters.
"""

from __future__ import annotations

from collections.abc import Sequence

from mypy.argmap import map_actuals_to_formals
from mypy.expandtype import expand_type
from mypy.nodes import (
    ARG_STAR,
    CallExpr,
    Context,
    Expression,
    LambdaExpr,
    ListExpr,
    MemberExpr,
    OverloadedFuncDef,
    RefExpr,
    StarExpr,
    TupleExpr,
)
from mypy.plugin import FunctionContext
from mypy.types import (
    CallableType,
    Instance,
    NoneType,
    Overloaded,
    ProperType,
    TupleType,
    Type,
    TypeVarType,
    UnpackType,
    get_proper_type,
)

from dimtensor.mypy_plugin import codes
from dimtensor.mypy_plugin import dimtypes as dims
from dimtensor.mypy_plugin.aliases import DEFAULT
from dimtensor.mypy_plugin.axis_names import generalize, passed_on
from dimtensor.mypy_plugin.branches import is_int, members
from dimtensor.mypy_plugin.dimtypes import as_tensor, is_a
from dimtensor.mypy_plugin.equations import Mismatch
from dimtensor.mypy_plugin.evaluation import report_new_dyn
from dimtensor.mypy_plugin.guards import passes_if_guarded
from dimtensor.mypy_plugin.internals import Checker, note_of
from dimtensor.mypy_plugin.matching import matcher_for
from dimtensor.mypy_plugin.promises import check_promises
from dimtensor.mypy_plugin.shaped import is_shaped, parts, rewrite
from dimtensor.mypy_plugin.sizes import int_value, sizes_in, type_value
from dimtensor.mypy_plugin.variables import kept_apart
from dimtensor.shapes.spec import Run, show, show_shape
from dimtensor.shapes.unknown import UNKNOWN, Extent

Actuals = Sequence[Sequence[Expression]]
"""For each parameter, the expressions that are passed to it."""


class Call:
    """One call of a signature."""

    def __init__(
        self,
        checker: Checker,
        signature: CallableType,
        actuals: Actuals,
        node: Context,
        receiver: ProperType | None = None,
    ) -> None:
        self._checker, self._actuals, self._node, self._receiver = checker, actuals, node, receiver
        self.signature = generalize(signature, receiver)
        self.matcher = matcher_for(self.signature)
        self._lambdas: dict[int, Type] = {}
        self._given: list[Type] = []
        starred = zip(node.args, node.arg_kinds, strict=True) if isinstance(node, CallExpr) else ()
        self._stars = {arg: kind for arg, kind in starred if kind.is_star()}

    def solve(self, *, use_defaults: bool = True) -> None:
        """Match each argument with its parameter, or raise `Mismatch`."""
        wanted = [i for i, typ in enumerate(self.signature.arg_types) if self.matcher.wants(typ)]
        lambdas = [i for i in wanted if any(isinstance(e, LambdaExpr) for e in self._actuals[i])]
        for i in wanted:
            if not self._actuals[i] and use_defaults:
                self._match_default(i)
            elif self._actuals[i] and i not in lambdas:
                self._match_parameter(i)
        self.matcher.finish()
        for i in lambdas:  # their parameters take their types from the other arguments
            self._match_lambda(i)
            self.matcher.finish()

    def _name(self, i: int) -> str:
        return self.signature.arg_names[i] or f"argument {i + 1}"

    def _match_default(self, i: int) -> None:
        wanted, name = self.signature.arg_types[i], f"the default of {self._name(i)}"
        for part in parts(wanted):
            if is_a(part, dims.SIZE) and (default := note_of(part, DEFAULT)) is not None:
                self.matcher.match(part, default, name)
        if any(isinstance(option, NoneType) for option in members(wanted)):
            pairs = zip(self.signature.arg_types[:i], self._actuals, strict=False)
            self.matcher.take_defaults(wanted, [typ for typ, given in pairs if given], name)

    def _match_parameter(self, i: int) -> None:
        wanted, exprs = self.signature.arg_types[i], self._actuals[i]
        if isinstance(wanted, UnpackType):
            items = self._items([StarExpr(e) if e in self._stars else e for e in exprs])
            self.matcher.match(dims.tuple_type([wanted]), items, self._name(i))
            return
        for position, expr in enumerate(exprs):
            given = self._unpacked(expr, i, position) if expr in self._stars else self._type(expr)
            self._given.append(given)
            self.matcher.match(wanted, given, self._name(i))

    def _unpacked(self, star: Expression, i: int, position: int) -> Type:
        """The item of `*star` that goes to parameter `i`."""
        packed = self._checker.infer(star)
        if self._stars[star] is ARG_STAR and isinstance(packed, TupleType):
            earlier = [e for exprs in self._actuals[:i] for e in exprs] + [
                *self._actuals[i][:position]
            ]
            fixed = not any(isinstance(item, UnpackType) for item in packed.items)
            if fixed and (index := earlier.count(star)) < len(packed.items):
                return packed.items[index]
        return dims.dyn()

    def _type(self, expr: Expression) -> Type:
        self._checker.infer(expr)
        return self._precise(expr)

    def _precise(self, expr: Expression) -> Type:
        """The type of an argument, with constants folded and a list's items kept apart."""
        if isinstance(expr, TupleExpr | ListExpr):
            return self._items(expr.items, checked=True)
        typ = self._checker.type_of(expr)
        vague = is_int(typ) and type_value(typ) is UNKNOWN
        value = int_value(self._checker, expr) if vague else UNKNOWN
        return typ if value is UNKNOWN else dims.size_type(value)

    def _items(self, exprs: Sequence[Expression], *, checked: bool = False) -> Type:
        items: list[Type] = []
        for expr in exprs:
            if not isinstance(expr, StarExpr):
                items.append(self._precise(expr) if checked else self._type(expr))
                continue
            self._checker.infer(expr.expr)
            sizes = sizes_in(self._checker, expr.expr)
            if sizes is None or any(isinstance(size, Run) for size in sizes):
                return dims.dyn()
            items += [dims.size_type(size) for size in sizes if not isinstance(size, Run)]
        return dims.tuple_type(items)

    def _match_lambda(self, i: int) -> None:
        wanted = self.signature.arg_types[i]
        shapes = [part for part in parts(wanted) if isinstance(part, CallableType)]
        if not shapes:
            return
        inputs = [self.matcher.solved(typ) for typ in shapes[0].arg_types]
        context = shapes[0].copy_modified(inputs, ret_type=self.matcher.erased(shapes[0].ret_type))
        self._lambdas[i] = context
        given = self._checker.infer(self._actuals[i][0], context)
        if isinstance(given, CallableType):
            self.matcher.match(shapes[0].ret_type, given.ret_type, f"the result of {self._name(i)}")

    def result(self, *, use_defaults: bool = True) -> Type:
        """The call's type, or a `Mismatch`."""
        self.solve(use_defaults=use_defaults)
        for i, wanted in enumerate(self.signature.arg_types):
            left_out = self.signature.arg_kinds[i].is_optional() and not self._actuals[i]
            if use_defaults and left_out and as_tensor(wanted):
                self.matcher.forget(wanted)  # its default has dims that the signature does not tell
        result = self.matcher.result(self.signature.ret_type)
        if self.matcher.variables:
            check_promises(self._checker, result)
        return result

    def for_mypy(self, result: Type) -> CallableType:
        """The signature with this result, and with only what mypy has still to check."""
        formals = [
            self._lambdas.get(i) or self._erased(typ)
            for i, typ in enumerate(self.signature.arg_types)
        ]
        return self._rebuilt(formals, result)

    def _erased(self, typ: Type) -> Type:
        erased = self.matcher.erased(typ)
        if isinstance(erased, UnpackType) and isinstance(
            t := get_proper_type(erased.type), Instance
        ):
            return t.args[0]
        return erased if self.matcher.wants(typ) else typ

    def _rebuilt(self, formals: list[Type], result: Type) -> CallableType:
        # Expanding also reaches what else mentions the variables, such as a type guard.
        rest = [v for v in self.signature.variables if v.id not in self.matcher.variables]
        shell = self.signature.copy_modified([], [], [], variables=rest)
        rebuilt = expand_type(shell, self.matcher.environment()).copy_modified(
            formals, self.signature.arg_kinds, self.signature.arg_names, ret_type=result
        )
        self._checker.recent_types.append(rebuilt)
        return rebuilt

    def unmatched(self) -> CallableType:
        """The signature for an overload that does not fit, so that mypy goes on to the next."""
        formals = [self.matcher.solved(typ) for typ in self.signature.arg_types]
        return self._rebuilt(formals, self.unknown_result())

    def unknown_result(self) -> Type:
        """After an error nothing is known of the result, so that no second error follows."""

        def forget(part: ProperType) -> Type | None:
            if dims.is_plain_tensor(part):
                return dims.tensor_type([Run()], dims.kind_of(part))
            return None

        return rewrite(self.matcher.erased(self.signature.ret_type, keep_kinds=True), forget)

    def report(self, mismatch: Mismatch) -> None:
        self._checker.report(self.explain(mismatch), self._node, codes.SHAPE)

    def explain(self, mismatch: Mismatch) -> str:
        self._name_layer_dim(mismatch)
        return f"{self._subject()}: {mismatch}"

    def _subject(self) -> str:
        method, _, owner = (self.signature.name or "the call").partition(" of ")
        if isinstance(self._receiver, Instance) and owner:
            owner = self._receiver.type.name
        return owner if method == "__call__" else ".".join(filter(None, (owner, method)))

    def _name_layer_dim(self, mismatch: Mismatch) -> None:
        """Name the layer's own dim that is at fault, which mypy has replaced by its value."""
        site, layer = mismatch.site, self._receiver
        if not (site and mismatch.dims and isinstance(layer, Instance) and site.is_shape):
            return
        method = layer.type.get_method((self.signature.name or "").partition(" of ")[0])
        declared = get_proper_type(method.type) if method else None
        if method and isinstance(declared, CallableType) and site.name in declared.arg_names:
            tensor = as_tensor(declared.arg_types[declared.arg_names.index(site.name)])
            if tensor and mismatch.axis is not None and len(tensor.args) == len(site.wanted):
                dim = get_proper_type(tensor.args[mismatch.axis])
                if isinstance(dim, TypeVarType) and dim.id.raw_id > 0:
                    want, have = map(show, mismatch.dims)
                    mismatch.hint = ""
                    mismatch.reason = (
                        f"{dim.name} is {want} in the layer, but {have} in {site.name}"
                    )

    def _given_dims(self) -> list[Extent | Run]:
        tensors = [t for typ in self._given for part in parts(typ) if (t := as_tensor(part))]
        return [dim for tensor in tensors for dim in dims.dims_of(tensor)]

    def is_ambiguous(self) -> bool:
        """Whether the arguments fit only thanks to Dyn, so that another overload may be the one."""
        runs = [dim for dim in self._given_dims() if isinstance(dim, Run)]
        trusted = [site for site in self.matcher.equations.trusted if site.is_shape]
        return bool(trusted) or any(map(dims.is_dynamic, runs))

    def report_dyn(self, result: Type) -> None:
        for site in self.matcher.equations.trusted:
            message = (
                f"{self._subject()}: only run time checks {site.name} {show_shape(site.given)}"
            )
            self._checker.report(message, self._node, codes.DYN)
        if not any(map(dims.is_dynamic, self._given_dims())):
            report_new_dyn(self._checker, self._node, result)


def solve_signature(
    checker: Checker,
    signature: CallableType,
    actuals: Actuals,
    node: Context,
    receiver: ProperType | None,
) -> CallableType:
    """Check a call's dims, and return the signature that is left for mypy."""
    if not is_shaped(signature):
        return passed_on(checker, signature, actuals) if signature.variables else signature
    call = Call(checker, signature, actuals, node, receiver)
    overloaded = _is_overloaded(checker, signature, node, receiver)
    try:
        result = call.result()
    except Mismatch as mismatch:
        if overloaded:
            return call.unmatched()
        again = Call(checker, signature, actuals, node, receiver)
        excused = passes_if_guarded(checker, node.line, lambda: again.result() is not None)
        if not excused and _fails_for_all(checker, node, receiver):
            call.report(mismatch)
        return call.for_mypy(call.unknown_result())
    if overloaded and call.is_ambiguous():
        return call.for_mypy(call.unknown_result())
    if checker.is_enabled(codes.DYN) and not overloaded:
        call.report_dyn(result)
    return call.for_mypy(kept_apart(checker, node, result))


def _fails_for_all(checker: Checker, node: Context, receiver: ProperType | None) -> bool:
    """In a loop over a tuple of layers, each is tried on the input that is meant for one."""
    callee = node.callee if isinstance(node, CallExpr) else None
    owners = [callee, callee.expr] if isinstance(callee, MemberExpr) else [callee]
    for owner in filter(None, owners):
        options = members(checker.type_of(owner))
        if len(options) > 1 and receiver in options:
            failed = checker.memory.setdefault((Mismatch, node), set())
            failed.add(receiver)
            return all(option in failed or isinstance(option, NoneType) for option in options)
    return True


def _is_overloaded(
    checker: Checker, signature: CallableType, node: Context, receiver: ProperType | None
) -> bool:
    if isinstance(node, CallExpr) and isinstance(checker.known_type(node.callee), Overloaded):
        return True
    name = (signature.name or "").partition(" of ")[0]
    symbol = receiver.type.get(name) if isinstance(receiver, Instance) else None
    return symbol is not None and isinstance(symbol.node, OverloadedFuncDef)


def late_signature(checker: Checker, node: Context) -> CallableType | None:
    """The signature of a call for which mypy offers no hook until it has checked it.

    Those are `super().f(x)`, `make()(x)` and a method called on a type variable.
    """
    if not isinstance(node, CallExpr):
        return None
    callee = node.callee
    on_variable = isinstance(callee, MemberExpr) and isinstance(
        checker.known_type(callee.expr), TypeVarType
    )
    signature = checker.infer(callee) if on_variable or not isinstance(callee, RefExpr) else None
    if isinstance(signature, CallableType) and signature.name and not signature.is_type_obj():
        return signature if is_shaped(signature) else None
    return None


def solve_late(checker: Checker, ctx: FunctionContext) -> Type:
    """Solve a call after mypy has. `diagnostics` drops what mypy said about its dims."""
    node = ctx.context
    signature = late_signature(checker, node)
    if signature is None or not isinstance(node, CallExpr):
        return ctx.default_return_type
    solved = solve_signature(checker, signature, actuals_of(signature, node, checker), node, None)
    return ctx.default_return_type if solved.variables else solved.ret_type


def actuals_of(signature: CallableType, call: CallExpr, checker: Checker) -> Actuals:
    """The arguments of a call, by the parameter that each goes to."""
    positions = map_actuals_to_formals(
        call.arg_kinds,
        call.arg_names,
        signature.arg_kinds,
        signature.arg_names,
        lambda i: checker.infer(call.args[i]),
    )
    return [[call.args[i] for i in indices] for indices in positions]
