"""Most light tests pass with the oldest dependencies, and a slice on the newest Python.

`make test-versions` runs all of them in every environment.
"""

import pytest

from tests.heavy import versions

# What depends most on Python's own version: annotations, the extension, and the plugin.
SLICE = ["dimtensor", "tests/checking", "tests/test_dims.py", "typing_tests/test_samples.py"]
# What depends on little but Python is left to `make test-versions`.
ON_PYTHON_ALONE = "analysis", "kernels", "lsp", "shapes"
ON_DEPENDENCIES = [f"--ignore=tests/{folder}" for folder in ON_PYTHON_ALONE]
# test_mypy_modes.py has the oldest mypy's cache, workers and daemon.
ON_DEPENDENCIES += [f"--ignore=typing_tests/test_{name}.py" for name in ("edits", "programs")]


@pytest.mark.parametrize(
    ("name", "selection"), [("oldest", ON_DEPENDENCIES), ("3.13", SLICE)], ids=["oldest", "3.13"]
)
def test_the_light_tests_pass(name, selection, tmp_path):
    done = versions.run_tests(name, tmp_path, *selection)
    assert done.returncode == 0, (done.stdout + done.stderr)[-8000:]
