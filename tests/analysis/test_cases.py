"""The programs in cases/, which mark what must be found, and those in programs/, with their bugs.

In programs/, `# bug: old -> new` is an edit to its line that must be reported without the help of
the sizes under `__main__`. tests/heavy/analysis/test_programs.py tries them all, and runs them.
"""

import pytest

from tests.analysis.marks import (
    CASES,
    PROGRAMS,
    analyse,
    differences,
    missed_bugs,
    name_of,
    without_main,
)


@pytest.mark.parametrize("path", CASES, ids=name_of)
def test_a_case_gives_what_it_marks(path):
    assert not differences(path.read_text(), analyse(path))


@pytest.mark.parametrize("path", PROGRAMS, ids=name_of)
def test_a_program_is_clean(path):
    assert not analyse(path).findings
    assert not analyse(path, without_main(path)).findings


@pytest.mark.parametrize("path", PROGRAMS, ids=name_of)
def test_every_third_bug_is_found(path):
    assert not missed_bugs(path, step=3)
