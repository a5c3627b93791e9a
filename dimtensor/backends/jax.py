"""JAX. Its arrays are immutable, have 32 bits unless it is set otherwise, and may be traced."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from dimtensor.backends.arrays import Array, Foreign
from dimtensor.backends.attention import fused_attention
from dimtensor.backends.functions import Functions
from dimtensor.backends.library import Check, imported

jax = imported("jax", "jax")
jnp = jax.numpy


def _normalize(x: Array, weight: Array, bias: Array, eps: float, center: bool) -> Array:
    y = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    mean = y.mean(-1, keepdims=True) if center else jnp.zeros((), y.dtype)
    variance = jnp.square(y - mean).mean(-1, keepdims=True)  # JAX's own formula cancels digits
    y = jax.nn.standardize(y, mean=mean, variance=variance, epsilon=eps)
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).astype(x.dtype)


def _attend(
    q: Array, k: Array, v: Array, mask: Array, bias: Array, causal: bool, scale: float
) -> Array:
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    result = jax.nn.dot_product_attention(q, k, v, bias, mask, scale=scale, is_causal=causal)
    return result.swapaxes(1, 2)


# XLA makes one kernel of each.
_normalized = jax.jit(_normalize, static_argnums=4)
_attended = jax.jit(_attend, static_argnums=(5, 6))


def _layer_norm(
    xp: Jax, _: object, x: Array, weight: Array = None, bias: Array = None, eps: float = 1e-5
) -> Array:
    return xp.lift(_normalized(*xp.lower((x, weight, bias)), float(eps), True))


def _rms_norm(xp: Jax, _: object, x: Array, weight: Array = None, eps: Any = None) -> Array:
    eps = np.finfo(np.result_type(x.dtype, np.float32)).eps if eps is None else eps
    return xp.lift(_normalized(*xp.lower((x, weight)), None, float(eps), False))


def _is_traced(raw: Array) -> bool:
    return isinstance(raw, jax.core.Tracer)


def _passes(check: Check, rank: int, values: Array) -> Array:
    """True for each array of a batch that `jax.vmap` may have made, unless `check` raises."""
    check(np, np.asarray(values))
    return np.ones(values.shape[: values.ndim - rank], bool)


def _refuse(error: type[Exception], reason: str, _: object, failed: Array) -> None:
    if failed.any():
        raise error(reason)


_FAILURES = {  # in NumPy's words
    "linalg.cholesky": "Matrix is not positive definite",
    "linalg.inv": "Singular matrix",
    "linalg.solve": "Singular matrix",
}


class Jax(Functions):
    name = "jax"
    title = "JAX"
    widening = 'call jax.config.update("jax_enable_x64", True), or '
    module = jnp
    fused: ClassVar[Mapping[str, Callable[..., Any]]] = {
        "attention": fused_attention,
        "layer_norm": _layer_norm,
        "rms_norm": _rms_norm,
    }

    @classmethod
    def place_of(cls, value: Any) -> Any:
        """A traced or sharded array counts as on the default device: JAX places what it meets."""
        if not isinstance(value, jax.Array):
            return None
        devices = () if _is_traced(value) else tuple(value.devices())
        return devices[0] if len(devices) == 1 else jax.devices()[0]

    @classmethod
    def places(cls) -> list[Any]:
        return list(dict.fromkeys([*jax.devices(), *jax.devices("cpu")]))

    @classmethod
    def parse(cls, device: Any) -> Any:
        if isinstance(device, jax.Device):
            return device
        platform, _, number = str(device).partition(":")
        try:
            devices = jax.devices(platform or None)
        except RuntimeError as error:
            raise ValueError(str(error)) from None
        for found in devices:
            if number in ("", str(found.id)):
                return found
        raise ValueError(f"JAX has only {devices}")

    def place_name(self) -> str:
        return f"{self.place.platform}:{self.place.id}"

    @functools.cached_property
    def _is_default(self) -> bool:
        return bool(self.place == jax.devices()[0])

    def placed(self) -> dict[str, Any]:
        return {} if self._is_default else {"device": self.place}

    def stored(self, dtype: Any) -> np.dtype[Any]:
        narrowed: np.dtype[Any] = jax.dtypes.canonicalize_dtype(np.dtype(dtype))
        return narrowed

    def upload(self, data: np.ndarray[Any, Any]) -> Array:
        return jax.device_put(data, **self.placed())

    def in_host_memory(self, raw: Array) -> bool:
        return bool(self.place.platform == "cpu")  # and read-only

    def transfer(self, x: Foreign) -> Array:
        return jax.device_put(x.raw, self.place) if isinstance(x.xp, Jax) else super().transfer(x)

    def scalar(self, value: np.generic) -> Array:
        return value

    def has_values(self, raw: Array) -> bool:
        return not _is_traced(raw)

    def checked(self, x: Foreign, check: Check) -> Array:
        if not _is_traced(x.raw):  # in NumPy, as even a constant's `min` is traced inside `jit`
            check(np, np.asarray(x))
            return x
        # The result depends on the callback's answer, so that XLA cannot drop or put off the call.
        passed = jax.pure_callback(
            functools.partial(_passes, check, x.ndim),
            jax.ShapeDtypeStruct((), bool),
            jax.lax.stop_gradient(x.raw),
            vmap_method="expand_dims",
        )
        return self.lift(jnp.where(passed, x.raw, jnp.zeros_like(x.raw)))

    def accumulated(self, x: Any, dtype: Any, function: Callable[..., Array]) -> Array:
        """NumPy counts in 64 bits. A count in floats tells whether 32 have wrapped around."""
        x, result = self.asarray(x), super().accumulated(x, dtype, function)
        if dtype is not None or x.dtype.kind not in "iu" or result.dtype.itemsize == 8:
            return result
        wrapped = abs(function(x.astype(np.float32)) - result.astype(np.float32)) > 2.0**31
        reason = f"the total is too large for JAX's {result.dtype}; {self.widening}use floats"
        return self.unless(wrapped, OverflowError, reason, result)

    def reduced(self, name: str, x: Any, axis: Any, keepdims: Any, **options: Any) -> Array:
        x, result = self.asarray(x), super().reduced(name, x, axis, keepdims, **options)
        if name in ("max", "min") and x.dtype.kind in "fV":  # XLA may pass over a NaN in a long row
            spoilt = self.any(self.isnan(x), axis, keepdims)
            return self.where(spoilt, result.dtype.type(math.nan), result)
        return result

    def unless(self, failed: Foreign, error: type[Exception], reason: str, result: Array) -> Array:
        """`result`, or an error if any of `failed` is true."""
        failed = self.checked(self.any(failed), functools.partial(_refuse, error, reason))
        return (
            self.where(failed, result.dtype.type(0), result) if _is_traced(failed.raw) else result
        )

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        result = super().call(name, *args, **kwargs)
        if name not in _FAILURES:
            return result
        # JAX answers with NaN or infinity where NumPy raises.
        failed = ~self.all(self.isfinite(result), (-2, -1))
        for x in args:
            failed = failed & self.all(self.isfinite(x), (-2, -1))
        return self.unless(failed, np.linalg.LinAlgError, _FAILURES[name], result)

    def run(self, name: str, body: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if self.place.platform == "cpu" or jax.config.jax_default_matmul_precision is not None:
            return super().run(name, body, args, kwargs)
        # Left to itself, an accelerator multiplies float32 with about three digits.
        with jax.default_matmul_precision("highest"):
            return super().run(name, body, args, kwargs)

    def assigned(self, raw: Array, key: tuple[Any, ...], value: Array) -> Array:
        return raw.at[key].set(value)

    def put(self, raw: Array, positions: Array, values: Array, kept: Array) -> Array:
        positions = positions if kept is None else jnp.where(kept, positions, raw.size)
        return raw.reshape(-1).at[positions].set(values, mode="drop").reshape(raw.shape)

    def summed_at(self, size: int, positions: Array, values: Array) -> Array:
        """Long sums are spread over several rows, as there may be no float64 to hold them."""
        rows = min(max(values.size // size, 1), math.isqrt(values.size))
        sums = jnp.zeros((rows, size), values.dtype, **self.placed())
        row = jnp.arange(values.size, **self.placed()) // -(-values.size // rows)
        return sums.at[row, positions].add(values).sum(axis=0, dtype=values.dtype)

    def function(self, name: str) -> Callable[..., Any]:
        found = super().function(name)
        if name in ("linalg.cholesky", "linalg.eigh", "linalg.eigvalsh"):  # NumPy reads a triangle
            return functools.partial(found, symmetrize_input=False)
        return found

    def can_attend(self, q: Foreign, v: Foreign) -> bool:
        """The kernel has one head size, a softmax in float32, and no float16 on a CPU."""
        lacking = ("float64", "float16") if self.place.platform == "cpu" else ("float64",)
        return q.shape[-1] == v.shape[-1] and q.dtype.name not in lacking

    def attend(self, *args: Any) -> Array:
        return _attended(*args)

    def if_finite(self, result: Foreign, otherwise: Callable[[], Array]) -> Array:
        finite = jnp.isfinite(result.raw).all()
        if _is_traced(finite):
            return self.lift(jax.lax.cond(finite, lambda: result.raw, lambda: otherwise().raw))
        return result if finite else otherwise()


LIBRARY = Jax
