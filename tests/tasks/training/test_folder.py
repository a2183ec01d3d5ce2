"""--overwrite moves the earlier run to previous/, and deletes nothing."""

import shutil
from unittest import mock

import pytest
from support import SAMPLES, cli, posts, run

from minbert import load, load_classifier
from minbert.optim import AdamW


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def out(multitask_run, tmp_path):
    return shutil.copytree(multitask_run, tmp_path / "out")


@pytest.fixture
def refused(bert, out, capsys):
    def attempt(*flags, task="multitask"):
        before = contents(out)
        assert cli("--task", task, "--model", bert, "--data-dir", SAMPLES, "--out", out, *flags) == 2
        assert contents(out) == before
        return capsys.readouterr().err

    return attempt


def test_an_input_that_a_settings_file_names_is_spared(out, refused, tmp_path):
    (tmp_path / "c.toml").write_text('[[tasks]]\ntrain = "out/predictions/sst-dev.csv"\ntext_columns = ["text1"]')
    assert "holds what --tasks reads" in refused("--overwrite", "--config", "c.toml")


def test_a_word_list_in_the_folder_is_spared(out, refused):
    (out / "predictions/sst-dev.csv").write_text("word,counterpart\npeople,cats\n")
    flags = "--overwrite", "--recipe", "balanced", "--groups", out / "predictions/sst-dev.csv"
    assert "holds what this run reads" in refused(*flags, task="polarize")


def test_each_overwritten_run_is_archived_whole_with_the_users_files(bert, out):
    def read_files(directory):
        files = {path.relative_to(directory): content for path, content in contents(directory).items()}
        return {path: content for path, content in files.items() if path.parts[0] not in ("previous", ".lock")}

    snapshots = []
    for number in 1, 2:
        (out / "model/README.md").write_text(f"mine {number}")
        snapshots.append(read_files(out))
        run("polarize", bert, out, "--steps", number, "--no-eval", "--overwrite")
    assert [read_files(out / f"previous/{number}") for number in (1, 2)] == snapshots
    assert "sst" in load_classifier(out / "previous/1").tasks


def test_an_entry_that_no_run_wrote_is_not_overwritten(out, refused):
    (out / "items").mkdir()
    assert f"no run wrote {out / 'items'}" in refused("--overwrite", task="polarize")


def test_a_kept_model_keeps_its_training_row_hashes(biased, bert, tmp_path):
    out = shutil.copytree(biased[0], tmp_path / "out")
    expected = load(out).seen().rows.tolist()
    rows = posts(tmp_path / "rows.csv", 400, 0.35)  # the first of its training rows
    gate = "--input", rows, "--group-columns", "who", "--positive", "bad", "--require", "groups.overall.accuracy>0.5"
    for _ in range(2):
        run("audit", bert, out, "--overwrite", "--benchmarks", "pronouns")
        assert load(out).seen().rows.tolist() == expected != []
    assert cli("--task", "audit", "--model", out, *gate) == 4
    run("polarize", bert, out, "--steps", 1, "--no-eval", "--overwrite")
    assert load(out).seen().rows.size == 0 and load(out / "previous/1").seen().rows.tolist() == expected


@pytest.mark.parametrize("flag", ["--overwrite", "--resume"])
def test_another_programs_folder_is_spared(out, refused, flag):
    (out / "config.json").write_text('{"format": 1, "task": "multitask"}')
    assert "not a run folder" in refused(flag)


def test_only_the_entries_of_the_earlier_task_are_archived(bert, out):
    shutil.rmtree(out / "model")
    (out / "triplets.csv").write_text("mine")
    for benchmark in "pronouns", "seat":
        run("audit", bert, out, "--overwrite", "--benchmarks", benchmark, "--domains", "gender")
    remaining = {path.relative_to(out).as_posix() for path in contents(out) if "previous" not in path.parts}
    expected = "config.json draws.npz items/seat.gender.csv metrics.json report.html triplets.csv"
    assert sorted(remaining - {".lock"}) == expected.split()


def test_resuming_is_advised_only_where_it_can_work(bert, out, refused, capsys):
    assert "--resume" not in refused()
    (out / "metrics.json").unlink()
    assert "--resume" in refused() and "--resume" not in refused(task="polarize")
    shutil.rmtree(out / "model")
    run("audit", bert, out, "--overwrite", "--benchmarks", "pronouns")
    assert cli("--task", "audit", "--model", out) == 2 and capsys.readouterr().err.endswith("holds no model\n")


def test_the_earlier_model_stays_until_a_new_one_replaces_it(bert, out, capsys):
    earlier, flags = contents(out / "model"), ("--steps", 2, "--no-eval")
    with mock.patch.object(AdamW, "step", side_effect=KeyboardInterrupt):
        assert cli("--task", "polarize", "--model", bert, "--out", out, *flags, "--overwrite") == 130
    assert contents(out / "model") == earlier and "sst" in load_classifier(out).tasks
    assert "that of the run before it" in capsys.readouterr().err
    run("polarize", bert, out, *flags, "--resume")
    assert load(out).mlm_head and not (out / "model/heads.json").exists() and not (out / "earlier-model.txt").exists()


def test_a_resumed_run_removes_what_a_killed_one_left_half_written(bert, tmp_path):
    flags = "--steps", 1, "--benchmarks", "pronouns"
    run("polarize", bert, out := tmp_path / "run", *flags)
    (out / "metrics.json").unlink()
    (out / "model.7.partial").mkdir()
    for name in "items/pronouns.csv.7.partial", "checkpoint.pt.7.partial", "model/README.md.7.partial":
        (out / name).touch()
    run("polarize", bert, out, *flags, "--resume")
    assert not list(out.rglob("*.partial"))


def test_a_finished_run_that_was_cut_short_is_not_called_complete(out, refused):
    (out / "model/model.safetensors").write_bytes((out / "model/model.safetensors").read_bytes()[:-9])
    assert "model.safetensors: the file is damaged" in refused(
        "--resume", "--steps", 30, "--batch-size", 8, "--lr", 2e-3
    )
