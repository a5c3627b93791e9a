import re

from benchmarks import chart
from benchmarks.timing import Result

PAGE = """![A chart](performance.svg)

| Work | Peer | Ratio | Time | Share |
|---|---|---|---|---|
| Reading | A or B | 9.00 (8.00 to 9.50) | 1.00 ms | |
| Writing | A | 1.10 (1.00 to 1.20) | 2.00 ms | |

| Reading | C | not measured | | |
"""


def test_the_chart_shows_the_figures_of_the_table():
    """If not, run `python -m benchmarks.chart`."""
    rows = chart.rows(chart.PAGE.read_text(encoding="utf-8"))
    drawing = chart.CHART.read_text(encoding="utf-8")
    assert len(rows) == len(re.findall(r": \d+\.\d\d<", drawing)) > 0
    assert [row.label for row in rows if f">{row.label}<" not in drawing] == []


def test_a_result_replaces_its_rows_and_counts_the_faster_peer():
    ratios = {"A": [1.0, 2.0, 2.1], "B": [1.4, 1.5, 3.0], "C": [0.5, 0.6, 0.7]}
    lines = chart.updated(PAGE, [Result("Reading", 0.25, "80% of 50 GB/s", ratios)]).splitlines()
    expected = PAGE.splitlines()
    expected[4] = "| Reading | A or B | 1.50 (1.40 to 3.00) | 250 ms | 80% of 50 GB/s |"
    expected[7] = "| Reading | C | 0.60 (0.50 to 0.70) | 250 ms | 80% of 50 GB/s |"
    assert lines == expected
