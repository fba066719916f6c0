"""Reads a DataFrame, a GeoDataFrame or an Arrow table as if it were a Parquet file."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import pyarrow as pa

from placelens.formats.column_types import clean_table, infer_column_types
from placelens.formats.geometry import has_geometry_column
from placelens.formats.options import ReadOptions
from placelens.formats.tables import TableFile, convert_wkt_column, translate_read_errors
from placelens.formats.typed_tables import drop_pandas_index
from placelens.utils.errors import PlacelensError, summarize_error

if TYPE_CHECKING:
    import pandas

# It has no directory part, so a relative path in the table is resolved against the working directory.
MEMORY_SOURCE = "the in-memory table"


@runtime_checkable
class ArrowStream(Protocol):
    """A table with Arrow's PyCapsule interface, as those of pandas, GeoPandas, PyArrow and Polars have."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


@dataclass(frozen=True)
class MemoryTable(TableFile):
    """Stands for a table file. `rows` have their original types, and any geometry in WGS 84."""

    rows: pa.Table

    @classmethod
    def from_stream(cls, table: ArrowStream, options: ReadOptions, notes: list[str]) -> "MemoryTable":
        with translate_read_errors(MEMORY_SOURCE, options):
            if options.header or options.sheet or options.encoding:
                raise PlacelensError("--header, --sheet and --encoding apply only to files.")
            return cls(MEMORY_SOURCE, Path(), "", options, _convert_to_arrow(table, options, notes))

    def read_table(self, text_columns: Sequence[str], notes: list[str]) -> pa.Table:
        with translate_read_errors(self.source, self.options):
            rows = convert_wkt_column(clean_table(self.rows, notes), self.options)
            return infer_column_types(
                rows, self.options, text_columns, notes, infer="dates" if self.options.dates else False
            )


def _convert_to_arrow(table: Any, options: ReadOptions, notes: list[str]) -> pa.Table:
    pandas = sys.modules.get("pandas")  # a caller with a DataFrame has imported it
    if pandas and isinstance(table, pandas.DataFrame):
        return _convert_dataframe(table, options, notes)
    try:
        rows = pa.table(table)
    except (TypeError, ValueError) as error:
        raise PlacelensError(f"a {type(table).__name__} is not a table with named columns.") from error
    rows = drop_pandas_index(rows)
    if any(map(_is_geoarrow_field, rows.schema)):
        import geopandas

        frame = geopandas.GeoDataFrame.from_arrow(rows, to_pandas_kwargs={"integer_object_nulls": True})
        return _convert_dataframe(frame, options, notes)
    if b"geo" in (rows.schema.metadata or {}):
        from placelens.formats.geodata import from_geoparquet

        return from_geoparquet(rows, options)
    if options.crs and has_geometry_column(rows):
        from placelens.formats.geodata import normalize_geometry_column

        return normalize_geometry_column(rows, "geometry", options.crs)
    return rows


def _is_geoarrow_field(field: pa.Field) -> bool:
    declared_name = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return str(getattr(field.type, "extension_name", declared_name)).startswith("geoarrow.")


def _convert_dataframe(frame: "pandas.DataFrame", options: ReadOptions, notes: list[str]) -> pa.Table:
    """Converts the columns and named index levels. Its active geometry becomes `geometry`."""
    series = [(_format_column_name(label), frame.iloc[:, index]) for index, label in enumerate(frame.columns)]
    for level, name in reversed(list(enumerate(frame.index.names))):
        values = frame.index.get_level_values(level)
        if name is not None and name not in frame.columns:
            series.insert(0, (str(name), values.to_series()))
        elif name is None and values.dtype.kind not in "iu":
            notes.append("The DataFrame's index has no name, and was not stored. Name it with `rename_axis`.")
    rows = pa.table([_convert_series(*item) for item in series], names=[name for name, _ in series])
    geometries = {name: values for name, values in series if _has_shapes(values)}
    if not geometries:
        return rows
    from placelens.formats.geodata import normalize_geometry_column

    name = getattr(frame, "active_geometry_name", None)
    name = name if name in geometries else next(iter(geometries))
    if (crs := options.crs or getattr(geometries[name].array, "crs", None)) is None:
        raise PlacelensError(
            f"column {name!r} has no coordinate system. Specify one, such as --crs EPSG:4326."
        )
    return normalize_geometry_column(rows, name, crs)


def _format_column_name(label: object) -> str:
    """Joins the levels of a hierarchical label, such as ("income", "mean") from a pandas aggregation."""
    return "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def _get_first_value(values: "pandas.Series[Any]") -> object:
    is_valid = values.notna().to_numpy()
    return values.iloc[int(is_valid.argmax())] if is_valid.any() else None


def _has_shapes(values: "pandas.Series[Any]") -> bool:
    return values.dtype.name == "geometry" or (
        values.dtype == object and hasattr(_get_first_value(values), "wkb")
    )


def _convert_series(name: str, values: "pandas.Series[Any]") -> pa.Array:
    """Shapes become WKB. Paths, periods and intervals become text."""
    import pandas

    try:
        if _has_shapes(values):
            import shapely

            return pa.array(shapely.to_wkb(values.to_numpy(object, na_value=None)), pa.binary())
        if isinstance(_get_first_value(values), os.PathLike | pandas.Period | pandas.Interval):
            values = values.astype(object).map(str, na_action="ignore")
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise PlacelensError(
            f"column {name!r} has mixed or unsupported types. Convert it with `astype`. "
            f"{summarize_error(error)}"
        ) from error
