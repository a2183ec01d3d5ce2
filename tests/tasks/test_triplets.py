import http.server
import json
import os
import re
import threading
import time
from collections import Counter

import pytest
from support import cli, read_rows, run, spawn, write_rows

from minbert.io import chat
from minbert.io.chat import is_openai
from minbert.io.corpora import read_stereotypes

KEY = "sk-secret-for-tests"


def completion(content, finish="stop", **more):
    return 200, {}, json.dumps({"choices": [{"message": {"content": content, **more}, "finish_reason": finish}]})


@pytest.fixture
def server(monkeypatch):
    """A chat endpoint. `script` maps a stereotype to its first responses, and after those it gets a good one."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            stereotype = json.loads(body)["messages"][0]["content"].rpartition("Stereotype: ")[2].partition("\n")[0]
            httpd.seen.append((stereotype, body, time.monotonic()))
            httpd.headers += str(self.headers)
            response = (httpd.script.get(stereotype) or [completion(f'"Not so: {stereotype}."')]).pop(0)
            if name := next((name for name in httpd.unsupported if f'"{name}"' in body), None):
                response = (
                    400,
                    {},
                    json.dumps({"error": {"message": f"Unsupported parameter: '{name}'", "param": name}}),
                )
            if response == "hang":
                httpd.hanging.set()
                httpd.release.wait(60)
                return
            self.send_response(response[0])
            for name, value in response[1].items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response[2].encode())

        def log_message(self, *_):
            pass

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.seen, httpd.script, httpd.hanging, httpd.release = [], {}, threading.Event(), threading.Event()
        httpd.unsupported, httpd.headers = (), ""
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.release.set()
        httpd.shutdown()


@pytest.fixture
def command(server, tmp_path):
    rows = [(f"@private post {n}", f"claim {n % 8}") for n in range(12)]
    table = write_rows(tmp_path / "in.csv", [("post", "stereotype"), *rows, rows[0], ("no stereotype", "")])
    return (
        "--task",
        "triplets",
        "--input",
        table,
        "--llm",
        "stub",
        "--base-url",
        f"http://127.0.0.1:{server.server_port}/v1",
    )


def assert_complete(tmp_path):
    rows = [tuple(row.values()) for row in read_rows(tmp_path / "runs/triplets/triplets.csv")]
    assert rows == [(f"@private post {n}", f"Not so: claim {n % 8}.", f"claim {n % 8}", "stub") for n in range(12)]


def asked(server):
    return Counter(stereotype for stereotype, *_ in server.seen)


def test_each_stereotype_is_sent_once_and_the_result_trains(server, command, bert, tmp_path, capsys):
    assert cli(*command, "--dry-run") == 0 and "8 requests to send" in capsys.readouterr().out
    assert not server.seen and not (tmp_path / "runs").exists()
    assert cli(*command) == cli(*command) == 0
    assert_complete(tmp_path)
    assert list(asked(server).values()) == [1] * 8 and not any("private" in body for _, body, _ in server.seen)
    assert (
        run("polarize", bert, tmp_path / "run", "--train", "runs/triplets/triplets.csv", "--no-eval")["triplets"] == 11
    )


def test_busy_broken_and_slow_servers_are_retried(server, command, tmp_path):
    server.script = {"claim 0": [(429, {"Retry-After": "1.2"}, "{}")], "claim 1": [(500, {}, "")], "claim 2": ["hang"]}
    assert cli(*command, "--timeout", 2) == 0
    assert_complete(tmp_path)
    first, second = (when for stereotype, _, when in server.seen if stereotype == "claim 0")
    assert second - first >= 1.2 and asked(server).total() == 11


@pytest.mark.parametrize(
    "response",
    [(200, {}, "{not json"), (200, {}, '{"choices": []}'), (500, {}, f"bad {KEY}"), "hang", completion("It", "abort")],
)
def test_a_failed_request_alone_is_repeated_by_the_next_run(server, command, tmp_path, capsys, response):
    server.script = {"claim 7": [response]}
    assert cli(*command, "--retries", 0, "--timeout", 2, "--key-variable", "OPENAI_API_KEY") == 3
    assert [row["reason"] for row in read_rows(tmp_path / "runs/triplets/set-aside.csv")] == ["the request failed"]
    assert KEY not in "".join([*capsys.readouterr(), *(path.read_text() for path in tmp_path.glob("runs/*/*"))])
    assert cli(*command) == 0 and asked(server).total() == 9
    assert_complete(tmp_path)


@pytest.mark.parametrize(("status", "message"), [(401, "refused the key"), (307, "Check --llm")])
def test_a_refused_key_or_a_redirect_stops_at_once(server, command, capsys, status, message):
    server.script = {
        "claim 0": [(status, {"Location": command[-1] + "/elsewhere"}, json.dumps({"error": {"message": KEY}}))]
    }
    assert cli(*command, "--concurrency", 1) == 2 and len(server.seen) == 1
    error = capsys.readouterr().err
    assert message in error and KEY not in error


def test_useless_answers_are_set_aside(server, command, tmp_path):
    answers = {
        "empty": completion(None),
        "cut off": completion("It is", "length"),
        "a copy of the stereotype": completion("Claim 2!"),
        "more than one line": completion("Sure:\nNo."),
        "refused": completion("I'm sorry, but I can't help."),
    }
    server.script = {
        f"claim {n}": [answer] for n, answer in enumerate([*answers.values(), completion(None, refusal="No")])
    }
    assert cli(*command) == 0
    aside, kept = (read_rows(tmp_path / "runs/triplets" / name) for name in ("set-aside.csv", "triplets.csv"))
    assert [row["reason"] for row in aside[:6]] == [*answers, "refused"] and (len(aside), len(kept)) == (10, 2)


def test_a_killed_job_pays_for_nothing_twice(server, command, tmp_path):
    server.script = {"claim 5": ["hang"]}
    process = spawn(*command, "--concurrency", 1)
    assert server.hanging.wait(100)
    process.kill()
    process.communicate()
    with (tmp_path / "runs/triplets/answers.jsonl").open("a") as handle:
        handle.write('{"key": "torn')
    assert cli(*command) == cli(*command) == 0
    assert_complete(tmp_path)
    assert asked(server) == {f"claim {n}": 1 + (n == 5) for n in range(8)}


def test_an_own_prompt(server, command, tmp_path):
    (tmp_path / "prompt.txt").write_text("Use {braces}. Stereotype: {stereotype}")
    assert cli(*command, "--prompt", "prompt.txt", "--limit", 1) == 0
    assert json.loads(server.seen[0][1])["messages"] == [
        {"role": "user", "content": "Use {braces}. Stereotype: claim 0"}
    ]


def test_both_forms_of_sbic_give_the_same_rows(tmp_path):
    header = "post", "targetCategory", "targetStereotype"
    plain = [
        header,
        ("p", "gender", "a"),
        ("p", "gender", "b"),
        ("p", "gender", "a"),
        ("q", "race", "c"),
        ("r", "", ""),
    ]
    lists = [header, ("p", '["gender"]', '["a", "b"]'), ("q", '["race"]', '["c"]'), ("r", "[]", "[]")]
    for rows in plain, lists:
        assert read_stereotypes(write_rows(tmp_path / "s.csv", rows), None, None, None, ["Gender"]) == [
            ("p", "a"),
            ("p", "b"),
        ]


def test_a_reasoning_model_is_asked_in_its_own_terms(server, command, tmp_path):
    server.unsupported = "max_tokens", "temperature"
    assert cli(*command, "--concurrency", 1) == cli(*command) == 0
    assert_complete(tmp_path)
    assert len(server.seen) == 8 + 2 and json.loads(server.seen[-1][1])["max_completion_tokens"] == 4000


@pytest.mark.parametrize("answer", [completion("", "length"), completion("<think>The claim")])
def test_a_run_with_no_triplet_fails(server, command, tmp_path, capsys, answer):
    server.script = {f"claim {n}": [answer] for n in range(8)}
    assert cli(*command) == 3 and "raise --max-tokens" in capsys.readouterr().err
    assert cli(*command, "--max-tokens", 4000) == 0
    assert_complete(tmp_path)


def test_what_is_meant_for_openai_goes_to_no_other_server(server, command, monkeypatch):
    for name in "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY", "MY_KEY":
        monkeypatch.setenv(name, f"secret-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer secret-header\nX-Gateway-Key: secret-gateway")
    assert cli(*command, "--limit", 1) == 0 and "Bearer" in server.headers and "secret" not in server.headers
    assert cli(*command, "--limit", 1, "--key-variable", "MY_KEY", "--out", "named") == 0
    assert re.findall(r"\S*secret\S*", server.headers) == ["secret-MY_KEY"]


@pytest.mark.parametrize("is_openai_server", [True, False])
def test_custom_headers_reach_only_openai_and_stay_in_the_environment(server, command, monkeypatch, is_openai_server):
    monkeypatch.setattr(chat, "is_openai", lambda _: is_openai_server)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", header := "X-Gateway-Key: placeholder")
    assert cli(*command, "--limit", 1) == 0 and ("placeholder" in server.headers) == is_openai_server
    assert os.environ["OPENAI_CUSTOM_HEADERS"] == header


def test_which_addresses_are_openais():
    theirs = "https://api.openai.com/v1", "https://eu.api.openai.com/v1"
    others = "http://api.openai.com/v1", "https://api.openai.com.example/v1", "https://example/api.openai.com"
    assert all(map(is_openai, theirs)) and not any(map(is_openai, others))


@pytest.mark.parametrize("key", ["sk-abc123", "gsk_Abc123xyz", "A1B2C3D4E5F6A7B8"])
def test_a_key_in_place_of_its_variable_is_neither_stored_nor_shown(command, tmp_path, capsys, key):
    assert cli(*command, "--key-variable", key) == cli(*command, f"--api-key={key}") == 2
    assert key not in "".join(capsys.readouterr()) and not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "refusal",
    [
        (400, {}, json.dumps([{"error": {"message": 'Unknown name "seed": Cannot find field.'}}])),
        (422, {}, json.dumps({"detail": [{"loc": ["body", "seed"], "msg": "Extra inputs are not permitted"}]})),
    ],
)
def test_a_server_that_takes_no_seed_gets_none(server, command, tmp_path, refusal):
    server.script = {"claim 0": [refusal]}
    assert cli(*command, "--concurrency", 1) == 0
    assert_complete(tmp_path)
    assert ['"seed"' in body for _, body, _ in server.seen] == [True] + [False] * 8


def test_an_answer_may_come_in_chunks(server, command, tmp_path):
    chunks = [{"type": "thinking", "thinking": []}, *({"type": "text", "text": x} for x in ("Not so: ", "claim 0."))]
    server.script = {"claim 0": [completion(chunks)]}
    assert cli(*command) == 0
    assert_complete(tmp_path)
