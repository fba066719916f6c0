"""Builds a Lance schema in which some columns are new, and the others keep their data files."""

from collections.abc import Collection, Mapping
from typing import Any

import lance
import pyarrow as pa
from lance.schema import LanceSchema

_FIELD_ID_KEY = b"lance:field_id"


def build_schema(
    dataset: lance.LanceDataset, types: Mapping[str, pa.DataType], retained_names: Collection[str]
) -> LanceSchema:
    """Returns a schema of `types`. A column that is not in `retained_names` gets new field ids, and is null.

    Converting the whole schema to Arrow would lose the ids by which data files refer to nested fields, so
    this edits its pickled form: the metadata, then each field followed by its descendants.
    """
    construct_schema, (metadata, *_) = dataset.lance_schema.__reduce__()
    stored_states = _get_states_by_column(dataset.lance_schema)
    next_field_id = dataset.max_field_id + 1
    states = []
    for name, data_type in types.items():
        if name in retained_names:
            states += stored_states[name]
            continue
        field = pa.field(name, data_type, metadata={_FIELD_ID_KEY: str(next_field_id)})
        new_states = _get_states_by_column(LanceSchema.from_pyarrow(pa.schema([field])))[name]
        next_field_id += len(new_states)
        states += new_states
    return construct_schema(metadata, *states)


def list_field_ids(fields: list[Any]) -> list[int]:
    """Returns the ids of `fields` and of their descendants."""
    return [field_id for field in fields for field_id in (field.id(), *list_field_ids(field.children()))]


def _get_states_by_column(schema: LanceSchema) -> dict[str, list[bytes]]:
    _, (_, *states) = schema.__reduce__()
    remaining_states = iter(states)
    return {
        field.name(): [next(remaining_states) for _ in list_field_ids([field])] for field in schema.fields()
    }
