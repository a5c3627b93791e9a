"""A pytest plugin that sends every kernel call to server.c, running under an emulator.

The server first prints each instruction set: its name, its panel width, and each kernel with its
number and a letter for each argument: r and w for arrays read and written, q and d for integers and
reals. A call is the kernel's number and its arguments. An array is the whole span of memory that it
lies in, so that strides and misalignment arrive as they are. The reply is the status, and the span
of each written array.
"""

import ctypes
import struct
import subprocess
from functools import partial
from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds

from dimtensor.kernels._runtime import runtime

DTYPES = [np.dtype(name) for name in ("float32", "int32", "int64", "bool", "uint8", "uint16")]


def pytest_addoption(parser):
    parser.addoption("--neon-server")


def pytest_load_initial_conftests(early_config):
    command = ["qemu-aarch64", early_config.known_args_namespace.neon_server]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    early_config.add_cleanup(server.communicate)
    runtime.available = {}
    for listing in server.stdout.readline().decode().split(","):
        path, panel, *signatures = listing.split()
        runtime.available[path] = SimpleNamespace(name=path, panel=int(panel))
        for name, number, roles in (signature.split(":") for signature in signatures):
            setattr(runtime.available[path], name, partial(call, server, int(number), roles))
    runtime.extension = SimpleNamespace(
        set_threads=lambda _: None, force_reclaim=lambda _: None, repeat=None
    )


def integers(*values):
    return struct.pack(f"<{len(values)}q", *values)


def span(array):
    start, end = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    return start, end - start


def encode(role, value):
    if role in "qd":
        return struct.pack("<" + role, value)
    if value is None:
        return integers(-1)
    value = np.asarray(value)
    start, size = span(value)
    dtype = DTYPES.index(value.dtype) if value.dtype in DTYPES else -1
    header = value.ndim, dtype, start % 16, value.ctypes.data - start, size
    return integers(*header, *value.shape, *value.strides) + ctypes.string_at(start, size)


def call(server, number, roles, *args):
    def receive():
        return server.stdout.read(*struct.unpack("<q", server.stdout.read(8)))

    pairs = list(zip(roles, args, strict=True))
    server.stdin.write(integers(number) + b"".join(encode(*pair) for pair in pairs))
    server.stdin.flush()
    status = receive().decode()
    for role, value in pairs:
        if role == "w" and value is not None:
            start, size = span(value)
            ctypes.memmove(start, receive(), size)
    if status not in ("", "declined"):
        raise ValueError(status)
    return not status
