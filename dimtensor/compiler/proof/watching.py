"""Chooses the calls to follow while a function is traced, as a debugger would see them."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from dimtensor.compiler.proof.captured import Captured
from dimtensor.compiler.proof.frames import Follower, listing_of
from dimtensor.compiler.proof.known import Unprovable, is_ours
from dimtensor.compiler.proof.stepping import Stepper
from dimtensor.core.access import TraceError
from dimtensor.core.op import Args, Kwargs
from dimtensor.infer.ownership import is_library, package_of

_CLOSED = (
    *("checking", "chunked", "compiler", "core.op", "dims", "infer", "shapes"),
    *("autograd.gradients", "autograd.staging", "autograd.tape", "core.growing"),
    "nn.sequences.cache",
)
"""Our modules that read nothing of a user's but their arguments' shapes, or tell the tracer."""

_OUTWARD = (
    *("autograd", "kernels", "models.loading", "nn.checkpoints", "ops.io", "optim"),
    *("random._streams", "system.config", "system.files", "testing", "text"),
)
"""Those that deal with files, tapes or the state of the process."""

_LAYERS = ("autograd.custom", "compiler.compiling", "models", "nn")
"""Those that read users' settings and call their functions."""

_ROLES = {f"dimtensor.{name}": role for role in (_CLOSED, _OUTWARD, _LAYERS) for name in role}

_PURE = ("importlib", "numpy", "re", "typing", "typing_extensions")
"""Packages whose code is run by what `known` takes to be constant, or by an import that is done."""


def _role_of(frame: FrameType) -> tuple[str, ...] | None:
    """The list that names the module of our code, or else the nearest package around it."""
    if frame.f_code is _call.__code__:
        return _LAYERS
    module = str(frame.f_globals.get("__name__"))
    while module and module not in _ROLES:
        module = module.rpartition(".")[0]
    return _ROLES.get(module)


class Watcher:
    """Runs a function, and raises `Unprovable` before it does what a replay would not."""

    def __init__(self, state: Captured) -> None:
        self.state = state
        self.in_op = False  # whether the tracer is at work
        self.handlers: set[FrameType] = set()  # the running calls that have an `except`
        self.has_with = False  # whether some call had one
        self._refused = False
        self._given_up: Unprovable | None = None
        self._followed: set[FrameType] = set()
        self._stepper = Stepper()

    def run(self, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        earlier, event = sys.gettrace(), self._call
        collects = gc.isenabled()
        gc.disable()  # a finalizer would pass for the function's code
        sys.settrace(event)
        try:
            result = _call(self, function, args, kwargs)
            undisturbed = sys.gettrace() is event
        finally:
            sys.settrace(earlier)
            self._stepper.close()
            self._followed.clear()
            if collects:
                gc.enable()
        if self._given_up or not undisturbed:
            raise self._given_up or Unprovable("could not be followed")
        if self._refused:
            raise Unprovable("catches a TraceError")
        return result

    def give_up(self, what: str) -> Unprovable:
        """The error with which the tracer ends the trace."""
        return self._give_up(Unprovable(what), sys._getframe())

    def _give_up(self, reason: BaseException, frame: FrameType | None) -> Unprovable:
        """The error to raise, with the last place in the user's code."""
        while frame and (is_ours(frame.f_code) or is_library(frame.f_globals.get("__name__"))):
            frame = None if frame.f_code is _call.__code__ else frame.f_back
        where = f" ({frame.f_code.co_filename}:{frame.f_lineno})" if frame else ""
        what = reason if isinstance(reason, Unprovable) else f"could not be followed: {reason!r}"
        self._given_up = Unprovable(f"{what}{where}")
        return self._given_up

    def _call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._given_up or (self.in_op and not self.state.has_code(frame.f_code)):
            return None
        try:
            follower = self._follower(frame)
            return follower and self._follow(frame, follower)
        except (Unprovable, Exception) as reason:
            raise self._give_up(reason, frame) from None

    def _follower(self, frame: FrameType) -> Follower | None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        direct = frame.f_back in self._followed
        if is_ours(frame.f_code):
            role = _role_of(frame)
            if (
                direct
                and code.co_name in ("__repr__", "__str__")
                and "Placeholder" in code.co_qualname
            ):
                raise Unprovable("turns a tensor into text")
            if direct and role is _OUTWARD:
                raise Unprovable(f"calls {code.co_qualname}")
            if role is _CLOSED or code.co_name == "<module>":
                return None
            layer = role is _LAYERS
            return Follower(frame, self.state, trusted=True) if direct or layer else None
        if not self._is_the_functions(frame, module, direct):
            return None
        listing = listing_of(code)
        if listing.intercepts:  # it would run code that nothing watches, were the trace given up
            raise Unprovable(f"has finally or a bare except in {code.co_qualname}")
        self.has_with |= listing.has_with
        if listing.handles:
            self.handlers.add(frame)
        self.state.enter(code)
        return Follower(frame, self.state, trusted=False)

    def _is_the_functions(self, frame: FrameType, module: str, direct: bool) -> bool:
        """Whether code that is not dimtensor's runs on the function's behalf."""
        code, library = frame.f_code, is_library(module)
        if self.state.has_code(code):
            return direct or not library or self._is_called_by_the_function(frame)
        # The function never held it. C may have looked it up, as `dict` does a mapping's `keys`.
        if package_of(module) in _PURE or not self._is_called_by_the_function(frame):
            return False
        if not library or (direct and code.co_freevars):
            raise Unprovable(f"runs {code.co_qualname} by way of code that cannot be followed")
        return direct

    def _is_called_by_the_function(self, frame: FrameType) -> bool:
        """Not so for the libraries that dimtensor calls, an import, or the handler of a signal."""
        asked = frame
        while (caller := frame.f_back) is not None and caller.f_code.co_name != "<module>":
            if is_ours(caller.f_code):
                layer = _role_of(caller) is _LAYERS
                users = not is_library(asked.f_globals.get("__name__"))
                if not (layer and users and frame is asked and caller in self._followed):
                    break
            if caller in self._followed:
                return not any(value is caller for value in frame.f_locals.values())
            frame = caller
        return False

    def _follow(self, frame: FrameType, follower: Follower) -> Any:
        def event(frame: FrameType, kind: str, argument: Any) -> Any:
            if self._given_up:
                return None
            try:
                if kind == "opcode":
                    follower.step(frame)
                elif kind == "exception":
                    self._refused |= issubclass(argument[0], TraceError)
                    follower.unwind()
                elif kind == "return":
                    self._followed.discard(frame)
                    self.handlers.discard(frame)
                    self._stepper.remove(frame)
                    follower.leave()
            except (Unprovable, Exception) as reason:
                raise self._give_up(reason, frame) from None
            return event

        self._followed.add(frame)
        self._stepper.add(frame, event)
        frame.f_trace_lines = False
        return event


def _call(watcher: Watcher, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    if not watcher._followed:  # as at a debugger's prompt
        raise Unprovable("could not be followed")
    return function(*args, **kwargs)
