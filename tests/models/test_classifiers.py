import json

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import models, nn
from dimtensor.models import Bert, BertConfig, SequenceClassifier, TokenClassifier
from tests.models import tiny

IDS = [5, 36, 0, 11, 11, 2, 19]
LABELS = ("low", "middle", "high")


def classifier(folder, task="Sequence", **settings):
    rng = np.random.default_rng(1)
    head = {"classifier.weight": (3, tiny.WIDTH), "classifier.bias": 3}
    head["bert.pooler.dense.bias"] = tiny.WIDTH
    tensors = {f"bert.{key}": x for key, x in tiny.weights("bert").items()}
    tensors |= {key: rng.normal(size=shape).astype("f4") for key, shape in head.items()}
    usual = {"architectures": [f"BertFor{task}Classification"], "id2label": dict(enumerate(LABELS))}
    tiny.write(folder, "bert", tensors, **usual | settings)
    return tensors


@pytest.mark.parametrize("task", ["Sequence", "Token"])
def test_the_config_picks_the_head(tmp_path, task):
    w = classifier(tmp_path, task, id2label={"2": "high", "0": "low", "1": "middle"})
    model, x = models.from_pretrained(tmp_path), tiny.expected("bert", IDS)
    if task == "Sequence":
        x = np.tanh(x[0] @ w["bert.pooler.dense.weight"].T + w["bert.pooler.dense.bias"])
    wanted = x @ w["classifier.weight"].T + w["classifier.bias"]
    assert (type(model).__name__, model.labels) == (f"{task}Classifier", LABELS)
    np.testing.assert_allclose(np.asarray(model(dt.asarray([IDS])))[0], wanted, atol=1e-4)
    nn.save(model, tmp_path / "model.safetensors")
    assert models.from_pretrained(tmp_path).head.bias.tolist() == w["classifier.bias"].tolist()
    states = Bert.from_pretrained(tmp_path)(dt.asarray([IDS]))
    np.testing.assert_allclose(np.asarray(states)[0], tiny.expected("bert", IDS), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "labels", "kept"),
    [
        ({}, LABELS, True),
        ({"id2label": None, "num_labels": 3}, LABELS, True),
        ({}, LABELS[::-1], False),
        ({}, ["no", "yes"], False),
        ({"architectures": ["BertForTokenClassification"]}, LABELS, False),
    ],
)
def test_a_head_is_new_unless_it_is_for_these_labels(tmp_path, settings, labels, kept):
    w = classifier(tmp_path, problem_type="multi_label_classification", **settings)
    model = SequenceClassifier.from_pretrained(tmp_path, labels=labels, dtype=dt.float64)
    assert model.labels == tuple(labels)
    assert (model.head.bias.tolist() == w["classifier.bias"].tolist()) == kept
    assert model.head.weight.any()
    assert model.pooler.weight.tolist() == w["bert.pooler.dense.weight"].tolist()
    assert not any(part.training for part in model.modules())
    assert model(dt.asarray([IDS])).dtype == dt.float64
    model.save_pretrained(tmp_path)
    again = models.from_pretrained(tmp_path)
    assert (again.labels, bool(again.problem_type)) == (tuple(labels), kept)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"architectures": ["BertForQuestionAnswering"]}, "head is not implemented; Bert.from_p"),
        ({"architectures": None}, "no architectures to say of what"),
        ({"id2label": {"1": "a", "2": "b", "3": "c"}}, "id2label must give a name"),
        ({"id2label": None, "num_labels": 10**12}, "num_labels must be"),
        ({"id2label": None}, r"classifier.weight is \(3, 24\), but head.weight needs \(2, 24\)"),
        ({"problem_type": "ranking"}, "problem_type must be"),
        ({"model_type": "llama"}, "head is not implemented$"),
    ],
)
def test_a_head_that_cannot_be_followed(tmp_path, settings, cause):
    classifier(tmp_path, **settings)
    with pytest.raises(nn.CheckpointError, match=cause):
        models.from_pretrained(tmp_path)


def test_an_encoder_needs_labels_to_classify(tmp_path):
    with pytest.raises(nn.CheckpointError, match=r"no head .*from_pretrained\(\.\.\., labels="):
        TokenClassifier.from_pretrained(tiny.write(tmp_path, "bert"))
    for labels in (3, "abc", [], {"a", "b"}, [0, 1]):
        with pytest.raises(TypeError, match="list of names"):
            TokenClassifier.from_pretrained(tmp_path, labels=labels)
    (tmp_path / "config.json").write_text(json.dumps(tiny.SIZES))
    with pytest.raises(nn.CheckpointError, match="has no model_type"):
        models.from_pretrained(tmp_path)


@pytest.mark.parametrize("filler", [1, 7])
@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert"])
def test_a_padded_row_gives_what_it_gives_alone(kind, filler):
    dt.random.seed(0)
    config = BertConfig(**tiny.SIZES, model_type=kind, pad_token_id=1, initializer_range=0.3)
    model = SequenceClassifier(Bert(config), LABELS)
    ids = dt.asarray([[filler] * 2 + IDS, IDS + [filler] * 2])
    logits = model(ids, key_mask=ids != filler)
    np.testing.assert_allclose(np.asarray(logits), model(dt.asarray([IDS] * 2)), atol=1e-5)


def test_roberta_has_two_positions_fewer_than_rows():
    model = Bert(BertConfig(**tiny.SIZES, model_type="roberta", pad_token_id=1))
    assert model(dt.zeros((1, 30), dtype=dt.int64)).shape == (1, 30, tiny.WIDTH)
    with pytest.raises(dt.ShapeError, match="31 tokens are past the context length of 30"):
        model(dt.zeros((1, 31), dtype=dt.int64))
