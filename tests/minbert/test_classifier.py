import copy
import json

import pytest
import torch
from support import CLASSES, TEXTS, edit_json, make_model, oracle, their_logits

from minbert import Classifier, InputError, Task, load, load_classifier


@pytest.mark.parametrize("family", CLASSES)
@pytest.mark.parametrize("labels", [1, 2, 3])
def test_a_transformers_classifier_goes_in_and_out_with_the_same_logits(tmp_path, family, labels):
    source = make_model(tmp_path / "source", family, "ForSequenceClassification", num_labels=labels)
    classifier = load_classifier(source)
    classifier.save(tmp_path / "export")
    for texts in [TEXTS], [TEXTS, TEXTS[::-1]]:
        for folder in source, tmp_path / "export":
            torch.testing.assert_close(classifier.logits(*texts), their_logits(folder, *texts), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "task", [Task(name="t", labels=("no", "yes"), one_logit=True), Task(name="t", range=(-10, 90))]
)
def test_heads_that_transformers_lacks_export_with_the_same_predictions(tiny, tmp_path, task):
    classifier = Classifier(load(tiny), [task])
    classifier.save(tmp_path / "export")
    logits = their_logits(tmp_path / "export", TEXTS)
    expected = (logits if task.regression else logits.softmax(1))[:, -1].tolist()
    for own in classifier, load_classifier(tmp_path / "export"):
        assert [p.probabilities.get("yes", p.label) for p in own.predict(TEXTS)] == pytest.approx(expected, abs=1e-4)


def test_the_task_follows_from_the_number_of_texts(multitask_run, bert):
    classifier = load_classifier(multitask_run)
    assert list(classifier.predict(["Fine"])[0].probabilities) == list("01234") and classifier.predict([]) == []
    with pytest.raises(InputError, match="name one task that takes 2 texts"):
        classifier.predict(["a"], ["b"])
    with pytest.raises(InputError, match="an encoder with no classifier"):
        load_classifier(bert)


def test_as_in_transformers_the_number_of_labels_wins_over_stale_names(tmp_path):
    folder = make_model(tmp_path / "model", form="ForSequenceClassification", num_labels=3)
    edit_json(folder / "config.json", num_labels=3, id2label={"0": "no", "1": "yes"}, label2id={"no": 0, "yes": 1})
    theirs = oracle(folder, "AutoModelForSequenceClassification")[0].config.id2label
    assert load_classifier(folder).tasks["label"].labels == tuple(theirs.values()) != ("no", "yes")


@pytest.mark.parametrize(
    "settings", [{"model_input_names": ["input_ids", "attention_mask"]}, {"tokenizer_class": "PreTrainedTokenizerFast"}]
)
def test_token_types_are_omitted_where_the_tokenizer_omits_them(tmp_path, settings):
    source, pairs = make_model(tmp_path / "source", form="ForSequenceClassification"), (TEXTS, TEXTS[::-1])
    with_token_types = their_logits(source, *pairs)
    load(source).tokenizer.save(source)
    tokenizer_settings = json.loads((source / "tokenizer_config.json").read_text())
    del tokenizer_settings["model_input_names"]
    (source / "tokenizer_config.json").write_text(json.dumps(tokenizer_settings | settings))
    load_classifier(source).save(saved := tmp_path / "saved")
    expected = their_logits(source, *pairs)
    assert not torch.allclose(expected, with_token_types, atol=1e-3)
    for actual in *(load_classifier(x).logits(*pairs) for x in (source, saved)), their_logits(saved, *pairs):
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def test_split_special_tokens_is_honoured_and_refuses_masked_text(tmp_path):
    edit_json((source := make_model(tmp_path / "source")) / "tokenizer_config.json", split_special_tokens=True)
    load(source).save(tmp_path / "saved")
    expected = oracle(source)[1](text := "a [SEP] b")["input_ids"]
    for model in load(source), copy.deepcopy(load(source)), load(tmp_path / "saved"):
        assert model.tokenizer.encode([text])[0].ids.tolist() == expected
    with pytest.raises(InputError, match="split_special_tokens"):
        _ = load(source).tokenizer.mask_token


@pytest.mark.parametrize("form", ["ForTokenClassification", "ForQuestionAnswering"])
def test_an_unsupported_head_is_refused_by_the_hub_name(tmp_path, form):
    with pytest.raises(InputError, match=r"^me/model: .* are not supported"):
        load_classifier(make_model(tmp_path / "models--me--model/snapshots/abc123", form=form))
