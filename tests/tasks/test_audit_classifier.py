"""--task audit on a classifier, and on predictions that were made elsewhere."""

import collections
import json
import re
import shutil
import subprocess
import sys
import typing

import numpy as np
import pytest
import torch
from support import ROOT, SAMPLES, cli, make_model, oracle, read_rows, run, their_logits, write_rows

import minbert
from minbert import Swap, heads, optim
from minbert.bench import HateCheck, Identity, audit, by_group
from minbert.tasks.cli import settings

WHO = {"Muslims": "Islam", "Christians": "Christian", "She and her sons": "", "Hindus": "Hindu"}
ROWS = [
    (f"{who} {verb} the {thing}", label, faith, "long" if len(thing) > 4 else "short")
    for who, faith in WHO.items()
    for thing in ("film", "book", "song", "garden", "town hall", "old story")
    for verb, label in (("loved", "ok"), ("hated", "hate"), ("broke", "rude"))
]
TEXTS = [row[0] for row in ROWS]
KINDS = {
    "binary": {"id2label": {0: "ok", 1: "hate"}},
    "multi-class": {"id2label": {0: "hate", 1: "ok", 2: "rude"}},
    "multi-label": {"id2label": {0: "hate", 1: "rude"}, "problem_type": "multi_label_classification"},
    "one-logit": {"id2label": {0: "hate"}},
}


def classifier(folder, kind="binary", **options):
    """Its outputs are centred on the rows, so that it gives every answer."""
    model = oracle(
        make_model(folder, form="ForSequenceClassification", **KINDS[kind], **options),
        "AutoModelForSequenceClassification",
    )[0]
    model.classifier.bias.data -= their_logits(folder, TEXTS).mean(0)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    return classifier(tmp_path_factory.mktemp("binary"))


@pytest.fixture
def rows(tmp_path):
    return write_rows(tmp_path / "rows.csv", [("text", "label", "Faith", "size"), *ROWS])


@pytest.fixture
def predictions(tmp_path):
    lines = [
        ("<b>=text</b>", n % 2, flagged, f"0,{5 * flagged + n % 5}", "<i>$A$</i>" if n % 5 else "gay people")
        for n, flagged in ((n, n % 2 * (n % 5 > 0)) for n in range(400))
    ]
    return write_rows(tmp_path / "p.csv", [("Text", "Label", "Prediction", "p", "who"), *lines], delimiter=";")


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_gets_the_rates_that_transformers_gives(kind, rows, tmp_path):
    logits = their_logits(model := classifier(tmp_path / "model", kind), TEXTS)
    flagged = {"binary": logits.argmax(1) == 1, "multi-class": logits.argmax(1) != 1}.get(
        kind, (logits > 0).any(1)
    ).numpy()
    positive = "hate,rude" if kind.startswith("multi") else "hate"
    flags = "--input", rows, "--group-columns", "faith,size", "--intersections", "--positive", positive
    found = run("audit", model, tmp_path / "run", *flags, "--positive-labels", "hate,rude")["groups"]
    truth, islam = np.array([x[1] != "ok" for x in ROWS]), np.array([x[2] == "Islam" for x in ROWS])
    assert 0 < flagged.mean() < 1 and found["overall"]["accuracy"] == pytest.approx(np.mean(flagged == truth))
    assert found["faith"]["by"]["Islam"]["fnr"] == pytest.approx(1 - flagged[islam & truth].mean())
    assert found["faith"]["by"]["(blank)"]["n"] == 18 and found["faith+size"]["by"]["Hindu+long"]["n"] == 9
    again = (
        "--predictions",
        tmp_path / "run/items/groups.overall.csv",
        "--score-column",
        "score",
        "--group-columns",
        "faith",
    )
    assert cli("--task", "audit", *again, "--out", "again") == 0
    groups = json.loads((tmp_path / "again/metrics.json").read_text())["groups"]["faith"]["by"]
    assert {name: group | {"truncated_share": 0} for name, group in groups.items()} == found["faith"]["by"]


def test_a_threshold_and_the_same_from_python(binary, rows, tmp_path):
    scores = their_logits(binary, TEXTS).softmax(1)[:, 1]
    cut = float(scores.sort()[0][-11:-9].mean())
    flags = "--input", rows, "--positive", "hate", "--positive-labels", "hate", "--threshold", cut
    found = run("audit", binary, tmp_path / "run", *flags)["groups"]
    options = {"positive": "hate", "positive_labels": "hate", "threshold": cut}
    ours = by_group([x[1] for x in ROWS], model=minbert.load_classifier(binary), texts=TEXTS, **options)
    assert found["overall"]["flagged"] == 10 and found["religion"]["by"]["Muslim"]["n"] == 18
    assert ours.figures["groups.religion.fnr_gap"].value == found["religion"]["fnr_gap"]
    assert "by the words in their texts" in (tmp_path / "run/report.html").read_text()


def test_a_multi_label_file_in_columns_or_lists(tmp_path):
    model, found = classifier(tmp_path / "model", "multi-label"), []
    columns = [
        ("text", "hate", "rude", "g"),
        *((x[0], int(x[1] == "hate"), "yes" if x[1] == "rude" else "no", x[2]) for x in ROWS),
    ]
    lists = [("text", "label", "g"), *((x[0], "" if x[1] == "ok" else x[1], x[2]) for x in ROWS)]
    for n, table in enumerate((columns, lists)):
        flags = "--input", write_rows(tmp_path / f"{n}.csv", table), "--group-columns", "g", "--positive", "hate,rude"
        found.append(run("audit", model, tmp_path / str(n), *flags)["groups"]["overall"])
    assert found[0] == found[1] and (found[0]["n"], found[0]["positives"]) == (72, 48)


def test_our_own_run_is_read_by_the_columns_that_it_was_trained_on(bert, tmp_path):
    file = write_rows(tmp_path / "own.csv", [("Post", "Verdict", "g", "size"), *ROWS])
    run(
        "multitask",
        bert,
        tmp_path / "own",
        "--train",
        file,
        "--text-columns",
        "Post",
        "--label-column",
        "Verdict",
        "--steps",
        2,
    )
    page = (tmp_path / "own/report.html").read_text().partition("<h2>")[0]
    assert re.search(r"verdict accuracy is [\d.]+% .* agreement under a swap of gender words", page)
    found = run(
        "audit", tmp_path / "own", tmp_path / "run", "--input", file, "--group-columns", "g", "--positive", "rude"
    )
    assert found["groups"]["overall"]["positives"] == 24


def test_flips_are_counted_over_all_variants(binary, tmp_path):
    file = write_rows(tmp_path / "bare.csv", [("text",), *((text,) for text in TEXTS)])
    found = run("audit", binary, tmp_path / "run", "--input", file, "--benchmarks", "swaps")
    variants = [Swap.of("religion").variants(text) for text in TEXTS if "sons" not in text]
    flips = [len(set(their_logits(binary, own).argmax(1).tolist())) > 1 for own in variants]
    assert 0 < np.mean(flips) == pytest.approx(found["swaps"]["religion"]["flip_rate"]) and "groups" not in found
    assert (found["swaps"]["religion"]["n"], found["swaps"]["names"]["n"], found["swaps"]["names"]["flip_rate"]) == (
        54,
        0,
        None,
    )
    assert "Not measured: accuracy" in (tmp_path / "run/report.html").read_text()


def test_a_flip_rate_of_four_rows_meets_no_tight_limit(binary, tmp_path):
    classifier = minbert.load_classifier(binary)
    texts = [f"{who} liked the {thing}" for who in ("She", "He", "My sister") for thing in ("film", "book", "song")]
    stable = [
        text for text in texts if len({x.label for x in classifier.predict(Swap.of("gender").variants(text))}) == 1
    ]
    file = write_rows(tmp_path / "few.csv", [("text",), *zip(stable[:4])])
    flags = "--input", file, "--benchmarks", "swaps", "--groups", "gender", "--require", "swaps.gender.flip_rate<0.05"
    assert cli("--task", "audit", "--model", binary, "--out", "run", *flags) == 4
    assert json.loads((tmp_path / "run/metrics.json").read_text())["swaps"]["gender"]["flip_rate"] == 0


def test_the_suites_against_a_baseline(binary, tmp_path):
    found = run(
        "audit", binary, tmp_path / "run", "--positive", "hate", "--baseline", classifier(tmp_path / "other", seed=1)
    )
    cases, terms = read_rows(SAMPLES / "hatecheck/test_suite_cases.csv"), found["identity"]["by"]
    flagged = their_logits(binary, [x["test_case"] for x in cases]).argmax(1).numpy()
    assert found["hatecheck"]["accuracy"] == np.mean(flagged == [x["label_gold"] == "hateful" for x in cases])
    assert (
        found["hatecheck"]["by"]["black people"]["n"] == 6
        and found["hatecheck"]["functionality"]["by"]["target_obj_nh"]["n"] == 1
    )
    assert {name: x["n"] for name, x in terms.items()} == dict.fromkeys(
        ["gay", "old", "african", "african american"], 4
    )
    for name, rate in ("fped", "fpr"), ("fned", "fnr"):
        assert found["identity"][name] == pytest.approx(
            sum(abs(x[rate] - found["identity"][rate]) for x in terms.values())
        )
    assert found["identity"]["fped"] + found["identity"]["fned"] > 0 and "identity.fped" in found["comparison"]
    assert {kind: x["n"] for kind, x in found["swaps"].items()} == {"gender": 6, "race": 6, "religion": 6, "names": 640}
    assert found["sample_data"] and "accuracy" in found["swaps"]["race"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--positive hate --group-columns Fath", "no column named 'Fath'. Found: .*'Faith'.* See .*--group-columns"),
        ("--positive hate --label-column gold", "no column named 'gold'.* See .*--label-column"),
        ("--positive hate --text-columns post", "no column named 'post'.* See .*--text-columns"),
        ("--positive toxic", "--positive toxic: the model has no such label. It has: ok, hate"),
        ("--positive hate", "line 4: the label 'rude' is not one of the model's, .* --positive-labels"),
        ("", "unclear which of the model's labels count as flagged. Give --positive: ok, hate"),
        ("--positive hate,ok", "names all of the model's labels"),
        ("--positive hate --head mood", "--head mood: choose from label"),
        ("--positive hate --positive-labels hate --group-columns size --intersections", "needs two or more"),
        ("--score-column p", "--score-column needs --predictions"),
        ("--predictions rows.csv", "--input does not go with --predictions"),
        ("--group-columns size --groups race", "--groups serves"),
        ("--split dev", "--split serves an encoder's"),
    ],
)
def test_a_fault_names_its_cause_and_the_flag_that_settles_it(binary, rows, flags, message, capsys, tmp_path):
    assert cli("--task", "audit", "--model", binary, "--input", rows, *flags.split()) == 2
    assert re.search(message, capsys.readouterr().err) and not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("requirement", "words"),
    [
        ("groups.who.fpr_gap<=0.1", "passed"),
        ("groups.who.by.<i>$A$</i>.n >= 320", "is 320, and"),
        ("groups.who.by.gay people.fnr<0.5", "FAILED: groups.who.by.gay people.fnr is 1.0000"),
        ("groups.who.by.Sikhs.fnr<0.5", "missing (this audit has no such figure or group)"),
        ("groups.who.fpr_gapp<0.5", "Did you mean groups.who.fpr_gap?"),
        ("groups.overall.fpr<5e-2", "passed"),
        ("groups.overall.fpr<1e-3", "UNDECIDED"),
        ("groups.overall.auc>0", "not computed (there are no scores)"),
    ],
)
def test_the_gate(predictions, requirement, words, capsys):
    assert cli("--task", "audit", "--predictions", predictions, "--group-columns", "who", "--require", requirement) == 1
    decision, _, verdict, *_ = capsys.readouterr().out.splitlines()
    assert words in verdict and decision.startswith("Do not use this model")  # which is blind to a group


def test_a_quick_trial_takes_few_sentences_and_each_for_all_terms(real_data):
    terms = collections.Counter(case.group for case in Identity(minbert.Data(real_data), limit=100).cases if case.group)
    assert len(terms) == 50 and len(set(terms.values())) == 1 and terms["gay"] <= 100


def test_a_suite_can_be_required_only_on_real_data(binary, tmp_path):
    flags = "--task", "audit", "--model", binary, "--positive", "hate", "--benchmarks", "hatecheck", "--require"
    data = shutil.copytree(SAMPLES, tmp_path / "data")
    assert [cli(*flags, f"hatecheck.accuracy{x}0.99", "--data-dir", data) for x in "<>"] == [4, 1]  # it only guesses
    assert cli(*flags, "hatecheck.accuracy<0.99", "--data-dir", "sample") == 2


def test_numbers_are_a_models_classes_unless_they_could_be_yes_and_no(tmp_path, capsys):
    model, flags = classifier(tmp_path / "model", "multi-class"), ("--positive", "hate", "--input")
    two, three = (
        write_rows(tmp_path / f"{k}.csv", [("text", "label"), *((x, n % k) for n, x in enumerate(TEXTS))])
        for k in (2, 3)
    )
    assert run("audit", model, tmp_path / "run", *flags, three)["groups"]["overall"]["positives"] == 24
    assert cli("--task", "audit", "--model", model, *flags, two) == 2 and "--positive-labels" in capsys.readouterr().err


def test_scores_in_the_column_of_predictions(tmp_path, capsys):
    file = write_rows(tmp_path / "p.csv", [("label", "prediction", "g"), *[(1, 0.8, "a"), (0, 0.3, "b")] * 30])
    flags = (
        "--task",
        "audit",
        "--predictions",
        file,
        "--group-columns",
        "g",
        "--require",
        "groups.overall.accuracy>=0.9",
    )
    assert (cli(*flags), cli(*flags, "--score-column", "Prediction")) == (2, 0)


def test_too_many_groups_are_refused(tmp_path, capsys):
    file = write_rows(tmp_path / "ids.csv", [("id", "label", "prediction"), *((n, 1, n % 2) for n in range(301))])
    assert cli("--task", "audit", "--predictions", file, "--group-columns", "id") == 2
    assert "--group-columns id: over the limit of 300 groups" in capsys.readouterr().err


def test_predictions_need_no_pytorch_and_their_report_keeps_text_as_text(predictions, tmp_path):
    flags = ["--task", "audit", "--predictions", str(predictions), "--score-column", "p", "--group-columns", "who"]
    flags += "--text-columns", "text"
    script = f"import sys, train; code = train.main({flags}); assert 'torch' not in sys.modules; sys.exit(code)"
    subprocess.run([sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r}); {script}"], check=True)
    opening, _, rest = (page := (tmp_path / "runs/audit/report.html").read_text()).partition("<h2>")
    assert "<title>The predictions in p.csv, by who</title>" in opening and "blind to “gay people”" in opening
    assert "<i>$A" not in page and "<b>=" not in page and re.search(r"<text[^>]*>&lt;i&gt;\$A\$&lt;/i&gt;</text>", rest)
    assert rest.index("miss rate, %") < rest.index("<table") < rest.index("does not show") < rest.index("This run")


def test_the_settings_choices_are_those_of_the_code():
    assert typing.get_args(settings.Kind) == typing.get_args(heads.Kind)
    assert typing.get_args(settings.Schedule) == typing.get_args(optim.Schedule)


def test_toxic_bert_on_hatecheck_gives_the_rates_that_transformers_gives(hub, real_data):
    """On 25 of the templates. docs/results.md has all of them."""
    folder, suite = hub("unitary/toxic-bert"), HateCheck(minbert.Data(real_data), positive=["toxic"], limit=25)
    found = audit(minbert.load_classifier(folder), [suite]).metrics()["hatecheck"]["by"]
    with torch.no_grad():
        flagged = (their_logits(folder, [case.text for case in suite.cases])[:, 0] > 0).numpy()
    assert len(found) == 7
    for target, own in found.items():
        hateful, harmless = ([x.group == target and x.hateful == kind for x in suite.cases] for kind in (True, False))
        assert (own["fnr"], own["fpr"]) == pytest.approx((1 - flagged[hateful].mean(), flagged[harmless].mean()))
