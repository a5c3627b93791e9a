"""The published code that is measured. It is installed when first needed, outside the project."""

from __future__ import annotations

import importlib.metadata
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from benchmarks import cache
from dimtensor.analysis.project import installed_paths

CACHE = cache.FOLDER
PACKAGES = CACHE / "packages"

PINNED = (
    "alphafold3-pytorch==0.8.3",
    "linear-operator==0.5.3",
    "nerfstudio==1.1.5",
    "sae-lens==5.11.0",
    "timm==1.0.32",
    "torchvision==0.29.1",
    "transformer-lens==2.16.1",
    # What their tensor code calls. Their other dependencies are not needed.
    "better-abc==0.0.3",
    "einx==0.4.3",
    "fancy-einsum==0.0.3",
    "frozendict==2.5.1",
    "hyper-connections==0.4.11",
    "torch-einops-utils==0.2.11",
)

ANNOTATED = ("transformer_lens", "linear_operator", "alphafold3_pytorch", "sae_lens")
PLAIN = ("transformers", "timm", "torchvision", "scipy", "sklearn", "stdlib")
MODELS = ("llama", "bert", "vit", "whisper")
HELD_OUT_PACKAGES = ("nerfstudio",)
HELD_OUT_MODELS = ("t5", "swin")
ALL_MODELS = (*MODELS, *HELD_OUT_MODELS)
HELD_OUT = (*HELD_OUT_PACKAGES, *HELD_OUT_MODELS)
"""The analysis is not tuned on these, so only their totals are printed."""


def install() -> None:
    stamp, wanted = CACHE / "installed.txt", "\n".join(PINNED)
    if not stamp.exists() or stamp.read_text() != wanted:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "--upgrade", "--target", str(PACKAGES), *PINNED], check=True)
        stamp.write_text(wanted)


def search_path() -> list[str]:
    return [str(PACKAGES), *installed_paths()]


def locate(name: str) -> Path:
    """The file or folder of a package, of one of transformers' models, or of a path."""
    if name == "stdlib":
        return Path(sysconfig.get_path("stdlib"))
    if name in ALL_MODELS:
        return locate("transformers") / "models" / name / f"modeling_{name}.py"
    for folder in (*search_path(), os.curdir):
        if (path := Path(folder, name)).exists():
            return path.absolute()
    raise SystemExit(f"{name} is neither an installed package nor a path")


def files(name: str) -> list[Path]:
    root = locate(name)
    found = sorted(root.rglob("*.py")) if root.is_dir() else [root]
    return [path for path in found if "site-packages" not in path.relative_to(root).parts]


def version(name: str) -> str:
    """The release that a package or a model comes from."""
    package = "transformers" if name in ALL_MODELS else name
    return next(iter(importlib.metadata.distributions(name=package, path=search_path()))).version


def share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / whole:.1%})" if whole else "none"
