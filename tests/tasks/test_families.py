"""Every task, on the families that the other tests do not use."""

import shutil

import pytest
import tokenizers
import torch
from support import (
    TEXTS,
    cli,
    distance,
    edit_json,
    make_model,
    oracle,
    read_rows,
    reviews,
    run,
    saved,
    their_logits,
    weights,
)

from minbert import load, load_classifier, pack
from minbert.tasks.debiasing.baselines.projection import project
from minbert.tasks.debiasing.eraser import Eraser


@pytest.mark.parametrize("family", ["distilbert", "xlm-roberta", "camembert", "mpnet", "deberta-v2", "modernbert"])
def test_from_debiasing_to_predictions(family, tmp_path):
    source = make_model(tmp_path / "source", family)
    metrics = run("polarize", source, tmp_path / "a", "--steps", 2, "--domains", "gender")
    assert metrics["after"]["perplexity"]["value"] != metrics["before"]["perplexity"]["value"]
    assert type(oracle(tmp_path / "a/model")[0]) is type(oracle(source)[0])
    flags = "--train", reviews(tmp_path / "r.csv"), "--text-columns", "Review Text", "--label-column", "Mood"
    run("multitask", tmp_path / "a", tmp_path / "b", *flags, "--smart", "--steps", 2)
    run("fair", tmp_path / "b", tmp_path / "c", "--steps", 2, "--no-eval")  # a random model may collapse
    ours = load_classifier(tuned := saved(tmp_path / "c")).logits(TEXTS)
    torch.testing.assert_close(ours, their_logits(tuned, TEXTS), atol=1e-5, rtol=0)
    assert cli("--task", "predict", "--model", tuned, "--input", "r.csv", "--out", "p.csv") == 0
    assert len(read_rows(tmp_path / "p.csv")) == 60


@pytest.mark.onnx
@pytest.mark.parametrize("family", ["mpnet", "deberta-v2", "modernbert"])
def test_a_later_network_exports_to_onnx(family, tmp_path):
    import onnxruntime

    source = make_model(tmp_path / "source", family, "ForSequenceClassification")
    assert cli("--task", "export", "--model", source, "--out", "onnx") == 0
    texts = [*TEXTS, " ".join(TEXTS * 2)]
    inputs = oracle(source, "AutoModelForSequenceClassification")[1](
        texts, padding=True, truncation=True, max_length=128
    )
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    (logits,) = session.run(None, {given.name: inputs[given.name] for given in session.get_inputs()})
    torch.testing.assert_close(
        torch.from_numpy(logits), their_logits(source, texts, truncation=True, max_length=128), atol=1e-4, rtol=0
    )


def test_a_projection_gives_modernberts_heads_the_bias_that_it_needs(tmp_path):
    model, eraser = (
        load(make_model(tmp_path / "source", "modernbert")),
        Eraser.fit(torch.randn(50, 32) + 3, torch.randn(50, 1)),
    )
    states = model.encoder(pack(model.tokenizer.encode(TEXTS[:1])))
    expected = model.vocabulary_logits(eraser(states))
    project(model, eraser).save(tmp_path / "saved")
    torch.testing.assert_close(
        their_logits(tmp_path / "saved", TEXTS[:1], kind="AutoModelForMaskedLM")[0], expected, atol=1e-4, rtol=0
    )


def test_a_vocabulary_without_the_pronouns_has_no_gap(tmp_path):
    vocabulary = make_model(tmp_path / "source") / "vocab.txt"
    vocabulary.write_text(vocabulary.read_text().replace("\nshe\n", "\nelle~\n"))
    found = run("audit", tmp_path / "source", tmp_path / "run", "--benchmarks", "pronouns")["pronouns"]
    assert found["gap"] is None and "single tokens" in found["not_computed"]["gap"]


def test_a_models_own_head_dropout_is_used_and_kept(tmp_path):
    source, flags = make_model(tmp_path / "source"), ("--builtin", "sst", "--steps", 2, "--no-eval")
    run("multitask", source, tmp_path / "flag", *flags, "--head-dropout", 0.6)
    edit_json(source / "config.json", classifier_dropout=0.6)
    run("multitask", source, tmp_path / "own", *flags)
    run("multitask", source, tmp_path / "overruled", *flags, "--head-dropout", 0.1)
    flag, own, overruled = (weights(tmp_path / name) for name in ("flag", "own", "overruled"))
    assert distance(flag, own) == 0 < distance(own, overruled)
    assert oracle(tmp_path / "own/model", "AutoModelForSequenceClassification")[0].dropout.p == 0.6


def test_a_spare_token_with_no_embedding_is_read_as_text(tmp_path):
    file = make_model(tmp_path / "source", "xlm-roberta") / "tokenizer.json"
    (backend := tokenizers.Tokenizer.from_file(str(file))).add_special_tokens(["<unk>NOTUSED"])
    backend.save(str(file))
    model = load(tmp_path / "source")
    assert backend.get_vocab_size() > model.config.vocab_size > model.tokenizer.encode(["a <unk>NOTUSED"])[0].ids.max()


def test_a_run_of_the_first_release_opens_whatever_its_tokenizer_is_called(multitask_run, bert, tmp_path):
    folder = shutil.copytree(multitask_run, tmp_path / "run") / "model"
    edit_json(folder / "tokenizer_config.json", tokenizer_class="BertJapaneseTokenizer")
    edit_json(folder / "config.json", minbert=None)
    assert load_classifier(folder).predict(TEXTS) == load_classifier(multitask_run).predict(TEXTS)
    assert (load(folder).history.origin, load(folder).history.steps) == (
        bert.name,
        ("minbert 0.1.0: --task multitask",),
    )
