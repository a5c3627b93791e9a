"""What the analysis reports on unmodified code, and how much of it stays unknown."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.analysis import corpus
from dimtensor.analysis.findings import OFF_BY_DEFAULT
from dimtensor.analysis.project import Project

FILES_AT_ONCE = 60
SHAPED = re.compile(r"\b(Float|U?Int|Integer|Bool|Shaped|Num|Real|Complex)\d*\[")
NOT_CHECKED = ("internal", "limit", "syntax", "unreadable")


def annotated_functions(tree: ast.AST) -> list[range]:
    """The lines of each function that has one of jaxtyping's annotations in its signature."""
    return [
        range(node.lineno, (node.end_lineno or node.lineno) + 1)
        for node in ast.walk(tree)
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
        and SHAPED.search(ast.unparse(node.args) + ast.unparse(node.returns or ast.Pass()))
    ]


def _check(paths: Sequence[Path]) -> tuple[Counter[str], list[str]]:
    project, listed = Project(corpus.search_path()), []
    counts = Counter[str]()
    for path in paths:
        report, source = project.check(path), project.source(path)
        typed = annotated_functions(source.tree) if source and SHAPED.search(source.text) else []
        counts["functions"] += len(typed)
        counts["lines"] += len(source.lines) - len(set().union(*typed)) if source else 0
        for one in (one for one in report.findings if one.code not in OFF_BY_DEFAULT):
            where = "inside" if any(one.span.line in lines for lines in typed) else "outside"
            counts[one.code if one.code in NOT_CHECKED else f"{one.severity} {where}"] += 1
            line = source.line_at(one.span).strip() if source else ""
            head = f"{path}:{one.span.line}: {one.severity}: {one.message} [{one.code}]"
            listed.append(f"{head}\n    {line}")
        for shown in (shown for shown in report.shapes if shown.annotated):
            counts["known" if shown.known else "partly" if shown.is_tensor else "wholly"] += 1
    return counts, listed


def run(names: Sequence[str], show: bool, jobs: int) -> None:
    for name in names:
        paths, n = corpus.files(name), Counter[str]()
        batches = [paths[i : i + FILES_AT_ONCE] for i in range(0, len(paths), FILES_AT_ONCE)]
        with ProcessPoolExecutor(jobs) as pool:
            for counts, listed in pool.map(_check, batches):
                n += counts
                if show and listed and name not in corpus.HELD_OUT:
                    print(*listed, sep="\n", flush=True)
        stopped = ", ".join(f"{n[code]} {code}" for code in NOT_CHECKED)
        print(f"{name}: {len(paths):,} files; {stopped}")
        if n["functions"]:
            tensors = n["known"] + n["partly"]
            print(
                f"  {n['functions']:,} annotated functions: {n['error inside']} errors, "
                f"{n['warning inside']} warnings\n"
                f"  their assignments and returns that are not fully known:\n"
                f"    of those that are certainly tensors: {corpus.share(n['partly'], tensors)}\n"
                f"    if every value of unknown type is one too: "
                f"{corpus.share(n['partly'] + n['wholly'], tensors + n['wholly'])}"
            )
        print(
            f"  {n['lines']:,} lines without annotations: {n['error outside']} errors, "
            f"{n['warning outside']} warnings",
            flush=True,
        )
