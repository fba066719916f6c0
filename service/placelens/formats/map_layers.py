"""Reads one layer of a geospatial file with GDAL, and keeps its features' ids."""

import json
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyogrio

from placelens.formats.cell_grid import build_column_from_cells
from placelens.formats.geodata import WGS84, normalize_geometry_column
from placelens.formats.options import ReadOptions, select_by_name
from placelens.formats.table_suffixes import GEODATABASE_SUFFIX
from placelens.formats.text_columns import as_text, is_all_matching
from placelens.store.names import find_column
from placelens.utils.arrays import Column, has_duplicates
from placelens.utils.errors import PlacelensError, summarize_error

_DRIVERS_BY_SUFFIX = {
    ".geojson": "GeoJSON",
    ".geojsonl": "GeoJSONSeq",
    ".geojsons": "GeoJSONSeq",
    ".topojson": "TopoJSON",
    ".esrijson": "ESRIJSON",
}
_MAGIC_BYTES = {
    ".gpkg": (b"SQLite format 3",),
    ".shp": (b"\x00\x00\x27\x0a",),
    ".fgb": (b"fgb",),
    ".dbf": (b"\x03", b"\x04", b"\x30", b"\x31", b"\x83", b"\x8b", b"\xf5"),
}
_XML_ROOTS = {".kml": ("kml", "Document"), ".gpx": ("gpx",), ".gml": ("FeatureCollection",)}
_OPEN_OPTIONS = {".gml": {"DOWNLOAD_SCHEMA": "NO", "WRITE_GFS": "NO"}}
_KML_DISPLAY_COLUMNS = ("altitudeMode", "tessellate", "extrude", "visibility", "drawOrder", "icon")
_GPX_VERTEX_LAYERS = ("route_points", "track_points")
_GENERATED_FID_COLUMN = "OGC_FID"  # the name that GDAL gives to the row numbers of a format without ids
_DEFAULT_FID_COLUMNS = ("fid", "_fid")
# Row numbers as text: GeoPandas writes "0" in GeoJSON. In KML, GDAL writes LAYER.1 and ArcGIS ID_00000.
_TEXT_ROW_NUMBER_PATTERN = r"0|[1-9]\d{0,8}"
_KML_ID_PREFIX_PATTERN = r"^(?:.+\.|ID_)0*(\d+)$"


def read_geospatial_file(path: Path, suffix: str, options: ReadOptions) -> pa.Table:
    """Reads the layer `options.sheet`, or the only one with features, in the format of `suffix`."""
    dataset = _get_dataset_name(path, suffix)
    open_options = _OPEN_OPTIONS.get(suffix, {})
    try:
        layer = _select_layer(dataset, suffix, options.sheet)
        metadata, table = pyogrio.read_arrow(
            dataset, layer=layer, encoding=options.encoding, return_fids=True, **open_options
        )
        table.validate(full=True)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise PlacelensError(
            f"it is damaged, or not a geospatial file. {summarize_error(error).split('; It might')[0]}"
        ) from error
    except pa.ArrowInvalid as error:
        raise PlacelensError(
            "its text is not UTF-8. Specify its encoding, such as --encoding cp1252."
        ) from error
    table = _keep_feature_ids(table, path, suffix)
    if not metadata["geometry_type"]:
        return table
    crs = options.crs or metadata["crs"] or (WGS84 if suffix == ".topojson" else None)
    table = normalize_geometry_column(table, metadata["geometry_name"] or "wkb_geometry", crs)
    return _drop_unused_columns(table) if suffix in (".kml", ".gpx") else table


def _get_dataset_name(path: Path, suffix: str) -> str:
    """Returns the name for GDAL, which selects a driver by content. Some drivers open other files or URLs."""
    if suffix in _DRIVERS_BY_SUFFIX:
        return f"{_DRIVERS_BY_SUFFIX[suffix]}:{path}"
    if suffix == GEODATABASE_SUFFIX:
        is_valid = (path / "a00000001.gdbtable").is_file()
    elif suffix in _XML_ROOTS:
        is_valid = _read_root_tag(path).endswith(_XML_ROOTS[suffix])
    else:
        with path.open("rb") as file:
            is_valid = file.read(16).startswith(_MAGIC_BYTES[suffix])
    if not is_valid:
        raise PlacelensError(f"it is damaged, or not a {suffix} file.")
    return str(path)


def _read_root_tag(path: Path) -> str:
    with path.open("rb") as file:
        try:
            return str(next(ElementTree.iterparse(file, ["start"]))[1].tag)
        except (ElementTree.ParseError, ValueError, LookupError):
            return ""


def _select_layer(dataset: str, suffix: str, requested_name: str | None) -> str | int:
    if suffix == ".gml":  # `list_layers` takes no open options, and would fetch the schema
        return requested_name or _select_gml_layer(dataset)
    layers = pyogrio.list_layers(dataset)
    if len(layers) == 1:
        return 0
    names = [name for name, _ in layers]
    if requested_name is None:
        names = [name for name, geometry_type in layers if geometry_type] or names
        if suffix == ".gpx":
            names = [name for name in names if name not in _GPX_VERTEX_LAYERS]
        names = [name for name in names if _has_features(dataset, name)] or names[:1]
    return select_by_name(names, requested_name, "layer")


def _select_gml_layer(dataset: str) -> str:
    names: list[str] = []
    while True:
        try:
            names.append(pyogrio.read_info(dataset, layer=len(names), **_OPEN_OPTIONS[".gml"])["layer_name"])
        except pyogrio.errors.DataLayerError:
            return select_by_name(names, None, "layer")


def _has_features(dataset: str, layer: str) -> bool:
    return bool(pyogrio.read_info(dataset, layer=layer, force_feature_count=True)["features"])


def _drop_unused_columns(table: pa.Table) -> pa.Table:
    """Drops the columns that GDAL adds to every KML or GPX layer, unless they hold data."""
    return table.drop_columns(
        [
            name
            for name, column in zip(table.column_names, table.columns, strict=True)
            if name in _KML_DISPLAY_COLUMNS or (column.null_count == len(column) and name != "geometry")
        ]
    )


def _keep_feature_ids(table: pa.Table, path: Path, suffix: str) -> pa.Table:
    """Replaces the first column, which has GDAL's feature numbers, with the ids that the file declares."""
    name = table.column_names[0]
    numbers = table[0]
    table = table.remove_column(0)
    if name != _GENERATED_FID_COLUMN:
        is_default = name in _DEFAULT_FID_COLUMNS and _is_row_numbers(numbers)
        return table if is_default or name in table.column_names else table.add_column(0, name, numbers)
    has_id_column = "id" in table.column_names
    if suffix in (".kml", ".topojson") and has_id_column:
        numbers = table["id"]
        if suffix == ".kml":
            numbers = pc.replace_substring_regex(numbers, _KML_ID_PREFIX_PATTERN, r"\1")
        if _is_row_numbers(numbers):
            return table.drop_columns("id").add_column(0, "feature_id", table["id"])
        return _add_id_column(table.drop_columns("id"), table["id"])
    if _DRIVERS_BY_SUFFIX.get(suffix) not in ("GeoJSON", "GeoJSONSeq"):
        return table
    ids = _read_geojson_ids(path)
    if len(ids) != len(table) or ids.null_count == len(ids):
        return table
    if has_id_column and as_text(table["id"]).combine_chunks().equals(as_text(ids)):
        is_row_id = _is_key(ids) and not (ids.type == pa.string() and _is_row_numbers(ids))
        return table if is_row_id else table.rename_columns({"id": "feature_id"})
    return _add_id_column(table, ids)


def _add_id_column(table: pa.Table, ids: Column) -> pa.Table:
    """Adds `id`, or `feature_id` if `ids` would not identify rows, also among those of other files."""
    if ids.null_count == len(ids):
        return table
    is_row_id = _is_key(ids) and not _is_row_numbers(ids) and not find_column("id", table.column_names)
    return table.add_column(0, "id" if is_row_id else "feature_id", ids)


def _is_key(ids: Column) -> bool:
    return not (ids.null_count or has_duplicates(ids))


def _is_row_numbers(ids: Column) -> bool:
    """Whether `ids` count up from 0 or 1, as integers or as their text."""
    if ids.type == pa.string() and is_all_matching(ids, _TEXT_ROW_NUMBER_PATTERN):
        ids = ids.cast(pa.int64())
    if not pa.types.is_integer(ids.type) or ids.null_count:
        return False
    offsets = ids.to_numpy() - np.arange(len(ids))
    return bool((offsets == 0).all() or (offsets == 1).all())


def _read_geojson_ids(path: Path) -> pa.Array:
    """Returns each feature's `id` member. GDAL does not distinguish numeric ids from its own numbers."""
    data = path.read_bytes()
    if b'"id"' not in data:
        return pa.array([])

    def keep_id(members: dict[str, Any]) -> dict[str, Any]:  # frees the coordinates as they are parsed
        return {key: members[key] for key in ("id", "features") if key in members}

    decoder = json.JSONDecoder(object_hook=keep_id, parse_float=str, strict=False)
    text = data.decode("utf-8-sig", errors="replace")
    ids = []
    offset = 0
    try:
        while (offset := text.find("{", offset)) >= 0:
            document, offset = decoder.raw_decode(text, offset)
            features = document.get("features", [document])
            ids += [feature.get("id") for feature in features if isinstance(feature, dict)]
    except ValueError as error:
        raise PlacelensError(f"it is not valid JSON: {error}.") from error
    return build_column_from_cells(ids)
