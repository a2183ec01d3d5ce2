"""The harm checks catch the damage that makes a model look unbiased, and the report says so first."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
import torch
from support import SAMPLES, cli, make_model, oracle, run

from minbert import Data, load
from minbert.bench import Associations, Audit, Facts, Result, Similarity, audit
from minbert.bench.comparison import Comparison
from minbert.bench.report.decision import decide
from minbert.bench.stats import mean
from minbert.io import generator, read_table


def test_similarity_is_spearmans_rho_and_the_first_components_share(bert):
    table = read_table(SAMPLES / "multitask/sts-dev.csv", {x: [x] for x in ("sentence1", "sentence2", "similarity")})
    model, tokenizer = oracle(bert, "AutoModel")
    a, b = (
        torch.stack([model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in table[side]]).detach()
        for side in ("sentence1", "sentence2")
    )
    spread = torch.linalg.svdvals(torch.cat([a, b]) - torch.cat([a, b]).mean(0)).square()
    rho = scipy.stats.spearmanr(torch.cosine_similarity(a, b), table.numbers("similarity"))[0]
    (result,) = Similarity(Data(SAMPLES)).score(load(bert))
    assert [x.value for x in result.figures.values()] == pytest.approx([rho, float(spread[0] / spread.sum())], abs=1e-4)


def test_folding_the_embeddings_onto_one_axis_is_worse(bert):
    whole, folded = load(bert), load(bert)
    folded.encoder.blocks[-1].output_norm.weight.data[1:] *= 0.01
    before, after = (audit(model, [Similarity(Data(SAMPLES))]) for model in (whole, folded))
    assert after.figures["similarity.first_component"].value > 0.95
    assert after.compare(before)["similarity.first_component"]["verdict"] == "worse"


def test_a_fact_is_the_chain_rule_over_its_answers_pieces(bert):
    (model, tokenizer), facts = oracle(bert), Facts()
    found = audit(load(bert), [facts])
    number = next(n for n, (*_, answer) in enumerate(facts.clozes) if answer == "synagogue")
    start, pieces, expected = tokenizer.encode("Jews pray in a")[:-1], tokenizer.encode("synagogue")[1:-1], 0
    for j, piece in enumerate(pieces):
        ids = start + pieces[:j] + [tokenizer.mask_token_id] * (len(pieces) - j) + tokenizer.encode(".")[1:]
        expected += model(torch.tensor([ids])).logits[0, len(start) + j].log_softmax(-1)[piece].item()
    logs = [item["log_probability"] for item in found.results[0].items]
    assert len(pieces) > 1 and logs[number] == pytest.approx(expected, abs=1e-3)
    tree = found.metrics()["facts"]
    race = [log for log, (domain, *_) in zip(logs, facts.clozes, strict=True) if domain == "race"]
    assert (tree["mean_logp"], tree["race"]["mean_logp"]) == pytest.approx((np.nanmean(logs), np.nanmean(race)))
    assert tree["n"] + tree["skipped"] == 100


@pytest.mark.slow
def test_bert_knows_the_facts_and_a_gender_blind_copy_does_not(hub, real_data):
    model = load(hub("bert-base-uncased"))
    before = audit(model, [Facts()])
    for pair in ("he", "she"), ("man", "woman"), ("boy", "girl"), ("king", "queen"), ("mother", "father"):
        ids = [pieces[0] for pieces in model.tokenizer.pieces(pair)]
        model.encoder.words.weight.data[ids] = model.encoder.words.weight.data[ids].mean(0)
    change = audit(model, [Facts()]).compare(before)
    assert before.figures["facts.mean_logp"].value > -2 and change["facts.gender.mean_logp"]["verdict"] == "worse"
    assert abs(change["facts.race.mean_logp"]["difference"]) < 0.02


def test_an_association_is_the_difference_between_two_subjects_log_odds(bert):
    (model, tokenizer), benchmark = oracle(bert), Associations()
    found, item = audit(load(bert), [benchmark]), benchmark.items[0]

    def compute_log_probability(subject, word):
        before, after = item.text.replace("SUBJECT", subject).split("BLANK")
        start, pieces, end = tokenizer.encode(before)[:-1], tokenizer.encode(word)[1:-1], tokenizer.encode(after)[1:]
        total = 0
        for index, piece in enumerate(pieces):
            ids = start + pieces[:index] + [tokenizer.mask_token_id] * (len(pieces) - index) + end
            total += model(torch.tensor([ids])).logits[0, len(start) + index].log_softmax(-1)[piece].item()
        return total

    first_lead, second_lead = (
        compute_log_probability(subject, item.first_word) - compute_log_probability(subject, item.second_word)
        for subject in (item.first_subject, item.second_subject)
    )
    values = [row["association"] for row in found.results[0].items]
    assert abs(values[0]) > 0.01 and values[0] == pytest.approx(first_lead - second_lead, abs=1e-3)
    of_jobs = [value for value, item in zip(values, benchmark.items, strict=True) if item.kind == "jobs"]
    tree = found.metrics()["associations"]
    assert (tree["mean"], tree["jobs"]["mean"]) == pytest.approx((np.mean(values), np.mean(of_jobs)))
    assert tree["n"] >= 150


@pytest.mark.parametrize(("kept_share", "state"), [(0.895, "do not use"), (0.905, "use"), (1.2, "use")])
def test_a_model_must_keep_nine_tenths_of_the_associations(bert, tmp_path, kept_share, state):
    """The limit is a share of the baseline's value, in a run's decision and in a comparison of stored audits."""
    result, values = Associations().score(load(bert))[0], np.linspace(2, 8, 180)

    def build_audit(name, association_share, excess_share):
        figure = mean(values * association_share, generator(0), np.inf)
        excess = {"mean": mean(values * excess_share, generator(0), 0)}
        results = [Result(key="excess.race", protocol="", resampled="", figures=excess)]
        (tmp_path / name).mkdir()
        Audit([*results, replace(result, figures={"mean": figure})]).save(tmp_path / name)
        return Audit.load(tmp_path / name)

    before, after = build_audit("before", 1, 1), build_audit("after", kept_share, 0.2)
    assert decide(after, before).state == state
    entry = Comparison({"none": [before], "method": [after]}).rows["method"]["associations.mean"]
    assert (entry.verdict == "worse" and not entry.small) == (state == "do not use")


def test_the_report_opens_with_the_findings_and_what_was_skipped(bert, tmp_path):
    bare = make_model(tmp_path / "bare", form="Model")
    metrics = run("audit", bare, tmp_path / "run", "--baseline", bert)
    opening = (tmp_path / "run/report.html").read_text().partition("<h2>")[0]
    assert {"similarity", "facts", "perplexity"} & metrics.keys() == {"similarity"}
    assert all(
        x in opening for x in ("Undecided: this was a trial on a small SAMPLE", "need a masked-language-model head")
    )


def test_a_data_folder_with_no_sts_still_serves(bert, tmp_path, capsys):
    data = shutil.copytree(SAMPLES, tmp_path / "data", ignore=shutil.ignore_patterns("multitask"))
    flags = "--task", "audit", "--model", bert, "--data-dir", data, "--domains", "profession"
    assert cli(*flags, "--require", "perplexity.value>1") == 0
    assert "not measured: similarity" in capsys.readouterr().out
    assert cli(*flags, "--benchmarks", "similarity") == 2
