"""The benchmark runs, and its contenders get the same texts. Nothing here looks at a time."""

import json
import shutil
from itertools import chain
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest
import torch
from forking import context
from support import SAMPLES, SIZES, make_model

from minbert import Data, load
from minbert.bench.speed import __main__ as speed
from minbert.bench.speed import ours, race, theirs, worker, workloads
from minbert.encoder import Encoder


def play(work, folder, style, turns):
    """So many turns of one contender, in this process."""
    wait = Mock(side_effect=[None] * turns + [SystemExit])
    with pytest.raises(SystemExit):
        worker.play(work, folder, torch.device("cpu"), style, wait)


@pytest.fixture
def folder(bert, tmp_path):
    return shutil.copytree(bert, tmp_path / "model")  # contenders write their files beside the model's


@pytest.mark.parametrize("name", ["polarize", "multitask-8", "predict"])
def test_contenders_read_the_same_tokens(folder, monkeypatch, name):
    work, counts = workloads.make(name, Data(SAMPLES), load(folder).tokenizer), []
    embed, pad = Encoder.embed, theirs._Theirs._pad
    monkeypatch.setattr(Encoder, "embed", lambda self, batch: counts.append(len(batch.ids)) or embed(self, batch))
    monkeypatch.setattr(
        theirs._Theirs, "_pad", lambda self, rows: counts.extend(len(x.ids) for x in rows) or pad(self, rows)
    )
    totals = []
    for style in "minbert, eager", "tuned":
        play(work, folder, style, work.turns)
        totals.append(sum(counts) - sum(totals))
    positives = load(folder).tokenizer.encode(work.parts[0].rows.texts[1]) if name == "polarize" else []
    assert totals[0] == totals[1] - sum(len(x.ids) for x in positives) > 0  # they pad the positives' labels as well


def test_each_round_of_fine_tuning_has_the_same_rows_in_other_batches(folder, monkeypatch):
    work, batches, embed = workloads.make("multitask-8", Data(SAMPLES), load(folder).tokenizer), [], Encoder.embed
    monkeypatch.setattr(Encoder, "embed", lambda self, batch: batches.append(batch.ids.tolist()) or embed(self, batch))
    play(work, folder, "minbert, eager", 2 * work.turns)
    first, second = batches[: work.turns], batches[work.turns :]
    assert sorted(chain(*first)) == sorted(chain(*second)) and not any(batch in first for batch in second)


@pytest.mark.parametrize(("style", "passes"), [("", 2), (", published form", 4), (", plain step", 1)])
def test_smarts_mean_passes_in_a_step(folder, style, passes):
    """A regularised step has four: the teacher's, the clean one, the ascent, and the perturbed one."""
    work, calls = workloads.make("smart", Data(SAMPLES), load(folder).tokenizer), []
    with torch.nn.modules.module.register_module_forward_hook(lambda module, *_: calls.append(type(module).__name__)):
        play(work, folder, f"minbert{style}, eager", work.turns)
    assert calls.count("Block") == passes * work.turns * SIZES["num_hidden_layers"]


@pytest.mark.parametrize("family", ["mpnet", "deberta-v2", "modernbert"])
def test_the_peer_trains_the_later_families(family, tmp_path):
    folder = make_model(tmp_path / family, family)
    with patch.object(torch.optim.AdamW, "step", autospec=True) as step:
        play(workloads.make("multitask-8", Data(SAMPLES), load(folder).tokenizer), folder, "tuned", 2)
    assert step.call_count == 2


def test_the_program_reports_every_contender(bert, tmp_path, monkeypatch):
    monkeypatch.setattr(race, "multiprocessing", SimpleNamespace(get_context=context))  # starts sooner
    flags = "--workloads", "polarize", "--rounds", "1", "--json", "speed.json", "--no-compile", "--precisions", "fp32"
    assert speed.main(["--model", str(bert), "--data-dir", "sample", *flags]) == 0
    report = json.loads((tmp_path / "speed.json").read_text())
    found = report["polarize"]["fp32"]["tuned"]
    assert list(found["contenders"]) == ["minbert, eager", "tuned"] and report["sample_data"] is True
    assert sum(found["profile"].values()) == pytest.approx(1) and min(found["profile"].values()) > 0
    assert found["share_of_matmul"] * found["matmul_gflops"] == pytest.approx(found["gflops"]) and found["gflops"] > 0
    mine, other = found["contenders"].values()
    assert other["ratio"] == pytest.approx(other["median"] / mine["median"], rel=1e-9) and other["ratio"] != 1


@pytest.mark.parametrize("compiled", [True, False])
def test_an_ablation_differs_from_its_baseline_in_one_thing(compiled):
    races = speed._races("ablations", "fp32", speed.Settings(compile=compiled), torch.device("cpu"), [])
    eager = {x for styles in races.values() for x in styles if x.endswith("eager")}
    others = {x for styles in races.values() for x in styles} - eager
    assert (len(eager), len(others)) == ((1, len(ours.ABLATIONS)) if compiled else (len(ours.ABLATIONS) - 1, 0))


@pytest.mark.parametrize(("device", "first"), [("cpu", "minbert"), ("cuda", "minbert, eager")])
def test_the_peers_are_compared_with_the_default_of_a_long_run(device, first):
    styles = speed._races("multitask-32", "bf16", speed.Settings(), torch.device(device), [])["tuned"]
    assert styles[0] == first and set(styles) == {"minbert", "minbert, eager", "tuned", "tuned, compiled"}


def test_an_eager_ablation_undoes_its_fast_path(bert, monkeypatch):
    monkeypatch.setitem(ours.ABLATIONS, "minbert, default malloc", undone := Mock())
    work = workloads.make("ablations", Data(SAMPLES), load(bert).tokenizer)
    ours.contender(work, bert, torch.device("cpu"), "minbert, default malloc, eager")
    undone.start.assert_called_once()


@pytest.mark.onnx
def test_onnx_runtimes_graph_computes_what_we_do(bert, tmp_path):
    """It refuses to be timed otherwise."""
    from minbert.bench.speed import runtime

    work, folder = workloads.make("predict", Data(SAMPLES), load(bert).tokenizer), tmp_path / "model"
    load(bert).save(folder)
    answers = []
    for precision in "fp32", "int8":
        torch.manual_seed(0)
        answers.append(torch.tensor(runtime.contender(work._replace(precision=precision), folder, None, "ONNX")(0)))
    assert answers[0].shape == (6, 32, 5) and 0 < (answers[0] - answers[1]).abs().max() < 0.03
