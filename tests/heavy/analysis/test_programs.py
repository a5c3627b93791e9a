"""Runs the programs that the analysis is tested on, so that their marks are known to be true."""

import contextlib

import numpy as np
import pytest
import torch

from tests.analysis.marks import PROGRAMS, analyse, missed_bugs, name_of, with_each_bug

pytestmark = pytest.mark.filterwarnings("ignore")


def run(path, source):
    torch.manual_seed(0)
    np.random.seed(0)
    exec(compile(source, str(path), "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("path", PROGRAMS, ids=name_of)
def test_a_program_runs_and_its_bugs_do_not(path):
    run(path, path.read_text())
    survivors = []
    for line, buggy in with_each_bug(path.read_text()):
        with contextlib.suppress(Exception):
            run(path, buggy)
            # The other codes are for lines that run, and give wrong numbers.
            if {finding.code for finding in analyse(path, buggy).findings} <= {"shape"}:
                survivors.append(line)
    assert not survivors


@pytest.mark.parametrize("path", PROGRAMS, ids=name_of)
def test_each_bug_is_found(path):
    assert not missed_bugs(path)
