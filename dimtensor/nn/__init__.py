"""Layers, activations, losses and checkpoints. docs/layers.md is the manual."""

from dimtensor.nn.attention import MultiheadAttention as MultiheadAttention
from dimtensor.nn.cache import KVCache as KVCache
from dimtensor.nn.checkpoint import load as load
from dimtensor.nn.checkpoint import save as save
from dimtensor.nn.dense import Embedding as Embedding
from dimtensor.nn.dense import Linear as Linear
from dimtensor.nn.dense import SwiGLU as SwiGLU
from dimtensor.nn.dropping import Dropout as Dropout
from dimtensor.nn.dropping import Dropout2d as Dropout2d
from dimtensor.nn.dropping import dropout as dropout
from dimtensor.nn.module import Module as Module
from dimtensor.nn.norms import LayerNorm as LayerNorm
from dimtensor.nn.norms import RMSNorm as RMSNorm
from dimtensor.nn.positions import RotaryEmbedding as RotaryEmbedding
from dimtensor.nn.positions import SinusoidalPositions as SinusoidalPositions
from dimtensor.nn.state import buffer as buffer
from dimtensor.nn.state import parameter as parameter
from dimtensor.nn.state import uninitialized as uninitialized
from dimtensor.nn.stored import CheckpointError as CheckpointError
from dimtensor.ops.activation import gelu as gelu
from dimtensor.ops.activation import relu as relu
from dimtensor.ops.activation import silu as silu
from dimtensor.ops.activation import swiglu as swiglu
from dimtensor.ops.class_losses import cross_entropy as cross_entropy
from dimtensor.ops.class_losses import nll_loss as nll_loss
from dimtensor.ops.linear import embedding as embedding
from dimtensor.ops.linear import linear as linear
from dimtensor.ops.losses import binary_cross_entropy as binary_cross_entropy
from dimtensor.ops.losses import (
    binary_cross_entropy_with_logits as binary_cross_entropy_with_logits,
)
from dimtensor.ops.losses import huber_loss as huber_loss
from dimtensor.ops.losses import kl_div as kl_div
from dimtensor.ops.losses import l1_loss as l1_loss
from dimtensor.ops.losses import mse_loss as mse_loss
from dimtensor.ops.losses import smooth_l1_loss as smooth_l1_loss
from dimtensor.ops.normalization import layer_norm as layer_norm
from dimtensor.ops.normalization import rms_norm as rms_norm
from dimtensor.ops.rotary import rotary as rotary
