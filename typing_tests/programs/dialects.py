"""The ways to write a program: in which library, and with what said of its parameters."""

import functools
import itertools
from dataclasses import dataclass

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

_COMMON = """\
import functools
from dataclasses import dataclass

from jaxtyping import Float

@dataclass
class Config:
    S: int
    f2: bool
    B: int = 5
    D: int = 6
    H: int = 2
    f0: bool = True
    f1: bool = False
"""
DEFAULTS = {"B": 5, "D": 6, "H": 2}
_NUMPY = """\
import numpy as np

class Linear:
    def __init__(self, inputs, outputs):
        self.weight = np.ones((inputs, outputs))
    def __call__(self, x):
        return x @ self.weight

class Sequential:
    def __init__(self, *layers):
        self.layers = layers
    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x
"""
_PRELUDES = {"dimtensor": PRELUDE, "numpy": _NUMPY, "torch": "import torch\nfrom torch import nn\n"}
LIBRARIES = tuple(_PRELUDES)

# How each of them spells a field of the grammar.
_WORDS = {
    "xp": ("dt", "np", "torch"),
    "Array": ("dt.Tensor", "np.ndarray", "torch.Tensor"),
    "cat": ("dt.concat", "np.concatenate", "torch.cat"),
    "keepdims": ("keepdims", "keepdims", "keepdim"),
    "Linear": ("nn.Linear", "Linear", "nn.Linear"),
    "Sequential": ("nn.Sequential", "Sequential", "nn.Sequential"),
    "Layers": ("list", "list", "nn.ModuleList"),
    "Module": ("nn.Module", "object", "nn.Module"),
    "forward": ("__call__", "__call__", "forward"),
}
STYLES = ("strings", "bare", "ints", "config")
_SIZES, _FLAGS = ("B", "S", "D", "H"), ("f0", "f1", "f2")


@dataclass(frozen=True)
class Dialect:
    """A library, and one of these styles.

    | Style | The program takes |
    |---|---|
    | `calls` | tensors and sizes with dimtensor's types. It is one of those that mypy checks |
    | `typed` | the same, but it is made of the `grammar`, as the styles below are |
    | `strings` | tensors with jaxtyping's strings, and ints |
    | `bare` | the same, with no annotations |
    | `ints`, `config` | plain ints or a dataclass of them, of which it makes its tensors |
    """

    library: str
    style: str

    @property
    def prelude(self):
        return _PRELUDES[self.library] + _COMMON

    @functools.cached_property
    def words(self):
        column = LIBRARIES.index(self.library)
        hints = {name: f": {name}" * (self.style != "bare") for name in ("int", "bool")}
        return {field: row[column] for field, row in _WORDS.items()} | hints

    @property
    def flags(self):
        return [f"cfg.{flag}" for flag in _FLAGS] if self.style == "config" else _FLAGS

    @property
    def sizes(self):
        """The expressions for sizes that a program has besides its parameters."""
        return {"config": [f"cfg.{name}" for name in _SIZES], "ints": _SIZES}.get(self.style, ())

    def names(self, sizes):
        """All but the parameters that a program can name, in a run of these sizes."""
        names = dict(_evaluated(self.prelude))
        if self.style == "calls":
            return names | {"flags": sizes["flags"]}
        names["cfg"] = names["Config"](**{name: sizes[name] for name in _SIZES + _FLAGS})
        return names | {name: sizes[name] for name in _FLAGS + _SIZES * (self.style == "ints")}

    def tensor(self, array, dims):
        tensor = _evaluated(self.prelude)[self.words["xp"]].asarray(array)
        return tensor.realize(dims) if self.library == "dimtensor" else tensor

    def opening(self, parameters):
        """A program's parameters as it declares them, and the lines that it begins with."""
        flags = [flag + self.words["bool"] for flag in _FLAGS]
        if self.style == "calls":
            return [*map(str, parameters), "flags: list[bool]"], []
        if self.style == "typed":
            return [*map(str, parameters), *flags], []
        if not self.sizes:
            return [*map(self._declared, parameters), *flags], []
        ints = [f"{name}: int" for name in _SIZES]
        declared = ["cfg: Config"] if self.style == "config" else [*ints, *flags]
        return declared, list(map(self._made, parameters))

    def _declared(self, parameter):
        if self.style == "bare" or parameter.cls == "Size":
            return parameter.name + self.words["int"]
        axes = " ".join(size or text for text, size in parameter.dims)
        return f'{parameter.name}: Float[{self.words["Array"]}, "{axes}"]'

    def _made(self, parameter):
        spelled = dict(zip(_SIZES, self.sizes, strict=True))
        sizes = ", ".join(spelled.get(size, size) for _, size in parameter.dims)
        made = sizes if parameter.cls == "Size" else f"{self.words['xp']}.ones(({sizes},))"
        return f"{parameter.name} = {made}"


TYPED = Dialect("dimtensor", "calls")


@functools.cache
def _evaluated(prelude):
    names = {"__name__": __name__}
    exec(prelude, names)
    return names


def dialect_of(seed):
    """The libraries take turns, and then the styles."""
    turn, place = divmod(seed, len(LIBRARIES))
    styles = STYLES + ("typed", "calls") * (LIBRARIES[place] == "dimtensor")
    return Dialect(LIBRARIES[place], styles[turn % len(styles)])


def seeds_of(library, start, count):
    """So many seeds from `start` on, of one library, or with None of all."""
    seeds = (seed for seed in itertools.count(start) if library in (None, dialect_of(seed).library))
    return list(itertools.islice(seeds, count))
