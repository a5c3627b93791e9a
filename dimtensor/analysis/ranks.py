"""An input of unknown rank is tried at several. What fails at all of them is a fault."""

from __future__ import annotations

from typing import NamedTuple

from dimtensor.analysis.state.paths import Fault
from dimtensor.analysis.state.values import Function

RANKS = (3, 4, 2, 5, 1, 6, 0)
"""Those that an input without an annotation is tried at, the likeliest first."""


def ranks_for(function: Function) -> list[int]:
    """`RANKS`, but 2 comes first where the input is tokens."""
    is_tokens = any(a.arg.endswith(("ids", "idx", "tokens")) for a in function.node.args.args[:2])
    return sorted(RANKS, key=lambda rank: is_tokens and rank != 2)


class Trial(NamedTuple):
    """What went wrong at one rank."""

    rank: int | None
    faults: list[Fault]

    @property
    def fatal(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.is_on_main_path()]

    def clears(self, fault: Fault) -> bool:
        """Whether the branch with a fault at another rank works at this one."""
        rivals = {fork.test.negated for fork in fault.forks}
        is_reached = all(any(fork.test in rivals for fork in one.forks) for one in self.fatal)
        place = fault.what.sites[0].node
        return is_reached and all(one.what.sites[0].node is not place for one in self.faults)


def at_every_rank(trials: list[Trial]) -> list[Fault]:
    """The faults that no rank avoids."""
    if allowed := next((trial for trial in trials if not trial.fatal), None):
        return [f for f in allowed.faults if not any(trial.clears(f) for trial in trials)]
    return max(trials, key=_likelihood).fatal if trials else []


def _likelihood(trial: Trial) -> tuple[bool, bool, int, bool]:
    """The rank that was meant runs, or is a common one that gets far and fails over sizes."""
    runs = all(fault.what.code != "shape" for fault in trial.fatal)
    first = trial.fatal[0].what
    is_about_rank = any(word in first.message for word in (" axes", "rank", "out of range"))
    return runs, trial.rank not in (0, 6), first.step, not is_about_rank
