"""NumPy's table against NumPy, and on code as its users write it."""

import functools
import textwrap

import pytest

from dimtensor.analysis.libraries.numpy import LIBRARY
from dimtensor.analysis.project import Project
from tests.analysis.numpy_rows import CHAPTERS
from tests.analysis.oracle import Subject, compare, untested

NUMPY = Subject("import numpy as np", "np.ndarray", "np.asarray({})")


@functools.cache
def outcome(chapter):
    return compare(NUMPY, CHAPTERS[chapter], draws=10)


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_the_table_agrees_with_numpy(chapter):
    assert outcome(chapter).faults == []


def test_most_calls_that_raise_are_reported():
    """The rest raise for their values, or for an axis of size 0."""
    missed = [case for chapter in CHAPTERS for case in outcome(chapter).missed]
    assert sum(outcome(chapter).caught for chapter in CHAPTERS) > 3 * len(missed), missed


def test_every_entry_has_a_row():
    assert untested(LIBRARY, set().union(*(outcome(chapter).entries for chapter in CHAPTERS))) == []


def test_the_oracle_notices_a_wrong_entry(monkeypatch):
    monkeypatch.setitem(LIBRARY.methods, "sum", LIBRARY.methods["cumsum"])
    monkeypatch.setitem(LIBRARY.methods, "argmax", LIBRARY.methods["max"])
    monkeypatch.setitem(LIBRARY.methods, "ravel", LIBRARY.methods["item"])
    for row in ("<f>.sum(0)", "<f>.argmax(0)", "<f>.ravel()", "<f>.tolist()"):
        assert compare(NUMPY, [row]).faults, row


def findings(body):
    source = "import numpy as np\ndef f(X, y, key, k: int):\n    X = np.asarray(X)\n"
    source += "    n, d = X.shape\n" + textwrap.indent(body.replace("; ", "\n"), "    ")
    report = Project(unsaved={"/f.py": source.encode()}).check("/f.py")
    return [f"{f.message} [{f.code}]" for f in report.findings if f.code != "shape-dyn"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("X - X.mean(axis=1)", "keepdims=True"),
        ("X @ X", "is .T or .mT missing"),
        ("np.dot(X, np.zeros(n))", "the inner dims differ"),
        ("np.hstack([X, np.ones(n)])", "the ranks differ"),
        ("np.linalg.inv(np.ones((n, n + 1)))", "must be square"),
        ("np.linalg.solve(X.T @ X, X @ np.ones(d))", "the rows of the two sides differ"),
        ("X[X[0] > 0]", "mask"),
        ("X[:, 0] = np.ones(d)", "does not fit"),
        ("X += np.random.default_rng(0).normal(size=(d, n))", "is a transpose missing"),
        ("np.exp(X, out=np.empty(n))", "for out"),
        ("X.sum(axis=2)", "out of range"),
        ("X.reshape(d, n)", "[shape-reshape]"),
        ("X[:, :1] - X.sum(1)", "[shape-broadcast]"),
    ],
)
def test_an_everyday_bug_is_reported(body, words):
    (message,) = findings(body)
    assert words in message


@pytest.mark.parametrize(
    "body",
    [
        "X - X.mean(axis=0); X / X.sum(1, keepdims=True); X.T @ X + np.eye(d)",
        "X.sum(1)[:, None] - X.sum(1); np.ones(n).T",
        "X[key]; X[key, key]; X[:, key] = y; X[np.asarray(y)] = 0",
        "X * y + np.where(y, X, None); np.concatenate([y, X, y]); np.dot(y, X.T)",
        "total = X.sum(); total += X; total.T @ X[:, 0]",
        "cells = np.empty(n, object); cells[0] = X; cells[0].T @ cells[0]",
        "rows = [i for i in range(k) if y[i]]; X[rows] = np.ones((k, d)); X[:, 0] * np.ones(n)",
        "X.reshape(-1, order='F').reshape((n, d), order='F'); X.T.reshape(-1)",
        "np.pad(X, [(0, 1)] * k); np.transpose(X, y); X.squeeze(); np.moveaxis(X, k, -1)",
        "np.pad(X[0], [(0, 0)] * (k - 1) + [(1, 1)])",
        "np.zeros(y) + X; np.random.normal(size=y) * X; np.linspace(y, key, d) + X",
    ],
)
def test_right_code_is_not_reported(body):
    assert findings(body) == []
