"""llama.cpp, through its C interface. `make bench` builds it for this CPU."""

from __future__ import annotations

import ctypes
import functools
import re
import sys
import weakref
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np

from benchmarks import gguf_files
from benchmarks.cache import cached
from dimtensor.models import Llama

KINDS = {16: ("BF16", "F16"), 8: ("Q8_0",), 4: ("Q4_0",)}
_FOLDER = f"llama.cpp-{llama_cpp.__version__}"
_ERROR = 4  # of `ggml_log_level`


def _log(level: int, text: bytes, _: object) -> None:
    if level == _ERROR:
        sys.stderr.write(text.decode(errors="replace"))


_LOG = llama_cpp.llama_log_callback(_log)
llama_cpp.llama_log_set(_LOG, None)
llama_cpp.llama_backend_init()


def describe() -> str:
    """What the build says that it uses, since one without vectors is several times slower."""
    features = re.findall(r"(\w+) = 1", llama_cpp.llama_print_system_info().decode())
    return f"llama.cpp of llama-cpp-python {llama_cpp.__version__}, with {' '.join(features)}"


def converted(name: str | Path, kind: str) -> Path:
    """The file of a model, named as for `from_pretrained`, in one of `KINDS`.

    All but BF16 come from llama.cpp's own quantizer, at its defaults.
    """

    def make(path: Path) -> None:
        if kind == "BF16":
            gguf_files.write(Llama.from_pretrained(name), path)
            return
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        source = bytes(converted(name, "BF16"))
        if llama_cpp.llama_model_quantize(source, bytes(path), ctypes.byref(options)):
            raise RuntimeError(f"llama.cpp could not quantize {name} to {kind}")

    return cached(f"{_FOLDER}/{Path(name).name}.{kind}.gguf", make)


class _PoolOptions(ctypes.Structure):
    """`ggml_threadpool_params`, which the Python package does not bind."""

    _fields_ = (
        ("cpumask", ctypes.c_bool * 512),
        ("n_threads", ctypes.c_int),
        ("prio", ctypes.c_int),
        ("poll", ctypes.c_uint32),
        ("strict_cpu", ctypes.c_bool),
        ("paused", ctypes.c_bool),
    )


@functools.cache
def _pool(threads: int) -> ctypes.c_void_p:
    """Without a pool that lasts, each step would set up its own."""
    library, options = llama_cpp.llama_cpp._lib, _PoolOptions()
    library.ggml_threadpool_params_init(ctypes.byref(options), threads)
    library.ggml_threadpool_new.restype = ctypes.c_void_p
    return ctypes.c_void_p(library.ggml_threadpool_new(ctypes.byref(options)))


class Model:
    def __init__(self, name: str | Path, kind: str) -> None:
        self.kind, self.file = kind, converted(name, kind)
        options = llama_cpp.llama_model_default_params()
        options.n_gpu_layers = 0
        options.load_mode = llama_cpp.LLAMA_LOAD_MODE_NONE  # a mapped file gets no huge pages
        self.handle = llama_cpp.llama_model_load_from_file(bytes(self.file), options)
        if not self.handle:
            raise RuntimeError(f"llama.cpp could not load {self.file}")
        weakref.finalize(self, llama_cpp.llama_model_free, self.handle)
        vocabulary = llama_cpp.llama_model_get_vocab(self.handle)
        self.vocab_size: int = llama_cpp.llama_vocab_n_tokens(vocabulary)


class Context:
    """One text of up to `room` tokens, and its cache."""

    def __init__(self, model: Model, room: int, threads: int, *, flash: bool = True) -> None:
        self.model, self.flash = model, flash
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = options.n_batch = room
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type, options.no_perf = int(flash), True
        self.handle = llama_cpp.llama_init_from_model(model.handle, options)
        if not self.handle:
            raise RuntimeError(f"llama.cpp could not make a context for {model.file}")
        weakref.finalize(self, llama_cpp.llama_free, self.handle)
        attach = llama_cpp.llama_cpp._lib.llama_attach_threadpool
        attach(ctypes.c_void_p(self.handle), _pool(threads), _pool(threads))

    def __str__(self) -> str:
        return f"llama.cpp: {self.model.kind}, flash attention {'on' if self.flash else 'off'}"

    def truncate(self, length: int = 0) -> None:
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self.handle), 0, length, -1)

    def read(self, batch: Batch) -> None:
        if status := llama_cpp.llama_decode(self.handle, batch.handle):
            raise RuntimeError(f"llama_decode gave {status}")
        llama_cpp.llama_synchronize(self.handle)

    def start_with(self, ids: Sequence[int]) -> None:
        """Holds just these tokens. Its cache is kept on the disk, as a long text takes long."""
        tokens, count = (llama_cpp.llama_token * len(ids))(*ids), ctypes.c_size_t()

        def make(path: Path) -> None:
            self.truncate()
            self.read(Batch(ids))
            llama_cpp.llama_state_seq_save_file(self.handle, bytes(path), 0, tokens, len(ids))

        name = f"{self.model.file.stem}.{zlib.crc32(tokens):08x}.flash{self.flash:d}.state"
        path = cached(f"{_FOLDER}/{name}", make)
        arguments = self.handle, bytes(path), 0, tokens, len(ids), ctypes.byref(count)
        if not llama_cpp.llama_state_seq_load_file(*arguments):
            raise RuntimeError(f"llama.cpp could not load {path}")

    def logits(self, rows: int = 1) -> Any:
        """`[rows, vocabulary]`, of the last batch."""
        found = llama_cpp.llama_get_logits(self.handle)
        return np.ctypeslib.as_array(found, (rows, self.model.vocab_size)).copy()


class Batch:
    """Tokens that are ready to be read. Only the last gets logits, unless `every` one is to."""

    def __init__(self, ids: Sequence[int], *, every: bool = False) -> None:
        self._ids = (llama_cpp.llama_token * len(ids))(*ids)
        self.handle = llama_cpp.llama_batch_get_one(self._ids, len(ids))
        if every:
            self.handle.logits = self._wanted = (ctypes.c_int8 * len(ids))(*[1] * len(ids))


def all_logits(model: Model, ids: Sequence[int], threads: int) -> Any:
    """`[len(ids), vocabulary]`: those of the token after each one, for a perplexity."""
    context = Context(model, len(ids), threads)
    context.read(Batch(ids, every=True))
    return context.logits(len(ids))
