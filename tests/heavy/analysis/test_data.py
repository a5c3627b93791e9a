"""The shapes that are shown for datasets, loaders and splits, against the real libraries."""

import re

from tests.analysis.marks import CASES, SHAPE

(PATH,) = (path for path in CASES if path.name == "data.py.txt")
SIZES = {"batch": 8, "n_train": 25, "n_test": 25, "longest": 6, "n": 7}


def shapes_in(value):
    if isinstance(value, tuple | list):
        return [shape for item in value for shape in shapes_in(item)]
    return [tuple(value.shape)]


def test_each_marked_shape_is_what_a_run_gives():
    lines, marked, seen = PATH.read_text().split("\n"), {}, {}
    for number, line in enumerate(lines):
        if "__main__" in line:
            break
        if mark := SHAPE.search(line):
            marked[number] = [eval(text, dict(SIZES)) for text in re.findall(r"\(.*?\)", mark[1])]
            lines[number] = f"{line.partition('  #')[0]}; note({number}, ({line.split('=')[0]}))"
        elif "# E:" in line:
            lines[number] = re.sub(r"\S.*", "pass", line)
    names = {"__name__": "case", "note": lambda at, value: seen.setdefault(at, shapes_in(value))}
    exec("\n".join(lines), names)
    for name, function in list(names.items()):
        if name.startswith(("of_", "a_dataset", "a_batch")):
            function()
    assert len(marked) > 8
    assert seen == marked
