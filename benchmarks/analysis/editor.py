"""How soon `dimtensor lsp` answers an edit, and its memory over many. It needs Linux's /proc."""

from __future__ import annotations

import ast
import asyncio
import contextlib
import os
import random
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Iterator
from pathlib import Path
from statistics import median

from lsprotocol import types
from pygls.lsp.client import LanguageClient

from benchmarks.analysis import corpus, cost
from dimtensor.tools.lsp.server import IDLE

FILES, EDITS_A_FILE = 5, 12
MANY_EDITS, EDITS_A_BURST = 10_000, 10
TARGET_SECONDS = 0.2
SMALL_FILE = """\
import torch
from jaxtyping import Float

def attend(x: Float[torch.Tensor, "b s d"], heads: int):
    b, s, d = x.shape
    q = x.view(b, s, heads, d // heads).transpose(1, 2)
    scores = q @ q.mT
    return (scores.softmax(-1) @ q).reshape(b, s, d)

def center(x: Float[torch.Tensor, "n d"]):
    mean = x.mean(-1, keepdim=True)
    return x - mean

def gram(x: Float[torch.Tensor, "n d"]):
    rows = x.T
    product = rows @ x
    return product
"""


class Session:
    """One server, and the file that is open in it."""

    def __init__(self) -> None:
        self.client = LanguageClient("benchmark", "1")
        self.uri, self.version = "", 0
        self._answered = asyncio.Event()

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def published(params: types.PublishDiagnosticsParams) -> None:
            if (params.uri, params.version) == (self.uri, self.version):
                self._answered.set()

    async def open(self, path: Path) -> None:
        self.uri, self.version = path.as_uri(), 0
        item = types.TextDocumentItem(self.uri, "python", 0, path.read_text(encoding="utf-8"))
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        await self.idle()

    async def replace(self, line: int, count: int, text: str) -> None:
        """Replace some whole lines, and wait for the findings of the new text."""
        self.version += 1
        self._answered.clear()
        lines = types.Range(types.Position(line - 1, 0), types.Position(line - 1 + count, 0))
        document = types.VersionedTextDocumentIdentifier(self.version, self.uri)
        change = types.TextDocumentContentChangePartial(lines, text)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        await self._answered.wait()

    async def hover(self, line: int, column: int) -> None:
        place = types.TextDocumentIdentifier(self.uri), types.Position(line - 1, column)
        await self.client.text_document_hover_async(types.HoverParams(*place))

    async def idle(self) -> None:
        await self.client.protocol.send_request_async(IDLE, {})

    def usage(self) -> tuple[float, float]:
        """The server's seconds of CPU, and its megabytes."""
        assert self.client._server is not None
        fields = (
            Path(f"/proc/{self.client._server.pid}/stat").read_text().rpartition(")")[2].split()
        )
        ticks, pages = int(fields[11]) + int(fields[12]), int(fields[21])
        return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 1e6


@contextlib.asynccontextmanager
async def _serving(folder: Path) -> AsyncIterator[Session]:
    client = (session := Session()).client
    await client.start_io(
        sys.executable, "-m", "dimtensor", "lsp", cwd=folder, env=cost.ENVIRONMENT
    )
    wishes = types.InitializeParams(types.ClientCapabilities(), root_uri=folder.as_uri())
    await client.initialize_async(wishes)
    try:
        yield session
    finally:
        await client.shutdown_async(None)
        client.exit(None)
        await client.stop()  # type: ignore[no-untyped-call]


def _assignments(path: Path) -> Iterator[ast.Assign]:
    """Those in functions that start a line."""
    lines = path.read_text(encoding="utf-8").split("\n")
    for function in ast.walk(ast.parse(path.read_bytes())):
        for node in function.body if isinstance(function, ast.FunctionDef) else ():
            if type(node) is ast.Assign and not lines[node.lineno - 1][: node.col_offset].strip():
                yield node


def _spread(ordered: list[float]) -> str:
    return f"{median(ordered):5.2f} {ordered[len(ordered) * 9 // 10]:5.2f} {ordered[-1]:5.2f}"


async def _latency(folder: Path, paths: list[Path]) -> None:
    rng, times = random.Random(0), dict[str, list[tuple[float, float]]]()
    async with _serving(folder) as session:

        async def timed(title: str, work: Awaitable[None]) -> None:
            start, used = time.perf_counter(), session.usage()[0]
            await work
            spent = time.perf_counter() - start, session.usage()[0] - used
            times.setdefault(title, []).append(spent)

        for path in paths:
            await timed("opening a file", session.open(path))
            for node in rng.sample([*_assignments(path)], EDITS_A_FILE):
                line, new = node.lineno, " " * node.col_offset + "edited = 1\n"
                await timed("an edit", session.replace(line, 0, new))
                await timed("an edit while it is busy", session.replace(line, 1, new + new))
                await timed("half-typed code", session.replace(line, 2, f"{new}(\n"))
                await session.replace(line, 2, "")
                await timed("then the rest of the file", session.idle())
                await timed("a hover", session.hover(line, node.col_offset))
        print(f"{'':26}seconds: median, 90%, most; the same of CPU; within {TARGET_SECONDS} s")
        for title, rows in times.items():
            clock, cpu = (sorted(column) for column in zip(*rows, strict=True))
            within = corpus.share(sum(one < TARGET_SECONDS for one in clock), len(clock))
            print(f"{title:26}{_spread(clock)};  {_spread(cpu)};  {within}")
        print(f"with {len(paths)} files open: {session.usage()[1]:.0f} MB", flush=True)


async def _memory(folder: Path) -> None:
    """Each edit is new and is answered. After each burst, the file is checked to its end."""
    (path := folder / "model.py").write_text(SMALL_FILE)
    rng, nodes = random.Random(0), [*_assignments(path)]
    async with _serving(folder) as session:
        await session.open(path)
        for count in range(2, MANY_EDITS + 1, 2):
            node = rng.choice(nodes)
            new = " " * node.col_offset + f"edited_{count} = torch.ones({count}, 2).T\n"
            for lines, text in ((0, new), (1, "")):
                await session.replace(node.lineno, lines, text)
            if not count % EDITS_A_BURST:
                await session.idle()
            if not count % (MANY_EDITS // 10):
                cpu, size = session.usage()
                print(f"after {count:6,} edits: {size:4.0f} MB, {cpu:3.0f} s of CPU", flush=True)


def latency() -> None:
    models = sorted((corpus.locate("transformers") / "models").glob("*/modeling_*.py"))
    with tempfile.TemporaryDirectory() as name:
        lines, pending = dict[Path, int](), iter(models[::3])
        while sum(lines.values()) < cost.SIZES[-1]:
            path = cost.copy(next(pending), Path(name))
            lines[path] = path.read_bytes().count(b"\n")
        paths = sorted(lines, key=lambda path: abs(lines[path] - cost.FILE_LINES))[:FILES]
        print(f"files of about {cost.FILE_LINES:,} lines, among {sum(lines.values()):,}")
        asyncio.run(_latency(Path(name), paths))


def memory() -> None:
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(_memory(Path(name)))
