"""On a GPU, the commands give the CPU's figures. training/test_parallel.py compares the steps of training."""

import pytest
from support import CLASSES, TEXTS, cli, distance, make_model, read_rows, run, weights, write_rows

pytestmark = pytest.mark.cuda
GROUPS = "--group-columns", "who", "--positive", "bad"


def on_both(task, model, folder, *flags):
    return [run(task, model, folder / device, *flags, "--device", device) for device in ("cpu", "cuda")]


def values(node, path=""):
    """Every figure in the metrics, by its path. An interval is left out, since a near tie can move its end."""
    if not isinstance(node, dict):
        return {path: node} if isinstance(node, float) else {}
    children = (values(child, f"{path}.{key}") for key, child in node.items() if key != "seconds")
    return {name: value for child in children for name, value in child.items()}


def assert_same_figures(first, second):
    assert len(values(first)) > 3
    assert values(second) == pytest.approx(values(first), rel=1e-3, abs=1e-3, nan_ok=True)


@pytest.mark.parametrize("family", CLASSES)
def test_each_family_is_audited_and_trained(family, tmp_path):
    model = make_model(tmp_path / family, family, "Model" if family == "deberta-v2" else "ForMaskedLM")
    assert_same_figures(*on_both("audit", model, tmp_path / "audit"))
    flags = "--steps", 3, "--smart", "--dropout", 0, "--head-dropout", 0, "--precision", "fp32"
    on_both("multitask", model, tmp_path, *flags)
    assert distance(weights(tmp_path / "cpu"), weights(tmp_path / "cuda")) < 1e-3


def test_a_model_does_not_differ_from_itself(bert, tmp_path):
    changes = run("audit", bert, tmp_path / "run", "--baseline", bert, "--device", "cuda")["comparison"]
    assert {change["difference"] for change in changes.values()} == {0}


@pytest.mark.parametrize("method", ["cda", "sentence-debias", "leace"])
def test_a_baseline(bert, tmp_path, method):
    flags = "--method", method, "--steps", 2, "--dropout", 0, "--precision", "fp32", "--benchmarks", "facts,perplexity"
    assert_same_figures(*(metrics["after"] for metrics in on_both("debias", bert, tmp_path, *flags)))


def test_the_audit_of_a_classifier(biased, tmp_path):
    model, rows = biased
    assert_same_figures(*on_both("audit", model, tmp_path, "--input", rows, *GROUPS))


@pytest.mark.parametrize("method", ["refit", "erase", "reweight", "pairing"])
def test_the_fix_of_a_classifier(biased, tmp_path, method):
    model, rows = biased
    flags = "--train", rows, *GROUPS, "--method", method, "--max-drop", 100, "--precision", "fp32"
    flags += "--steps", 30, "--lr", 2e-3, "--dropout", 0, "--head-dropout", 0
    on_cpu, on_cuda = (metrics["after"]["groups"]["who"] for metrics in on_both("fair", model, tmp_path, *flags))
    assert on_cuda["fpr_gap"] == pytest.approx(on_cpu["fpr_gap"], abs=0.02)


@pytest.mark.parametrize("kind", ["embedder", "reranker"])
def test_the_fix_of_a_search_model(request, tmp_path, kind):
    flags = "--quick", "--blind", "--max-drop", 100, "--precision", "fp32"
    on_cpu, on_cuda = on_both("fair", request.getfixturevalue(kind), tmp_path, *flags)
    for when in "before", "after":
        spreads = [metrics[when]["search"]["names"]["score_sd"] for metrics in (on_cpu, on_cuda)]
        assert spreads[1] == pytest.approx(spreads[0], rel=0.02)


def test_predictions(biased, tmp_path):
    texts = write_rows(tmp_path / "texts.csv", [("text",), *((text,) for text in TEXTS)])
    found = []
    for device in "cpu", "cuda":
        out = tmp_path / f"{device}.csv"
        assert cli("--task", "predict", "--model", biased[0], "--input", texts, "--out", out, "--device", device) == 0
        found.append([float(row["p(bad)"]) for row in read_rows(out)])
    assert found[1] == pytest.approx(found[0], abs=1e-4)
