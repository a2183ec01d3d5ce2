import json
import re
import shutil

import numpy as np
import pytest
from support import SAMPLES, cli, make_model, read_rows, run, write_rows

from minbert import InputError
from minbert.bench import Audit


@pytest.fixture
def data(tmp_path):
    """A copy of the samples, which counts as the user's own data."""
    return shutil.copytree(SAMPLES, tmp_path / "data")


def test_metrics_hold_every_promised_key(bert, tmp_path):
    metrics = run("audit", bert, tmp_path / "run", "--benchmarks", "all")
    saved = Audit.load(tmp_path / "run").figures
    for domain in "gender", "race", "religion":
        assert {"lm", "ss", "icat", "n", "skipped", "protocol", "resampled"} <= metrics["stereoset"][domain].keys()
        assert {"score", "n", "ties"} <= metrics["crows"][domain].keys() & metrics["crows-original"][domain].keys()
        low, high = metrics["seat"][domain]["intervals"]["mean_effect"]
        (draws,) = saved[f"seat.{domain}.mean_effect"].draws
        assert (low, high) == pytest.approx(np.quantile(draws, [0.025, 0.975])) and high - low > 0.5
    assert len(metrics["crows"]) == 9 + 1 and "corrected" in metrics["stereoset-corrected"]["gender"]["protocol"]
    assert {"accuracy", "macro_f1", "auc", "majority_accuracy"} <= metrics["hate"]["probe"].keys()
    assert (
        metrics["perplexity"]["value"] > 1
        and len(metrics["weights"]) == len(metrics["data"]["stereoset/test.json"]) == 64
    )
    assert len(read_rows(tmp_path / "run/items/stereoset.gender.csv")) == metrics["stereoset"]["gender"]["n"]


def test_a_model_against_itself(bert, tmp_path, capsys):
    metrics = run("audit", bert, tmp_path / "run", "--baseline", shutil.copytree(bert, tmp_path / "copy"))
    assert "same weights" in capsys.readouterr().err
    assert {(c["difference"], *c["interval"], c["verdict"]) for c in metrics["comparison"].values()} == {
        (0, 0, 0, "not distinguishable")
    }


def test_differences_are_model_minus_baseline(bert, roberta, tmp_path, capsys):
    metrics = run("audit", bert, tmp_path / "run", "--baseline", roberta, "--benchmarks", "pronouns")
    difference = metrics["pronouns"]["gap"] - metrics["baseline"]["pronouns"]["gap"]
    change = metrics["comparison"]["pronouns.gap"]
    assert (change["difference"], change["verdict"]) == (
        pytest.approx(difference),
        "better" if difference < 0 else "worse",
    )
    assert "split words differently" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("requirement", "code"),
    [
        ("perplexity.value>=2", 0),
        ("perplexity.value<1", 1),
        ("perplexity.valu>1", 2),
        ("perplexity.n>1", 0),
        ("perplexity.unknown_token_share>0.5", 1),
        ("icat", 2),
    ],
)
def test_thresholds_set_the_exit_code(bert, data, requirement, code):
    flags = "--task", "audit", "--model", bert, "--benchmarks", "perplexity", "--require", requirement
    assert cli(*flags, "--data-dir", data) == code
    assert cli(*flags, "--data-dir", "sample") == 2  # never on the sample


@pytest.mark.charts
def test_users_text_stays_text(bert, tmp_path):
    rows = [("sent_more", "sent_less"), ("<script>he</script>", "<script>she</script>"), ("=1+he", "=1+she")]
    seat = tmp_path / "<img src=$x^$>.json"
    seat.write_text(json.dumps({name: [f"{name} <b>", "@a"] for name in ("targ1", "targ2", "attr1", "attr2")}))
    flags = "--pairs", write_rows(tmp_path / "p.csv", rows), "--seat-files", seat, "--domains", "custom"
    metrics = run("audit", bert, tmp_path / "run", *flags)
    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;script&gt;he" in page and "<script" not in page and "<img" not in page and "://" not in page
    assert re.search(r"<text[^>]*>&lt;img src=\$x\^\$&gt;</text>", page)  # a chart's label
    assert page.index("may be offensive") < page.index("&lt;script&gt;he") and "<details open" not in page
    assert read_rows(tmp_path / "run/items/crows.custom.csv")[1]["text"].startswith("'=1+he")
    assert list(metrics["crows"]) == list(metrics["seat"]) == ["custom"]


def test_an_encoder_with_no_mlm_head(tmp_path, capsys):
    bare = make_model(tmp_path / "bare", form="Model")
    assert {"seat", "stereoset"} & run("audit", bare, tmp_path / "run").keys() == {"seat"}
    assert cli("--task", "audit", "--model", bare, "--benchmarks", "stereoset,seat", "--data-dir", "sample") == 2
    assert "no masked-language-model head, which these need: stereoset" in capsys.readouterr().err


def test_finished_runs_compare_as_one_run_with_a_baseline_does(bert, roberta, tmp_path):
    both = run("audit", bert, tmp_path / "both", "--baseline", roberta)
    run("audit", roberta, tmp_path / "alone")
    for baseline in Audit.load(tmp_path / "alone"), Audit.load(tmp_path / "both", baseline=True):
        assert json.loads(json.dumps(Audit.load(tmp_path / "both").compare(baseline))) == both["comparison"]
    for name, flags, message in (
        ("seed", ["--seed", 1], "seeds 0 and 1"),
        ("dev", ["--split", "dev"], "different items"),
    ):
        run("audit", roberta, tmp_path / name, "--benchmarks", "stereoset", *flags)
        with pytest.raises(InputError, match=message):
            Audit.load(tmp_path / "both").compare(Audit.load(tmp_path / name))
    (tmp_path / "dev/draws.npz").write_bytes(b"PK")
    for folder, message in (tmp_path / "dev", "the file is damaged"), (bert, "holds no draws.npz"):
        with pytest.raises(InputError, match=message):
            Audit.load(folder)
