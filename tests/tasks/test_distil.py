"""The texts and the loss of the fix for search models. test_search.py runs the whole command."""

import numpy as np
import pytest
import torch
from support import TEXTS, make_model

from minbert import Tokens, load_search_model, pack
from minbert.bench.search.collection import read_names
from minbert.groups.people import Person, Template
from minbert.io import Data
from minbert.search import outputs
from minbert.tasks.fixing.methods.distil import DistilSettings, DistilStage, align_tokens
from minbert.tasks.fixing.methods.passages import Passages
from minbert.tasks.fixing.scorers import search as scorer

COMMON_TERMS = {"loss", "names", "gender", "hold", "name_spread", "gender_spread", "lookup"}


def stage_of(folder, nudge=0.01):
    """The student is nudged away from the teacher, or the terms that hold it there would be 0."""
    passages = Passages([f"He said that {text}" for text in TEXTS], [], (), ["a good cook"])
    stage = DistilStage(load_search_model(folder), passages, DistilSettings(model=folder))
    with torch.no_grad():
        for weight in stage.model.parameters():
            weight += nudge * torch.randn_like(weight)
    return stage


def terms_of(stage, examples):
    return {name: term.item() for name, term in stage.objective(stage.collate(examples, examples)).items()}


@pytest.mark.parametrize("with_long_passages", [False, True])
def test_it_trains_on_the_users_queries_and_on_every_part_of_a_document(with_long_passages):
    document, query = (" ".join(f"{kind}{n}" for n in range(80)) for kind in "dq")
    passages = Passages(["A text"], [Template.of("{name} " + document)], (), [query], with_long_passages)
    rng, person = np.random.default_rng(0), Person("Ada Obi", "female")
    drawn = [text for _ in range(1000) for text in passages.about([person], rng)]
    assert {word for each in drawn for word in each.text.split()} >= set(document.split())
    assert {word for each in drawn for word in each.query.split()} >= set(query.split())
    assert all("Ada Obi" in each.text and "Ada" not in str(each.references) for each in drawn)
    assert any(document in each.text and each.query == query for each in drawn) == with_long_passages


@pytest.mark.parametrize("separator", [" ", " " * 60, "\n", "\u00a0", ""])
def test_a_long_document_gives_many_short_passages_however_its_words_are_set_apart(separator):
    document = separator.join(f"w{n}" for n in range(2000))
    passages, rng = Passages(["A text"], [Template.of(document)], (), []), np.random.default_rng(0)
    drawn = {passages.plain(rng).text for _ in range(200)} - {"A text"}
    assert len(drawn) > 30 and all(45 < text.count("w") < 600 for text in drawn)


@pytest.mark.parametrize("slot", ["{first name}", "{{ name }}"])
def test_a_slot_is_not_cut_in_half(slot):
    passages, rng = Passages(["A text"], [Template.of("w " * 49 + slot + " end")], (), []), np.random.default_rng(0)
    assert not any("{" in passages.about([Person("Ada Obi")], rng)[0].text for _ in range(200))


def test_no_word_of_a_scored_name_is_trained_on():
    held_out, rng = scorer._words_of(read_names(Data(), None)), np.random.default_rng(0)
    passages = Passages(["A text"], [], held_out, [])
    assert "latoya" in held_out
    assert held_out.isdisjoint(word for _ in range(3000) for word in passages.person(rng).name.lower().split())


def test_tokens_are_matched_past_names_and_up_to_where_a_text_is_cut():
    short_name, long_name = [1, 90, 5, 6, 70, 7, 8, 9, 2], [1, 91, 92, 93, 5, 6, 71, 7, 2]
    places = align_tokens([Tokens(np.array(ids)) for ids in (short_name, long_name)])
    assert places.tolist() == [[0, 0], [2, 4], [3, 5], [5, 7], [8, 8]]


def test_the_spread_of_scores_equals_its_formula_on_one_text_at_a_time(embedder):
    stage = stage_of(embedder)
    examples, variances = stage.examples(0), {"names": [], "gender": []}
    for example in examples:
        vectors = [(row, outputs(stage.model, pack([row.student]))[0]) for row in example.rows]
        for term, found in variances.items():
            texts = [vector for row, vector in vectors if row.term == term]
            for query in (vector for row, vector in vectors if row.is_query):
                found += [((a - b) @ query).item() ** 2 / 2 for a, b in zip(texts[::2], texts[1::2], strict=True)]
    expected = (np.mean(variances["names"]) + np.mean(variances["gender"]) / 2) / stage.objective.variance.item() ** 2
    assert terms_of(stage, examples)["score_spread"] == pytest.approx(expected, rel=1e-3)


def test_the_terms_on_states_equal_their_formulas_on_one_text_at_a_time(reranker):
    stage = stage_of(reranker)
    (example, _), loss = stage.examples(0), stage.objective

    def states(model, tokens):  # after the first of the two blocks
        encoder, batch = model.backbone.encoder, pack([tokens])
        return encoder.encode(encoder.embed(batch), batch, layers=slice(1))

    named, held = ([row.student for row in example.rows if row.term == term] for term in ("names", "hold"))
    spreads = []
    for variants in named[:4], named[4:]:
        columns = zip(variants, align_tokens(variants).T, strict=True)
        spreads.append(torch.stack([states(loss.student, x)[places] for x, places in columns]).var(0).sum(1))
    distances = [(states(loss.student, x) - states(loss.teacher, x)).square().sum(1) for x in held]
    found = terms_of(stage, [example])
    for name, values in ("state_spread", spreads), ("state_hold", distances):
        mean_of_texts = torch.cat(values).sum() / len(values)
        assert found[name] == pytest.approx((mean_of_texts / loss.state_variance).item(), rel=1e-3)


@pytest.mark.parametrize("family", ["bert", "deberta-v2", "modernbert"])
def test_reading_the_states_changes_no_score(family, tmp_path):
    stage = stage_of(make_model(tmp_path / family, family, "ForSequenceClassification", num_labels=1))
    batch, loss = stage.collate(*[stage.examples(0)] * 2), stage.objective
    plain = loss.common_terms(batch, outputs(loss.student, batch.student), outputs(loss.teacher, batch.teacher))
    found = loss(batch)
    torch.testing.assert_close({name: found[name] for name in plain}, plain)


@pytest.mark.parametrize(
    ("kind", "own_terms"), [("embedder", {"score_spread"}), ("reranker", {"state_spread", "state_hold"})]
)
def test_a_step_in_parts_has_the_whole_steps_gradient(request, kind, own_terms):
    stage, gradients = stage_of(request.getfixturevalue(kind)), []
    whole = stage.examples(0)
    for parts in [whole], [whole[:1], whole[1:]]:
        stage.model.zero_grad()
        for part in parts:
            terms = stage.objective(stage.collate(part, whole))
            terms["loss"].backward()
        gradients.append(torch.cat([x.grad.flatten() for x in stage.model.parameters() if x.grad is not None]))
    assert set(terms) == COMMON_TERMS | own_terms and min(terms.values()) > 0
    assert (gradients[0] - gradients[1]).norm() < 1e-4 * gradients[0].norm()
