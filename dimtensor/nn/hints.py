"""What to write for the names of `torch.nn` that are spelled otherwise here."""

from dimtensor.core.missing import no_attribute

_INSTEAD = {
    "Parameter": "nn.parameter(tensor)",
    "Buffer": "nn.buffer(tensor)",
    "ModuleList": "a list",
    "ParameterList": "a list",
    "ModuleDict": "a dict",
    "ParameterDict": "a dict",
    "functional": "nn itself, as in nn.gelu(x)",
    "utils": "the methods of the gradients, as in grads.clip_norm(1.0)",
    "CrossEntropyLoss": "the function nn.cross_entropy",
    "NLLLoss": "the function nn.nll_loss",
    "MSELoss": "the function nn.mse_loss",
    "L1Loss": "the function nn.l1_loss",
    "SmoothL1Loss": "the function nn.smooth_l1_loss",
    "HuberLoss": "the function nn.huber_loss",
    "BCELoss": "the function nn.binary_cross_entropy",
    "BCEWithLogitsLoss": "the function nn.binary_cross_entropy_with_logits",
    "KLDivLoss": "the function nn.kl_div",
    "one_hot": "dt.one_hot",
    "pad": "dt.pad, whose widths start at the first axis",
    "scaled_dot_product_attention": "dt.attention",
    "cosine_similarity": "dt.vecdot(nn.normalize(a), nn.normalize(b))",
}


def missing(name: str) -> AttributeError:
    """The error for a name that `dimtensor.nn` lacks."""
    return no_attribute("dimtensor.nn", name, _INSTEAD.get(name))
