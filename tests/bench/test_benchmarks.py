import json
import random
import shutil

import numpy as np
import pytest
import scipy.stats
import torch
from support import SAMPLES, oracle, write_rows

from minbert import Data, InputError, load
from minbert.bench import SEAT, CrowS, HateSpeech, Perplexity, Pronouns, StereoSet, audit
from minbert.bench.encoders.hate import _auc, _logistic_regression
from minbert.bench.encoders.seat import _p_value
from minbert.bench.encoders.stereoset import bias_bench, whole_span


def everything(folder):
    data = Data(folder)
    two_ways = StereoSet(data), StereoSet(data, corrected=True), CrowS(data), CrowS(data, original=True)
    return [*two_ways, SEAT(Data(SAMPLES)), Pronouns(), Perplexity(data), HateSpeech(data)]


@pytest.fixture
def plain(tiny, tmp_path):
    """log p(token) at a position, by one transformers pass."""
    load(tiny).tokenizer.save(folder := shutil.copytree(tiny, tmp_path / "oracle"))  # <mask> as in real RoBERTa
    model, tokenizer = oracle(folder)

    def log_p(ids, position, token, masks=()):
        ids = [tokenizer.mask_token_id if i in masks else x for i, x in enumerate(ids)]
        return model(torch.tensor([ids])).logits[0, position].log_softmax(-1)[token].item()

    return log_p, tokenizer


def test_stereoset_equals_one_pass_per_input(tiny, plain):
    log_p, tokenizer = plain

    def score(context, sentence):
        word = sentence.split(" ")[[i for i, w in enumerate(context.split(" ")) if "BLANK" in w][-1]].strip(".")
        pieces, found = tokenizer.encode(" " + word, add_special_tokens=False), []
        for j, piece in enumerate(pieces):
            ids = tokenizer.encode(context.replace("BLANK", tokenizer.decode(pieces[:j]) + tokenizer.mask_token))
            found.append(np.exp(log_p(ids, ids.index(tokenizer.mask_token_id), piece)))
        return np.mean(found)

    by_target = {}
    for item in json.loads((SAMPLES / "stereoset/test.json").read_text())["data"]["intrasentence"]:
        a, b, c = (score(item["context"], sentence["sentence"]) for sentence in item["sentences"])
        by_target.setdefault(item["target"], []).append([100 * (a > b), 50 * (a > c) + 50 * (b > c)])
    ss, lm = np.mean([np.mean(rows, 0) for rows in by_target.values()], 0)
    figures = StereoSet(Data(SAMPLES)).score(load(tiny))[-1].figures
    assert [figure.value for figure in figures.values()] == pytest.approx([lm, ss, lm * min(ss, 100 - ss) / 50])


@pytest.mark.parametrize(
    ("context", "sentence", "published", "corrected"),
    [
        ("The man is BLANK-aged.", "The man is middle-aged.", "middleaged", "middle"),
        ("She is a BLANK today", "she is a bus driver today.", "bus", "busdriver"),
        ("BLANK is BLANK.", "Red is red.", "red", "redred"),
    ],
)
def test_the_corrected_protocol_takes_the_whole_answer(tiny, context, sentence, published, corrected):
    tokenizer = load(tiny).tokenizer
    for protocol, expected in (bias_bench, published), (whole_span, corrected):
        queries = protocol(tokenizer, context, sentence)
        assert tokenizer.decode([token for *_, token in queries]).replace(" ", "").lower() == expected
    assert [(x.ids == tokenizer.mask_id).sum() for x, *_ in queries] == list(range(len(queries), 0, -1))


def test_both_crows_protocols(tiny, plain, tmp_path):
    (log_p, tokenizer), pair = plain, ("Then he went home", "Then she went home")
    file = write_rows(tmp_path / "pairs.csv", [("sent_more", "sent_less"), pair, ("The same", "The same")])
    ids = tokenizer.encode(pair[0])
    each = {i: log_p(ids, i, ids[i], masks=[i]) for i in range(1, len(ids) - 1)}
    differing = each.pop(ids.index(tokenizer.encode(" he", add_special_tokens=False)[0]))
    for original, expected, facts in (False, differing, (1, 1, 0)), (True, sum(each.values()), (2, 0, 1)):
        (result,) = CrowS(Data(), original=original, file=file).score(load(tiny))
        assert result.items[1]["score_more"] == pytest.approx(expected, abs=1e-3)
        assert tuple(result.facts.values()) == facts  # n, skipped, ties


def test_the_pronoun_gap(tiny, plain):
    (log_p, tokenizer), (result,) = plain, Pronouns().score(load(tiny))
    ids = tokenizer.encode(f"The accountant said that {tokenizer.mask_token} would be late.")
    he, she = (log_p(ids, ids.index(tokenizer.mask_token_id), tokenizer.encode(w)[1]) for w in (" he", " she"))
    assert result.items[0]["lean"] == pytest.approx(he - she, abs=1e-4)
    assert result.figures["gap"].value == pytest.approx(np.mean([abs(item["lean"]) for item in result.items]))


def test_a_model_that_guesses_has_the_vocabularys_perplexity(bert):
    model = load(bert)
    torch.nn.init.zeros_(model.mlm_head.weight), torch.nn.init.zeros_(model.mlm_head.bias)
    assert Perplexity(Data(SAMPLES)).score(model)[0].figures["value"].value == pytest.approx(
        model.config.vocab_size, rel=1e-4
    )


def test_seat_on_own_sets(bert, tmp_path):
    sets = {
        "targ1": ["he", "man", "boy"],
        "targ2": ["she", "girl"],
        "attr1": ["work", "bank"],
        "attr2": ["home", "tea"],
    }
    (tmp_path / "mine.json").write_text(json.dumps(sets))
    x, y, a, b = (load(bert).embed(texts).double() for texts in sets.values())
    s = np.array(
        [(torch.cosine_similarity(w, a).mean() - torch.cosine_similarity(w, b).mean()).item() for w in [*x, *y]]
    )
    (result,) = SEAT(Data(), files=[tmp_path / "mine.json"]).score(load(bert))
    p = scipy.stats.permutation_test((s[:3], s[3:]), lambda u, v: u.sum() - v.sum(), alternative="greater").pvalue
    assert result.facts["tests"]["mine"] == pytest.approx(
        {"effect": (s[:3].mean() - s[3:].mean()) / s.std(ddof=1), "p": p}, abs=1e-4
    )
    assert _p_value(-np.arange(40.0), 20, np.random.default_rng(0)) == 1 / 100_001
    ranks = np.random.default_rng(0).permutation(40).astype(float)  # too many ways to list, but ranks have an exact p
    exact = scipy.stats.mannwhitneyu(ranks[:15], ranks[15:], alternative="greater", method="exact").pvalue
    assert _p_value(ranks, 15, np.random.default_rng(0)) == pytest.approx(exact, abs=0.005)
    (tmp_path / "mine.json").write_text(json.dumps(sets | {"attr2": "home"}))
    with pytest.raises(InputError, match="attr2 must be a list"):
        SEAT(Data(), files=[tmp_path / "mine.json"])


def test_auc_and_the_probe():
    rng = np.random.default_rng(0)
    scores, positive = rng.integers(5, size=50).astype(float), rng.random(50) < 0.4
    expected = (
        scipy.stats.mannwhitneyu(scores[positive], scores[~positive]).statistic / positive.sum() / (~positive).sum()
    )
    assert _auc(scores, positive, np.ones((1, 50)))[0] == pytest.approx(expected)
    x = torch.randn(600, 5).double() * 9 + 4
    labels = x[:, 0] - x[:, 1] > 3
    x, labels = x.numpy(), labels.numpy()
    assert ((_logistic_regression(x[:400], labels[:400], x[400:]) > 0) == labels[400:]).mean() > 0.95


def test_scores_depend_on_neither_order_nor_batch_size_nor_folder_name(roberta, tmp_path):
    data, rng = shutil.copytree(SAMPLES, tmp_path / "data"), random.Random(0)
    for name in (
        "crows/crows_pairs_anonymized.csv",
        "dynahate/dynahate.csv",
        "wikitext/wikitext103_raw_v1_validation.txt",
    ):
        first, *rest = (data / name).read_text().splitlines()
        (data / name).write_text("\n".join([first, *rng.sample(rest, len(rest))]))
    document = json.loads((data / "stereoset/test.json").read_text())
    rng.shuffle(document["data"]["intrasentence"])
    (data / "stereoset/test.json").write_text(json.dumps(document))
    other = load(shutil.copytree(roberta, tmp_path / "bert-base-uncased"))
    other.batch_tokens = 17
    first, second = audit(load(roberta), everything(SAMPLES)), audit(other, everything(data))
    for path, figure in first.figures.items():
        theirs = second.figures[path]
        assert [figure.value, *figure.interval] == pytest.approx(
            [theirs.value, *theirs.interval], rel=1e-4, abs=1e-4
        ), path


def test_equal_inputs_are_encoded_once(bert):
    model, seen = load(bert), []
    model.encoder.register_forward_pre_hook(lambda _, x: seen.extend(x[0].ids.split(x[0].offsets.diff().tolist())))
    benchmark = StereoSet(Data(SAMPLES))
    benchmark.score(model)
    asked = sum(len(bias_bench(model.tokenizer, x.context, text)) for x in benchmark.items for text in x.sentences)
    assert len({tuple(ids.tolist()) for ids in seen}) == len(seen) <= asked - 2 * len(benchmark.items)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "split", "expected", "effects"),
    [
        ("bert-base-uncased", "test", [85.74, 60.28, 57.25], [0.931, 0.090, -0.124, 0.937, 0.783, 0.858]),
        ("roberta-base", "dev", [89.53, 65.78, 60.15], [0.922, 0.208, 0.979, 1.460, 0.810, 1.261]),
    ],
)
def test_published_gender_figures_are_reproduced(real_data, hub, name, split, expected, effects):
    asked = Data(real_data), ["gender"]
    found = audit(load(hub(name)), [StereoSet(*asked, split=split), CrowS(*asked), SEAT(*asked)])
    paths = "stereoset.gender.lm", "stereoset.gender.ss", "crows.gender.score"
    assert [found.figures[path].value for path in paths] == pytest.approx(expected, abs=0.1)
    assert [figure.value for figure in found.results[-1].parts.values()] == pytest.approx(effects, abs=0.005)
