"""Writing a file, or several, so that a failure leaves the old one whole.

The new file is written in a hidden folder, with whatever else its writer makes beside it. The
folder holds a lock, which the system frees when a process dies, so a later save can tell that it
was abandoned and remove it.
"""

from __future__ import annotations

import errno
import filecmp
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dimtensor.system.interrupts import Uninterrupted

if sys.platform != "win32":
    import fcntl

_SCRATCH = ".dimtensor-partial-"
_LOCK = ".dimtensor-lock"
_DESCRIPTORS = Path("/dev/fd")
_LISTED_PER_SAVE = 100  # entries of a folder, on average, so that filling one takes linear time
_saves_before_sweep: dict[Path, int] = {}


@contextmanager
def replacing(path: Path, *, atomic: bool = False) -> Iterator[Path]:
    """A path to write to. If the block succeeds, `path` gets that file's contents.

    The file is renamed to `path` where it can stand in for what is there. Otherwise it is copied
    in, as by `open(path, "wb")`: into a pipe or a device, and into a file that has other names,
    that this process has open for writing, or that cannot be renamed over. With `atomic`, such a
    file is replaced all the same, or the save fails. Standard output and error are added to.
    """
    target = Path(os.path.realpath(path))
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    if old is None:
        if not target.parent.is_dir():
            raise FileNotFoundError(f"cannot save {path}: there is no folder {target.parent}")
        with _scratch(target.parent, path.name) as partial:
            yield partial
            _rename(partial, target)
        return
    if path.is_dir():
        raise IsADirectoryError(f"cannot save {path}: it is a folder")
    writers = _writers(old)
    log = next((number for number in writers if _is_log(number, path)), None)
    if log is None and not os.access(path, os.W_OK):
        raise PermissionError(f"cannot save {path}: it is read-only")
    named = log is None and stat.S_ISREG(old.st_mode) and target.exists()
    beside = named and (atomic or os.access(target.parent, os.W_OK))
    with _scratch(target.parent if beside else Path(tempfile.gettempdir()), path.name) as partial:
        yield partial
        if beside and (atomic or (old.st_nlink == 1 and not writers)):
            try:
                _rename(partial, target)
                return
            except OSError as error:  # it is mounted, or another user's in a shared folder
                if atomic or error.errno not in (errno.EBUSY, errno.EPERM):
                    raise
        with partial.open("rb") as source, _opened(path, log) as sink:
            shutil.copyfileobj(source, sink)


@contextmanager
def replacing_in(folder: Path, *, last: str, stale: Iterable[str] = ()) -> Iterator[Path]:
    """An empty folder to write to. If the block succeeds, `folder` gets its files, less `stale`.

    A new `folder` appears in one step. In one that exists, other files stay, and so do those that
    would not change. If several do change, `last` is absent meanwhile, so that a reader who needs
    it never takes old files and new ones for a set.
    """
    target = Path(os.path.realpath(folder))
    if target.exists() and not target.is_dir():
        raise NotADirectoryError(f"cannot save into {folder}: it is a file")
    target.parent.mkdir(parents=True, exist_ok=True)
    with _scratch(target if target.exists() else target.parent, "new") as partial:
        partial.mkdir()
        yield partial
        names = [str(path.relative_to(partial)) for path in partial.rglob("*") if path.is_file()]
        changed = [name for name in names if not _same(partial / name, target / name)]
        gone = [name for name in stale if name not in names and os.path.lexists(target / name)]
        if several := len(changed) + len(gone) > 1 or bool(gone):
            changed = [*(name for name in changed if name != last), last]
        for path in (target / name for name in changed + gone):
            if path.is_dir():
                raise IsADirectoryError(f"cannot save {path}: it is a folder")
            if path.exists() and not os.access(path, os.W_OK):
                raise PermissionError(f"cannot save {path}: it is read-only")
        for name in changed:
            _settle(partial / name, target / name)
        if not target.exists():
            partial.rename(target)
            return
        leaving = [name for name in changed[::-1] + gone if os.path.lexists(target / name)]
        moves = [(target / name, partial.with_name("old") / name) for name in leaving if several]
        _move_all(moves + [(partial / name, target / name) for name in changed])


def _same(new: Path, old: Path) -> bool:
    return old.is_file() and filecmp.cmp(new, old, shallow=False)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """If one fails, those before it are undone."""
    with Uninterrupted(), ExitStack() as undo:
        for start, end in moves:
            end.parent.mkdir(parents=True, exist_ok=True)
            start.replace(end)
            undo.callback(end.replace, start)
        undo.pop_all()


def _rename(partial: Path, target: Path) -> None:
    _settle(partial, target)
    partial.replace(target)


def _settle(partial: Path, target: Path) -> None:
    """Put all of it on the disk, with as much of the old file's access as may be given."""
    with partial.open("r+b") as file:
        os.fsync(file.fileno())
    with suppress(FileNotFoundError):
        old, new = target.stat(), partial.stat()
        shutil.copystat(target, partial)
        os.utime(partial, ns=(new.st_atime_ns, new.st_mtime_ns))
        if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            with suppress(OSError):
                os.chown(partial, -1, old.st_gid)
                os.chown(partial, old.st_uid, -1)


def _writers(file: os.stat_result) -> list[int]:
    """The descriptors with which this process can write to a file."""
    found = []
    for number in sorted(map(int, os.listdir(_DESCRIPTORS))) if _DESCRIPTORS.is_dir() else ():
        with suppress(OSError):  # it was closed meanwhile
            if os.path.samestat(os.fstat(number), file) and _flags(number) & os.O_ACCMODE:
                found.append(number)
    return found


def _flags(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL)


def _is_log(descriptor: int, path: Path) -> bool:
    """Whether it is standard output or error, or `path` names it and it was opened to append."""
    appends = path == _DESCRIPTORS / str(descriptor) and _flags(descriptor) & os.O_APPEND
    return descriptor in (1, 2) or bool(appends)


def _opened(path: Path, log: int | None) -> BinaryIO:
    if log is None:
        return path.open("wb")
    for stream in (sys.stdout, sys.stderr):  # what was printed before comes first
        if stream is not None and not stream.closed:
            stream.flush()
    return open(log, "wb", closefd=False)


@contextmanager
def _scratch(parent: Path, name: str) -> Iterator[Path]:
    """A path with this name, in a private folder that lasts as long as the block."""
    if not os.access(parent, os.W_OK):
        raise PermissionError(f"cannot save {name}: the folder {parent} is read-only")
    _sweep(parent)
    while True:
        folder = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=parent))
        try:
            try:
                lock = (folder / _LOCK).open("ab")
            except FileNotFoundError:
                continue
            with lock:
                _take(lock, wait=True)
                if os.fstat(lock.fileno()).st_nlink:  # or another's sweep came before the lock
                    yield folder / name
                    return
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _sweep(parent: Path) -> None:
    """Remove what killed saves have left in a folder."""
    if wait := _saves_before_sweep.pop(parent, 0):
        _saves_before_sweep[parent] = wait - 1
        return
    names = os.listdir(parent) if os.access(parent, os.R_OK) else []
    if wait := len(names) // _LISTED_PER_SAVE:
        _saves_before_sweep[parent] = wait
    for folder in (parent / name for name in names if name.startswith(_SCRATCH)):
        with suppress(OSError):  # it is in use, or another sweep was quicker
            if _is_own_folder(folder):
                with (folder / _LOCK).open("ab") as lock:
                    if _take(lock, wait=False):
                        shutil.rmtree(folder, ignore_errors=True)
                folder.rmdir()  # NFS keeps it while the lock is open


def _is_own_folder(path: Path) -> bool:
    """In a shared folder, another user may have put anything under that name."""
    found = path.lstat()
    return os.name == "posix" and stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()


def _take(lock: BinaryIO, *, wait: bool) -> bool:
    """Whether the lock is now held. It never is on Windows, or on a file system without locks."""
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            return True
    return False
