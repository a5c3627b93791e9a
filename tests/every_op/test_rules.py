"""Every rule against real results: run as mypy runs it, and with a name on one axis."""

import itertools
import re

import numpy as np
import pytest

import dimtensor as dt
from dimtensor.core.arguments import describe
from dimtensor.shapes.algebra import Symbol, substitute, symbol
from dimtensor.shapes.spec import Kind, Run, Spec
from dimtensor.shapes.unknown import UNKNOWN
from tests.shapes.evaluating import evaluate
from tests.table import all_rows

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("row", all_rows(), ids=lambda row: row.name),
]


def blurred(value, tensor=lambda spec: spec, integer=lambda n: n):
    """An argument as a rule sees it, with each tensor's spec and each int mapped."""
    if isinstance(value, Spec):
        return tensor(Spec(map(int, value.dims), value.kind))
    if isinstance(value, slice):
        return slice(*blurred((value.start, value.stop, value.step), tensor, integer))
    if isinstance(value, tuple | list):
        return type(value)(blurred(item, tensor, integer) for item in value)
    return integer(value) if type(value) is int else value


def verdict_of(row, call, **maps):
    kwargs = {name: blurred(describe(value), **maps) for name, value in call.kwargs.items()}
    return evaluate(row.function, blurred(describe(call.args), **maps), kwargs)


def each_dim(change):
    return lambda spec: Spec(map(change, spec.dims), spec.kind)


def by_symbol(size):
    """A TypeVar for each size. 1 stays, as a TypeVar does not stretch."""
    return symbol(f"N{size}") if size > 1 else size


SIZES = {Symbol(f"N{size}"): size for size in range(2, 200)}


def aligned(pattern, items):
    """Pairs of a pattern's entries and the items that they stand for."""
    runs = [i for i, entry in enumerate(pattern) if isinstance(entry, Run)]
    if runs:
        count = len(items) - len(pattern) + 1
        pattern = [*pattern[: runs[0]], *[pattern[runs[0]].item] * count, *pattern[runs[0] + 1 :]]
    return zip(pattern, items, strict=True) if len(pattern) == len(items) else None


def fits(claim, result):
    """Whether all that a rule's answer says is true of the real result."""
    if claim is None:
        return True
    if not isinstance(claim, Spec):
        pairs = aligned(claim, result)
        return pairs is not None and all(fits(*pair) for pair in pairs)
    kinds = {claim.kind, result._spec.kind}
    pairs = aligned(claim.dims, result.shape)
    return (
        (len(kinds) == 1 or claim.kind is Kind.ANY or min(kinds) is Kind.FLOAT)
        and pairs is not None
        and all(substitute(dim, SIZES) in (UNKNOWN, size) for dim, size in pairs)
    )


def test_rule_is_never_wrong_for_what_it_does_not_know(row):
    rng = np.random.default_rng(0)

    def sometimes(value):
        return UNKNOWN if rng.random() < 0.5 else value

    views = {
        "all known": {},
        "Dyn dims": {"tensor": each_dim(lambda _: UNKNOWN)},
        "unknown ints": {"integer": lambda _: UNKNOWN},
        "some of each": {"tensor": each_dim(sometimes), "integer": sometimes},
        "any dtype": {"tensor": lambda spec: Spec(spec.dims, Kind.ANY)},
    }
    any_rank = {"tensor": lambda s: Spec([Run()], s.kind) if rng.random() < 0.5 else s}
    for index, call in enumerate(row.calls(10)):
        result = call.tensors()(row.function)
        for view, maps in {**views, **({"any rank": any_rank} if index < 2 else {})}.items():
            verdict = verdict_of(row, call, **maps)
            if view == "any dtype" and re.search("be (an Int|a Bool)Tensor", str(verdict.error)):
                continue  # as it should be
            assert verdict.error is None, f"a false error with {view}: {call}"
            assert fits(verdict.result, result), f"{verdict.result} with {view}: {call}"
            if not maps and isinstance(result, dt.Tensor | tuple):
                assert verdict.result is not None, f"no answer with {view}: {call}"


ASSUMES_ROOM = {"diff", "getitem", "split", "array_split", "hsplit", "vsplit"}
"""Ops that slice, whose static shape assumes that a `Size` as a bound lies within the axis."""


def test_rule_is_right_for_generic_dims(row):
    """An error is allowed here: a call may be valid only for the sizes that it happens to have."""
    for call in row.calls(10):
        result = call.tensors()(row.function)
        for integer in [int] if row.name in ASSUMES_ROOM else [int, by_symbol]:
            verdict = verdict_of(row, call, tensor=each_dim(by_symbol), integer=integer)
            assert fits(verdict.result, result), f"{verdict}: {call}"


class Marked(dt.Dim): ...


GROWN = 11


def arrays_of(call):
    found = []
    call.map(found.append)
    return found


def per_array(call, convert):
    positions = itertools.count()
    return call.map(lambda array: convert(next(positions), array))


def outputs(result):
    return result if isinstance(result, tuple | list) else [result]


def shapes_if_grown(row, call, place, twins):
    """The result's shapes once an axis has grown, along with as few others as it takes."""
    subsets = (itertools.combinations(twins, count) for count in range(len(twins) + 1))
    for others in itertools.islice(itertools.chain.from_iterable(subsets), 64):

        def grow(index, array, places=(place, *others)):
            for axis in (axis for i, axis in places if i == index):
                array = np.take(array, range(GROWN), axis, mode="wrap")
            return array

        try:
            return [y.shape for y in outputs(per_array(call, grow).tensors()(row.function))]
        except (ValueError, IndexError):
            continue
    return None


def test_a_name_survives_only_on_an_axis_that_follows_it(row):
    for call in row.calls(15):
        sizes = {(i, k): n for i, x in enumerate(arrays_of(call)) for k, n in enumerate(x.shape)}
        given = set()
        blurred(describe((*call.args, *call.kwargs.values())), integer=given.add)
        for place, size in sizes.items():
            if not size or size in given:  # a size that the call spells out could not grow
                continue

            def mark(index, array, place=place):
                dims = [
                    (Marked if (index, k) == place else dt.dyn)(n)
                    for k, n in enumerate(array.shape)
                ]
                return dt.array(array).realize(tuple(dims))

            try:
                results = outputs(per_array(call, mark)(row.function))
            except dt.ShapeError:
                assert size == 1, "only a name that would have to stretch may be refused"
                continue
            named = [
                (i, axis)
                for i, y in enumerate(results)
                for axis, dim in enumerate(getattr(y, "dims", ()))
                if type(dim) is Marked
            ]
            twins = [other for other, n in sizes.items() if n == size and other != place]
            if named and (grown := shapes_if_grown(row, call, place, twins)):
                assert all(grown[i][axis] == GROWN for i, axis in named), f"axis {place} of {call}"
