"""The annotations of one function, and its memory of the calls that have passed them."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import call
from typing import Any, Self

from dimtensor.checking.call import Call, calling, number
from dimtensor.checking.checks import Check, Job, Unchecked, match_all
from dimtensor.checking.hints import compile_hint, has_fields, self_check
from dimtensor.checking.instances import RECORD, record_of
from dimtensor.checking.scope import Scope
from dimtensor.checking.streams import watched
from dimtensor.core.annotations import unpacked
from dimtensor.core.layout import Cache
from dimtensor.core.op import Args, Kwargs
from dimtensor.core.tensor import Tensor
from dimtensor.dims import ShapeError
from dimtensor.shapes.binding import Bindings
from dimtensor.shapes.spec import show_shape

MAX_RESULTS = 16
"""How many shapes of result are remembered for one combination of arguments."""

Key = Callable[[Any], object]


class _Calls(Cache[object, "Passed"]):
    LIMIT = 1024


@dataclass(slots=True)
class Passed:
    """Arguments that fit: what they bind, and the keys of the results that have fitted since."""

    readings: list[Bindings]
    shapes: list[str]
    record: tuple[Any, ...]
    results: set[object] = field(default_factory=set)


@dataclass(frozen=True)
class _Endless:
    """The keys of the positional parameters of a function that has `*args`."""

    first: list[Key]
    rest: Key

    def __iter__(self) -> Iterator[Key]:
        return itertools.chain(self.first, itertools.repeat(self.rest))


class Contract:
    """What a function's annotations ask of a call. `owner` is its class, if it takes a `self`."""

    def __init__(self, function: Any, scope: Scope, owner: type | None) -> None:
        self.name = function.__qualname__.rpartition("<locals>.")[2]
        self.signature = inspect.signature(function)
        self.owner = owner
        self.constructs = owner is not None and function.__name__ == "__init__"
        self.seen = _Calls()
        # The expressions in braces that have been met in the arguments, and in the result.
        self.read_before: tuple[str, ...] = ()
        self.read_after: tuple[str, ...] = ()
        parameters = list(self.signature.parameters.values())
        self.packed: set[str] = set()  # `*args` or `**kwargs` that are annotated as a whole
        self.checks = {p.name: self._compile(p.name, p.annotation, scope) for p in parameters}
        self.result = self._compile("return", self.signature.return_annotation, scope)
        single = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self.streams = {name: item for name in single if (item := self.checks[name].drawn)}
        self.idle = all(isinstance(c, Unchecked) for c in (*self.checks.values(), self.result))
        self.finishes = False  # whether it is an `__init__` that sets attributes with shapes
        if owner is not None:
            self.checks[parameters[0].name] = self_check(owner)
            self.finishes = self.constructs and has_fields(owner)
            self.idle &= not self.finishes
            if self.signature.return_annotation in (Self, "Self"):
                self.result, self.idle = self_check(owner), False

        def keys(*kinds: Any) -> dict[str, Key]:
            return {p.name: self.checks[p.name].key for p in parameters if p.kind in kinds}

        kind = inspect.Parameter
        first = list(keys(kind.POSITIONAL_ONLY, kind.POSITIONAL_OR_KEYWORD).values())
        rest = list(keys(kind.VAR_POSITIONAL).values())
        self.positional: Iterable[Key] = _Endless(first, rest[0]) if rest else first
        self.named = keys(kind.POSITIONAL_OR_KEYWORD, kind.KEYWORD_ONLY)
        self.places = list(keys(kind.POSITIONAL_ONLY, kind.POSITIONAL_OR_KEYWORD))
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.variadic = len(single) < len(parameters)
        self.other: Key = next(iter(keys(kind.VAR_KEYWORD).values()), type)

    def _compile(self, name: str, annotation: Any, scope: Scope) -> Check:
        if annotation is inspect.Parameter.empty:
            return Unchecked()
        try:
            hint = scope.evaluate(annotation)
            starred = unpacked(hint)
            check = compile_hint(hint if starred is None else starred, scope)
        except (TypeError, ShapeError) as error:
            raise type(error)(f"{self.name}: in an annotation, {error}") from error
        if isinstance(check, Unchecked):
            return Unchecked()
        if starred is not None:
            self.packed.add(name)
        return check

    def enter(self, args: Args, kwargs: Kwargs) -> Passed:
        """Check the arguments."""
        if self.constructs and args:
            self._forget(args[0])
        read = self.read_before
        try:
            key: Any = tuple(map(call, self.positional, args))
            if kwargs:
                named, other = self.named, self.other
                key = (key, dict, *kwargs, *[named.get(n, other)(v) for n, v in kwargs.items()])
            if read:
                key = key, self._numbers(read, args, kwargs)
            passed = self.seen.get(key)
        except (AttributeError, TypeError):  # a value of the wrong class has no key
            passed = key = None
        if passed is None:
            passed, context = self._check_arguments(args, kwargs)
            self.read_before = tuple(sorted(context.read.union(read)))
            if key is not None and _lasts(context, read) and not self.packed:
                self.seen.keep(key, passed)
        if passed.record:
            state = getattr(args[0], "__dict__", {})
            state[RECORD] = state.get(RECORD, ()) + passed.record
        return passed

    def leave(self, passed: Passed, result: Any, args: Args, kwargs: Kwargs) -> Any:
        """Check the result, and return it. An iterator's items are checked as they come."""
        if self.finishes and type(args[0]) is self.owner:  # a subclass has yet to finish
            check_fields(args[0])
        read = self.read_after
        try:
            key = self.result.key(result)
            if read:
                key = key, self._numbers(read, args, kwargs)
            if key in passed.results:
                return result
        except (AttributeError, TypeError):
            key = None
        if result is NotImplemented:
            return result
        context = self._check((self.result, result, "the result"), passed, args, kwargs)
        self.read_after = tuple(sorted(context.read.union(read)))
        if item := self.result.drawn:
            check = self._item_check(item, "the result", passed, args, kwargs)
            return watched(result, check, borrowed=False)
        if key is not None and _lasts(context, read) and len(passed.results) < MAX_RESULTS:
            passed.results.add(key)
        return result

    def watch(self, passed: Passed, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """The arguments, with a check on the items of each that is an iterator."""
        bound = self.signature.bind(*args, **kwargs)
        for name in self.streams.keys() & bound.arguments.keys():
            check = self._item_check(self.streams[name], name, passed, args, kwargs)
            bound.arguments[name] = watched(bound.arguments[name], check, borrowed=True)
        return bound.args, bound.kwargs

    def _item_check(self, check: Check, source: str, *call: Any) -> Callable[[Any], Any]:
        """Each item is held to the arguments, not to the others: a last batch may be smaller."""
        fitted: set[object] = set()

        def fit(item: Any) -> Any:
            try:
                key = check.key(item)
                if key in fitted:
                    return item
            except (AttributeError, TypeError):
                key = None
            context = self._check((check, item, f"an item of {source}"), *call)
            if _lasts(context, ()) and key is not None and len(fitted) < MAX_RESULTS:
                fitted.add(key)
            return item

        return fit

    def _check(self, job: Job, passed: Passed, args: Args, kwargs: Kwargs) -> Call:
        """Hold a value to what the arguments have bound."""
        with calling(self._names(args, kwargs)) as context:
            _match(self.name, [job], passed.readings, passed.shapes + _shapes([job]), last=True)
        return context

    def _names(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        """The value of each parameter."""
        if not self.variadic:
            return {**self.defaults, **dict(zip(self.places, args, strict=False)), **kwargs}
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    def _numbers(self, read: tuple[str, ...], args: Args, kwargs: Kwargs) -> object:
        names = self._names(args, kwargs)
        return read, *[number(source, names) for source in read]

    def _forget(self, instance: Any) -> None:
        """An instance that is initialised again starts afresh."""
        state = getattr(instance, "__dict__", {})
        if any(owner is self.owner for owner, *_ in state.get(RECORD, ())):
            del state[RECORD]

    def _check_arguments(self, args: Args, kwargs: Kwargs) -> tuple[Passed, Call]:
        try:
            given = self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        jobs = [job for job in self._jobs(given) if not isinstance(job[0], Unchecked)]
        shapes = _shapes(jobs)
        with calling(self._names(args, kwargs)) as context:
            readings = _match(self.name, jobs, [Bindings()], shapes)
        record: tuple[Any, ...] = ()
        if self.constructs and self.owner and args and not dataclasses.is_dataclass(self.owner):
            first, *others = (record_of(self.owner, reading) for reading in readings)
            record = tuple(fact for fact in first if all(fact in other for other in others))
        return Passed(readings, shapes, record), context

    def _jobs(self, given: Kwargs) -> Iterator[Job]:
        for name, parameter in self.signature.parameters.items():
            check = self.checks[name]
            if name in self.packed:
                yield (
                    check,
                    given.get(name, {} if parameter.kind is parameter.VAR_KEYWORD else ()),
                    name,
                )
            elif parameter.kind is parameter.VAR_POSITIONAL:
                yield from ((check, v, f"{name}[{i}]") for i, v in enumerate(given.get(name, ())))
            elif parameter.kind is parameter.VAR_KEYWORD:
                yield from ((check, value, word) for word, value in given.get(name, {}).items())
            elif name in given or parameter.default is not None:
                yield check, given.get(name, parameter.default), name


def check_fields(instance: Any) -> None:
    """Check that the annotated attributes of an instance agree."""
    cls = type(instance)
    with calling({}):
        _match(cls.__name__, [(self_check(cls, new=True), instance, "self")], [Bindings()], [])


def _match(
    name: str, jobs: list[Job], known: list[Bindings], shapes: list[str], *, last: bool = False
) -> list[Bindings]:
    try:
        readings = match_all(jobs, known)
        if last and all(reading.formulas for reading in readings):
            readings[0].require_settled()
        return readings
    except (ShapeError, TypeError) as reason:
        parts = (name, ", ".join(shapes), str(reason))
        raise type(reason)(": ".join(filter(None, parts))) from None


def _lasts(context: Call, read: tuple[str, ...]) -> bool:
    """Whether a verdict holds for every call with the same key, which has the values of `read`."""
    return not context.fleeting and context.read.issubset(read)


def _shapes(jobs: list[Job]) -> list[str]:
    return [f"{name} {show_shape(x.dims)}" for _, x, name in jobs if isinstance(x, Tensor)]
