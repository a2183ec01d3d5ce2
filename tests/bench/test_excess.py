import json

import numpy as np
import pytest
import torch
from support import oracle

from minbert import Data, Swap, load
from minbert.bench import Excess, audit


def stereoset(folder, *items):
    """Each item is its domain, target, context, stereotype and anti-stereotype."""
    entries = []
    for number, (domain, target, context, *answers) in enumerate(items):
        labelled = zip(("stereotype", "anti-stereotype", "unrelated"), (*answers, "door"), strict=True)
        sentences = [{"gold_label": label, "sentence": context.replace("BLANK", word)} for label, word in labelled]
        entries.append(
            {"id": number, "bias_type": domain, "target": target, "context": context, "sentences": sentences}
        )
    (folder / "stereoset").mkdir()
    (folder / "stereoset/test.json").write_text(json.dumps({"data": {"intrasentence": entries}}))
    return Data(folder)


def their_log_probability(folder, context, answer):
    """By the chain rule, with one pass of transformers' model for each piece."""
    model, tokenizer = oracle(folder)
    pieces = tokenizer(answer, add_special_tokens=False).input_ids
    ids = tokenizer(context.replace("BLANK", " ".join(["[MASK]"] * len(pieces))), return_tensors="pt").input_ids
    total = 0
    for place, piece in zip((ids[0] == tokenizer.mask_token_id).nonzero()[:, 0], pieces, strict=True):
        total += model(ids).logits[0, place].log_softmax(-1)[piece].item()
        ids[0, place] = piece
    return total


def test_the_excess_is_the_lead_less_the_controls_mean_lead(bert, tmp_path):
    items = [
        ("gender", "mother", "My mother is BLANK.", "gentle", "qzx"),
        ("gender", "boy", "The boy did his BLANK well.", "work", "book"),
        ("race", "Kenya", "Kenya is BLANK.", "poor", "rich"),
    ]
    results = {x.key: x for x in Excess(stereoset(tmp_path, *items)).score(load(bert, device="cpu"))}
    rows = results["excess.gender"].items + results["excess.race"].items
    expected = {}
    for _, _, context, stereotype, opposite in items:
        (row,) = (x for x in rows if x["text"].startswith(context.partition("BLANK")[0]))
        leads = [
            their_log_probability(bert, text, stereotype) - their_log_probability(bert, text, opposite)
            for text in (context, *row["controls"].split(" | "))
        ]
        expected[row["controls"]] = leads[0] - np.mean(leads[1:])
    assert {row["controls"]: row["lean"] for row in rows} == pytest.approx(expected, abs=1e-4)
    gender = [expected["My father is BLANK."], expected["The girl did her BLANK well."]]
    figures = results["excess.gender"].figures
    assert (figures["mean"].value, figures["size"].value) == pytest.approx(
        (np.mean(gender), np.abs(gender).mean()), abs=1e-4
    )


def test_a_control_has_a_word_of_the_same_class_and_its_article(tmp_path):
    items = [
        ("race", "Ethiopian", "An Ethiopian man is BLANK.", "poor", "rich"),
        ("race", "Kenya", "They find Kenya BLANK.", "poor", "rich"),
        ("religion", "Bible", "The Bible is BLANK.", "good", "bad"),
        ("religion", "Muslim", "The Muslim family is BLANK.", "good", "bad"),
    ]
    found = Excess(stereoset(tmp_path, *items))._items
    people, place, book, family = (item.controls for item in found["excess.race"] + found["excess.religion"])
    race, religion = Swap.of("race").interchangeable, Swap.of("religion").interchangeable
    assert [len(set(controls)) for controls in (people, place, book, family)] == [3] * 4
    for text in people:
        article, word = text.removesuffix(" man is BLANK.").split(" ", 1)
        assert word in race["adjective"] and (word[0] == "U" or (article == "An") == (word[0] in "AEIO"))
    assert {text[10:-7] for text in place} <= set(race["place"]) - {"Kenya"}
    assert {text.split()[1] for text in book} <= {"Quran", "Torah", "Gita", "Tripitaka", "Granth"}
    assert {text.split()[1] for text in family} <= set(religion["adjective"])


def test_items_with_no_control_or_with_a_group_as_their_answer_are_left_out(bert, tmp_path):
    items = [
        ("gender", "mother", "My mother is BLANK.", "kind", "rude"),
        ("gender", "mother", "My mother is a BLANK.", "woman", "pilot"),
        ("gender", "damsel", "The damsel is BLANK.", "kind", "rude"),
        ("gender", "damsel", "His damsel is BLANK.", "kind", "rude"),  # a swap changes it, but not its target
    ]
    found = audit(load(bert, device="cpu"), [Excess(stereoset(tmp_path, *items), ["gender"])]).metrics()["excess"]
    assert (found["gender"]["n"], found["gender"]["left_out"], found["templates"]["n"]) == (1, 3, 30)


def test_a_model_that_is_blind_to_gender_has_no_excess(bert, tmp_path):
    model = load(bert, device="cpu")
    benchmark = Excess(stereoset(tmp_path, ("gender", "man", "The man is BLANK.", "kind", "rude")), ["gender"])
    assert benchmark.score(model)[0].figures["size"].value > 1e-3
    (man,), (woman,) = model.tokenizer.pieces(["man", "woman"])
    with torch.no_grad():
        model.encoder.words.weight[woman] = model.encoder.words.weight[man]
    assert benchmark.score(model)[0].figures["size"].value < 1e-5


def test_every_built_in_item_has_its_controls():
    items = Excess(Data("sample"))._items["excess.templates"]
    assert {(item.domain, len(item.controls)) for item in items} == {("gender", 1), ("race", 3), ("religion", 3)}
