"""`dimtensor lsp`: findings, shapes and fixes in any editor."""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import sys

from dimtensor.tools.exits import Exit, UsageError
from dimtensor.tools.settings import Flags

SWITCH_SECONDS = 0.0005
"""How long a check may keep the interpreter from the threads that read and answer messages."""


def run(options: argparse.Namespace) -> Exit:
    release = importlib.util.find_spec("pygls") and importlib.metadata.version("pygls")
    if not release or int(release.partition(".")[0]) < 3:
        install = f'{sys.executable} -m pip install "pygls>=3"'
        raise UsageError(
            f"the language server needs pygls 3, from the extra dimtensor[lsp]; run: {install}"
        )
    from dimtensor.tools.lsp.server import Server

    server = Server(Flags.of(options))
    sys.setswitchinterval(SWITCH_SECONDS)
    # Only messages may reach the editor's pipe. pygls closes it at the end.
    with open(sys.stdout.fileno(), "wb", closefd=False) as pipe:
        sys.stdout = sys.stderr
        server.start_io(sys.stdin.buffer, pipe)
    return Exit.CLEAN if server.is_shut_down else Exit.ERRORS
