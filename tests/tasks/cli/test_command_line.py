import re
import subprocess
import sys
from dataclasses import asdict, replace
from importlib import import_module

import pytest
from support import ROOT, cli

from minbert import InputError
from minbert.fast import pick_device
from minbert.tasks import fair, multitask, polarize
from minbert.tasks.cli.flags import parse


@pytest.mark.parametrize("task", ["polarize", "debias", "multitask", "fair", "audit", "predict", "triplets"])
def test_help_shows_the_tasks_flags_and_defaults(capsys, task):
    with pytest.raises(SystemExit) as exit:
        cli("--task", task, "--help")
    text = capsys.readouterr().out
    assert exit.value.code == 0 and "(default: " in text and ("--smart-eps" in text) == (task in ("multitask", "fair"))
    _, _, first, *others = text.split("\n\n")
    assert first.startswith("Start here:") and 5 <= len(re.findall(r"(?m)^  --", first)) <= 12 and others
    shown = re.findall(r"(?m)^  --([\w-]+)", text)
    settings = import_module(f"minbert.tasks.{task}").Settings
    classes = getattr(settings, "classes", {"": settings}).values()
    names = {name.replace("_", "-") for settings_class in classes for name in settings_class.field_names()}
    assert sorted(shown) == sorted(names - {"tasks", "stages"} | {"config"})


def test_flags_beat_the_file_which_beats_quick_and_the_recipe(tmp_path):
    (tmp_path / "c.toml").write_text('recipe = "paper"\nquick = true\nbatch-size = 3\nseed = 4\ntrain = "t.csv"')
    s = parse(polarize.Settings, ["--config", str(tmp_path / "c.toml"), "--seed", "5"], "", "")
    assert (s.lr, s.steps, s.batch_size, s.seed, s.train) == (2e-4, 20, 3, 5, tmp_path / "t.csv")
    assert multitask.Settings(recipe="baseline", lr=1).batch_size == 8


@pytest.mark.parametrize("kind", [polarize.Settings, multitask.Settings, fair.Settings])
def test_a_copy_of_settings_equals_new_ones(kind):
    copy, new = replace(replace(kind(model="m"), seed=1), batch_size=5), kind(model="m", seed=1, batch_size=5)
    assert vars(copy) == vars(new)


def test_a_copy_cannot_carry_one_recipes_values_into_another():
    with pytest.raises(InputError, match="Make new Settings"):
        replace(polarize.Settings(), recipe="paper")
    with pytest.raises(InputError, match="Make new Settings"):
        replace(polarize.Settings(recipe="paper"), recipe="balanced")
    with pytest.raises(InputError, match="also sets steps"):
        replace(polarize.Settings(), quick=True)
    with pytest.raises(InputError, match="Make new Settings"):
        fair.run(replace(fair.Settings(model="m", method="vanilla"), method="regularized"))


@pytest.mark.parametrize(
    ("arguments", "toml", "message"),
    [
        ("polarise", None, "invalid choice"),
        ("polarize --step 3", None, "Did you mean --steps?"),
        ("polarize --steps 0", None, "--steps: 0 is out of range"),
        ("polarize --batch-size 1000000000", None, "at most 100000"),
        ("multitask --batch-size 1000 --accumulate 1000", None, "limit of 100,000 examples"),
        ("polarize --train ~nouser/x", None, "~nouser/x: no such user"),
        ("polarize --config ~nouser/x", None, "~nouser/x: no such user"),
        ("polarize", 'train = "~nouser/x"', "~nouser/x: no such user"),
        ("polarize --lr nan", None, "--lr: nan is out of range"),
        ("polarize --recipe papr", None, "Did you mean paper?"),
        ("polarize --train absent.csv", None, "absent.csv: no such file"),
        ("polarize --data-dir absent", None, "the data folder does not exist"),
        ("polarize --device tpu", None, "--device tpu"),
        ("polarize --out c.toml/run", "seed = 1", "cannot write there"),
        ("polarize", "bach_size = 3", "c.toml: unknown key 'bach_size'. Did you mean batch_size?"),
        ("polarize", 'steps = "many"', "c.toml: steps: expected a whole number"),
        ("polarize", "steps = ", "c.toml: not valid TOML"),
        ("multitask", "[[stages]]\nepoch = 2", "c.toml: stages: unknown key 'epoch'"),
        ("multitask", "[[stages]]\nshares = {quora = 0.1}", "shares names 'quora'"),
        ("multitask --smart-eps 1", None, "no effect without --smart"),
        ("multitask --label-column y", None, "needs --train"),
        ("multitask --recipe full-reduced-heads --steps 2 --data-dir sample", None, "fewer than the recipe's 3 stages"),
        ("audit --benchmarks stereset", None, "Did you mean stereoset?"),
        ("audit --benchmarks absent:Mine", None, "there is no module absent"),
        ("audit --benchmarks json:dumps", None, "has no subclass of Benchmark named dumps"),
        ("audit --benchmarks minbert.bench:Benchmark", None, "it must define score"),
        ("audit --benchmarks :Mine", None, "write your own as module:Name"),
        ("debias --method balance", None, "Did you mean balanced?"),
        ("debias --method cda --margin 1", None, "--margin is a flag of --method balanced"),
        ("multitask --encoding klingon", None, "--encoding: 'klingon' is not a text encoding"),
        ("predict --encoding base64", None, "--encoding: 'base64' is not a text encoding"),
        ("polarize", None, "./absent: no such folder"),
    ],
)
def test_bad_input_exits_2_before_anything_is_loaded_or_written(tmp_path, capsys, arguments, toml, message):
    if toml:
        (tmp_path / "c.toml").write_text(toml)
    assert cli("--task", *arguments.split(), "--model", "./absent", *(["--config", "c.toml"] if toml else [])) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "runs").exists()


@pytest.mark.parametrize("recipe", ["paper", "balanced"])
def test_stored_settings_make_the_same_settings(recipe):
    settings = polarize.Settings(recipe=recipe)
    assert polarize.Settings(**asdict(settings)) == settings


def test_ctrl_c_while_torch_is_imported_gives_no_traceback():
    hook = "sys.addaudithook(lambda event, x: event == 'import' and x[0] == 'torch' and signal.raise_signal(2))"
    code = f"import signal, sys; {hook}; from minbert.train import main; main(['--task', 'audit'])"
    ended = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (130, "Stopped.\n")


def test_several_processes_do_not_take_apples_gpu(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: True)
    assert pick_device().type == "mps"
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert pick_device().type == "cpu"
    with pytest.raises(InputError, match="one process only"):
        pick_device("mps")


def test_every_path_in_a_settings_file_is_relative_to_it(tmp_path):
    for name in "sub/encoder/x", "sub/words.csv", "sub/mine.py", "only-here/x":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def read(text):
        (tmp_path / "sub/c.toml").write_text(text)
        return parse(polarize.Settings, ["--config", "sub/c.toml"], "", "")

    found = read('model = "encoder"\ngroups = "gender,words.csv"\nbenchmarks = ["facts", "mine:B", "../b.py:B"]')
    assert (found.model, found.groups) == ("sub/encoder", ("gender", "sub/words.csv"))
    assert found.benchmarks == ("facts", "sub/mine.py:B", "sub/../b.py:B")
    assert [read(f'model = "{name}"').model for name in ("me/model", "only-here")] == ["me/model", "sub/only-here"]
    assert str(read('data_dir = "sample"').data_dir) == "sample"
