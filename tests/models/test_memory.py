import gc
import sys

from dimtensor.models import Llama, LlamaConfig


def test_memory_is_flat_over_ten_thousand_decoded_tokens():
    config = LlamaConfig(
        vocab_size=32,
        hidden_size=32,
        num_attention_heads=2,
        intermediate_size=32,
        num_hidden_layers=1,
        max_position_embeddings=256,
    )
    model, blocks = Llama(config), []
    for _ in range(4):
        for _ in range(10):
            model.generate([[1]], max_new_tokens=250)
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    # A leak of one object a token would add 2,500 each time. A full cache may refill once.
    assert min(blocks[i + 1] - blocks[i] for i in (1, 2)) < 250
