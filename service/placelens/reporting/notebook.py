"""Renders a result as an HTML fragment for a notebook. It is escaped, and refers to no other resource."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from itertools import islice
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from placelens.reporting.contact_sheets import render_template

_MAX_ROWS = 20
_MAX_COLUMNS = 30
_MAX_LIST_ITEMS = 12
_MAX_TEXT_LENGTH = 300


class Preview(NamedTuple):
    """A gallery or a map."""

    caption: str
    jpeg: bytes


@dataclass(frozen=True)
class _DisplayTable:
    """The first rows and columns of a table, as text."""

    title: str
    header: list[str]
    rows: list[list[str]]
    footer: str = ""


def encode_image(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.convert("RGB").save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def render_result(result: Any, previews: Sequence[Preview]) -> str:
    """Returns the HTML of an Arrow table, or of a result dataclass with a table for each tabular field."""
    if isinstance(result, pa.Table):
        return render_template("notebook.html", tables=[_build_table("", result)], previews=previews)
    values = _to_mapping(result)
    notes = values.pop("notes", [])
    tables = []
    if "metrics" in values and "intervals" in values:
        intervals = values.pop("intervals")
        metrics = [
            {"metric": name, "value": value, "95% interval": intervals.get(name)}
            for name, value in values.pop("metrics").items()
        ]
        tables.append(_build_table("metrics", metrics))
    if values.get("confusion"):
        classes = values["classes"]
        rows = [
            {
                "": f"true {name}",
                **{f"predicted {other}": count for other, count in zip(classes, row, strict=True)},
            }
            for name, row in zip(classes, values.pop("confusion"), strict=True)
        ]
        tables.append(_build_table("confusion", rows))
    summary = []
    details: list[_DisplayTable] = []
    for name, value in values.items():
        records = _to_records(value)
        if records is None and value is not None:
            summary.append([name, format_value(value)])
        elif records is not None and len(records):
            # A result with metrics has a dozen tables of settings and provenance, which start collapsed.
            is_detail = hasattr(result, "metrics") and name != "per_class"
            (details if is_detail else tables).append(_build_table(name, records))
    return render_template(
        "notebook.html",
        tables=[_DisplayTable(type(result).__name__, [], summary), *tables],
        details=details,
        notes=notes,
        previews=previews,
    )


def format_value(value: Any) -> str:
    """Returns `value` as short text. Whole numbers have no separators, because they may be years or codes."""
    if value is None:
        return ""
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{value:.6g}"
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    if isinstance(value, np.ndarray):
        return f"(array of shape {value.shape})"
    if is_dataclass(value) or isinstance(value, Mapping):
        items = islice(_to_mapping(value).items(), _MAX_LIST_ITEMS + 1)
        text = _join_items([f"{key}: {format_value(item)}" for key, item in items])
    elif isinstance(value, list | tuple):
        text = f"[{_join_items([format_value(item) for item in value[: _MAX_LIST_ITEMS + 1]])}]"
    else:
        text = str(value)
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}…"


def _join_items(items: list[str]) -> str:
    return ", ".join(items if len(items) <= _MAX_LIST_ITEMS else [*items[:_MAX_LIST_ITEMS], "…"])


def _to_mapping(value: Any) -> dict[Any, Any]:
    """Returns the items of a mapping, or the fields of a dataclass without copying them."""
    if isinstance(value, Mapping):
        return dict(value)
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _to_records(value: Any) -> pa.Table | list[dict[Any, Any]] | None:
    """Returns the rows of a tabular `value`, or None if it fits in one cell."""

    def is_record(item: Any) -> bool:
        return is_dataclass(item) or isinstance(item, Mapping)

    if isinstance(value, pa.Table):
        return value
    if isinstance(value, list):
        return [_to_mapping(item) for item in value] if all(map(is_record, value)) else None
    if not is_record(value):
        return None
    items = _to_mapping(value)
    if all(map(is_record, items.values())):
        return [{"": key, **_to_mapping(item)} for key, item in items.items()]
    return [{"": key, "value": item} for key, item in items.items()]


def _build_table(title: str, records: pa.Table | list[dict[Any, Any]]) -> _DisplayTable:
    if isinstance(records, pa.Table):
        names = records.column_names
        head = records.slice(0, _MAX_ROWS).select(names[:_MAX_COLUMNS]).to_pylist()
    else:
        head = records[:_MAX_ROWS]
        names = list(dict.fromkeys(name for record in head for name in record))
    header = names[:_MAX_COLUMNS]
    is_complete = len(head) == len(records) and header == names
    return _DisplayTable(
        title=title,
        header=list(map(str, header)),
        rows=[[format_value(record.get(name)) for name in header] for record in head],
        footer="" if is_complete else f"{len(records):,} rows and {len(names):,} columns in all",
    )
