"""Layers, activations, losses and checkpoints. docs/layers.md is the manual."""

import typing as _typing

from dimtensor.nn import init
from dimtensor.nn.activations import (
    ELU,
    GELU,
    Hardswish,
    Identity,
    LeakyReLU,
    LogSoftmax,
    Mish,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from dimtensor.nn.attention import MultiheadAttention
from dimtensor.nn.cache import KVCache
from dimtensor.nn.channels import BatchNorm1d, BatchNorm2d, Bias2d, GroupNorm, PReLU
from dimtensor.nn.checkpoint import load, save
from dimtensor.nn.containers import Residual, Sequential
from dimtensor.nn.convolutions import Conv1d, Conv2d, ConvTranspose2d
from dimtensor.nn.dense import Bias1d, Embedding, Linear, SwiGLU
from dimtensor.nn.dropping import Dropout, Dropout2d, dropout
from dimtensor.nn.hints import missing as _missing
from dimtensor.nn.module import Module
from dimtensor.nn.norms import LayerNorm, RMSNorm
from dimtensor.nn.pools import (
    AdaptiveAvgPool2d,
    AdaptiveMaxPool2d,
    AvgPool1d,
    AvgPool2d,
    MaxPool1d,
    MaxPool2d,
)
from dimtensor.nn.positions import RotaryEmbedding, SinusoidalPositions
from dimtensor.nn.quantization import quantize
from dimtensor.nn.reshaping import Flatten, Upsample
from dimtensor.nn.state import buffer, parameter, uninitialized
from dimtensor.nn.stored import CheckpointError
from dimtensor.nn.summarizing import summary
from dimtensor.nn.transformer import (
    Transformer,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from dimtensor.ops.activation import gelu, relu, silu, swiglu
from dimtensor.ops.attention_weights import attention_weights
from dimtensor.ops.class_losses import cross_entropy, nll_loss
from dimtensor.ops.convolution import conv1d, conv2d, conv_transpose2d
from dimtensor.ops.heads import merge_heads, split_heads
from dimtensor.ops.linear import embedding, linear
from dimtensor.ops.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    smooth_l1_loss,
)
from dimtensor.ops.normalization import batch_norm, layer_norm, rms_norm
from dimtensor.ops.pooling import (
    adaptive_avg_pool2d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from dimtensor.ops.rectifiers import elu, hardswish, leaky_relu, mish, prelu, sigmoid, softplus
from dimtensor.ops.resizing import interpolate
from dimtensor.ops.rotary import rotary
from dimtensor.ops.softmax import log_softmax, softmax
from dimtensor.ops.trigonometry import tanh
from dimtensor.ops.unit_length import normalize

__all__ = [
    "ELU",
    "GELU",
    "AdaptiveAvgPool2d",
    "AdaptiveMaxPool2d",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "Bias1d",
    "Bias2d",
    "CheckpointError",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
    "Dropout",
    "Dropout2d",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "Hardswish",
    "Identity",
    "KVCache",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MaxPool1d",
    "MaxPool2d",
    "Mish",
    "Module",
    "MultiheadAttention",
    "PReLU",
    "RMSNorm",
    "ReLU",
    "Residual",
    "RotaryEmbedding",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "SinusoidalPositions",
    "Softmax",
    "Softplus",
    "SwiGLU",
    "Tanh",
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "Upsample",
    "adaptive_avg_pool2d",
    "adaptive_max_pool2d",
    "attention_weights",
    "avg_pool1d",
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "buffer",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "hardswish",
    "huber_loss",
    "init",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "load",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "merge_heads",
    "mish",
    "mse_loss",
    "nll_loss",
    "normalize",
    "parameter",
    "prelu",
    "quantize",
    "relu",
    "rms_norm",
    "rotary",
    "save",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softplus",
    "split_heads",
    "summary",
    "swiglu",
    "tanh",
    "uninitialized",
]

if not _typing.TYPE_CHECKING:  # a type checker would take it as leave to use any name

    def __getattr__(name):
        raise _missing(name)
