import copy
import shutil

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters

from minbert.fast.compile import compile_update
from minbert.optim import AdamW, Teacher, adamw, decay_groups, lr_factor, teacher_beta


@pytest.mark.parametrize("clip", [None, 0.05])
@pytest.mark.parametrize("form", ["whole", "in slices", "as on a GPU"])
def test_adamw_tracks_torch_over_100_steps(monkeypatch, clip, form):
    if form == "in slices":
        monkeypatch.setattr(adamw, "_SLICE", 50)
    if form == "as on a GPU":
        monkeypatch.setattr(nn.Parameter, "is_cpu", False, raising=False)
        monkeypatch.setattr(AdamW, "_update_one_by_one", None)
    ours = nn.Sequential(nn.Linear(8, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 4), nn.Linear(4, 4)).double()
    theirs, settings = copy.deepcopy(ours), {"lr": 0.01, "betas": (0.8, 0.99), "eps": 1e-6, "weight_decay": 0.1}
    optimizers = (
        AdamW(decay_groups(ours), max_grad_norm=clip, **settings),
        torch.optim.AdamW(decay_groups(theirs), **settings),
    )
    for step in range(100):
        x = torch.randn(16, 8).double()
        for model, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            (model[: 4 + step % 2](x) - x[:, :4]).square().mean().backward()  # the last layer sits out every other step
            if clip and model is theirs:
                nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimizer.step()
    torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()), atol=1e-10, rtol=0)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_the_compiled_update_equals_the_eager_one_with_one_graph():
    torch.compiler.reset()
    eager = nn.Sequential(nn.Linear(200, 200), nn.Linear(200, 300))
    compiled, graphs = copy.deepcopy(eager), counters["stats"]["unique_graphs"]
    optimizers = [AdamW(model.parameters(), weight_decay=0.1, max_grad_norm=0.05) for model in (eager, compiled)]
    compile_update(optimizers[1])
    for step in range(10):
        x = torch.randn(4, 200)
        for model, optimizer in zip((eager, compiled), optimizers, strict=True):
            optimizer.zero_grad()
            optimizer.param_groups[0]["lr"] = 1e-3 * (1 - step / 10)
            model(x).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(list(eager.parameters()), list(compiled.parameters()), atol=2e-5, rtol=0)
    assert counters["stats"]["unique_graphs"] - graphs == 1


def test_the_moments_of_an_idle_weight_never_turn_subnormal():
    weight = torch.ones(1, requires_grad=True)
    optimizer = AdamW([weight])
    for step in range(1000):
        weight.grad = torch.tensor([1e-3 if step == 0 else 0.0])
        optimizer.step()
        assert optimizer.state[weight]["m"] > torch.finfo().tiny


def test_biases_and_norms_do_not_decay():
    model = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2))
    for parameter in model.parameters():
        parameter.data.fill_(1)
        parameter.grad = torch.zeros_like(parameter)
    AdamW(decay_groups(model), lr=0.5, weight_decay=0.5).step()
    assert [parameter.mean().item() for parameter in model.parameters()] == [0.75, 1, 1, 1]


def test_schedules():
    assert [lr_factor(step, 6, 1 / 3) for step in range(6)] == [0.5, 1, 1, 0.75, 0.5, 0.25]
    assert [lr_factor(step, 4, 0.5, "constant") for step in range(4)] == [0.5, 1, 1, 1]
    assert [lr_factor(step, 3, 0, "cosine") for step in range(3)] == pytest.approx([1, 0.75, 0.25])


@pytest.mark.parametrize(("beta", "every", "expected"), [(0.75, 1, [1, 2.75, 5.0625]), (0, 2, [0, 8, 8])])
def test_the_teacher_follows_as_computed_by_hand(beta, every, expected):
    student = nn.Linear(1, 1, bias=False)
    student.weight.data.fill_(0)
    teacher, seen = Teacher(student, beta, every), []
    for value in 4, 8, 12:
        student.weight.data.fill_(value)
        teacher.update()
        seen.append(teacher(torch.ones(1)).item())
    assert seen == expected


def test_beta_is_smarts_in_a_long_run_and_smaller_in_a_short_one():
    assert [teacher_beta(step, 20_000) for step in (0, 2000)] == [0.99, 0.999]
    assert teacher_beta(100, 300) == pytest.approx(1 - 1 / 30)
