from collections.abc import Iterator
from typing import assert_type

import dimtensor as dt
from dimtensor import Const, Dyn, IntTensor, Tensor, nn
from dimtensor.models import (
    GPT2,
    Bert,
    GPT2Config,
    Llama,
    SequenceClassifier,
    TokenClassifier,
    generate,
)
from dimtensor.text import Classifier, Embedder

from typing_tests.cases.names import Batch, Seq

ids = dt.zeros((Batch(2), Seq(5)), dtype=dt.int64)
config = GPT2Config(
    vocab_size=65,
    hidden_size=32,
    num_attention_heads=4,
    num_hidden_layers=2,
    max_position_embeddings=16,
)
model = GPT2(config)

assert_type(model, GPT2[Const[65], Const[32], Const[4]])
assert_type(model(ids, key_mask=ids > 0), Tensor[Batch, Seq, Const[65]])
assert_type(model.hidden_states(ids), Tensor[Batch, Seq, Const[32]])
assert_type(model.next_logits(ids, cache=model.new_cache()), Tensor[Batch, Const[65]])
assert_type(model.generate(ids, max_new_tokens=3, temperature=0.5), IntTensor[Batch, Dyn])
assert_type(model.generate([[1], [2, 3]], max_new_tokens=3), list[list[int]])
assert_type(model.stream(ids, max_new_tokens=3), Iterator[IntTensor[Batch]])
for token in model.stream([[1]], max_new_tokens=3):
    assert_type(token, IntTensor[Dyn])
assert_type(nn.Linear(model.config.hidden_size, 2), nn.Linear[Const[32], Const[2]])

assert_type(Llama.from_pretrained("folder")(ids), Tensor[Batch, Seq, Dyn])
assert_type(Bert.from_pretrained("folder")(ids, key_mask=ids > 0), Tensor[Batch, Seq, Dyn])
assert_type(SequenceClassifier.from_pretrained("folder", labels=["a"])(ids), Tensor[Batch, Dyn])
assert_type(TokenClassifier(Bert.from_pretrained("folder"), ["a"])(ids), Tensor[Batch, Seq, Dyn])
nn.save(model, "file", optimizer=dt.optim.AdamW(model.parameters()), batches=dt.optim.Batches(4, 2))
nn.load(model, model.state_dict(), rename={"old": "new"})

model(dt.zeros((Batch(2), Seq(5))))  # E: shape: expected ids to be an IntTensor
model(ids[0])  # E: shape: the ranks differ
model(ids, key_mask=ids)  # E: shape: expected key_mask to be a BoolTensor
model(ids, key_mask=ids.T > 0)  # E: shape: B is Batch in ids, but Seq in key_mask
model.generate(ids[0], max_new_tokens=3)  # E: shape: the ranks differ
model.generate(ids, max_new_tokens=3, key_mask=ids.T > 0)  # E: shape: B is Batch in ids, but Seq in key_mask
uneven = GPT2Config(
    vocab_size=65,
    hidden_size=32,
    num_attention_heads=7,
    num_hidden_layers=2,
    max_position_embeddings=16,
)
GPT2(uneven)  # E: shape: 32 is not divisible by 7

assert_type(generate(model, ids, max_new_tokens=3), IntTensor[Batch, Dyn])
assert_type(generate(model, [[1]], max_new_tokens=3), list[list[int]])
assert_type(Classifier.from_pretrained("name")([("a", "b")]), Tensor[Dyn, Dyn])


def embedding(embed: Embedder[Const[384]]) -> None:
    assert_type(embed(["a"]), Tensor[Dyn, Const[384]])
    nn.Linear(768, 2)(embed(["a"]))  # E: shape: In is 768 in the layer, but 384 in x
