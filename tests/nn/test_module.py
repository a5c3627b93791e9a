import copy
import functools
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn


class Net(nn.Module):
    def __init__(self):
        self.embed = nn.Embedding(5, 3)
        self.blocks = [nn.Linear(3, 3, bias=False), (nn.Dropout(), {"norm": nn.RMSNorm(3)})]
        self.head = nn.Linear(3, 5, bias=False)
        self.head.weight = self.embed.weight
        self.steps = nn.buffer(dt.asarray(0))
        self.scratch = dt.zeros(3)
        self.head.owner = self

    def __call__(self, ids):
        return self.head(self.blocks[0](self.embed(ids)))


TRAINED = ["embed.weight", "blocks.0.weight", "blocks.1.1.norm.weight"]


def test_names_run_through_containers_and_count_a_tied_weight_once():
    net = Net()
    assert [name for name, _ in net.named_parameters()] == TRAINED
    assert list(net.state_dict()) == [*TRAINED, "steps"]
    assert list(net.state_dict(tied=True)) == [*TRAINED, "head.weight", "steps"]
    assert isinstance(net.steps, dt.IntTensor)


def test_a_layer_used_twice_is_counted_once():
    layer = nn.Linear(2, 2)
    net = nn.Sequential(layer, layer)
    assert (len(net.parameters()), len(net.modules()), len(net.state_dict(tied=True))) == (2, 2, 4)


def test_a_frozen_dataclass_with_slots_is_a_module():
    @dataclass(frozen=True, slots=True)
    class Wrapper(nn.Module):
        inner: nn.Linear

    wrapper = Wrapper(nn.Linear(2, 2)).eval()
    assert list(wrapper.state_dict()) == ["inner.weight", "inner.bias"]
    assert not wrapper.training


def test_modes_reach_every_layer():
    net = Net()
    assert all(module.training for module in net.modules())
    assert not any(module.training for module in net.eval().modules())
    assert net.train().blocks[1][0].training


def test_a_frozen_layer_gets_no_gradient():
    def trained(net):
        with dt.Tape() as tape:
            loss = net(dt.asarray([1, 2])).sum()
        grads = tape.gradients(loss)
        return [name for name, weight in net.named_parameters() if weight in grads]

    net = Net()
    net.blocks[0].freeze()
    assert trained(net) == TRAINED[:1]
    assert trained(net.unfreeze()) == TRAINED[:2]


def test_assigning_a_plain_tensor_loses_no_state():
    net = Net()
    net.steps = net.steps + 1
    assert net.state_dict()["steps"].item() == 1
    with pytest.raises(TypeError, match=r"Linear.weight is a parameter: assign nn.parameter"):
        net.head.weight = net.head.weight * 2


def test_parameters_and_buffers_are_copies():
    source = dt.zeros(2)
    made = nn.parameter(source), nn.buffer(source)
    source += 1
    assert [x.tolist() for x in made] == [[0, 0], [0, 0]]
    with pytest.raises(TypeError, match=r"not int64; use nn\.buffer"):
        nn.parameter(dt.arange(3))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_ties_and_shares_nothing(clone):
    net = Net()
    net.more = nn.TransformerEncoderLayer(4, 2, 4)
    twin = clone(net)
    assert list(twin.state_dict()) == list(net.state_dict())
    assert twin.head.weight is twin.embed.weight
    twin.embed.weight[...] = 9
    assert net.embed.weight.max() < 9


def test_astype_converts_floats_in_place():
    net = Net()
    weight = net.embed.weight
    assert net.astype(dt.float64).head.weight is weight
    assert (weight.dtype, net.steps.dtype) == (dt.float64, dt.int64)
    assert weight.dims[0].is_const
    with pytest.raises(TypeError, match="real floats, not int8"):
        net.astype(dt.int8)


def test_the_seed_fixes_the_weights():
    def weights(seed):
        dt.random.seed(seed)
        return nn.Linear(3, 3).weight.tolist()

    assert weights(1) == weights(1) != weights(2)


def test_uninitialized_draws_nothing():
    before = dt.random.get_state()
    with nn.uninitialized():
        model = nn.Transformer(8, 2, 1, 1, 8)
    assert dt.random.get_state() == before
    assert not any(np.asarray(weight).any() for weight in model.parameters())
    assert np.asarray(nn.Linear(2, 2).weight).all()


def test_a_slice_of_a_sequential_shares_its_layers():
    net = nn.Sequential(nn.relu, nn.Linear(2, 3), nn.Linear(3, 4))
    assert net[:-1](dt.zeros(2)).shape == (3,)
    assert net[1:][0] is net[1]


def test_repr_shows_settings_shapes_and_repeats():
    net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.relu, nn.Residual(nn.Dropout(0.1)))
    assert repr(net).splitlines() == [
        "Sequential(",
        "  0-1: 2 x Linear(in_features=2, out_features=2, weight: (2, 2), bias: (2,))",
        "  2: relu",
        "  3: Residual(",
        "    0: Dropout(p=0.1)",
        "  )",
        ")",
    ]
    assert "norm: RMSNorm(" in repr(Net())


def test_a_module_with_only_forward_is_told_the_fix():
    class Ported(nn.Module):
        def forward(self, x):
            return x

    with pytest.raises(TypeError, match="Ported cannot be called: rename forward to __call__"):
        Ported()(dt.zeros(2))


def test_a_float64_batch_norm_averages_in_float64():
    norm = nn.BatchNorm1d(1, momentum=None).astype(dt.float64)
    for mean in (0.0, 0.0, 3.0):
        norm(dt.asarray([[mean - 1], [mean + 1]], dtype=dt.float64))
    assert norm.running_mean.tolist() == pytest.approx([1], rel=1e-14)


@pytest.mark.parametrize(
    "layer",
    [nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerDecoderLayer, nn.Transformer],
)
def test_batch_first_is_taken_only_as_true(layer):
    assert layer(4, 2, batch_first=True).parameters()
    with pytest.raises(ValueError, match="batch_first must be True"):
        layer(4, 2, batch_first=False)


def test_a_layer_with_bound_options_is_trained_and_saved():
    attention = nn.MultiheadAttention(2, 1)
    net = nn.Residual(functools.partial(attention, causal=True)).eval()
    assert list(map(id, net.parameters())) == list(map(id, attention.parameters()))
    assert not attention.training


def test_two_tensors_cannot_share_a_name():
    net = Net()
    net.heads = {1: nn.RMSNorm(1), "1": nn.RMSNorm(1)}
    with pytest.raises(ValueError, match=r"two tensors are named heads\.1\.weight"):
        net.parameters()


def test_a_buffer_does_not_swallow_a_gradient():
    net = Net()
    with dt.Tape():
        with pytest.raises(RuntimeError, match=r"steps is a buffer.*detach"):
            net.steps = net.embed.weight.sum()
        net.steps = net.embed.weight.sum().detach()


def test_a_name_from_pytorch_says_what_to_write():
    with pytest.raises(AttributeError, match=r"'MSELoss'; use the function nn\.mse_loss"):
        nn.MSELoss()
    with pytest.raises(AttributeError, match=r"'Lineer'$"):
        nn.Lineer(3, 5)


def test_parameters_can_be_listed_by_whether_they_are_frozen():
    net = nn.Sequential(nn.Linear(2, 3).freeze(), nn.Linear(3, 5, bias=False))
    assert [name for name, _ in net.named_parameters(trainable=True)] == ["1.weight"]
    assert [x.shape for x in net.parameters(trainable=False)] == [(3, 2), (3,)]
    assert len(net.parameters()) == 3
