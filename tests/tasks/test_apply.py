"""`apply`: the commands' own jobs, on a loaded model and rows in memory."""

import sys
import tempfile
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from jupyter_client.manager import start_new_kernel
from support import ROOT, SAMPLES, TEXTS, make_model, read_rows, run, saved, their_logits

from minbert import InputError, load, load_classifier, load_search_model
from minbert.bench.report.decision import Decision
from minbert.checkpoint.weights import fingerprint
from minbert.fast import Dropout
from minbert.io import read_table
from minbert.io.records import in_memory
from minbert.tasks import debias, fair, polarize

BY = {"group_columns": ["who"], "positive": "bad", "gap": "fpr", "max_drop": 10}
SHORT = {"steps": 3, "data_dir": SAMPLES}
either_outcome = pytest.mark.filterwarnings("ignore:Undecided")


@pytest.fixture(autouse=True)
def no_file_is_written(tmp_path, monkeypatch):
    """Neither where the user works, nor in a temporary folder."""
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    monkeypatch.setattr(tempfile, "tempdir", str(empty))
    yield
    assert [path.name for path in empty.iterdir() if not path.name.startswith("torchinductor")] == []


def as_flags(settings):
    values = {name: ",".join(value) if isinstance(value, list) else value for name, value in settings.items()}
    return [part for name, value in values.items() for part in ("--" + name.replace("_", "-"), value)]


def test_polarize_gives_the_commands_model_and_spares_the_original(bert, tmp_path):
    model, triplets, settings = load(bert), SAMPLES / "polarizer/clean.csv", SHORT | {"benchmarks": "pronouns,facts"}
    original, random_state = model.fingerprint(), torch.get_rng_state()
    debiased = polarize.apply(model, pd.read_csv(triplets), **settings)
    assert torch.equal(torch.get_rng_state(), random_state)
    metrics = run("polarize", bert, tmp_path / "run", "--train", triplets, *as_flags(settings))

    assert debiased.fingerprint() == metrics["after"]["weights"] != original == model.fingerprint()
    assert model.report is None and model.history.steps == () and "--task polarize" in debiased.history.steps[0]
    assert debiased.report.to_frame().loc["pronouns.gap", "value"] == metrics["after"]["pronouns"]["gap"]
    assert debiased.report.decision.state == metrics["decision"]
    facts = debiased.report.to_frame().loc["facts.mean_logp"]
    assert facts.small == (facts.verdict in ("better", "worse") and abs(facts.difference) < 0.15)
    assert "earned a living" in (tmp_path / "run/report.html").read_text()
    # It is as if it had been saved and loaded, though it trained with no dropout and with frozen layers.
    assert {module.p for module in debiased.modules() if isinstance(module, Dropout)} == {0.1}
    assert not debiased.training and all(weight.requires_grad for weight in debiased.parameters())


def test_a_saved_models_card_has_the_report_until_its_weights_change(bert, tmp_path):
    debiased = polarize.apply(load(bert), **SHORT, benchmarks="pronouns")
    debiased.save(tmp_path / "model")
    card = (tmp_path / "model/README.md").read_text()
    assert str(debiased.report.decision) in card and "Pronoun gap" in card
    debiased.encoder.words.weight.data += 1
    debiased.save(tmp_path / "model")
    assert "Pronoun gap" not in (tmp_path / "model/README.md").read_text()


def test_a_fix_works_under_inference_mode(biased):
    model, rows = biased
    options = {
        "train": rows,
        "group_columns": "who",
        "positive": "bad",
        "method": "reweight",
        "steps": 2,
        "max_drop": 100,
    }
    with warnings.catch_warnings(action="ignore"):  # that the fix is undecided
        expected = fair.apply(load_classifier(model), **options)
        with torch.inference_mode():
            found = fair.apply(load_classifier(model), **options)
            assert torch.is_inference_mode_enabled()
    assert found.model.fingerprint() == expected.model.fingerprint() != load_classifier(model).model.fingerprint()


def test_numpys_numbers_and_a_notebook_without_gradients_give_the_same_model(bert):
    plain = polarize.apply(load(bert), steps=2, lr=1e-3, eval=False)
    with torch.no_grad():
        other = polarize.apply(
            load(bert), steps=np.int64(2), lr=np.float64(1e-3), eval=np.False_, device=torch.device("cpu")
        )
        assert not torch.is_grad_enabled()
    assert other.fingerprint() == plain.fingerprint()
    assert plain.report.to_frame()["value"].empty


def test_a_data_frames_columns_and_numeric_labels_serve_as_settings():
    settings = fair.Settings(
        model="m", train="t", group_columns=pd.Index(["a", "b"]), positive=1, positive_labels=np.array([1, 2])
    )
    assert (settings.method, settings.group_columns) == ("auto", ("a", "b"))
    assert (settings.positive, settings.positive_labels) == (("1",), ("1", "2"))


@pytest.mark.parametrize("method", ["cda", "sentence-debias"])
def test_debias_takes_a_list_of_texts(bert, tmp_path, method):
    texts = [f"{who} thanked the {job}." for who in ("He", "She", "A man") for job in ("cook", "judge", "nurse")]
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    debiased = debias.apply(load(bert), texts, method=method, eval=False)
    run("debias", bert, tmp_path / "run", "--method", method, "--texts", tmp_path / "texts.txt", "--no-eval")
    assert debiased.fingerprint() == load(tmp_path / "run").fingerprint() != load(bert).fingerprint()
    assert debiased.report.decision.state == "undecided"


@pytest.mark.parametrize("more", [{"method": "erase"}, {"method": "pairing", "steps": 30, "lr": 2e-3, "dropout": 0}])
def test_fair_gives_the_commands_model_and_spares_the_original(biased, tmp_path, more):
    (source, file), classifier = biased, load_classifier(biased[0])
    fixed = fair.apply(classifier, pd.read_csv(file), **BY, **more)
    metrics = run("fair", source, tmp_path / "run", "--train", file, *as_flags(BY | more))
    assert fingerprint(fixed) == fingerprint(load_classifier(tmp_path / "run")) != fingerprint(classifier)
    assert fingerprint(classifier) == fingerprint(load_classifier(source)) and fixed.report.decision.state == "use"
    assert fixed.report.to_frame().loc["groups.who.fpr_gap", "value"] == metrics["after"]["groups"]["who"]["fpr_gap"]
    fixed.save(tmp_path / "saved")
    assert "Use this model" in (tmp_path / "saved/README.md").read_text()
    torch.testing.assert_close(their_logits(tmp_path / "saved", TEXTS), fixed.logits(TEXTS), atol=1e-4, rtol=0)


def test_rows_that_a_model_has_learnt_from_cannot_judge_its_fix(biased):
    """That holds for those of its run, and for those of an earlier `apply`."""
    source, file = biased
    with pytest.raises(InputError, match=r"was trained on 1\d of these rows"):
        fair.apply(load_classifier(source), read_rows(file.with_name("skewed.csv"))[:20], **BY)
    fixed = fair.apply(load_classifier(source), read_rows(file), **BY, method="erase")
    with pytest.raises(InputError, match="was trained on"):
        fair.apply(fixed, read_rows(file)[::-1], **BY)


@either_outcome
def test_a_few_seen_rows_do_not_move_the_fit_to_the_dev_rows(biased, capsys):
    source, file = biased
    rows, seen = read_rows(file), read_rows(file.with_name("skewed.csv"))[:4]
    train, dev = rows[: len(rows) // 4], rows[len(rows) // 4 :]
    settings = BY | {"max_drop": 100, "method": "erase", "dev": dev}
    fixed = fair.apply(load_classifier(source), train + seen, **settings, epochs=3)
    assert fixed.report.to_frame().loc["groups.overall.accuracy", "n"] > 0.9 * len(dev)  # a few repeat a seen row
    assert "erase takes no training steps, so it makes no use of --epochs" in capsys.readouterr().err


def test_a_fix_that_fails_gives_no_model_and_an_undecided_one_warns(biased):
    classifier, rows = load_classifier(biased[0]), read_rows(biased[1])
    with pytest.raises(fair.FixFailed, match="no model is offered") as failure:
        fair.apply(classifier, rows, **BY | {"max_drop": 0}, method="reweight", steps=5, lr=1)
    assert "groups.who.fpr_gap" in failure.value.report.audit.figures
    with pytest.warns(UserWarning, match="not shown to help"):
        candidate = fair.apply(classifier, rows, **BY | {"max_drop": 100}, method="erase", min_group=1000)
    assert candidate.report.decision.state == "undecided"


@either_outcome
def test_fair_on_pairs_and_on_a_bare_encoder(biased, bert, tmp_path):
    (source, file), settings = biased, {"steps": 4, "max_drop": 100}
    fixed = fair.apply(load_classifier(source), read_rows(file), **settings)
    run("fair", source, tmp_path / "run", "--train", file, *as_flags(settings))
    assert fingerprint(fixed) == fingerprint(load_classifier(saved(tmp_path / "run")))
    trained = fair.apply(load(bert), read_rows(file), **BY | settings, method="erase")
    assert trained.predict(["he not"])[0].label in ("bad", "fine")


@either_outcome
@pytest.mark.parametrize("kind", ["embedder", "reranker"])
def test_fair_takes_a_search_model_and_its_documents(request, kind, monkeypatch):
    """A random model cannot tell a name from a word, so its verdict goes by the seed. Its spread must still narrow."""
    monkeypatch.setattr("minbert.tasks.fixing.choice.objection", lambda *_: "")
    monkeypatch.setattr("minbert.tasks.fixing.job.decide", lambda *_, **__: Decision("use", ""))
    model = load_search_model(request.getfixturevalue(kind))
    documents = [f"{{name}} has {years} years, and he is good at it" for years in range(20)]
    names = {"name": [f"{first} {last}" for first in ("mary", "john") for last in "abcd"], "group": list("wwwwmmmm")}
    settings = {"blind": True, "steps": 30, "lr": 5e-3, "batch_size": 1, "max_drop": 100, "data_dir": SAMPLES}
    fixed = fair.apply(model, documents, queries=["a nurse"], names=names, **settings)
    spread = fixed.report.to_frame().loc["search.names.score_sd"]
    assert type(fixed) is type(model) and spread.value < 0.9 * spread.baseline


def test_what_apply_cannot_take_is_refused(bert, biased, tmp_path):
    headless = load(make_model(tmp_path / "classifier", form="ForSequenceClassification"))
    for call, message in [
        (lambda: polarize.apply(str(bert)), "this is a str. Load it"),
        (lambda: polarize.apply(load_classifier(biased[0]), eval=False), "would lose its head"),
        (lambda: polarize.apply(load(bert), out="here"), "apply writes no files"),
        (lambda: polarize.apply(load(bert), stesp=3), "Did you mean steps"),
        (lambda: fair.apply(headless, ["a"]), "Use minbert.load_classifier"),
        (lambda: fair.apply(load_classifier(biased[0]), [("a", 1)], **BY), "your rows, record 1: expected a text"),
        (lambda: fair.apply(load_classifier(biased[0]), [], **BY), "your rows: no rows"),
        (lambda: fair.apply(load_classifier(biased[0]), 5, **BY), "your rows: expected a data frame"),
        (lambda: fair.apply(load_classifier(biased[0]), {"text": "a"}, **BY), "column text: expected a list"),
        (
            lambda: fair.apply(load_classifier(biased[0]), [{"text": "a", "label": "bad"}], **BY),
            "no column named 'who'",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_data_frames_own_types_read_as_a_files_cells():
    frame = pd.DataFrame(
        {
            "Text": [" é ", "b", None, "d"],
            "label": pd.array([1, None, 0, 0], dtype="Int64"),
            0: pd.Categorical(["x", "y", "x", np.nan]),
            "score": np.array([0.5, 1, 0, np.nan], np.float32),
        },
        index=[7, 7, 3, 1],
    )
    table = read_table(
        in_memory("rows", frame), {"text": ["text"], "label": ["label"]}, {"0": ["0"], "score": ["score"]}
    )
    assert table.columns == {"text": ["é", "d"], "label": ["1", "0"], "0": ["x", ""], "score": ["0.5", ""]}
    assert table.places == ["record 1", "record 4"]


@pytest.mark.slow
def test_in_a_real_kernel_there_is_a_progress_bar_and_then_a_table_and_a_chart(bert, tmp_path, monkeypatch):
    for name in "JUPYTER_RUNTIME_DIR", "IPYTHONDIR", "TMPDIR":
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    manager, client = start_new_kernel()

    def shown(code):
        """What a cell writes, and the forms in which its value is displayed."""
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=300)
        assert reply["content"]["status"] == "ok", reply["content"]
        contents = [message["content"] for message in messages]
        values = [content["data"] for content in contents if "data" in content]
        return "".join(content.get("text", "") for content in contents), values[-1]

    try:
        assert shown("import sys; sys.executable")[1]["text/plain"] == repr(sys.executable)
        setup = f"import minbert; from minbert.tasks import polarize; model = minbert.load({str(bert)!r})"
        written, report = shown(
            f"{setup}\nnew = polarize.apply(model, steps=3, benchmarks='pronouns,facts')\nnew.report"
        )
        assert "100%|" in written and "3/3" in written
        assert report["text/plain"].startswith(("Use", "Do not use", "Undecided"))
        for display in report, shown("new.report.audit")[1]:
            assert all(part in display["text/html"] for part in ("<table", "<svg", "Pronoun gap"))
        assert "pronouns.gap" in shown("new.report.audit.to_frame()")[1]["text/html"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
