"""The code in README.md and docs/ runs, and mypy says of it what its comments say."""

import re
import textwrap

import pytest

from typing_tests import samples
from typing_tests.running import ROOT

PAGES = [page for page in samples.PAGES if samples.blocks(page, heavy=False)]

WRONG = """\
# A page

```python
import dimtensor as dt

x = dt.zeros((2, 3))  # Tensor[Const[3], Const[2]]
x @ x.T  # error: the inner dims differ
x @ x  # error: other words
x + x.T
```
"""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_run(page, tmp_path):
    assert not (failure := samples.run(page, tmp_path, heavy=False)), failure


def test_samples_have_the_types_and_errors_that_they_show(tmp_path):
    wrong = tmp_path / "wrong.md"
    wrong.write_text(WRONG)
    problems = samples.type_check([*PAGES, wrong], tmp_path, heavy=False)
    places = sorted(problem.partition(": ")[0] for problem in problems)
    assert places == [f"wrong.md:{line}" for line in (6, 7, 8, 9)], "\n".join(problems)


def test_blocks_that_are_not_run_quote_the_source():
    source = "".join(p.read_text(encoding="utf-8") for p in (ROOT / "dimtensor").rglob("*.py"))
    for page in samples.PAGES:
        text = page.read_text(encoding="utf-8")
        for quoted in re.findall(r"^(?:```py| +```py\w*)\n(.*?)^ *```", text, re.M | re.S):
            lines = textwrap.dedent(quoted).replace('"""', "").splitlines()  # docstrings are cut
            assert not [line for line in lines if line.strip() not in source], page.name


@pytest.mark.parametrize(
    ("text", "said"),
    [(WRONG, "ShapeError: add"), ("```python\n>>> 1 + 1\n3\n```", "Expected:")],
    ids=["exception", "doctest"],
)
def test_a_wrong_sample_fails(text, said, tmp_path):
    (tmp_path / "wrong.md").write_text(text)
    assert said in samples.run(tmp_path / "wrong.md", tmp_path, heavy=False)
