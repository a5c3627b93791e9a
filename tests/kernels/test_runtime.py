import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from dimtensor import kernels
from dimtensor.kernels._cpus import cgroup_limits, default_threads
from dimtensor.kernels._runtime import Runtime, runtime

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _restore_threads():
    threads = kernels.get_num_threads()
    yield
    kernels.set_num_threads(threads)


def test_the_extension_was_built_if_it_could_be():
    compiler = os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc"
    headers = Path(sysconfig.get_path("include"), "Python.h")
    if not (shutil.which(compiler.split()[0]) and headers.exists()):
        pytest.skip("this machine cannot build the extension")
    assert hasattr(runtime, "extension"), runtime.why_off
    if sys.platform == "linux" and platform.machine() == "x86_64":
        flags = set(Path("/proc/cpuinfo").read_text().split())
        needs = {
            "avx512vnni": {"avx512f", "avx512dq", "avx512bw", "avx512_vnni"},
            "avx512": {"avx512f", "avx512dq", "avx512bw"},
            "avxvnni": {"avx_vnni"},
            "avx2": {"avx2", "fma", "f16c"},
        }
        probe = [*compiler.split(), "-mavxvnni", "-E", "-xc", os.devnull]
        if subprocess.run(probe, capture_output=True).returncode:
            del needs["avxvnni"]
        assert list(runtime.available) == [name for name in needs if needs[name] <= flags]


def test_the_fastest_path_is_the_default_and_any_can_be_forced():
    default = Runtime("")
    assert default.native is next(iter(default.available.values()), None)
    for name in runtime.available:
        forced = Runtime(name)
        assert (forced.native.name, forced.why_off) == (name, None)
    with pytest.raises(ValueError, match=r"DIMTENSOR_KERNELS=sse cannot run here.*portable"):
        Runtime("sse")


def test_the_variable_switches_kernels_off():
    code = "from dimtensor import kernels; print(kernels.path(), bool(kernels.why_off()))"
    env = os.environ | {"DIMTENSOR_KERNELS": "portable"}
    output = subprocess.check_output([sys.executable, "-c", code], env=env, cwd=ROOT, text=True)
    assert output.split() == ["portable", "True"]


def test_without_the_extension_the_portable_path_runs(monkeypatch):
    monkeypatch.setitem(sys.modules, "dimtensor.kernels._native", None)
    bare = Runtime("")
    assert bare.native is None
    assert "not built" in bare.why_off
    with pytest.raises(ValueError, match="not built"):
        Runtime("avx2")


def test_set_num_threads():
    kernels.set_num_threads(3)
    with pytest.raises(ValueError, match="at least 1, not 0"):
        kernels.set_num_threads(0)
    with pytest.raises(TypeError):
        kernels.set_num_threads(1.5)
    assert kernels.get_num_threads() == 3
    kernels.set_num_threads(10**30)
    assert kernels.get_num_threads() == 256


def test_default_threads_follow_affinity_quota_and_environment(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    for quotas, variable, expected in [([], "", 6), ([9, 4], "0", 4), ([], "2,1", 2), ([], "8", 6)]:
        monkeypatch.setattr("dimtensor.kernels._cpus.cgroup_limits", lambda *_, q=quotas: q)
        monkeypatch.setenv("OMP_NUM_THREADS", variable)
        assert default_threads() == expected


V1 = "3:memory:/a\n2:cpu,cpuacct:/docker/a\n1:cpuset:/a"


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, [2]),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, [1]),
        ("0::/a", {}, []),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"}, [3]),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100"}, []),
    ],
)
def test_cgroup_limits(tmp_path, memberships, files, expected):
    for name, text in (files | {"cgroup": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cgroup_limits(tmp_path / "cgroup", tmp_path)) == expected
