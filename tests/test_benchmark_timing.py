"""The race, with contestants that only say how long they took."""

import pytest

from benchmarks import timing


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(timing, "settle", lambda: None)
    monkeypatch.setattr(timing, "RESULTS", [])


def race(seconds):
    return timing.race({name: iter(times).__next__ for name, times in seconds.items()}, 3)


def test_only_a_configuration_that_clearly_loses_to_its_own_peer_is_left_out():
    seconds = {
        timing.OURS: [1, 1, 1],
        "peer: steady": [2, 2, 2],
        "peer: unlucky at first": [9, 2, 1],
        "peer: slow": [3, 3, 3],
        "slow peer": [8, 8, 8],
    }
    assert race(seconds) == {name: x for name, x in seconds.items() if name != "peer: slow"}


def test_a_peer_counts_with_its_fastest_configuration(capsys):
    times = {timing.OURS: [1, 2, 2], "peer: a": [1, 8, 8], "peer: b": [3, 3, 4]}
    timing.report("work", times, lambda seconds: (1 / seconds, "the limit"))
    assert timing.RESULTS == [("work", 2, "50% of the limit", {"peer": [3, 1.5, 2]})]
    assert "2.00 [1.50, 3.00]  peer: b" in capsys.readouterr().out
