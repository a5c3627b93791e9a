import json
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from safetensors.numpy import load_file, save_file

import dimtensor as dt
from dimtensor import nn
from dimtensor.nn.checkpoints import files as checkpoint_files
from dimtensor.nn.checkpoints import saving as checkpoint


class Net(nn.Module):
    def __init__(self, tied=True):
        self.embed = nn.Embedding(7, 3)
        self.layers = [nn.Linear(3, 5), nn.Linear(5, 3)]
        self.dropout = nn.Dropout(0.3)
        self.head = nn.Linear(3, 7, bias=False)
        self.count = nn.buffer(dt.asarray(np.random.default_rng().integers(2**40)))
        if tied:
            self.head.weight = self.embed.weight

    def __call__(self, ids):
        return self.head(self.layers[1](self.dropout(self.layers[0](self.embed(ids)))))


class Stack(nn.Module):
    def __init__(self, *layers):
        self.layers = layers


def arrays(model):
    return {key: np.array(value) for key, value in model.state_dict().items()}


def assert_holds(model, expected):
    np.testing.assert_equal(arrays(model), expected)


def assert_refused(source, cause, **options):
    model = Net()
    before = arrays(model)
    with pytest.raises(nn.CheckpointError, match=cause) as refusal:
        nn.load(model, source, **options)
    assert_holds(model, before)
    return str(refusal.value)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_a_round_trip_keeps_ties_and_stores_them_once(path):
    saved, loaded, untied = Net(), Net(), Net(tied=False)
    nn.save(saved, str(path))
    np.testing.assert_equal(load_file(path), arrays(saved))
    assert "head.weight" not in load_file(path)
    nn.load(loaded, str(path))
    assert_holds(loaded, arrays(saved))
    assert loaded.head.weight is loaded.embed.weight
    assert all(np.asarray(p).ctypes.data % 64 == 0 for p in loaded.parameters())
    nn.load(untied, path.parent)
    assert untied.head.weight.tolist() == saved.embed.weight.tolist()


def test_a_tied_weight_loads_from_either_name_but_not_from_two_that_differ():
    state, model = arrays(Net()), Net()
    table = state.pop("embed.weight")
    for names in (["head.weight"], ["head.weight", "embed.weight"]):
        nn.load(model, state | dict.fromkeys(names, table))
        assert_holds(model, state | {"embed.weight": table})
    assert_refused(state | {"head.weight": table, "embed.weight": -table}, "tied: .* differ")


def test_all_faults_are_reported_together(path):
    state = arrays(Net())
    del state["layers.0.bias"]
    state["extra"] = state["count"]
    state["layers.0.weight"] = state["layers.0.weight"].T.copy()
    state["layers.1.bias"] = np.zeros(3, np.int32)
    state["layers.1.weight"] = np.zeros((3, 5), np.float64)
    save_file(state, path)
    message = assert_refused(path, "nothing was loaded")
    assert "missing: layers.0.bias" in message
    assert "unexpected: extra" in message
    assert "shape: layers.0.weight is (3, 5), but (5, 3) in the model" in message
    assert "dtype: layers.1.bias is int32, but float32 in the model" in message
    assert "dtype: layers.1.weight is float64, but float32 in the model, which would" in message


def test_a_mapping_is_copied_even_from_the_model_itself():
    model = Stack(nn.Linear(2, 2), nn.Linear(2, 2))
    before, state = arrays(model), model.state_dict()
    nn.load(model, state, rename={"layers.0": "layers.1", "layers.1": "layers.0"})
    assert_holds(model, {k.translate(str.maketrans("01", "10")): v for k, v in before.items()})
    source = {key: np.asfortranarray(value) for key, value in arrays(model).items()}
    nn.load(model, source)
    assert not any(np.shares_memory(source[k], np.asarray(v)) for k, v in state.items())
    assert_holds(model, source)


@pytest.mark.parametrize(
    "rename",
    [
        {"fc": "layers", "fc.1.b": "layers.1.bias", "junk": None},
        {"fc.": "layers.", "fc.1.b": "layers.1.bias", "junk.": None},
        lambda k: None if "junk" in k else k.replace("fc", "layers").replace("1.b", "1.bias"),
    ],
)
def test_renaming(path, rename):
    state, model = arrays(Net()), Net()
    old = {key.replace("layers", "fc").replace("1.bias", "1.b"): v for key, v in state.items()}
    save_file(old | {"junk.x": np.zeros(1)}, path)
    nn.load(model, path, rename=rename)
    assert_holds(model, state)


def test_two_keys_renamed_to_one():
    assert_refused(arrays(Net()) | {"a": np.array(1)}, "both renamed", rename={"a": "count"})


def test_a_prefix_that_only_one_side_has():
    state, model, wrapper = arrays(Net()), Net(), Stack(Net())
    nn.load(model, {f"module.model.{key}": value for key, value in state.items()})
    nn.load(wrapper, state)
    assert_holds(model, state)
    assert_holds(wrapper.layers[0], state)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats_are_widened_exactly(path, dtype):
    weight = np.random.default_rng(0).normal(size=(1100, 600)).astype(dtype)  # several blocks
    weight[0, :3] = np.inf, np.nan, -0.0
    save_file({"weight": weight}, path)
    model = nn.Linear(600, 1100, bias=False)
    nn.load(model, path)
    assert np.asarray(model.weight).tobytes() == weight.astype(np.float32).tobytes()


def write_shards(folder, state):
    shards = {key: f"{key[0]}.safetensors" for key in state}
    for shard in set(shards.values()):
        save_file({key: state[key] for key in state if shards[key] == shard}, folder / shard)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": shards}))
    return index


def test_shards(tmp_path):
    state = arrays(Net())
    index = write_shards(tmp_path, state)
    for source in (index, tmp_path):
        nn.load(model := Net(), source)
        assert_holds(model, state)
    (tmp_path / "c.safetensors").unlink()
    assert_refused(index, "lists the shard c.safetensors, which is missing")
    index.unlink()
    assert_refused(tmp_path, "but no model.safetensors or")


@pytest.mark.parametrize("shard", ["../model.safetensors", "{root}/model.safetensors", r"..\m"])
def test_a_shard_outside_the_folder(tmp_path, path, shard):
    nn.save(Net(), path)
    index = tmp_path / "inner" / "model.safetensors.index.json"
    index.parent.mkdir()
    index.write_text(json.dumps({"weight_map": {"count": shard.format(root=tmp_path)}}))
    assert_refused(index.parent, "outside its folder")


@pytest.mark.parametrize("length", [0, 5, 40, -1])
def test_a_truncated_file(path, length):
    nn.save(Net(), path)
    path.write_bytes(path.read_bytes()[:length])
    assert_refused(path, "truncated")


def test_files_that_are_not_safetensors(tmp_path, path):
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps({}))
    assert_refused(tmp_path, r"only pickled weights \(pytorch_model.bin\)")
    assert_refused(tmp_path / "pytorch_model.bin", "pickled weights")
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_refused(path, "Git LFS pointer")
    with pytest.raises(FileNotFoundError):
        nn.load(Net(), tmp_path / "absent.safetensors")


def test_a_file_from_a_later_version(path):
    save_file(arrays(Net()), path, {"dimtensor.version": "3"})
    assert_refused(path, "format version 3")


def test_a_save_that_fails_leaves_the_old_file_and_no_other(path, monkeypatch):
    def fill_the_disk(tensors, partial, metadata):
        partial.write_bytes(b"half")
        raise OSError("no space left")

    nn.save(Net(), path)
    old = path.read_bytes()
    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="no space left"):
        nn.save(Net(), path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (old, [path])


KILLED = """
import resource, signal, sys
from dimtensor import nn
model = nn.Linear(300, 300)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
nn.save(model, sys.argv[1])
"""


@pytest.mark.skipif(os.name != "posix", reason="a limit on file size kills the writer")
def test_a_save_that_is_killed_leaves_the_old_file(path):
    nn.save(Net(), path)
    old = path.read_bytes()
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == old
    assert len(list(path.parent.iterdir())) == 2
    nn.load(Net(), path.parent)
    nn.save(Net(), later := path.with_name("later.safetensors"))
    assert set(path.parent.iterdir()) == {path, later}


def test_hidden_files_in_a_folder_are_passed_over(tmp_path):
    nn.save(saved := Net(), tmp_path / "run.safetensors")
    for name in ("._run.safetensors", ".0f.partial.safetensors"):
        (tmp_path / name).write_bytes(b"half")
    nn.load(model := Net(), tmp_path)
    assert_holds(model, arrays(saved))


def test_a_save_keeps_permissions_and_links(path):
    plain, link = path.with_name("plain"), path.with_name("latest")
    plain.touch()
    nn.save(Net(), path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    nn.save(model := Net(), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)
    np.testing.assert_equal(load_file(path), arrays(model))


def train(model, optimizer, steps):
    for _ in range(steps):
        ids = dt.random.integers(0, 7, (4,))
        with dt.Tape() as tape:
            loss = nn.cross_entropy(model(ids), ids)
        optimizer.step(tape.gradients(loss))


def test_a_resumed_run_equals_an_unbroken_one(path):
    unbroken, resumed = Net(), Net()
    optimizer = dt.optim.AdamW(unbroken.parameters(), lr=0.1)
    train(unbroken, optimizer, 3)
    nn.save(unbroken, path, optimizer=optimizer)
    at_the_save = arrays(unbroken)
    train(unbroken, optimizer, 3)
    optimizer = dt.optim.AdamW(resumed.parameters(), lr=0.5)
    nn.load(resumed, path, optimizer=optimizer)
    train(resumed, optimizer, 3)
    assert_holds(resumed, arrays(unbroken))
    nn.load(resumed, path)  # the weights alone
    assert_holds(resumed, at_the_save)


def test_training_state_that_does_not_fit(path):
    model = Net()
    nn.save(model, path)
    assert_refused(path, "saved without optimizer=", optimizer=dt.optim.Adam(model.parameters()))
    nn.save(model, path, optimizer=dt.optim.Adam(model.parameters()))
    assert_refused(path, "state is that of Adam", optimizer=dt.optim.SGD(model.parameters(), 0.1))


def test_a_load_cannot_slip_under_a_tape():
    model = Net()
    with dt.Tape() as tape:
        loss = model(dt.asarray([1, 2])).sum()
    expected = tape.gradients(loss, keep=True)
    nn.load(model, arrays(Net()))
    assert (tape.gradients(loss) - expected).norm() == 0


def test_batches_resume_and_are_left_alone_if_they_differ(path):
    model, batches = Net(), dt.optim.Batches(10, 2)
    next(iter(batches))
    nn.save(model, path, batches=batches)
    nn.load(model, path, batches=(resumed := dt.optim.Batches(10, 2)))
    assert next(iter(resumed)).tolist() == next(iter(batches)).tolist()
    assert_refused(path, "batch_size=2, not 5", batches=dt.optim.Batches(10, 5))


def test_some_tensors_are_saved_and_loaded_by_name(path):
    trained, fresh = nn.Linear(2, 3), nn.Linear(2, 3)
    weight = fresh.weight.tolist()
    nn.save({"b": trained.bias}, path)
    nn.load({"b": fresh.bias}, path)
    assert (fresh.bias.tolist(), fresh.weight.tolist()) == (trained.bias.tolist(), weight)
    with pytest.raises(TypeError, match="b is no parameter or buffer"):
        nn.load({"b": fresh.bias.detach()}, path)


def test_several_models_share_a_file(path):
    saved, loaded = ({"generator": Net(), "critic": nn.Linear(3, 1)} for _ in range(2))
    nn.save(saved, path)
    assert {"critic.weight", "generator.layers.1.bias"} < load_file(path).keys()
    nn.load(loaded, path)
    for name, model in saved.items():
        assert_holds(loaded[name], arrays(model))
    with pytest.raises(ValueError, match=r"two tensors are named critic\.bias"):
        nn.save({**saved, "critic.bias": dt.zeros(1)}, path)


@pytest.mark.parametrize(
    "spelling", ["layers._orig_mod.", "layers.module.", "layers._orig_mod.module."]
)
@pytest.mark.parametrize("prefix", ["", "_orig_mod.", "model."])
def test_the_wrappers_of_pytorch_inside_a_key(prefix, spelling):
    state, model = arrays(Net()), Net()
    nn.load(model, {prefix + key.replace("layers.", spelling): x for key, x in state.items()})
    assert_holds(model, state)


def test_a_wrapper_is_kept_where_it_is_a_name_or_tells_two_keys_apart():
    model = {"module": nn.Linear(1, 1, bias=False), "head": nn.Linear(1, 1, bias=False)}
    nn.load(model, {"module._orig_mod.weight": dt.ones((1, 1)), "head.weight": dt.zeros((1, 1))})
    assert (model["module"].weight.item(), model["head"].weight.item()) == (1, 0)
    assert_refused(arrays(Net()) | {"_orig_mod.count": np.array(1)}, "unexpected: _orig_mod.count")


def test_tied_values_are_compared_in_the_dtype_of_the_model():
    count = nn.buffer(dt.asarray(0))
    with pytest.raises(nn.CheckpointError, match="differ"):
        nn.load({"a": count, "b": count}, {"a": np.int64(2**24), "b": np.int32(2**24 + 1)})


def test_views_follow_a_load():
    model, state = Net(), arrays(Net())
    row, bias = model.embed.weight[2], np.asarray(model.layers[0].bias)
    count = np.asarray(model.count)
    nn.load(model, state)
    np.testing.assert_equal(np.asarray(row), state["embed.weight"][2])
    np.testing.assert_equal((bias, count), (state["layers.0.bias"], state["count"]))
    bias[...] = 7
    assert model.layers[0].bias.tolist() == [7] * 5


class Run:
    """All that a load changes."""

    def __init__(self, steps):
        self.model, self.batches = Net(), dt.optim.Batches(10, 2)
        self.optimizer = dt.optim.AdamW(self.model.parameters(), lr=0.1)
        self.parts = {"optimizer": self.optimizer, "batches": self.batches}
        train(self.model, self.optimizer, steps)

    def state(self):
        parts = (self.model, self.optimizer, self.batches)
        values = [{key: x.tolist() for key, x in part.state_dict().items()} for part in parts]
        return values, dt.random.get_state()


@pytest.fixture
def saved(path):
    run = Run(2)
    nn.save(run.model, path, **run.parts)
    return run.state()


def on_call(monkeypatch, owner, name, number, action):
    """Do something just before a function's call with this number. Returns the calls."""
    function, calls = getattr(owner, name), []

    def counted(*args):
        calls.append(name)
        if len(calls) == number:
            action()
        return function(*args)

    monkeypatch.setattr(owner, name, counted)
    return calls


@pytest.mark.parametrize("error", [OSError, MemoryError, KeyboardInterrupt])
def test_a_load_that_fails_at_any_read_changes_nothing(path, saved, monkeypatch, error):
    def fail():
        raise error

    run = Run(1)
    before = run.state()
    for number in range(1, len(load_file(path)) + 1):
        with monkeypatch.context() as patch, pytest.raises(error):
            on_call(patch, checkpoint_files, "_read", number, fail)
            nn.load(run.model, path, **run.parts)
        assert run.state() == before
    train(run.model, run.optimizer, 1)


@pytest.mark.parametrize("number", [1, 3, 6])
def test_a_signal_while_the_model_changes_is_handled_after_it(path, saved, monkeypatch, number):
    def stop(*_):
        seen.append(run.state())
        raise TimeoutError

    run, seen = Run(1), []
    on_call(monkeypatch, checkpoint, "adopt", number, lambda: signal.raise_signal(signal.SIGTERM))
    usual = signal.signal(signal.SIGTERM, stop)
    try:
        with pytest.raises(TimeoutError):
            nn.load(run.model, path, **run.parts)
        assert signal.getsignal(signal.SIGTERM) is stop
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert seen == [saved]


def test_an_interrupt_that_is_no_signal_lets_the_load_finish(path, saved, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    run = Run(1)
    on_call(monkeypatch, checkpoint, "adopt", 3, interrupt)
    with pytest.raises(KeyboardInterrupt):
        nn.load(run.model, path, **run.parts)
    assert run.state() == saved


def test_a_load_in_another_thread(path, saved):
    run = Run(1)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(nn.load, run.model, path, **run.parts).result()
    assert run.state()[0] == saved[0]


def test_a_setting_that_the_optimizer_refuses_changes_nothing(path):
    broken, run = Run(2), Run(1)
    broken.optimizer.param_groups[0]["eps"] = -1.0
    nn.save(broken.model, path, **broken.parts)
    dt.random.random(())
    before = run.state()
    with pytest.raises(nn.CheckpointError, match="eps must be"):
        nn.load(run.model, path, **run.parts)
    assert run.state() == before


def test_a_file_that_is_copied_over_while_it_is_read(path, monkeypatch):
    nn.save(Net(), path)
    other = path.read_bytes()
    nn.save(Net(), path)
    os.utime(path, (0, 0))
    on_call(monkeypatch, checkpoint_files, "_read", 3, lambda: path.write_bytes(other))
    assert_refused(path, "was written to while it was being read")


@pytest.mark.parametrize("rename", [None, {"layers.0": "layers.1", "layers.1": "layers.0"}])
def test_moments_follow_their_parameters_into_another_order(path, rename):
    def step(layers, optimizer):
        with dt.Tape() as tape:
            loss = (layers[1](layers[0](dt.ones((1, 2)))) ** 2).sum()
        optimizer.step(tape.gradients(loss))

    unbroken, resumed = (Stack(nn.Linear(2, 2), nn.Linear(2, 2)) for _ in range(2))
    optimizer = dt.optim.Adam(unbroken.parameters(), lr=0.1)
    step(unbroken.layers, optimizer)
    nn.save(unbroken, path, optimizer=optimizer)
    step(unbroken.layers, optimizer)
    a, b, c, d = resumed.parameters()
    optimizer = dt.optim.Adam([a, b, c, d] if rename else [c, a, d, b])
    nn.load(resumed, path, rename=rename, optimizer=optimizer)
    layers = resumed.layers[:: -1 if rename else 1]
    step(layers, optimizer)
    assert_holds(Stack(*layers), arrays(unbroken))


def test_an_optimizer_over_other_parameters_or_groups_is_refused(path):
    model = Stack(nn.Linear(2, 2), nn.Linear(2, 2))
    a, b, c, _ = model.parameters()
    nn.save(model, path, optimizer=dt.optim.Adam([{"params": [a, b]}, {"params": c, "lr": 1.0}]))
    for groups in ([[c, b], [a]], [[a, b], [nn.parameter(c)]]):
        with pytest.raises(nn.CheckpointError, match=r"other groups \(see .*layers\.1\.weight"):
            nn.load(model, path, optimizer=dt.optim.Adam([{"params": g} for g in groups]))


def test_a_mask_is_not_dropped():
    with pytest.raises(ValueError, match="mask"):
        nn.load(
            nn.Linear(2, 1, bias=False), {"weight": np.ma.masked_equal(np.float32([[1, 2]]), 2)}
        )
