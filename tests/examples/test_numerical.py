"""The examples that are not neural networks give the answers that their data was made from."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import dimtensor as dt

EXAMPLES = Path(__file__).parents[2] / "examples"


def printed_numbers(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    return [[float(number) for number in re.findall(r"-?[\d.]+", line)] for line in lines]


def test_kmeans_finds_the_three_clusters(capsys):
    found = np.array(printed_numbers("kmeans", capsys))
    assert found[:, 0].sum() == 600
    np.testing.assert_allclose(found[:, 1:], [[-5, 0], [0, 5], [5, 0]], atol=0.15)


def test_least_squares_finds_the_polynomial(capsys):
    _, values, errors, shrunk = np.array(printed_numbers("least_squares", capsys)).T
    assert np.all(abs(values - [1, -2, 0.5]) < 4 * errors)
    assert errors.max() < 0.02
    assert np.linalg.norm(shrunk) < np.linalg.norm(values)


def test_least_squares_agrees_with_polyfit():
    example = runpy.run_path(str(EXAMPLES / "least_squares.py"))
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    values, covariance = np.polyfit(x, y, 3, cov=True)
    design, y = example["powers"](dt.asarray(x), 4), dt.asarray(y)
    found = example["fit"](design, y)
    np.testing.assert_allclose(found, values[::-1])
    np.testing.assert_allclose(example["ridge"](design, y, 0.0), values[::-1])
    errors = example["standard_errors"](design, y, found)
    np.testing.assert_allclose(errors, np.sqrt(np.diag(covariance))[::-1])


def test_the_kalman_filter_beats_its_sensor(capsys):
    (sensor,), (filtered,), velocity = printed_numbers("kalman", capsys)
    assert filtered < sensor / 2
    assert velocity == pytest.approx([0.5, -0.2], abs=0.08)
