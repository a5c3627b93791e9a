"""PyTorch. It has dtypes of its own, no negative slice steps, and no float64 on Apple's GPUs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from dimtensor.backends.arrays import Array, Foreign
from dimtensor.backends.attention import fused_attention
from dimtensor.backends.functions import Functions
from dimtensor.backends.library import imported, refuse_broadcast

torch = imported("torch", "torch")
F = torch.nn.functional

_ON_MPS = {"float64": np.dtype(np.float32), "complex128": np.dtype(np.complex64)}


@functools.cache
def _numpy_dtype(dtype: Any) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    try:
        return np.dtype(imported("ml_dtypes", "torch").bfloat16 if name == "bfloat16" else name)
    except TypeError:
        raise TypeError(f"a tensor cannot hold {dtype}; convert the data in PyTorch") from None


@functools.cache
def _torch_dtype(dtype: np.dtype[Any]) -> Any:
    if not hasattr(torch, dtype.name):
        raise NotImplementedError(f"it has no dtype {dtype}")
    return getattr(torch, dtype.name)


def _forwards(key: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[int]]:
    """A key without negative steps, and the axes of its result that they would have reversed."""
    slices = [entry for entry in key if isinstance(entry, slice)]
    reversed_axes = [axis for axis, entry in enumerate(slices) if entry.step < 0]

    def forward(entry: Any) -> Any:
        if not isinstance(entry, slice) or entry.step > 0:
            return entry
        return slice(0 if entry.stop is None else entry.stop + 1, entry.start + 1, -entry.step)

    return tuple(map(forward, key)), reversed_axes


def _searchsorted(line: Array, values: Array, side: str) -> Array:
    """PyTorch sorts NaN last, as NumPy does, but its search goes astray on one."""
    numbers = (~line.isnan()).sum()
    plain = line.nan_to_num(torch.inf, torch.inf, -torch.inf) if line.is_floating_point() else line
    found = torch.searchsorted(plain.contiguous(), values.contiguous(), side=side)
    after_numbers = numbers if side == "left" else len(line)
    return torch.where(values.isnan(), after_numbers, found.minimum(numbers))


def _product(function: Callable[..., Array], a: Array, b: Array) -> Array:
    """CUDA has no kernel for integers."""
    if a.is_cuda and not (a.is_floating_point() or a.is_complex()):
        return function(a.cpu(), b.cpu()).to(a.device)
    return function(a, b)


def _kernel(function: Callable[..., Array]) -> Callable[..., Array | None]:
    """An op's fused body, for arguments whose arrays are floats of one dtype, and not empty."""

    def fused(xp: Torch, _: object, *args: Any, **kwargs: Any) -> Array | None:
        arrays = [value for value in (*args, *kwargs.values()) if type(value) is Foreign]
        if all(x.size and x.raw.is_floating_point() and x.dtype == arrays[0].dtype for x in arrays):
            named = {name: xp.lower(value) for name, value in kwargs.items()}
            return xp.lift(function(*map(xp.lower, args), **named))
        return None

    return fused


def _per_feature(x: Array, values: Array) -> Array:
    return None if values is None else values.expand(x.shape[-1:])


def _layer_norm(x: Array, weight: Array = None, bias: Array = None, eps: float = 1e-5) -> Array:
    return F.layer_norm(x, x.shape[-1:], _per_feature(x, weight), _per_feature(x, bias), float(eps))


def _rms_norm(x: Array, weight: Array = None, eps: float | None = None) -> Array:
    if eps is None:
        eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
    return F.rms_norm(x, x.shape[-1:], _per_feature(x, weight), float(eps))


def _gelu(x: Array, approximate: str = "none") -> Array:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return F.gelu(x, approximate=approximate)


class Torch(Functions):
    name = "torch"
    title = "PyTorch"
    module = imported("array_api_compat.torch", "torch")
    fused: ClassVar[Mapping[str, Callable[..., Any]]] = {
        "attention": fused_attention,
        "erf": _kernel(torch.erf),
        "gelu": _kernel(_gelu),
        "layer_norm": _kernel(_layer_norm),
        "linear": _kernel(F.linear),
        "rms_norm": _kernel(_rms_norm),
        "silu": _kernel(F.silu),
    }

    @classmethod
    def place_of(cls, value: object) -> Any:
        return value.device if isinstance(value, torch.Tensor) else None

    @classmethod
    def places(cls) -> list[Any]:
        gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
        return list(map(cls.parse, ["cpu", *gpus, *["mps"] * torch.backends.mps.is_available()]))

    @classmethod
    def parse(cls, device: Any) -> Any:
        try:  # a tensor tells the index that "cuda" leaves open
            return torch.empty(0, device=device or "cpu").device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise ValueError(str(error).partition("\n")[0]) from None

    def dtype_of(self, raw: Array) -> np.dtype[Any]:
        return _numpy_dtype(raw.dtype)

    def stored(self, dtype: Any) -> np.dtype[Any]:
        asked: np.dtype[Any] = np.dtype(dtype)
        return _ON_MPS.get(asked.name, asked) if self.label.startswith("torch:mps") else asked

    def own_dtype(self, dtype: np.dtype[Any]) -> Any:
        return _torch_dtype(dtype)

    def upload(self, data: np.ndarray[Any, Any]) -> Array:
        dtype = _torch_dtype(data.dtype)
        readable = data.view(np.int16) if dtype == torch.bfloat16 else data
        return torch.from_numpy(readable).view(dtype).to(self.place)

    def download(self, raw: Array) -> np.ndarray[Any, Any]:
        readable = raw.detach().view(torch.int16) if raw.dtype == torch.bfloat16 else raw
        data: np.ndarray[Any, Any] = readable.numpy(force=True).view(self.dtype_of(raw))
        return data

    def transfer(self, x: Foreign) -> Array:
        if isinstance(x.xp, Torch) and self.stored(x.dtype) == x.dtype:
            return x.raw.to(self.place)
        return super().transfer(x)

    def in_host_memory(self, raw: Array) -> bool:
        return bool(raw.is_cpu and not raw.is_conj() and not raw.is_neg())

    def exported(self, raw: Array, options: dict[str, Any]) -> Any:
        if options.get("copy") is False and (raw.is_conj() or raw.is_neg()):
            raise BufferError("a conjugated view is exported as a copy, but copy is False")
        if raw.is_cpu and raw.dtype != torch.bfloat16:  # NumPy knows options that 2.5 does not
            return super().exported(self.download(raw), options)
        return super().exported(raw.detach().resolve_conj().resolve_neg(), options)

    def has_values(self, raw: Array) -> bool:
        return not raw.is_meta

    def version(self, raw: Array) -> int:
        return 0 if raw.is_inference() else int(raw._version)

    def sliced(self, raw: Array, key: tuple[Any, ...]) -> Array:
        key, axes = _forwards(key)
        return raw[key].flip(axes) if axes else raw[key]

    def assigned(self, raw: Array, key: tuple[Any, ...], value: Array) -> Array:
        raw[key] = self._apart(value, raw)
        return raw

    def put(self, raw: Array, positions: Array, values: Array, kept: Array) -> Array:
        if kept is not None and not raw.is_meta:
            positions, values = positions[kept], values[kept]
        return raw.put_(positions, self._apart(values, raw))

    def last_equal(self, index: Array, bound: int) -> Array:
        if bound > 16 * index.size:  # a table of all values would cost more than a sort
            return super().last_equal(index, bound)
        places, table = self.arange(index.size).raw, index.raw.new_zeros(bound)
        return self.lift(table.scatter_reduce_(0, index.raw, places, "amax")[index.raw])

    def summed_at(self, size: int, positions: Array, values: Array) -> Array:
        """By the call that adds in a fixed order on this device, so that runs are repeatable."""
        if values.is_cpu:
            return values.new_zeros(size).index_add_(0, positions, values)
        return values.new_zeros(size).index_put_((positions,), values, accumulate=True)

    def _apart(self, value: Array, target: Array) -> Array:
        """`value`, in memory that writing to `target` leaves alone."""
        refuse_broadcast(target.shape, target.stride())
        shared = value.untyped_storage().data_ptr() == target.untyped_storage().data_ptr()
        return value.clone() if shared else value

    def function(self, name: str) -> Callable[..., Any]:
        found = _FUNCTIONS.get(name) or super().function(name)
        return functools.partial(_product, found) if name in ("matmul", "vecdot") else found

    def cannot(self, error: RuntimeError) -> bool:
        return super().cannot(error) or " not implemented for '" in str(error)  # as in 2.5

    def run(self, name: str, body: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            return super().run(name, body, args, kwargs)
        except torch.linalg.LinAlgError as error:
            raise np.linalg.LinAlgError(str(error)) from None

    def can_attend(self, q: Foreign, v: Foreign) -> bool:
        return True

    def attend(
        self, q: Array, k: Array, v: Array, mask: Array, bias: Array, causal: bool, scale: float
    ) -> Array:
        mask = mask if bias is None else torch.where(mask, bias, -torch.inf)
        grouped = q.shape[1] != k.shape[1]
        return F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=grouped
        )

    def if_finite(self, result: Foreign, otherwise: Callable[[], Array]) -> Array:
        return result if result.raw.is_meta or result.raw.isfinite().all() else otherwise()


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "astype": lambda x, dtype, copy=True: x.to(
        dtype, copy=copy, memory_format=torch.contiguous_format
    ),
    "conj": torch.conj_physical,
    "searchsorted": _searchsorted,
    "take": lambda x, indices, axis: x.index_select(axis, indices),
}

LIBRARY = Torch
