"""Layers, activations, losses and checkpoints. docs/layers.md is the manual."""

import types as _types
import typing as _typing

from dimtensor._missing import refuse_layer as _refuse
from dimtensor.nn import init as init
from dimtensor.nn.activations import *
from dimtensor.nn.bags import *
from dimtensor.nn.channels import *
from dimtensor.nn.checkpoints.key_map import *
from dimtensor.nn.checkpoints.saving import *
from dimtensor.nn.containers import *
from dimtensor.nn.convolutions import *
from dimtensor.nn.dense import *
from dimtensor.nn.dropping import *
from dimtensor.nn.lora import *
from dimtensor.nn.module import *
from dimtensor.nn.norms import *
from dimtensor.nn.pools import *
from dimtensor.nn.quantization import *
from dimtensor.nn.reshaping import *
from dimtensor.nn.sequences.attention import *
from dimtensor.nn.sequences.cache import *
from dimtensor.nn.sequences.experts import *
from dimtensor.nn.sequences.positions import *
from dimtensor.nn.sequences.recurrent import *
from dimtensor.nn.sequences.transformer import *
from dimtensor.nn.state import *
from dimtensor.nn.stored import *
from dimtensor.nn.summarizing import *
from dimtensor.ops.elementwise.trigonometry import tanh as tanh
from dimtensor.ops.neural.activation import *
from dimtensor.ops.neural.attention_weights import *
from dimtensor.ops.neural.bags import *
from dimtensor.ops.neural.class_losses import *
from dimtensor.ops.neural.convolution import *
from dimtensor.ops.neural.heads import *
from dimtensor.ops.neural.linear import *
from dimtensor.ops.neural.losses import *
from dimtensor.ops.neural.normalization import *
from dimtensor.ops.neural.pooling import *
from dimtensor.ops.neural.rectifiers import *
from dimtensor.ops.neural.recurrence import *
from dimtensor.ops.neural.resizing import *
from dimtensor.ops.neural.rotary import *
from dimtensor.ops.reductions.softmax import log_softmax as log_softmax
from dimtensor.ops.reductions.softmax import softmax as softmax

if not _typing.TYPE_CHECKING:  # a type checker would take `__getattr__` as leave to use any name
    __all__ = [
        name
        for name, value in sorted(globals().items())
        if name[0] != "_" and (value is init or not isinstance(value, _types.ModuleType))
    ]
    __getattr__ = _refuse
