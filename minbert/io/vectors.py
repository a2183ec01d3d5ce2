"""Embeddings to a NumPy or Parquet file, a chunk at a time."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from minbert.io.errors import InputError

Chunks = Iterable[tuple[Sequence[Sequence[str]], NDArray[np.float32]]]  # the rows' cells, and their vectors or NaN


def write_npy(path: Path, rows: int, chunks: Chunks) -> None:
    with path.open("wb") as handle:
        for _, vectors in chunks:
            if not handle.tell():
                header = {"descr": "<f4", "fortran_order": False, "shape": (rows, vectors.shape[1])}
                np.lib.format.write_array_header_1_0(handle, header)
            handle.write(vectors.astype("<f4").tobytes())


def write_parquet(path: Path, titles: Sequence[str], chunks: Chunks) -> None:
    """The cells under their `titles`, and then `embedding`."""
    try:
        import pyarrow as pa
        from pyarrow.parquet import ParquetWriter
    except ImportError:
        raise InputError("writing Parquet needs pyarrow: pip install pyarrow. Or write a .npy file") from None
    schema = pa.schema([*((title, pa.string()) for title in titles), ("embedding", pa.list_(pa.float32()))])
    with ParquetWriter(path, schema) as writer:
        for rows, vectors in chunks:
            embeddings = [None if np.isnan(vector[0]) else vector for vector in vectors]
            writer.write_table(pa.table([*map(list, zip(*rows, strict=True)), embeddings], schema=schema))
