"""Fast repeated filtering by SQL predicates, and predicates for bounding boxes and circles."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from threading import Lock

import numpy as np
import pyarrow as pa

from placelens.store.numeric_text import NumericText, describe_numeric_text, reject_ordered_numeric_text
from placelens.store.sql import find_matching_indices
from placelens.store.sql_syntax import parse_expression, quote_identifier
from placelens.utils.arrays import IndexArray
from placelens.utils.duckdb_sandbox import open_sandboxed_connection
from placelens.utils.errors import PlacelensError

_EARTH_RADIUS_METRES = 6_371_008.8
_parse_filter = lru_cache(maxsize=256)(parse_expression)


class FilterTable:
    """Rows copied into DuckDB once: connecting and reading Arrow cost ten times what a filter does."""

    def __init__(self, rows: pa.Table) -> None:
        self._connection = open_sandboxed_connection()
        self._lock = Lock()
        self._schema = rows.schema
        self._numeric_text: dict[str, NumericText | None] = {}
        indexed_rows = rows.append_column("_position", pa.array(np.arange(len(rows), dtype=np.int32)))
        self._connection.from_arrow(indexed_rows).create("rows")
        self._rows = self._connection.table("rows")

    def filter_rows(self, where: str, available: Iterable[str]) -> IndexArray:
        """Returns the ascending indices of the rows that match `where`. `available` is for error messages."""
        with self._lock:
            if any(field.type == pa.string() and field.name != "id" for field in self._schema):
                reject_ordered_numeric_text(_parse_filter(where), self._schema, self._describe_column)
            return find_matching_indices(lambda: self._rows, where, available)

    def _describe_column(self, name: str) -> NumericText | None:
        if name not in self._numeric_text:
            values = self._rows.select(quote_identifier(name)).distinct()
            self._numeric_text[name] = describe_numeric_text(values.to_arrow_table()[0])
        return self._numeric_text[name]


def validate_bbox(bbox: Sequence[float]) -> None:
    """Raises unless `bbox` is WEST,SOUTH,EAST,NORTH in degrees."""
    if len(bbox) != 4 or not (
        _is_valid_coordinate(bbox[1], bbox[0])
        and _is_valid_coordinate(bbox[3], bbox[2])
        and bbox[1] <= bbox[3]
    ):
        raise PlacelensError("--bbox is WEST,SOUTH,EAST,NORTH in degrees, such as -122.4,47.5,-122.2,47.7.")


def build_bbox_predicate(bbox: Sequence[float]) -> str:
    """Returns a predicate for WEST,SOUTH,EAST,NORTH. West > east crosses the antimeridian, as in GeoJSON."""
    validate_bbox(bbox)
    west, south, east, north = map(_format_double, bbox)
    operator = "AND" if bbox[0] <= bbox[2] else "OR"
    return f"lat BETWEEN {south} AND {north} AND (lon >= {west} {operator} lon <= {east})"


def build_radius_predicate(near: Sequence[float] | None, radius: float | None) -> str:
    """Returns a predicate for a great-circle distance of at most `radius` metres from `near` (lat, lon).

    A latitude range comes first, so that most rows skip the trigonometry.
    """
    if near is None or radius is None or len(near) != 2 or not _is_valid_coordinate(*near) or not radius >= 0:
        raise PlacelensError("Give both --near LAT,LON in degrees and --radius in metres.")
    angle = min(radius / _EARTH_RADIUS_METRES, math.pi)
    lat, lon, lat_margin = map(_format_double, (*near, math.degrees(angle) + 1e-9))
    return (
        f"lat BETWEEN {lat} - {lat_margin} AND {lat} + {lat_margin} AND pow(sin(radians(lat - {lat}) / 2), 2)"
        f" + cos(radians(lat)) * cos(radians({lat})) * pow(sin(radians(lon - {lon}) / 2), 2)"
        f" <= {_format_double(math.sin(angle / 2) ** 2)}"
    )


def _is_valid_coordinate(lat: float, lon: float) -> bool:
    return abs(lat) <= 90 and abs(lon) <= 180


def _format_double(value: float) -> str:
    return f"({value:.17e})"  # without the exponent, SQL would read a decimal
