"""Quick fixes. Where the code is NumPy's, the fixed text is run."""

from textwrap import dedent, indent

import numpy as np
import pytest

from tests.lsp.test_files import MODEL
from tests.tools.folders import HEAD, WRONG

TORCH = "import torch\nfrom jaxtyping import Float\n"


def offered(editor, text, marked, start):
    """The texts after the actions whose titles start in some way."""
    editor.open("a.py", text)
    actions = editor.actions("a.py", marked)
    return [after for title, after in actions.items() if title.startswith(start)]


def mended(editor, head, body):
    """The body after the one fix, or None. ^ marks the place."""
    line = next(line for line in body.split("\n") if "^" in line)
    found = offered(editor, head + body.replace("^", ""), line, ("Add", "Remove"))
    assert len(editor.diagnostics("a.py")) >= 1 and len(found) <= 1
    return found[0].removeprefix(head) if found else None


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = ^x - x.mean(-1)", "y = x - x.mean(-1, keepdims=True)"),
        ("y = ^x.max(axis=1,) - x", "y = x.max(axis=1, keepdims=True,) - x"),
        ("^x /= np.sum(x, 1, keepdims=False)", "x /= np.sum(x, 1, keepdims=True)"),
        (
            "m = x.mean(-1)\nv = x.var(-1)\nz = ^x - m\ny = z / np.sqrt(v + 1)",
            "m = x.mean(-1, keepdims=True)\nv = x.var(-1, keepdims=True)\nz = x - m\n"
            "y = z / np.sqrt(v + 1)",
        ),
        (
            "y = ^(x - x.mean(-1)) / x.std(-1)",
            "y = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)",
        ),
        ("w = np.ones(2)\ny = ^x * w", "w = np.ones(2)\ny = x * w[..., None]"),
        ("y = ^x @ x", "y = x @ x.mT"),
        ("y = ^x @ (x + 1)", "y = x @ (x + 1).mT"),
        ("y = ^np.matmul(x, -x)", "y = np.matmul(x, (-x).mT)"),
        ("w = np.ones((3, 5))\ny = ^x @ w.T", "w = np.ones((3, 5))\ny = x @ w"),
        ("y = ^x @ np.ones((4, 5))", None),
        ("y = ^x @ x\nz = y + np.ones(7)", None),
        (
            "m = x.sum(1)\ny = ^x - m\nz = np.ones((4, 2)) + m",
            "m = x.sum(1)\ny = x - m[..., None]\nz = np.ones((4, 2)) + m",
        ),
    ],
)
def test_the_advice_of_a_message_is_carried_out(editor, body, expected):
    head = f"{HEAD}x = np.arange(6.0).reshape(2, 3)\n"
    assert mended(editor, head, body) == expected
    with pytest.raises(ValueError, match=r"broadcast|mismatch"):
        exec(head + body.replace("^", ""), {})
    exec(head + (expected or ""), {})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("^x.reshape(b, s, h * k)", "x.transpose(1, 2).reshape(b, s, h * k)"),
        ("^x.view(b, s, h * k)", "x.transpose(1, 2).contiguous().view(b, s, h * k)"),
        ("^x.contiguous().view(b, s, h * k)", "x.transpose(1, 2).contiguous().view(b, s, h * k)"),
        ("^torch.reshape(x, (b, s, h * k))", "torch.reshape(x.transpose(1, 2), (b, s, h * k))"),
        ("^x / x.norm(dim=-1)", "x / x.norm(dim=-1, keepdim=True)"),
        ("^x - x.max(-1).values", "x - x.max(-1, keepdim=True).values"),
    ],
)
def test_a_fix_speaks_pytorch(editor, body, expected):
    head = (
        f'{TORCH}def f(x: Float[torch.Tensor, "b h s k"]):\n    b, h, s, k = x.shape\n    return '
    )
    assert mended(editor, head, body) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("^x - x.mean(-1)", "x - x.mean(-1, keepdims=True)"),
        ("^x @ x", "x @ x.mT"),
        ("^x.reshape((d, n))", "x.swapaxes(0, 1).reshape((d, n))"),
    ],
)
def test_a_fix_speaks_dimtensor(editor, body, expected):
    head = "import dimtensor as dt\nclass N(dt.Dim): ...\nclass D(dt.Dim): ...\n"
    head += "def f(x: dt.Tensor[N, D]):\n    n, d = x.dims\n    return "
    assert mended(editor, head, body) == expected


def test_a_fix_in_code_without_annotations(editor):
    (after,) = offered(editor, MODEL, "^y.reshape", "Add")
    assert after == MODEL.replace("y.reshape", "y.transpose(1, 2).reshape")


def test_a_callee_is_not_changed_for_one_caller(editor):
    assert (
        mended(editor, f"{HEAD}def f(a, b):\n    return a @ b\n", "x = np.ones((2, 3))\n^f(x, x)")
        is None
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("y = ^W  # why", "y = W  # why  # dimtensor: ignore[shape]"),
        ("y = ^W  # dimtensor: ignore[limit]", "y = W  # dimtensor: ignore[limit, shape]"),
        ("y = ^W + \\\n    1", "y = W + \\\n    1  # dimtensor: ignore[shape]"),
        ('y = ^W, """\n"""', 'y = W, """\n"""  # dimtensor: ignore[shape]'),
    ],
)
def test_an_ignore_goes_where_a_comment_can(editor, line, expected):
    text = HEAD + line.replace("^W", WRONG)
    (after,) = offered(editor, text, "y = ^", "Ignore")
    assert after == HEAD + expected.replace("W", WRONG)
    editor.replace("a.py", text, after)
    assert editor.found("a.py") == []


def test_a_layer_gets_its_signature_and_imports(editor):
    text = MODEL.replace("y.reshape", "y.transpose(1, 2).reshape")
    (after,) = offered(editor, text, "^def forward", "Annotate")
    given, result = (f'{kind}[torch.Tensor, "b s width"]' for kind in ("Shaped", "Float"))
    expected = text.replace("(self, x):", f"(self, x: {given}) -> {result}:")
    imports = "import torch\nfrom jaxtyping import Float, Shaped\n"
    assert after == expected.replace("nn\n", f"nn\n{imports}", 1)


def test_a_written_signature_holds_when_it_is_run(editor):
    from beartype import beartype
    from jaxtyping import TypeCheckError, jaxtyped

    text = dedent('''\
        """A docstring."""
        import numpy as np
        def f(a: np.ndarray, w, scale=(1)):  # (
            n, d = a.shape
            return np.concatenate([a, a]), a.T
    ''')
    (after,) = offered(editor, text, "^def f", "Annotate")
    assert after.split("\n")[2:4] == [
        "from jaxtyping import Shaped",
        'def f(a: Shaped[np.ndarray, "n d"], w, scale=(1)) -> '
        'tuple[Shaped[np.ndarray, "2*n d"], Shaped[np.ndarray, "d n"]]:  # (',
    ]
    exec(after, names := {})
    checked = jaxtyped(names["f"], typechecker=beartype)
    assert checked(np.ones((2, 3)), None)[0].shape == (4, 3)
    with pytest.raises(TypeCheckError):
        checked(np.ones(3), None)


def test_a_result_in_dimtensors_own_types(editor):
    text = dedent("""\
        from typing import TypeVar
        import dimtensor as dt
        from dimtensor import Tensor
        B, D = TypeVar("B"), TypeVar("D")
        def f(x: Tensor[B, D]):
            return dt.concat([x, x])[:, None]
    """)
    (after,) = offered(editor, text, "^def f", "Annotate")
    assert after == text.replace("D]):", "D]) -> Tensor[dt.Mul[dt.Const[2], B], dt.Const[1], D]:")


@pytest.mark.parametrize(
    ("body", "signature"),
    [
        ("n, d = x.shape\nif c:\n    return x\nreturn x.T", 'x: Shaped[torch.Tensor, "n d"], c):'),
        ("n, d = x.shape\nif c:\n    return x", 'x: Shaped[torch.Tensor, "n d"], c):'),
        ("if c:\n    n, d = x.shape\n    return x\nreturn x", None),
        ("return other(x)", None),
        ("n, d = x.shape\nyield x", None),
    ],
)
def test_a_signature_has_only_what_holds_on_every_path(editor, body, signature):
    text = f"import torch\ndef f(x: torch.Tensor, c):\n{indent(body, '    ')}\n"
    found = offered(editor, text, "^def f", "Annotate")
    assert [after.split("\n")[2] for after in found] == [f"def f({signature}"] * bool(signature)


@pytest.mark.parametrize(
    ("head", "parameter", "result"),
    [
        ("import dims", "Tensor[dims.N, dims.W]", "Tensor[dims.W, dims.N]"),
        ("from jaxtyping import Shaped", 'Shaped[Tensor, "b s"]', 'Shaped[Tensor, "s b"]'),
        ("from dims import N as Rows, W", "Tensor[Rows, W]", None),
        ("from dims import Table", "Table", None),
        ("import typing\nif typing.TYPE_CHECKING:\n    from dims import N", '"Tensor[N, N]"', None),
    ],
)
def test_a_result_names_only_dims_that_are_bound(editor, head, parameter, result):
    dims = "import dimtensor as dt\nclass N(dt.Dim): ...\nclass W(dt.Dim): ...\n"
    editor.write({"dims.py": f"{dims}Table = dt.Tensor[N, W]"})
    text = f"from dimtensor import Tensor\n{head}\ndef f(x: {parameter}):\n    return x.T\n"
    expected = [text.replace("):\n    return", f") -> {result}:\n    return")] * bool(result)
    assert offered(editor, text, "^def f", "Annotate") == expected


@pytest.mark.parametrize(
    ("annotation", "result"),
    [
        ("npt.NDArray[np.float64]", "np.concatenate([x, x])"),
        ("np.ndarray", "np.mean(x)"),
        ("np.ndarray", "x[::2], x[1:], x.ravel()"),
    ],
)
def test_jaxtyping_accepts_what_the_function_returns(editor, annotation, result):
    from beartype import beartype
    from jaxtyping import jaxtyped

    text = f"{HEAD}import numpy.typing as npt\ndef f(x: {annotation}):\n"
    text += f"    n, d = x.shape\n    return {result}\n"
    (after,) = offered(editor, text, "^def f", "Annotate")
    exec(after, names := {})
    x = np.arange(15.0).reshape(5, 3)
    np.testing.assert_equal(jaxtyped(names["f"], typechecker=beartype)(x), names["f"](x))


def test_what_torchscript_compiles_gets_no_signature(editor):
    text = MODEL.replace("y.reshape", "y.transpose(1, 2).reshape")
    text = f"import torch\n{text}fast = torch.jit.script(Attention(16))\n"
    assert offered(editor, text, "^def forward", "Annotate") == []
