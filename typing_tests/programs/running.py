"""Runs statements under one assignment of sizes."""

import functools
import textwrap
import warnings
from dataclasses import dataclass

import numpy as np

import dimtensor as dt
from typing_tests.programs import tracing
from typing_tests.programs.dialects import TYPED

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


def draw_sizes(rng, place, *, small=False):
    """Sizes for the dims in the run at `place`. Small ones coincide; the others mostly differ."""
    pool = rng.choices((2, 3), k=4) if small else rng.sample(range(4, 14), 4)
    heads = rng.randint(1, 2) if small else (2, 3, 4, 2, 7, 5)[place % 6]
    sizes = dict(zip(("B", "S", "Batch", "Seq"), pool, strict=True), H=heads)
    sizes["D"] = heads * rng.randint(2, 6)
    sizes["Bs"] = tuple(rng.choices((2, 3, 5), k=(1, 2, 0, 1)[place % 4]))
    sizes["flags"] = [(place + flag * (place // 2)) % 2 == 0 for flag in range(FLAGS)]
    return sizes


def draw_tiny_sizes(rng, place, *, small=False):
    """As `draw_sizes`, for programs that loop. Any two flags meet in all ways in four runs."""
    heads = (2, 3)[place % 3 % 2]
    sizes = {"H": heads, "D": heads * rng.randint(2, 3)}
    others = [size for size in range(2, 8) if size not in sizes.values()]
    sizes["B"], sizes["S"] = rng.choices((2, 3, 4), k=2) if small else rng.sample(others, 2)
    sizes["Bs"] = tuple(rng.choices((2, 3), k=(1, 2, 0, 1)[place % 4]))
    a, b, c = (bool(place >> bit & 1) for bit in range(3))
    return sizes | {"f0": a, "f1": b, "f2": a ^ b ^ c}


class Run:
    """The variables of a program, as far as it has run."""

    def __init__(self, parameters, sizes, seed, dialect=TYPED):
        self.sizes, self.seed = sizes, seed
        self.names = dialect.names(sizes)
        data = np.random.default_rng(seed)
        for parameter in parameters:
            dims = [dim for pair in parameter.dims for dim in self._dims(*pair)]
            if parameter.cls == "Size":
                self.names[parameter.name] = dims[0]
                continue
            values = data.random(tuple(map(int, dims)))
            values = values + 0.5 if parameter.cls == "Tensor" else values < 0.5
            array = np.asarray(values, DTYPES[parameter.cls])
            self.names[parameter.name] = dialect.tensor(array, tuple(dims))

    def _dims(self, text, size):
        if text == "*Bs":
            return self.sizes["Bs"]
        wrap = self.names[text] if text in ("Batch", "Seq") else dt.dyn if text == "Dyn" else int
        return [wrap(self.size(size))]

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


class FlowRun(Run):
    """Runs each statement as a function, so that it can have closures and return."""

    has_left = False

    def execute(self, statement):
        trace = self.names[tracing.NAME] = tracing.Trace()
        exec(_as_function(statement.helpers, statement.source), self.names)
        made = trace.call(self.names["statement"])
        self.has_left = made is None
        self.names.update(made or {})
        return trace.error


@functools.lru_cache(maxsize=1)
def _as_function(helpers, source):
    body = textwrap.indent(f"{source}\nreturn locals()", "    ")
    return tracing.compiled(f"{helpers}def statement():\n{body}".splitlines())


@functools.lru_cache(maxsize=4096)
def _compiled(source, mode):
    return compile(source, "<program>", mode)
