"""Which kernels run, and on how many threads."""

from __future__ import annotations

import importlib
import operator
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dimtensor.kernels._cpus import default_threads

if TYPE_CHECKING:
    from dimtensor.kernels._native import InstructionSet

PORTABLE = "portable"
VARIABLE = "DIMTENSOR_KERNELS"
MAX_THREADS = 256  # as in csrc/pool.h


class Runtime:
    """`native` is the set of kernels in use. When it is None, `why_off` says why."""

    def __init__(self, forced: str) -> None:
        self.available: dict[str, InstructionSet] = {}
        self.native: InstructionSet | None = None
        self.why_off: str | None = None
        try:
            self.extension = importlib.import_module("dimtensor.kernels._native")
        except ModuleNotFoundError:
            self.why_off = "the C extension was not built; install again with gcc or clang present"
        except ImportError as error:
            self.why_off = f"the C extension does not load: {error}"
        else:
            self.available = self.extension.instruction_sets()
            listen = self.extension.set_main_thread  # its kernels hear Ctrl-C
            listen(threading.main_thread().ident)
            os.register_at_fork(after_in_child=lambda: listen(threading.get_ident()))
            if not self.available:
                self.why_off = "this CPU has none of AVX2, AVX-512 and NEON"
        self._choose(forced or next(iter(self.available), PORTABLE))
        self.set_threads(default_threads())

    def _choose(self, name: str) -> None:
        if name == PORTABLE:
            self.why_off = self.why_off or f"{VARIABLE}={PORTABLE} is set"
        elif name in self.available:
            self.native = self.available[name]
        else:
            choices = ", ".join([*self.available, PORTABLE])
            reason = f" ({self.why_off})" if self.why_off else ""
            raise ValueError(f"{VARIABLE}={name} cannot run here{reason}; choose from: {choices}")

    def set_threads(self, threads: int) -> None:
        self.threads = min(threads, MAX_THREADS)
        if self.available:
            self.extension.set_threads(self.threads)


runtime = Runtime(os.environ.get(VARIABLE, ""))


def path() -> str:
    """The instruction set in use, such as "avx2" or "neondot"; "portable" when kernels are off."""
    return PORTABLE if runtime.native is None else runtime.native.name


def why_off() -> str | None:
    """Why the path is "portable", or None when it is not."""
    return runtime.why_off


def repeater() -> Callable[..., Any] | None:
    """The extension's `repeat`, unless kernels are off."""
    return None if runtime.native is None else runtime.extension.repeat


def guard_checker() -> Callable[..., bool] | None:
    """The extension's `guards_hold`, unless kernels are off."""
    return None if runtime.native is None else runtime.extension.guards_hold


def get_num_threads() -> int:
    """The most threads that one native kernel uses, its caller's included."""
    return runtime.threads


def set_num_threads(threads: int) -> None:
    """Sets the most threads that one native kernel uses. NumPy's BLAS has threads of its own."""
    threads = operator.index(threads)
    if threads < 1:
        raise ValueError(f"set_num_threads: the number must be at least 1, not {threads}")
    runtime.set_threads(threads)
