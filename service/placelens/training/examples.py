"""A task's vectors, covariates and targets as arrays, indexed by row and by unit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from placelens.store.snapshot import VectorSnapshot
from placelens.training import vector_reordering
from placelens.utils.arrays import IndexArray as IndexArray
from placelens.utils.arrays import get_unique_values

Matrix = TypeVar("Matrix", bound=Any)  # an array or a tensor

# Vectors that fill no more reordering windows than this are read directly from the store.
_MAX_WINDOWS_WITHOUT_REORDERING = 4


def compute_packed_indices(is_present: NDArray[np.bool_]) -> IndexArray:
    """Returns each element's index among those for which `is_present` is true, and -1 for the others."""
    return np.where(is_present, np.cumsum(is_present) - 1, -1)


def append_differences(parts: list[Matrix], difference: str | None) -> list[Matrix]:
    """Returns the sources' vectors `parts`, followed for pairs by the `difference` of after and before."""
    if not difference:
        return parts
    half = len(parts) // 2
    changes = [after - before for before, after in zip(parts[:half], parts[half:], strict=True)]
    return parts + [abs(change) if difference == "absolute" else change for change in changes]


@dataclass(frozen=True)
class VectorSource:
    """One vector for each row of a task, either in memory or read from the store on demand."""

    vectors: NDArray[np.float16] | VectorSnapshot | vector_reordering.ReorderedVectors
    vector_indices: IndexArray  # each row's index into `vectors`; -1 where the row has no vector
    stored: "VectorSource | None" = None  # the same rows in the store, if `vectors` is an in-memory copy

    @property
    def feature_dim(self) -> int:
        return self.vectors.shape[1] if isinstance(self.vectors, np.ndarray) else self.vectors.dimensions

    def select_rows(self, rows: IndexArray | NDArray[np.bool_] | slice) -> "VectorSource":
        """Returns a source for a subset or permutation of the rows, without reading vectors."""
        return VectorSource(
            self.vectors, self.vector_indices[rows], self.stored and self.stored.select_rows(rows)
        )

    def take_vectors(self, rows: IndexArray) -> NDArray[np.float16]:
        """Returns the vectors of `rows`, with NaN where a row has none."""
        indices = self.vector_indices[rows]
        is_present = indices >= 0
        if isinstance(self.vectors, np.ndarray):
            present_vectors = self.vectors[indices[is_present]]
        else:
            present_vectors = self.vectors.take_vectors(indices[is_present])
        if is_present.all():
            return np.require(present_vectors, requirements="W")  # torch requires writable arrays
        vectors = np.full((len(rows), self.feature_dim), np.nan, np.float16)
        vectors[is_present] = present_vectors
        return vectors

    def prepare_sequential_read(self) -> "VectorSource":
        """Returns a source that is fast to read in row order, reordering many scattered stored vectors."""
        is_scattered = (np.diff(self.vector_indices[self.vector_indices >= 0]) < 0).any()
        return self.prepare_random_read() if is_scattered else self

    def prepare_random_read(self) -> "VectorSource":
        """Returns a source that is fast to read in any order. Many stored vectors go to a temporary file."""
        is_present = self.vector_indices >= 0
        indices = self.vector_indices[is_present]
        byte_count = 2 * len(indices) * self.feature_dim
        is_large = byte_count > _MAX_WINDOWS_WITHOUT_REORDERING * vector_reordering.WINDOW_BYTES
        if not (is_large and isinstance(self.vectors, VectorSnapshot)):
            return self
        reordered = vector_reordering.ReorderedVectors(self.vectors, indices)
        return VectorSource(reordered, compute_packed_indices(is_present))

    def load_into_memory(self) -> "VectorSource":
        """Returns a source with the rows' distinct vectors in one array."""
        if not isinstance(self.vectors, VectorSnapshot):
            return self
        stored_indices = get_unique_values(self.vector_indices[self.vector_indices >= 0])
        vectors = np.empty((len(stored_indices), self.feature_dim), np.float16)
        start = 0
        for block in self.vectors.iterate_blocks(stored_indices):
            vectors[start : start + len(block)] = block
            start += len(block)
        indices = np.where(self.vector_indices < 0, -1, np.searchsorted(stored_indices, self.vector_indices))
        return VectorSource(vectors, indices, stored=self)


@dataclass(frozen=True)
class Examples:
    """The model's inputs and targets. Rows are ordered by unit."""

    # Their vectors are concatenated. For pairs: the earlier photo's sources, then the later photo's.
    sources: list[VectorSource]
    difference: str | None  # for pairs, "absolute" or "signed"
    offsets: IndexArray  # unit i has the rows from offsets[i] up to offsets[i + 1]
    covariates: NDArray[np.float32]  # (units, columns), NaN where missing
    targets: NDArray[Any]  # each unit's class index, or its value in regression
    class_count: int  # 0 in regression
    # Each unit's finite, non-negative sample weight, on any scale. None weights all units equally.
    weights: NDArray[np.float64] | None = None
    # The columns of `covariates` that indicate a category's level. None means that all are numbers.
    category_mask: NDArray[np.bool_] | None = None

    @classmethod
    def from_unlabelled(
        cls,
        sources: list[VectorSource],
        difference: str | None,
        offsets: IndexArray,
        covariates: NDArray[np.float32],
    ) -> "Examples":
        """Returns examples without targets, for prediction."""
        return cls(sources, difference, offsets, covariates, targets=np.empty(0), class_count=0)

    @property
    def unit_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def row_count(self) -> int:
        return int(self.offsets[-1])

    @property
    def row_unit_indices(self) -> IndexArray:
        """The index of each row's unit."""
        return np.repeat(np.arange(self.unit_count), np.diff(self.offsets))

    @property
    def feature_dim(self) -> int:
        """The length of a row's features, including the difference of a pair's two vectors."""
        stored_dim = sum(source.feature_dim for source in self.sources)
        return stored_dim * 3 // 2 if self.difference else stored_dim

    def get_unit_sizes(self, units: IndexArray) -> IndexArray:
        """Returns the row count of each of `units`."""
        return self.offsets[units + 1] - self.offsets[units]

    def get_unit_weights(self, units: IndexArray) -> NDArray[np.float64]:
        """Returns the sample weight of each of `units`, which is 1 in a task without weights."""
        return np.ones(len(units)) if self.weights is None else self.weights[units]

    def get_row_indices(self, units: IndexArray) -> IndexArray:
        """Returns the rows of `units`, unit after unit."""
        sizes = self.get_unit_sizes(units)
        return np.repeat(self.offsets[units] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())

    def iter_unit_batches(self, units: IndexArray, rows_per_batch: int = 8_192) -> Iterator[IndexArray]:
        """Yields `units` in order, in batches of about `rows_per_batch` rows. A bag is never divided."""
        if len(units):
            batch_indices = np.cumsum(self.get_unit_sizes(units)) // rows_per_batch
            yield from np.split(units, np.flatnonzero(np.diff(batch_indices)) + 1)
