"""Debiasing keeps a model's head, or refuses the model."""

import pytest
import torch
from support import cli, make_model, oracle, run


@pytest.mark.parametrize("task", ["polarize", "debias --method leace", "compare --methods leace"])
@pytest.mark.parametrize(
    ("family", "form", "advice"),
    [
        ("bert", "ForSequenceClassification", "--task fair --model"),
        ("roberta", "ForSequenceClassification", "--task fair --model"),
        ("bert", "ForTokenClassification", "--task polarize --model ENCODER"),
        ("distilbert", "ForQuestionAnswering", "--task polarize --model ENCODER"),
    ],
)
def test_a_model_with_a_task_head_is_refused_with_a_command(tmp_path, capsys, task, family, form, advice):
    model = make_model(tmp_path / "model", family, form)
    assert cli("--task", *task.split(), "--model", model, "--data-dir", "sample") == 2
    assert advice in capsys.readouterr().err and not (tmp_path / "runs").exists()


def test_a_multitask_run_is_refused(multitask_run, capsys):
    assert cli("--task", "polarize", "--model", multitask_run) == 2
    assert "--task fair --model" in capsys.readouterr().err


def test_the_next_sentence_head_is_kept(tmp_path):
    source = make_model(tmp_path / "model", form="ForPreTraining")
    run("polarize", source, tmp_path / "run", "--steps", 1, "--no-eval")
    before, after = (oracle(x, "AutoModelForNextSentencePrediction")[0] for x in (source, tmp_path / "run/model"))
    torch.testing.assert_close(after.cls.state_dict(), before.cls.state_dict(), rtol=0, atol=0)
