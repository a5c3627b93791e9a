"""The names that the user docs show are the recorded ones, as programs rely on them."""

import pytest

import dimtensor as dt
from tests.surface import RECORD, surface


def test_nothing_public_is_gone_changed_or_added_unnoticed():
    recorded, found = set(RECORD.read_text().splitlines()), set(surface())
    gone, new = ("\n".join(sorted(lines)) for lines in (recorded - found, found - recorded))
    record = "then run python -m tests.surface"
    assert not gone, f"if a program breaks, give its upgrade step in CHANGELOG.md; {record}\n{gone}"
    assert not new, f"make private what users do not need; {record}\n{new}"


@pytest.mark.parametrize("module", [dt, dt.fft, dt.linalg, dt.random, dt.testing])
def test_dir_shows_no_helper(module):
    assert {name for name in dir(module) if name[0] != "_"} == set(module.__all__)
