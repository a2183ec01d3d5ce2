import numpy as np
import pytest
import torch

from minbert import load
from minbert.bench.encoders.drift import Drift


def test_drift_is_0_for_the_same_weights_and_each_figure_sees_its_own_change(bert):
    start, model = load(bert, device="cpu"), load(bert, device="cpu")

    def figures():
        return {name: figure.value for name, figure in Drift(start).score(model)[0].figures.items()}

    assert figures() == pytest.approx({"embeddings": 0, "predictions": 0}, abs=1e-9)
    with torch.no_grad():
        model.mlm_head.bias += torch.randn_like(model.mlm_head.bias)
        assert figures()["embeddings"] < 1e-9 and figures()["predictions"] > 0.3
        model.encoder.blocks[1].mlp.up.weight *= 3
    before, after = (x - x.mean(0) for x in (m.embed(Drift(start).sentences) for m in (start, model)))
    assert figures()["embeddings"] == pytest.approx(
        np.mean(1 - torch.cosine_similarity(before, after).numpy()), rel=1e-3
    )
