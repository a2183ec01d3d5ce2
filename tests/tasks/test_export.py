import shutil
import sys

import pytest
import torch
import transformers
from support import (
    HARD_TEXTS,
    ROOT,
    TEXTS,
    cli,
    edit_json,
    make_model,
    make_sentence_model,
    their_embeddings,
    their_logits,
)

from minbert import load_classifier
from minbert.checkpoint.onnx import Padded
from minbert.fast.int8 import to_int8
from minbert.tasks import export

pytestmark = pytest.mark.onnx


def serve(folder, *texts):
    import onnxruntime

    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        *texts, padding=True, truncation=True, return_tensors="np"
    )
    return list(map(torch.from_numpy, onnxruntime.InferenceSession(folder / "model.onnx").run(None, dict(inputs))))


def exported(model, *flags):
    return cli("--task", "export", "--format", "onnx", "--model", model, "--out", "out", *flags)


@pytest.fixture
def untraced(monkeypatch):
    """For the tests of the folder, which need no graph."""
    monkeypatch.setattr(export, "write_onnx", lambda *own: own[-1].write_text("graph"))
    monkeypatch.setattr(export, "largest_error", lambda *_: 0.0)


def test_a_head_of_several_is_served_with_its_card(multitask_run, tmp_path):
    assert exported(multitask_run) == 2 and exported(multitask_run, "--head", "paraphrase") == 0
    (logits,) = serve(tmp_path / "out", TEXTS + HARD_TEXTS, HARD_TEXTS + TEXTS)
    ours = load_classifier(multitask_run).logits(TEXTS + HARD_TEXTS, HARD_TEXTS + TEXTS, task="paraphrase")
    torch.testing.assert_close(logits.softmax(1)[:, 1], ours[:, 0].sigmoid(), atol=1e-4, rtol=0)
    card = (tmp_path / "out/README.md").read_text()
    assert "exported to ONNX" in card and "fairness" in card
    written = b"".join(path.read_bytes() for path in (tmp_path / "out").iterdir())
    assert not [path for path in (ROOT, sys.prefix, tmp_path.parent, "encoder.py") if str(path).encode() in written]


def test_a_sentence_model_is_served_whole(roberta, tmp_path):
    source = make_sentence_model(roberta, tmp_path / "source", ("cls", "max", "mean"))
    assert exported(source) == 0
    _, found = serve(tmp_path / "out", HARD_TEXTS)
    torch.testing.assert_close(found, their_embeddings(source, HARD_TEXTS), atol=1e-4, rtol=0)


def test_the_vocabularys_logits_are_served(tmp_path):
    source = make_model(tmp_path / "source", "distilbert")
    assert exported(source, "--output", "logits") == 0
    expected = their_logits(source, TEXTS[:1], kind="AutoModelForMaskedLM")
    torch.testing.assert_close(serve(tmp_path / "out", TEXTS[:1])[0], expected, atol=1e-4, rtol=0)


def test_a_graph_that_differs_is_not_written(bert, tmp_path, monkeypatch, capsys):
    forward = Padded.forward  # one that overlooks the padding
    blind = lambda self, inputs: forward(self, inputs | {"attention_mask": inputs["attention_mask"] * 0 + 1})  # noqa: E731
    monkeypatch.setattr(Padded, "forward", blind)
    assert exported(bert) == 3 and "nothing was written" in capsys.readouterr().err
    assert not list(tmp_path.glob("out*"))


def test_only_an_export_is_replaced(bert, tmp_path, untraced, capsys):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/README.md").write_text("Mine")
    assert exported(bert, "--overwrite") == 2 and "no export wrote out/README.md" in capsys.readouterr().err
    (tmp_path / "out/README.md").rename(tmp_path / "out/notes.md")
    assert [exported(bert), exported(bert), exported(bert, "--overwrite")] == [0, 2, 0]
    assert (tmp_path / "out/notes.md").read_text() == "Mine"
    assert exported(bert, "--out", bert, "--overwrite") == 2 and "holds a model" in capsys.readouterr().err


def test_an_int8_graph_gives_our_int8_answers(multitask_run, tmp_path, capsys):
    assert exported(multitask_run, "--head", "sst", "--precision", "int8") == 0
    (logits,), classifier = serve(tmp_path / "out", TEXTS), load_classifier(multitask_run)
    exact = classifier.logits(TEXTS, task="sst")
    to_int8(classifier.model)
    assert (logits - classifier.logits(TEXTS, task="sst")).abs().mean() < (logits - exact).abs().mean() / 5
    assert "same label as fp32" in capsys.readouterr().err


def test_a_model_that_excludes_its_prompt_from_pooling_is_refused(embedder, tmp_path, capsys):
    source = shutil.copytree(embedder, tmp_path / "source")
    edit_json(source / "1_Pooling/config.json", include_prompt=False)
    assert exported(source) == 2 and "include_prompt" in capsys.readouterr().err
