"""Converts geometries to 2D WKB in WGS 84, in a column named `geometry`."""

import json
from typing import Any

import geopandas
import pyarrow as pa
import pyproj
import shapely

from placelens.formats.antimeridian import Geometries, split_at_antimeridian
from placelens.formats.options import ReadOptions
from placelens.utils.errors import PlacelensError, summarize_error

WGS84 = "EPSG:4326"


def from_geoparquet(table: pa.Table, options: ReadOptions) -> pa.Table:
    """Normalises the primary geometry column of a table that was read from GeoParquet."""
    metadata = json.loads(table.schema.metadata[b"geo"])
    name = metadata["primary_column"]
    column_metadata = metadata["columns"][name]
    if column_metadata["encoding"] != "WKB":
        raise PlacelensError("its geometry is not WKB. Save it again with geometry_encoding='WKB'.")
    # The specification: no `crs` means longitude and latitude, and a null one means unknown.
    return normalize_geometry_column(table, name, options.crs or column_metadata.get("crs", WGS84))


def normalize_geometry_column(table: pa.Table, name: str, crs: Any) -> pa.Table:
    """Replaces the WKB or WKT column `name`, whose coordinates are in `crs`, with `geometry`."""
    if crs is None or "undefined" in str(crs).lower():
        raise PlacelensError(
            "it declares no coordinate system. Keep a shapefile's .prj beside it, "
            "or specify the system, such as --crs EPSG:4326."
        )
    parse = shapely.from_wkt if table[name].type == pa.string() else shapely.from_wkb
    try:
        geometries = parse(table[name].to_numpy(), on_invalid="fix")
    except (shapely.errors.ShapelyError, NotImplementedError) as error:
        raise PlacelensError(f"a geometry cannot be read: {summarize_error(error)}") from error
    source_crs = parse_crs(crs)

    def to_wgs84(source_geometries: Geometries) -> Geometries:
        return geopandas.GeoSeries(source_geometries, crs=source_crs).to_crs(WGS84).to_numpy()

    try:
        transformed = to_wgs84(geometries)
    except pyproj.exceptions.ProjError as error:
        raise PlacelensError(
            "its coordinate system cannot be transformed to WGS 84. Specify one with --crs."
        ) from error
    west, south, east, north = geopandas.GeoSeries(transformed).total_bounds if len(table) else (0, 0, 0, 0)
    if max(-west, east) > 360 or max(-south, north) > 90:
        is_swapped = max(-west, east) <= 90 and max(-south, north) <= 180
        hint = (
            "They appear to be swapped: longitude comes first."
            if is_swapped
            else "Specify their system with --crs."
        )
        raise PlacelensError(
            f"its coordinates reach ({east:g}, {north:g}), out of range for longitude and latitude. {hint}"
        )
    transformed = split_at_antimeridian(
        transformed, geometries if source_crs.is_projected else None, to_wgs84
    )
    geometry = pa.array(shapely.to_wkb(transformed, output_dimension=2), pa.binary())
    attributes = table.drop_columns([name])
    names = [
        "geometry_2" if attribute.casefold() == "geometry" else attribute
        for attribute in attributes.column_names
    ]
    return attributes.rename_columns(names).append_column("geometry", geometry)


def parse_crs(crs: Any) -> pyproj.CRS:
    try:
        return pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError as error:
        raise PlacelensError(
            f"{crs!s:.60} is not a coordinate system. Set --crs to a code such as EPSG:2285."
        ) from error
