"""A LoRA adapter beside its base weights, against transformers with peft."""

import peft
import pytest
import torch
from support import TEXTS, edit_json, make_model, oracle, their_logits

from minbert import InputError, load_classifier


def adapted(folder, family="bert", **options):
    make_model(folder, family, "ForSequenceClassification")
    config = peft.LoraConfig(task_type="SEQ_CLS", r=4, lora_alpha=16, init_lora_weights=False, **options)
    model = peft.get_peft_model(oracle(folder, "AutoModelForSequenceClassification")[0], config).eval()
    with torch.no_grad():  # as if it had been trained
        for parameter in (x for x in model.parameters() if x.requires_grad):
            parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bert", {}),
        ("roberta", {"use_rslora": True, "rank_pattern": {"value": 2}, "bias": "lora_only"}),
        ("distilbert", {"target_modules": ["q_lin", "lin1"]}),
    ],
)
def test_it_is_merged_and_saved_as_one_model(tmp_path, family, options):
    base = their_logits(make_model(tmp_path / "base", family, "ForSequenceClassification"), TEXTS)
    expected = their_logits(folder := adapted(tmp_path / "lora", family, **options), TEXTS)
    assert (expected - base).abs().max() > 0.05
    (classifier := load_classifier(folder)).save(tmp_path / "saved")
    for found in classifier.logits(TEXTS), their_logits(tmp_path / "saved", TEXTS):
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="holds an adapter"):
        classifier.save(folder)


@pytest.mark.parametrize(
    "setting", [{"use_dora": True}, {"peft_type": "IA3"}, {"init_lora_weights": "pissa"}, {"alpha_pattern": {"a": 1}}]
)
def test_another_kind_is_refused_by_name(tmp_path, setting):
    edit_json(adapted(tmp_path / "lora") / "adapter_config.json", **setting)
    with pytest.raises(InputError, match=f"cannot follow its {next(iter(setting))}"):
        load_classifier(tmp_path / "lora")


def test_and_so_is_an_adapter_on_the_embeddings(tmp_path):
    with pytest.raises(InputError, match="word_embeddings fits no linear layer"):
        load_classifier(adapted(tmp_path / "lora", target_modules=["word_embeddings"]))
