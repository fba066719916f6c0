"""An index's files, including the memory-mapped copy of the vectors that reranks candidates exactly."""

import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from placelens.retrieval.kernels import Float16Array, Float32Array, SearchHits, compute_cosines
from placelens.utils.arrays import IndexArray
from placelens.utils.atomic_files import replace_atomically

# One record of a .rows file: the vector's serial, inverted list id and checksum. A row's index id is its
# position in the concatenated segments.
INDEX_ROW_DTYPE = np.dtype([("serial", "<i8"), ("cell", "<i4"), ("check", "<u2")])


class CorruptIndexError(Exception):
    """An index is damaged or does not match its vector set. It can always be rebuilt."""


def compute_row_checksums(vectors: Float16Array) -> NDArray[np.uint16]:
    """Returns a checksum for each vector. They are verified on read, since hashing all slows startup."""
    return vectors.view(np.uint16).sum(axis=1, dtype=np.uint16)


def compute_file_crc32(path: Path) -> int:
    """Returns the CRC-32 of a file, read in bounded memory."""
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            crc = zlib.crc32(chunk, crc)
    return crc


class IndexFileWriter:
    """Writes the files of one build, which share a random stem."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.stem = uuid.uuid4().hex
        self.written_files: dict[str, list[int | None]] = {}

    @contextmanager
    def write_file(self, extension: str) -> Iterator[Path]:
        """Yields a temporary path to write. On success, renames it and records its size and CRC-32."""
        path = self.directory / f"{self.stem}.{extension}"
        with replace_atomically(path) as temporary_path:
            yield temporary_path
            # Vectors have a checksum for each row instead.
            crc = None if extension == "vectors" else compute_file_crc32(temporary_path)
            self.written_files[path.name] = [temporary_path.stat().st_size, crc]

    def discard_files(self) -> None:
        """Deletes the files of a failed build."""
        for path in self.directory.glob(f"{self.stem}.*"):
            path.unlink()


class IndexSegments:
    """An index's rows and vectors. A build writes one segment, and each extension appends one."""

    def __init__(self, directory: Path, stems: Sequence[str], dimensions: int) -> None:
        rows = np.concatenate([np.fromfile(directory / f"{stem}.rows", INDEX_ROW_DTYPE) for stem in stems])
        self.serials = np.ascontiguousarray(rows["serial"])
        self.list_ids = np.ascontiguousarray(rows["cell"])
        self._checksums = np.ascontiguousarray(rows["check"])
        self._vectors: list[NDArray[Any]] = [
            np.asarray(np.memmap(directory / f"{stem}.vectors", "<f2", "r")).reshape(-1, dimensions)
            for stem in stems
        ]
        self._segment_starts = np.cumsum([0, *(len(segment) for segment in self._vectors)])

    def __len__(self) -> int:
        return len(self.serials)

    def take_vectors(self, index_ids: IndexArray) -> Float16Array:
        """Returns the vectors at `index_ids`. Raises `CorruptIndexError` on a checksum mismatch."""
        vectors = self._take_unverified(index_ids)
        self._verify_vectors(index_ids, vectors)
        return vectors

    def rerank_candidates(self, index_ids: IndexArray, query: Float32Array, k: int) -> SearchHits:
        """Returns the `k` of `index_ids` with the largest cosines. Only their checksums are verified."""
        vectors = self._take_unverified(index_ids)
        scores = compute_cosines(vectors, query)
        best = (-scores).argsort()[:k]
        best_ids = index_ids[best]
        self._verify_vectors(best_ids, vectors.take(best, axis=0))
        return best_ids, scores[best]

    def _verify_vectors(self, index_ids: IndexArray, vectors: Float16Array) -> None:
        if compute_row_checksums(vectors).tobytes() != self._checksums[index_ids].tobytes():
            raise CorruptIndexError("a vector does not match its checksum")

    def _take_unverified(self, index_ids: IndexArray) -> Float16Array:
        if len(self._vectors) == 1:
            vectors = self._vectors[0].take(index_ids, axis=0)
        else:
            vectors = np.empty((len(index_ids), self._vectors[0].shape[1]), np.float16)
            segment_indices = np.searchsorted(self._segment_starts, index_ids, side="right") - 1
            for segment in set(segment_indices.tolist()):
                in_segment = segment_indices == segment
                vectors[in_segment] = self._vectors[segment].take(
                    index_ids[in_segment] - self._segment_starts[segment], axis=0
                )
        return vectors
