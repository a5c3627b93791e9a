"""Runs statements under one assignment of sizes."""

import functools
import warnings
from dataclasses import dataclass

import numpy as np

import dimtensor as dt

PRELUDE = """\
from typing import Final, Generic, TypeVar, TypeVarTuple, reveal_type

import numpy as np

import dimtensor as dt
from dimtensor import Add, BoolTensor, Const, Dim, Div, Dyn, FloorDiv, IntTensor, Mul, Size, Sub
from dimtensor import Tensor, nn

B = TypeVar("B")
S = TypeVar("S")
D = TypeVar("D")
H = TypeVar("H")
Bs = TypeVarTuple("Bs")
FOUR: Final = 4

class Batch(Dim): ...
class Seq(Dim): ...
class Other(Dim): ...
"""

# Each dim that a signature may spell, and its size.
DIMS = {
    **{name: name for name in ("B", "S", "D", "H")},
    **{f"Const[{size}]": str(size) for size in (1, 2, 3, 4, 6, 8)},
    "Batch": "Batch",
    "Seq": "Seq",
    "Add[S, Const[1]]": "S + 1",
    "Add[B, S]": "B + S",
    "Sub[S, Const[1]]": "S - 1",
    "Mul[Const[2], B]": "2 * B",
    "Mul[H, S]": "H * S",
    "Div[D, H]": "D // H",
    "FloorDiv[S, Const[2]]": "S // 2",
}
DTYPES = {"Tensor": "float32", "IntTensor": "int64", "BoolTensor": "bool"}
FLAGS = 8
MAX_ELEMENTS = 200_000


@dataclass(frozen=True)
class Parameter:
    """`cls` is a tensor class or `Size`. Each dim is a spelling and an expression for its size."""

    name: str
    cls: str
    dims: tuple[tuple[str, str], ...]

    def __str__(self):
        return f"{self.name}: {self.cls}[{', '.join(text for text, _ in self.dims) or '()'}]"


@functools.cache
def _prelude():
    names = {"__name__": "program"}
    exec(PRELUDE, names)
    return names


def draw_sizes(rng, place, *, small=False):
    """Sizes for the dims in the run at `place`. Small ones coincide; the others mostly differ."""
    pool = rng.choices((2, 3), k=4) if small else rng.sample(range(4, 14), 4)
    heads = rng.randint(1, 2) if small else (2, 3, 4, 2, 7, 5)[place % 6]
    sizes = dict(zip(("B", "S", "Batch", "Seq"), pool, strict=True), H=heads)
    sizes["D"] = heads * rng.randint(2, 6)
    sizes["Bs"] = tuple(rng.choices((2, 3, 5), k=(1, 2, 0, 1)[place % 4]))
    sizes["flags"] = [(place + flag * (place // 2)) % 2 == 0 for flag in range(FLAGS)]
    return sizes


class Run:
    """The variables of a program, as far as it has run."""

    def __init__(self, parameters, sizes, seed):
        self.sizes, self.seed = sizes, seed
        self.names = {**_prelude(), "flags": sizes["flags"]}
        data = np.random.default_rng(seed)
        for parameter in parameters:
            dims = [dim for pair in parameter.dims for dim in self._dims(*pair)]
            if parameter.cls == "Size":
                self.names[parameter.name] = dims[0]
                continue
            values = data.random(tuple(map(int, dims)))
            values = values + 0.5 if parameter.cls == "Tensor" else values < 0.5
            array = np.asarray(values, DTYPES[parameter.cls])
            self.names[parameter.name] = dt.asarray(array).realize(tuple(dims))

    def _dims(self, text, size):
        if text == "*Bs":
            return self.sizes["Bs"]
        wrap = {"Dyn": dt.dyn, "Batch": self.names["Batch"], "Seq": self.names["Seq"]}
        return [wrap.get(text, int)(self.size(size))]

    def size(self, expression):
        return eval(_compiled(expression, "eval"), {}, self.sizes)

    def value(self, expression):
        return eval(_compiled(expression, "eval"), self.names)

    def execute(self, statement):
        """Run a statement. Returns its exception, or None."""
        dt.random.seed(self.seed)
        with warnings.catch_warnings(action="ignore"):
            try:
                exec(_compiled(statement.helpers + statement.source, "exec"), self.names)
            except Exception as error:
                return error
        return None


@functools.lru_cache(maxsize=4096)
def _compiled(source, mode):
    return compile(source, "<program>", mode)
