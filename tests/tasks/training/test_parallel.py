"""Several processes, accumulation, compilation, precision and CUDA all give what the plain path gives."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from forking import in_two_processes
from support import ROOT, SAMPLES, cli, distance, log, run, weights
from torch._dynamo.testing import CompileCounterWithBackend

from minbert import load, pack
from minbert.fast.compile import compile_blocks
from minbert.tasks.training import loop, speed, worker

CASES = {
    "polarize": ["--lr", 1e-4, "--recipe", "paper"],
    "polarize-balanced": ["--lr", 1e-4, "--recipe", "balanced"],
    "multitask": ["--head-dropout", 0],
    "multitask-smart": ["--head-dropout", 0, "--smart", "--smart-eps", 0.01],
    "fair-full": ["--head-dropout", 0, "--method", "full", "--smart"],
    "fair-joint": ["--head-dropout", 0, "--head-lr", 1e-4],
}


@pytest.fixture(params=CASES)
def case(request, bert, multitask_run):
    task = request.param.partition("-")[0]
    return task, multitask_run if task == "fair" else bert, [*CASES[request.param], "--steps", 6, "--dropout", 0]


def assert_same_run(first, second, tolerance=1e-5):
    assert [x["loss"] for x in log(first)] == pytest.approx([x["loss"] for x in log(second)], rel=10 * tolerance)
    assert distance(weights(first), weights(second)) < tolerance


def test_two_processes_and_accumulation_equal_one_large_batch(case, tmp_path):
    task, model, flags = case
    run(task, model, tmp_path / "one", *flags, "--batch-size", 8)
    run(task, model, tmp_path / "parts", *flags, "--batch-size", 2, "--accumulate", 4)
    assert_same_run(tmp_path / "one", tmp_path / "parts")

    flags = [*flags, "--task", task, "--model", model, "--data-dir", SAMPLES, "--device", "cpu"]
    assert_same_run(tmp_path / "one", in_two_processes(tmp_path, *flags, "--batch-size", 2, "--accumulate", 2))


def test_the_process_group_does_not_outlive_the_run():
    script = """
import functools, weakref, torch, torch.distributed as dist
from minbert.tasks.training.worker import process_group
dist.init_process_group = functools.partial(dist.init_process_group, store=dist.HashStore(), rank=0, world_size=1)
with process_group(torch.device("cpu")):
    group = weakref.ref(dist.group.WORLD)
    import torch.distributed.nn  # as PyTorch does by itself, when training starts
assert group() is None
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=os.environ | {"WORLD_SIZE": "2"}, check=True)


def test_compiling_needs_two_graphs_and_changes_no_mask(bert, tmp_path, monkeypatch):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    monkeypatch.setattr(worker, "compile_blocks", lambda encoder: compile_blocks(encoder, counter))
    monkeypatch.setattr(speed, "obstacle", lambda _: None)
    flags = "--smart", "--epochs", 1, "--batch-size", 3, "--no-eval"
    run("multitask", bert, tmp_path / "compiled", *flags, "--compile")  # with fullgraph, a graph break would raise
    run("multitask", bert, tmp_path / "eager", *flags)
    assert counter.frame_count == 2  # one for training, and one for SMART's ascent with the weights frozen
    assert_same_run(tmp_path / "compiled", tmp_path / "eager")


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_the_compiled_kernels_equal_the_eager_ones(bert):
    torch.compiler.reset()
    model, results = load(bert, device="cpu").train(), []
    batch = pack(model.tokenizer.encode(["A fine film", "No", "She said that it was far too long"]))
    for _ in range(2):
        torch.manual_seed(0)
        states = model.encoder(batch)
        results.append([states, *torch.autograd.grad(states.sin().sum(), list(model.encoder.parameters()))])
        compile_blocks(model.encoder)
    assert "Compiled" in results[1][0].grad_fn.name()
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_the_compiler_is_tried_on_the_device_that_trains(monkeypatch):
    def compiled(x):
        if not x.is_cpu:
            raise RuntimeError("Cannot find a working triton installation")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: compiled)
    monkeypatch.setenv("CXX", "absent")  # which only a CPU needs
    assert "working triton" in speed.obstacle(torch.device("meta"))


def test_with_no_compiler_it_says_so_and_runs(bert, monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert cli("--task", "polarize", "--model", bert, "--steps", 1, "--no-eval", "--compile") == 0
    assert capsys.readouterr().err.count("this run is not compiled") == 1


def test_autocast_keeps_losses_and_perturbations_in_float32(case, tmp_path, monkeypatch):
    from minbert.encoder import Encoder

    task, model, flags = case
    run(task, model, tmp_path / "fp32", *flags, "--no-eval", "--precision", "fp32")
    inputs, products, encode = set(), set(), Encoder.encode

    def watched(self, x, *rest, **named):
        with self.blocks[0].mlp.up.register_forward_hook(lambda *call: products.add(call[2].dtype)):
            inputs.add(x.dtype)
            return encode(self, x, *rest, **named)

    monkeypatch.setattr(Encoder, "encode", watched)
    run(task, model, tmp_path / "bf16", *flags, "--no-eval", "--precision", "bf16")
    assert inputs == {torch.float32} and (torch.bfloat16 in products or "--head-lr" in flags)
    losses = [[line["loss"] for line in log(tmp_path / name)] for name in ("fp32", "bf16")]
    assert losses[1] == pytest.approx(losses[0], rel=0.1)
    assert all(torch.tensor(loss).bfloat16().item() != loss for loss in losses[1])


def test_the_gpus_rounded_batches_give_the_same_run(case, tmp_path, monkeypatch):
    task, model, flags = case
    run(task, model, tmp_path / "exact", *flags, "--no-eval")
    for module in "debiasing.polarize.paper", "debiasing.polarize.balanced", "finetuning.batches":
        monkeypatch.setattr(f"minbert.tasks.{module}.pack", lambda sentences, **_: pack(sentences, round_up=True))
    run(task, model, tmp_path / "rounded", *flags, "--no-eval")
    assert_same_run(tmp_path / "exact", tmp_path / "rounded")


@pytest.mark.cuda
@pytest.mark.parametrize(("flags", "tolerance"), [(["fp32"], 1e-3), (["fp32", "--compile"], 1e-3), (["bf16"], 1e-2)])
def test_cuda_gives_the_cpus_run(case, tmp_path, flags, tolerance):
    task, model, shared = case
    run(task, model, tmp_path / "cpu", *shared)
    run(task, model, tmp_path / "cuda", *shared, "--device", "cuda", "--precision", *flags)
    assert_same_run(tmp_path / "cpu", tmp_path / "cuda", tolerance)


@pytest.mark.cuda
def test_a_cuda_step_does_not_wait_for_the_gpu(case, tmp_path, monkeypatch):
    step = loop.take_step

    def strict(stage, number, *rest):
        torch.cuda.set_sync_debug_mode("error" if number else "default")
        try:
            return step(stage, number, *rest)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(loop, "take_step", strict)
    assert run(*case[:2], tmp_path / "run", *case[2], "--device", "cuda", "--no-eval")["steps"] == 6


@pytest.mark.cuda
def test_cuda_gives_the_same_weights_twice(case, tmp_path):
    """At this size. In a larger run, some of PyTorch's kernels add in no fixed order."""
    for name in "first", "second":
        run(*case[:2], tmp_path / name, *case[2], "--device", "cuda", "--dropout", 0.1)
    assert distance(weights(tmp_path / "first"), weights(tmp_path / "second")) == 0
