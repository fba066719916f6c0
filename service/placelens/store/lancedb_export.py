"""Writes rows as a standalone, indexed table through LanceDB."""

import json
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from placelens.store.names import sanitize_column_name
from placelens.store.table import Table
from placelens.utils.errors import PlacelensError, summarize_error

LANCE_SUFFIX = ".lance"
_METADATA_KEY = b"placelens.export"
_TABLE_NAME_PATTERN = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9_.-]*")
_MAX_EXACT_INDEX_ROWS = 50_000
_ROWS_PER_PARTITION = 8_192


def check_export_location(uri: str, store_uri: str) -> bool:
    """Returns whether `uri` holds an earlier export. Raises if a table must not be written there."""
    root, _, file_name = uri.rpartition("/")
    name = file_name.removesuffix(LANCE_SUFFIX)
    if name == file_name or not _TABLE_NAME_PATTERN.fullmatch(name):
        raise PlacelensError(
            f"LanceDB cannot open {file_name!r}. Use letters, digits, _ - or . followed by {LANCE_SUFFIX}."
        )
    if uri.startswith(f"{store_uri}/"):
        raise PlacelensError(f"{uri} is inside the store, which manages its own tables. Export elsewhere.")
    table = Table(root, name, pa.schema([("id", pa.string())]))
    is_export = table.has_files() and _METADATA_KEY in (table.schema.metadata or {})
    if not is_export and (table.has_files() or Path(uri).exists()):
        raise PlacelensError(f"{uri} exists, and `export` did not write it. Choose another name.")
    return is_export


def write_indexed_table(path: Path, parts: Iterable[pa.Table], provenance: Mapping[str, Any]) -> None:
    """Streams at least one of `parts` to the new local table `path`, and indexes `id` and `vector`.

    `provenance` is stored in the schema's metadata. Raises OSError if LanceDB fails.
    """
    import lancedb  # late: the import takes seconds
    from lancedb.index import BTree

    renamed_parts = (
        part.rename_columns(list(map(sanitize_column_name, part.column_names))) for part in parts
    )
    first_part = next(renamed_parts)
    schema = first_part.schema.with_metadata({_METADATA_KEY: json.dumps(provenance)})
    batches = (batch for part in chain([first_part], renamed_parts) for batch in part.to_batches())
    try:
        table = lancedb.connect(path.parent).create_table(
            path.stem, pa.RecordBatchReader.from_batches(schema, batches), schema=schema
        )
        row_count = table.count_rows()
        if row_count and "id" in schema.names:
            table.create_index("id", config=BTree())
        if row_count and provenance.get("encoder"):
            table.create_index("vector", config=_configure_vector_index(row_count))
    except (RuntimeError, ValueError) as error:
        raise OSError(summarize_error(error)) from error


def _configure_vector_index(row_count: int) -> Any:
    """Returns a cosine index. Even a small table has one, because it sets the metric of a plain search."""
    from lancedb.index import IvfFlat, IvfSq

    if row_count <= _MAX_EXACT_INDEX_ROWS:
        return IvfFlat(distance_type="cosine", num_partitions=1)
    return IvfSq(distance_type="cosine", num_partitions=row_count // _ROWS_PER_PARTITION)
