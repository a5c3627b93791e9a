"""Transformers that load pretrained weights, written as any user of dimtensor would write them."""

from dimtensor.models.auto import from_pretrained
from dimtensor.models.bert import Bert
from dimtensor.models.classifiers import SequenceClassifier, TokenClassifier
from dimtensor.models.config import BertConfig, GPT2Config, LlamaConfig, RopeScaling
from dimtensor.models.decoder import Decoder, DecoderCache
from dimtensor.models.generation.functions import generate, stream
from dimtensor.models.gpt2 import GPT2
from dimtensor.models.llama import Llama
from dimtensor.models.loading.adapters import load_adapter, save_adapter
from dimtensor.models.loading.generation_json import generation_defaults
from dimtensor.models.loading.hub import download
from dimtensor.models.loading.saving import Pretrained

__all__ = [
    "GPT2",
    "Bert",
    "BertConfig",
    "Decoder",
    "DecoderCache",
    "GPT2Config",
    "Llama",
    "LlamaConfig",
    "Pretrained",
    "RopeScaling",
    "SequenceClassifier",
    "TokenClassifier",
    "download",
    "from_pretrained",
    "generate",
    "generation_defaults",
    "load_adapter",
    "save_adapter",
    "stream",
]
