"""Writes a stream of rows as Parquet, CSV, GeoPackage, GeoJSON or Lance, and publishes it atomically."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs

from placelens.formats.delimited import FORMULA_PATTERN
from placelens.formats.geometry import (
    append_point_geometry,
    decode_geometries,
    has_coordinates,
    has_geometry_column,
)
from placelens.formats.text_columns import match_pattern
from placelens.store.lancedb_export import LANCE_SUFFIX, write_indexed_table
from placelens.utils.arrays import Column
from placelens.utils.atomic_files import replace_directory
from placelens.utils.errors import PlacelensError, summarize_error
from placelens.utils.uris import WEB_SCHEMES, is_local, resolve_filesystem

_GEOJSON_BATCH_ROWS = 4096  # converted to Python objects at a time
_PARQUET_BATCH_VALUES = 16_384


@dataclass(frozen=True)
class ExportData:
    """The rows to export."""

    name: str  # the layer name in a GeoPackage
    scalar_table: pa.Table  # every row, without its vector
    batches: Iterable[pa.Table]  # the rows to write; at least one batch
    # The source table and vector set, which a Lance table records.
    provenance: Mapping[str, Any] = field(default_factory=dict)


Writer = Callable[[ExportData, Path], None]


def get_writer(out: str) -> Writer:
    """Returns the writer for the extension of the output location `out`."""
    writers = {
        ".parquet": _write_parquet,
        ".geoparquet": _write_parquet,
        ".csv": _write_csv,
        ".gpkg": _write_geopackage,
        ".geojson": _write_geojson,
        LANCE_SUFFIX: _write_lance,
    }
    suffix = Path(out).suffix.lower()
    if out.startswith(WEB_SCHEMES) or suffix not in writers:
        raise PlacelensError(
            f"Cannot export to {out}: specify a path that ends in .lance, .parquet, .csv, .gpkg or .geojson."
        )
    return writers[suffix]


def write_export(rows: ExportData, uri: str, writer: Writer) -> None:
    """Writes `rows` to a temporary file or directory, and then renames or uploads that to `uri`."""
    filesystem, path = resolve_filesystem(uri)
    output_directory = Path(path).parent if is_local(uri) else None
    try:
        if output_directory:
            output_directory.mkdir(parents=True, exist_ok=True)
        # Not `replace_atomically`: GDAL requires the final extension, and creates journal files beside it.
        with tempfile.TemporaryDirectory(prefix=".placelens-", dir=output_directory) as temporary_directory:
            temporary_path = Path(temporary_directory, Path(path).name)
            writer(rows, temporary_path)
            if output_directory and temporary_path.is_dir():
                replace_directory(temporary_path, Path(path))
            elif output_directory:
                os.replace(temporary_path, path)
            elif temporary_path.is_dir():
                _upload_lance_table(temporary_path, filesystem, path)
            else:
                _upload_file(temporary_path, filesystem, path)
    except OSError as error:
        raise PlacelensError(f"Cannot write {uri}: {error.strerror or summarize_error(error)}") from error


def _upload_file(local_path: Path, filesystem: fs.FileSystem, remote_path: str) -> None:
    """Copies `local_path` to a bucket, leaving no partial object if the process is killed or interrupted.

    A killed upload is never published. An interrupted one is, as its stream closes, so it is deleted.
    """
    with local_path.open("rb") as input_file:
        output_stream = filesystem.open_output_stream(remote_path)
        try:
            with output_stream:
                shutil.copyfileobj(input_file, output_stream, 8 << 20)
        except KeyboardInterrupt:
            filesystem.delete_file(remote_path)
            raise


def _upload_lance_table(local_directory: Path, filesystem: fs.FileSystem, remote_directory: str) -> None:
    """Copies a Lance table to a bucket. It has no version until its last object, the manifest, exists."""
    manifest_directory = local_directory / "_versions"
    files = [
        path for path in local_directory.rglob("*") if path.is_file() and path.parent != manifest_directory
    ]
    latest_manifest = min(manifest_directory.glob("*.manifest"))  # Lance numbers them in descending order
    for path in (*files, latest_manifest):
        _upload_file(path, filesystem, f"{remote_directory}/{path.relative_to(local_directory).as_posix()}")


def _write_lance(rows: ExportData, path: Path) -> None:
    write_indexed_table(path, rows.batches, rows.provenance)


def _write_parquet(rows: ExportData, path: Path) -> None:
    """Writes Parquet, or GeoParquet 1.1 if `rows` has geometries or coordinates. No `crs` means WGS 84."""
    import pyarrow.parquet

    has_points = has_coordinates(rows.scalar_table)
    batches = iter(map(append_point_geometry, rows.batches) if has_points else rows.batches)
    first_batch = next(batches)
    column_metadata = {"encoding": "WKB", "geometry_types": ["Point"] if has_points else []}
    geo_metadata = {
        "version": "1.1.0",
        "primary_column": "geometry",
        "columns": {"geometry": column_metadata},
    }
    schema = first_batch.schema.with_metadata(
        {"geo": json.dumps(geo_metadata)} if has_geometry_column(first_batch) else {}
    )
    # Dictionaries, statistics and compression gain little for vectors, and would take most of the time.
    scalar_names = [column.name for column in schema if not pa.types.is_nested(column.type)]
    with pyarrow.parquet.ParquetWriter(
        path,
        schema,
        use_dictionary=scalar_names,
        write_statistics=scalar_names,
        compression=dict.fromkeys(scalar_names, "snappy") if "vector" in schema.names else "snappy",
        write_batch_size=_PARQUET_BATCH_VALUES,
    ) as writer:
        writer.write_table(first_batch)
        for batch in batches:
            writer.write_table(batch)


def _write_csv(rows: ExportData, path: Path) -> None:
    import pyarrow.csv

    with path.open("wb") as file:
        for batch_index, batch in enumerate(rows.batches):
            columns = [_convert_csv_column(name, batch[name]) for name in batch.column_names]
            names = _escape_formulas(pa.array(batch.column_names)).to_pylist()
            options = pyarrow.csv.WriteOptions(include_header=batch_index == 0)
            pyarrow.csv.write_csv(pa.table(columns, names=names), file, options)


def _convert_csv_column(name: str, column: Column) -> Column:
    """Converts `column` to a type that CSV can represent. Geometries become WKT."""
    if name == "geometry" and column.type == pa.binary():
        import shapely

        return pa.array(shapely.to_wkt(decode_geometries(column), rounding_precision=-1), pa.string())
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring(column.cast(pa.string()), ".000000", "")
    column = _flatten_column(column)
    return _escape_formulas(column) if column.type == pa.string() else column


def _escape_formulas(text: Column) -> Column:
    """Prefixes an apostrophe to values that a spreadsheet would evaluate as formulas."""
    is_formula = match_pattern(text, rf"(?s){FORMULA_PATTERN}.*")
    if not pc.any(is_formula).as_py():
        return text
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)


def _flatten_column(column: Column) -> Column:
    """Encodes lists and structs as JSON, and bytes as hexadecimal, for formats without those types."""
    data_type = column.type
    if pa.types.is_fixed_size_list(data_type) and pa.types.is_floating(data_type.value_type):
        return pc.binary_join_element_wise(
            "[", pc.binary_join(column.cast(pa.list_(pa.string())), ","), "]", ""
        )
    if data_type == pa.binary():
        return pa.array([None if cell is None else cell.hex() for cell in column.to_pylist()], pa.string())
    if pa.types.is_nested(data_type):
        cells = [None if cell is None else json.dumps(cell, default=str) for cell in column.to_pylist()]
        return pa.array(cells, pa.string())
    return column.cast(pa.string()) if data_type in (pa.null(), pa.large_string()) else column


def _write_geojson(rows: ExportData, path: Path) -> None:
    """Writes an RFC 7946 feature collection, one feature a line. `id` is a property and the feature's id."""
    has_points = has_coordinates(rows.scalar_table)
    separator = "\n"
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for table in rows.batches:
            for start in range(0, len(table), _GEOJSON_BATCH_ROWS):
                batch = table.slice(start, _GEOJSON_BATCH_ROWS)
                for feature in _format_features(append_point_geometry(batch) if has_points else batch):
                    file.write(separator + feature)
                    separator = ",\n"
        file.write("\n]}\n")


def _format_features(table: pa.Table) -> Iterator[str]:
    import shapely

    geometries = [None] * len(table)
    if has_geometry_column(table):
        geometries = shapely.to_geojson(shapely.orient_polygons(decode_geometries(table["geometry"])))
        table = table.drop_columns("geometry")
    encoder = json.JSONEncoder(
        ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_to_json_text
    )
    for properties, geometry in zip(table.to_pylist(), geometries, strict=True):
        try:
            members = encoder.encode(properties)
        except ValueError:  # JSON has no NaN or infinity
            text = json.dumps(properties, default=_to_json_text)
            members = encoder.encode(json.loads(text, parse_constant=lambda _: None))
        feature_id = f'"id":{encoder.encode(properties["id"])},' if properties.get("id") is not None else ""
        yield f'{{"type":"Feature",{feature_id}"properties":{members},"geometry":{geometry or "null"}}}'


def _to_json_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _write_geopackage(rows: ExportData, path: Path) -> None:
    import pyogrio

    has_points = has_coordinates(rows.scalar_table)
    geometry_type = None
    if has_points:
        geometry_type = "Point"
    elif has_geometry_column(rows.scalar_table):
        geometry_type = _infer_geometry_type(rows.scalar_table["geometry"])

    def prepare_table(table: pa.Table) -> pa.Table:
        if has_points:
            table = append_point_geometry(table)
        attribute_names = [name for name in table.column_names if not (geometry_type and name == "geometry")]
        columns = {name: _flatten_column(table[name]) for name in attribute_names}
        if geometry_type:
            columns["geometry"] = _convert_to_multipart(table["geometry"], geometry_type)
        return pa.table(columns)

    tables = map(prepare_table, rows.batches)
    first_table = next(tables)
    batches = (batch for table in chain([first_table], tables) for batch in table.to_batches())
    try:
        pyogrio.write_arrow(
            pa.RecordBatchReader.from_batches(first_table.schema, batches),
            path,
            layer=rows.name,
            driver="GPKG",
            geometry_name="geometry" if geometry_type else None,
            geometry_type=geometry_type,
            crs="EPSG:4326" if geometry_type else None,
            # GDAL's defaults, fid and geom, are common column names. No user column starts with "_".
            layer_options={"FID": "_fid"} | ({"GEOMETRY_NAME": "geometry"} if geometry_type else {}),
        )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(summarize_error(error)) from error


def _infer_geometry_type(geometry: Column) -> str:
    """Returns the layer's geometry type: the multipart type if single and multipart geometries are mixed.

    A layer with one declared type is compatible with every GIS application.
    """
    import shapely

    names_by_type_id = (
        "Point",
        "LineString",
        "",
        "Polygon",
        "MultiPoint",
        "MultiLineString",
        "MultiPolygon",
        "Unknown",
    )
    type_names = {
        names_by_type_id[type_id]
        for type_id in np.unique(shapely.get_type_id(decode_geometries(geometry)))
        if type_id >= 0
    }
    if len({name.removeprefix("Multi") for name in type_names}) != 1:
        return "Unknown"
    return max(type_names, key=len)


def _convert_to_multipart(geometry: Column, geometry_type: str) -> Column:
    """Wraps single geometries in `geometry_type` if that is a multipart type, such as MultiPolygon."""
    if not geometry_type.startswith("Multi"):
        return geometry
    import shapely

    multipart_class = getattr(shapely, geometry_type)
    geometries = [
        shape
        if shape is None or isinstance(shape, multipart_class)
        else multipart_class([] if shape.is_empty else [shape])
        for shape in decode_geometries(geometry)
    ]
    return pa.array(shapely.to_wkb(geometries), pa.binary())
