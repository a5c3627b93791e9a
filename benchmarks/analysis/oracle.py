"""Finds the edits that fail when run. It runs published code, so it has a process of its own."""

from __future__ import annotations

import ast
import contextlib
import functools
import gc
import importlib
import io
import logging
import os
import random
import re
import sys
import tempfile
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from benchmarks.analysis import corpus, edits, inputs, recipes, verdicts
from benchmarks.analysis.patience import TooSlow, within
from benchmarks.analysis.verdicts import Mutant, Trace, Verdicts

ATTEMPTS = 24
"""Draws of arguments for a function, which end once they have run every line with an edit."""
MAX_EDITS = 20
"""For one function, so that no long one decides the result."""
MAX_TRIALS = 4
MAX_SECONDS = 10


@dataclass(eq=False)
class Target:
    """A function to mutate, and the calls that run it, each with the lines that it reaches."""

    path: Path
    owner: str
    node: edits.Definition
    function: Any
    trials: list[tuple[Callable[[], None], set[int]]] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)

    @functools.cached_property
    def statements(self) -> dict[int, ast.stmt]:
        """The innermost statement at each line."""
        inside = [one for one in ast.walk(self.node) if isinstance(one, ast.stmt)]
        return {n: one for one in inside for n in range(one.lineno, (one.end_lineno or 0) + 1)}


def targets(paths: Sequence[Path]) -> list[Target]:
    """The functions of some imported files, beneath their decorators."""
    live = {
        (one.__code__.co_filename, one.__code__.co_firstlineno, one.__code__.co_name): one
        for one in gc.get_objects()
        if type(one) is types.FunctionType
    }
    return [
        Target(path, owner, node, function)
        for path in paths
        for owner, node in edits.definitions(ast.parse(path.read_bytes()))
        if (function := live.get((str(path), _first_line(node), node.name)))
    ]


def _first_line(node: edits.Definition) -> int:
    return node.decorator_list[0].lineno if node.decorator_list else node.lineno


def failure(trial: Callable[[], None]) -> str | None:
    """What a call raises, if anything."""
    try:
        with within(MAX_SECONDS), contextlib.redirect_stdout(io.StringIO()):
            trial()
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"
    return None


def observe(trial: Callable[[], None], watched: Sequence[Target]) -> str | None:
    """The original's failure. If there is none, the call becomes a trial of what it ran."""
    by_code = {target.function.__code__: target for target in watched}
    lines: dict[Target, set[int]] = {}
    traces: list[tuple[Target, Trace]] = []

    def on_call(frame: types.FrameType, *_: Any) -> Any:
        if (target := by_code.get(frame.f_code)) is None:
            return None
        traces.append((target, trace := Trace(str(target.path), [])))
        return _follower(target, lines.setdefault(target, set()), trace)

    sys.settrace(on_call)
    try:
        if failed := failure(trial):
            return failed
    finally:
        sys.settrace(None)
    for target, reached in lines.items():
        target.trials.append((trial, reached))
    for target, trace in traces:
        if trace.shapes and trace not in target.traces:
            target.traces.append(trace)
    return None


def _follower(target: Target, lines: set[int], trace: Trace) -> Any:
    running: ast.stmt | None = None

    def on_event(frame: types.FrameType, event: str, result: Any) -> Any:
        nonlocal running
        statement, value = target.statements.get(frame.f_lineno), None
        if event == "exception":
            running = None
        elif event == "return" or statement is not running:
            match running:
                case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                    value = frame.f_locals.get(name)
                case ast.AugAssign(ast.Name(name)):
                    value = frame.f_locals.get(name)
                case ast.Return():
                    value = result
            if running and isinstance(value, torch.Tensor):
                trace.shapes.append((running.lineno, list(value.shape)))
            running = statement
            lines.add(statement.lineno if statement else 0)
        return on_event

    return on_event


def _model(name: str) -> tuple[list[Target], list[Target]]:
    trials = list(importlib.import_module("benchmarks.analysis.models").trials(name))
    found = targets(corpus.files(name))
    for trial in trials:
        with contextlib.suppress(TooSlow):
            observe(trial, found)
    return found, []


def _package(name: str, seed: int) -> tuple[list[Target], list[Target]]:
    """The annotated functions, and the constructors of their classes."""
    recipe, paths = recipes.RECIPES[name](), []
    for path in corpus.files(name):
        module = ".".join(path.relative_to(corpus.PACKAGES).with_suffix("").parts)
        if re.fullmatch(recipe.modules or ".*", module) and "Float[" in path.read_text():
            importlib.import_module(module)
            paths.append(path)
    found = targets(paths)
    annotated = [t for t in found if any(map(inputs.has_shape, inputs.hints(t.function).values()))]
    annotated = [target for target in annotated if target.node.name != "__init__"]
    builders = {t.owner: t for t in found if t.node.name == "__init__"}
    for target in (target for target in annotated if target.owner not in recipe.unbuilt):
        owner = target.function.__globals__.get(target.owner)
        family = [cls.__name__ for cls in getattr(owner, "__mro__", ())]
        watched = [target, *(builders[one] for one in family if one in builders)]
        wanted = {target.statements[edit.line].lineno for edit in _edits(target, seed)}
        with contextlib.suppress(TooSlow):
            for attempt in range(ATTEMPTS if wanted else 2):
                drawn = seed * ATTEMPTS + attempt
                call = functools.partial(inputs.call, target.function, owner, recipe, drawn)
                failed = observe(functools.partial(call, True), watched)
                # Where the original breaks its own annotation, only an exception is a failure.
                if failed and failed.startswith(inputs.BrokenAnnotation.__name__):
                    observe(functools.partial(call, False), watched)
                reached = set().union(*(lines for _, lines in target.trials))
                if len(target.trials) >= (2 if wanted else 1) and wanted <= reached:
                    break
    return annotated, list(builders.values())


def _edits(target: Target, seed: int) -> list[edits.Edit]:
    draw = random.Random(f"{seed} {target.owner}.{target.node.name}")
    found = list(edits.edits(target.node, draw))
    return draw.sample(found, len(found))


@contextlib.contextmanager
def mutated(target: Target, edit: edits.Edit) -> Iterator[None]:
    """Give the function the edited code, for every caller that holds it."""
    lines = edit.apply(target.path.read_bytes()).splitlines(keepends=True)
    header = f"class {target.owner}:\n" if target.owner else ""
    text = header + b"".join(lines[target.node.lineno - 1 : target.node.end_lineno]).decode()
    code = compile(text, "<mutant>", "exec")
    for name in filter(None, (target.owner, target.node.name)):
        code = next(one for one in code.co_consts if getattr(one, "co_name", None) == name)
    original, target.function.__code__ = target.function.__code__, code
    try:
        yield
    finally:
        target.function.__code__ = original


def judge(counted: Sequence[Target], others: Sequence[Target], seed: int) -> Verdicts:
    result = Verdicts(len(counted), sum(bool(target.trials) for target in counted))
    for target in (*counted, *others):
        result.traces += target.traces[: MAX_TRIALS * 2]
        cases = []
        for edit in _edits(target, seed):
            line = target.statements[edit.line].lineno
            if trials := [trial for trial, lines in target.trials if line in lines]:
                cases.append((edit, trials[:: -(-len(trials) // MAX_TRIALS)]))
        for edit, trials in cases[:MAX_EDITS]:
            result.tried += 1
            with contextlib.suppress(TooSlow):
                with mutated(target, edit):
                    failed = next(((t, text) for t in trials if (text := failure(t))), None)
                if failed and not failure(failed[0]):
                    name = ".".join(filter(None, (target.owner, target.node.name)))
                    result.mutants.append(Mutant(str(target.path), name, edit, failed[1]))
    return result


def _confine(event: str, _: Any) -> None:
    if event in ("socket.connect", "socket.getaddrinfo", "socket.bind", "os.system"):
        raise PermissionError("the benchmark runs offline")


def main(seed: int, names: Sequence[str]) -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    sys.addaudithook(_confine)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable()
    recipes.excuse_imports()
    for name in names:
        found = _package(name, seed) if name in recipes.RECIPES else _model(name)
        result = judge(*found, seed)
        result.save(verdicts.place(name, seed))
        print(f"ran {name}: {len(result.mutants)} of {result.tried} edits fail", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main(int(sys.argv[1]), sys.argv[2:])
