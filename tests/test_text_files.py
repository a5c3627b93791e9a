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


def test_a_whole_number_that_float32_changes_is_reported():
    with pytest.warns(RuntimeWarning, match="cannot hold 1700000001; pass dtype=dt.float64"):
        dt.loadtxt(["1700000001 0.1"])
    assert dt.loadtxt(["1700000001"], dt.float64).item() == 1_700_000_001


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
