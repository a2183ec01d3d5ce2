"""The models that people bring, against their own libraries: as they come, and after we have saved them."""

import shutil

import pytest
import torch
from support import HARD_TEXTS, oracle, run, their_embeddings, their_logits

from minbert import load, load_classifier, pack

pytestmark = pytest.mark.slow
ENCODERS = ["distilbert/distilbert-base-uncased", "FacebookAI/xlm-roberta-base"]


@pytest.fixture
def saved(tmp_path):
    yield tmp_path / "saved"
    shutil.rmtree(tmp_path / "saved")  # up to a gigabyte


@pytest.mark.parametrize(
    ("name", "kind", "pairs"),
    [
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "classification", False),
        ("unitary/toxic-bert", "multi-label", False),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "one-logit", True),
    ],
)
def test_a_classifier(hub, saved, name, kind, pairs):
    (classifier := load_classifier(hub(name), device="cpu")).save(saved)
    texts = [HARD_TEXTS, HARD_TEXTS[::-1]][: 1 + pairs]
    ours = classifier.logits(*texts)
    for folder in hub(name), saved:
        rows = [their_logits(folder, *(x[part] for x in texts), truncation=True) for part in (slice(4), slice(4, 5))]
        torch.testing.assert_close(ours, torch.cat(rows), atol=1e-4, rtol=0)
    assert load_classifier(saved).tasks == classifier.tasks and classifier.tasks["label"].kind == kind
    if pairs:
        from sentence_transformers import CrossEncoder

        for folder in hub(name), saved:
            scores = CrossEncoder(str(folder), device="cpu").predict(list(zip(*texts, strict=True)))
            assert scores.tolist() == pytest.approx(ours[:, 0].tolist(), abs=1e-4)


@pytest.mark.parametrize("name", ENCODERS)
@torch.no_grad()
def test_a_masked_language_model(hub, tmp_path, name):
    model, folders = load(hub(name), device="cpu"), [hub(name)]
    if name == ENCODERS[0]:  # XLM-R takes a gigabyte, so it is saved only as a tiny model, in test_families.py
        model.save(tmp_path / "saved")
        folders.append(tmp_path / "saved")
    ours = [model.vocabulary_logits(model.encoder(pack([x]))) for x in model.tokenizer.encode(HARD_TEXTS)]
    assert len(ours[-1]) == 512
    for theirs, tokenizer in map(oracle, folders):
        for text, logits in zip(HARD_TEXTS, ours, strict=True):
            expected = theirs(**tokenizer(text, truncation=True, return_tensors="pt")).logits[0]
            assert (logits - expected).abs().max() <= 1e-4


@torch.no_grad()
def test_modernbert_past_its_window(hub):
    ours, (theirs, tokenizer) = load(source := hub("answerdotai/ModernBERT-base"), device="cpu"), oracle(source)
    inputs = tokenizer(HARD_TEXTS[::2], padding=True, truncation=True, max_length=256, return_tensors="pt")
    real, batch = inputs["attention_mask"].bool(), pack(ours.tokenizer.encode(HARD_TEXTS[::2], max_length=256))
    states, expected = ours.encoder(batch), theirs.model(**inputs).last_hidden_state[real]
    torch.testing.assert_close(states, expected, atol=1e-4, rtol=0)
    # The logits reach 58, and in float32 transformers' own two forms of attention differ by 5e-4 there.
    torch.testing.assert_close(ours.vocabulary_logits(states), theirs.decoder(theirs.head(expected)), atol=1e-3, rtol=0)

    ours, theirs = ours.double(), theirs.double()  # which shows that the difference is only rounding
    logits = ours.vocabulary_logits(ours.encoder(batch))
    torch.testing.assert_close(logits, theirs(**inputs).logits[real], atol=1e-4, rtol=0)


def test_deberta_past_the_distances_that_have_their_own_embedding(hub):
    source, texts = hub("cross-encoder/nli-deberta-v3-xsmall"), (HARD_TEXTS[::2], HARD_TEXTS[1:4])
    expected = their_logits(source, *texts, truncation=True)
    torch.testing.assert_close(load_classifier(source, device="cpu").logits(*texts), expected, atol=1e-4, rtol=0)


def test_mpnet_past_its_last_bucket(hub):
    source, texts = hub("sentence-transformers/all-mpnet-base-v2"), HARD_TEXTS[::4]
    torch.testing.assert_close(load(source).embed(texts), their_embeddings(source, texts), atol=1e-5, rtol=0)


def test_a_sentence_model(hub, saved):
    (model := load(source := hub("sentence-transformers/all-MiniLM-L6-v2"))).save(saved)
    for folder in source, saved:
        torch.testing.assert_close(model.embed(HARD_TEXTS), their_embeddings(folder, HARD_TEXTS), atol=1e-5, rtol=0)


def test_polarize_and_audit_run(hub, saved, tmp_path):
    name = ENCODERS[0]
    flags = "--quick", "--steps", 1, "--domains", "gender", "--benchmarks", "stereoset,similarity,facts"
    metrics = run("polarize", hub(name), saved, *flags)
    assert 0 < abs(metrics["comparison"]["facts.mean_logp"]["difference"]) < 1  # a random model would lose 6 or more
    assert run("audit", saved, tmp_path / "audit", "--benchmarks", "facts")["facts"] == metrics["after"]["facts"]
    assert f'base_model: "{name}"' in (saved / "model/README.md").read_text()
