import json

import pytest
import torch
import torch.nn.functional as F
from support import distance, run, weights

from minbert.fast import products
from minbert.fast.products import fastest_products, linear

pytestmark = pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="this torch has no oneDNN")


@pytest.fixture
def inputs(monkeypatch):
    monkeypatch.setattr(products, "_PREFER_ONEDNN", True)
    torch.manual_seed(0)
    with fastest_products():
        yield [(torch.randn(shape) / 10).requires_grad_() for shape in ((37, 256), (300, 256), (300,))]


def derivatives(function, x, weight, bias):
    y = function(x, weight, bias)
    first = torch.autograd.grad(y.sin().sum(), (x, weight, bias), retain_graph=True)
    of_a_sum = torch.autograd.grad(y.sum(), (x, weight), retain_graph=True)  # its g is one value, with strides of 0
    (slope,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
    return y, first, of_a_sum, torch.autograd.grad(slope.square().mean(), weight)


@pytest.mark.parametrize("rows", [slice(None), slice(1), slice(None, None, 2)])
def test_onednn_equals_the_plain_layer(inputs, rows):
    inputs[0] = inputs[0][rows]
    ours = derivatives(linear, *inputs)
    assert "minbert_product" in ours[0].grad_fn.name()
    torch.testing.assert_close(ours, derivatives(F.linear, *inputs))


def test_what_onednn_cannot_do_goes_to_the_plain_layer(inputs):
    x, weight, bias = inputs
    assert linear(x[:0], weight, bias).shape == (0, 300)
    assert linear(*(own.double() for own in inputs)).dtype == torch.float64
    with torch.autocast("cpu", torch.bfloat16):
        assert linear(*inputs).dtype == torch.bfloat16


def test_a_direct_call_keeps_the_plain_layers_rounding(monkeypatch):
    monkeypatch.setattr(products, "_PREFER_ONEDNN", True)
    layer, x = products.Linear(256, 300), torch.randn(5, 256)
    with fastest_products():
        assert "minbert_product" in layer(x).grad_fn.name()
    assert "minbert_product" not in layer(x).grad_fn.name()


def test_a_run_and_its_audit_are_the_same_through_either_library(bert, tmp_path, monkeypatch):
    monkeypatch.setattr(products, "_SMALL", 0)
    found = []
    for name, prefer in ("plain", False), ("onednn", True):
        monkeypatch.setattr(products, "_PREFER_ONEDNN", prefer)
        run("polarize", bert, tmp_path / name, "--steps", 3, "--checkpoint-activations", "--benchmarks", "perplexity")
        found.append(json.loads((tmp_path / name / "metrics.json").read_text())["after"]["perplexity"]["value"])
    assert found[1] == pytest.approx(found[0], rel=1e-5)
    assert distance(weights(tmp_path / "plain"), weights(tmp_path / "onednn")) < 1e-5


def test_it_compiles_without_a_break(inputs):
    compiled = torch.compile(linear, backend="aot_eager", fullgraph=True)
    ours, plain = (torch.autograd.grad(f(*inputs).sin().sum(), inputs) for f in (compiled, F.linear))
    torch.testing.assert_close(ours, plain)
