"""An outline is the tree that Python's parser gives, and hides no syntax error."""

import ast
import os
import py_compile
import sys
from pathlib import Path

import pytest

from dimtensor.analysis import checking
from dimtensor.analysis.live import LiveProject
from dimtensor.analysis.project import Project
from dimtensor.analysis.reading import outlines
from tests.analysis.marks import PROGRAMS, analyse, name_of

USUAL = [
    "def f(a,\n      b=1) -> int:\n    return a  # é\n\n    # gone\n# too\nx = 1",
    "@a\n@b(\n1)\ndef f(\n    a,\n):\n    return g(\n        'é',\n)\n",
    "class A:\n\tdef f(self):\n\t\treturn 'é€';\n\tdef g(self): ...\n",
    "def f():\n    '''It's\ndef g():\n    pass\n'''\ny = '''\ndef h():\n    pass\n'''\n",
    "def f():\n    x = '#' + \"'\" + '\\'' + '\\\\' + r'\\'' # '''\n    return 'a\\\nb'\n",
    "def f():\n    return 1 + \\\n2\ndef g():\n# early\n    pass",
    "try:\n    def f():\n        pass\nexcept E:\n    def f():\n        yield\nfinally:\n    pass",
    "match a:\n    case 1:\n        def é():\n            def g():\n                pass\n",
    "async def f():\n    def g():\n        pass\n    await g\n",
    "def f():\n    return f'{{{a!r:>{b}} {c[\"}\"]}' + rf'''\\{a}\n'{b}' '''\n",
]
UNUSUAL = [
    "def f():\n    return (a\n@ b)\ndef g():\n    pass\n",
    "def f():\n    return 1 \\\n\nx = 1\n",
    "def f():\n    pass\n \fx = 1\n",
    "async \\\ndef f():\n    pass\n",
    "def \\\nf():\n    pass\n",
    "def f():\n    return f'{a:#x}'\n",
]
if sys.version_info >= (3, 12):
    USUAL += ["def f[T](a: T):\n    return f'{a['#']}' + '''\ndef g():\n    pass'''\n"]
    UNUSUAL += ['def f():\n    return f"""{f"""\ndef g():\n    pass\n"""}"""\n']

HELPERS = "def flip(x):\n    return x.mT\n\ndef other():\n    return 1 + 1\n"
USER = "import torch\nfrom helpers import flip\ny = flip(torch.zeros(2, 3))\n"


def dumped(tree):
    return ast.dump(tree, include_attributes=True)


def compiled(path, text):
    path.write_text(text)
    os.utime(path, (1e9, 1e9))
    name = f"{path.stem}.{sys.implementation.cache_tag}.pyc"
    mode = py_compile.PycInvalidationMode.TIMESTAMP
    py_compile.compile(path, path.parent / "__pycache__" / name, invalidation_mode=mode)
    return path


def parsed_functions(tree):
    return [node.name for node in tree.body if "body" in vars(node)]


@pytest.mark.parametrize(
    "text", [*USUAL, Path(checking.__file__).read_text()], ids=lambda t: t[:20]
)
def test_an_outline_is_the_whole_tree(text):
    assert dumped(outlines.outline(text)) == dumped(ast.parse(text))


@pytest.mark.parametrize("text", UNUSUAL)
def test_an_unusual_layout_gives_no_wrong_tree(text):
    tree = outlines.outline(text)
    assert tree is None or dumped(tree) == dumped(ast.parse(text))


def test_only_the_functions_that_are_used_are_parsed(tmp_path):
    helpers = compiled(tmp_path / "helpers.py", HELPERS)
    (user := tmp_path / "user.py").write_text(USER)
    project = Project()
    assert [shown.text for shown in project.check(user).shapes] == ["(3, 2)"]
    assert parsed_functions(project.source(helpers).tree) == ["flip"]


@pytest.mark.parametrize(
    ("wrong", "time"), [("1 + +", 1e9 + 5), ("1 +", 1e9), ("1 + +", 1e9 + 0.5)]
)
def test_old_bytecode_hides_no_syntax_error(tmp_path, wrong, time):
    helpers = compiled(tmp_path / "helpers.py", HELPERS)
    os.utime(next(tmp_path.glob("__pycache__/*")), (1e9 + 0.25, 1e9 + 0.25))
    assert outlines.was_compiled(helpers)
    helpers.write_text(HELPERS.replace("1 + 1", wrong))
    os.utime(helpers, (time, time))
    (user := tmp_path / "user.py").write_text(USER)
    project = Project()
    assert not any(shown.known for shown in project.check(user).shapes)
    assert [finding.code for finding in project.check(helpers).findings] == ["syntax"]


def test_bytecode_says_nothing_of_an_unsaved_text(tmp_path):
    helpers = compiled(tmp_path / "helpers.py", HELPERS)
    (user := tmp_path / "user.py").write_text(USER)
    project = Project(unsaved={str(helpers): HELPERS.replace("1 + 1", "1 + +")})
    project.check(user)
    assert [finding.code for finding in project.check(helpers).findings] == ["syntax"]


@pytest.mark.parametrize("path", PROGRAMS[::4], ids=name_of)
def test_a_file_that_was_imported_first_gives_the_same_report(tmp_path, path):
    model = compiled(tmp_path / "model.py", path.read_text())
    (user := tmp_path / "user.py").write_text("import model\nx = model.absent\n")
    project = Project()
    project.check(user)
    assert outlines.FunctionDef in map(type, ast.walk(project.source(model).tree))
    assert analyse(model, project=project) == analyse(model)


def test_a_function_that_an_edit_moves_is_parsed_onto_its_new_lines(tmp_path):
    helpers = compiled(tmp_path / "helpers.py", HELPERS)
    (user := tmp_path / "user.py").write_text(USER)
    project = LiveProject()
    project.check(user)
    other = project.source(helpers).tree.body[1]
    project.update({str(helpers): (edited := f"x = 1\n{HELPERS}")})
    assert project.source(helpers).tree.body[2] is other
    assert dumped(project.source(helpers).tree) == dumped(ast.parse(edited))
