"""`loadtxt` and `savetxt`."""

import numpy as np
import pytest

import dimtensor as dt


@pytest.mark.parametrize("name", ["table.csv", "table.csv.gz"])
def test_a_table_comes_back(tmp_path, name):
    x, path = dt.asarray([[0.1, 2], [-3, 4e20]]), tmp_path / name
    dt.savetxt(path, x, delimiter=",", header="größe,y")
    assert np.array_equal(np.loadtxt(path, delimiter=",", encoding="utf-8"), x)
    dt.testing.assert_close(dt.loadtxt(path, delimiter=","), x, rtol=0, atol=0, check_dtype=True)


def test_a_file_from_a_spreadsheet_is_read(tmp_path):
    (path := tmp_path / "sheet.csv").write_bytes(b'\xef\xbb\xbf1;"2"\r\n3;4\r\n')
    found = dt.loadtxt(path, int, delimiter=";", quotechar='"', unpack=True)
    assert (type(found), found.tolist()) == (dt.IntTensor, [[1, 3], [2, 4]])


@pytest.mark.parametrize(
    "column",
    [
        ["1700000001"],
        ["1700000000.5", "1700000031.25"],
        ["2460000.501", "2460000.734", "2460000.612"],  # days
        ["0", "86399.001", "86399.002"],
        ["37.7749295", "37.7749301", "37.7749288"],
        ["1e-60", "0.5"],
        ["1e60", "nan"],
    ],
)
def test_numbers_that_float32_would_spoil_are_float64(column):
    expected = np.array(column, np.float64)
    for found in (
        dt.loadtxt([f"0.1 {field}" for field in column], ndmin=2, unpack=True)[1],
        dt.loadtxt([" ".join(column)], ndmin=1),
    ):
        np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


def test_ordinary_numbers_are_float32():
    table = np.random.default_rng(0).normal(20, 5, (20_000, 2))
    lines = [f"{a!r} {b:.3f} 6.02e23 {i} nan" for i, (a, b) in enumerate(table.tolist())]
    assert dt.loadtxt(lines).dtype == dt.float32
    assert dt.loadtxt(["1700000001"], dt.float32).dtype == dt.float32


def test_integers_past_float64_come_back_whole(tmp_path):
    stamps = [[1_700_000_000_123_456_789, 1], [1_700_000_000_123_456_790, -2]]
    dt.savetxt(path := tmp_path / "stamps.txt", dt.asarray(stamps), header="ns, count")
    for source in (path, iter(path.read_text().splitlines())):
        assert dt.loadtxt(source).tolist() == stamps


def test_beside_fractions_they_are_rounded_only_if_they_stay_distinct():
    found = dt.loadtxt(["1700000000123456789 0.5", "1700000031123456789 1"])
    assert found.tolist() == [[1700000000123456789.0, 0.5], [1700000031123456789.0, 1]]
    with pytest.raises(ValueError, match=r"tells 1700000000123456789 from .*790; .*usecols"):
        dt.loadtxt(["1700000000123456789 0.5", "1700000000123456790 1"])


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (path := tmp_path / "table.txt").write_text("1\n")
    with pytest.raises(ValueError, match="1D or 2D"):
        dt.savetxt(path, dt.ones((2, 2, 2)))
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "1\n")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1,2\n#N/A,4\n", {}, "line 2, '#N/A,4': #N/A is a spreadsheet's error"),
        ("1\n#DIV/0!\n", {}, "line 2, .*#DIV/0! is a spreadsheet's error"),
        ("x,y\n1,2\n", {}, "line 1, 'x,y': .*pass skiprows=1"),
        ("1,5;2,5\n", {"delimiter": None}, "line 1, .*if ';' parts the columns"),
        ("1\t2\n", {}, r"line 1, .*if '\\t' parts the columns"),
        ('"1","2"\n', {}, "line 1, .*pass quotechar="),
        (
            "x,y\n# note\n\n1,2\n3,\n5,6\n",
            {"skiprows": 1},
            "line 5, '3,': .*column 2; .*converters",
        ),
        ("1,2\n\n3\n4,5\n", {}, "line 3, '3': the number of columns changed from 2 to 1;"),
        ("größe\n1\n", {"encoding": "ascii"}, "the text is not ascii; pass encoding="),
    ],
)
def test_an_error_names_the_line_and_the_cause(tmp_path, text, options, message):
    (path := tmp_path / "table.csv").write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=message):
        dt.loadtxt(path, **{"delimiter": ","} | options)


def test_a_spreadsheets_error_may_be_skipped_or_converted():
    lines = [b"#N/A", b"#NUMBERS", b"1"]
    assert dt.loadtxt(lines, skiprows=1).tolist() == 1
    found = dt.loadtxt(["#N/A", "1"], comments=None, converters=lambda s: -1 if "#" in s else s)
    assert found.tolist() == [-1, 1]
