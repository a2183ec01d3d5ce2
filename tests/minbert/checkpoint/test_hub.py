"""Hub names, against a stand-in for the hub's client, and the real client against a mirror."""

import shutil
from fnmatch import fnmatch

import huggingface_hub
import pytest
from huggingface_hub import errors
from mirror import load_through
from support import ROOT, make_sentence_model

from minbert import InputError, load
from minbert.checkpoint.hub import model_folder


@pytest.fixture
def hub(bert, monkeypatch):
    def download(repo_id, revision, local_files_only=False, **_):
        if local_files_only and repo_id not in download.cached:
            raise errors.LocalEntryNotFoundError("not cached")
        download.asked.add((repo_id, revision))
        if isinstance(download.answer, type):
            raise download.answer.__new__(download.answer)
        return download.answer

    download.asked, download.cached, download.answer = set(), (), bert
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda **_: [])
    return download


@pytest.mark.parametrize(
    ("name", "asked"),
    [
        ("bert-base-uncased", ("google-bert/bert-base-uncased", None)),
        ("roberta-large@v1", ("FacebookAI/roberta-large", "v1")),
        ("distilroberta-base", ("distilbert/distilroberta-base", None)),
        ("me/bert-base-mine@refs/pr/3", ("me/bert-base-mine", "refs/pr/3")),
    ],
)
def test_the_hub_gets_the_whole_name_and_the_revision(hub, bert, name, asked):
    assert model_folder(name) == bert and hub.asked == {asked}


def test_a_model_cached_under_its_short_name_is_not_fetched_again(hub, bert):
    hub.cached = ["roberta-base"]
    assert model_folder("roberta-base") == bert and hub.asked == {("roberta-base", None)}


@pytest.mark.parametrize(
    ("error", "message"), [(errors.GatedRepoError, "is gated"), (errors.RevisionNotFoundError, "commit named v9")]
)
def test_the_hubs_refusal_is_explained(hub, error, message):
    hub.answer = error
    with pytest.raises(InputError, match=message):
        model_folder("me/model@v9")


def test_an_adapter_is_called_one(hub, bert, tmp_path):
    hub.answer = shutil.copytree(bert, tmp_path / "lora", ignore=lambda *_: ["config.json"])
    (hub.answer / "adapter_config.json").write_text('{"base_model_name_or_path": "roberta-base"}')
    for name in "me/lora", hub.answer:
        with pytest.raises(InputError, match="a PEFT adapter for roberta-base"):
            model_folder(name)


@pytest.mark.parametrize("lists_commits", [True, False])
def test_a_whole_model_comes_through_a_mirror(bert, tmp_path, monkeypatch, lists_commits):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    load_through(make_sentence_model(bert, tmp_path / "served"), lists_commits)


@pytest.mark.parametrize(
    ("uncached_files", "is_loadable"),
    [
        (["vocab.txt", "pytorch_model.bin", "2_Dense/pytorch_model.bin", "onnx/special_tokens_map.json"], True),
        (["special_tokens_map.json"], False),
    ],
)
def test_an_offline_cache_needs_only_the_files_that_are_read(bert, tmp_path, monkeypatch, uncached_files, is_loadable):
    snapshot = make_sentence_model(bert, tmp_path / "snapshot")

    def download_offline(allow_patterns, **_):
        if any(fnmatch(file, pattern) for file in uncached_files for pattern in allow_patterns):
            raise errors.IncompleteSnapshotError("incomplete", str(snapshot))
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_offline)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda **_: [])
    if is_loadable:
        assert load("me/model").embed(["A text."]).equal(load(snapshot).embed(["A text."]))
    else:
        with pytest.raises(InputError, match="incomplete"):
            load("me/model")
