"""The kernels' tests, on the NEON kernels, cross-compiled and emulated."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "dimtensor/kernels/csrc"
COMPILER = "aarch64-linux-gnu-gcc"
PACKAGES = "qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross"


def test_neon_kernels(tmp_path):
    assert shutil.which(COMPILER) and shutil.which("qemu-aarch64"), f"apt-get install {PACKAGES}"
    server = tmp_path / "server"
    sources = [*SOURCE.glob("*.c"), ROOT / "tests/heavy/neon/server.c"]
    flags = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror", "-static", "-pthread"]
    subprocess.run([COMPILER, *flags, f"-I{SOURCE}", *sources, "-lm", "-o", server], check=True)

    names = "rows", "linear", "levels", "integers", "attention", "training", "convolution"
    tests = [f"tests/kernels/test_{name}.py" for name in names]
    plugin = ["-p", "tests.heavy.neon.plugin", f"--neon-server={server}"]
    command = [sys.executable, "-m", "pytest", "-xv", *plugin, *tests]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-8000:]
    assert "[neon-" in done.stdout
    assert "neondot" in done.stdout

    older = ["qemu-aarch64", "-cpu", "cortex-a72", server]  # it has no dot product
    listing = subprocess.run(older, input="", capture_output=True, text=True, check=True).stdout
    assert [found.split()[0] for found in listing.split(",")] == ["neon"]
