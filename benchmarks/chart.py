"""Draws the manual's chart from its table of figures: `python -m benchmarks.chart`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")

_ROW = re.compile(r"^\| (.+?) \| (.+?) \| ([\d.]+) \| \**([\d.]+)\** \((\S+) to (\S+)\) \|", re.M)


class Row(NamedTuple):
    work: str
    peer: str
    target: float
    ratio: float
    least: float
    most: float

    @property
    def label(self) -> str:
        return f"{self.work}: {self.ratio:.2f}"


def rows() -> list[Row]:
    """Those of the page's first table."""
    table = PAGE.read_text(encoding="utf-8").split("\n\n|", 1)[1].partition("\n\n")[0]
    return [Row(work, peer, *map(float, numbers)) for work, peer, *numbers in _ROW.findall(table)]


def draw(shown: list[Row]) -> Figure:
    figure = Figure(figsize=(8, 1.2 + 0.36 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for peer in dict.fromkeys(row.peer for row in shown):
        places, group = zip(
            *((i, row) for i, row in enumerate(shown) if row.peer == peer), strict=True
        )
        spread = [[row.ratio - row.least for row in group], [row.most - row.ratio for row in group]]
        axes.errorbar([row.ratio for row in group], places, xerr=spread, fmt="o", label=peer)
    targets = [row.target for row in shown]
    axes.scatter(targets, range(len(shown)), 140, "black", marker="|", label="target", zorder=3)
    axes.axvline(1, color="0.7", linewidth=1, zorder=0)
    axes.set_yticks(range(len(shown)), [row.label for row in shown])
    axes.invert_yaxis()
    axes.set_xscale("log")
    ticks = [1, 1.5, 2, 3, 5, 8]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("dimtensor's speed over the peer's: median, least and most")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    return figure


if __name__ == "__main__":
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        draw(rows()).savefig(CHART, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
