import importlib
import itertools
import os
import shutil
import sys

import pytest
import tokenizers
import torch
from safetensors.torch import load_file, save_file
from support import CLASSES, HARD_TEXTS, TEXTS, edit_json, make_model, oracle, padded

from minbert import InputError, load, pack
from minbert.io import read_settings


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy")


def rewrite(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(change(tensors), folder / "model.safetensors")


def edit_config(folder, **values):
    edit_json(folder / "config.json", **values)


def old_names(folder):
    def old(name):
        return name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")

    rewrite(folder, lambda tensors: {old(name): tensor for name, tensor in tensors.items()})


def no_prefix(folder):
    rewrite(folder, lambda tensors: {n.removeprefix("bert.").removeprefix("roberta."): t for n, t in tensors.items()})


def pickled(folder):
    torch.save(oracle(folder)[0].state_dict(), folder / "pytorch_model.bin")  # tied weights are stored twice
    (folder / "model.safetensors").unlink()


def sharded(folder):
    oracle(folder)[0].save_pretrained(folder, max_shard_size="60KB")
    (folder / "model.safetensors").unlink(missing_ok=True)


@pytest.mark.parametrize("change", [old_names, no_prefix, pickled, sharded])
def test_each_stored_form_gives_the_same_weights(tiny, folder, change):
    change(folder)
    assert load(folder).fingerprint() == load(tiny).fingerprint()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_widened(tiny, folder, dtype):
    rewrite(folder, lambda tensors: {name: tensor.to(dtype) for name, tensor in tensors.items()})
    for ours, full in zip(load(folder).parameters(), load(tiny).parameters(), strict=True):
        torch.testing.assert_close(ours, full.to(dtype).float(), atol=0, rtol=0)


@pytest.mark.parametrize("family", CLASSES)
@pytest.mark.parametrize("tied", [True, False])
def test_an_export_loads_in_transformers_with_the_same_logits(tmp_path, family, tied):
    source = make_model(tmp_path / "source", family, tie_word_embeddings=tied)
    model = load(source, device="cpu")
    model.save(tmp_path / "export")
    sentences = model.tokenizer.encode(TEXTS, TEXTS[::-1])
    inputs, ours = padded(sentences, model.config.pad_token_id), model.vocabulary_logits(model.encoder(pack(sentences)))
    inputs = {name: inputs[name] for name in oracle(tmp_path / "export")[1]("a")}
    assert set(inputs) == set(model.tokenizer.input_names) and ("token_type_ids" in inputs) == (family == "bert")
    for theirs, _ in oracle(source), oracle(tmp_path / "export"):
        torch.testing.assert_close(ours, theirs(**inputs).logits[inputs["attention_mask"].bool()], atol=1e-4, rtol=0)
    assert oracle(tmp_path / "export")[1](TEXTS, TEXTS[::-1])["input_ids"] == [x.ids.tolist() for x in sentences]
    assert load(tmp_path / "export").fingerprint() == model.fingerprint()
    assert len({path.stat().st_mode for path in (tmp_path / "export").iterdir()}) == 1
    assert (model.mlm_head.weight is model.encoder.words.weight) == tied


def test_absent_heads_are_absent_and_not_random(bert, tmp_path):
    bare = load(make_model(tmp_path / "bare", form="Model"))
    assert bare.mlm_head is None and bare.pooler is not None and load(bert).pooler is None
    with pytest.raises(InputError, match="no masked-language-model head"):
        bare.vocabulary_logits(torch.zeros(1, 32))


def test_padding_and_truncation_in_the_file_are_ignored(tiny, tmp_path):
    model = load(tiny)
    model.tokenizer._backend.enable_padding(length=20)
    model.tokenizer._backend.enable_truncation(6)
    model.save(tmp_path / "baked")
    ids = [[x.ids.tolist() for x in load(path).tokenizer.encode(TEXTS)] for path in (tmp_path / "baked", tiny)]
    assert ids[0] == ids[1]


@pytest.mark.parametrize("settings", [{}, {"truncation_side": "left"}, {"tokenize_chinese_chars": False}], ids=str)
def test_texts_are_split_and_cut_as_transformers_does_it(folder, tmp_path, settings):
    edit_json(folder / "tokenizer_config.json", **settings)
    (model := load(folder)).save(tmp_path / "saved")
    texts = [*TEXTS, *HARD_TEXTS[:3], "he ran far " * 400 + "at last"]
    for theirs, limit in itertools.product([oracle(x)[1] for x in (folder, tmp_path / "saved")], [8, 9, 16, 31]):
        for columns in [texts], [texts, texts[1:] + texts[:1]]:
            expected = theirs(*columns, truncation=True, max_length=limit)["input_ids"]
            assert [x.ids.tolist() for x in model.tokenizer.encode(*columns, max_length=limit)] == expected


def test_a_saved_tokenizer_holds_nothing_that_only_transformers_5_reads(folder, tmp_path):
    edit_json(folder / "tokenizer_config.json", tokenizer_class="TokenizersBackend", extra_special_tokens=["a"])
    load(folder).save(tmp_path / "saved")
    saved = read_settings(tmp_path / "saved/tokenizer_config.json")
    assert (saved["tokenizer_class"], saved["additional_special_tokens"]) == ("PreTrainedTokenizerFast", ["a"])
    assert "extra_special_tokens" not in saved


def lose_shard(folder):
    sharded(folder)
    next(folder.glob("model-00002*")).unlink()


def cut_short(folder):
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-100])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: edit_config(f, model_type="albert"), "is 'albert', and minbert runs only bert, roberta, distilbert"),
        (lambda f: edit_config(f, tokenizer_class="BertweetTokenizer"), "BertweetTokenizer, needs code"),
        (lambda f: edit_json(f / "tokenizer_config.json", tokenizer_class="BertJapaneseTokenizer"), "BertJapanese"),
        (lambda f: edit_json(f / "tokenizer_config.json", auto_map={"AutoTokenizer": ["a.B"]}), "a custom one"),
        (lambda f: edit_config(f, classifier_dropout=1), "out of range"),
        (lambda f: edit_config(f, position_embedding_type="relative_key"), "position_embedding_type"),
        (lambda f: edit_config(f, num_hidden_layers=3), "lacks encoder.layer.2"),
        (lambda f: edit_config(f, num_hidden_layers=1), "has no place for encoder.layer.1"),
        (lambda f: edit_config(f, intermediate_size=64), "has shape"),
        (lambda f: rewrite(f, lambda t: {n: x for n, x in t.items() if "1.output.dense.bias" not in n}), "lacks"),
        (lambda f: rewrite(f, lambda t: {n: x * torch.nan for n, x in t.items()}), "NaN"),
        (lambda f: [path.unlink() for path in f.glob("vocab.*")], "no tokenizer.json"),
        (lambda f: (f / "config.json").write_text("{"), "damaged"),
        (lambda f: (f / "tokenizer.json").write_text("{"), "the tokenizer is damaged"),
        (lose_shard, "missing shard model-00002"),
        (cut_short, "damaged or cut short"),
    ],
)
def test_a_fault_is_named(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        load(folder)


def test_our_own_errors_are_not_called_damage(folder, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(AttributeError, match="ByteLevel"):
        patch.delattr(tokenizers.pre_tokenizers, "ByteLevel")  # as in tokenizers 1.0
        load(folder)
    pickled(folder)
    monkeypatch.setattr(torch, "load", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(RuntimeError, match="allocate"):
        load(folder)


def test_a_pickle_with_code_is_not_run(folder, tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (folder / "model.safetensors").unlink()
    torch.save({"weight": Code()}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="It was not run"):
        load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_cached_model_loads_with_no_progress_bar(hub, capsys, monkeypatch):
    hub(name := "sentence-transformers/all-MiniLM-L6-v2")
    capsys.readouterr()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(importlib.import_module("huggingface_hub.utils.tqdm"), "progress_bar_states", {})  # on again
    load(name)
    assert capsys.readouterr().err.strip() == ""


@pytest.mark.parametrize("text", ["he ran far " * 50_000, " " * 20_000 + "she ran " * 20_000], ids=["long", "late"])
def test_only_the_start_of_a_long_text_is_tokenized(tiny, monkeypatch, text):
    tokenizer, lengths = load(tiny).tokenizer, []
    (whole,), pieces = tokenizer.pieces([text]), tokenizer.pieces
    monkeypatch.setattr(tokenizer, "pieces", lambda texts: lengths.extend(map(len, texts)) or pieces(texts))
    (tokens,) = tokenizer.encode([text], max_length=50)
    assert tokens.ids[1:-1].tolist() == whole[:48] and tokens.truncated and max(lengths) < len(text) / 4
