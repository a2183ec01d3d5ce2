import pytest
import torch
from torch import nn
from torch.testing import assert_close

from minbert.losses import bregman_loss, smart_loss
from minbert.optim import Teacher


def traced(model, x, **settings):
    """The regulariser, and the δ of each pass after the clean one."""
    seen = []
    _, loss = smart_loss(lambda inputs: seen.append(inputs.detach() - x) or model(inputs), x, **settings)
    return loss, seen[1:]


def network():
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Dropout(0.3), nn.Linear(16, 3)).double()


@pytest.mark.parametrize(("norm", "dual"), [("inf", 1), ("l2", 2)])
def test_the_ascent_finds_the_worst_case_of_a_linear_model(norm, dual):
    model, x, eps = nn.Linear(6, 1).double(), torch.randn(4, 6).double(), 0.1
    loss, deltas = traced(model, x, eps=eps, norm=norm, steps=5, regression=True)
    w = model.weight.detach()[0]
    worst = eps * (w.sign() if norm == "inf" else w / w.norm())
    assert_close(deltas[-1] * (deltas[-1] @ w).sign()[:, None], worst.expand(4, 6))  # −δ is as bad as δ
    assert_close(loss, (eps * w.norm(dual)) ** 2)


@pytest.mark.parametrize(("norm", "order"), [("inf", torch.inf), ("l2", 2)])
@pytest.mark.parametrize("eps", [1e-5, 0.5])
def test_delta_stays_in_each_examples_ball(norm, order, eps):
    model, example = network(), torch.tensor([0, 0, 0, 1, 2, 2])

    def predict(x):
        return x.new_zeros(3, 3).index_add(0, example, model(x))

    _, deltas = traced(predict, torch.randn(6, 6).double(), eps=eps, norm=norm, steps=3, example=example)
    sizes = [delta[example == n].flatten().norm(order).item() for delta in deltas for n in range(3)]
    assert len(deltas) == 4 and sizes == pytest.approx([eps] * 12, rel=1e-6)


def test_with_no_perturbation_only_fresh_masks_give_a_loss():
    model, x = network(), torch.randn(4, 6).double()
    assert smart_loss(model, x, eps=0)[1] == 0
    assert smart_loss(model, x, eps=0, shared_dropout=False)[1] > 1e-3


def test_shared_masks_still_change_from_step_to_step():
    model, x = network(), torch.randn(4, 6).double()
    assert not torch.equal(*(smart_loss(model, x, noise=x)[0] for _ in range(2)))


def test_the_ascent_leaves_parameters_alone():
    model = network()
    _, loss = smart_loss(model, torch.randn(4, 6).double(), steps=2, freeze=model.parameters())
    assert all(p.grad is None and p.requires_grad for p in model.parameters())
    loss.backward()
    assert model[0].weight.grad.abs().sum() > 0


def test_the_gradient_holds_delta_fixed():
    model, x = nn.Linear(6, 1).double(), torch.randn(4, 6).double()
    loss, deltas = traced(model, x, eps=0.1, regression=True)
    loss.backward()  # R = mean (w·δ)², so ∂R/∂w = mean 2 (w·δ) δ
    assert_close(model.weight.grad[0], (2 * (deltas[-1] @ model.weight.T) * deltas[-1]).mean(0))
    smooth, noise = network().eval(), torch.randn_like(x)
    assert torch.autograd.gradcheck(
        lambda x: smart_loss(smooth, x, eps=0.1, steps=0, noise=noise)[1], x.requires_grad_()
    )


def test_the_bregman_gradient_appears_once_the_student_moves():
    student, x = network().eval(), torch.randn(4, 6).double()
    teacher = Teacher(student)

    def pull():
        return torch.autograd.grad(bregman_loss(student(x), teacher(x)), student[0].weight)[0].abs().sum()

    assert pull() == 0
    student[0].weight.data += 0.1
    teacher.update()
    assert pull() > 1e-3


def test_an_unknown_norm_is_refused():
    with pytest.raises(ValueError, match="must be 'inf' or 'l2'"):
        smart_loss(lambda x: x, torch.ones(2, 3), norm="l1")
