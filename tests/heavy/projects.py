"""Runs type checkers as a user does: as commands, in a project folder outside this one."""

import subprocess
import sys

from typing_tests.running import environment, parse

PLUGIN = "dimtensor.mypy_plugin"


def configure(folder, plugins=(PLUGIN,)):
    """Make `folder` a project with the settings that the README gives, and `--strict`."""
    settings = ["[mypy]", "strict = true"]
    settings += [f"plugins = {', '.join(plugins)}"] * bool(plugins)
    (folder / "mypy.ini").write_text("\n".join(settings))


def run(folder, *args, python=sys.executable, **variables):
    """Run `python -m ARGS` where dimtensor is importable, as an installed package is."""
    variables = environment() | variables
    command = [python, "-m", *map(str, args)]
    return subprocess.run(
        command, cwd=folder, env=variables, capture_output=True, text=True, timeout=600
    )


def messages(folder, *args, module="mypy", python=sys.executable):
    """What mypy reports, provided that it did not crash."""
    done = run(folder, module, *args, python=python)
    assert done.returncode in (0, 1) and not done.stderr, done.stdout + done.stderr
    return parse(done.stdout)
