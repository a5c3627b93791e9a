"""Every layer against PyTorch's: the same state, values, gradients and initial spread."""

import inspect
import itertools

import numpy as np
import pytest
import torch
from scipy import stats

import dimtensor as dt
from dimtensor import nn

RNG = np.random.default_rng(0)
VOLUMES, IMAGES, SEQUENCES, TOKENS = (2, 4, 5, 6, 7), (2, 4, 11, 13), (3, 4, 17), (2, 5, 12)


def case(name, shape, *args, **kwargs):
    label = ",".join([*map(str, args), *(f"{key}={value}" for key, value in kwargs.items())])
    return pytest.param(name, shape, args, kwargs, id=f"{name}({label})")


CASES = [
    *(
        case(name, TOKENS)
        for name in ["ReLU", "GELU", "SiLU", "Sigmoid", "Tanh", "LeakyReLU", "ELU", "Softplus"]
    ),
    *(case(name, IMAGES) for name in ["Mish", "Hardswish", "Identity", "Flatten", "PReLU"]),
    case("ReLU6", IMAGES),
    case("GLU", TOKENS),
    case("GLU", IMAGES, 1),
    case("GELU", TOKENS, "tanh"),
    case("LeakyReLU", TOKENS, 0.2),
    case("ELU", TOKENS, 0.5),
    case("Softplus", TOKENS, 2.0),
    case("Softmax", TOKENS, 1),
    case("LogSoftmax", TOKENS, -1),
    case("PReLU", IMAGES, 4, 0.1),
    case("Flatten", IMAGES, 2),
    case("Linear", TOKENS, 12, 7),
    case("Linear", (12,), 12, 7, False),
    case("LayerNorm", TOKENS, 12),
    case("LayerNorm", TOKENS, 12, 0.1, False),
    case("LayerNorm", TOKENS, 12, bias=False),
    case("RMSNorm", TOKENS, 12),
    case("RMSNorm", TOKENS, 12, 0.1, False),
    case("GroupNorm", IMAGES, 2, 4),
    case("GroupNorm", SEQUENCES, 4, 4, 0.1, False),
    case("BatchNorm1d", (9, 4), 4),
    case("BatchNorm1d", SEQUENCES, 4, 0.1, None),
    case("BatchNorm2d", IMAGES, 4),
    case("BatchNorm2d", IMAGES, 4, 1e-3, 0.3, False),
    case("BatchNorm2d", IMAGES, 4, track_running_stats=False),
    case("Conv1d", SEQUENCES, 4, 6, 3),
    case("Conv1d", SEQUENCES, 4, 6, 4, 3, 2, 2, 2, False),
    case("Conv2d", IMAGES, 4, 6, 3),
    case("Conv2d", IMAGES, 4, 6, 1, 2),
    case("Conv2d", IMAGES, 4, 6, (3, 4), padding="same", dilation=(1, 2)),
    case("Conv1d", SEQUENCES, 4, 6, 5, padding="same"),
    case("Conv2d", IMAGES, 4, 6, (3, 5), (2, 1), (0, 3), (1, 2), 2),
    case("Conv2d", IMAGES, 4, 4, 3, padding=1, groups=4, bias=False),
    case("Conv2d", (9, 8, 60, 60), 8, 2, 3),  # unfolded in several pieces
    case("Conv3d", VOLUMES, 4, 6, 3),
    case("Conv3d", VOLUMES, 4, 6, (2, 3, 1), (2, 1, 3), (1, 0, 2), (3, 2, 1), 2, False),
    case("Conv3d", VOLUMES, 4, 4, (3, 1, 5), padding="same", groups=4),
    case("ConvTranspose1d", SEQUENCES, 4, 6, 16, 8, 4),
    case("ConvTranspose1d", SEQUENCES, 4, 6, 3, 2, 1, 2, 2, False, 3),
    case("ConvTranspose2d", IMAGES, 4, 6, 3),
    case("ConvTranspose2d", IMAGES, 4, 6, (2, 3), (2, 3), (1, 0), (1, 2), 2, False, (1, 2)),
    case("ConvTranspose2d", IMAGES, 4, 2, 3, 1, 1, 2, dilation=3),
    case("MaxPool1d", SEQUENCES, 3, 2, 1, 2),
    case("MaxPool2d", IMAGES, (2, 3)),
    case("MaxPool2d", IMAGES, 3, 2, 1, (1, 2)),
    case("AvgPool1d", SEQUENCES, 3, 2, 1),
    case("AvgPool2d", IMAGES, (2, 3)),
    case("AvgPool2d", IMAGES, 3, (2, 1), 1, count_include_pad=False),
    case("AdaptiveAvgPool2d", IMAGES, 1),
    case("AdaptiveAvgPool2d", IMAGES, (4, 15)),
    case("AdaptiveMaxPool2d", IMAGES, (4, 5)),
    case("Upsample", IMAGES, scale_factor=2),
    case("Upsample", IMAGES, (7, 20)),
    case("Upsample", (1, 2, 14, 26), (46, 22)),  # some points lie on the edge of two pixels
    case("Upsample", IMAGES, None, (2, 3), "bilinear"),
    case("Upsample", IMAGES, (7, 20), None, "bilinear", True),
    case("Upsample", SEQUENCES, scale_factor=3),
    case("Upsample", SEQUENCES, 7, None, "linear"),
    case("Upsample", SEQUENCES, 40, None, "linear", True),
    case("Upsample", VOLUMES, None, (1, 2, 3), "trilinear"),
]


def share_weights(ours, theirs, dtype):
    """Give both the same random state. Their names and shapes must be the same."""
    ours.astype(dtype)
    theirs.to(getattr(torch, dtype))
    mine, other = ours.state_dict(), theirs.state_dict()
    assert {k: v.shape for k, v in mine.items()} == {k: v.shape for k, v in other.items()}
    assert dict(ours.named_parameters()).keys() == dict(theirs.named_parameters()).keys()
    for name, value in ours.named_parameters():
        value += dt.asarray(RNG.normal(0, 0.2, value.shape), dtype=dtype)
        other[name].copy_(torch.tensor(np.asarray(value)))


def compare(ours, theirs, inputs, run_ours=None, run_theirs=None, tolerance=1e-9):
    def close(found, expected, what):
        expected = expected.detach().numpy()
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), what
        allowed = tolerance * max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(np.asarray(found), expected, 0, allowed, err_msg=what)

    mine = [dt.asarray(x) for x in inputs]
    other = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in inputs]
    floats = [(a, b) for a, b in zip(mine, other, strict=True) if b.requires_grad]
    expected = (run_theirs or theirs)(*other)
    seed = RNG.normal(size=expected.shape).astype(expected.detach().numpy().dtype)
    theirs.zero_grad()
    expected.backward(torch.tensor(seed))
    with dt.Tape() as tape:
        tape.watch(*(x for x, _ in floats))
        found = (run_ours or ours)(*mine)
        loss = (found * dt.asarray(seed)).sum()
    grads = tape.gradients(loss)
    close(found, expected, "values")
    for x, twin in floats:
        close(grads[x], twin.grad, "an input's gradient")
    for name, twin in theirs.named_parameters():
        close(grads[dict(ours.named_parameters())[name]], twin.grad, name)
    for name, twin in theirs.named_buffers():
        close(ours.state_dict()[name], twin, name)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 3e-5)])
@pytest.mark.parametrize(("name", "shape", "args", "kwargs"), CASES)
def test_layer(name, shape, args, kwargs, dtype, tolerance):
    ours, theirs = (getattr(library, name)(*args, **kwargs) for library in (nn, torch.nn))
    share_weights(ours, theirs, dtype)
    for training in (True, True, False):
        x = RNG.normal(0.5, 2, shape).astype(dtype)
        compare(ours.train(training), theirs.train(training), [x], tolerance=tolerance)


@pytest.mark.parametrize(
    "args",
    [
        ("MaxPool2d", 3, 2, 1),
        ("AdaptiveMaxPool2d", 4),
        ("ReLU",),
        ("ReLU6",),
        ("LeakyReLU",),
        ("Hardswish",),
    ],
)
def test_ties_and_kinks_send_the_gradient_where_pytorch_does(args):
    ours, theirs = (getattr(library, args[0])(*args[1:]) for library in (nn, torch.nn))
    compare(ours, theirs, [RNG.integers(-1, 3, IMAGES) * 3.0])


def test_nearest_resizing_picks_the_pixels_that_pytorch_does():
    for size, count in itertools.product(range(1, 60), range(1, 100)):
        x = np.arange(size, dtype="f4").reshape(1, 1, 1, size)
        expected = torch.nn.functional.interpolate(torch.tensor(x), (1, count))
        assert nn.interpolate(dt.asarray(x), (1, count)).tolist() == expected.tolist()


def test_defaults_are_pytorchs_but_for_those_that_the_manual_lists():
    differing = set()
    for ours, theirs in [(nn, torch.nn), (nn, torch.nn.functional), (dt.optim, torch.optim)]:
        for name in set(ours.__all__) & set(dir(theirs)):
            if inspect.isbuiltin(twin := getattr(theirs, name)) or not callable(twin):
                continue
            mine, other = (inspect.signature(f).parameters for f in (getattr(ours, name), twin))
            differing |= {k for k in mine.keys() & other if mine[k].default != other[k].default}
    spelt_otherwise = {"activation", "align_corners"}  # "relu" for the function, False for None
    assert differing - spelt_otherwise == {"batch_first", "dim"}


@pytest.mark.parametrize("padding_idx", [None, 2, -1])
def test_embedding(padding_idx):
    ours, theirs = nn.Embedding(6, 4, padding_idx), torch.nn.Embedding(6, 4, padding_idx)
    share_weights(ours, theirs, "float64")
    compare(ours, theirs, [RNG.integers(0, 6, (4, 9))])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("options", [{}, {"padding_idx": 2}, {"include_last_offset": True}])
def test_embedding_bag(mode, options):
    ours, theirs = (library.EmbeddingBag(6, 4, mode=mode, **options) for library in (nn, torch.nn))
    share_weights(ours, theirs, "float64")
    ragged = [np.array([1, 1, 2, 2, 5, 0, 3, 2, 4, 4, 1]), np.array([0, 2, 2, 4, 11])]
    compare(ours, theirs, ragged)
    compare(ours, theirs, [RNG.integers(0, 6, (4, 9))])
    if mode == "sum":
        compare(ours, theirs, [*ragged, RNG.normal(size=11)])


def in_a_row(library, result):
    output, state = result
    parts = [output, *state] if isinstance(state, tuple) else [output, state]
    return library.concat([part.reshape(-1) for part in parts])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 3e-5)])
@pytest.mark.parametrize(
    "options", [{}, {"num_layers": 3, "bidirectional": True}, {"num_layers": 2, "bias": False}]
)
@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_recurrent_layers(name, options, dtype, tolerance):
    ours, theirs = (
        getattr(lib, name)(12, 7, batch_first=True, **options) for lib in (nn, torch.nn)
    )
    assert list(ours.state_dict()) == list(theirs.state_dict())
    share_weights(ours, theirs, dtype)
    rows, lengths = theirs.num_layers * (1 + theirs.bidirectional), [2, 5, 1]
    shapes = [(3, 5, 12), *[(rows, 3, 7)] * (2 if name == "LSTM" else 1)]
    inputs = [RNG.normal(size=shape).astype(dtype) for shape in shapes]
    mask = dt.arange(5) < dt.asarray(lengths)[:, None]

    def run(library, layer, **options):
        def flat(x, *state):
            return in_a_row(library, layer(x, state if state[1:] else (*state, None)[0], **options))

        return flat

    def packed(x, state):
        rnn = torch.nn.utils.rnn
        y, state = theirs(rnn.pack_padded_sequence(x, lengths, True, False), state)
        return rnn.pad_packed_sequence(y, True)[0], state

    for given in (inputs, inputs[:1]):
        compare(ours, theirs, given, run(dt, ours), run(torch, theirs), tolerance)
        compare(ours, theirs, given, run(dt, ours, mask=mask), run(torch, packed), tolerance)


def test_dropout_between_recurrent_layers():
    ours, theirs = (library.GRU(12, 7, 2, True, True, 1.0) for library in (nn, torch.nn))
    share_weights(ours, theirs, "float64")
    for training in (True, False):
        pair = ours.train(training), theirs.train(training)
        runs = lambda x: in_a_row(dt, ours(x)), lambda x: in_a_row(torch, theirs(x))
        compare(*pair, [RNG.normal(size=TOKENS)], *runs)


def compare_functions(inputs, ours, theirs):
    compare(nn.Module(), torch.nn.Module(), inputs, ours, theirs)


@pytest.mark.parametrize(
    ("points", "span", "options"),
    [
        (16, 16, {}),
        (15, 15, {"hop_length": 7, "pad_mode": "constant"}),
        (16, 11, {"hop_length": 20, "center": False, "normalized": True}),
    ],
)
@pytest.mark.parametrize("part", ["abs", "real", "imag"])
def test_stft(points, span, options, part):
    def run(library):
        given = {"win_length": span, "return_complex": True, **options}
        return lambda x, w: getattr(library, part)(library.stft(x, points, window=w, **given))

    compare_functions([RNG.normal(size=(2, 70)), RNG.random(span)], run(dt), run(torch))
    np.testing.assert_allclose(dt.hanning(span + 1)[:-1], torch.hann_window(span), atol=1e-6)


def test_rsqrt():
    compare_functions([RNG.uniform(0.01, 9, TOKENS)], dt.rsqrt, torch.rsqrt)


def test_put_along_axis_on_a_tape_is_scatter():
    compare_functions(
        [RNG.normal(size=(3, 5)), np.array([[4, 0], [1, 2], [3, 1]]), RNG.normal(size=(3, 2))],
        lambda x, at, values: dt.put_along_axis(x * x, at, values, 1) * x,
        lambda x, at, values: (x * x).scatter(1, at, values) * x,
    )


def test_sequential_and_residual():
    def build(library):
        return [library.Linear(12, 5), library.ReLU(), library.Linear(5, 12)]

    theirs = torch.nn.Sequential(*build(torch.nn))
    for ours, run in [
        (nn.Sequential(*build(nn)), None),
        (nn.Residual(*build(nn)), lambda x: x + theirs(x)),
    ]:
        share_weights(ours, theirs, "float64")
        compare(ours, theirs, [RNG.normal(size=TOKENS)], run_theirs=run)


def padding(length):
    keep = np.arange(length) < np.array([[length], [length - 2]])
    return dt.asarray(keep), torch.tensor(~keep)


def future(length):
    return torch.ones(length, length, dtype=torch.bool).triu(1)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("dropout", [0.0, 1e-12])  # the second drops nothing, on the other path
def test_self_attention(bias, dropout):
    ours = nn.MultiheadAttention(12, 3, dropout, bias)
    theirs = torch.nn.MultiheadAttention(12, 3, 0.0, bias, batch_first=True)
    share_weights(ours, theirs, "float64")
    keep, hide = padding(5)
    compare(
        ours,
        theirs,
        [RNG.normal(size=TOKENS)],
        lambda x: ours(x, key_mask=keep, causal=True),
        lambda x: theirs(x, x, x, key_padding_mask=hide, attn_mask=future(5))[0],
    )


@pytest.mark.parametrize(("kdim", "vdim"), [(12, 12), (7, 9)])
def test_cross_attention(kdim, vdim):
    ours = nn.MultiheadAttention(12, 3, kdim=kdim, vdim=vdim)
    theirs = torch.nn.MultiheadAttention(12, 3, kdim=kdim, vdim=vdim, batch_first=True)
    share_weights(ours, theirs, "float64")
    compare(
        ours,
        theirs,
        [RNG.normal(size=shape) for shape in (TOKENS, (2, 8, kdim), (2, 8, vdim), (5, 8))],
        lambda q, k, v, bias: ours(q, k, v, bias=bias),
        lambda q, k, v, bias: theirs(q, k, v, attn_mask=bias)[0],
    )


def test_grouped_rotary_attention_and_swiglu_are_llamas():
    from transformers.models.llama import modeling_llama as llama

    config = llama.LlamaConfig(
        hidden_size=24,
        intermediate_size=10,
        num_attention_heads=6,
        num_key_value_heads=2,
        attn_implementation="sdpa",
    )
    x = RNG.normal(size=(2, 5, 24)).astype("f4")
    ours, theirs = nn.SwiGLU(24, 10), llama.LlamaMLP(config)
    share_weights(ours, theirs, "float32")
    compare(ours, theirs, [x], tolerance=1e-5)

    ours = nn.MultiheadAttention(24, 6, bias=False, num_kv_heads=2, rotary=nn.RotaryEmbedding(4))
    theirs, turns = llama.LlamaAttention(config, 0), llama.LlamaRotaryEmbedding(config)
    weights = [
        *np.split(np.asarray(ours.in_proj_weight), [24, 32]),
        np.asarray(ours.out_proj.weight),
    ]
    for name, weight in zip("qkvo", weights, strict=True):
        getattr(theirs, f"{name}_proj").weight.data = torch.tensor(weight)
    positions = np.array([[3, 4, 5, 6, 7], [0, 0, 1, 2, 9]])
    compare(
        ours,
        torch.nn.Module(),
        [x, positions],
        lambda x, at: ours(x, causal=True, positions=at),
        lambda x, at: theirs(x, turns(x, at), None)[0],
        tolerance=1e-5,
    )


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu", "bias": False}])
def test_transformer(options):
    ours = nn.Transformer(12, 3, 2, 2, 20, 0.0, **options)
    theirs = torch.nn.Transformer(12, 3, 2, 2, 20, 0.0, batch_first=True, **options)
    share_weights(ours, theirs, "float64")
    (keep_src, hide_src), (keep_tgt, hide_tgt) = padding(7), padding(5)
    compare(
        ours,
        theirs,
        [RNG.normal(size=(2, 7, 12)), RNG.normal(size=TOKENS)],
        lambda src, tgt: ours(src, tgt, src_key_mask=keep_src, tgt_key_mask=keep_tgt, causal=True),
        lambda src, tgt: theirs(src, tgt, None, future(5), None, hide_src, hide_tgt, hide_src),
    )


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Linear", (50, 600)),
        ("Embedding", (50, 60)),
        ("Conv1d", (8, 600, 3, 1, 0, 1, 2)),
        ("Conv2d", (8, 600, (3, 2))),
        ("ConvTranspose2d", (8, 600, 3, 1, 0, 0, 2)),
        ("Conv3d", (8, 600, 2)),
        ("ConvTranspose1d", (8, 600, 3)),
        ("LSTM", (8, 150)),
        ("GRU", (8, 200)),
        ("EmbeddingBag", (50, 60)),
        ("BatchNorm2d", (5,)),
        ("PReLU", (5,)),
        ("MultiheadAttention", (64, 4)),
        ("Transformer", (512, 4, 1, 1, 600)),
    ],
)
def test_initial_weights_are_spread_as_pytorchs(name, args):
    dt.random.seed(0)
    torch.manual_seed(0)
    ours = getattr(nn, name)(*args).state_dict()
    for key, theirs in getattr(torch.nn, name)(*args).state_dict().items():
        found, expected = np.asarray(ours[key], "f8"), theirs.double().numpy()
        assert found.std() == pytest.approx(expected.std(), rel=0.1), key
        assert found.mean() == pytest.approx(expected.mean(), abs=0.25 * expected.std()), key


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("uniform_", (-1.0, 3.0)),
        ("normal_", (1.0, 0.02)),
        ("trunc_normal_", (0.5, 2.0)),
        ("xavier_uniform_", (2.0,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (5**0.5,)),
        ("kaiming_uniform_", (0, "fan_in", "selu")),
        ("kaiming_normal_", (0, "fan_out", "relu")),
        ("kaiming_normal_", (0, "fan_in", "tanh")),
        ("orthogonal_", (3.0,)),
    ],
)
def test_initialisers_draw_as_pytorchs(name, args):
    dt.random.seed(0)
    torch.manual_seed(0)
    ours = getattr(nn.init, name)(dt.zeros((200, 70, 3, 3)), *args)
    theirs = getattr(torch.nn.init, name)(torch.zeros(200, 70, 3, 3), *args)
    assert stats.ks_2samp(np.asarray(ours).ravel(), theirs.numpy().ravel()).pvalue > 0.001
