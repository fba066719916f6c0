"""Computes concept scores: the cosine similarity of each row's vector to each of some texts."""

import base64
import re
from collections.abc import Sequence
from functools import partial
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from placelens.analysis.vector_column_names import get_concept_group_name
from placelens.analysis.vector_columns import (
    BlockFunction,
    VectorColumns,
    get_defining_vector_set,
    refresh_or_clear_columns,
)
from placelens.retrieval.kernels import normalize_rows
from placelens.store import ComputedColumns, Store, VectorSet
from placelens.store.names import find_column

_MAX_SUFFIX_LENGTH = 48
_STORED_VECTOR_TYPE = "<f4"


class Concept(TypedDict):
    """A text in the stored definition. Its vector is stored too, so that a read never loads the encoder."""

    text: str
    column: str
    vector: str  # unit length, in base64


def assign_column_names(prefix: str, texts: Sequence[str], stored: Sequence[Concept]) -> dict[str, str]:
    """Maps the `stored` concepts' texts to their columns, and each new one of `texts` to a distinct name."""
    columns = {concept["text"]: concept["column"] for concept in stored}
    for text in texts:
        if text in columns:
            continue
        suffix = re.sub(r"[\W_]+", "_", text.lower())[:_MAX_SUFFIX_LENGTH].strip("_") or "text"
        candidates = [f"{prefix}_{suffix}", *(f"{prefix}_{suffix}_{n + 2}" for n in range(len(columns)))]
        columns[text] = next(name for name in candidates if not find_column(name, columns.values()))
    return columns


def build_concept_definition(vector_set: VectorSet, prefix: str, columns: dict[str, str]) -> dict[str, Any]:
    """Embeds the texts that are the keys of `columns`, and returns the definition of their columns."""
    from placelens.pipeline.query_embedding import embed_texts

    vectors = normalize_rows(embed_texts(vector_set, list(columns))).astype(_STORED_VECTOR_TYPE)
    concepts = [
        Concept(text=text, column=column, vector=base64.b64encode(vector.tobytes()).decode())
        for (text, column), vector in zip(columns.items(), vectors, strict=True)
    ]
    return {
        "verb": "score_concepts",
        "name": prefix,
        "encoder": vector_set.name,
        "fingerprint": vector_set.fingerprint,
        "concepts": concepts,
    }


def bind_concept_columns(store: Store, table: str, definition: dict[str, Any]) -> VectorColumns:
    """Returns the columns that `definition` defines."""
    concepts: list[Concept] = definition["concepts"]
    return VectorColumns(
        store=store,
        vector_set=get_defining_vector_set(store, table, definition),
        name=get_concept_group_name(definition["name"]),
        schema=pa.schema([(concept["column"], pa.float32()) for concept in concepts]),
        definition=definition,
        create_function=partial(_create_scoring_function, concepts),
    )


def recompute_concept_columns(store: Store, computed: ComputedColumns) -> None:
    """Scores the rows that are new or changed."""
    bind_definition = partial(bind_concept_columns, store, computed.table, computed.definition)
    refresh_or_clear_columns(store, computed, bind_definition)


def _create_scoring_function(concepts: Sequence[Concept]) -> BlockFunction:
    text_vectors = np.stack(
        [np.frombuffer(base64.b64decode(concept["vector"]), _STORED_VECTOR_TYPE) for concept in concepts]
    )
    return lambda _, unit_vectors: list((text_vectors @ unit_vectors.T).clip(-1, 1))
