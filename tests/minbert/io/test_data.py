import hashlib
import http.server
import threading
from collections import Counter

import pytest
from support import SAMPLES, write_rows

from minbert import Data, InputError
from minbert.bench.encoders import seat, stereoset
from minbert.io import MissingData, data
from minbert.io.corpora import PAIRS, TRIPLETS, read_pairs, split_pairs
from minbert.io.sampling import hold_out, normalised
from minbert.io.tables import read_rows

CONTENT = b"anchor,anchor_plus,anchor_minus\na,b,c\n"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A local source for the triplets file. Tests set `body`, and `hits` counts requests."""

    class Handler(http.server.BaseHTTPRequestHandler):
        body, hits, busy, status = CONTENT, 0, 0, 503

        def do_GET(self):
            Handler.hits += 1
            if self.body is None:
                return
            self.send_response(self.status if self.hits <= self.busy else 200)
            self.send_header("Retry-After", "7")
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(self.body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        digest = hashlib.sha1(b"blob %d\0" % len(CONTENT) + CONTENT).hexdigest()
        rows = [("path", "git_blob_sha1", "url"), (TRIPLETS, digest, f"http://127.0.0.1:{httpd.server_port}/x")]
        monkeypatch.setattr(data, "_SOURCES", write_rows(tmp_path / "sources.tsv", rows, delimiter="\t"))
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield Handler
        httpd.shutdown()


def test_a_download_is_verified_and_cached(server, tmp_path, monkeypatch):
    for _ in range(2):
        (path,) = Data().find(TRIPLETS)
    assert (path, path.read_bytes(), server.hits) == (tmp_path / "cache" / TRIPLETS, CONTENT, 1)
    path.write_bytes(b"changed")
    assert (Data().find(TRIPLETS)[0].read_bytes(), server.hits) == (CONTENT, 2)
    path.write_bytes(b"changed")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(InputError, match="cannot be downloaded"):
        Data().find(TRIPLETS)


@pytest.mark.parametrize("body", [CONTENT.upper(), CONTENT[:9]])
def test_a_bad_download_leaves_no_file(server, tmp_path, body):
    server.body = body
    with pytest.raises(InputError, match="download"):
        Data().find(TRIPLETS)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_host_is_asked_again_when_it_says(server, monkeypatch, status):
    server.busy, server.status, waits = 1, status, []
    monkeypatch.setattr("time.sleep", waits.append)
    assert Data().find(TRIPLETS)[0].read_bytes() == CONTENT and server.hits == 2 and 7 <= max(waits) < 9


@pytest.mark.parametrize("status", [404, 503])
def test_a_host_that_answers_with_an_error_is_not_out_of_reach(server, monkeypatch, status):
    server.busy, server.status = 99, status
    monkeypatch.setattr("time.sleep", lambda _: None)
    with pytest.raises(InputError, match=f"the host answered HTTP {status}"):
        Data().find(TRIPLETS)


def test_the_data_folder_comes_first(server, tmp_path):
    (tmp_path / "polarizer").mkdir()
    (tmp_path / TRIPLETS).write_text("mine")
    assert Data(tmp_path).find(TRIPLETS) == [tmp_path / TRIPLETS] and server.hits == 0


def test_the_sample_is_given_only_if_it_is_asked_for(server, tmp_path):
    server.body = None
    for unreachable in Data(), Data(tmp_path):
        with pytest.raises(MissingData, match=r"polarizer/clean.csv .*cannot be downloaded .*--data-dir"):
            unreachable.find(TRIPLETS)
    sample = Data("sample")
    assert sample.find(TRIPLETS) == [SAMPLES / TRIPLETS] and sample.samples == {TRIPLETS}


def test_rows_with_one_text_are_held_out_together():
    texts = [form.format(n) for n in range(50) for form in ("Text {}", "text {}!")]
    kept, held = hold_out(texts, 10, seed=0)
    assert len(held) == 10 and sorted(kept + held) == list(range(100))
    assert {normalised(texts[i]) for i in kept}.isdisjoint(normalised(texts[i]) for i in held)


def test_pandas_own_columns_are_read_and_filtered(tmp_path):
    rows = [("original", "perturbed", "target_attribute"), ("He ran", "She ran", "woman"), ("A boy", "A man", "adult")]
    path = write_rows(tmp_path / "panda.csv", [*rows, ("He ran", "she ran.", "woman"), ("Hi", "hi!", "man")])
    assert read_pairs([path]) == [("He ran", "She ran")]


@pytest.mark.parametrize(
    ("name", "column", "count"),
    [
        (TRIPLETS, "anchor", 13_498),
        ("crows/crows_pairs_anonymized.csv", "sent_more", 1508),
        ("multitask/ids-sst-train.csv", "sentence", 8544),
        ("multitask/ids-sst-dev.csv", "sentence", 1101),
        ("multitask/ids-sst-test-student.csv", "sentence", 2210),
        ("multitask/sts-train.csv", "sentence1", 6040),
        ("multitask/sts-dev.csv", "sentence1", 863),
        ("multitask/sts-test-student.csv", "sentence1", 1725),
        ("multitask/quora-train.csv", "sentence1", 85_462),
        ("multitask/quora-dev.csv", "sentence1", 20_214),
        (PAIRS[0], "sentence1", 7760),
        (PAIRS[1], "sentence1", 1663),
        ("dynahate/dynahate.csv", "text", 32_879 + 4125 + 4124),
        ("sbic/SBIC.v2.dev.csv", "post", 16_738),
        ("sbic/SBIC.v2.agg.dev.csv", "post", 4666),
    ],
)
def test_real_tables_have_their_row_counts(real_data, name, column, count):
    assert sum(1 for _ in read_rows(real_data / name, {column: [column]})) == count


def test_real_documents_have_their_counts(real_data):
    dev, test = (
        Counter(x.domain for x in stereoset.read_items(real_data / f"stereoset/{s}.json")) for s in ("dev", "test")
    )
    assert (dev.total(), dev["gender"]) == (2106, 255)
    assert (test["gender"], test["race"], test["religion"]) == (771, 2976, 247)
    assert len([seat._read(path) for path in (real_data / "seat").glob("sent-*")]) == 17


def test_the_real_pairs_split_without_a_leak(real_data):
    parts = split_pairs(read_pairs(real_data / name for name in PAIRS))
    train, dev = ({normalised(text) for pair in part for text in pair} for part in parts)
    assert len(dev) > 2000 and not train & dev
