"""Draws the manual's chart from its table of figures: `python -m benchmarks.chart`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")

_ROW = re.compile(r"^\| (.+?) \| (.+?) \| ([\d.]+) \((\S+) to (\S+)\) \|", re.M)


class Row(NamedTuple):
    work: str
    peer: str
    ratio: float
    least: float
    most: float

    @property
    def label(self) -> str:
        return f"{self.work}: {self.ratio:.2f}"


def rows() -> list[Row]:
    """Those of the table under the chart."""
    after = PAGE.read_text(encoding="utf-8").partition(f"({CHART.name})\n\n")[2]
    table = after.partition("\n\n")[0]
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
    axes.axvline(1, color="0.7", linewidth=1, zorder=0)
    axes.set_yticks(range(len(shown)), [row.label for row in shown])
    axes.invert_yaxis()
    axes.set_xscale("log")
    ticks = [0.8, 1, 1.25, 1.5, 2]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("Speed over the peer's on Zen 4: median, least and most")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper right", ncols=2)
    return figure


if __name__ == "__main__":
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        draw(rows()).savefig(CHART, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
