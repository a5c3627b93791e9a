"""The command as a process, and its workers."""

import os
import signal
import sys

import pytest

from dimtensor.tools import workers
from dimtensor.tools.discovery import find
from dimtensor.tools.settings import Flags, Projects
from tests.tools.folders import BUG, CLEAN

PADDING = "#" * workers.MIN_BATCH_BYTES + "\n"
SHADOWS = ("typing", "json", "random", "numpy", "pathspec", "pickle", "signal", "re2", "argparse")
WITH_PATCH = """
import os, signal, sys, time
from dimtensor.analysis.project import Project
from dimtensor.tools import command, workers

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
check = Project.check
def patched(self, path):
    if path.endswith("b.py"):
        {}
    return check(self, path)
Project.check = patched
sys.exit(command.main(["check", "--jobs=2"]))
"""

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="a patch reaches forks alone")


def finish(process):
    out, err = process.communicate(timeout=120)
    return process.returncode, out, err


def shadow(project):
    project.write({f"{name}.py": "open('ran', 'w')\n" for name in SHADOWS})


def test_nothing_in_the_current_folder_is_imported(project):
    shadow(project)
    project.write({"a.py": BUG.replace("numpy", "dimtensor") + PADDING, "b.py": BUG})
    code, out, err = finish(project.start("-m", "dimtensor", "check"))
    assert (code, err) == (1, "") and f"Found 2 errors in {len(SHADOWS) + 2} files" in out
    assert not os.path.exists("ran")


def test_spawned_workers_import_nothing_from_it_either(project, monkeypatch):
    shadow(project)
    project.write({"a.py": BUG + PADDING, "b.py": BUG})
    monkeypatch.setattr(workers, "START_METHOD", "spawn")
    assert project.paths("--jobs=2") == ["a.py", "b.py"]
    assert not os.path.exists("ran")


def test_numpy_is_not_loaded_for_other_libraries(project):
    project.write({"a.py": BUG, "b.py": "import torch\nx = torch.ones(2) + torch.ones(3)\n"})
    _, out, err = finish(project.start("-X", "importtime", "-m", "dimtensor", "check"))
    loaded = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert "Found 2 errors" in out and "pathspec" in loaded and "numpy" not in loaded


def test_batches_are_bounded_runs_of_neighbours(project):
    project.write({f"{number:02}.py": PADDING for number in range(40)})
    targets = find(["."], Projects(Flags()))
    batches = workers.split(targets, jobs=2)
    assert [path for batch in batches for path in batch.paths] == [one.path for one in targets]
    assert max(len(batch.paths) for batch in batches) == workers.MAX_BATCH_BYTES // 100_000


def test_the_last_batches_are_single_files(project):
    project.write({f"{number:02}.py": PADDING[-20_000:] for number in range(40)})
    batches = workers.split(find(["."], Projects(Flags())), jobs=2)
    assert [len(batch.paths) for batch in batches[-2:]] == [1, 1]


@needs_fork
def test_a_worker_takes_more_batches_until_it_has_had_its_share(project):
    project.write({f"{number}b.py": PADDING for number in range(7)})
    script = WITH_PATCH.format("print('pid', os.getpid(), flush=True)").replace("jobs=2", "jobs=1")
    sizes = (
        f"workers.MAX_BATCH_BYTES, workers.MAX_WORKER_BYTES = {len(PADDING)}, {3 * len(PADDING)}"
    )
    code, out, err = finish(project.start("-c", script.replace("sys.exit", f"{sizes}\nsys.exit")))
    pids = [line for line in out.splitlines() if line.startswith("pid")]
    assert (code, err) == (0, "") and "in 7 files" in out
    assert [pids.count(pid) for pid in dict.fromkeys(pids)] == [3, 4]  # none starts for the last


@needs_fork
def test_a_worker_that_dies_is_reported_and_the_rest_checked(project):
    project.write({"a.py": BUG, "b.py": CLEAN, "c.py": BUG + PADDING, "d.py": BUG})
    script = WITH_PATCH.format("os.kill(os.getpid(), signal.SIGKILL)")
    code, out, err = finish(project.start("-c", script))
    lines = out.splitlines()
    assert (code, err) == (2, "")
    assert [line[0] for line in lines[:4]] == [*"abcd"]
    assert "signal 9" in lines[1] and lines[1].endswith("[internal]")


@needs_fork
def test_ctrl_c_ends_all_without_a_traceback(project):
    project.write({"a.py": PADDING, "b.py": CLEAN})
    script = WITH_PATCH.format("print(os.getpid(), flush=True); time.sleep(100)")
    process = project.start("-c", script, start_new_session=True)
    worker = int(process.stdout.readline())
    os.killpg(process.pid, signal.SIGINT)
    assert finish(process) == (130, "", "")
    assert not os.path.exists(f"/proc/{worker}")


@needs_fork
def test_ctrl_c_during_a_fork_is_not_lost(project):
    project.write({"a.py": PADDING, "b.py": CLEAN})
    hook = "os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))"
    script = WITH_PATCH.format("pass").replace("sys.exit", f"{hook}\nsys.exit")
    assert finish(project.start("-c", script)) == (130, "", "")


def test_a_closed_pipe_gives_no_traceback(project):
    project.write({"a.py": BUG})
    reader, writer = os.pipe()
    os.close(reader)
    process = project.start("-m", "dimtensor", "check", stdout=writer)
    os.close(writer)
    assert finish(process) == (141, None, "")
