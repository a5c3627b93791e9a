"""Text in, result out: embeddings, labels and replies from pretrained or fine-tuned models."""

from dimtensor.text.chat import Chat
from dimtensor.text.classifier import Classifier
from dimtensor.text.embedder import Embedder

__all__ = ["Chat", "Classifier", "Embedder"]
