"""Shapes without data: `spec` and `infer_shape`."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from dimtensor.core.arguments import cache_key
from dimtensor.core.dtypes import DTypeLike, float32
from dimtensor.core.op import ACTIVE, Args, Kwargs, Op
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.dims import Dim, DynDim, ShapeError
from dimtensor.infer.placeholders import Outline, Placeholder, TraceError, outlines, placeholder
from dimtensor.infer.symbolic import BRANCHES, Branches, depends_on_data, extent_of, fresh, shown
from dimtensor.infer.trees import leaves, mapped
from dimtensor.infer.undoing import undone
from dimtensor.shapes.algebra import substitute, symbol, symbols
from dimtensor.shapes.rules.basics import as_size
from dimtensor.shapes.spec import KindError
from dimtensor.shapes.unknown import UNKNOWN, Extent

__all__ = ["TraceError", "infer_shape", "spec"]

R = TypeVar("R")

MAX_BRANCHES = 64


def spec(shape: Sequence[Any], *, dtype: DTypeLike = float32) -> AnyTensor:
    """Describe a tensor that has no data, for `infer_shape` and `nn.summary`.

    A size is an int, a named dim's class for any size of that name, or `Dyn` for an unknown one.

    >>> dt.spec((Batch, Seq, 768))
    spec((Batch, Seq, 768), dtype=float32)
    """
    return cast(AnyTensor, _shown_tensor(Outline(map(_dim_of, shape), dtype)))


def _dim_of(size: Any) -> Extent:
    if size is DynDim or size is Dim:
        return fresh()
    if isinstance(size, type) and issubclass(size, Dim):
        return _symbol_of(size)
    try:
        return as_size(extent_of(size))
    except (ShapeError, KindError) as reason:
        raise type(reason)(f"spec: {reason}") from None


def _symbol_of(name: Any) -> Extent:
    return symbol(name.__name__, name)


def _shown_tensor(outline: Any) -> Placeholder:
    return placeholder(outline, map(shown, outline.shape), map(shown, outline.dims))


def infer_shape(function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    """Call a function or a module on specs, and return specs. Nothing is computed or allocated.

    >>> dt.infer_shape(lambda x: x.reshape(-1, 12, 64), dt.spec((Batch, Seq, 768)))
    spec((Batch*Seq, 12, 64), dtype=float32)

    Other arguments, real tensors too, are passed as they are. A mismatch raises `ShapeError` with
    the path of the layer at fault, and code that needs a tensor's values raises `TraceError`.
    Where the code compares sizes, each branch is run, and those that return must agree.
    """
    return Inference(args, kwargs).run(function)


class _Pinned(BaseException):
    """A named size that a spec left open was met with a value, as in a layer's weight."""


class Inference:
    """The handler that cuts each op down to its rule."""

    def __init__(self, args: Args, kwargs: Kwargs) -> None:
        self.args, self.kwargs = args, kwargs
        dims = [
            dim
            for x in leaves((args, kwargs))
            if isinstance(x, Placeholder)
            for dim in x._spec.dims
        ]
        self._open_names: set[Any] = {part.key for dim in dims for part in symbols(dim)}
        self._outlines: dict[object, Outline] = {}
        self._results: dict[object, Any] = {}
        self._mismatch: Exception | None = None

    def run(self, function: Callable[..., R]) -> R:
        """The function's result. A name that turns out to have a size is given it throughout."""
        try:
            return self._run_branches(function)
        except _Pinned as found:
            (dim,) = found.args
        self._open_names.remove(type(dim))
        sizes = dict.fromkeys(symbols(_symbol_of(type(dim))), dim)

        def pinned(x: Any) -> Any:
            if not isinstance(x, Placeholder):
                return x
            dims = [substitute(d, sizes) for d in x._spec.dims]
            return _shown_tensor(Outline(dims, x.dtype, x._spec.xp))

        self.args, self.kwargs = mapped((self.args, self.kwargs), pinned)
        return self.run(function)

    def _run_branches(self, function: Callable[..., R]) -> R:
        results: list[tuple[Branches, R]] = []
        errors: list[Exception] = []
        script: list[bool] | None = []
        while script is not None:
            if len(results) + len(errors) == MAX_BRANCHES:
                raise TraceError(f"infer_shape: more than {MAX_BRANCHES} branches depend on sizes")
            branches = Branches(script)
            try:
                results.append((branches, self._run_once(function, branches)))
            except Exception as error:
                if "NaN to integer" in str(error):  # as in int(math.sqrt(size))
                    raise TraceError(
                        "infer_shape: a size is computed through a float; give the sizes that it "
                        "is made of as ints in the spec"
                    ) from error
                _name_the_layer(error, function)
                if error is self._mismatch or isinstance(error, TraceError):
                    raise
                errors.append(error)  # the code's own refusal, perhaps of only some sizes
            script = branches.next_script()
        if not results:
            raise errors[0]
        (branches, result), *others = results
        for _, other in others:
            if repr(leaves(other)) != repr(leaves(result)):
                questions = " and ".join(branches.answers)
                raise TraceError(f"infer_shape: the result depends on whether {questions}")
        return result

    def _run_once(self, function: Callable[..., R], branches: Branches) -> R:
        handler, asked = ACTIVE.set(self), BRANCHES.set(branches)
        try:
            with undone(function, self.args, self.kwargs):
                return function(*self.args, **self.kwargs)
        finally:
            ACTIVE.reset(handler)
            BRANCHES.reset(asked)

    def dispatch(self, op: Op, args: Args, kwargs: Kwargs, /) -> Any:
        plain = mapped((args, kwargs), self._argument)
        key: Any = (op, cache_key(plain[0]), *plain[1], cache_key(tuple(plain[1].values())))
        try:
            found = self._results.get(key)
        except TypeError:  # an argument that cannot be hashed
            found = key = None
        if found is None:
            found = mapped(self._infer(op, *plain), lambda x: self._outline(x.dims, x))
            if key and not any(depends_on_data(dim) for x in leaves(found) for dim in x.dims):
                self._results[key] = found
        return args[0] if op.writes else mapped(found, _shown_tensor)

    def _infer(self, op: Op, args: Args, kwargs: Kwargs) -> Any:
        try:
            return outlines(op, args, kwargs, fresh)
        except (ShapeError, KindError) as error:
            self._mismatch = error
        # A Dyn fits any open size, and only a run with data could tell whether it does.
        tensors = [x for x in leaves((args, kwargs)) if isinstance(x, Tensor)]
        if any(not isinstance(dim, int) for x in tensors for dim in x._spec.dims):
            with contextlib.suppress(ShapeError, KindError):
                return outlines(op, mapped(args, _loosened), mapped(kwargs, _loosened), fresh)
        raise self._mismatch

    def _argument(self, value: Any) -> Any:
        """An argument as rules take it."""
        value = extent_of(value)
        if isinstance(value, Tensor):
            return placeholder(self._outline(map(self._argument, value._spec.dims), value._spec))
        if type(value) in self._open_names:
            raise _Pinned(value)
        return value

    def _outline(self, dims: Any, like: Any) -> Outline:
        """Equal outlines are one object, so that a stack of equal layers runs each rule once."""
        dims = tuple(dims)
        key = (dims, tuple(map(type, dims)), like.dtype, like.xp)
        return self._outlines.get(key) or self._outlines.setdefault(key, Outline(dims, *key[2:]))


def _loosened(value: Any) -> Any:
    if isinstance(value, Placeholder):
        dims = [UNKNOWN if type(dim) is DynDim and dim != 1 else dim for dim in value._spec.dims]
        return placeholder(Outline(map(_loosened, dims), value.dtype, value._spec.xp))
    return UNKNOWN if depends_on_data(value) else value


def layer_paths(root: Any) -> dict[int, str]:
    """The dotted path of each module in `root`, by its id. A function has none."""
    root = getattr(root, "__self__", root)
    named = dict(root.named_modules()) if hasattr(root, "named_modules") else {}
    return {id(layer): f"{type(root).__name__}.{path}".rstrip(".") for path, layer in named.items()}


def _name_the_layer(error: Exception, function: Any) -> None:
    """Add to an error the path of the innermost module whose code it passed through."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    owners = [frame.f_locals.get("self") for frame in frames]
    layers = [owner for owner in owners if hasattr(type(owner), "named_modules")]
    if layers and isinstance(error, ShapeError | KindError | TraceError):
        paths = layer_paths(layers[0]) | layer_paths(function)
        path = next(paths[id(layer)] for layer in reversed(layers) if id(layer) in paths)
        error.args = (f"{error} (in {path})",)
