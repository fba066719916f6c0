"""Finds the copies among a task's photos."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.store import Table, schemas
from placelens.training.examples import VectorSource
from placelens.training.inputs import ModelInputs
from placelens.training.preparation_record import CopyDetectionRecord
from placelens.training.spatial_blocks import compute_positions
from placelens.training.task import Dataset
from placelens.utils.arrays import IndexArray, get_unique_values
from placelens.utils.progress import discard_progress

_HASH_BATCH_ROWS = 4_096


class Copies(NamedTuple):
    """The photos that are copies of each other."""

    keys: IndexArray  # shared by copies; one for each row, and for pairs first all earlier photos
    record: CopyDetectionRecord


def find_copies(dataset: Dataset, inputs: ModelInputs) -> Copies:
    """Finds near duplicates as `duplicates` does, or identical vectors where that does not apply."""
    vector_set = inputs.primary_set
    sources = dataset.examples.sources[inputs.primary_index :: len(inputs.vector_sets)]
    row_count = dataset.examples.row_count
    if inputs.is_paired:  # a photo can be in several pairs
        ids = pa.concat_arrays(
            [dataset.rows[name].cast(pa.string()).combine_chunks() for name in inputs.id_columns]
        )
        _, first_indices, photo_indices = np.unique(
            ids.dictionary_encode().indices.to_numpy(), return_index=True, return_inverse=True
        )
    else:
        ids = dataset.rows["id"]
        first_indices = photo_indices = np.arange(row_count)
    if not isinstance(sources[0].vectors, np.ndarray):  # the store is read much faster in its own order
        order = np.argsort(np.concatenate([source.vector_indices for source in sources])[first_indices])
        first_indices = first_indices[order]
        photo_indices = np.argsort(order)[photo_indices]
    photos = _PhotoVectors(sources, first_indices)

    # A near-duplicate threshold exists only for an encoder, and the user's own groups take precedence.
    has_duplicate_groups = any(name.endswith("duplicate_group") for name in dataset.rows.schema.names)
    if vector_set.encoder is None or has_duplicate_groups:
        keys = _find_identical_vectors(photos)
        record = CopyDetectionRecord(
            method="duplicate_group" if has_duplicate_groups else "identical_vectors",
            copy_count=_count_copies(keys),
        )
        return Copies(keys[photo_indices], record)

    from placelens.retrieval import duplicates
    from placelens.retrieval.crops import PhotoFiles
    from placelens.retrieval.point_set import PointSet

    encoder_name = vector_set.encoder.get("name", "")
    threshold = duplicates.DUPLICATE_THRESHOLDS.get(encoder_name, duplicates.DEFAULT_DUPLICATE_THRESHOLD)
    positions = compute_positions(dataset.rows)
    photo_ids = ids.take(first_indices)
    photo_table = Table(vector_set.root, vector_set.table, schemas.BASE_SCHEMA)
    keys = duplicates.find_duplicate_groups(
        PointSet(photos, np.arange(len(first_indices)), cosine=True),
        threshold,
        np.full(len(first_indices), -1),
        vector_set.read_pixel_hashes(photo_ids),
        exact=False,
        progress=discard_progress,
        positions=None if positions is None else positions[first_indices % row_count],
        files=PhotoFiles(photo_table, photo_ids, can_download=False),
    )
    record = CopyDetectionRecord(
        method="near_duplicates",
        threshold=threshold,
        max_distance_metres=None if positions is None else duplicates.MAX_SIMILAR_PHOTO_METRES,
        copy_count=_count_copies(keys),
    )
    return Copies(keys[photo_indices], record)


class _PhotoVectors(NamedTuple):
    """The vectors of the distinct photos in one source, or in the two sources of pairs."""

    sources: list[VectorSource]
    indices: IndexArray  # each photo's index into the concatenated rows of `sources`

    def take_vectors(self, photos: IndexArray) -> NDArray[np.float16]:
        if len(self.sources) == 1:
            return self.sources[0].take_vectors(self.indices[photos])
        source_indices, rows = np.divmod(self.indices[photos], len(self.sources[0].vector_indices))
        vectors = np.empty((len(photos), self.sources[0].feature_dim), np.float16)
        for index, source in enumerate(self.sources):
            if (is_in_source := source_indices == index).any():
                vectors[is_in_source] = source.take_vectors(rows[is_in_source])
        return vectors


def _count_copies(keys: IndexArray) -> int:
    return len(keys) - len(get_unique_values(keys))


def _find_identical_vectors(photos: _PhotoVectors) -> IndexArray:
    """Returns a key that bit-identical vectors share, from a random linear hash modulo 2 ** 64."""
    factors = np.random.default_rng(0).integers(0, 2**64, photos.sources[0].feature_dim, np.uint64)
    indices = np.arange(len(photos.indices))
    batches = np.split(indices, indices[_HASH_BATCH_ROWS::_HASH_BATCH_ROWS])
    hashes = [np.einsum("ij,j", photos.take_vectors(batch).view(np.uint16), factors) for batch in batches]
    return np.unique(np.concatenate(hashes), return_inverse=True)[1]
