"""Converts a store to JSON and back without placelens code, to test reading an earlier release's store."""

import json
import re
from base64 import b64decode, b64encode

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load_file, save_file

ROOT_PLACEHOLDER = "$HOME"  # the directory that holds the store and the user's files


def serialize_store(root, store):
    """Serializes a store to freeze a new format. Versions restart at 1, so no column may be stale."""
    parts = {}
    for path in sorted(store.rglob("*")):
        name = path.relative_to(store).as_posix()
        if path.suffix == ".lance" and path.parent == store:
            parts[name] = {"lance": _serialize_table(lance.dataset(path).to_table())}
        elif ".lance/" in name or path.is_dir():
            continue
        elif path.suffix == ".parquet":
            parts[name] = {"parquet": _serialize_table(pq.read_table(path))}
        elif path.suffix == ".safetensors":
            parts[name] = {
                "tensors": {
                    key: [str(tensor.dtype), tensor.shape, tensor.ravel().tolist()]
                    for key, tensor in load_file(path).items()
                }
            }
        elif path.suffix == ".json":
            parts[name] = {"json": json.loads(path.read_text())}
        else:
            parts[name] = {"base64": b64encode(path.read_bytes()).decode()}
    return json.loads(json.dumps(parts).replace(str(root), ROOT_PLACEHOLDER))


def restore_store(parts, store):
    for name, part in parts.items():
        path = store / name
        path.parent.mkdir(parents=True, exist_ok=True)
        ((kind, content),) = part.items()
        if kind == "lance":
            lance.write_dataset(
                _deserialize_table(content), path, enable_stable_row_ids=True, data_storage_version="2.2"
            )
        elif kind == "parquet":
            pq.write_table(_deserialize_table(content), path)
        elif kind == "tensors":
            save_file(
                {
                    key: np.array(values, dtype).reshape(shape)
                    for key, (dtype, shape, values) in content.items()
                },
                path,
            )
        else:
            path.write_bytes(json.dumps(content).encode() if kind == "json" else b64decode(content))


def _decode_metadata(metadata):
    return {key.decode(): value.decode() for key, value in (metadata or {}).items()}


def _serialize_table(table):
    def serialize_column(column):
        if column.type == pa.binary():
            return [value and value.hex() for value in column.to_pylist()]
        return (column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column).to_pylist()

    metadata = _decode_metadata(table.schema.metadata)
    if computed := json.loads(metadata.get("placelens", "{}")):
        metadata["placelens"] = json.dumps(
            computed | {"inputs": {name: min(version, 1) for name, version in computed["inputs"].items()}}
        )
    columns = {
        field.name: [
            str(field.type),
            field.nullable,
            _decode_metadata(field.metadata),
            serialize_column(column),
        ]
        for field, column in zip(table.schema, table.columns, strict=True)
    }
    return {"metadata": metadata, "columns": columns}


def _parse_type(text):
    if match := re.fullmatch(r"(?:fixed_size_)?list<\w+: (\w+)>(?:\[(\d+)])?", text):
        return pa.list_(_parse_type(match[1]), int(match[2] or -1))
    return pa.timestamp("us", "UTC") if "tz=UTC" in text else pa.type_for_alias(text)


def _deserialize_table(content):
    fields, columns = [], []
    for name, (type_name, nullable, metadata, values) in content["columns"].items():
        fields.append(pa.field(name, _parse_type(type_name), nullable, metadata))
        columns.append(
            [value and bytes.fromhex(value) for value in values] if type_name == "binary" else values
        )
    return pa.table(columns, schema=pa.schema(fields, content["metadata"]))
