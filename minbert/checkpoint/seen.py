"""Which rows a model has been trained on. Its mistakes there say little about its mistakes elsewhere.

A model's history holds a hash of each file that it was trained on. Its run also holds a hash of each row, by which a
row is known in any file. Those stay out of the model's folder, since they tell whether a given text was trained on.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from minbert.checkpoint.card import History, holding_run
from minbert.io import as_input_error, atomic, normalised, seed_for

FILE = "trained-rows.npz"
EARLIER_FILE = "earlier-trained-rows.npz"  # of a model/ that --overwrite has kept, beside the new run's own file
Row = Sequence[str]


class Seen(NamedTuple):
    rows: NDArray[np.int64]  # their hashes
    files: frozenset[str]  # the hashes of the files that they came from
    other_files: frozenset[str]  # those of which it is unknown which rows were trained on

    @classmethod
    def by(cls, model_folder: Path | None, history: History) -> Self:
        run = holding_run(model_folder) if model_folder else {}
        rows, files = np.zeros(0, np.int64), frozenset[str]()
        if model_folder and (file := model_folder.parent / (FILE if run else EARLIER_FILE)).is_file():
            with as_input_error(f"{file}: the file is damaged", "Delete it"), np.load(file) as saved:
                rows, files = saved["rows"], frozenset(saved["files"].tolist())
        return cls(rows, files, frozenset([*history.trained_on, *training_files(run.get("data", {}))]) - files)

    def among(self, rows: Sequence[Row], file_hash: str) -> NDArray[np.bool_]:
        return np.isin(_hashes(rows), self.rows) | (file_hash in self.other_files)

    def including(self, rows: Iterable[Row], files: Iterable[str]) -> Self:
        known_files = self.files | (set(files) - self.other_files)
        return self._replace(rows=np.union1d(self.rows, _hashes(rows)), files=known_files)

    def save(self, run: Path) -> None:
        with atomic(run / FILE) as partial, partial.open("wb") as handle:
            np.savez(handle, rows=self.rows, files=np.array(sorted(self.files), str))


def training_files(hashes: Mapping[str, str]) -> list[str]:
    """The hashes of the user's labelled training files, picked out of those of a run's data."""
    return [digest for name, digest in hashes.items() if name.rpartition(":")[2] == "train"]


def _hashes(rows: Iterable[Row]) -> NDArray[np.int64]:
    return np.array([seed_for(*map(normalised, row)) for row in rows], np.int64)
