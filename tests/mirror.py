"""A mirror of the model hub on the loopback interface."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" + "0" * 34


@contextmanager
def serving(folder, lists_commits):
    """Serves the folder as me/model, and yields the address. Some mirrors list the files of a branch alone."""
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    tree = [
        {"type": "file", "path": name, "size": len(x), "oid": hashlib.sha1(x).hexdigest()} for name, x in files.items()
    ]
    about = {"id": "me/model", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
    pages = {f"/api/models/me/model{end}": about for end in ("", "/revision/main")}
    pages |= {f"/api/models/me/model/tree/{x}": tree for x in ("main", *([COMMIT] if lists_commits else []))}
    content = {path: json.dumps(page).encode() for path, page in pages.items()}
    content |= {f"/me/model/resolve/{x}/{name}": files[name] for name in files for x in ("main", COMMIT)}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = content.get(self.path.partition("?")[0])
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Length", str(len(body or b"")))
            self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            self.wfile.write(body if body and self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def load_through(folder, lists_commits):
    """In a new process, since the hub's client reads its settings on import. The cache starts with one file."""
    script = (
        "import sys, huggingface_hub, minbert\n"
        "huggingface_hub.hf_hub_download('me/model', 'config.json')\n"
        "fetched, local = minbert.load('me/model'), minbert.load(sys.argv[1])\n"
        "assert fetched.embed(['A text.']).equal(local.embed(['A text.']))\n"
    )
    with serving(folder, lists_commits) as address, tempfile.TemporaryDirectory() as home:
        settings = {"HF_ENDPOINT": address, "HF_HOME": home, "HF_HUB_CACHE": home, "HF_HUB_OFFLINE": "0"}
        environment = os.environ | settings | {"no_proxy": "127.0.0.1", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        subprocess.run([sys.executable, "-c", script, str(folder)], env=environment, check=True)
