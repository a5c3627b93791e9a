"""The devices, of which there is one."""

from __future__ import annotations

CPU = "cpu"


def check_device(device: object) -> None:
    """Refuse a `device=` argument that asks for anything but the CPU."""
    if device is not None and device != CPU:
        raise ValueError(f"the only device is {CPU!r}, not {device!r}")
