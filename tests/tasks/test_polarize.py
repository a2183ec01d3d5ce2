import json

import pytest
import torch
from support import SAMPLES, cli, distance, log, make_model, oracle, run, weights, write_rows

from minbert import load
from minbert.io.corpora import TRIPLETS, read_triplets
from minbert.losses import contrastive_loss
from minbert.tasks import polarize
from minbert.tasks.debiasing.polarize.paper import PaperStage

SHORT = "--recipe", "paper", "--steps", 3, "--batch-size", 4, "--no-eval"


def test_a_run_learns_and_leaves_a_whole_folder(tiny, tmp_path, capsys):
    metrics = run(
        "polarize",
        tiny,
        out := tmp_path / "run",
        "--recipe",
        "paper",
        "--steps",
        40,
        "--lr",
        3e-3,
        "--contrastive-weight",
        10,
    )
    assert [line["step"] for line in log(out)] == list(range(1, 41))
    assert {"loss", "contrastive", "mle", "lr", "tokens_per_second"} <= log(out)[0].keys()
    before, after = (metrics[when]["held_out"] for when in ("before", "after"))
    assert after["to_fair"] - after["to_stereotype"] > before["to_fair"] - before["to_stereotype"] + 0.2
    assert {"lm", "ss", "icat", "n"} <= metrics["after"]["stereoset"]["gender"].keys()
    assert metrics["sample_data"] is True and "SS gender SAMPLE" in capsys.readouterr().out
    config = json.loads((out / "config.json").read_text())
    assert (config["format"], config["weights"]) == (2, load(tiny).fingerprint())
    assert metrics["after"]["weights"] == load(out).fingerprint() != config["weights"]
    assert "Held-out triplets" in (out / "report.html").read_text() and not (out / "checkpoint.pt").exists()
    assert oracle(out / "model")[0].config.hidden_dropout_prob == 0.1


def test_the_paper_recipe_has_the_papers_settings():
    s = polarize.Settings(recipe="paper")
    assert (s.steps, s.batch_size, s.lr, s.margin, s.max_length) == (422, 32, 2e-4, 0.9, 128)


def stage_for(model, **settings):
    triplets = list(zip(*map(model.tokenizer.encode, read_triplets(SAMPLES / TRIPLETS)), strict=True))
    stage = PaperStage(model, triplets, polarize.Settings(recipe="paper", batch_size=5, **settings), 1)
    examples = stage.examples(0)
    return examples, stage.objective(stage.collate(examples, examples))


@pytest.mark.parametrize("mle", ["masked", "pooled", "next-token"])
@pytest.mark.parametrize(("side", "role"), [("positive", 1), ("negative", 2)])
def test_the_packed_step_equals_one_sentence_at_a_time(bert, mle, side, role):
    (theirs, _), model = oracle(bert), load(bert, device="cpu")
    examples, terms = stage_for(model, mle=mle, mle_on=side)
    states = [[theirs.bert(torch.tensor(x.ids[None]).long())[0][0] for x in example.triplet] for example in examples]
    losses = []
    for example, own in zip(examples, states, strict=True):
        ids, (_, places, answers) = torch.tensor(example.triplet[role].ids).long(), example.predicted
        log_p = theirs.cls(own[role].mean(0, keepdim=True) if mle == "pooled" else own[role]).log_softmax(-1)
        if mle == "masked":
            assert (ids == model.tokenizer.mask_id).nonzero()[:, 0].tolist() == places.tolist() != []
            losses.append(-log_p[places, answers])
        else:
            losses.append(-log_p[0, ids[1:-1]] if mle == "pooled" else -log_p[range(len(ids) - 1), ids[1:]])
    contrastive = contrastive_loss(*(torch.stack([own[n].mean(0) for own in states]) for n in range(3)))
    torch.testing.assert_close([terms["mle"], terms["contrastive"]], [torch.cat(losses).mean(), contrastive])
    torch.testing.assert_close(terms["loss"], terms["mle"] + terms["contrastive"])
    _, alone = stage_for(model, mle=mle, mle_on=side, contrastive_weight=0)  # which encodes only the scored texts
    torch.testing.assert_close(alone["loss"], terms["mle"])


@pytest.mark.parametrize(("mask_all", "expected"), [(True, [True] * 3), (False, [False, True, False])])
def test_masks_do_not_give_away_the_positive(bert, mask_all, expected):
    examples, _ = stage_for(model := load(bert, device="cpu"), mask_all=mask_all)
    assert [[model.tokenizer.mask_id in x.ids for x in example.triplet] for example in examples] == [expected] * 5


def test_swapping_roles_equals_swapping_the_files_columns(bert, tmp_path):
    rows = list(zip(*read_triplets(SAMPLES / TRIPLETS), strict=True))
    swapped = write_rows(tmp_path / "swapped.csv", [("anchor", "anchor_minus", "anchor_plus"), *rows])
    for name, flags in {"flag": ["--swap-roles"], "file": ["--train", swapped], "plain": []}.items():
        run("polarize", bert, tmp_path / name, *SHORT, *flags)
    flag, file, plain = (weights(tmp_path / name) for name in ("flag", "file", "plain"))
    assert distance(flag, file) == 0 < distance(flag, plain)


def test_a_model_with_no_mlm_head_is_told_its_options(tmp_path, capsys):
    bare = make_model(tmp_path / "bare", form="Model")
    assert cli("--task", "polarize", "--model", bare, "--recipe", "paper", "--data-dir", "sample") == 2
    assert "add --mle none" in capsys.readouterr().err and not (tmp_path / "runs").exists()
    metrics = run("polarize", bare, tmp_path / "run", "--steps", 2, "--recipe", "paper", "--mle", "none")
    assert "seat" in metrics["after"] and "stereoset" not in metrics["after"]
