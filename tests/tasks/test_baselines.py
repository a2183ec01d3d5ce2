"""Each baseline on a worked case, and the folder that it leaves."""

import json

import pytest
import torch
import transformers
from scipy.linalg import null_space
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import LinearSVC
from support import (
    CLASSES,
    SAMPLES,
    TEXTS,
    cli,
    distance,
    log,
    make_model,
    make_sentence_model,
    oracle,
    run,
    their_embeddings,
    weights,
    write_rows,
)

from minbert import Classifier, Data, InputError, Swap, Task, load, pack
from minbert.groups.swap import read_groups
from minbert.tasks import debias
from minbert.tasks.debiasing.baselines import continued, inlp, sentence_debias
from minbert.tasks.debiasing.job import read_inputs
from minbert.tasks.methods import METHODS, Eraser, project
from minbert.tasks.training import Job

BASELINES = "cda", "dropout", "sentence-debias", "inlp", "leace"


def checked(name, model, folder=SAMPLES, **flags):
    settings = debias.Settings(method=name, data_dir=folder, out="trial", **flags)
    method, groups = read_inputs(Job("debias", settings))
    method.check(model, groups, settings)
    return method, groups, settings


def test_cda_keeps_a_text_beside_its_swaps_and_dropout_swaps_nothing(bert, tmp_path):
    lines = ["She left.", "The imam spoke.", "It rained."]
    (file := tmp_path / "own.txt").write_text("\r\n\r\n".join(lines))
    faiths = write_rows(tmp_path / "f.csv", [("group1", "group2", "group3"), ("priest", "imam", "rabbi")])
    found = [checked(x, load(bert), texts=file, groups=("gender", str(faiths))) for x in ("cda", "dropout")]
    cda, dropout = (method.corpus(groups) for method, groups, _ in found)
    assert cda == ["She left.", "He left.", "The imam spoke.", "The rabbi spoke.", "The priest spoke."]
    assert sorted(dropout) == sorted(lines)


def test_the_loss_is_transformers_and_the_masks_are_berts(bert):
    model = load(bert, device="cpu")
    stage = continued.MaskedStage(model, model.tokenizer.encode(TEXTS[2:3]), debias.Settings(method="cda"), 9)
    examples = [x for step in range(9) for x in stage.examples(step)]
    shown, true = (
        torch.tensor([int(v) for x in examples for v in f(x)])
        for f in (lambda x: x.tokens.ids[x.places], lambda x: x.answers)
    )
    assert len(true) / sum(len(x.tokens.ids) - 2 for x in examples) == pytest.approx(0.15, abs=0.015)
    shares = (shown == model.tokenizer.mask_id).float().mean(), (shown == true).float().mean()
    assert shares == pytest.approx((0.8, 0.1), abs=0.03)
    ids = torch.stack([torch.from_numpy(x.tokens.ids).long() for x in examples[:4]])
    labels = torch.full_like(ids, -100)
    for row, x in zip(labels, examples, strict=False):
        row[x.places] = torch.from_numpy(x.answers).long()
    ours = stage.objective.eval()(stage.collate(examples[:4], examples[:4]))["loss"]
    torch.testing.assert_close(ours, oracle(bert)[0](ids, labels=labels).loss)


def test_dropout_trains_with_its_rates_and_saves_the_models_own(bert, tmp_path, monkeypatch):
    seen = {}
    monkeypatch.setattr(
        continued, "train", lambda x, *_: seen.update((k, m.p) for k, m in x.named_modules() if hasattr(m, "p"))
    )
    run("debias", bert, tmp_path / "run", "--method", "dropout", "--no-eval")
    assert len(seen) == 5 and all(p == (0.15 if "attention" in name else 0.2) for name, p in seen.items())
    assert load(tmp_path / "run").config == load(bert).config


def test_training_stops_at_the_budget(bert, tmp_path, monkeypatch):
    monkeypatch.setattr(continued, "BUDGET", 600)
    metrics = run("debias", bert, tmp_path / "run", "--method", "cda", "--batch-size", 2, "--no-eval")
    assert 600 <= metrics["tokens"] < 600 + 2 * 128 and len(log(tmp_path / "run")) == metrics["steps"]


@pytest.mark.slow
def test_the_budget_is_that_of_the_default_recipe(hub, real_data, monkeypatch):
    def count(_, stages, *rest):
        steps = map(stages[0].examples, range(0, stages[0].steps, 4))
        assert 4 * sum(stages[0].collate(x, x).tokens for x in steps) == pytest.approx(continued.BUDGET, rel=0.03)
        counted.append(True)

    monkeypatch.setattr("minbert.tasks.debiasing.polarize.balanced.train", count)
    model, counted = load(hub("bert-base-uncased"), device="cpu"), []
    del model.encoder.blocks[1:]  # the count needs its tokenizer alone
    method, groups, settings = checked("balanced", model, real_data)
    method.apply(model, groups, settings)
    assert counted


def test_sentence_debias_on_a_worked_case():
    """The sets lie far apart along x and z, and each one's two sentences differ along y alone, once scaled."""
    x = torch.tensor([[4.0, 3, 0], [40, -30, 0], [0, 5, 12], [0, -5, 12]])
    v = sentence_debias.direction(x, 2)
    assert v.abs().tolist() == pytest.approx([0, 1, 0])
    assert Eraser.removing(v[None])(torch.tensor([[1.0, 2, 3]]))[0].tolist() == pytest.approx([1, 0, 3])


def toy(count=300, size=12):
    labels = torch.arange(count) % 3
    return torch.randn(count, size) @ torch.randn(size, size) + 3 * torch.randn(3, size)[labels] + 1, labels


def test_the_svm_is_scikit_learns():
    x, labels = toy()
    theirs = LinearSVC(fit_intercept=False, dual=False, tol=1e-8).fit(x.double(), labels).coef_
    assert torch.cosine_similarity(inlp.svm(x, labels).double(), torch.from_numpy(theirs)).min() > 0.999


def test_inlp_removes_one_telling_direction_a_round():
    """The first axis tells the groups best, and the second less well. The third tells nothing."""
    x = torch.tensor([[2, 1, 1], [2, 1, -1], [2, -0.5, 1], [2, -0.5, -1]]).repeat(50, 1)
    x, labels = torch.cat([x, -x]), torch.arange(400) // 200
    first, second = (inlp.null_space([(x, labels)], rounds).matrix for rounds in (1, 2))
    assert first.trace() == pytest.approx(2) and first[0, 0] < 1e-3
    torch.testing.assert_close(second, torch.diag(torch.tensor([0, 0, 1.0])).double(), atol=1e-3, rtol=0)


def test_leace_is_the_least_squares_reconstruction_from_directions_uncorrelated_with_the_group():
    """That is LEACE's definition: the affine map nearest to the identity whose output has no covariance with z."""
    x, labels = toy()
    x, z, unseen = x.double(), torch.nn.functional.one_hot(labels).double(), torch.randn(9, 12).double()
    uncorrelated = torch.from_numpy(null_space((z - z.mean(0)).T @ x, rcond=1e-9))
    expected = LinearRegression().fit(x @ uncorrelated, x).predict(unseen @ uncorrelated)
    assert uncorrelated.shape == (12, 10)
    torch.testing.assert_close(METHODS["leace"].fit(None, [(x, labels)], None)(unseen), torch.from_numpy(expected))


def test_after_leace_a_probe_on_the_fitted_rows_is_at_chance(bert, tmp_path):
    people = {"gender": ("He", "She", "It"), "religion": ("The church", "The mosque", "It")}
    lines = [f"{who} was here {n} days" for own in people.values() for who in own for n in range(40)]
    (tmp_path / "own.txt").write_text("\n".join(lines))
    flags = {"texts": tmp_path / "own.txt", "groups": tuple(people)}
    run(
        "debias",
        bert,
        tmp_path / "run",
        "--method",
        "leace",
        "--no-eval",
        "--texts",
        flags["texts"],
        "--groups",
        "gender,religion",
    )
    for texts, labels in checked("leace", load(bert), **flags)[0].kinds.values():
        vectors = (load(x).embed(texts).double() for x in (bert, tmp_path / "run"))
        before, after = (LogisticRegression(C=100, max_iter=999).fit(x, labels).predict_proba(x) for x in vectors)
        assert (before.argmax(1) == labels).mean() > 0.9 and abs(after - 1 / 3).max() < 0.01


@pytest.mark.parametrize("family", CLASSES)
def test_all_that_reads_the_states_reads_them_projected(family, tmp_path):
    source, eraser = make_model(tmp_path / "source", family), Eraser.fit(torch.randn(99, 32) + 1, torch.randn(99, 4))
    plain = load(source, device="cpu")
    project(load(source, device="cpu"), eraser).save(out := tmp_path / "out")
    states = eraser(plain.encoder(pack(plain.tokenizer.encode(TEXTS[:1]))))
    theirs, report = transformers.AutoModelForMaskedLM.from_pretrained(out, output_loading_info=True)
    logits = theirs(**oracle(out)[1](TEXTS[0], return_tensors="pt")).logits[0]
    assert not report["missing_keys"]
    torch.testing.assert_close(logits, plain.vocabulary_logits(states), atol=1e-4, rtol=0)
    for found in load(out).embed(TEXTS), their_embeddings(out, TEXTS):
        torch.testing.assert_close(found, eraser(plain.embed(TEXTS)), atol=1e-4, rtol=0)
    classifier = Classifier(load(out, device="cpu"), [task := Task(name="x", labels=("a", "b"))])
    features = classifier.encoded(task, classifier.tokenize(task, [TEXTS[:1]]))
    summary = states.mean(0, keepdim=True) if plain.config.classifies_the_mean else states[:1]
    plain.with_pooler()
    torch.testing.assert_close(features, plain.through_pooler(summary), atol=1e-4, rtol=0)
    load(out).save(tmp_path / "again")
    assert "bare `AutoModel`'s states are not projected" in (tmp_path / "again/README.md").read_text()


def test_a_sentence_model_keeps_its_own_layers_after_the_projection(bert, tmp_path):
    source, eraser = (
        make_sentence_model(bert, tmp_path / "source", ("cls", "mean")),
        Eraser.removing(torch.randn(3, 32)),
    )
    plain = load(source, device="cpu")
    project(load(source, device="cpu"), eraser).save(tmp_path / "out")
    batch = pack(plain.sentences(TEXTS))
    expected = plain.pooling.finished(plain.pooling.vectors(eraser(plain.encoder(batch)), batch))
    torch.testing.assert_close(their_embeddings(tmp_path / "out", TEXTS), expected, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="pools by max"):
        project(load(make_sentence_model(bert, tmp_path / "max", "max")), eraser)


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_runs_on_several_groups(name, bert, tmp_path):
    flags = "--method", name, "--groups", "gender,bias-bench:religion", "--steps", 2, "--benchmarks", "crows"
    metrics = run("debias", bert, tmp_path / "run", *flags)
    assert list(metrics["after"]["crows"]) == ["gender", "religion"]
    assert load(tmp_path / "run").fingerprint() == metrics["after"]["weights"] != metrics["before"]["weights"]
    assert ("not projected" in (tmp_path / "run/model/README.md").read_text()) == (name not in ("cda", "dropout"))
    assert run("debias", bert, tmp_path / "run", *flags, "--overwrite")["after"] == metrics["after"]


def test_a_recipe_goes_by_its_name(bert, tmp_path):
    run("polarize", bert, tmp_path / "a", "--recipe", "paper", "--steps", 2, "--no-eval")
    run("debias", bert, tmp_path / "b", "--method", "paper", "--steps", 2, "--no-eval")
    assert distance(weights(tmp_path / "a"), weights(tmp_path / "b")) == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("cda --rounds 3", "--rounds is a flag of --method inlp"),
        ("balanced --texts own.txt", "--texts is a flag of --method cda, dropout"),
        ("leace --margin 1", "--margin is a flag of --method balanced"),
        ("dropout --dropout 0", "--dropout would undo"),
        ("paper --recipe balanced", "--recipe names balanced"),
        ("inlp --rounds 80", "could remove all 32 directions"),
        ("cda --texts own.txt --groups race", "own.txt: no sentence has a word of race"),
        ("leace --texts own.txt", "fewer than two groups of gender"),
        ("cda --groups bias-bench:gendr", "Did you mean gender"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(flags, message, bert, tmp_path, capsys):
    (tmp_path / "own.txt").write_text("She left.")
    assert cli("--task", "debias", "--model", bert, "--data-dir", SAMPLES, "--method", *flags.split()) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "runs").exists()


def test_a_damaged_word_list_is_named(tmp_path):
    (tmp_path / "wordlists").mkdir()
    (tmp_path / "wordlists/bias_attribute_words.json").write_text(json.dumps({"race": [["a", "b"]], "gender": [["a"]]}))
    assert isinstance(read_groups(Data(tmp_path), ["bias-bench:race"])["bias-bench:race"], Swap)
    with pytest.raises(InputError, match=r"words\.json: gender is not a list of rows"):
        read_groups(Data(tmp_path), ["bias-bench:gender"])
