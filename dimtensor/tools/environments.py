"""Where an environment keeps its packages. It is only read: its Python is never started."""

from __future__ import annotations

import ast
import contextlib
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from dimtensor.analysis.reading.sources import installed_paths
from dimtensor.tools.exits import UsageError
from dimtensor.tools.files import absolute, shown

_LAYOUTS = (
    "lib*/py*/site-packages",
    "Lib/site-packages",
    "local/lib/python*/dist-packages",
    "lib/python*/dist-packages",
)


def is_environment(folder: str | Path) -> bool:
    return any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta"))


def package_paths(chosen: Path | None, projects: Iterable[Path]) -> list[str]:
    """The import path of the chosen environment, else the active one, a project's, or ours."""
    if chosen and not _packages(chosen):
        raise UsageError(f"{shown(chosen)} is not a Python environment: it has no site-packages")
    is_base = os.environ.get("CONDA_DEFAULT_ENV") == "base"  # which is active in every shell
    candidates = [
        chosen,
        _active(),
        *(project / name for project in projects for name in (".venv", "venv")),
        None if is_base else os.environ.get("CONDA_PREFIX"),
    ]
    found = (_packages(absolute(candidate)) for candidate in candidates if candidate)
    added = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return [*map(os.path.abspath, added), *(next(filter(None, found), None) or _ours())]


def _active() -> str | Path | None:
    """pre-commit activates a hook's own environment, which has none of the project's packages.
    The one that was active before is still on the path."""
    active = os.environ.get("VIRTUAL_ENV")
    if active and _is_a_hooks(Path(active)):
        folders = (Path(folder).parent for folder in os.get_exec_path() if os.path.isabs(folder))
        virtual = (folder for folder in folders if os.path.exists(folder / "pyvenv.cfg"))
        return next((folder for folder in virtual if not _is_a_hooks(folder)), None)
    return active


def _is_a_hooks(environment: Path) -> bool:
    return any(environment.glob(".install_state_v*"))


def _ours() -> list[str]:
    paths = [path for path in installed_paths() if path != sysconfig.get_path("scripts")]
    return [*paths, *_packages(Path(sys.prefix))]


def _packages(environment: Path) -> tuple[str, ...]:
    """For an environment's folder, its Python or its site-packages."""
    if os.path.isfile(environment):
        in_scripts = environment.parent.name in ("bin", "Scripts")
        environment = environment.parents[in_scripts]
    sites = _sites(environment)
    config = _text(environment / "pyvenv.cfg")
    shares = re.search(r"(?im)^include-system-site-packages *= *true", config)
    if shares and (home := re.search(r"(?m)^home *= *(.+)", config)):
        sites += _sites(Path(home[1])) or _sites(Path(home[1]).parent)
    return tuple(os.path.abspath(path) for site in sites for path in (site, *_editable(site)))


def _sites(prefix: Path) -> list[Path]:
    if prefix.name in ("site-packages", "dist-packages") and os.path.isdir(prefix):
        return [prefix]
    found = (site for layout in _LAYOUTS for site in sorted(prefix.glob(layout)))
    return list(dict.fromkeys(site.resolve() for site in found))


def _editable(site: Path) -> Iterator[Path]:
    """The folders that editable installs add, by .pth files and by setuptools' finders."""
    for file in sorted(site.glob("*.pth")):
        for line in _text(file).splitlines():
            if line.strip() and not line.startswith(("#", "import ", "import\t")):
                yield site / line.rstrip()
    for file in sorted(site.glob("__editable__*_finder.py")):
        if mapping := re.search(r"(?m)^MAPPING\b.*?= *(\{.*\})$", _text(file)):
            with contextlib.suppress(ValueError, SyntaxError):
                for name, place in ast.literal_eval(mapping[1]).items():
                    if Path(place).stem == name:
                        yield Path(place).parent


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""
