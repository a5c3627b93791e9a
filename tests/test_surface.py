"""The public surface is the recorded one. A program written against a release keeps working."""

from tests.surface import RECORD, surface


def test_nothing_public_is_gone_changed_or_added_unnoticed():
    recorded, found = set(RECORD.read_text().splitlines()), set(surface())
    assert not recorded - found, "these were public; a change must keep every old call working"
    assert not found - recorded, "if these are meant to be public, run python -m tests.surface"
