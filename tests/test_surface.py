"""The public surface is the recorded one. A program written against a release keeps working."""

import pytest

import dimtensor as dt
from tests.surface import RECORD, surface


def test_nothing_public_is_gone_changed_or_added_unnoticed():
    recorded, found = set(RECORD.read_text().splitlines()), set(surface())
    gone, new = ("\n".join(sorted(lines)) for lines in (recorded - found, found - recorded))
    assert not gone, f"a change must keep every old call working, and these were public:\n{gone}"
    assert not new, f"if these are meant to be public, run python -m tests.surface:\n{new}"


@pytest.mark.parametrize("module", [dt, dt.fft, dt.linalg, dt.random, dt.testing])
def test_dir_shows_no_helper(module):
    assert {name for name in dir(module) if name[0] != "_"} == set(module.__all__)
