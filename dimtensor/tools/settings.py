"""The settings for a folder: `[tool.dimtensor]` in the nearest pyproject.toml, under the flags."""

from __future__ import annotations

import argparse
import functools
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dimtensor.analysis.findings import CODES, OFF_BY_DEFAULT
from dimtensor.tools.environments import package_paths
from dimtensor.tools.exits import UsageError
from dimtensor.tools.files import absolute, shown
from dimtensor.tools.patterns import Patterns

BASELINE = "dimtensor-baseline.json"
ALWAYS_ON = ("internal", "syntax", "unreadable")
EXCLUDED = (".*", "__pycache__", "__pypackages__", "node_modules", "site-packages", "dist-packages")

_ROOT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
_KEYS = {
    "baseline": str,
    "disable": list,
    "enable": list,
    "environment": str,
    "exclude": list,
    "respect-gitignore": bool,
    "search-paths": list,
}
_TYPE_NAMES = {str: "a string", list: "a list of strings", bool: "true or false"}


@dataclass(frozen=True, eq=False)
class Settings:
    home: Path
    """The folder of the settings' file, or else the project's root."""
    codes: frozenset[str]
    exclude: tuple[Patterns, ...]
    respects_gitignore: bool
    search_paths: tuple[str, ...]
    baseline: Path
    names_baseline: bool
    """Whether the baseline was asked for, and so has to exist."""


@dataclass(frozen=True)
class Flags:
    """What overrides, or adds to, every project's settings. Paths start at the current folder."""

    config: str | None = None
    enable: Collection[str] = ()
    disable: Collection[str] = ()
    exclude: Collection[str] = ()
    no_respect_gitignore: bool = False
    search_path: Collection[str] = ()
    environment: str | None = None
    baseline: str | None = None

    @classmethod
    def of(cls, options: argparse.Namespace) -> Flags:
        return cls(**{k: v for k, v in vars(options).items() if k in cls.__dataclass_fields__})


class Projects:
    """Finds the settings of folders. A bad setting raises `UsageError`."""

    def __init__(self, flags: Flags) -> None:
        self._flags = flags
        self._table = functools.cache(_table)
        self._settings = functools.cache(self._make)
        self._nearest = functools.cache(self._look_up)

    def settings(self, folder: Path, start: Path | None = None) -> Settings:
        """`start` is the folder that the user named, if this one was found inside it."""
        root, file = self._nearest(folder)
        if self._flags.config:
            file = absolute(self._flags.config)
        return self._settings(root or _unmarked_root(start or folder), file)

    def home(self, folder: Path) -> Path:
        """`Settings.home`, without a look at the settings themselves."""
        root, file = self._nearest(folder)
        return file.parent if file else root or folder

    def _look_up(self, folder: Path) -> tuple[Path | None, Path | None]:
        """The nearest project root, and the nearest file with settings."""
        root, file = self._nearest(folder.parent) if folder != folder.parent else (None, None)
        marks = [mark for mark in _ROOT_MARKS if os.path.exists(folder / mark)]
        if marks == ["setup.py"] and os.path.exists(folder / "__init__.py"):
            marks = []  # a module of that name
        if "pyproject.toml" in marks and not self._flags.config:
            file = folder / "pyproject.toml" if _is_ours(folder / "pyproject.toml") else file
        return folder if marks else root, file

    def _make(self, root: Path, file: Path | None) -> Settings:
        flags, here = self._flags, Path.cwd()
        home = file.parent if file else root
        table = self._table(file) if file else {}
        where = f"{shown(file)}: [tool.dimtensor] " if file else ""

        def path(flag: str | None, key: str) -> Path | None:
            if flag is None and key in table:
                return absolute(home / os.path.expanduser(table[key]))
            return None if flag is None else absolute(flag)

        codes = frozenset(CODES) - OFF_BY_DEFAULT
        codes = _switch(codes, table.get("enable", ()), table.get("disable", ()), where)
        exclude = [
            Patterns(home, EXCLUDED),
            *(_exclusion(home, text, where) for text in table.get("exclude", ())),
            *(_exclusion(here, text, "--") for text in flags.exclude),
        ]
        search_paths = [
            *_folders(here, flags.search_path, "--search-path"),
            *_folders(home, table.get("search-paths", ()), f"{where}search-paths"),
            *(str(folder) for top in (root, home) for folder in (top, top / "src")),
            *package_paths(path(flags.environment, "environment"), (root, *_above(root))),
        ]
        baseline = path(flags.baseline, "baseline")
        return Settings(
            home,
            _switch(codes, flags.enable, flags.disable, "--"),
            tuple(exclude),
            table.get("respect-gitignore", True) and not flags.no_respect_gitignore,
            tuple(filter(os.path.isdir, dict.fromkeys(search_paths))),
            baseline or home / BASELINE,
            baseline is not None,
        )


def repository_of(folder: Path) -> Path | None:
    return next((f for f in (folder, *folder.parents) if os.path.exists(f / ".git")), None)


def _above(root: Path) -> list[Path]:
    """The folders from a project up to its repository, whose members may share an environment."""
    top = repository_of(root)
    return [folder for folder in root.parents if top and folder.is_relative_to(top)]


def _unmarked_root(folder: Path) -> Path:
    """The root of code that has no project file."""
    root = Path.cwd() if folder.is_relative_to(Path.cwd()) else folder
    while os.path.isfile(root / "__init__.py") and root != root.parent:
        root = root.parent
    return root


def _is_ours(file: Path) -> bool:
    """One that does not name us is not parsed: it may be a template, and not TOML."""
    try:
        named = b"dimtensor" in file.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {shown(file)}: {error.strerror}") from None
    return named and _section(file) is not None


def _section(file: Path) -> Any:
    import tomllib

    try:
        tools = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool")
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"cannot read {shown(file)}: {reason}") from None
    return tools.get("dimtensor") if isinstance(tools, dict) else None


def _table(file: Path) -> dict[str, Any]:
    if not isinstance(table := _section(file), dict):
        raise UsageError(f"{shown(file)} has no [tool.dimtensor] table")
    where = f"{shown(file)}: [tool.dimtensor]"
    for key, value in table.items():
        if key not in _KEYS:
            raise UsageError(f"{where} has no setting {key!r}; {_choices(key, _KEYS)}")
        items = value if isinstance(value, list) else ()
        if not isinstance(value, _KEYS[key]) or not all(isinstance(item, str) for item in items):
            raise UsageError(f"{where} {key} must be {_TYPE_NAMES[_KEYS[key]]}, not {value!r}")
    return table


def _choices(wrong: str, right: Collection[str]) -> str:
    import difflib

    near = difflib.get_close_matches(wrong, right, n=1)
    return f"did you mean {near[0]!r}?" if near else f"there are {', '.join(right)}"


def _switch(
    codes: frozenset[str], on: Iterable[str], off: Iterable[str], where: str
) -> frozenset[str]:
    """As in mypy, a code that is both enabled and disabled is on."""
    disabled = _codes(off, f"{where}disable")
    if kept := sorted(disabled.intersection(ALWAYS_ON)):
        raise UsageError(
            f"{where}disable: {kept[0]} cannot be switched off, as it means that code was not "
            "checked; exclude the file instead"
        )
    return codes - disabled | _codes(on, f"{where}enable")


def _codes(texts: Iterable[str], where: str) -> set[str]:
    codes = [code for text in texts for code in text.replace(",", " ").split()]
    for code in codes:
        if code not in CODES:
            raise UsageError(f"{where}: there is no code {code!r}; {_choices(code, CODES)}")
    return set(codes)


def _exclusion(base: Path, text: str, where: str) -> Patterns:
    """A pattern, or a path as a shell completes it."""
    if text.startswith("../") or (os.path.isabs(text) and Path(text).is_relative_to(base)):
        path = absolute(base / text)
        top = Path(path.anchor)
        patterns = Patterns(top, [f"/{path.relative_to(top).as_posix()}"])
    else:
        patterns = Patterns(base, [text[1:] if text.startswith("./") else text])
    if patterns.invalid:
        raise UsageError(f"{where}exclude: {text!r} is not a pattern as .gitignore has them")
    return patterns


def _folders(base: Path, texts: Iterable[str], where: str) -> list[str]:
    folders = [absolute(base / os.path.expanduser(text)) for text in texts]
    for folder in folders:
        if not os.path.isdir(folder):
            raise UsageError(f"{where}: {shown(folder)} is not a folder")
    return [str(folder) for folder in folders]
