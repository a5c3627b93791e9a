from benchmarks import chart


def test_the_chart_shows_the_figures_of_the_table():
    """If not, run `python -m benchmarks.chart`."""
    rows, drawing = chart.rows(), chart.CHART.read_text(encoding="utf-8")
    assert len(rows) == 6
    assert [row.label for row in rows if f">{row.label}<" not in drawing] == []
