"""How many threads this process can keep busy."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def default_threads() -> int:
    """The CPUs that this process may use, or fewer if `OMP_NUM_THREADS` asks for fewer.

    joblib, Dask and torchrun set that variable in their workers, to share a machine between them.
    """
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cpus or 1, *cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))]
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        limits.append(int(asked))
    return min(limits)


def cgroup_limits(memberships: Path, mount: Path) -> Iterator[int]:
    """The CPU quota of each cgroup, version 1 or 2, that holds this process, in whole CPUs."""
    for line in _read(memberships).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = PurePosixPath(path.lstrip("/"))
        # A parent's quota binds too, and in a container the mount's root is the process's group.
        for ancestor in (group, *group.parents):
            folder = mount / controllers / ancestor
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            match " ".join(_read(folder / name) for name in files).split():
                case [quota, period] if quota.isdecimal():
                    # Rounded down: spinning threads that overdraw a quota are all stopped.
                    yield max(1, int(quota) // int(period))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
