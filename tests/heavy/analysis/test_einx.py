"""einx's table against einx."""

import torch

from dimtensor.analysis.libraries.einx import LIBRARY
from tests.analysis.oracle import Subject, compare, untested

EINX = Subject("import einx, torch", "torch.Tensor", "torch.as_tensor({})", torch.from_numpy)
ROWS = [
    "einx.{add|subtract|multiply|divide|true_divide|floor_divide|maximum|minimum|equal|not_equal"
    "|less|less_equal|greater|greater_equal}('a b, a c -> a b c', <f: a b>, <f: a c>)",
    "einx.{logical_and|logical_or}('a i, a j -> a i j', <b: a b>, <b: a c>)",
    "einx.add({'a b c, a'|'a b c, c -> c (a b)'|'a ..., a -> ... a'|'... c, a -> ... c 1 a'"
    "|'a b c, a -> a b'|'a b, a'|'a b c, b'|'a b c, a -> a b c d'|'a b... c, a'"
    "|'a b 1, a -> a b'|'a b c, 1 -> a b c'}, <f: a b c>, <f: a>)",
    "einx.add('a b, a -> a b d', <f: a b>, <f: a>, d=$d)",
    "einx.multiply({'... i, ... j -> ... i j'|'... i, ... -> ... i'}, <f: *s a>, <f: *s b>)",
    "einx.get_at({'a [m] c, a p -> a p c'|'... [m] c, ... p -> ... p c'}, <f: a b c>, 0*<i: a d>)",
    "einx.where({'a, a b, -> a b'|'a, a b, '|'b, a b, -> a b'}, <b: a>, <f: a b>, 0.0)",
]


def test_the_table_agrees_with_einx():
    outcome = compare(EINX, ROWS, 16)
    assert outcome.faults == []
    assert outcome.caught > len(outcome.missed), outcome.missed
    assert untested(LIBRARY, outcome.entries) == []
