"""The type variables and the named dims that the cases share."""

from typing import TypeVar, TypeVarTuple

from dimtensor import Dim

B = TypeVar("B")
S = TypeVar("S")
T = TypeVar("T")
D = TypeVar("D")
E = TypeVar("E")
H = TypeVar("H")
N = TypeVar("N")
Bs = TypeVarTuple("Bs")


class Batch(Dim): ...


class Seq(Dim): ...
