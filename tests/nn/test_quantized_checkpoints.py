"""Checkpoints with quantized matrices: format 2."""

import json
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import dimtensor as dt
from dimtensor import nn
from dimtensor.kernels._runtime import runtime
from tests.nn.quantized import bits_of, is_small, values_of


def net():
    return nn.Sequential(nn.Linear(75, 40), nn.LayerNorm(40), nn.Linear(40, 3))


def mixed():
    model = net()
    nn.quantize(model[0], bits=4)
    return nn.quantize(model)


def metadata_of(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_the_file_is_as_the_manual_says(path):
    nn.save(model := mixed(), path)
    assert is_small(model)
    arrays, metadata = load_file(path), metadata_of(path)
    assert metadata["dimtensor.version"] == "2"
    entries = json.loads(metadata["dimtensor.quantized"])
    assert entries == {
        "0.weight": {"bits": 4, "shape": [40, 75]},
        "2.weight": {"bits": 8, "shape": [3, 40]},
    }
    assert arrays["0.weight.levels"].shape == (40, 38) and not arrays.keys() & entries
    for key, entry in entries.items():
        scales = arrays[f"{key}.scales"].view(ml_dtypes.bfloat16)
        for (i, j), weight in np.ndenumerate(model.state_dict()[key]):
            if entry["bits"] == 8:
                level = int(arrays[f"{key}.levels"][i, j])
            else:
                level = (int(arrays[f"{key}.levels"][i, j // 2]) // 16 ** (j % 2) + 8) % 16 - 8
            assert weight == level * float(scales[i, j // 32])


def test_a_plain_model_stays_version_1(path):
    nn.save(net(), path)
    assert metadata_of(path)["dimtensor.version"] == "1"
    assert "dimtensor.quantized" not in metadata_of(path)


@pytest.mark.parametrize("target", ["plain", "blank", "float16", "quantized", "used", "portable"])
def test_any_model_takes_the_levels_and_saves_the_same(path, monkeypatch, target):
    nn.save(model := mixed(), path)
    if target == "portable":
        monkeypatch.setattr(runtime, "native", None)
    with nn.uninitialized():
        blank = net()
    other = blank if target == "blank" else nn.quantize(net()) if target == "quantized" else net()
    if target == "float16":  # as a pretrained model has them: only the matrices
        other[0].weight = nn.parameter(other[0].weight.astype(dt.float16))
    if target == "used":
        other(dt.ones((2, 75)))
    nn.load(other, path)
    assert is_small(other) and bits_of(other) == {"0.weight": 4, "2.weight": 8}
    assert values_of(other) == values_of(model)
    nn.save(other, again := path.with_name("again"))
    for key, array in load_file(path).items():
        np.testing.assert_array_equal(load_file(again)[key], array)


def test_float64_and_views_get_the_values(path):
    nn.save(model := mixed(), path)
    wide, viewed = net().astype(dt.float64), net()
    view = np.asarray(viewed[0].weight)
    for other in wide, viewed:
        nn.load(other, path)
    assert wide[0].weight.dtype == dt.float64 and bits_of(viewed) == bits_of(model)
    np.testing.assert_array_equal(wide[0].weight, np.asarray(model[0].weight))
    np.testing.assert_array_equal(view, model[0].weight)


def test_another_library_loads_and_saves_them(path):
    nn.save(model := mixed(), path)
    loaded = net().to_device("array_api_strict")
    nn.load(loaded, path)
    for other in loaded, model.to_device("array_api_strict"):
        assert other[0].weight.device == "array_api_strict"
        nn.save(other, again := path.with_name("again"))
        assert load_file(again).keys() == load_file(path).keys()
        assert all(np.array_equal(x, load_file(again)[key]) for key, x in load_file(path).items())
    assert is_small(model.to_device("cpu"))
    loaded[0].weight[0, 0] = 0.123
    assert bits_of(loaded) == {"2.weight": 8}


def test_a_changed_weight_is_saved_whole(path):
    model = mixed()
    np.asarray(model[0].weight)[3, 4] = 0.123
    nn.save(model, path)
    nn.load(other := net(), path)
    assert bits_of(other) == {"2.weight": 8} and values_of(other) == values_of(model)


def test_mappings_renaming_and_key_maps(path):
    model, other = mixed(), net()
    nn.load(other, model.state_dict())
    assert is_small(model) and is_small(other) and values_of(other) == values_of(model)
    nn.save({"old": model[0]}, path)
    nn.load(layer := nn.Linear(75, 40), path, rename={"old": ""})
    assert bits_of(layer) == {"weight": 4}
    halves = nn.Sequential(nn.Linear(75, 15), nn.Linear(75, 25))
    nn.load(halves, path, rename=nn.KeyMap({"old": ("0", "1")}))
    np.testing.assert_array_equal(halves[1].weight, np.asarray(layer.weight)[15:])
    nn.save(other, path, rename=nn.KeyMap({}, transposed=["0.weight"]))
    assert metadata_of(path)["dimtensor.version"] == "1" and bits_of(other) == bits_of(model)
    np.testing.assert_array_equal(load_file(path)["0.weight"].T, model[0].weight)
    with pytest.raises(ValueError, match=r"w\.levels is needed for the quantized w"):
        nn.save({"w": layer.weight, "w.levels": layer.bias}, path)


def test_training_on_frozen_levels_resumes(path):
    def run(model, optimizer):
        with dt.Tape() as tape:
            loss = (model(dt.ones((2, 75))) ** 2).sum()
        optimizer.step(tape.gradients(loss))

    models = mixed(), net()
    optimizers = [dt.optim.AdamW(model.parameters()) for model in models]
    for model in models:
        model[0].freeze()
    run(models[0], optimizers[0])
    nn.save(models[0], path, optimizer=optimizers[0])
    nn.load(models[1], path, optimizer=optimizers[1])
    for pair in zip(models, optimizers, strict=True):
        run(*pair)
    assert bits_of(models[1]) == {"0.weight": 4} and values_of(models[1]) == values_of(models[0])


def test_neither_way_expands_a_matrix(path):
    with nn.uninitialized():
        layer, other = (nn.Linear(1024, 8192) for _ in range(2))
    nn.quantize(layer, bits=4)
    tracemalloc.start()
    try:
        nn.save(layer, path)
        nn.load(other, path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert path.stat().st_size < layer.weight.nbytes / 7 and peak < layer.weight.nbytes / 2


def with_item(array, value):
    array[-1, -1] = value
    return array


def entry(**changes):
    entries = {
        "0.weight": {"bits": 4, "shape": [40, 75]},
        "2.weight": {"bits": 8, "shape": [3, 40]},
    }
    entries["0.weight"] |= changes
    return json.dumps(entries)


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("2.weight.levels", None, r"2\.weight\.levels is missing"),
        ("2.weight.scales", None, r"2\.weight\.scales is missing"),
        ("2.weight.scales", lambda x: x[:, :1].copy(), r"needs uint16 \(3, 2\)"),
        ("2.weight.scales", lambda x: x.view(np.float16), "is float16"),
        ("0.weight.levels", lambda x: x.view(np.int8), "needs uint8"),
        ("2.weight.levels", lambda x: with_item(x, -128), "has the level -128"),
        ("2.weight.scales", lambda x: with_item(x, 0x7FC0), "NaN or too large"),
        ("0.weight.scales", lambda x: with_item(x, 0xFE00), "NaN or too large"),
        ("2.weight", lambda _: np.zeros((3, 40), "f4"), "both quantized and not"),
        ("dimtensor.quantized", None, "its metadata"),
        ("dimtensor.quantized", lambda x: x[:-1], "its metadata"),
        ("dimtensor.quantized", lambda _: "[]", "its metadata"),
        ("dimtensor.quantized", lambda _: "{}", r"unexpected: 0\.weight\.levels"),
        ("dimtensor.quantized", lambda _: entry(bits=5), "its metadata"),
        ("dimtensor.quantized", lambda _: entry(bits=4.0), "its metadata"),
        ("dimtensor.quantized", lambda _: entry(bits=8), r"needs int8 \(40, 75\)"),
        ("dimtensor.quantized", lambda _: entry(shape=[40]), "its metadata"),
        ("dimtensor.quantized", lambda _: entry(shape=[40, -1]), "its metadata"),
        ("dimtensor.quantized", lambda _: entry(shape=[40, 76]), r"shape: 0\.weight is \(40, 76\)"),
        ("dimtensor.version", lambda _: "1", r"missing: 0\.weight"),
    ],
)
def test_a_damaged_file_changes_nothing(path, key, change, message):
    nn.save(mixed(), path)
    arrays, metadata = load_file(path), metadata_of(path)
    part = metadata if key.startswith("dimtensor") else arrays
    old = part.pop(key, None)
    if change:
        part[key] = change(old)
    save_file(arrays, path, metadata)
    before = values_of(model := net())
    with pytest.raises(nn.CheckpointError, match=message):
        nn.load(model, path)
    assert values_of(model) == before and not bits_of(model)


def test_no_shard_hides_the_later_version_of_another(tmp_path):
    layer, shards = nn.quantize(nn.Linear(40, 3)), {"bias": "a", "weight": "b"}
    save_file({"bias": np.zeros(3, "f4")}, tmp_path / "a", {"dimtensor.version": "3"})
    nn.save({"weight": layer.weight}, tmp_path / "b")
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    with pytest.raises(nn.CheckpointError, match="format version 3"):
        nn.load(layer, tmp_path)
