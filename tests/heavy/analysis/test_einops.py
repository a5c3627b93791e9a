"""einops' table against einops, on tensors of PyTorch and of NumPy."""

import pytest
import torch

from dimtensor.analysis.libraries.einops import LIBRARY
from tests.analysis.oracle import Subject, compare, untested

IMPORTS = """import einops, numpy as np, torch
from einops import einsum, pack, parse_shape, rearrange, reduce, repeat, unpack
from einops.layers.torch import EinMix, Rearrange, Reduce"""
ON_TORCH = Subject(IMPORTS, "torch.Tensor", "torch.as_tensor({})", torch.from_numpy)
ON_NUMPY = Subject(IMPORTS, "np.ndarray", "np.asarray({})")

MOVES = (
    "{'a b c -> c (a b)'|'a ... -> ... a'|'a ... c -> (...) c a'|'a b c -> a 1 b () c'"
    "|'... -> (...)'|'a 1 c -> c a'|'a b -> b a'|'a b c -> a b'|'a b c -> a b c d'|'a b a -> a b'"
    "|'a b c'|'(...) -> ...'|'a b c -> (a b c'|'a b c -> a b c', b=$b|'a b c -> a b c', z=2"
    "|'a 2 c -> c 2 a'}"
)
SPLITS = (
    "{'a (h d) -> h a d', h=$h|'a (h d) -> a d h', d=$d|'a (h d) -> (d a) h', h=$h, d=$d"
    "|'a (h d) -> h a d'|'... (h 1 d) -> (... h) d', h=2}"
)
REDUCTIONS = (
    "{'a b c -> a'|'a ... -> a'|'... c -> ...'|'a b c -> (c a) 1'|'a (b 2) c -> a b'|'... ->'"
    "|'a 2 2 -> a'|'a b c -> a b d'|'a b c -> a 3'|'a b c -> () b'}"
)
REDUCTION = "{'sum'|'mean'|'max'|'min'|'prod'|'any'|'all'}"
MERGED = "<f: a h d>.reshape($a, -1)"

FUNCTIONS = [
    f"rearrange(<fib: a b c>, {MOVES})",
    f"rearrange({MERGED}, {SPLITS})",
    "rearrange({[<f: a b>, <f: a b>]|[<f: a b>] * $c}, 'n a b -> a (n b)')",
    "repeat(<fb: a b>, {'a b -> a r b', r=$r|'a b -> (a 2) (3 b)'|'... -> r ...', r=$r|'a b -> a'"
    "|'a b -> a b r'|'a b -> (r a) b 1', r=$r|'a b -> a b ...'|'a 1 -> a 4'|'a b -> a b 2 2'})",
    f"repeat({MERGED}, 'a (h d) -> a (h r d)', h=$h, r=$r)",
    f"reduce(<fib: a b c>, {REDUCTIONS}, {REDUCTION})",
    f"reduce({MERGED}, 'a (h d) -> a h', {{'max'|lambda x, axes: x.sum(axes)}}, d=$d)",
    "einsum(<f: a b>, <f: b c>, {'row k, k col -> row col'|'... k, k c -> ... c'|'a b, b c ->'"
    "|'... k, k c -> c'|'a b, b c'|'a b, c b -> a c'|'a b, b c -> a z'|'(a b), b c -> a'"
    "|'ab, b c -> c'"
    "|'a b -> a'|'a\\nb, b c -> c'|'a_1 b, b c -> c a_1'})",
    "einsum(<fi: a a>, {'i i -> i'|'i i ->'|'i j -> j i'})",
    "pack([<f: a b>, <f: a *s b>{|, <f: a c b>}], {'a * b'|'a *'|'* b'|'*'|'a b'|'a a *'})",
    "y, shapes = pack([<f: a b>, <f: a *s b>], 'a * b'); unpack(y{|[:1]"
    "|[..., :1]}, shapes, 'a * b')",
    "unpack(<f: a {5|6}>, {[[], [2, 2]]|[[-1], [2]]|[(2,), (-1, 2)]|[[3], [3]]"
    "|[[-1], [-1]]}, 'a *')",
    "parse_shape(<f: a b c>, {'a _ c'|'_ _ c'|'... c'|'a c'|'a 1 c'|'a 2 c'})['c']",
    "rearrange(<f: a b>.reshape(-1), '(a b) -> b a', **parse_shape(<f: a b>, 'a _'))",
    "einops.{einops.rearrange(<f: a>, 'a -> a 1')|einops.repeat(<f: a>, 'a -> a 2')"
    "|einops.reduce(<f: a>, 'a ->', 'sum')|einops.einsum(<f: a>, 'a -> a')"
    "|einops.parse_shape(<f: a>, 'a')['a']|packing.pack([<f: a>], '*')"
    "|packing.unpack(<f: a>, [[-1]], '*')}",
]
LAYERS = [
    f"Rearrange({MOVES})(<f: a b c>)",
    f"Rearrange({SPLITS})({MERGED})",
    f"Reduce({REDUCTIONS}, {REDUCTION})(<f: a b c>)",
    f"torch.nn.Sequential(Reduce('a (h d) -> a h', 'sum', d=$d), Rearrange('a h -> h a'))"
    f"({MERGED})",
    "EinMix({'a b c -> a b d', 'c d', 'd', c=$c, d=$d"
    "|'a b c -> a d c', weight_shape='b d', b=$b, d=$d"
    "|'... c -> ... (d e)', 'c d e', c=$c, d=$d, e=2|'a b c -> a b c', 'c', c=$c"
    "|'a b c -> a d', 'c d', d=2"
    "|'a b c -> a d', 'c d', c=$c, d=$d})(<f: a b c>)",
    f"EinMix('a (h d) -> a (h e)', 'h d e', h=$h, d=$d, e=$e)({MERGED})",
    "EinMix('a b -> a c', 'b c', b=$b, c=$c).weight",
]


@pytest.fixture(scope="module")
def outcomes():
    return [compare(ON_TORCH, FUNCTIONS + LAYERS, 24), compare(ON_NUMPY, FUNCTIONS, 12)]


def test_the_table_agrees_with_einops(outcomes):
    assert [fault for outcome in outcomes for fault in outcome.faults] == []


def test_most_calls_that_raise_are_reported(outcomes):
    assert outcomes[0].caught > 4 * len(outcomes[0].missed), outcomes[0].missed


def test_every_entry_has_a_row(outcomes):
    assert untested(LIBRARY, outcomes[0].entries) == []
