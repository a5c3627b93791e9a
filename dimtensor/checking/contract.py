"""The annotations of one function, and its memory of the calls that have passed them."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import call
from typing import Any, Self

from dimtensor.checking.checks import Check, Job, Unchecked, match_all
from dimtensor.checking.hints import compile_hint, self_check
from dimtensor.checking.instances import RECORD, record_of
from dimtensor.checking.scope import Scope
from dimtensor.core.annotations import unpacked
from dimtensor.core.layout import Cache
from dimtensor.core.op import Args, Kwargs
from dimtensor.core.tensor import Tensor
from dimtensor.dims import ShapeError
from dimtensor.shapes.binding import Bindings
from dimtensor.shapes.spec import KindError, show_shape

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
        parameters = list(self.signature.parameters.values())
        self.checks = {p.name: self._compile(p.annotation, scope) for p in parameters}
        self.result = self._compile(self.signature.return_annotation, scope)
        self.idle = all(isinstance(c, Unchecked) for c in (*self.checks.values(), self.result))
        if owner is not None:
            self.checks[parameters[0].name] = self_check(owner)
            if self.signature.return_annotation in (Self, "Self"):
                self.result, self.idle = self_check(owner), False

        def keys(*kinds: Any) -> dict[str, Key]:
            return {p.name: self.checks[p.name].key for p in parameters if p.kind in kinds}

        kind = inspect.Parameter
        first = list(keys(kind.POSITIONAL_ONLY, kind.POSITIONAL_OR_KEYWORD).values())
        rest = list(keys(kind.VAR_POSITIONAL).values())
        self.positional: Iterable[Key] = _Endless(first, rest[0]) if rest else first
        self.named = keys(kind.POSITIONAL_OR_KEYWORD, kind.KEYWORD_ONLY)
        self.other: Key = next(iter(keys(kind.VAR_KEYWORD).values()), type)

    def _compile(self, annotation: Any, scope: Scope) -> Check:
        if annotation is inspect.Parameter.empty:
            return Unchecked()
        try:
            hint = scope.evaluate(annotation)
            return compile_hint(hint) if unpacked(hint) is None else Unchecked()
        except (TypeError, ShapeError) as error:
            raise type(error)(f"{self.name}: in an annotation, {error}") from error

    def enter(self, args: Args, kwargs: Kwargs) -> Passed:
        """Check the arguments."""
        if self.constructs and args:
            self._forget(args[0])
        try:
            key: Any = tuple(map(call, self.positional, args))
            if kwargs:
                named, other = self.named, self.other
                key = (key, dict, *kwargs, *[named.get(n, other)(v) for n, v in kwargs.items()])
            passed = self.seen.get(key)
        except (AttributeError, TypeError):  # a value of the wrong class has no key
            passed = key = None
        if passed is None:
            passed = self._check_arguments(args, kwargs)
            if key is not None:
                self.seen.keep(key, passed)
        if passed.record:
            state = getattr(args[0], "__dict__", {})
            state[RECORD] = state.get(RECORD, ()) + passed.record
        return passed

    def leave(self, passed: Passed, result: Any) -> None:
        """Check the result."""
        try:
            key = self.result.key(result)
            if key in passed.results:
                return
        except (AttributeError, TypeError):
            key = None
        if result is not NotImplemented:
            jobs = [(self.result, result, "the result")]
            _match(self.name, jobs, passed.readings, passed.shapes + _shapes(jobs))
            if key is not None and len(passed.results) < MAX_RESULTS:
                passed.results.add(key)

    def _forget(self, instance: Any) -> None:
        """An instance that is initialised again starts afresh."""
        state = getattr(instance, "__dict__", {})
        if any(owner is self.owner for owner, *_ in state.get(RECORD, ())):
            del state[RECORD]

    def _check_arguments(self, args: Args, kwargs: Kwargs) -> Passed:
        try:
            given = self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        jobs = [job for job in self._jobs(given) if not isinstance(job[0], Unchecked)]
        shapes = _shapes(jobs)
        readings = _match(self.name, jobs, [Bindings()], shapes)
        record: tuple[Any, ...] = ()
        if self.constructs and self.owner and args and not dataclasses.is_dataclass(self.owner):
            first, *others = (record_of(self.owner, reading) for reading in readings)
            record = tuple(fact for fact in first if all(fact in other for other in others))
        return Passed(readings, shapes, record)

    def _jobs(self, given: Kwargs) -> Iterator[Job]:
        for name, parameter in self.signature.parameters.items():
            check = self.checks[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                yield from ((check, v, f"{name}[{i}]") for i, v in enumerate(given.get(name, ())))
            elif parameter.kind is parameter.VAR_KEYWORD:
                yield from ((check, value, word) for word, value in given.get(name, {}).items())
            elif name in given or parameter.default is not None:
                yield check, given.get(name, parameter.default), name


def check_fields(instance: Any) -> None:
    """Check that the annotated attributes of an instance agree."""
    cls = type(instance)
    _match(cls.__name__, [(self_check(cls), instance, "self")], [Bindings()], [])


def _match(name: str, jobs: list[Job], known: list[Bindings], shapes: list[str]) -> list[Bindings]:
    try:
        return match_all(jobs, known)
    except (ShapeError, KindError) as reason:
        parts = (name, ", ".join(shapes), str(reason))
        raise type(reason)(": ".join(filter(None, parts))) from None


def _shapes(jobs: list[Job]) -> list[str]:
    return [f"{name} {show_shape(x.dims)}" for _, x, name in jobs if isinstance(x, Tensor)]
