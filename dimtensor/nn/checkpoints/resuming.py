"""The part of a checkpoint that resumes training: an optimizer, batches and the random state."""

from __future__ import annotations

import json
import operator
from collections.abc import Container, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

import dimtensor as dt
from dimtensor.core.tensor import Tensor
from dimtensor.nn.checkpoints.files import Checkpoint
from dimtensor.nn.checkpoints.key_matching import Faults, pair
from dimtensor.nn.stored import CheckpointError, Stored

TRAINING = "__training__."  # begins the key of every tensor that is not the model's
_RANDOM_KEY = "dimtensor.random"
_OPTIMIZED_KEY = "dimtensor.optimized"


class Resumable(Protocol):
    """An optimizer, or batches."""

    def state_dict(self) -> Mapping[str, Tensor]: ...

    def load_state_dict(self, state: Mapping[str, Tensor], /) -> None: ...


class Training:
    """What was passed to `save` or `load` beside the model. It may be nothing."""

    def __init__(self, optimizer: Resumable | None, batches: Resumable | None) -> None:
        parts = {"batches": batches, "optimizer": optimizer}
        self.parts = {role: part for role, part in parts.items() if part is not None}
        self.groups = [group["params"] for group in getattr(optimizer, "param_groups", ())]

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{TRAINING}{role}.{key}": x
            for role, part in self.parts.items()
            for key, x in part.state_dict().items()
        }

    def metadata(self, keys: Mapping[int, str]) -> dict[str, str]:
        """`keys` has the key of each saved tensor, by its id."""
        metadata = {_RANDOM_KEY: json.dumps(dt.random.get_state())} if self.parts else {}
        if self.groups:
            names = [[keys.get(id(p)) for p in group] for group in self.groups]
            metadata[_OPTIMIZED_KEY] = json.dumps(names)
        return metadata

    def match(
        self,
        checkpoint: Checkpoint,
        loaded: Sequence[tuple[Tensor, Stored]],
        implied: Container[int],
        faults: Faults,
    ) -> Match:
        """Find the state. `loaded` has each of the model's tensors, with what it is read from.

        `implied` has the ids of those that the model holds only through a result or a function.
        """
        states = {}
        for role, part in self.parts.items():
            prefix = f"{TRAINING}{role}."
            keys = [key for key in checkpoint.tensors if key.startswith(prefix)]
            if not keys:
                faults.append(f"missing: the state of the {role}; it was saved without {role}=")
                continue
            state = {key.removeprefix(prefix): checkpoint.tensors[key] for key in keys}
            if role == "optimizer" and _OPTIMIZED_KEY in checkpoint.metadata:
                state = _renumbered(state, self._places(checkpoint, loaded, faults))
            elif role == "optimizer":
                state = self._with_room_for(implied, state)
            try:
                expected = _expected(part, state)
            except ValueError as reason:  # it is another kind of optimizer
                faults.append(str(reason))
                continue
            # Fresh wrappers: two entries that are one object now need not be equal in the file.
            wanted = {prefix + key: x.detach() for key, x in expected.items()}
            pair(wanted, {prefix + key: stored for key, stored in state.items()}, faults)
            states[role] = state
        return Match(self.parts, states, _random_state(checkpoint, faults) if states else None)

    def _with_room_for(
        self, implied: Container[int], state: dict[str, Stored]
    ) -> dict[str, Stored]:
        """A state that names no parameters may lack the implied ones. They start afresh."""
        parameters = [p for group in self.groups for p in group]
        new = [i for i, p in enumerate(parameters) if id(p) in implied]
        old = [i for i in range(len(parameters)) if i not in new]
        if not new or f"{len(old)}.step" in state:
            return state
        fresh = {f"{i}.step": Stored.of(np.array(0, np.int64)) for i in new}
        return _renumbered(state, {str(then): str(now) for then, now in enumerate(old)}) | fresh

    def _places(
        self, checkpoint: Checkpoint, loaded: Sequence[tuple[Tensor, Stored]], faults: Faults
    ) -> dict[str, str]:
        """Each parameter's number in the optimizer now, by its number when it was saved.

        A parameter is known by the tensor that it is read from. Those that are not read keep their
        order.
        """
        sources = {id(x): id(stored) for x, stored in loaded}
        now = [[sources.get(id(p)) for p in group] for group in self.groups]
        if not any(map(any, now)):
            return {}
        read = set(sources.values())
        by_key = {key: id(x) for key, x in checkpoint.tensors.items() if id(x) in read}
        try:
            groups = json.loads(checkpoint.metadata[_OPTIMIZED_KEY])
            then = [[by_key.get(key) for key in group] for group in groups]
        except (ValueError, TypeError):
            faults.append(f"damaged: the metadata {_OPTIMIZED_KEY}")
            return {}
        old, new = _numbered(then), _numbered(now)
        if moved := {entry[:2] for entry in old} ^ {entry[:2] for entry in new}:
            odd = {source for _, source in moved}
            names = ", ".join([key for key, source in by_key.items() if source in odd][:3])
            faults.append(
                "optimizer: it was saved with other parameters or other groups"
                f"{names and f' (see {names})'}; build it as it was built then"
            )
            return {}
        return {str(a[2]): str(b[2]) for a, b in zip(old, new, strict=False)}


@dataclass
class Match:
    """The training state that a checkpoint holds for these parts."""

    parts: Mapping[str, Resumable]
    states: Mapping[str, Mapping[str, Stored]]
    random: Mapping[str, Any] | None

    def read(self) -> dict[str, dict[str, Tensor]]:
        return {
            role: {
                key: dt.asarray(state[key].read(x.dtype))
                for key, x in _expected(self.parts[role], state).items()
            }
            for role, state in self.states.items()
        }

    def restore(self, values: Mapping[str, Mapping[str, Tensor]]) -> None:
        """Hand over what `read` gave. If a part refuses it, all are as they were."""
        with ExitStack() as undo:
            if self.random:
                before = dt.random.get_state()
                dt.random.set_state(self.random)
                undo.callback(dt.random.set_state, before)
            for role, part in self.parts.items():
                # Ours is last, checks all before it takes any, and is too large to back up.
                if not hasattr(part, "_state_like"):
                    old = {key: x.copy() for key, x in part.state_dict().items()}
                    undo.callback(part.load_state_dict, old)
                try:
                    part.load_state_dict(values[role])
                except ValueError as reason:
                    raise CheckpointError(f"{reason}; nothing was loaded") from None
            undo.pop_all()


def _numbered(groups: Sequence[Sequence[int | None]]) -> list[tuple[int, int, int]]:
    """The group, the source (0 for none) and the number of each parameter, sorted."""
    members = [(i, source or 0) for i, group in enumerate(groups) for source in group]
    return sorted((*member, number) for number, member in enumerate(members))


def _renumbered(state: Mapping[str, Stored], places: Mapping[str, str]) -> dict[str, Stored]:
    split = {key.partition("."): stored for key, stored in state.items()}
    return {places.get(head, head) + dot + rest: x for (head, dot, rest), x in split.items()}


def _expected(part: Resumable, state: Mapping[str, Stored]) -> Mapping[str, Tensor]:
    """What `state` must look like. An optimizer's keys depend on what was frozen when it saved."""
    return part._state_like(state) if hasattr(part, "_state_like") else part.state_dict()


def _random_state(checkpoint: Checkpoint, faults: Faults) -> dict[str, Any] | None:
    try:
        state: dict[str, Any] = json.loads(checkpoint.metadata[_RANDOM_KEY])
        trial: Any = np.random.PCG64(0)
        trial.state = state
        if operator.index(state.get("forks", 0)) < 0:
            raise ValueError
    except (KeyError, ValueError, TypeError, OverflowError):
        faults.append(f"damaged or missing: the metadata {_RANDOM_KEY}")
        return None
    return state
