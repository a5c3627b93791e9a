"""The `dimtensor` command: its arguments, and how it ends."""

from __future__ import annotations

import argparse
import gc
import importlib
import io
import os
import sys
import traceback
from collections.abc import Sequence

from dimtensor import __version__
from dimtensor.analysis.findings import CODES, OFF_BY_DEFAULT
from dimtensor.tools.exits import Exit, UsageError
from dimtensor.tools.terminal import inert


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit code. Without `arguments` it has the process to itself."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Syntax trees are many objects that stay, which the collector would scan, at exit too.
    gc.disable()
    if arguments is None:  # NumPy is loaded for dimtensor's rules, and its idle threads would spin
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    try:
        options = _parser().parse_args(arguments)
        code: Exit = importlib.import_module(f"dimtensor.tools.{options.command}").run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return Exit.BROKEN_PIPE
    except (UsageError, OSError) as error:
        print(f"dimtensor: error: {inert(str(error))}", file=sys.stderr)
        return Exit.FAILED
    except Exception:
        traceback.print_exc()
        print("dimtensor: error: this is a fault in dimtensor, not in your code", file=sys.stderr)
        return Exit.FAILED
    finally:
        if arguments is None:
            gc.freeze()
        gc.enable()
    return code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dimtensor",
        description="Find shape bugs in dimtensor, PyTorch and NumPy code, without running it.",
    )
    parser.add_argument("--version", action="version", version=f"dimtensor {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    codes = (
        f"  {code:18}{text}{' (off by default)' * (code in OFF_BY_DEFAULT)}"
        for code, text in CODES.items()
    )
    check = commands.add_parser(
        "check",
        help="report shape bugs",
        description="Report shape bugs. Settings go under [tool.dimtensor] in pyproject.toml.",
        epilog="\n".join(["codes:", *codes]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    check.add_argument(
        "paths", nargs="*", metavar="PATH", help="files and folders (default: the current folder)"
    )
    _add_shared(check, formats=("text", "json", "github"))
    add = check.add_argument
    add("--error-on-warning", action="store_true", help="exit with 1 for warnings too")
    add("--baseline", metavar="FILE", help="the findings to accept (dimtensor-baseline.json)")
    add = check.add_mutually_exclusive_group().add_argument
    add("--write-baseline", action="store_true", help="accept all present findings")
    add("--no-baseline", action="store_true", help="report accepted findings too")
    add = check.add_argument
    add("--jobs", "-j", type=_positive, metavar="N", help="processes (default: one a core, to 8)")
    add("--cache-dir", metavar="FOLDER", help="where results are kept (.dimtensor_cache)")
    add("--no-cache", action="store_true", help="neither read nor write the cache")

    shapes = commands.add_parser(
        "shapes",
        help="show the shape on each line",
        description="Print the source, with the shape of each assignment and return.",
    )
    shapes.add_argument("paths", nargs="+", metavar="PATH", help="files and folders")
    _add_shared(shapes, formats=("text", "json"))

    lsp = commands.add_parser(
        "lsp",
        help="serve an editor",
        description="Serve an editor by the Language Server Protocol, on stdin and stdout.",
    )
    _add_settings(lsp)
    lsp.add_argument("--stdio", action="store_true", help="as some editors pass; it is the default")
    return parser


def _add_shared(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    add = parser.add_argument
    add("--format", "--output-format", choices=formats, default="text", help="how to write results")
    add("--color", choices=("auto", "always", "never"), default="auto", help="auto: on a terminal")
    _add_settings(parser)
    add("--force-exclude", action="store_true", help="leave it out even if it is named as a PATH")


def _add_settings(parser: argparse.ArgumentParser) -> None:
    def add_many(flag: str, metavar: str, help: str) -> None:
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=help)

    add = parser.add_argument
    add("--config", metavar="FILE", help="the settings to use, in place of the nearest ones")
    add_many("--enable", "CODES", "switch codes on; commas go between them")
    add_many("--disable", "CODES", "switch codes off")
    add_many("--exclude", "PATTERN", "leave out what matches, as in .gitignore")
    add("--no-respect-gitignore", action="store_true", help="check what .gitignore lists too")
    add_many("--search-path", "FOLDER", "look for imports here too")
    add("--environment", metavar="FOLDER", help="the environment that has the code's packages")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return int(text)
