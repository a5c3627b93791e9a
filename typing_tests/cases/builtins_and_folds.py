"""Python's own functions and statements, on tensors and on sizes."""

import collections
import functools
import itertools
import operator
from typing import assert_type

import dimtensor as dt
from dimtensor import Const, Dyn, Tensor, nn

from typing_tests.cases.names import B, D, S


def folds(rows: list[Tensor[B, D]], start: Tensor[B, S], layers: list[nn.Linear[S, S]]) -> None:
    joined = functools.reduce(lambda a, b: dt.concat([a, b], axis=1), rows)
    assert_type(joined, Tensor[B, Dyn])
    joined = functools.reduce(lambda a, b: dt.concat([a, b], axis=1), rows, start)
    assert_type(joined, Tensor[B, Dyn])
    assert_type(functools.reduce(lambda x, layer: layer(x), layers, start), Tensor[B, S])
    assert_type(functools.reduce(dt.maximum, rows), Tensor[B, D])
    assert_type(functools.reduce(dt.kron, rows), Tensor[Dyn, Dyn])
    assert_type(functools.reduce(operator.add, rows, dt.zeros(())), Tensor)
    functools.reduce(lambda a, b: a @ b, rows)  # E: shape: the inner dims differ
    for prefix in itertools.accumulate(rows, lambda a, b: dt.concat([a, b])):
        assert_type(prefix, Tensor[Dyn, D])
    assert_type(functools.reduce(lambda a, b: a + b, ["a", "b"]), str)


def mean(losses: list[Tensor[B]]) -> Tensor[B]:
    return sum(losses) / len(losses)


def sizes_add_up(rows: list[Tensor[B, B]]) -> None:
    count = sum(len(row) for row in rows)
    assert_type(count, int)
    area = functools.reduce(lambda a, b: a * b, rows[0].shape)
    assert_type(area, int)
    ends = list(itertools.accumulate(rows[0].shape))
    assert_type(ends, list[int])


def numbers(x: Tensor[B], one: Tensor[Const[1]], unknown: Tensor[Dyn], some: Tensor[B] | float) -> None:
    float(x)  # E: shape: (B,): needs exactly one element
    int(x.argsort())  # E: shape: needs exactly one element
    x.item()  # E: shape: needs exactly one element
    print(float(x.sum()), one.item(), unknown.item(), float(some), int("1", 2))
    if len(x) == 1:
        x.item()


def unpacking(boxes: Tensor[B, Const[4]], corners: Tensor[Const[2], Const[3]]) -> None:
    _, _, _ = boxes.T  # E: shape: axis 0 has 4 items, but there are 3 names
    _, _, _, *_rest = corners  # E: shape: axis 0 has 2 items, but there are 4 names
    _, _, _, _ = boxes.T
    _, *_rest = boxes.T
    (_, _, _), (_, _, _) = corners
    _, _ = boxes
    for _x, _y in boxes:  # E: shape: axis 0 has 4 items, but there are 2 names
        pass
    for _x, _y, _z in corners:
        pass


def grown_from_none(rows: list[Tensor[B, D]]) -> Tensor[Dyn, D] | None:
    table = None
    for row in rows:
        print(table is not None and table + 1)
        table = row if table is None else dt.concat([table, row])
    return table


def grown_from_a_scalar(rows: list[Tensor[B, D]]) -> Tensor[B, D]:
    total = dt.zeros(())
    for row in rows:
        total = total + row
    return total


def wrong_after_a_pass(x: Tensor[B, D], rows: list[Tensor[B, D]]) -> Tensor[B, D]:
    for row in rows:
        x = row.T
    return x  # E: shape: differ, B and D


def queue(x: Tensor[B, D]) -> None:
    recent = collections.deque([x])
    recent.append(x[1:])
    assert_type(recent[0], Tensor[Dyn, D])


def ranks_of_dyn(x: Tensor[Dyn, Dyn], unknown: Tensor, flag: bool) -> Tensor[B]:
    _vector: Tensor[Dyn] = x  # E: shape: the ranks differ, 1 and 2
    if flag:
        return x * 2  # E: shape: the ranks differ, 1 and 2
    return x[0] if flag else unknown
