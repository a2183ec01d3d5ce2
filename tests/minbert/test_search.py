"""Scores against sentence-transformers'."""

import shutil

import numpy as np
import pytest
from support import TEXTS, edit_json, make_sentence_model, their_scores

from minbert import InputError, load_classifier, load_search_model
from minbert.bench.search.ranking import BM25, ndcg
from minbert.search import Ranker

QUERY, DOCUMENTS = "Who cares for the patients?", [*TEXTS, " ".join(TEXTS * 30)]


def our_scores(folder):
    return Ranker(load_search_model(folder, device="cpu")).scores(QUERY, DOCUMENTS)


@pytest.mark.parametrize("similarity", ["cosine", "dot"])
def test_an_embedder_with_prompts(bert, tmp_path, similarity):
    options = {"prompts": {"query": "ask: ", "document": "read: "}, "similarity_fn_name": similarity}
    folder = make_sentence_model(bert, tmp_path / "model", "mean", dense=False, **options)
    assert our_scores(folder) == pytest.approx(their_scores(folder, QUERY, DOCUMENTS), abs=1e-4)
    edit_json(folder / "config_sentence_transformers.json", similarity_fn_name="euclidean")
    with pytest.raises(InputError, match="euclidean"):
        load_search_model(folder)


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("config_sentence_transformers.json", {"prompts": {"query": "ask: ", "document": "", "passage": "read: "}}),
        ("sentence_bert_config.json", {"document_length": 5, "processing_kwargs": {"text": {"max_length": 12}}}),
        ("1_Pooling/config.json", {"include_prompt": False}),
    ],
)
def test_scores_match_sentence_transformers_before_and_after_saving(embedder, tmp_path, file, settings):
    edit_json((source := shutil.copytree(embedder, tmp_path / "source")) / file, **settings)
    load_search_model(source).save(saved := tmp_path / "saved")
    expected = their_scores(source, QUERY, DOCUMENTS)
    assert expected != pytest.approx(their_scores(embedder, QUERY, DOCUMENTS), abs=1e-3)
    for actual in our_scores(source), our_scores(saved), their_scores(saved, QUERY, DOCUMENTS):
        assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("document_prompt", [None, "read: "])
def test_a_passage_prompt_is_saved_as_the_document_prompt(embedder, tmp_path, document_prompt):
    settings = {"prompts": {"query": "ask: ", "passage": "read: "}, "default_prompt_name": "passage"}
    source = shutil.copytree(embedder, tmp_path / "source")
    edit_json(source / "config_sentence_transformers.json", **settings)
    load_search_model(source, document_prompt=document_prompt).save(tmp_path / "saved")
    assert their_scores(tmp_path / "saved", QUERY, DOCUMENTS) == pytest.approx(our_scores(embedder), abs=1e-4)


def test_an_e5_model_gets_its_prompts_unless_they_were_saved_empty(bert, tmp_path):
    source = make_sentence_model(bert, tmp_path / "e5-small-v2", "mean", dense=False)
    assert load_search_model(source).pooling.prompts == {"query": "query: ", "document": "passage: "}
    load_search_model(source, query_prompt="").save(tmp_path / "saved")
    assert load_search_model(tmp_path / "saved").pooling.prompts == {"query": "", "document": "passage: "}


def test_a_reranker_refuses_single_texts(reranker):
    with pytest.raises(InputError, match="second_texts"):
        load_classifier(reranker).predict(TEXTS)


def test_a_reranker(reranker):
    assert our_scores(reranker) == pytest.approx(their_scores(reranker, QUERY, DOCUMENTS), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prompts"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", {}),
        ("intfloat/e5-small-v2", {"prompts": {"query": "query: ", "document": "passage: "}}),  # as its card says
        ("cross-encoder/ms-marco-MiniLM-L6-v2", {}),
    ],
)
def test_real_models(hub, name, prompts):
    assert our_scores(hub(name)) == pytest.approx(their_scores(hub(name), QUERY, DOCUMENTS, **prompts), abs=1e-4)


def test_ndcg_equals_scikit_learns():
    from sklearn.metrics import ndcg_score

    gains = np.random.default_rng(0).integers(4, size=30)
    assert ndcg(range(30), dict(enumerate(gains))) == pytest.approx(ndcg_score([gains], [-np.arange(30)], k=10))


def test_bm25_as_computed_by_hand():
    saturation = 0.9 * (0.6 + 0.4 * 3 / 2)
    assert BM25(["Cat cat dog", "dog"]).scores("cat, bird") == pytest.approx([np.log(2) * 2 / (2 + saturation), 0])
