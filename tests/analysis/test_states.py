"""Code that runs, and on which the state of a path is easy to get wrong."""

import pytest

from dimtensor.analysis.project import Project

IMPORTS = "import torch\nimport dimtensor as dt\nfrom jaxtyping import Float\n"

# The body of `f(x, y, n: int, a: bool, b: bool)`, and what is shown for its last line.
CASES = [
    ("x.shape[-1]; return torch.ones(x.shape[-2], x.shape[-3])", "(x.shape[-2], x.shape[-3])"),
    ("z = (x if a else y) * 2; return torch.stack([z, z])", "(2, ...)"),
    ("return dt.stack(x)", "?"),
    (
        "torch.ones(len(x), y.shape[0]); return torch.ones(len(x), 2).T @ torch.ones(y.shape[0])",
        "(2,)",
    ),
    ("z = torch.ones(2); g = lambda t=z: t; z = z[None]; return g()", "(2,)"),
    ("zs = [torch.ones(2) for _ in range(n - 1)] + [torch.ones(3)]; return zs[0]", "(?,)"),
    ("def g(*rest):; >return torch.ones(len(rest))", "(len(rest),)"),
    ("for i in range(n):; >if i < 2:; >>z = torch.ones(i + 1)", "(i+1,)"),
    ("z = torch.ones(3 if n > 5 else 4); if n > 6:; >return z + torch.ones(3)", "(3,)"),
    ("z = torch.ones(2, *x.shape, 3); while z.ndim < 3:; >z = z[None]; return z", "(..., 3)"),
    (
        "zs = [torch.ones(2)]; def g():; >return zs[-1] + torch.ones(3); "
        "zs.append(torch.ones(3)); return g()",
        "(3,)",
    ),
    (
        "z = torch.ones(2); def g():; >nonlocal z; >z = torch.ones(3); x(g); "
        "return z + torch.ones(3)",
        "(..., 3)",
    ),
    (
        "zs = []; x.register_forward_hook(lambda *io: zs.append(io[2])); x(y); "
        "return torch.stack(zs)",
        "?",
    ),
    (
        "zs = [torch.ones(2)]; try:; >zs.append(torch.ones(3)); >x(); except KeyError:; "
        ">return zs[-1]",
        "?",
    ),
    (
        "z = torch.ones(2); for _ in (1,):; >if a:; >>continue; >if b:; >>break; else:; "
        ">z = z[None]; if b:; >return z",
        "(2,) | (1, 2)",
    ),
    ("for _ in (1,):; >if a:; >>break; else:; >return x.T; return torch.ones(2)", "(2,)"),
    (
        "z = torch.ones(2); for _ in (1,):; >try:; >>break; >finally:; >>z = z[None]; return z",
        "(1, 2)",
    ),
    (
        "zs = [x, y]; z = torch.ones(2); for _ in zs:; >del zs[0]; >z = z[None]; return z",
        "(..., 1, 2) | (1, ..., 1, 2)",
    ),
]


def checked(source):
    report = Project(unsaved={"/case.py": (IMPORTS + source).encode()}).check("/case.py")
    assert not [finding for finding in report.findings if finding.code != "shape-dyn"]
    return report.shapes[-1].text


@pytest.mark.parametrize(("body", "shown"), CASES)
def test_the_last_line(body, shown):
    lines = [(line, line.lstrip(">")) for line in body.split("; ")]
    text = "".join("    " * (1 + len(line) - len(code)) + code + "\n" for line, code in lines)
    assert checked(f"def f(x, y, n: int, a: bool, b: bool):\n{text}") == shown


def test_a_row_may_lack_the_axis_after_a_run():
    source = 'def f(x: Float[torch.Tensor, "*batch s d"]):\n    for row in x:\n        return row'
    assert checked(source) == "(..., d)"
