"""MPNet, DeBERTa-v3 and ModernBERT against transformers, on tiny random models."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file
from support import OWN_SETTINGS, TEXTS, edit_json, make_model, oracle, their_logits

from minbert import InputError, load, load_classifier, pack
from minbert.checkpoint import weights
from minbert.fast.compile import compile_blocks
from minbert.networks import modernbert

LONG = " ".join(TEXTS * 4)  # past the window, and past the distances that have a bucket of their own


@pytest.fixture(scope="module", params=OWN_SETTINGS)
def folder(request, tmp_path_factory):
    return make_model(tmp_path_factory.mktemp(request.param), request.param)


@pytest.mark.parametrize("texts", [["She drives well.", "A", "He sang"], [*TEXTS, LONG]], ids=["short", "long"])
def test_logits_and_every_gradient_match(folder, texts):
    ours, (theirs, tokenizer) = load(folder, device="cpu"), oracle(folder)
    batch = pack(ours.tokenizer.encode(texts))
    inputs = tokenizer(texts, padding=True, truncation=True, max_length=ours.config.max_length, return_tensors="pt")
    real = inputs["attention_mask"].bool()
    assert batch.ids.tolist() == inputs["input_ids"][real].tolist()
    logits, expected = ours.vocabulary_logits(ours.encoder(batch)), theirs(**inputs).logits[real]
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)

    for values in logits, expected:
        F.cross_entropy(values, batch.ids.roll(1)).backward()
    gradients = weights.to_stored({n: p.grad for n, p in ours.named_parameters()}, ours.config, prefixed=True)
    for name, parameter in theirs.named_parameters():
        torch.testing.assert_close(gradients[name], parameter.grad, atol=1e-5, rtol=1e-4, msg=name)


def test_a_sentence_does_not_depend_on_its_neighbours_or_on_filler(folder):
    model = load(folder, device="cpu").double()
    sentences = model.tokenizer.encode([*TEXTS, LONG, *TEXTS])
    batch, alone = pack(sentences, round_up=True), [model.encoder(pack([sentence])) for sentence in sentences]
    torch.testing.assert_close(model.encoder(batch)[: batch.offsets[-1]], torch.cat(alone))


def test_a_compiled_block_serves_batches_of_any_shape(folder):
    model, graphs = load(folder, device="cpu").train(), []
    model.encoder.set_dropout(0)
    batches = [pack(model.tokenizer.encode(TEXTS[:count], max_length=4 * count)) for count in (3, 4, 5)]
    expected = list(map(model.encoder, batches))
    torch.compiler.reset()
    compile_blocks(model.encoder, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    torch.testing.assert_close(list(map(model.encoder, batches)), expected)
    assert len(graphs) == (2 if model.config.model_type == "modernbert" else 1)  # whose first block has no norm


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, {}) for family in OWN_SETTINGS),
        (
            "modernbert",
            {"classifier_pooling": "cls", "norm_bias": True, "classifier_bias": True, "local_rope_theta": 50},
        ),
    ],
)
def test_a_classifier_loads_and_is_saved_with_the_same_logits(tmp_path, family, settings):
    source = make_model(tmp_path / "source", family, "ForSequenceClassification", num_labels=3, **settings)
    (classifier := load_classifier(source, device="cpu")).save(tmp_path / "saved")
    for folder in source, tmp_path / "saved":
        torch.testing.assert_close(
            classifier.logits(TEXTS, TEXTS[::-1]), their_logits(folder, TEXTS, TEXTS[::-1]), atol=1e-5, rtol=0
        )
    assert load_file(tmp_path / "saved/model.safetensors").keys() == load_file(source / "model.safetensors").keys()


def test_local_layers_take_memory_in_step_with_the_length(tmp_path, monkeypatch):
    model, scores = load(make_model(tmp_path, "modernbert"), device="cpu"), []
    attention = modernbert.attention
    monkeypatch.setattr(modernbert, "attention", lambda *x: scores.append(x[3].numel()) or attention(*x))
    for length in 64, 128:
        model.encoder(pack(model.tokenizer.encode([LONG * 2], max_length=length)))
    assert [after // before for before, after in zip(scores[:3], scores[3:], strict=True)] == [4, 2, 4]


def test_debertas_untrained_heads_give_no_masked_word_scores(tmp_path):
    source = make_model(tmp_path / "source", "deberta-v2", "Model")
    pretraining = {"lm_predictions.lm_head.bias": torch.ones(3), "mask_predictions.dense.weight": torch.ones(3)}
    transformers.AutoModelForMaskedLM.from_pretrained(source).save_pretrained(tmp_path / "new head")
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(tmp_path / "new head")
    save_file(load_file(source / "model.safetensors") | pretraining, source / "model.safetensors")
    assert load(source).mlm_head is None and load(tmp_path / "new head").mlm_head is None


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("deberta-v2", {"conv_kernel_size": 3}, "conv_kernel_size is 3, and minbert runs only 0"),
        ("deberta-v2", {"share_att_key": None}, "share_att_key is False"),
        ("deberta-v2", {"position_buckets": -1}, "position_buckets is -1"),
        ("modernbert", {"layer_types": ["full_attention"]}, "for each of the 3 layers"),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "only plain rotary positions"),
        ("modernbert", {"local_attention": "wide"}, "local_attention is 'wide'"),
    ],
)
def test_a_variant_that_we_would_get_wrong_is_refused(tmp_path, family, settings, message):
    edit_json(make_model(tmp_path, family) / "config.json", **settings)
    with pytest.raises(InputError, match=message):
        load(tmp_path)


def test_modernbert_honours_classifier_activation_and_ignores_position_embedding_type(tmp_path):
    settings = {"classifier_activation": "silu", "position_embedding_type": "sans_pos"}
    source = make_model(tmp_path / "classifier", "modernbert", "ForSequenceClassification", **settings)
    (classifier := load_classifier(source)).save(tmp_path / "saved")
    for directory in source, tmp_path / "saved":
        torch.testing.assert_close(classifier.logits(TEXTS), their_logits(directory, TEXTS), atol=1e-4, rtol=0)
    model = load(source := make_model(tmp_path / "mlm", "modernbert", **settings))
    logits = model.vocabulary_logits(model.encoder(pack(model.tokenizer.encode(TEXTS[:1]))))
    expected = their_logits(source, TEXTS[:1], kind="AutoModelForMaskedLM")[0]
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
