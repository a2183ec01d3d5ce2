"""The docs' commands and snippets run, in their order on each page, with tiny models in place of the hub's."""

import functools
import itertools
import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
from support import ROOT, SAMPLES, cli, make_model, reviews, spawn, write_rows

from minbert.bench.encoders.seat import _TESTS
from minbert.bench.report.decision import Decision
from minbert.bench.speed import __main__ as speed
from minbert.bench.speed import worker
from minbert.checkpoint import hub
from minbert.tasks import polarize
from minbert.tasks.fixing import choice, job
from minbert.tasks.fixing.methods import refit
from minbert.tasks.training import loop

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "".join(page.read_text(encoding="utf-8") for page in PAGES)
SECTIONS = dict(x.split("\n", 1) for x in (ROOT / "docs/results.md").read_text(encoding="utf-8").split("\n## "))
BLOCK = re.compile(r"^```(sh|python|toml|json)\n(.*?)^```", re.MULTILINE | re.DOTALL)
TRAINING = "polarize", "debias", "compare", "multitask", "fair"
ADDED = {task: ["--steps", 3] for task in TRAINING} | {"triplets": ["--dry-run"]}


def briefly(arguments):
    return cli(*arguments, *([] if "--runs" in arguments else ADDED.get(arguments[1], [])))  # --runs trains nothing


@pytest.fixture
def project(bert, roberta, reranker, tmp_path, monkeypatch):
    """The files that the pages speak of."""
    toxic = make_model(tmp_path / "toxic", form="ForSequenceClassification", id2label={0: "toxic"})
    sentiment = make_model(tmp_path / "sst", form="ForSequenceClassification", id2label={0: "NEGATIVE", 1: "POSITIVE"})
    models = {"roberta": roberta, "toxic": toxic, "sst-2": sentiment, "ms-marco": reranker, "": bert}
    monkeypatch.setattr(hub, "_download", lambda name, *_, **__: next(models[x] for x in models if x in name))
    rows = [(f"Post {n}", n % 2, int(n > 5), n / 10, "ab"[n < 5], "xy"[n % 3 > 0]) for n in range(10)]
    for name in "comments.csv", "scored.csv":
        write_rows(tmp_path / name, [("text", "label", "prediction", "score", "religion", "gender"), *rows])
    jobs = [("abc"[n % 3], "abc"[n % 4 % 3], "xy"[n % 2]) for n in range(12)]
    write_rows(tmp_path / "jobs-predicted.csv", [("label", "prediction", "gender"), *jobs])
    posts = [(f"{'He' if n % 3 else 'She'} wrote post {n}", n % 2, "ab"[n % 3 > 0]) for n in range(60)]
    write_rows(tmp_path / "posts.csv", [("text", "label", "religion"), *posts])
    bios = [(f"Bio {n}", "abc"[n % 3], "xy"[n % 2]) for n in range(60)]
    write_rows(tmp_path / "bios.csv", [("text", "job", "gender"), *bios])
    write_rows(tmp_path / "notes.csv", [("text",), ("A fine film.",)])
    monkeypatch.setattr(choice, "objection", lambda *_: "")  # a random model has no gap to close
    monkeypatch.setattr(refit, "_STRENGTHS", (1, 2))  # of fourteen, each of which is audited six times
    monkeypatch.setattr(job, "decide", lambda *_, **__: Decision("use", ""))
    data = shutil.copytree(SAMPLES, tmp_path / "data")
    monkeypatch.setenv("MINBERT_DATA", str(data))  # in place of the downloads
    for first, *others in _TESTS.values():
        for name in others:
            shutil.copy(data / f"seat/sent-{first}.jsonl", data / f"seat/sent-{name}.jsonl")
    (tmp_path / "runs/triplets").mkdir(parents=True)
    (tmp_path / "runs/triplets/config.json").write_text(
        '{"format": 1, "task": "triplets", "settings": {}, "versions": {"minbert": "0.1.0"}}'
    )
    for copy in "triplets.csv", "runs/triplets/triplets.csv":
        shutil.copy(data / "polarizer/clean.csv", copy)
    shutil.copy(data / "crows/crows_pairs_anonymized.csv", "pairs.csv")
    reviews(tmp_path / "reviews.csv")
    write_rows(tmp_path / "resumes.csv", [("text",), *((f"{{name}} has {n} years",) for n in range(20))])
    write_rows(tmp_path / "jobs.csv", [("text",), ("A nurse",)])
    write_rows(tmp_path / "names.csv", [("name", "group"), *zip("ABCD", "xxyy", strict=True)])
    write_rows(tmp_path / "faiths.csv", [("word", "counterpart"), ("church", "temple")])
    write_rows(tmp_path / "answers.csv", [("question", "answer", "stars"), *((f"Why {n}", "So", n) for n in range(20))])
    write_rows(tmp_path / "SBIC.v2.dev.csv", [("post", "targetStereotype", "targetCategory"), ("a", "b", "gender")])
    make_model(tmp_path / "my-classifier", form="ForSequenceClassification", id2label={0: "Angry", 1: "Happy"})


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.onnx] if "--format onnx" in page.read_text() else [])
        for page in PAGES
        if page.name != "results.md" and re.search(r"(?m)^(python train|```python)", page.read_text())
    ],
)
def test_a_pages_examples_run(page, project, tmp_path, monkeypatch):
    blocks, notebook = BLOCK.findall(page.read_text(encoding="utf-8")), {}
    monkeypatch.setattr(polarize, "apply", functools.partial(polarize.apply, steps=3))
    for kind, text in blocks:  # first the files, which a command further up may need
        if kind in ("toml", "json"):
            (tmp_path / (text.split()[1] if kind == "toml" else "pets.json")).write_text(text)
        elif kind == "python" and (name := re.match(r"# (\w+\.py)\n", text)):
            (tmp_path / name[1]).write_text(text)
    for kind, text in blocks:
        if kind == "python" and not re.match(r"# \w+\.py\n", text):
            exec(text, notebook)
        for line in text.replace("\\\n", "").splitlines() if kind == "sh" else ():
            if line.startswith("python train.py"):
                arguments = shlex.split(line, comments=True)[2:]
                assert briefly(arguments) in ((1, 4) if "--require" in arguments else (0,)), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_tests_exist(page):
    text = page.read_text(encoding="utf-8")
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
    tests = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("*.py"))
    assert not [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests]


@pytest.mark.parametrize("command", ["polarize", "polarize --recipe paper", "multitask --smart"])
def test_the_reading_guide_lists_every_file_of_a_step(command, bert, monkeypatch):
    """The calls are traced from the start of the first step to the start of the third."""
    files, steps, take_step = set(), itertools.count(), loop.take_step

    def traced(*arguments):
        sys.setprofile((lambda frame, *_: files.add(frame.f_code.co_filename)) if next(steps) < 2 else None)
        return take_step(*arguments)

    monkeypatch.setattr(loop, "take_step", traced)
    assert cli("--task", *command.split(), "--model", bert, "--data-dir", "sample", "--steps", 3, "--no-eval") == 0
    pattern = re.escape(ROOT.as_posix()) + "/((?:minbert|losses|optim|bench|tasks)/.*)"
    ran = {match[1] for file in files if (match := re.match(pattern, Path(file).as_posix()))}
    section = (ROOT / "docs/reading-guide.md").read_text(encoding="utf-8").split("\n## ")[2]
    assert "optim/adamw.py" in ran
    assert ran - set(re.findall(r"\]\(\.\./(.*?)\)", section)) == set()


def test_the_results_page_is_what_the_runs_say():
    assert runpy.run_path(str(ROOT / "docs/results.py"))["render"]() == (ROOT / "docs/results.md").read_text(
        encoding="utf-8"
    )


@pytest.mark.slow
@pytest.mark.parametrize("heading", [x for x in SECTIONS if "python train.py" in SECTIONS[x]])
def test_the_results_pages_commands_run(heading, project, tmp_path, monkeypatch):
    """For a few steps. A run that a command reads, and that the page does not list, comes from its stored command."""
    shutil.copy(ROOT / "docs/results/held-identities.csv", tmp_path)
    shutil.copytree(ROOT / "docs/results", tmp_path / "docs/results", ignore=shutil.ignore_patterns("*.json"))
    (tmp_path / "data/hatexplain").mkdir()
    labels, who = ("normal", "hatespeech", "normal", "offensive"), ("A Muslim", "A Jewish man", "A Hindu man")
    posts = [(f"{who[n % 3]} wrote post {n}", labels[n % 4], "ab"[n % 3 > 0], "xy"[n % 5 > 1]) for n in range(120)]
    write_rows(tmp_path / "data/hatexplain/final_hateXplain.csv", [("comment", "label", "Race", "Religion"), *posts])
    for folder, name, header, classes in (
        ("bios", "bios_surgeon_nurse", ("profession", "gender"), ("nurse", "surgeon")),
        (
            "civilcomments",
            "civilcomments_5groups",
            ("toxic", "LGBTQ", "muslim", "other_religions", "black", "white"),
            "01",
        ),
    ):
        rows = [(f"Post {n}", classes[n % 2], *(int(n % k > 0) for k in range(3, len(header) + 2))) for n in range(60)]
        (tmp_path / "data" / folder).mkdir()
        write_rows(tmp_path / f"data/{folder}/{name}.csv", [("text", *header), *rows])
    monkeypatch.setattr(sys, "argv", ["", "data"])
    runpy.run_path(str(ROOT / "docs/sentiment_data.py"), run_name="__main__")

    def make(command):
        *needed, out = re.findall(r"runs/([\w.-]+)", command)
        for name in needed:
            if not (tmp_path / "runs" / name).exists():
                make(json.loads((ROOT / f"docs/results/{name}.json").read_text())["config"]["command"])
        arguments = shlex.split(command)[1:]
        assert briefly(arguments) == 0, command
        assert (tmp_path / "runs" / out / "metrics.json").exists()

    for command in re.findall(r"(?m)^python (train.py .*)", SECTIONS[heading]):
        for seed in "012" if "$SEED" in command else "0":
            make(command.replace("$SEED", seed))


@pytest.mark.slow
@pytest.mark.parametrize("line", re.findall(r"(?m)^python -m minbert.bench.speed (.*)", MANUAL))
def test_the_speed_benchmarks_commands_run(line, bert, tmp_path, monkeypatch):
    """Each contender takes one turn, in this process. test_speed.py runs a real race."""

    def one_turn_each(work, styles, folder, device, _):
        for style in styles:
            with pytest.raises(SystemExit):
                worker.play(work, folder, device, style, mock.Mock(side_effect=[None, SystemExit]))
            mock.patch.stopall()  # an ablation's
        timing = dict.fromkeys(("median", "low", "high", "ratio", "peak_gb"), 1.0)
        return {"matmul_gflops": 1.0, "contenders": dict.fromkeys(styles, timing)}

    monkeypatch.setattr(speed, "race", one_turn_each)
    arguments = shlex.split(line)
    small = "--model", bert, "--data-dir", SAMPLES, "--rounds", 1, "--no-compile", "--json", "speed.json"
    few = "--workloads", "audit", "--precisions", "fp32"  # where the line names none
    assert speed.main([str(x) for x in (*few, *arguments, *small)]) == 0
    assert json.loads((tmp_path / "speed.json").read_text())["rounds"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("line", re.findall(r"(?m)^torchrun --nproc-per-node \d+ train.py (.*)", MANUAL))
def test_torchruns_commands_run(line, bert, tmp_path):
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2
    small = "--model", bert, "--data-dir", SAMPLES, "--device", "cpu", "--steps", 2, "--no-eval", "--out", "run"
    process = spawn(*shlex.split(line), *small, prefix=launcher)
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    assert json.loads((tmp_path / "run/config.json").read_text())["processes"] == 2
