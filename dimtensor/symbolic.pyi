"""The classes that the mypy plugin puts in place of `Size`, `Mul` and their kin.

The public spellings are aliases that forget their arguments, so that a type checker without the
plugin raises no false error. Only the plugin loads this stub, and nothing in it exists at run time.
"""

from typing import Any, Generic, Protocol, TypeVar, TypeVarTuple

from dimtensor.core.tensor import BoolTensor, IntTensor
from dimtensor.dims import Dim

_A = TypeVar("_A")
_B = TypeVar("_B")
_D_co = TypeVar("_D_co", covariant=True)
_Dims = TypeVarTuple("_Dims")

class Add(Generic[_A, _B]): ...
class Sub(Generic[_A, _B]): ...
class Mul(Generic[_A, _B]): ...
class Div(Generic[_A, _B]): ...
class FloorDiv(Generic[_A, _B]): ...

class Size(Dim, Generic[_D_co]):
    """Covariant, so that a list of different sizes is still a list of ints."""

    # With its own `__eq__`, comparing two different sizes is neither an error nor a narrowing.
    def __eq__(self, other: object, /) -> bool: ...
    def __ne__(self, other: object, /) -> bool: ...

class Shape(tuple[Size[Any], ...], Generic[*_Dims]):
    """`x.shape` where the rank is not fixed. mypy refuses most indexing of a variadic tuple."""

class Tensor(IntTensor[*_Dims], BoolTensor[*_Dims]):
    """A tensor whose dtype came from untyped code. It fits wherever any kind is wanted."""

    def item(self) -> Any: ...

class Axis(Generic[_A]):
    """A name in a jaxtyping annotation: `Axis[Literal["batch"]]`."""

class Op(Protocol[_D_co]):
    """An op as a link of a chain of layers, by its full name."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
