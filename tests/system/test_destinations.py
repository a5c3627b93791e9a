"""Every writer, on whatever a path can name."""

import errno
import gzip
import io
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import dimtensor as dt
from dimtensor import nn
from dimtensor.system import files

pytestmark = pytest.mark.skipif(os.name != "posix", reason="pipes, links and locks")

VALUES = [1.0, 2.0]
WRITERS = {
    "savetxt": (dt.savetxt, lambda data: np.loadtxt(io.BytesIO(data))),
    "save": (dt.save, lambda data: np.load(io.BytesIO(data))),
    "nn.save": (lambda path, x: nn.save({"x": x}, path), lambda b: safetensors.numpy.load(b)["x"]),
}
every_writer = pytest.mark.parametrize("writer", WRITERS)


def write(writer, path):
    WRITERS[writer][0](path, dt.asarray(VALUES))


def parse(writer, data):
    return WRITERS[writer][1](data).tolist()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.npy"


def forbid(monkeypatch, path):
    """Root may write anywhere, so a mode would not do."""
    monkeypatch.setattr(os, "access", lambda asked, mode: Path(asked) != path or mode != os.W_OK)


@every_writer
def test_a_pipe_behind_a_link(path, writer):
    os.mkfifo(pipe := path.with_name("pipe"))
    path.symlink_to(pipe)
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)  # it ends at the first close
        write(writer, path)
        assert parse(writer, received.result()) == VALUES
    assert pipe.is_fifo() and path.is_symlink()


def test_a_terminal():
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb"):
        dt.savetxt(os.ttyname(terminal), dt.asarray([7]), "%d")
        assert shown.read(1) == b"7"


def test_the_open_ends_of_a_pipe():
    source, sink = os.pipe()
    with open(source, "rb") as reader, open(sink, "wb") as stream:
        dt.save(stream, dt.asarray(VALUES))
        stream.close()
        assert dt.load(reader).tolist() == VALUES


def test_a_checkpoint_is_not_read_from_a_pipe(path):
    os.mkfifo(path)
    with pytest.raises(nn.CheckpointError, match="is a pipe or a device"):
        nn.load(nn.Linear(1, 1), path)


PRINTER = """
import sys, dimtensor as dt
print("before")
for number, name in enumerate(sys.argv[1:]):
    dt.savetxt(name, dt.asarray([number]), "%d")
print("after")
"""


@pytest.mark.parametrize("mode", ["w", "a"])
def test_the_log_behind_standard_output(path, mode):
    with path.open(mode) as log:
        print("earlier", file=log, flush=True)
        subprocess.run([sys.executable, "-c", PRINTER, "/dev/fd/1", path], stdout=log, check=True)
    assert path.read_text().split() == ["earlier", "before", "0", "1", "after"]


def test_a_descriptor_that_appends(path):
    path.write_text("earlier\n")
    with path.open("a") as log:
        dt.savetxt(f"/dev/fd/{log.fileno()}", dt.asarray([7]), "%d")
    assert path.read_text() == "earlier\n7\n"


@pytest.mark.parametrize("writer", ["savetxt", "nn.save"])
def test_an_open_file_without_a_name(tmp_path, writer):
    with tempfile.TemporaryFile(dir=tmp_path) as file:
        write(writer, f"/dev/fd/{file.fileno()}")
        assert (parse(writer, file.read()), list(tmp_path.iterdir())) == (VALUES, [])


@pytest.mark.parametrize("writer", ["savetxt", "save"])
def test_a_file_that_is_open_for_writing(path, writer):
    with path.open("w+b") as file:
        write(writer, path)
        assert parse(writer, file.read()) == VALUES


@every_writer
def test_a_reader_keeps_the_old_file(path, writer):
    path.write_bytes(b"old")
    with path.open("rb") as file:
        write(writer, path)
        assert (file.read(), parse(writer, path.read_bytes())) == (b"old", VALUES)


@every_writer
def test_hard_links(path, writer):
    path.write_bytes(b"old" * 100)
    (twin := path.with_name("twin")).hardlink_to(path)
    write(writer, path)
    assert parse(writer, path.read_bytes()) == VALUES
    assert twin.read_bytes() == (b"old" * 100 if writer == "nn.save" else path.read_bytes())


def test_a_link_to_a_new_file_is_packed_by_its_own_suffix(tmp_path):
    (link := tmp_path / "table.gz").symlink_to("blob")
    write("savetxt", link)
    assert parse("savetxt", gzip.decompress((tmp_path / "blob").read_bytes())) == VALUES


@every_writer
def test_a_file_keeps_its_owner_and_mode_but_not_its_time(path, writer):
    path.touch(0o600)
    os.utime(path, (0, 0))
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    old = path.stat()
    write(writer, path)
    new = path.stat()
    assert (new.st_uid, new.st_gid, new.st_mode) == (old.st_uid, old.st_gid, old.st_mode)
    assert new.st_mtime > 0


@every_writer
def test_a_read_only_file_is_kept(path, writer, monkeypatch):
    path.write_bytes(b"old")
    forbid(monkeypatch, path)
    with pytest.raises(PermissionError, match="read-only"):
        write(writer, path)
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize("mounted", [False, True])
def test_a_file_that_cannot_be_renamed_over(path, monkeypatch, mounted):
    def busy(*_):
        raise OSError(errno.EBUSY, "it is mounted")

    path.write_bytes(b"old")
    if mounted:
        monkeypatch.setattr(Path, "replace", busy)
    else:
        forbid(monkeypatch, path.parent)
    with pytest.raises(OSError, match=r"mounted|read-only"):
        write("nn.save", path)
    assert path.read_bytes() == b"old"
    write("savetxt", path)
    assert parse("savetxt", path.read_bytes()) == VALUES


def test_saves_at_the_same_time_leave_each_other_alone(path):
    with files.replacing(slow := path.with_name("slow")) as partial:
        partial.write_bytes(b"whole")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, ["save"] * 40, [path] * 40))
    assert (slow.read_bytes(), parse("save", path.read_bytes())) == (b"whole", VALUES)
    assert set(path.parent.iterdir()) == {path, slow}


def test_a_large_folder_is_swept_but_not_listed_at_every_save(path, monkeypatch):
    for number in range(400):
        path.with_name(str(number)).touch()
    listdir, listed = os.listdir, []
    monkeypatch.setattr(os, "listdir", lambda folder: listed.append(folder) or listdir(folder))
    write("save", path)
    (abandoned := path.with_name(".dimtensor-partial-x")).mkdir()
    for _ in range(5):
        write("save", path)
    assert (listed.count(path.parent), abandoned.exists()) == (2, False)
