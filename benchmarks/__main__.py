"""Runs dimtensor beside its peers: `python -m benchmarks [PART ...]`.

`python -m benchmarks analysis` measures `dimtensor check`, and has options of its own.
"""

import argparse
import importlib
import os
import sys

import dimtensor as dt
from benchmarks.timing import RESULTS, Settings

PARTS = (
    "llama",
    "context",
    "billion",
    "minilm",
    "gpt2",
    "training",
    "convolution",
    "window",
    "compiled",
    "small",
    "memory",
    "perplexity",
)


def restart_with_huge_pages() -> None:
    """dimtensor asks for them itself. This has glibc's `malloc` give them to the peers as well.

    The processes that a part starts go without, as they measure memory and imports.
    """
    if os.environ.pop("GLIBC_TUNABLES", None) is None:
        tuned = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
        os.execve(sys.executable, sys.orig_argv, tuned)


def main() -> None:
    if sys.argv[1:2] == ["analysis"]:
        importlib.import_module("benchmarks.analysis.__main__").main(sys.argv[2:])
        return
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {', '.join(PARTS)}")
    parser.add_argument("--threads", type=int, default=dt.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contestant gets")
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="WORDS",
        help='run only the rows whose names hold all of these, as: decoding "4 bits"',
    )
    parser.add_argument(
        "--record", action="store_true", help="write the figures into docs/performance.md"
    )
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    if given.rounds < 1 or given.threads < 1:
        parser.error("--rounds and --threads must be at least 1")

    restart_with_huge_pages()
    dt.set_num_threads(given.threads)
    dt.show_config()
    print(
        "Each ratio is dimtensor's speed over the peer's: the median of the rounds [least, most]."
    )
    settings = Settings(given.threads, given.rounds, tuple(given.only))
    for part in given.parts or PARTS:
        print(f"\n== {part} (load average {os.getloadavg()[0]:.1f})", flush=True)
        importlib.import_module(f"benchmarks.{part}").run(settings)
        if given.record:
            importlib.import_module("benchmarks.chart").record(RESULTS)


if __name__ == "__main__":
    main()
