"""A write in place does on a tape what it does outside one, and passes gradients on."""

import array
import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from tests.autograd.finite_differences import check_gradients
from tests.autograd.writing_programs import PROGRAMS, START, expected, recorded
from tests.table.row import call


@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_gradients(program):
    loss, gradient = recorded(program, nn.parameter(dt.array(START)))
    want, slopes = expected(program)
    assert loss == pytest.approx(want)
    assert gradient == pytest.approx(slopes, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_random_writes_through_random_views(seed):
    def program(w):
        rng = np.random.default_rng(seed)
        held = [dt.zeros((3, 3), dtype=w.dtype), w[:, None] * dt.cos(w)]
        views = [lambda x: x.T, lambda x: x[::-1], lambda x: x[:, ::-1], lambda x: x * 0.5]
        keys = [..., 1, (slice(None), 2), slice(0, 3, 2), (0, 1), [2, 0], (slice(1, 3), slice(2))]
        for _ in range(14):
            x, y = (held[i] for i in rng.integers(len(held), size=2))
            key, choice = keys[rng.integers(len(keys))], rng.integers(5)
            if choice == 0:
                held.append(views[rng.integers(len(views))](x))
            elif choice == 1:
                x[key] = y[key]
            elif choice == 2:
                x[key] *= dt.tanh(y)[key]
            elif choice == 3:
                x[key] = 0.25
            else:
                x += dt.sin(y) * w
        return dt.stack(held)

    test_values_and_gradients(program)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_moving_average_is_updated_inside_the_block(frozen):
    model = nn.Linear(1, 1, bias=False)
    average = copy.deepcopy(model).freeze() if frozen else copy.deepcopy(model)
    model.weight[...], average.weight[...] = 4.0, 2.0
    with dt.Tape() as tape:
        loss = model(average(dt.ones((1, 1)))).sum()
        for a, p in zip(average.parameters(), model.parameters(), strict=True):
            a += 0.5 * (p - a)
    assert average.weight.tolist() == [[3]]
    assert tape.gradients(loss)[model.weight].tolist() == [[2]]


def test_a_gradient_through_a_write_to_a_parameter_is_refused():
    start, w = nn.parameter(dt.ones(1)), nn.parameter(dt.ones(1))
    with dt.Tape() as tape:
        state = start
        state += w
        loss = state.sum()
    with pytest.raises(RuntimeError, match=r"write x = x \+ y"):
        tape.gradients(loss)
    with dt.Tape() as tape:
        state += w.detach()
        loss = (state * state).sum()
    assert tape.gradients(loss)[start].tolist() == [6]


def test_a_watched_tensor_has_the_gradient_of_the_value_that_was_watched():
    x = dt.asarray([3.0])
    with dt.Tape() as tape:
        tape.watch(x)
        x *= x
        loss = x.sum()
    assert (x.tolist(), tape.gradients(loss)[x].tolist()) == ([9], [6])


def test_a_detached_alias_stays_a_constant_until_it_is_written_to():
    w = nn.parameter(dt.asarray([2.0]))
    with dt.Tape() as tape:
        y = dt.zeros(1)
        y += w
        constant = y.detach()[:]
        y *= w
        first = (np.asarray(constant) * w).sum() + constant.sum()
        constant += 10 * w
        second = constant.sum()
    assert tape.gradients(first, keep=True)[w].tolist() == [4]
    assert tape.gradients(second)[w].tolist() == [10]


def test_a_write_in_another_thread_is_refused_rather_than_lost():
    w, out = nn.parameter(dt.ones(2)), dt.zeros((2, 2))
    out[0] = w  # so that it has a shortcut
    with dt.Tape() as tape, ThreadPoolExecutor(1) as pool:
        pool.submit(out.__setitem__, 0, w).result()
        loss = out.sum() + w.sum()
    with pytest.raises(RuntimeError, match="another thread"):
        tape.gradients(loss)


def _own(buffer):
    x = dt.array(buffer)
    return x, np.asarray(x)[:]


SHARED = {
    "asarray": lambda buffer: (dt.asarray(buffer), buffer),
    "a slice": lambda buffer: (dt.asarray(buffer)[None][0], buffer),
    "held by a view": lambda buffer: (dt.asarray(buffer), buffer[:]),
    "twice": lambda buffer: (dt.asarray(buffer), np.asarray(dt.asarray(buffer))),
    "by a view op": lambda buffer: (dt.reshape(buffer, -1), buffer),
    "by a view op again": lambda buffer: (dt.reshape(buffer, -1), buffer),
    "dlpack": lambda buffer: (dt.from_dlpack(buffer), buffer),
    "a buffer": lambda buffer: (dt.asarray(memoryview(buffer)), buffer),
    "an operand": lambda buffer: (buffer, buffer),
    "exported": _own,
    "exported by dlpack": lambda buffer: (x := dt.array(buffer), np.from_dlpack(x)),
}


@pytest.mark.parametrize("how", SHARED)
@pytest.mark.parametrize("size", [5000, 20_000])
def test_an_ndarray_may_be_refilled_while_a_tape_holds_it(how, size):
    x, buffer = SHARED[how](np.zeros(size, np.float32))
    if not buffer.flags.writeable:
        pytest.skip("this NumPy imports DLPack as read-only")
    w, loss = nn.parameter(dt.ones(size)), 0
    with dt.Tape() as tape:
        for place in (7, 7, 4321):
            buffer[:] = 0
            buffer[place] = 1
            loss = loss + (w * x).sum()
    buffer[:] = 9
    gradient = tape.gradients(loss)[w]
    assert (gradient[7], gradient[4321], gradient.sum()) == (2, 1, 3)


def test_a_buffer_that_is_wrapped_inside_the_block_may_be_refilled():
    w, buffer = nn.parameter(dt.ones(1)), array.array("f", [2.0])
    with dt.Tape() as tape:
        loss = (w * dt.asarray(buffer)).sum()
    buffer[0] = 9.0
    assert tape.gradients(loss)[w].tolist() == [2]


def test_memory_that_no_ndarray_holds_any_longer_is_not_copied():
    w, x = nn.parameter(dt.ones(20_000)), dt.asarray(np.ones(20_000, np.float32))
    np.asarray(w)
    with dt.Tape() as tape:
        tape.watch(x)
        y = w * x[:]
    saved = tape._recording.node_of(y).step.saved
    assert np.shares_memory(saved["x1"]._data, w._data)
    assert np.shares_memory(saved["x2"]._data, x._data)


@pytest.mark.parametrize("places", [[[0, 0], [3, -1], [1, 2]], [[2, 0]]])
def test_put_along_axis_with_repeated_and_stretched_places(places):
    def put(x, values):
        return dt.put_along_axis(x * x, dt.asarray(places), values, 1)

    x, values = np.random.default_rng(0).normal(size=(2, 3, 4))
    assert check_gradients(put, call(x, values[:, :2])) == 2
    assert check_gradients(put, call(x, values[0, :2])) == 2
