import functools
import gc
import importlib.util
import os
import sys
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run side by side, a core each
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

import pytest
import torch
import transformers
from support import make_model, posts, run

from minbert import load_search_model
from minbert.bench.report import charts

_DATA = os.environ.get("MINBERT_DATA") and Path(os.environ["MINBERT_DATA"]).resolve()
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests on real models and real data")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="is long, or needs a real model or the real data: add --slow"))
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
        if item.get_closest_marker("onnx") and not importlib.util.find_spec("onnxruntime"):
            item.add_marker(pytest.mark.skip(reason="needs onnxruntime, which has no build for Python 3.15"))


@pytest.fixture(autouse=True, scope="module")
def _fewer_objects_to_collect():
    """The oracles' modules hold millions of objects, and walking them would take a tenth of the tests' time."""
    gc.collect(1)
    gc.freeze()


@pytest.fixture(autouse=True)
def _isolated(request, tmp_path, monkeypatch):
    """No test writes into the checkout or the user's cache, or tries to download a data set."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda _: None)  # no test cuts the power, so none needs to wait for the disk
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("MINBERT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("MINBERT_DATA", raising=False)  # only the tests that ask for the real data get it
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    if not request.node.get_closest_marker("cuda"):  # the oracles are on the CPU, where `auto` would take a GPU
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.backends.mps, "is_available", functools.cache(lambda: False))  # as torch's is
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    if not request.node.get_closest_marker("charts"):  # drawing takes longer than training a tiny model
        monkeypatch.setattr(charts, "_svg", lambda *_, **__: "<svg></svg>")
    torch.manual_seed(0)
    modules = set(sys.modules)
    yield
    for name in set(sys.modules) - modules:  # a test's own benchmarks and methods
        if str(tmp_path) in (vars(sys.modules[name]).get("__file__") or ""):
            del sys.modules[name]


@pytest.fixture(scope="session")
def real_data():
    if not _DATA:
        pytest.skip("needs the public data sets: set MINBERT_DATA to their folder")
    return _DATA


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def roberta(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("roberta"), "roberta")


@pytest.fixture(params=["bert", "roberta"])
def tiny(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def multitask_run(bert, tmp_path_factory):
    out = tmp_path_factory.mktemp("multitask")
    run("multitask", bert, out, "--steps", 30, "--batch-size", 8, "--lr", 2e-3)
    return out


@pytest.fixture(scope="session")
def hub():
    """Loads a real model, or skips if the hub cannot be reached. In CI that is a failure."""
    from minbert import InputError
    from minbert.checkpoint.hub import model_folder

    def fetch(name):
        try:
            return model_folder(name)
        except InputError as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(f"needs the model hub: {error}")

    return fetch


@pytest.fixture(scope="session")
def embedder(bert, tmp_path_factory):
    """A sentence model in the form that sentence-transformers saves."""
    folder = tmp_path_factory.mktemp("embedder")
    load_search_model(bert, query_prompt="ask: ", document_prompt="read: ", max_length=48).save(folder)
    return folder


@pytest.fixture(scope="session")
def reranker(tmp_path_factory):
    identity = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    return make_model(tmp_path_factory.mktemp("reranker"), form="ForSequenceClassification", num_labels=1, **identity)


@pytest.fixture(scope="session")
def biased(bert, tmp_path_factory):
    """A classifier that flags "she" wherever there is no cue, and rows on which that is no help."""
    folder = tmp_path_factory.mktemp("biased")
    flags = "--train", posts(folder / "skewed.csv", 600, 0.35), "--steps", 80, "--lr", 3e-3, "--dropout", 0, "--no-eval"
    run("multitask", bert, folder / "run", *flags)
    return folder / "run", posts(folder / "rows.csv", 1000, 0, seed=1)
