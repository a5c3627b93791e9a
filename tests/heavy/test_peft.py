"""Adapters against PEFT: its files here, and ours there."""

import peft
import pytest
import torch
import transformers

import dimtensor as dt
from dimtensor import models, nn
from dimtensor.models import GPT2, Bert, Llama, SequenceClassifier, TokenClassifier
from tests.heavy.test_families import AUTO, LABELS, assert_same, in_transformers, random_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

TASKS = {
    Bert: "FEATURE_EXTRACTION",
    SequenceClassifier: "SEQ_CLS",
    TokenClassifier: "TOKEN_CLS",
    Llama: "CAUSAL_LM",
    GPT2: "CAUSAL_LM",
}
TIED = {"tie_word_embeddings": True}


def base(folder, cls, kind, **settings):
    """A classifier's base is an encoder without a head, as when it is fine-tuned."""
    random_model(
        AUTO[Bert if "Classifier" in cls.__name__ else cls], kind, **settings
    ).save_pretrained(folder)
    if "Classifier" in cls.__name__:
        theirs = AUTO[cls].from_pretrained(folder, num_labels=len(LABELS))
        return cls.from_pretrained(folder, labels=LABELS), theirs
    return cls.from_pretrained(folder), AUTO[cls].from_pretrained(folder)


def adapted_there(theirs, folder):
    """With no tensor missing, and none left over."""
    model = peft.PeftModel.from_pretrained(theirs, folder)
    assert (
        peft.get_peft_model_state_dict(model, save_embedding_layers=False).keys()
        == peft.load_peft_weights(str(folder)).keys()
    )
    return model.eval()


@pytest.mark.parametrize(
    ("cls", "kind", "settings", "options"),
    [
        (Llama, "llama", {}, {}),
        (Llama, "qwen2", TIED, {"targets": "*", "alpha": 3}),
        (Llama, "qwen3", TIED, {"targets": ["in_proj", "k_proj"], "whole": ["head", "k_norm"]}),
        (GPT2, "gpt2", {}, {"targets": ["in_proj", "mlp.*"], "whole": "blocks.0.mlp"}),
        (GPT2, "gpt2", {}, {"targets": ["q_proj", "v_proj", "blocks.1.*.out_proj"]}),
        (Bert, "bert", {}, {"targets": "*", "whole": "blocks.0.attention"}),
        (SequenceClassifier, "bert", {}, {"whole": "head"}),
        (SequenceClassifier, "bert", {}, {"targets": "*"}),
        (SequenceClassifier, "roberta", {}, {"whole": "head"}),
        (SequenceClassifier, "distilbert", {}, {"whole": ["pooler", "head"]}),
        (TokenClassifier, "xlm-roberta", {}, {}),
    ],
)
def test_ours_load_there(tmp_path, cls, kind, settings, options):
    ours, theirs = base(tmp_path / "base", cls, kind, **settings)
    lora = nn.LoRA(ours, rank=2, **options)
    dt.random.seed(0)
    for x in lora.parameters():
        x += 0.2 * dt.random.normal(size=x.shape)
    models.save_adapter(lora, tmp_path / "adapter")
    theirs = adapted_there(theirs, tmp_path / "adapter")
    assert_same(ours, theirs)
    assert_same(ours, in_transformers(ours, tmp_path / "merged"))
    again, _ = base(tmp_path / "again", cls, kind, **settings)
    models.load_adapter(again, tmp_path / "adapter")
    assert_same(again, theirs)


@pytest.mark.parametrize(
    ("cls", "kind", "settings", "options"),
    [
        (Llama, "mistral", {}, {"use_rslora": True, "lora_dropout": 0.1}),
        (Llama, "llama", TIED, {"target_modules": "all-linear", "modules_to_save": ["lm_head"]}),
        (Llama, "qwen2", TIED, {"target_modules": ["lm_head", "k_proj"]}),
        (Llama, "qwen3", {}, {"rank_pattern": {"q_proj": 3}, "alpha_pattern": {r"1\..*v_proj": 9}}),
        (Llama, "llama", {}, {"layers_to_transform": [1], "modules_to_save": ["embed_tokens"]}),
        (GPT2, "gpt2", {}, {"target_modules": ["c_attn", "c_proj"], "modules_to_save": ["c_fc"]}),
        (Bert, "bert", {}, {"target_modules": "all-linear"}),
        (SequenceClassifier, "bert", {}, {"target_modules": ["key", "dense"]}),
        (SequenceClassifier, "roberta", {}, {}),
        (SequenceClassifier, "distilbert", {}, {"target_modules": ["q_lin", "lin2"]}),
        (TokenClassifier, "bert", {}, {}),
    ],
)
def test_theirs_load_here(tmp_path, cls, kind, settings, options):
    ours, theirs = base(tmp_path / "base", cls, kind, **settings)
    config = peft.LoraConfig(task_type=TASKS[cls], r=2, lora_alpha=5, **options)
    theirs = peft.get_peft_model(theirs, config).eval()
    with torch.no_grad():
        for x in (x for x in theirs.parameters() if x.requires_grad):
            x += 0.2 * torch.randn_like(x)
    theirs.save_pretrained(tmp_path / "adapter")
    lora = models.load_adapter(ours, tmp_path / "adapter")
    assert_same(ours, theirs)
    if "all-linear" not in options.values() or cls is not Bert:  # whose pooler we do not have
        trained = sum(x.size for x in lora.parameters(trainable=True))
        assert trained == theirs.get_nb_trainable_parameters()[0]
    models.save_adapter(lora, tmp_path / "back")
    fresh = base(tmp_path / "again", cls, kind, **settings)[1]
    assert_same(ours, adapted_there(fresh, tmp_path / "back"))
    lora.merge()
    assert_same(ours, theirs)
    assert_same(ours, in_transformers(ours, tmp_path / "merged"))


@pytest.mark.parametrize(
    ("config", "named"),
    [
        (peft.LoraConfig(use_dora=True), "use_dora"),
        (peft.LoraConfig(bias="all"), "bias"),
        (peft.LoraConfig(lora_bias=True), "lora_bias"),
        (peft.LoraConfig(init_lora_weights="pissa"), "init_lora_weights"),
        (peft.LoraConfig(trainable_token_indices=[1]), "trainable_token_indices"),
        (peft.LoraConfig(target_modules=["embed_tokens", "q_proj"]), "lora_embedding_A"),
        (peft.IA3Config(), "peft_type = 'IA3'"),
    ],
)
def test_what_is_not_followed_is_named(tmp_path, config, named):
    ours, theirs = base(tmp_path / "base", Llama, "llama")
    peft.get_peft_model(theirs, config).save_pretrained(tmp_path / "adapter")
    with pytest.raises(nn.CheckpointError, match=named):
        models.load_adapter(ours, tmp_path / "adapter")
    assert not ours.parameters(trainable=False)


def test_transformers_finds_the_base_by_itself(tmp_path):
    ours, _ = base(tmp_path / "base", Llama, "llama")
    lora = nn.LoRA(ours)
    for x in lora.parameters():
        x += 0.1
    models.save_adapter(lora, tmp_path / "adapter")
    assert_same(ours, transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "adapter"))


def test_a_model_of_ones_own(tmp_path):
    """Its first layer's name is also the end of another's."""
    ours = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2)))
    layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 2))
    theirs = torch.nn.Sequential(torch.nn.Linear(4, 4), layers)
    nn.load(ours, theirs.state_dict())
    lora = nn.LoRA(ours, "0", whole="1.1")
    for x in lora.parameters():
        x += 0.1
    models.save_adapter(lora, tmp_path)
    wanted = adapted_there(theirs, tmp_path)(torch.eye(4))
    assert dt.allclose(ours(dt.eye(4)), dt.asarray(wanted.detach().numpy()), atol=1e-5)
