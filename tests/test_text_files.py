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
