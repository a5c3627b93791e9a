"""Finds the files to check."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dimtensor.tools.environments import is_environment
from dimtensor.tools.exits import UsageError
from dimtensor.tools.files import absolute, shown
from dimtensor.tools.patterns import Patterns, leaves_out
from dimtensor.tools.settings import Projects, Settings, repository_of

SUFFIXES = (".py", ".ipynb")


@dataclass(frozen=True)
class Target:
    """A file, or a folder that cannot be listed, which is then reported as unreadable."""

    path: str
    settings: Settings


def find(names: Sequence[str], projects: Projects, force_exclude: bool = False) -> list[Target]:
    """Each named file and those in each named folder, once, with neighbours next to each other."""
    found: list[Target] = []
    for name in names:
        try:
            os.lstat(name)
        except OSError as error:
            raise UsageError(f"cannot read {name!r}: {error.strerror}") from None
        path = absolute(name)
        is_folder = os.path.isdir(path)
        settings = projects.settings(path if is_folder else path.parent)
        if not (force_exclude and is_excluded(path, settings)):
            found += walk(path, projects) if is_folder else [Target(str(path), settings)]
    if not found and not force_exclude:
        places = ", ".join(shown(absolute(name)) for name in names)
        raise UsageError(
            f"nothing was checked: there is no .py or .ipynb file in {places!r}, "
            "other than what `exclude` and .gitignore leave out"
        )
    unique: dict[str, Target] = {}
    for target in sorted(found, key=lambda target: os.path.islink(target.path)):
        unique.setdefault(os.path.realpath(target.path), target)
    return sorted(unique.values(), key=lambda target: target.path.split(os.sep))


def is_excluded(path: Path, settings: Settings) -> bool:
    inside = (one for one in (path, *path.parents) if not settings.home.is_relative_to(one))
    return any(leaves_out(settings.exclude, str(one), os.path.isdir(one)) for one in inside)


def walk(start: Path, projects: Projects) -> Iterator[Target]:
    """As Git does, it follows no link to a folder, which may lead to a loop or to a data set."""
    pending = [(start, projects.settings(start), _ignored_above(start, projects.settings(start)))]
    while pending:
        folder, settings, ignored = pending.pop()
        try:
            entries = list(os.scandir(folder))
        except OSError:
            yield Target(str(folder), settings)
            continue
        settings = projects.settings(folder, start)
        ignored = _ignored_in(folder, ignored) if settings.respects_gitignore else ()
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if not (not is_environment(entry.path) if is_folder else _is_source(entry.path)):
                continue
            if any(leaves_out(one, entry.path, is_folder) for one in (settings.exclude, ignored)):
                continue
            if is_folder:
                pending.append((Path(entry.path), settings, ignored))
            else:
                yield Target(entry.path, settings)


def _is_source(path: str) -> bool:
    """A broken link counts, so that it is reported. A pipe or a device does not."""
    return path.endswith(SUFFIXES) and (os.path.isfile(path) or not os.path.exists(path))


def _ignored_above(start: Path, settings: Settings) -> tuple[Patterns, ...]:
    """What the folders above ignore, unless that is `start` itself, which the user asked for."""
    top = repository_of(start) or settings.home
    ignored: tuple[Patterns, ...] = ()
    for folder in reversed((start, *start.parents)):
        if folder != top and folder.is_relative_to(top):
            ignored = _ignored_in(folder.parent, ignored)
            if leaves_out(ignored, str(folder), True):
                ignored = ()
    return ignored


def _ignored_in(folder: Path, above: tuple[Patterns, ...]) -> tuple[Patterns, ...]:
    names = [".gitignore"]
    if os.path.exists(folder / ".git"):
        above, names = (), [".git/info/exclude", *names]
    files = (folder / name for name in names if os.access(folder / name, os.R_OK))
    texts = (file.read_text("utf-8-sig", "surrogateescape") for file in files if file.is_file())
    return (*above, *(Patterns(folder, text.split("\n")) for text in texts))
