"""The dims of an instance of a generic class: a layer, a config, a named tuple of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVarTuple, get_args, get_origin

from dimtensor.checking.call import CALL, calling
from dimtensor.checking.checks import Check, match_all
from dimtensor.core.annotations import pattern_of
from dimtensor.shapes.binding import Bindings, Pattern

RECORD = "_checked_dims"
"""The attribute in which a checked `__init__` leaves what it learned, so that copies keep it.

It is a tuple of `(class, place of the type parameter, dims, the dims' types)`: plain data that
pickles, and that tells `Batch(4)` from `4` as a cache key.
"""

Fields = Sequence[tuple[type, str, Check]]
"""A class's annotated attributes, each with the class whose type parameters it uses."""


def parameters(cls: type) -> tuple[Any, ...]:
    """The type parameters of a class."""
    found = vars(cls).get("__parameters__", ())
    return found if isinstance(found, tuple) else ()


def own_arguments(cls: type) -> tuple[Any, ...]:
    """The type parameters of a class, as the arguments that `self` has."""
    return tuple(next(iter(p)) if isinstance(p, TypeVarTuple) else p for p in parameters(cls))


def patterns(cls: type, args: tuple[Any, ...]) -> list[tuple[Pattern, Pattern]]:
    """Each parameter of `cls[args]` that is given dims, as a pattern, beside those dims."""
    if not args:
        return []
    groups: list[tuple[Any, ...]] = [(arg,) for arg in args]
    for at, parameter in enumerate(parameters(cls)):
        if isinstance(parameter, TypeVarTuple):
            end = len(args) - (len(parameters(cls)) - at - 1)
            groups[at:end] = [args[at:end]]
    pairs: list[tuple[Pattern, Pattern]] = []
    for own, group in zip(own_arguments(cls), groups, strict=False):
        try:
            pairs.append((pattern_of((own,)), pattern_of(group)))
        except TypeError:  # an argument that is a type of some other kind, as in Box[str]
            continue
    return pairs


def record_of(owner: type, bindings: Bindings) -> tuple[Any, ...]:
    """What `bindings` tell of the type parameters of `owner`, as it is kept in `RECORD`."""
    values = (bindings.evaluate(own) for own in _own_patterns(owner))
    return tuple(
        (owner, place, dims, tuple(map(type, dims)))
        for place, dims in enumerate(values)
        if dims is not None
    )


def _own_patterns(cls: type) -> list[Pattern]:
    return [own for own, _ in patterns(cls, own_arguments(cls))]


class InstanceCheck(Check):
    """`Config[D, H]`, or the `self` of a generic class.

    An instance's dims are those that its checked `__init__` recorded, or else those of its
    annotated attributes, and they are carried through the arguments of its base classes. For one
    that is `new`, the two must agree; later an attribute may grow, as a cache does.
    """

    def __init__(
        self,
        cls: type,
        args: tuple[Any, ...],
        fields: Callable[[type], Fields],
        *,
        new: bool = False,
    ) -> None:
        self.accepts, self.patterns, self.fields, self.new = cls, patterns(cls, args), fields, new

    def key(self, value: Any, /) -> object:
        state = getattr(value, "__dict__", {})
        cls = state.get("__orig_class__") or type(value)
        if record := state.get(RECORD):
            return cls, record
        found = [(check, getattr(value, name, None)) for _, name, check in self.fields(type(value))]
        return cls, *[None if item is None else check.key(item) for check, item in found]

    def match(self, value: Any, bindings: Bindings, where: str) -> list[Bindings]:
        known = self._learn(value, where)[self.accepts]
        for own, given in self.patterns:
            _carry(known, own, bindings, given, where)
        return [bindings]

    def _learn(self, value: Any, where: str) -> dict[type, Bindings]:
        """What is known of the type parameters of each of the value's classes."""
        known = {cls: Bindings() for cls in (*type(value).__mro__, self.accepts)}
        state = getattr(value, "__dict__", {})
        for own, given in patterns(type(value), get_args(state.get("__orig_class__"))):
            _carry(Bindings(), given, known[type(value)], own, where)  # as in Layer[Const[8]]()
        if record := state.get(RECORD):
            for owner, place, dims, _ in record:
                if owner in known:
                    known[owner].match_sizes(_own_patterns(owner)[place], dims, where)
        if self.new or not record:
            self._read_fields(value, known, where)
        links = [
            (known[base], own, known[cls], given)
            for cls in known
            for alias in vars(cls).get("__orig_bases__", ())
            if (base := get_origin(alias)) in known
            for own, given in patterns(base, get_args(alias))
        ]
        for base, own, derived, given in reversed(links):
            _carry(base, own, derived, given, where)
        for base, own, derived, given in links:
            _carry(derived, given, base, own, where)
        return known

    def _read_fields(self, value: Any, known: dict[type, Bindings], where: str) -> None:
        fields = self.fields(type(value))
        present = [field for field in fields if getattr(value, field[1], None) is not None]
        outer = CALL.get()
        with calling(_Attributes(value)) as call:
            try:
                for owner, name, check in present:
                    job = check, getattr(value, name), f"{where}.{name}"
                    readings = match_all([job], [known[owner]])
                    known[owner] = readings[0] if len(readings) == 1 else known[owner]
            finally:
                outer.fleeting |= call.fleeting or bool(call.read)
        if len(present) == len(fields):
            known[type(value)].require_settled()


class _Attributes(dict[str, Any]):
    """What braces may name in the annotation of an attribute: `self`, or another attribute."""

    def __init__(self, instance: Any) -> None:
        super().__init__(self=instance)

    def __missing__(self, name: str) -> Any:
        try:
            return getattr(self["self"], name)
        except AttributeError:
            raise KeyError(name) from None


def _carry(source: Bindings, of: Pattern, target: Bindings, to: Pattern, where: str) -> None:
    if (dims := source.evaluate(of)) is not None:
        target.match_sizes(to, dims, where)
