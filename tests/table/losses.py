import numpy as np
from scipy import special

from dimtensor import nn
from tests.table.row import Row, call


def reduce(losses, reduction, like, count=None):
    mean = losses.sum() / (losses.size if count is None else count)
    return np.asarray({"none": losses, "sum": losses.sum(), "mean": mean}[reduction], like.dtype)


def pointwise(formula):
    def reference(x, y, *args, reduction, **options):
        losses = np.asarray(formula(x.astype("f8"), y.astype("f8"), *args, **options))
        if reduction == "batchmean":
            return reduce(losses, "mean", x, x.shape[0] if x.ndim else 1)
        return reduce(losses, reduction, x)

    return reference


def pair(draw, x=(-3, 3), y=(-3, 3)):
    shape, dtype = draw.shape(), draw.dtype()
    return [draw.array(shape, dtype, low=low, high=high) for low, high in (x, y)]


def reduction(draw):
    return draw.choice("mean", "sum", "none")


def regression(**options):
    def draw_call(draw):
        chosen = {name: draw.choice(*values) for name, values in options.items()}
        return call(*pair(draw), reduction=reduction(draw), **chosen)

    return draw_call


def factor(draw, shape):
    """None, or weights. They are float32, which the finite differences take as constants."""
    return draw.choice(None, draw.array(shape, np.dtype("f4"), low=0.5, high=2))


def binary(draw):
    p, y = pair(draw, (0.05, 0.95), (0.05, 0.95))
    return call(p, y, factor(draw, draw.broadcastable(p.shape)), reduction=reduction(draw))


def binary_logits(draw):
    x, y = pair(draw, y=(0, 1))
    weight, pos_weight = (factor(draw, draw.broadcastable(x.shape)) for _ in range(2))
    return call(x, y, weight, pos_weight=pos_weight, reduction=reduction(draw))


def log_loss(p, y, weight, pos_weight=None):
    pos_weight, weight = (1 if w is None else w for w in (pos_weight, weight))
    return -weight * (pos_weight * y * np.log(p) + (1 - y) * np.log(1 - p))


def divergence(draw):
    how = draw.choice("batchmean", reduction(draw))
    return call(*pair(draw, y=(0.1, 1)), reduction=how, log_target=draw.choice(False, True))


def classification(**options):
    def draw_call(draw):
        batch, classes = draw.shape(0, 2), draw.size(1)
        targets = draw.array(batch, "i", low=-1 if batch else 0, high=classes)
        if draw.smooth:
            targets.flat[0] = 0  # the mean over no target is NaN
        return call(
            draw.array((*batch, classes)),
            targets,
            factor(draw, (classes,)),
            ignore_index=-1,
            reduction=reduction(draw),
            **{name: draw.choice(*values) for name, values in options.items()},
        )

    return draw_call


def likelihood(log_probs, targets, weight, *, ignore_index, reduction, label_smoothing=0):
    classes = log_probs.shape[-1]
    weight = np.ones(classes) if weight is None else weight
    one_hot, kept = np.eye(classes)[targets], targets != ignore_index
    smoothed = (1 - label_smoothing) * one_hot + label_smoothing / classes
    losses = -(smoothed * weight * log_probs).sum(-1) * kept
    return reduce(losses, reduction, log_probs, ((one_hot @ weight) * kept).sum())


ROWS = [
    Row(
        nn.mse_loss,
        pointwise(lambda x, y: (x - y) ** 2),
        regression(),
        ("dt.nn.mse_loss(bsd, bsd)", "Tensor[()]"),
    ),
    Row(
        nn.l1_loss,
        pointwise(lambda x, y: abs(x - y)),
        regression(),
        ("dt.nn.l1_loss(bs, int_bs, reduction='none')", "Tensor[B, S]"),
    ),
    Row(
        nn.huber_loss,
        pointwise(lambda x, y, delta: special.huber(delta, x - y)),
        regression(delta=(0.5, 2.0)),
        ("dt.nn.huber_loss(bs, bs, delta=0.5, reduction='sum')", "Tensor[()]"),
    ),
    Row(
        nn.smooth_l1_loss,
        pointwise(lambda x, y, beta: special.huber(beta, x - y) / beta if beta else abs(x - y)),
        regression(beta=(0.0, 0.5, 2.0)),
        ("dt.nn.smooth_l1_loss(bs, bs, reduction='none')", "Tensor[B, S]"),
    ),
    Row(
        nn.binary_cross_entropy,
        pointwise(log_loss),
        binary,
        ("dt.nn.binary_cross_entropy(bs, bool_bs, s)", "Tensor[()]"),
    ),
    Row(
        nn.binary_cross_entropy_with_logits,
        pointwise(lambda x, *args, **options: log_loss(special.expit(x), *args, **options)),
        binary_logits,
        ("dt.nn.binary_cross_entropy_with_logits(bd, bd, pos_weight=d)", "Tensor[()]"),
    ),
    Row(
        nn.kl_div,
        pointwise(
            lambda x, y, log_target: special.rel_entr(np.exp(y) if log_target else y, np.exp(x))
        ),
        divergence,
        ("dt.nn.kl_div(bd, bd, reduction='batchmean')", "Tensor[()]"),
    ),
    Row(nn.nll_loss, likelihood, classification(), ("dt.nn.nll_loss(bd, int_b, d)", "Tensor[()]")),
    Row(
        nn.cross_entropy,
        lambda x, *args, **options: likelihood(special.log_softmax(x, -1), *args, **options),
        classification(label_smoothing=(0.0, 0.0, 0.2, 1.0)),
        ("dt.nn.cross_entropy(bsd, int_bs, reduction='none')", "Tensor[B, S]"),
    ),
]
