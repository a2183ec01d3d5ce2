import errno
import json
import os
import shutil
import signal
import sys
from contextlib import nullcontext

import pytest
import torch
from forking import fork
from support import SAMPLES, cli, distance, edit_json, log, make_model, run, weights

from minbert import InputError
from minbert.tasks import polarize
from minbert.tasks.debiasing.polarize.paper import PaperStage
from minbert.tasks.finetuning.stage import FineTuningStage
from minbert.tasks.training import journal, speed
from minbert.tasks.training.run import Run

STAGES = """
smart = true
lr = 1e-3
layer-decay = 0.8
[[stages]]
epochs = 2
[[stages]]
epochs = 2
frozen = true
keep = "best-heads"
[[stages]]
epochs = 1
"""
PLACES = {
    "step": "minbert.optim:AdamW.step",
    "log": "minbert.tasks.training.log:Log.flush",
    "saved": "minbert.tasks.training.journal:save_checkpoint",
    "saving": "torch:save",
    "export": "minbert.checkpoint.weights:write",
    "end": "minbert.tasks.training.run:Run.finish",
}
POINTS = [("step", 1), ("saving", 1), ("saved", 1), ("log", 1), ("saving", 2), ("saved", 1), ("step", 2), ("saved", 1)]
POINTS += [("log", 3), ("saved", 1), ("export", 1), ("end", 1)]


def timeless(out):
    return [{key: value for key, value in line.items() if key != "tokens_per_second"} for line in log(out)]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize("case", ["polarize", "polarize-balanced", "multitask", "fair", "fair-full"])
def test_a_run_killed_again_and_again_ends_bit_for_bit_the_same(bert, multitask_run, tmp_path, case):
    (tmp_path / "c.toml").write_text(STAGES)
    model, flags = {
        "polarize": (bert, ["--recipe", "paper", "--dropout", 0.1, "--accumulate", 2, "--benchmarks", "seat"]),
        "polarize-balanced": (bert, ["--benchmarks", "facts", "--groups", "gender"]),
        "multitask": (bert, ["--config", tmp_path / "c.toml"]),
        "fair": (multitask_run, ["--method", "regularized", "--epochs", 3]),
        "fair-full": (multitask_run, ["--method", "full", "--smart", "--teacher", "copy", "--teacher-every", 3]),
    }[case]
    task, flags = case.partition("-")[0], [*flags, "--steps", 17, "--batch-size", 4, "--save-every", 2]
    expected = run(task, model, tmp_path / "whole", *flags)

    common = "--task", task, "--model", model, "--data-dir", SAMPLES, "--out", tmp_path / "cut", "--device", "cpu"
    ends = [fork(*common, *flags, "--resume", kill_at=(PLACES[place], count))() for place, count in POINTS]
    assert [code for code, _ in ends] == [-signal.SIGKILL] * len(POINTS), ends
    assert sum("Resuming after step" in printed for _, printed in ends) >= len(POINTS) - 4
    metrics = run(task, model, tmp_path / "cut", *flags, "--resume")
    assert distance(weights(tmp_path / "cut"), weights(tmp_path / "whole")) == 0
    assert timeless(tmp_path / "cut") == timeless(tmp_path / "whole")
    assert metrics | {"seconds": 0} == expected | {"seconds": 0}
    assert not list((tmp_path / "cut").glob("*.partial"))


@pytest.fixture
def train(bert, tmp_path):
    data = shutil.copytree(SAMPLES, tmp_path / "data")
    flags = "--task", "polarize", "--model", bert, "--data-dir", data, "--steps", 6, "--no-eval", "--device", "cpu"
    return lambda *more: cli(*flags, "--out", "run", "--recipe", "paper", *more)


def at_step(monkeypatch, number, action):
    """Do something once, during the step with that number."""
    pending = [action]

    def hook(self, step):
        if step + 1 == number and pending:
            pending.pop()(self)
        return {}

    monkeypatch.setattr(PaperStage, "after_step", hook)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_says_how_to_resume(train, tmp_path, monkeypatch, capsys, number):
    at_step(monkeypatch, 3, lambda _: signal.raise_signal(number))
    assert train() == 130
    assert "Saved after step 3 of 6. To go on, repeat the command with --resume --out run" in capsys.readouterr().err
    assert train("--resume") == train("--out", "whole") == train("--out", "other", "--seed", 1) == 0
    resumed, whole, other = (weights(tmp_path / name) for name in ("run", "whole", "other"))
    assert distance(resumed, whole) == 0 < distance(whole, other)


@pytest.fixture
def stopped(train, monkeypatch, capsys):
    at_step(monkeypatch, 3, lambda _: signal.raise_signal(signal.SIGTERM))
    assert train() == 130
    capsys.readouterr()


@pytest.mark.parametrize(("task", "smart"), [("multitask", True), ("multitask", False), ("fair", True)])
def test_a_run_goes_on_with_the_epsilon_that_was_the_default(bert, multitask_run, tmp_path, monkeypatch, task, smart):
    model, flags = (multitask_run, ["--method", "full"]) if task == "fair" else (bert, [])
    flags += "--steps", 4, "--max-train", 8, "--no-eval", *["--smart"] * smart
    run(task, model, tmp_path / "new", *flags)
    with monkeypatch.context() as earlier:
        old_default = ["--smart-eps", 0.01, "--smart-every", 1] * smart
        run(task, model, tmp_path / "whole", *flags, *old_default)
        earlier.setattr(FineTuningStage, "finish", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(task, model, tmp_path / "cut", *flags, *old_default, "--save-every", 2)
    settings = json.loads((tmp_path / "cut/config.json").read_text())["settings"] | {"smart_eps": 0.01}
    del settings["smart_every"]  # which format 1 did not have
    edit_json(tmp_path / "cut/config.json", format=1, automatic=True, settings=settings)
    run(task, model, tmp_path / "cut", *flags, "--resume")
    new, whole, cut = (weights(tmp_path / name) for name in ("new", "whole", "cut"))
    assert distance(cut, whole) == 0 and (distance(new, whole) > 0) == smart


def test_resuming_with_a_difference_is_refused(train, stopped, roberta, tmp_path, capsys):
    kept = (tmp_path / "run/checkpoint.pt").read_bytes()
    for flags, message in [
        (["--resume", "--lr", 0.5], "--lr was 0.0002 and is 0.5"),
        (["--resume", "--model", roberta], "--model has other weights"),
        ([], "holds a run"),
    ]:
        assert train(*flags) == 2 and message in capsys.readouterr().err
    with (tmp_path / "data/polarizer/clean.csv").open("a") as handle:
        handle.write("a,b,c\n")
    assert train("--resume") == 2 and "the data differs: polarizer/clean.csv" in capsys.readouterr().err
    assert (tmp_path / "run/checkpoint.pt").read_bytes() == kept


@pytest.mark.parametrize("damage", ["cut", "flip", "code"])
def test_a_damaged_checkpoint_is_named(train, stopped, tmp_path, capsys, damage):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / "run/checkpoint.pt"
    content = bytearray(path.read_bytes())
    content[len(content) // 5] ^= 1
    path.write_bytes(content[:-50] if damage == "cut" else content)
    if damage == "code":
        torch.save({"step": 1, "model": Code()}, path)
    assert train("--resume") == 2 and "checkpoint.pt: the checkpoint is damaged" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "change", [{"model": {"x": torch.ones(1)}}, {"model": 3}, {"optimizer": {}}, {"step": 99}, {"step": "one"}]
)
def test_a_foreign_checkpoint_is_named(train, stopped, tmp_path, capsys, change):
    torch.save(torch.load(path := tmp_path / "run/checkpoint.pt") | change, path)
    assert train("--resume") == 2 and "Delete it to start the run again" in capsys.readouterr().err
    path.unlink()
    assert train("--resume") == 0


def spoil(stage):
    stage.model.encoder.norm.bias.data.fill_(torch.nan)


@pytest.mark.parametrize(
    ("step", "fault", "message"),
    [
        (3, spoil, "the loss is nan at step 4"),
        (4, spoil, "the weights are not finite after step 4"),
        (3, lambda _: torch.empty(2**60, dtype=torch.uint8), "out of memory. Try --checkpoint-activations"),
    ],
)
def test_a_failure_gives_advice_and_spares_the_checkpoint(train, tmp_path, monkeypatch, capsys, step, fault, message):
    at_step(monkeypatch, step, fault)
    assert train("--save-every", 2) == 3 and message in capsys.readouterr().err
    assert train("--resume", "--checkpoint-activations") == 0 and "Resuming after step 2" in capsys.readouterr().err
    assert [line["step"] for line in log(tmp_path / "run")] == [1, 2, 3, 4, 5, 6]


def test_a_full_disk_spares_the_checkpoint(train, stopped, tmp_path, capsys):
    resource, kept = pytest.importorskip("resource"), (tmp_path / "run/checkpoint.pt").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(kept) // 2, limits[1]))  # writes then fail as on a full disk
    try:
        code = train("--resume", "--save-every", 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert code == 3 and f"the disk is full ([Errno {errno.EFBIG}]" in capsys.readouterr().err
    assert (tmp_path / "run/checkpoint.pt").read_bytes() == kept and not list((tmp_path / "run").glob("*.partial"))


def test_a_run_is_replaced_only_when_asked_and_only_for_a_valid_one(train, tmp_path, capsys):
    assert train() == 0
    (tmp_path / "run/notes.txt").write_text("mine")
    first = weights(tmp_path / "run")
    assert train() == train("--overwrite", "--train", "absent.csv") == train("--overwrite", "--model", "run") == 2
    assert train("--resume") == 0 and distance(first, weights(tmp_path / "run")) == 0
    assert train("--overwrite", "--seed", 1) == 0 and distance(first, weights(tmp_path / "run")) > 0
    assert (tmp_path / "run/notes.txt").read_text() == "mine" and len(log(tmp_path / "run")) == 6


def test_two_processes_cannot_write_one_run(train, monkeypatch, capsys):
    codes = []
    at_step(monkeypatch, 2, lambda _: codes.append(train("--resume")))
    assert (train(), codes) == (0, [2]) and "another process is writing" in capsys.readouterr().err


def test_a_checkpoint_is_written_by_the_clock_too(train, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(journal, "_SAVE_SECONDS", 0)
    at_step(monkeypatch, 2, lambda _: seen.append((tmp_path / "run/checkpoint.pt").exists()))
    assert (train(), seen) == (0, [True])


def test_fair_resumes_only_with_its_own_head_and_evaluation(multitask_run, tmp_path, capsys):
    for out in "tuned", "run":
        run("fair", multitask_run, tmp_path / out, "--steps", 2)
    flags = "--task", "fair", "--data-dir", SAMPLES, "--steps", 2, "--out", "run", "--resume", "--device", "cpu"
    assert cli(*flags, "--model", "tuned/candidate") == 2 and "--model has other weights" in capsys.readouterr().err
    assert cli(*flags, "--model", multitask_run, "--no-eval") == 2 and "--eval was True" in capsys.readouterr().err


def test_runs_that_start_together_do_not_share_a_folder():
    for out, expected in (None, "runs/polarize-2"), ("named", None):
        late = Run("polarize", polarize.Settings(out=out))
        with Run("polarize", polarize.Settings(out=out)) as first:
            first.begin({})
        with late, nullcontext() if expected else pytest.raises(InputError, match="holds a run"):
            late.begin({})
            assert late.folder.as_posix() == expected


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("g++"), reason="needs SIGKILL and a C++ compiler")
def test_a_compiled_run_resumes_bit_for_bit_with_kernels_that_it_made_anew(tmp_path, monkeypatch):
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    model = make_model(tmp_path / "model", intermediate_size=4096)  # large enough for AdamW's one pass
    common = "--task", "multitask", "--model", model, "--data-dir", SAMPLES, "--device", "cpu", "--no-eval", "--resume"
    common = *common, "--compile", "--steps", 8, "--batch-size", 4, "--save-every", 3
    assert fork(*common, "--out", "whole")()[0] == 0
    assert fork(*common, "--out", "cut", kill_at=(PLACES["step"], 5))()[0] == -signal.SIGKILL
    assert any((tmp_path / "cache/compiled").iterdir())
    code, printed = fork(*common, "--out", "cut", env={"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "elsewhere")})()
    assert code == 0 and "after step 3" in printed and all(line["compiled"] for line in log(tmp_path / "cut"))
    assert distance(weights(tmp_path / "cut"), weights(tmp_path / "whole")) == 0


@pytest.mark.parametrize("earlier_release", [False, True])
def test_a_run_keeps_the_precision_that_it_began_with(bert, tmp_path, monkeypatch, earlier_release):
    flags = "--steps", 2, "--no-eval", "--resume"
    run("multitask", bert, out := tmp_path / "run", *flags)
    (out / "metrics.json").unlink()
    config = json.loads((out / "config.json").read_text())
    (out / "config.json").write_text(json.dumps(config | {"format": 1} if earlier_release else config))
    monkeypatch.setattr(speed, "has_bf16", lambda _: True)
    monkeypatch.setattr(speed, "_WIDE", 0)
    run("multitask", bert, out, *flags)
    assert log(out)[-1]["precision"] == ("fp32" if earlier_release else "bf16")
