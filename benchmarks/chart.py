"""Keeps the manual's tables of figures, and draws its chart: `python -m benchmarks.chart`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

from benchmarks.timing import Result, show_seconds

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")

_ROW = re.compile(r"^\| ([^|]+) \| ([^|]+) \|.*", re.M)
_FIGURES = re.compile(r"^\| ([^|]+) \| ([^|]+) \| ([\d.]+) \((\S+) to (\S+)\) \|", re.M)


class Row(NamedTuple):
    work: str
    peer: str
    ratio: float
    least: float
    most: float

    @property
    def label(self) -> str:
        return f"{self.work}: {self.ratio:.2f}"


def rows(page: str) -> list[Row]:
    """Those of the table under the chart."""
    table = page.partition(f"({CHART.name})\n\n")[2].partition("\n\n")[0]
    found = _FIGURES.findall(table)
    return [Row(work, peer, *map(float, numbers)) for work, peer, *numbers in found]


def updated(page: str, results: Iterable[Result]) -> str:
    """The page with these figures in the rows that name their work. "A or B" is the faster peer."""
    by_work = {result.work: result for result in results}

    def row(old: re.Match[str]) -> str:
        work, peers = old[1], old[2]
        if (result := by_work.get(work)) is None:
            return old[0]
        ratios = min((result.ratios[peer] for peer in peers.split(" or ")), key=median)
        ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        return f"| {work} | {peers} | {ratio} | {show_seconds(result.seconds)} | {result.share} |"

    return _ROW.sub(row, page)


def draw(shown: list[Row]) -> Figure:
    figure = Figure(figsize=(8, 1.2 + 0.3 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for peer in dict.fromkeys(row.peer for row in shown):
        places, group = zip(
            *((i, row) for i, row in enumerate(shown) if row.peer == peer), strict=True
        )
        spread = [[row.ratio - row.least for row in group], [row.most - row.ratio for row in group]]
        axes.errorbar([row.ratio for row in group], places, xerr=spread, fmt="o", label=peer)
    axes.axvline(1, color="0.7", linewidth=1, zorder=0)
    axes.set_yticks(range(len(shown)), [row.label for row in shown])
    axes.invert_yaxis()
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    ticks = [tick for tick in (0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8) if low <= tick <= high]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("Speed over the peer's: median, least and most")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper right", ncols=4)
    return figure


def record(results: Iterable[Result] = ()) -> None:
    """Writes them into the page, and draws the chart from that."""
    page = updated(PAGE.read_text(encoding="utf-8"), results)
    PAGE.write_text(page, encoding="utf-8")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        bare = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        draw(rows(page)).savefig(CHART, metadata=bare)


if __name__ == "__main__":
    record()
