"""Reads the vectors of a few rows by id, without reading the ids of the others."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.training.examples import VectorSource
from placelens.training.inputs import ModelInputs
from placelens.utils.arrays import find_indices


def read_vector_sources(inputs: ModelInputs, rows: pa.Table) -> tuple[list[VectorSource], NDArray[np.bool_]]:
    """Returns what `inputs.open_sources(rows)` does, but with the vectors in memory."""
    sources = []
    for column in inputs.id_columns:
        ids = rows[column].cast(pa.string()).combine_chunks()
        for vector_set in inputs.vector_sets:
            stored_ids, vectors = vector_set.read(ids.drop_null().unique())
            sources.append(VectorSource(vectors, find_indices(ids, stored_ids)))
    return sources, inputs.find_usable_rows(sources)
