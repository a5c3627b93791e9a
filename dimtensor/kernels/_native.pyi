from collections.abc import Callable
from typing import Protocol

class InstructionSet(Protocol):
    """Has a function for each `KERNEL` in csrc/kernels, whose arguments are listed there."""

    name: str
    panel: int
    def __getattr__(self, kernel: str) -> Callable[..., bool]: ...

def instruction_sets() -> dict[str, InstructionSet]: ...
def set_threads(threads: int, /) -> None: ...
