import numpy as np
import pytest
from safetensors.numpy import load_file

import dimtensor as dt
from dimtensor import nn


def draw(**shapes):
    rng = np.random.default_rng(0)
    return {k.replace("__", "."): rng.normal(size=s).astype("f4") for k, s in shapes.items()}


def blank(**shapes):
    return {name: nn.parameter(dt.zeros(shape)) for name, shape in shapes.items()}


def both_ways(model, theirs, keys, tmp_path):
    nn.load(model, theirs, rename=keys)
    nn.save(model, path := tmp_path / "back.safetensors", rename=keys)
    np.testing.assert_equal(load_file(path), theirs)
    nn.load(model, path, rename=keys)


def test_attention_knows_the_sizes_of_its_parts(tmp_path):
    model = {"blocks.0": nn.MultiheadAttention(8, 4, num_kv_heads=1)}
    theirs = draw(h__0__q__weight=(8, 8), h__0__k__weight=(2, 8), h__0__v__weight=(2, 8))
    theirs |= draw(h__0__q__bias=8, h__0__v__bias=2, h__0__o__weight=(8, 8), h__0__o__bias=8)
    table = {
        ("h.*.q.*", "h.*.k.*", "h.*.v.*"): "blocks.*.in_proj_*",
        ("h.*.q.bias", None, "h.*.v.bias"): "blocks.*.in_proj_bias",
        "h.*.o": "blocks.*.out_proj",
    }
    keys, layer = nn.KeyMap(table, transposed="h.*.o"), model["blocks.0"]
    both_ways(model, theirs, keys, tmp_path)
    joined = np.concatenate([theirs[f"h.0.{part}.weight"] for part in "qkv"])
    assert layer.in_proj_weight.tolist() == joined.tolist()
    assert layer.in_proj_bias.tolist() == [*theirs["h.0.q.bias"], 0, 0, *theirs["h.0.v.bias"]]
    assert layer.out_proj.weight.tolist() == theirs["h.0.o.weight"].T.tolist()
    assert keys.names("blocks.7.in_proj_weight") == [f"h.7.{part}.weight" for part in "qkv"]
    layer.in_proj_bias[8] = 1.0  # which only has an effect once keys are turned
    nn.save(model, tmp_path / "plain.safetensors", rename=keys)
    layer.rotary = nn.RotaryEmbedding(2)
    with pytest.raises(ValueError, match="no longer zeros"):
        nn.save(model, tmp_path / "turned.safetensors", rename=keys)


def test_a_transposed_tensor_is_split(tmp_path):
    model, theirs = blank(q=(5, 3), k=(2, 3), scale=()), draw(qk=(3, 7), scale=())
    both_ways(model, theirs, nn.KeyMap({"qk": ("k", "q")}, transposed=["qk"]), tmp_path)
    assert model["k"].tolist() == theirs["qk"].T[:2].tolist()
    assert model["q"].tolist() == theirs["qk"].T[2:].tolist()


def test_experts_are_joined_and_stacked(tmp_path):
    model = blank(experts=(2, 7, 3))
    theirs = draw(e__0__a=(5, 3), e__0__b=(2, 3), e__1__a=(5, 3), e__1__b=(2, 3))
    table = {("e.#.a", "e.#.b"): "experts"}
    with pytest.raises(ValueError, match=r"add up to 7.*sizes="):
        nn.load(model, theirs, rename=nn.KeyMap(table))
    both_ways(model, theirs, nn.KeyMap(table, sizes={"experts": (5, 2)}), tmp_path)
    wanted = np.stack([np.concatenate([theirs[f"e.{i}.a"], theirs[f"e.{i}.b"]]) for i in (0, 1)])
    assert model["experts"].tolist() == wanted.tolist()


def test_a_tied_tensor_is_read_under_either_name_and_written_once(tmp_path):
    model = blank(tokens=(3, 2))
    model["head"] = model["tokens"]
    keys = nn.KeyMap({"wte": "tokens", "lm_head": "head", "mask": None})
    both_ways(model, draw(wte=(3, 2)), keys, tmp_path)
    nn.load(model, draw(module__lm_head=(3, 2), module__mask=1), rename=keys)
    with pytest.raises(nn.CheckpointError, match="tied: "):
        nn.load(model, draw(wte=(3, 2), lm_head=(3, 2)), rename=keys)


def test_all_faults_are_named_as_the_checkpoint_spells_them():
    model = blank(ab=(4, 3), cd=(4, 3), e=(2, 3), f=1, gh=2)
    keys = nn.KeyMap(
        {("a", "b"): "ab", ("c", "d"): "cd", "x": "e", "y": "f", ("g", "h"): "gh"},
    )
    theirs = draw(a=(3, 3), b=(1, 3), c=(2, 3), x=(3, 2), extra=1, g=1) | {"h": np.ones(1, "i4")}
    with pytest.raises(nn.CheckpointError) as refusal:
        nn.load(model, theirs, rename=keys)
    assert str(refusal.value).split("\n  ")[1:] == [
        "shape: a is (3, 3), but ab needs (2, 3) (unequal parts need sizes=)",
        "shape: b is (1, 3), but ab needs (2, 3) (unequal parts need sizes=)",
        "missing: d, a part of cd",
        "shape: x is (3, 2), but e needs (2, 3) (is it transposed?)",
        "unexpected: extra",
        "missing: f (from y)",
        "dtype: gh is float32 and int32, but float32 in the model",
    ]
    assert not any(x.any() for x in model.values())


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"h.*.a": "a"}, r"as many \*"),
        ({("a", "b"): ("c", "d")}, "not both"),
        ({"a": "c", "b": "c"}, "two rows give 'c'"),
        ({"a.#": "b.#"}, "# goes once"),
        ({"x": ("a", "c")}, "c, which the model lacks"),
        ({"b": "a"}, "a and b are both b"),
    ],
)
def test_a_map_that_cannot_work(tmp_path, table, cause):
    with pytest.raises(ValueError, match=cause):
        nn.save(blank(a=2, b=2), tmp_path / "file", rename=nn.KeyMap(table))
    assert not any(tmp_path.iterdir())


def test_an_optimizer_does_not_go_with_a_map(tmp_path):
    layer = nn.Linear(2, 3)
    optimizer = dt.optim.AdamW(layer.parameters())
    with pytest.raises(ValueError, match="without rename="):
        nn.save(layer, tmp_path / "file", rename=nn.KeyMap({}), optimizer=optimizer)
