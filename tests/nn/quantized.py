"""Questions about a quantized model that leave it as it is."""

from dimtensor.nn.stored import array_of, levels_of


def bits_of(model):
    """The bits of each matrix that is quantized."""
    found = {name: levels_of(x) for name, x in model.state_dict().items()}
    return {name: levels.bits for name, levels in found.items() if levels}


def is_small(model):
    """Whether it has quantized matrices, and holds none of them as floats too."""
    weights = [model.state_dict()[name] for name in bits_of(model)]
    return bool(weights) and all(x._plain is None for x in weights)


def values_of(model):
    return {name: array_of(name, x).tobytes() for name, x in model.state_dict().items()}
