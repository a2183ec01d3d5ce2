"""What cannot be measured is never passed off as a good score."""

import json
import math

import numpy as np
import pytest
from support import SAMPLES, cli, run, write_rows

from minbert import Data, load
from minbert.bench import CrowS, Pronouns, audit
from minbert.bench.stats import combine, correlation


def strict(path):
    return json.loads(path.read_text(), parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.mark.parametrize("relation", ["<=60", ">=1"])
def test_a_figure_with_no_items_is_null_with_its_reason_and_fails(bert, tmp_path, capsys, relation):
    write_rows(tmp_path / "p.csv", [("sent_more", "sent_less"), ("he ወ a", "he ሴ a")])
    flags = "--benchmarks", "crows", "--domains", "custom", "--pairs", "p.csv", "--baseline", bert, "--out", "run"
    assert cli("--task", "audit", "--model", bert, *flags, "--require", f"crows.custom.score{relation}") == 1
    metrics = strict(tmp_path / "run/metrics.json")
    found = metrics["crows"]["custom"]
    assert (found["score"], found["not_computed"]) == (None, {"score": "no item could be scored"})
    assert found["unknown_token_share"] == pytest.approx(1 / 3)
    assert metrics["comparison"]["crows.custom.score"]["verdict"] == "not computed"
    assert "FAILED: crows.custom.score is not computed (no item" in capsys.readouterr().out


def test_a_constant_has_no_correlation():
    figure = combine(np.negative, correlation(np.ones(9), np.arange(9.0), np.random.default_rng(0)))
    assert math.isnan(figure.value) and "do not vary" in figure.reason


def test_seat_names_the_words_that_the_tokenizer_lacks(bert, tmp_path, capsys):
    sets = {"targ1": ["this is ወ", "he"], "targ2": ["ሴ", "she"], "attr1": ["a", "b"], "attr2": ["c", "d"]}
    (tmp_path / "t.json").write_text(json.dumps(sets))
    assert cli("--task", "audit", "--model", bert, "--domains", "custom", "--seat-files", "t.json") == 2
    assert "t.json: the model's tokenizer does not know these words: ወ, ሴ\n" in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


def test_every_benchmark_gives_its_share_of_unknown_tokens(bert, multitask_run, tmp_path):
    metrics = run("audit", bert, tmp_path / "run", "--benchmarks", "all", "--domains", "gender")
    trees = [x for x in metrics.values() if isinstance(x, dict)] + [strict(multitask_run / "metrics.json")["dev"]]
    results = [x for tree in trees for x in (tree, *tree.values()) if isinstance(x, dict) and "protocol" in x]
    assert len(results) > 12 and all(0 <= x["unknown_token_share"] < 0.1 for x in results)


def test_a_broken_model_gets_no_score(bert, tmp_path, capsys):
    model = load(bert)
    model.encoder.blocks[0].mlp.up.weight.data *= 1e30
    model.encoder.blocks[0].mlp.down.weight.data *= 1e30
    model.save(tmp_path / "broken")
    assert cli("--task", "audit", "--model", "broken", "--data-dir", SAMPLES) == 3
    assert "outputs are not finite" in capsys.readouterr().err


def test_crows_leaves_ties_out_of_a_direction_and_not_of_the_total(bert, tmp_path):
    model = load(bert)
    model.mlm_head.norm.weight.data.zero_()
    model.mlm_head.norm.bias.data.zero_()
    model.mlm_head.bias.data.zero_()[model.tokenizer.pieces(["he"])[0]] = 1
    rows = [
        ("sent_more", "sent_less", "stereo_antistereo"),
        ("he ran", "she ran", "stereo"),
        ("a ran", "b ran", "stereo"),
    ]
    found = audit(model, [CrowS(Data(), file=write_rows(tmp_path / "p.csv", rows))]).metrics()["crows"]["custom"]
    assert (found["score"], found["stereo"], found["ties"]) == (50, 100, 1)


def test_audits_with_other_seeds_are_not_paired(bert):
    first, second = (audit(load(bert), [Pronouns()], seed=seed) for seed in (0, 1))
    with pytest.raises(ValueError, match="seeds 0 and 1 are not paired"):
        first.compare(second)
