import pytest
import torch

from minbert import Data, load
from minbert.bench import Facts, Similarity, audit
from minbert.bench.scoring import audit_both
from minbert.fast import shared


@pytest.mark.parametrize(
    ("changed", "room", "passes"),
    [("blocks.1.mlp.up", 2**27, 1), ("blocks.1.mlp.up", 0, 2), ("blocks.0.mlp.up", 2**27, 2), ("words", 2**27, 2)],
)
def test_equal_lower_layers_run_once_and_change_no_figure(tiny, monkeypatch, changed, room, passes):
    before, after = load(tiny, device="cpu"), load(tiny, device="cpu")
    with torch.no_grad():
        after.encoder.get_submodule(changed).weight.mul_(1.5)
    monkeypatch.setattr(shared, "_MAX_VALUES", room)
    benchmarks, calls = [Facts(), Similarity(Data("sample"))], []
    expected = [audit(model, benchmarks).metrics() for model in (before, after)]
    for model in before, after:
        for number, block in enumerate(model.encoder.blocks):
            block.register_forward_hook(lambda *_, number=number: calls.append(number))
    assert [x.metrics() for x in audit_both(before, after, benchmarks)] == expected
    assert 2 * calls.count(0) == passes * calls.count(1) and "forward" not in vars(before.encoder)
