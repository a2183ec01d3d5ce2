"""Each against its plain twin."""

import os
import subprocess
import sys
from contextlib import nullcontext
from unittest.mock import patch

import pytest
import torch
from support import HARD_TEXTS, ROOT, TEXTS, cli, make_model, read_rows, run, write_rows
from torch.multiprocessing.reductions import StorageWeakRef

from minbert import Config, encoder, load, load_classifier, pack
from minbert.fast.dropout import dropout
from minbert.fast.int8 import Int8Linear, to_int8
from minbert.fast.memory import cast_once, without_gelus
from minbert.tasks import multitask, polarize
from minbert.tasks.cli import TrainSettings
from minbert.tasks.training import speed


def test_masks_are_unrelated_within_a_large_tensor_and_between_calls():
    masks = torch.cat([dropout(torch.ones(3, 2**20), 0.3) for _ in range(2)]).eq(0).float()
    assert masks.mean(1).tolist() == pytest.approx([0.3] * 6, abs=0.003)
    assert (masks.corrcoef() - torch.eye(6)).abs().max() < 0.005


@pytest.mark.parametrize("instructions", ["ALL", "AVX2"])
def test_int8_takes_no_slow_kernel_and_does_not_overflow(instructions):
    code = """
import torch
from minbert.fast.int8 import Int8Linear
layer = torch.nn.Linear(64, 64)
torch.nn.init.ones_(layer.weight)
torch.testing.assert_close(Int8Linear(layer, False)(torch.ones(9, 64)), layer(torch.ones(9, 64)))"""
    settings = {"ONEDNN_MAX_CPU_ISA": instructions, "ONEDNN_VERBOSE": "1"}
    said = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=os.environ | settings, text=True)
    assert ",matmul," in said and ",matmul,ref" not in said


def test_int8_on_a_worked_case():
    layer = torch.nn.Linear(2, 1)
    layer.load_state_dict({"weight": torch.tensor([[2.54, -1.004]]), "bias": torch.tensor([5.0])})  # 127 and −50
    with patch("minbert.fast.int8._top_weight", lambda: 127):
        layer = Int8Linear(layer, False)
    found = layer(torch.tensor([[12.7, 1.04], [0, 0], [-0.0104, -1.27]]))
    assert found.flatten().tolist() == pytest.approx([2.54 * 12.7 - 1 + 5, 5, -0.0254 + 1.27 + 5], abs=1e-4)


def test_predict_in_int8_says_how_far_it_agrees(tmp_path, capsys):
    source = make_model(tmp_path / "model", form="ForSequenceClassification", num_labels=3)
    file = write_rows(tmp_path / "in.csv", [["text"], *([x] for x in TEXTS + HARD_TEXTS)])
    for precision in "fp32", "int8":
        flags = "--model", source, "--input", file, "--precision", precision
        assert cli("--task", "predict", *flags, "--out", f"{precision}.csv") == 0
    exact, rough = (
        torch.tensor([list(map(float, [*x.values()][2:])) for x in read_rows(tmp_path / f"{name}.csv")])
        for name in ("fp32", "int8")
    )
    same = (exact.argmax(1) == rough.argmax(1)).float().mean()
    assert 0 < (exact - rough).abs().max() < 0.05 and f"same label as fp32 for {same:.1%}" in capsys.readouterr().err
    assert cli("--task", "predict", *flags, "--embed", "--out", "e.npy") == 0
    assert "mean cosine of 0.99" in capsys.readouterr().err


@pytest.mark.slow
def test_int8_keeps_99_percent_of_the_labels_of_sst2_dev(hub, real_data):
    """SST-2 is SST without its neutral sentences."""
    rows = (x.split("\t") for x in (real_data / "multitask/ids-sst-dev.csv").read_text("utf-8").splitlines()[1:])
    texts = [row[-2] for row in rows if row[-1] != "2"]
    classifier = load_classifier(hub("distilbert/distilbert-base-uncased-finetuned-sst-2-english"), device="cpu")
    exact = classifier.logits(texts).argmax(1)
    to_int8(classifier.model)
    assert len(texts) == 872 and (classifier.logits(texts).argmax(1) == exact).float().mean() >= 0.99


@pytest.mark.parametrize("hardware", [False, True])
def test_bf16_is_chosen_only_where_the_cpu_has_it(monkeypatch, hardware):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": hardware})
    found = [speed.in_bf16(TrainSettings(precision=x), Config(), torch.device("cpu")) for x in ("auto", "fp32", "bf16")]
    assert found == [hardware and torch.backends.mkldnn.is_available(), False, True]
    for settings in polarize.Settings(recipe="paper"), multitask.Settings(recipe="baseline"):
        assert not speed.in_bf16(settings, Config(), torch.device("cpu"))


def test_only_a_long_run_is_compiled_unasked():
    with torch.device("meta"):
        base = encoder.Encoder(Config())
    assert [speed.repays_compiling(n, base) for n in (10_000, 250_000)] == [False, True]
    base.blocks[:6].requires_grad_(False)
    assert not speed.repays_compiling(250_000, base)


def test_the_rule_for_compiling_gets_the_tokens_of_the_stage(bert, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(speed, "repays_compiling", lambda tokens, _: asked.append(tokens) or False)
    run("polarize", bert, tmp_path / "run", "--steps", 2, "--no-eval")
    assert asked[0] > 2 * 40 * 5  # its two examples hold over 40 sentences each


def test_recomputed_gelus_give_the_same_gradients_and_are_not_kept(bert):
    model, results, kept = load(bert, device="cpu"), [], []
    batch, mlp, outputs = pack(model.tokenizer.encode(TEXTS)), model.encoder.blocks[0].mlp, []
    mlp.down.register_forward_pre_hook(lambda _, x: outputs.append(StorageWeakRef(x[0].untyped_storage())))
    for context in nullcontext(), without_gelus():
        with context:
            loss = model.encoder(batch).sin().sum()
        kept.append(not outputs[-1].expired())
        results.append(torch.autograd.grad(loss, list(model.encoder.parameters())))
    assert kept == [True, False]
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_shared_casts_give_the_same_gradients_and_respect_freezing(bert):
    model, results = load(bert, device="cpu"), []
    batch, weight = pack(model.tokenizer.encode(TEXTS)), model.encoder.blocks[0].mlp.up.weight
    for context in nullcontext(), cast_once(model.encoder):
        with context, torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
            loss = model.encoder(batch).sin().sum()
            weight.requires_grad_(False)
            loss = loss + model.encoder(batch).sum()
            weight.requires_grad_(True)
        results.append(torch.autograd.grad(loss, weight))
    torch.testing.assert_close(*results, atol=0, rtol=0)
    assert model.encoder.blocks[0].mlp.up.cast is None


def test_loading_and_scoring_do_not_import_the_compiler(bert):
    code = f"import minbert, sys; minbert.load({str(bert)!r}).embed(['a']); sys.exit('torch._dynamo' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_no_attention_of_a_run_may_go_to_cudnn_and_the_users_choice_returns(bert, tmp_path, monkeypatch):
    """A block that is recomputed in the backward pass has to take the same kernel as before."""
    allowed, attention = set(), encoder.attention
    enabled = torch.backends.cuda.cudnn_sdp_enabled
    monkeypatch.setattr(encoder, "attention", lambda *given: allowed.add(enabled()) or attention(*given))
    run("multitask", bert, tmp_path / "run", "--steps", 2, "--checkpoint-activations")
    assert allowed == {False} and enabled()
