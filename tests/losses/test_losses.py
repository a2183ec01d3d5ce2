"""Each loss on a worked value, against its gradient as derived in docs/reading-guide.md, and under gradcheck."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import tensor
from torch.autograd import grad, gradcheck
from torch.testing import assert_close

from minbert.losses import (
    agreement_loss,
    bregman_loss,
    contrastive_loss,
    even_loss,
    fairness_loss,
    hold_loss,
    keep_loss,
    masked_lm_loss,
    symmetric_kl,
)

B = 6


def leaves(count, width=5):
    return [torch.randn(B, width, dtype=torch.float64, requires_grad=True) for _ in range(count)]


def kl(p, q):
    return (p * (p / q).log()).sum(1, keepdim=True)


def kl_gradient(p, q):
    """Of KL(P‖Q), with respect to P's logits."""
    return p * ((p / q).log() - kl(p, q))


def test_contrastive_value():
    anchor, positive, negative = tensor([[1.0, 0], [2, 0]]), tensor([[3.0, 4], [1, 0]]), tensor([[0.0, 2], [-1, 0]])
    assert contrastive_loss(anchor, positive, negative).item() == pytest.approx(((0.9 - 0.6 + 0) + 0) / 2)


def test_contrastive_gradient():
    def cosine_gradient(u, v):
        length = u.norm(dim=1, keepdim=True)
        return (F.normalize(v) - F.cosine_similarity(u, v)[:, None] * u / length) / length

    a, p, n = inputs = leaves(3)
    active = (0.2 - F.cosine_similarity(a, p) + F.cosine_similarity(a, n) > 0)[:, None].double()
    assert 0 < active.sum() < B
    expected = cosine_gradient(a, n) - cosine_gradient(a, p), -cosine_gradient(p, a), cosine_gradient(n, a)
    assert_close(grad(contrastive_loss(a, p, n, 0.2), inputs), [active * x / B for x in expected])
    assert gradcheck(contrastive_loss, (*inputs, 0.2))


def test_masked_lm_value():
    logits = tensor([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]).log()
    assert masked_lm_loss(logits, tensor([1, 2])).item() == pytest.approx(-math.log(0.25 * 0.8) / 2)
    assert masked_lm_loss(logits, tensor([0, 1]), rows=tensor([0, 0])).item() == pytest.approx(math.log(8) / 2)


def test_masked_lm_gradient():
    (z,), targets = leaves(1), torch.randint(5, (B,))
    assert_close(grad(masked_lm_loss(z, targets), z)[0], (z.softmax(1) - F.one_hot(targets, 5)) / B)
    assert gradcheck(masked_lm_loss, (z, targets)) and gradcheck(masked_lm_loss, (z, targets, targets))


def test_agreement_value_and_gradient():
    halves, quarters = tensor([[0.5, 0.5]]).log(), tensor([[0.25, 0.75]]).log()
    assert agreement_loss(halves, quarters).item() == pytest.approx(math.log(3) / 16)
    a, b = leaves(2)
    p, q = a.softmax(1), b.softmax(1)

    def expected(p, q):
        log_ratio = (p / q).log()
        return (p * (log_ratio - (p * log_ratio).sum(1, keepdim=True)) + p - q) / 4 / B

    assert_close(grad(agreement_loss(a, b), (a, b)), [expected(p, q), expected(q, p)])
    assert gradcheck(agreement_loss, (a, b))


def test_symmetric_kl_values():
    expected = 0.25 * math.log(3)  # for P = (1/2, 1/2) and Q = (1/4, 3/4)
    assert symmetric_kl(tensor([[0.0, 0]]), tensor([[0, math.log(3)]])).item() == pytest.approx(expected)
    assert symmetric_kl(tensor([[0.0]]), tensor([[math.log(3)]])).item() == pytest.approx(expected)
    assert symmetric_kl(tensor([[1.0], [0]]), tensor([[4.0], [1]]), regression=True).item() == 5


def test_categorical_gradient():
    a, b = leaves(2)
    p, q = a.softmax(1), b.softmax(1)
    assert_close(symmetric_kl(a, b), (kl(p, q) + kl(q, p)).mean())
    assert_close(grad(symmetric_kl(a, b), (a, b)), [(kl_gradient(p, q) + p - q) / B, (kl_gradient(q, p) + q - p) / B])
    assert gradcheck(symmetric_kl, (a, b))


def test_bernoulli_and_squared_gradients():
    a, b = leaves(2, width=1)
    p, q = a.sigmoid(), b.sigmoid()
    assert_close(grad(symmetric_kl(a, b), a)[0], (p * (1 - p) * (a - b) + p - q) / B)
    assert_close(grad(symmetric_kl(a, b, regression=True), a)[0], 2 * (a - b) / B)
    assert gradcheck(symmetric_kl, (a, b)) and gradcheck(lambda *x: symmetric_kl(*x, regression=True), (a, b))


def test_symmetric_kl_is_float32_and_not_negative_near_zero():
    logits = 3 * torch.randn(200, 1, 5)
    assert all(symmetric_kl(z, z + 1e-6 * torch.randn(5)) >= 0 for z in logits)
    assert symmetric_kl(logits[0].bfloat16(), logits[1].bfloat16()).dtype == torch.float32


def test_bregman_moves_the_student_alone():
    student, teacher = leaves(2)
    p, q = student.softmax(1), teacher.softmax(1)
    bregman_loss(student, teacher).backward()
    assert teacher.grad is None
    assert_close(student.grad, (kl_gradient(p, q) + p - q) / B)
    assert gradcheck(bregman_loss, (student, teacher.detach()))
    assert bregman_loss(tensor([[3.0]]), tensor([[1.0]]), regression=True).item() == 4


def test_equation_4_value():
    even, skewed = tensor([[0.0, 0]]), tensor([[0, math.log(3)]])
    expected = 0.25 * math.log(3) + 2 * 0.5 * math.log(4 / 3) + 3 * (0.25 * math.log(0.5) + 0.75 * math.log(1.5))
    for a, b in (even, skewed), (even[:, 1:], skewed[:, 1:]):  # two logits, and one
        assert fairness_loss(a, b, (b, a), alpha=2, beta=3).item() == pytest.approx(expected)


def test_equation_4_gradient():
    a, b, *initial = leaves(4)
    p, q, p0, q0 = (x.softmax(1) for x in (a, b, *initial))

    def loss(a, b):
        return fairness_loss(a, b, initial, alpha=0.7, beta=1.9)

    first = kl_gradient(p, q) + p - q + 0.7 * kl_gradient(p, p0)
    second = kl_gradient(q, p) + q - p + 1.9 * kl_gradient(q, q0)
    assert_close(grad(loss(a, b), (a, b)), [first / B, second / B])
    assert gradcheck(loss, (a, b))


def test_an_empty_batch_costs_nothing():
    none = torch.zeros(0, 5, requires_grad=True)
    losses = contrastive_loss(none, none, none), agreement_loss(none, none), fairness_loss(none, none, (none, none))
    assert [x.item() for x in (*losses, masked_lm_loss(none, torch.zeros(0).long()))] == [0] * 4


def test_keep_gradient():
    logits, q = torch.randn(5, 7).double().requires_grad_(), torch.randn(5, 7).double().softmax(-1)
    assert_close(keep_loss(logits, q), F.kl_div(logits.log_softmax(-1), q, reduction="batchmean"))
    assert_close(grad(keep_loss(logits, q), logits)[0], (logits.softmax(-1) - q) / 5)
    assert abs(keep_loss(logits, logits.softmax(-1))) < 1e-12 and keep_loss(logits[:0], q[:0]) == 0


def test_even_value_and_gradient():
    logits, q = tensor([[-9.0, -9, 5, 0]], requires_grad=True), tensor([[3e-6, 1e-6, 0, 0]])
    assert even_loss(logits, q).item() == pytest.approx(0.75 * math.log(1.5) + 0.25 * math.log(0.5))
    assert_close(grad(even_loss(logits, q), logits)[0], tensor([[-0.25, 0.25, 0, 0]]))  # though both words are rare
    assert torch.autograd.gradcheck(lambda x: even_loss(x, q.double()), logits.detach().double().requires_grad_())
    assert even_loss(logits[:0], q[:0]) == 0


def test_hold_value_and_gradient():
    centres, pooled = tensor([[0.0, 0], [2, 4]]), tensor([[1.0, 0], [2, 1]], requires_grad=True)
    assert hold_loss(pooled, centres).item() == pytest.approx((1 + 9) / 2 / (2 + 8))
    assert_close(grad(hold_loss(pooled, centres, 4.0), pooled)[0], 2 * (pooled - centres) / 2 / 4)
    assert_close(hold_loss(3 * pooled, 3 * centres), hold_loss(pooled, centres))
