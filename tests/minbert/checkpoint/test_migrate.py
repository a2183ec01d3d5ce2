"""What earlier releases stored."""

import json
import re

import pytest
import torch
from support import cli, edit_json, make_model

from minbert import Classifier, Config, InputError, Model, Task, load
from minbert.checkpoint import migrate


@pytest.fixture(params=["balanced", "mirror"])
def stopped(request, tmp_path):
    """The folder as that recipe left it, and the weights in its checkpoint."""
    model, folder = load(make_model(tmp_path / "start"), device="cpu"), tmp_path / "run"
    settings = {"model": "start", "recipe": request.param, "mirror_weight": 3, "mle": "masked", "steps": 240}
    config = {"format": 1, "task": "polarize", "settings": settings, "steps": 240, "versions": {"minbert": "0.1.0"}}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config | {"weights": model.fingerprint()}))
    with torch.no_grad():
        model.encoder.blocks[1].mlp.up.weight.mul_(2)
    state = model.state_dict()
    if request.param == "balanced":
        state = {f"model.{name}": x for name, x in state.items()} | {"projection.weight": torch.zeros(128, 32)}
    torch.save({"step": 12, "model": state}, folder / "checkpoint.pt")
    return folder, model.fingerprint()


def test_it_keeps_its_files_and_its_latest_weights_load(stopped, capsys):
    folder, latest = stopped
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert cli("--task", "polarize", "--model", "start", "--out", folder, "--resume") == 2
    assert files == {name: (folder / name).read_bytes() for name in files}
    assert load(folder, device="cpu").fingerprint() == latest
    assert "stopped after step 12 of 240" in capsys.readouterr().err
    assert cli("--task", "audit", "--model", folder, "--benchmarks", "pronouns") == 0


def test_it_is_refused_if_its_starting_model_has_changed(stopped, tmp_path):
    make_model(tmp_path / "start", seed=1)
    with pytest.raises(InputError, match="now has other weights"):
        load(stopped[0])


def test_a_run_that_can_go_on_is_told_to(stopped):
    edit_json(
        stopped[0] / "config.json", settings={"model": "start", "recipe": "paper", "mirror_weight": 0, "mle": "masked"}
    )
    with pytest.raises(InputError, match="repeat its command with --resume"):
        load(stopped[0])


def test_a_fingerprint_is_what_it_was(bert):
    sizes = {"hidden_size": 4, "num_attention_heads": 2, "intermediate_size": 4, "max_position_embeddings": 4}
    model = Model(Config(vocab_size=4, num_hidden_layers=2, **sizes), load(bert).tokenizer)
    for number, parameter in enumerate(model.parameters()):  # the order matters too: the optimiser's state follows it
        parameter.data.fill_(number)
    assert model.fingerprint() == "136a45777fa2f522ad8dcaaf21cddc93270892c6542959ffe45a63518d165d46"


def test_every_set_of_weights_in_a_checkpoint_gets_todays_names(bert):
    today = Classifier(load(bert), [Task(name="t")]).state_dict()
    first = {
        re.sub(r"attention\.(?=qkv)|mlp\.", "", name).replace("attention.out", "attention_out"): 0 for name in today
    }
    assert {"model.encoder.blocks.1.up.bias", "model.encoder.blocks.0.attention_out.weight"} <= first.keys()
    found = migrate.checkpoint({"model": first, "stage": {"teacher": (first, 3), "best": [{"weights": dict(today)}]}})
    assert found["model"].keys() == found["stage"]["teacher"][0].keys() == today.keys()
    assert found["stage"]["best"][0]["weights"].keys() == today.keys()


def test_an_unfinished_run_of_the_first_release_keeps_its_precision_eps_and_classes(tmp_path):
    (tmp_path / "checkpoint.pt").touch()
    (tmp_path / "t.csv").write_text("text,label\na,+1\nb,1\nc,-\nd,2.0\n")
    settings = {"precision": "auto", "compile": False, "smart": True, "smart_eps": 0.01, "head_dropout": 0.1}
    settings |= {"train": "t.csv", "kind": "classification", "labels": [], "label_column": "label"}
    config = {"format": 1, "task": "multitask", "hardware": "A CPU, 2 threads", "settings": settings}
    assert migrate.run_config(config, tmp_path)["resume_with"] == {
        "precision": "fp32",
        "compile": False,
        "smart_eps": 0.01,
        "smart_every": 1,
        "head_dropout": 0.1,
        "labels": ["+1", "-", "1", "2"],
    }


@pytest.mark.parametrize(("stored", "every"), [({}, 1), ({"smart_every": 3}, 3)])
def test_a_run_from_before_smart_every_goes_on_with_smart_in_every_step(stored, every, tmp_path):
    config = migrate.run_config({"format": 2, "task": "multitask", "settings": {"smart": True} | stored}, tmp_path)
    assert config["settings"]["smart_every"] == every
    assert config.get("resume_with", {}) == ({} if stored else {"smart_every": 1})


def test_a_later_format_is_refused(tmp_path):
    with pytest.raises(InputError, match="has format 3, and this minbert reads formats 1 to 2"):
        migrate.run_config({"format": 3}, tmp_path)


def test_an_unfinished_balanced_run_with_no_control_term_loads_its_latest_weights(bert, tmp_path):
    model, settings = load(bert), {"model": str(bert), "recipe": "balanced", "agree_weight": 60}
    config = {"format": 2, "task": "polarize", "weights": model.fingerprint(), "settings": settings}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model.encoder.blocks[1].attention.out.weight.data += 1
    torch.save({"model": model.state_dict(), "step": 5}, tmp_path / "checkpoint.pt")
    assert load(tmp_path).fingerprint() == model.fingerprint()
    assert not migrate.recipe_has_changed(config | {"settings": settings | {"control_weight": 80}})
