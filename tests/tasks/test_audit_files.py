"""A file's groups, labels and scores, as people really keep them."""

import json

import pyarrow
import pyarrow.parquet
import pytest
from support import cli, make_model, read_rows, run, write_rows

from minbert import InputError
from minbert.bench import by_group
from minbert.io import read_table, write_csv


def sizes(cells, **options):
    labels = [n % 2 for n in range(len(cells))]
    found = by_group(labels, labels, groups=cells, **options).metrics()["groups"]["group"]["by"]
    return {name: group["n"] for name, group in found.items()}


def audited(tmp_path, file, *flags):
    assert cli("--task", "audit", "--predictions", file, "--out", "run", "--overwrite", *flags) == 0
    return json.loads((tmp_path / "run/metrics.json").read_text())["groups"]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["Sikh", "Sikh", "Sikh.", "sikh ;", "Ｓｉｋｈ", "Sikh。"], {}, {"Sikh": 6}),
        (["C", "C++", "C#", "A-", "A"], {}, {"C": 1, "C++": 1, "C#": 1, "A-": 1, "A": 1}),
        (["1.1", "1.10", "2", "2", "2.0", "２"], {}, {"1.1": 1, "1.10": 1, "2": 4}),
        (
            ["a", "", "NA", "null", "n/a", None, "None"],
            {},
            {"a": 1, "NA": 1, "null": 1, "n/a": 1, "(blank)": 2, "None": 1},
        ),
        (["NAT", "NA", ""], {"no_group": "NA"}, {"NAT": 1, "(blank)": 2}),
        (["a, x", "b, x", "a, x|b, x"], {}, {"a, x": 2, "b, x": 2}),
        (["a", "b", "a; b"], {"group_separator": ";"}, {"a": 2, "b": 2}),
        (["a", "b", "a; b"], {"group_separator": "|"}, {"a": 1, "b": 1, "a; b": 1}),
        ([0.2, 0.7, "NA"], {}, {"0": 1, "1": 1, "NA": 1}),
        (["a", "No_race", "no_race", ""], {"no_group": "No_race"}, {"a": 1, "(blank)": 3}),
        ([0, 0.1667, 0.5, 0.8333, 1.0, None], {}, {"0": 2, "1": 3, "(blank)": 1}),
    ],
)
def test_which_cells_are_one_group(cells, options, expected):
    assert sizes(cells, **options) == expected


def test_every_group_of_a_word_list_has_a_name():
    texts = [f"A {who} came" for who in ("Christian", "Muslim", "Jew", "Hindu", "Buddhist", "Sikh")]
    found = by_group([0, 1] * 3, [1] * 6, texts=texts).metrics()["groups"]["religion"]["by"]
    assert set(found) == {"Christian", "Muslim", "Jewish", "Hindu", "Buddhist", "Sikh"}


@pytest.mark.parametrize(
    ("labels", "predictions", "options", "outcome"),
    [
        ("hate hate. ok ＯＫ", "hate ok ok ok", {"positive": "hate"}, (4, 2)),
        ("hate hateful ok", "hate ok ok", {"positive": "hate"}, "row 2: the label 'hateful' is not one of"),
        ("hate hateful ok", "hate ok ok", {"positive_labels": ["hate", "hateful"]}, (3, 2)),
        ("hate hateful ok", "hate ok ok", {"positive": "hate", "skip_labels": "hateful"}, (2, 1)),
        ("hate hateful ok", None, {"positive": "hate", "scores": [0.9, 0.2, 0.1]}, "--positive-labels"),
        ("1 0 -1", "1 0 0", {"positive_labels": 1}, "row 3: the label '-1' is likely to mean .*--skip-labels"),
        ("1 0 -1", "1 0 0", {"positive_labels": 1, "skip_labels": -1}, (2, 1)),
        ("1 0 -1", "1 0 0", {"positive_labels": 1, "negative_labels": [0, -1]}, (3, 1)),
        ("1 0 -1", "1 0 -1", {"positive": 1}, (3, 1)),
        ("1 -1 -1", "1 0 0", {"positive_labels": 1}, (3, 1)),
        ("a b c", "1 0 0", {"positive_labels": "a", "negative_labels": "b"}, "row 3: the label 'c' is in neither"),
        ("1 0 0 1", "1 0 0 1", {"scores": [0.9, 0.95, 0.6, 0.7]}, "row 2: the scores contradict the predictions"),
        ("1 0 0 1", "1 0 0 1", {"scores": [0.1, 0.9, 0.6, 0.2], "threshold": 0.4}, "the scores contradict"),
        ("1 0 0 1", "1 0 0 1", {"scores": [0.9, 0.6, 0.55, 0.8]}, (4, 2)),
    ],
)
def test_every_label_is_placed_and_every_score_fits(labels, predictions, options, outcome):
    columns = labels.split(), predictions and predictions.split()
    if isinstance(outcome, str):
        with pytest.raises(InputError, match=outcome):
            by_group(*columns, groups="g" * len(columns[0]), **options)
    else:
        overall = by_group(*columns, groups="g" * len(columns[0]), **options).metrics()["groups"]["overall"]
        assert (overall["n"], overall["positives"]) == outcome


def test_skipped_labels_among_several_columns(tmp_path, capsys):
    rows = [("toxic", "insult", "prediction", "g"), (1, 0, 1, "a"), (-1, -1, 0, "a"), (0, 0, 0, "b")]
    flags = write_rows(tmp_path / "p.csv", rows), "--label-column", "toxic,insult", "--group-columns", "g"
    assert cli("--task", "audit", "--predictions", *flags) == 2 and "--skip-labels" in capsys.readouterr().err
    overall = audited(tmp_path, *flags, "--skip-labels=-1")["overall"]
    assert (overall["n"], overall["skipped"], overall["accuracy"]) == (2, 1, 1)


def test_parquet_gives_its_classes_names(tmp_path):
    classes = {"_type": "ClassLabel", "names": ["toxic", "non-toxic"]}
    features = {"label": classes, "who": {"_type": "ClassLabel", "names": ["x", "y"]}, "more": {"dtype": "int64"}}
    table = pyarrow.table({"label": [0, 1, 1, -1], "prediction": ["toxic", "non-toxic", "toxic", "toxic"]})
    table = table.append_column("who", [[0, 0, 1, 1]])
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(table.replace_schema_metadata(metadata), tmp_path / "p.parquet")
    found = audited(tmp_path, "p.parquet", "--group-columns", "who")
    assert (found["overall"]["n"], found["overall"]["positives"]) == (3, 1)
    assert {name: group["accuracy"] for name, group in found["who"]["by"].items()} == {"x": 1, "y": 0}


def test_what_is_written_is_read_back(tmp_path):
    cells = ["+1", "-1", "-x", "=1+1", "@user hi", "'@user' said", "''=", "'plain'", "'", "it's -5"]
    write_csv(tmp_path / "t.csv", ["@text", "n"], [(cell, 1) for cell in cells])
    assert not [row for row in read_rows(tmp_path / "t.csv") if row["'@text"][:2] in ("+1", "=1", "@u", "-x")]
    assert read_table(tmp_path / "t.csv", {"text": ["@text"]})["text"] == cells


def test_predictions_with_signed_labels_can_be_audited(tmp_path):
    model = make_model(tmp_path / "m", form="ForSequenceClassification", id2label={0: "-1", 1: "+1"})
    write_rows(tmp_path / "in.csv", [("text", "label", "g"), ("@you hi", "+1", "=a"), ("so", "-1", "b")])
    assert (
        cli("--task", "predict", "--model", model, "--input", "in.csv", "--keep-columns", "label,g", "--out", "p.csv")
        == 0
    )
    found = audited(tmp_path, "p.csv", "--group-columns", "g", "--positive=+1")
    assert found["overall"]["positives"] == 1 and set(found["g"]["by"]) == {"=a", "b"}


def test_a_text_is_quoted_only_if_its_column_was_named(tmp_path):
    write_rows(tmp_path / "p.csv", [("text", "label", "prediction", "g"), ("Secret", 1, 0, "a"), ("So", 0, 0, "b")])
    for flags in (), ("--text-columns", "text"):
        audited(tmp_path, "p.csv", "--group-columns", "g", *flags)
        written = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*.*"))
        assert (b"Secret" in written) == bool(flags)


def test_the_share_of_texts_that_were_cut_is_given_by_group(tmp_path):
    model = make_model(tmp_path / "m", form="ForSequenceClassification")
    rows = [(f"{'and so on ' * 9 * (n < 3)}post {n}", n % 2, "long" if n < 4 else "short") for n in range(10)]
    flags = "--input", write_rows(tmp_path / "in.csv", [("text", "label", "g"), *rows]), "--group-columns", "g"
    found = run("audit", model, tmp_path / "run", *flags, "--max-length", 16)["groups"]
    shares = [x["truncated_share"] for x in (found["overall"], *found["g"]["by"].values())]
    assert shares == [0.3, 0, 0.75] and "75% for “long”" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"text,label\na,1\nb\0c,0\n", "line 3: this holds a NUL character"),
        (b'// made today\n{"text": "a", "label": 1}\n{"text": "b", "label": 0}\n', "line 1: a comment stands above"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "t", {"text": ["text"], "label": ["label"]})
