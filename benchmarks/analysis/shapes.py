"""Compares the inferred shapes with those of the tensors that the original code made when run.

This also says fairly how much stays unknown: of the statements that did give a tensor, those whose
shape is not fully known, whether or not the analysis saw that it is a tensor.
"""

from __future__ import annotations

import ast
import operator
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from benchmarks.analysis import corpus
from benchmarks.analysis.verdicts import Trace, Verdicts
from dimtensor.analysis.findings import Shown
from dimtensor.analysis.project import Project

ARITHMETIC: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


def _axes(option: str) -> list[str] | None:
    """The axes in the text of one shape. None if it is the text of something else."""
    if not (option.startswith("(") and option.endswith(")")):
        return None
    axes, depth = [""], 0
    for character in option[1:-1]:
        depth += (character in "([") - (character in ")]")
        if depth < 0:
            return None
        if character == "," and depth == 0:
            axes.append("")
        else:
            axes[-1] += character
    return [axis.strip() for axis in axes if axis]


def _value(node: ast.expr, sizes: Mapping[str, int]) -> int | None:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in ARITHMETIC:
        left, right = _value(node.left, sizes), _value(node.right, sizes)
        if left is not None and right:
            return int(ARITHMETIC[type(node.op)](left, right))
    return sizes.get(ast.unparse(node))


def fit(option: str, shape: Sequence[int], sizes: Mapping[str, int]) -> dict[str, int] | None:
    """The sizes by name, with those that this shape adds. None if the text cannot describe it."""
    if (axes := _axes(option)) is None:
        return dict(sizes) if "?" in option else None
    runs = [i for i, axis in enumerate(axes) if re.match(r"\*|\.\.\.", axis)]
    if len(axes) - len(runs) > len(shape) or (not runs and len(axes) != len(shape)):
        return None
    head, tail = (axes[: runs[0]], axes[runs[-1] + 1 :]) if runs else (axes, [])
    found = dict(sizes)
    for axis, size in (
        *zip(head, shape, strict=False),
        *zip(tail[::-1], shape[::-1], strict=False),
    ):
        try:
            node = ast.parse(axis, mode="eval").body
        except SyntaxError:
            continue
        if _value(node, found) not in (None, size):
            return None
        found[ast.unparse(node)] = size
    return found


def contradictions(trace: Trace, shown: Mapping[int, Shown]) -> Iterator[tuple[int, str]]:
    """Within one call, a rank or a number that is wrong, or a name that has two sizes."""
    sizes: dict[str, int] = {}
    for line, shape in trace.shapes:
        if line in shown:
            fits = [fit(option, shape, sizes) for option in shown[line].text.split(" | ")]
            if fits.count(None) == len(fits):
                earlier = {name: size for name, size in sizes.items() if not name.isdigit()}
                yield line, f"inferred {shown[line].text}, but ran {tuple(shape)} after {earlier}"
            elif len(fits) == 1:
                sizes = fits[0] or {}


def _tells_nothing(text: str) -> bool:
    """Whether no branch shows a size."""
    return not re.search(r"[^\W_]", text.replace("None", ""))


def run(subjects: Mapping[str, Verdicts], show: bool) -> None:
    for name, verdicts in subjects.items():
        project, wrong = Project(corpus.search_path()), {}
        shown = {
            path: {one.span.line: one for one in project.check(path).shapes}
            for path in {trace.path for trace in verdicts.traces}
        }
        for trace in verdicts.traces:
            for line, text in contradictions(trace, shown[trace.path]):
                wrong[trace.path, line] = text
        ran = {
            (trace.path, line): shown[trace.path].get(line)
            for trace in verdicts.traces
            for line, _ in trace.shapes
        }
        if name not in corpus.ALL_MODELS:
            ran = {place: one for place, one in ran.items() if one is None or one.annotated}
        unknown = {place: one for place, one in ran.items() if one is None or not one.known}
        if show and name not in corpus.HELD_OUT:
            for (path, line), text in sorted(wrong.items()):
                print(f"contradicted {path}:{line}: {text}")
            reasons = Counter(
                one.reason if one else "no shape is shown" for one in unknown.values()
            )
            for reason, count in reasons.most_common(15):
                print(f"  {count:4} unknown: {reason}")
        blank = sum(one is None or _tells_nothing(one.text) for one in unknown.values())
        print(
            f"{name}: of the statements that gave a tensor, {corpus.share(len(unknown), len(ran))} "
            f"are not fully known, and {corpus.share(blank, len(ran))} not at all; "
            f"{len(wrong)} are contradicted",
            flush=True,
        )
