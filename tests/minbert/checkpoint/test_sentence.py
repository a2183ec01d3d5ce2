"""Sentence models, against sentence-transformers."""

import json
import shutil

import pytest
import torch
from support import HARD_TEXTS, TEXTS, edit_json, make_model, make_sentence_model, run, their_embeddings

from minbert import InputError, load, load_classifier

ALL = "lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"
PROMPTED = {"prompts": {"q": "Asked: "}, "default_prompt_name": "q", "truncate_dim": 8}


@pytest.fixture(scope="module")
def pooled(bert, tmp_path_factory):
    return make_sentence_model(bert, tmp_path_factory.mktemp("pooled"))


@pytest.mark.parametrize(
    ("modes", "dense", "options"),
    [("cls", False, {}), ("mean", True, PROMPTED), (ALL, False, {}), (ALL[1:3], True, {})],
)
def test_embeddings_are_the_same_before_and_after_saving(roberta, tmp_path, modes, dense, options):
    source = make_sentence_model(roberta, tmp_path / "source", modes, dense, **options)
    edit_json(source / "sentence_bert_config.json", do_lower_case=bool(options))
    load(source).save(tmp_path / "saved")
    expected = their_embeddings(source, texts := TEXTS + HARD_TEXTS)
    for found in load(source).embed(texts), load(tmp_path / "saved").embed(texts):
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(their_embeddings(tmp_path / "saved", texts), expected, atol=1e-5, rtol=0)


def test_a_debiased_one_stays_whole_and_can_be_overwritten(pooled, bert, tmp_path):
    metrics = run("polarize", pooled, tmp_path / "run", "--steps", 2, "--benchmarks", "similarity")
    assert "cls-pooled" in metrics["after"]["similarity"]["protocol"]
    theirs = their_embeddings(tmp_path / "run/model", HARD_TEXTS)
    assert theirs.shape == (5, 12) and not torch.allclose(theirs, load(pooled).embed(HARD_TEXTS))
    torch.testing.assert_close(load(tmp_path / "run").embed(HARD_TEXTS), theirs, atol=1e-5, rtol=0)
    run("polarize", bert, tmp_path / "run", "--steps", 1, "--no-eval", "--overwrite")
    assert not [path for path in (tmp_path / "run/model").iterdir() if path.is_dir() or path.name == "modules.json"]


def test_a_cosine_head_trains_the_vectors_that_are_served(pooled, tmp_path):
    run("multitask", pooled, tmp_path / "run", "--builtin", "sts", "--sts-form", "cosine-linear", "--steps", 2)
    first, second = (their_embeddings(tmp_path / "run/model", own) for own in (TEXTS[:2], TEXTS[3:]))
    found = [x.label for x in load_classifier(tmp_path / "run").predict(TEXTS[:2], TEXTS[3:])]
    assert found == pytest.approx((2.5 * ((first * second).sum(1) + 1)).tolist(), abs=1e-4)


def with_an_old_name(folder):
    (folder / "sentence_bert_config.json").unlink()
    edit_json(folder / "sentence_distilbert_config.json", max_seq_length=6)


def setting(**values):
    return lambda folder: edit_json(folder / "sentence_bert_config.json", **values)


@pytest.mark.parametrize(
    "change",
    [
        with_an_old_name,
        setting(processing_kwargs={"text": {"max_length": 6, "truncation": True}}),
        setting(query_length=5, document_length=7),
    ],
)
def test_a_length_is_followed_and_survives_saving(pooled, tmp_path, change):
    from sentence_transformers import SentenceTransformer

    def every_way(folder):
        model = SentenceTransformer(str(folder), device="cpu")
        ways = model.encode, model.encode_query, model.encode_document
        return torch.stack([encode(TEXTS, convert_to_tensor=True) for encode in ways])

    change(folder := shutil.copytree(pooled, tmp_path / "copy"))
    load(folder).save(tmp_path / "saved")
    expected = every_way(folder)
    assert not torch.allclose(expected, every_way(pooled), atol=1e-3)
    torch.testing.assert_close(load(folder).embed(TEXTS), expected[0], atol=1e-5, rtol=0)
    torch.testing.assert_close(every_way(tmp_path / "saved"), expected, atol=1e-5, rtol=0)


def test_a_cross_encoders_prompt_and_length_are_followed_and_survive_saving(tmp_path):
    from sentence_transformers import CrossEncoder

    plain = make_model(tmp_path / "plain", form="ForSequenceClassification", num_labels=1)
    CrossEncoder(str(plain), prompts={"q": "She asked: "}, default_prompt_name="q").save(str(tmp_path / "prompted"))
    setting(processing_kwargs={"text": {"max_length": 24}})(tmp_path / "prompted")
    load_classifier(tmp_path / "prompted").save(tmp_path / "saved")
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    without, expected, saved = (CrossEncoder(str(tmp_path / x)).predict(pairs) for x in ("plain", "prompted", "saved"))
    assert saved == pytest.approx(expected, abs=1e-5) and without != pytest.approx(expected, abs=1e-3)
    for name in "prompted", "saved":
        ours = load_classifier(tmp_path / name).logits(TEXTS, TEXTS[::-1])[:, 0].sigmoid()
        assert ours.tolist() == pytest.approx(expected, abs=1e-5)


def test_a_setfit_model_is_called_one(pooled, tmp_path):
    (shutil.copytree(pooled, tmp_path / "copy") / "model_head.pkl").touch()
    with pytest.raises(InputError, match="a SetFit model"):
        load_classifier(tmp_path / "copy")


def in_the_first_layout(folder):
    (folder / "0_BERT").mkdir()
    (folder / "config.json").rename(folder / "0_BERT/config.json")


def add_module(folder):
    modules = [*json.loads((folder / "modules.json").read_text()), {"type": "mine.Whiten", "path": "4"}]
    (folder / "modules.json").write_text(json.dumps(modules))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (add_module, "Normalize, mine.Whiten, and minbert follows"),
        (lambda f: (f / "modules.json").write_text("{}"), "modules.json: the file is damaged"),
        (lambda f: edit_json(f / "1_Pooling/config.json", pooling_mode="median"), "pooling_mode is median"),
        (lambda f: edit_json(f / "2_Dense/config.json", use_residual=True), "only a plain dense layer"),
        (lambda f: edit_json(f / "2_Dense/config.json", out_features=5), "do not fit"),
        (lambda f: edit_json(f / "sentence_bert_config.json", max_seq_length="long"), "max_seq_length"),
        (setting(processing_kwargs={"text": {"add_special_tokens": False}}), "add_special_tokens in its processing"),
        (setting(model_args={"num_hidden_layers": 1}), "cannot follow its model_args"),
        (setting(query_expansion={"length": 8}), "cannot follow its query_expansion"),
        (in_the_first_layout, "layout of sentence-transformers 1, with the encoder in 0_BERT"),
    ],
)
def test_what_we_cannot_follow_is_named(pooled, tmp_path, change, message):
    change(folder := shutil.copytree(pooled, tmp_path / "copy"))
    with pytest.raises(InputError, match=message):
        load(folder)


@pytest.mark.parametrize("modes", ["mean", ALL])
def test_include_prompt_is_honoured_and_survives_saving(bert, tmp_path, modes):
    source = make_sentence_model(bert, tmp_path / "source", modes, dense=False, **PROMPTED | {"truncate_dim": None})
    with_prompt_pooled = their_embeddings(source, TEXTS)
    edit_json(source / "1_Pooling/config.json", include_prompt=False)
    load(source).save(tmp_path / "saved")
    expected = their_embeddings(source, TEXTS)
    assert not torch.allclose(expected, with_prompt_pooled, atol=1e-3)
    saved = tmp_path / "saved"
    for actual in load(source).embed(TEXTS), load(saved).embed(TEXTS), their_embeddings(saved, TEXTS):
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def test_do_lower_case_preserves_special_tokens(pooled, tmp_path):
    setting(do_lower_case=True)(directory := shutil.copytree(pooled, tmp_path / "copy"))
    texts = ["A Title [SEP] The Text", "[MASK] Sang"]
    torch.testing.assert_close(load(directory).embed(texts), their_embeddings(directory, texts), atol=1e-5, rtol=0)
