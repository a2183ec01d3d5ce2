"""Where data comes from: the data folder, else the cache, else a verified download."""

import hashlib
import os
from contextlib import ExitStack
from pathlib import Path

from minbert.io.errors import InputError, MissingData, as_input_error
from minbert.io.files import atomic, cache_folder, expanded
from minbert.io.messages import progress_bar, say, warn
from minbert.io.tables import read_table
from minbert.io.text import InMemory, UserFile, check_size

_SOURCES = Path(__file__).with_name("sources.tsv")
SAMPLES = Path(__file__).parent.with_name("samples")
_STALL_SECONDS = 10.0


class Data:
    """Finds the public data sets by their names in the data folder, and remembers which files were used.

    The `folder` "sample" is the small model-written one that ships with the package. Its figures mean nothing.
    `encoding` is that of the user's own files, if it is not one that is recognised. `sheet` is for their workbooks.
    """

    def __init__(
        self, folder: str | Path | None = None, *, encoding: str | None = None, sheet: str | None = None
    ) -> None:
        named = folder or os.environ.get("MINBERT_DATA")
        self.folder = SAMPLES if str(named) == "sample" else expanded(named) if named else None
        if self.folder and not self.folder.is_dir():
            raise InputError(f"{self.folder}: the data folder does not exist")
        self.hashes: dict[str, str] = {}  # SHA-256 of each file used
        self.samples: set[str] = set()  # the names of those that are the sample's
        self.paths: set[Path] = set()  # of all the files used
        self.encoding, self.sheet, self._unreachable = encoding, sheet, ""

    def find(self, *names: str) -> list[Path]:
        """The paths of these files. One that cannot be had raises `MissingData`: nothing stands in for it."""
        paths = [self._located(name) for name in names]
        for name, path in zip(names, paths, strict=True):
            if path.resolve().is_relative_to(SAMPLES.resolve()):
                self.samples.add(name)
            if path.is_file():
                self.own(name, path)
        return paths

    def own(self, name: str, file: str | Path) -> UserFile:
        """Record a file that the user named, and give it in the form that the readers take."""
        path = file if isinstance(file, Path) else Path(file)
        if not (isinstance(path, InMemory) or path.is_file()):
            raise InputError(f"{path}: " + ("not a regular file" if path.exists() else "no such file"))
        self.paths.add(path)
        with as_input_error(f"{path}: cannot be read"), path.open("rb") as handle:
            check_size(path, handle)
            self.hashes[name] = hashlib.file_digest(handle, "sha256").hexdigest()
        return UserFile(path, self.encoding, self.sheet)

    def _located(self, name: str) -> Path:
        if self.folder and ((self.folder / name).is_file() or self.folder.resolve() == SAMPLES.resolve()):
            return self.folder / name
        sources = read_table(_SOURCES, {column: [column] for column in ("path", "url", "git_blob_sha1")})
        row = sources["path"].index(name)
        url, expected = sources["url"][row], sources["git_blob_sha1"][row]
        cached = cache_folder() / name
        if cached.is_file() and _git_hash(cached) == expected:
            return cached
        if cached.is_file():
            warn(f"{cached}: the cached download is damaged, and is fetched again")
        if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
            self._unreachable = "HF_HUB_OFFLINE is set"
        self._unreachable = self._unreachable or _download(url, expected, cached)
        if not self._unreachable:
            return cached
        where = f"is not in {self.folder}, and " if self.folder else ""
        raise MissingData(
            f"{name} {where}cannot be downloaded ({self._unreachable}). Run again with a network, or save {url} "
            f"as {name} in a folder, and give that folder as --data-dir"
        )


def _git_hash(path: Path) -> str:
    """The hash that git gives a file, which is what the source repositories publish."""
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, lambda: hashlib.sha1(b"blob %d\0" % path.stat().st_size)).hexdigest()


def _download(url: str, expected: str, target: Path) -> str:
    """Returns why the host cannot be reached, or nothing. While it is busy, the hub's client waits as it asks."""
    from huggingface_hub.utils import http_stream_backoff  # type: ignore[attr-defined]

    with ExitStack() as stack:
        try:
            with as_input_error("the request failed"):
                request = http_stream_backoff("GET", url, retry_on_exceptions=(), timeout=_STALL_SECONDS)
                response = stack.enter_context(request).raise_for_status()
        except InputError as error:
            if (answer := getattr(error.__context__, "response", None)) is None:
                return str(error)
            advice = "Try again later, or fetch the file into a folder and pass that as --data-dir"
            raise InputError(f"{url}: the host answered HTTP {answer.status_code}. {advice}") from None
        say(f"Downloading {url} to {target}")
        with as_input_error(f"{url}: the download to {target} broke off", "Try again"):
            target.parent.mkdir(parents=True, exist_ok=True)
            partial = stack.enter_context(atomic(target))
            with partial.open("wb") as handle, progress_bar(unit="B", unit_scale=True, leave=False) as bar:
                for block in response.iter_bytes():
                    bar.update(handle.write(block))
        if _git_hash(partial) != expected:
            raise InputError(f"{url}: the download is damaged or cut short: its hash is wrong. Try again")
    return ""
