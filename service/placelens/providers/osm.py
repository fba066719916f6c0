"""Boundaries and roads from OpenStreetMap, through OSMnx."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import shapely
from pyproj import Geod

from placelens.providers.http_client import get_endpoint
from placelens.utils.cache_directory import get_cache_directory
from placelens.utils.errors import PlacelensError, require_extra, summarize_error

ATTRIBUTION = "Map data from OpenStreetMap's contributors, under the Open Database Licence."
_MAX_BUSY_RETRIES = 5
_MAX_AREA_KM2 = 25_000  # twice Los Angeles County


def fetch_boundary(place: str) -> tuple[Any, str]:
    """Returns the polygon and the full name that Nominatim finds for the name `place`."""
    with _configure_osmnx() as osmnx:
        try:
            match = osmnx.geocode_to_gdf(place).iloc[0]
        except (osmnx._errors.InsufficientResponseError, TypeError) as error:
            raise PlacelensError(
                f"{place!r} is no table, no map file, and no area that OpenStreetMap knows. "
                "Write a place in full, such as 'Austin, Texas, USA'."
            ) from error
    return match.geometry, match["display_name"]


def fetch_roads(area: Any) -> pa.Table:
    """Returns the drivable public roads in `area`, as straight segments in the direction of travel.

    The columns are `geometry`, `osmid` (the id of the segment's way), `highway` and `tunnel`.
    """
    area_km2 = Geod(ellps="WGS84").geometry_area_perimeter(shapely.orient_polygons(area))[0] / 1e6
    if area_km2 > _MAX_AREA_KM2:
        raise PlacelensError(
            f"The region covers {area_km2:,.0f} km², and the limit for OpenStreetMap is "
            f"{_MAX_AREA_KM2:,} km². Give --roads a file of roads, or sample a --grid."
        )
    with _configure_osmnx() as osmnx:
        try:
            graph = osmnx.graph_from_polygon(
                area, network_type="drive", simplify=False, retain_all=True, truncate_by_edge=True
            )
        except OSError:  # a malformed response is both an OSError and a ValueError
            raise
        except ValueError as error:
            raise PlacelensError(f"OpenStreetMap has no roads there ({summarize_error(error)})") from error
    coordinates = {node: (attributes["x"], attributes["y"]) for node, attributes in graph.nodes.items()}
    edges = [(start, end, tags) for start, end, tags in graph.edges(data=True) if not tags["reversed"]]
    lines = (
        shapely.linestrings([(coordinates[start], coordinates[end]) for start, end, _ in edges])
        if edges
        else []
    )
    tag_types = {"osmid": pa.int64(), "highway": pa.string(), "tunnel": pa.string()}
    roads = pa.Table.from_pylist([tags for *_, tags in edges], pa.schema(tag_types))
    return roads.append_column("geometry", pa.array(shapely.to_wkb(lines), pa.binary()))


@contextmanager
def _configure_osmnx() -> Iterator[Any]:
    """Yields OSMnx with placelens's settings, and restores the caller's global settings on exit."""
    with require_extra("collect"):
        import osmnx
        import requests

    busy_count = 0

    def check_response(response: requests.Response, **_: Any) -> None:
        """Rejects what OSMnx would accept: unlimited retries of a busy server, and truncated results."""
        nonlocal busy_count
        if response.status_code in (429, 504):
            busy_count += 1
            if busy_count <= _MAX_BUSY_RETRIES:
                return
        response.raise_for_status()
        if not response.url.endswith("/status"):
            busy_count = 0
            body = response.json()
            if isinstance(body, dict) and (remark := body.get("remark")):
                raise requests.RequestException(f"the response is incomplete: {remark}")

    settings = osmnx.settings
    overrides = {
        "nominatim_url": get_endpoint("NOMINATIM", settings.nominatim_url),
        "overpass_url": get_endpoint("OVERPASS", settings.overpass_url),
        "cache_folder": get_cache_directory() / "osm",
        "doh_url_template": None,  # otherwise OSMnx sends unresolved host names to Google's DNS
        "requests_kwargs": settings.requests_kwargs | {"hooks": {"response": check_response}},
    }
    original_settings = {name: getattr(settings, name) for name in overrides}
    original_getaddrinfo = socket.getaddrinfo
    vars(settings).update(overrides)
    try:
        yield osmnx
    except requests.RequestException as error:
        cause = "no connection" if isinstance(error, requests.ConnectionError) else summarize_error(error)
        raise PlacelensError(
            f"OpenStreetMap's server failed ({cause}). Try again later, or give a map file and --roads."
        ) from None
    finally:
        vars(settings).update(original_settings)
        socket.getaddrinfo = original_getaddrinfo  # OSMnx patches this function
