"""The tape: what it tracks, keeps, frees and refuses."""

import contextvars
import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from dimtensor.core.op import OPEN_TAPES, Does, Grad, op
from dimtensor.shapes.spec import Spec


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


def parameter(*values):
    return nn.parameter(dt.asarray(values, dtype=dt.float32))


def record(function, *watched):
    with dt.Tape() as tape:
        tape.watch(*watched)
        loss = function()
    return tape, loss


def gradients(function, *watched):
    tape, loss = record(function, *watched)
    return tape.gradients(loss)


@pytest.fixture
def no_cycle_collector():
    gc.disable()
    yield
    gc.enable()


def test_a_gradient_has_the_dims_and_dtype_of_its_tensor():
    x = dt.ones((Batch(1), Seq(3), 2), dtype=dt.float64)
    bias = nn.parameter(dt.ones((1, 2), dtype=dt.float16))
    grads = gradients(lambda: nn.mse_loss(x * bias, 3 * x.detach(), reduction="sum"), x)
    assert [repr(dim) for dim in grads[x].dims] == ["Batch(1)", "Seq(3)", "Const(2)"]
    assert (grads[x].dtype, grads[bias].dtype) == (dt.float64, dt.float16)
    assert grads[bias].tolist() == [[-12, -12]]


def test_a_tied_parameter_sums_its_uses():
    w = parameter(1, 2)
    grads = gradients(lambda: (w * w * w + w + w[::-1] * 10).sum())
    assert grads[w].tolist() == [14, 23]
    assert len(grads) == 1


def test_each_gradient_is_writable_memory_of_its_own():
    a, b = parameter(1, 2), parameter(3, 4)
    for function in (lambda: (a + b).sum(), lambda: ((a + b) * 1.0).sum()):
        grads = gradients(function)
        grads[a][0] = 7
        assert (grads[a].tolist(), grads[b].tolist()) == ([7, 1], [1, 1])


def test_unused_frozen_and_unwatched_tensors():
    used, unused, frozen = parameter(1), parameter(1), parameter(1)
    watched, plain = dt.ones(1), dt.ones(1)
    frozen.trainable = False
    grads = gradients(lambda: (used * frozen * plain).sum(), watched)
    assert grads[unused].tolist() == grads[watched].tolist() == [0]
    assert used in grads and unused not in grads
    with pytest.raises(KeyError, match="frozen"):
        grads[frozen]
    with pytest.raises(KeyError, match="watch"):
        grads[plain]


def test_an_intermediate_value_can_be_watched():
    w = parameter(1, 2)
    with dt.Tape() as tape:
        hidden = 3 * w
        tape.watch(hidden)
        loss = (hidden * hidden).sum()
    grads = tape.gradients(loss)
    assert (grads[hidden].tolist(), grads[w].tolist()) == ([6, 12], [18, 36])


def test_unused_outputs_detach_and_comparisons_pass_no_gradient():
    w = parameter(1, 2, 3, 4)
    grads = gradients(lambda: (dt.split(w, 2)[1] * w.detach()[:2] * (w[2:] > 3)).sum())
    assert grads[w].tolist() == [0, 0, 0, 2]


def test_tensors_in_a_list_pass_their_gradients():
    w = parameter(1, 2)
    grads = gradients(lambda: (dt.asarray([[w[0], w[1]], [w[1], 5.0]]) * dt.arange(2)).sum())
    assert grads[w].tolist() == [0, 1]


def test_a_long_chain_needs_no_recursion():
    w = parameter(0)
    assert gradients(lambda: sum([w] * 5000).sum())[w].tolist() == [5000]


def test_gradients_add_scale_and_clip():
    a, b = parameter(0), parameter(0)
    first, second = gradients(lambda: (a * 3).sum()), gradients(lambda: (b * 4 + a * 0).sum())

    def values(grads):
        return pytest.approx([grads[a].item(), grads[b].item()], rel=1e-5)

    total = first + second
    assert values(total) == values(sum([first, second])).expected == [3, 4]
    assert values(np.float64(2) * total) == values(total / 0.5).expected == [6, 8]
    assert values(first - second) == [3, -4]
    assert total.norm() == 5
    assert values(total.clip_norm(1.0)) == [0.6, 0.8]
    assert values(total.clip_norm(9.0)) == [3, 4]
    total.clip_norm(9.0)[a] *= 0  # they are new ones, though none was clipped
    assert values(total) == [3, 4]
    assert values(total.clip_value(3.5)) == [3, 3.5]
    assert values((total * 1e30).clip_norm(1.0)) == [0.6, 0.8]
    assert (total * 1e-30).norm() == pytest.approx(5e-30, rel=1e-6, abs=0)
    with pytest.raises(ValueError, match="max_norm"):
        total.clip_norm(-1)


def test_a_tracked_tensor_is_not_exported():
    w = parameter(1, 2)
    with dt.Tape():
        y = w * 2
        for export in (np.asarray, np.from_dlpack):
            with pytest.raises(RuntimeError, match="detach"):
                export(y)
    assert np.asarray(y).tolist() == [2, 4]


WRITES = {
    "item": lambda x: x.__setitem__(1, 5.0),
    "operator": lambda x: x.__iadd__(1.0),
    "view": lambda x: x[1:2].__imul__(2.0),
    "detached": lambda x: x.detach().__setitem__(1, 5.0),
    "alias": lambda x: dt.asarray(np.from_dlpack(x)).__setitem__(1, 5.0),
    "numpy": lambda x: np.asarray(x).fill(5.0),
    "thread": lambda x: ThreadPoolExecutor(1).submit(x.__setitem__, 1, 5.0).result(),
}


@pytest.mark.parametrize("size", [3, 10_000])
@pytest.mark.parametrize("how", WRITES)
def test_a_write_to_a_saved_value_does_not_reach_the_gradient(how, size):
    w, x = parameter(1), dt.ones(size)
    tape, loss = record(lambda: (w * x).sum())
    WRITES[how](x)
    assert x[1] > 1
    assert tape.gradients(loss)[w].tolist() == [size]


def test_the_loss_is_not_scaled_in_place_after_the_block():
    tape, loss = record(parameter(1, 2).sum)
    scaled = loss
    scaled /= 4
    with pytest.raises(RuntimeError, match="compute it inside the `with` block"):
        tape.gradients(scaled)
    loss[...] /= 4
    with pytest.raises(RuntimeError, match="loss was written to"):
        tape.gradients(loss)


def test_a_step_or_a_load_does_not_reach_a_pending_gradient():
    layer = nn.Linear(1, 1, bias=False)
    optimizer = dt.optim.SGD(layer.parameters(), lr=1.0)
    grads = gradients(lambda: layer.weight.sum())
    for write in (
        lambda: optimizer.step(grads),
        lambda: nn.load(layer, {"weight": dt.zeros((1, 1))}),
    ):
        layer.weight[...] = 3.0
        tape, loss = record(lambda: layer(layer(dt.ones((1, 1)))).sum())
        write()
        assert tape.gradients(loss)[layer.weight].tolist() == [[6]]


def test_a_16_bit_gradient_is_summed_in_float32():
    w = nn.parameter(dt.ones(1, dtype=dt.float16))
    grad = gradients(lambda: dt.concat([w] * 3000).sum())[w]
    assert (grad.dtype, grad.tolist()) == (dt.float16, [3000])


def test_the_norm_of_a_long_gradient_does_not_drift():
    w = dt.zeros(4_000_001)
    norm = dt.Gradients([(w, w + 0.1)]).norm()
    assert norm == pytest.approx(0.1 * 4_000_001**0.5, rel=1e-5)


@pytest.mark.parametrize("method", ["__enter__", "_close"])
def test_ctrl_c_at_any_instruction_leaves_no_tape_open(method):
    def interrupted(after):
        def trace(frame, event, _):
            nonlocal after
            frame.f_trace_opcodes = True
            if frame.f_code.co_name != method or event not in ("call", "opcode"):
                return None
            if (after := after - 1) == -1:
                raise KeyboardInterrupt
            return trace

        tape, outer = dt.Tape(), sys.gettrace()
        sys.settrace(trace)
        try:
            with tape:
                pass
        except KeyboardInterrupt:
            return np.asarray(w * 2).tolist() == [2]  # which an open tape would refuse
        finally:
            sys.settrace(outer)
        return False

    w, count = parameter(1), 0
    while interrupted(count):
        assert gradients(lambda: w.sum())[w].tolist() == [1]
        count += 1
    assert count > 0 and not OPEN_TAPES


def test_writes_that_no_gradient_reads_are_allowed():
    w, x, offset, aside = parameter(1, 2), dt.zeros(2), dt.ones(2), dt.ones(2)
    with dt.Tape() as tape:
        x[...] = 3.0
        loss = (w * x + offset).sum()
        unused = w * aside
    offset += 1
    aside += unused
    assert tape.gradients(loss)[w].tolist() == [3, 3]


@pytest.mark.usefixtures("no_cycle_collector")
def test_only_what_gradients_need_is_kept_and_then_freed():
    w = parameter(1, 2)
    with dt.Tape() as tape:
        shifted = w + 1
        saved = dt.exp(shifted.reshape(2, 1))
        dropped = dt.exp(w)
        loss = saved.sum()
        alive = [weakref.ref(x._data) for x in (shifted, saved, dropped)]
        del shifted, saved, dropped
        assert [ref() is not None for ref in alive] == [False, True, False]
    tape.gradients(loss)
    assert alive[1]() is None


@pytest.mark.usefixtures("no_cycle_collector")
def test_an_abandoned_tape_frees_what_it_saved():
    w, x = parameter(1), dt.ones(3)
    tape, loss = record(lambda x=x: (w * x).sum())
    alive = weakref.ref(x._data)
    del x, tape
    assert alive() is None and loss.item() == 3


def test_a_tape_answers_once_unless_it_is_kept():
    w = parameter(1, 2)
    tape, (a, b) = record(lambda: dt.unstack(w * w))
    assert tape.gradients(a, keep=True)[w].tolist() == [2, 0]
    assert tape.gradients(b)[w].tolist() == [0, 4]
    with pytest.raises(RuntimeError, match="keep=True"):
        tape.gradients(b)
    with pytest.raises(RuntimeError, match="records once"), tape:
        pass


def test_a_whole_step_may_stand_inside_the_block():
    w = parameter(1, 2)
    with dt.Tape() as tape:
        dt.optim.SGD([w], lr=0.25).step(tape.gradients((w * w).sum()))
    assert w.tolist() == [0.5, 1]


def test_the_loss_must_be_a_recorded_scalar():
    w = parameter(1, 2)
    tape, squares = record(lambda: w * w)
    with pytest.raises(dt.ShapeError, match="scalar"):
        tape.gradients(squares)
    with pytest.raises(RuntimeError, match="not recorded"):
        tape.gradients(squares.sum())
    with pytest.raises(TypeError, match="float"):
        tape.gradients(1.0)
    with pytest.raises(RuntimeError, match="finished"):
        tape.watch(w)
    with pytest.raises(TypeError, match="int64"):
        dt.Tape().watch(dt.arange(3))


def test_tapes_do_not_nest():
    w = parameter(1)
    earlier, loss = record(lambda: (w * w).sum())
    with dt.Tape() as outer:
        with pytest.raises(RuntimeError, match="do not nest"), dt.Tape():
            pass
        with pytest.raises(RuntimeError, match="gradients of gradients"):
            earlier.gradients(loss)
        loss = (w * 3).sum()
    assert outer.gradients(loss)[w].tolist() == [3]


def test_an_error_in_the_block_ends_the_recording():
    w = parameter(1)
    with pytest.raises(ZeroDivisionError), dt.Tape():
        raise ZeroDivisionError
    assert np.asarray(w * 2).tolist() == [2]


def test_each_thread_has_its_own_tape():
    w, barrier = parameter(1), threading.Barrier(3, timeout=30)

    def work(factor):
        with dt.Tape() as tape:
            barrier.wait()
            loss = (w * factor).sum()
            barrier.wait()
        return tape.gradients(loss)[w].item()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, [2, 3, 4])) == [2, 3, 4]


def test_a_worker_records_in_a_copy_of_the_context():
    w = parameter(1)
    with dt.Tape() as tape, ThreadPoolExecutor(1) as pool:
        loss = pool.submit(contextvars.copy_context().run, lambda: (w * 2).sum()).result()
    assert tape.gradients(loss)[w].tolist() == [2]


@pytest.mark.parametrize("work", [dt.exp, lambda x: x * 2, lambda x: x[:1], dt.unstack])
def test_a_gradient_through_another_thread_is_refused_rather_than_lost(work):
    def loss(finish):
        with ThreadPoolExecutor(1) as pool:
            return w.sum() + finish(pool.submit(work, w * 1).result()[0])

    w = parameter(1)
    work(w)  # so that it has a shortcut
    with pytest.raises(RuntimeError, match="it ran in another thread"):
        gradients(lambda: loss(dt.sum))
    assert gradients(lambda: loss(dt.Tensor.detach))[w].tolist() == [1]


def test_an_op_without_a_gradient_names_itself():
    @op(lambda x: Spec(x.dims, x.kind), Does.MAP, grad=Grad.MISSING)
    def opaque(xp, x):
        return x + 1

    w = parameter(1)
    with pytest.raises(RuntimeError, match="opaque: this op has no gradient"):
        gradients(lambda: opaque(w).sum())
    assert gradients(lambda: (opaque(w).detach() * w).sum())[w].tolist() == [2]
    with pytest.raises(RuntimeError, match="cross_entropy: this op has no gradient for weight"):
        gradients(lambda: nn.cross_entropy(dt.ones((1, 1)), dt.asarray([0]), w))


def test_a_zero_vector_is_normalized_with_a_finite_gradient():
    x = dt.nn.parameter(dt.asarray([[0.0, 0.0], [3.0, 4.0]]))
    with dt.Tape() as tape:
        loss = dt.nn.normalize(x, eps=0.5)[:, 0].sum()
    np.testing.assert_allclose(tape.gradients(loss)[x], [[2, 0], [0.128, -0.096]], rtol=1e-5)


@pytest.mark.parametrize("index", [-4, 3])
def test_index_add_refuses_an_index_out_of_range(index):
    with pytest.raises(IndexError, match=f"index_add: .*{index}"):
        dt.index_add(dt.zeros((3, 2)), dt.asarray([0, index]), dt.ones((2, 2)))
