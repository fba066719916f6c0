"""Reads users' tables, manifests and geospatial files, in any supported format."""

import codecs
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pyarrow as pa
from pyarrow import fs

from placelens.formats import records
from placelens.formats.archives import COPY_BUFFER_BYTES, extract_gzip, extract_zip, is_part_of
from placelens.formats.column_types import InferenceMode, clean_table, infer_column_types
from placelens.formats.delimited import read_delimited
from placelens.formats.options import ReadOptions
from placelens.formats.table_cleanup import drop_non_data_rows
from placelens.formats.table_suffixes import (
    COLUMNAR_SUFFIXES,
    DELIMITERS_BY_SUFFIX,
    GEODATABASE_SUFFIX,
    GEOJSON_SUFFIXES,
    GEOSPATIAL_SUFFIXES,
    JSON_LINES_SUFFIXES,
    STATISTICAL_SUFFIXES,
    TABLE_SUFFIXES,
    WORKBOOK_SUFFIXES,
    ZIP_SUFFIXES,
)
from placelens.formats.text_columns import is_all_matching
from placelens.formats.typed_tables import read_columnar_file, read_statistical_file
from placelens.utils.errors import PlacelensError, summarize_error
from placelens.utils.uris import WEB_SCHEMES, canonicalize_location, is_local, resolve_filesystem

__all__ = ["ReadOptions", "is_table", "read_table"]

GEOMETRY_NAMES = ("geometry", "the_geom", "geom", "wkt", "shape")
_WKT_PATTERN = (
    r"(?is)\s*(?:(?:MULTI)?(?:POINT|LINESTRING|POLYGON)|GEOMETRYCOLLECTION)\s*[ZM]*\s*(?:\(.*|EMPTY)"
)
# In the order in which they are tested, by the extension that names each format.
_JSON_FORMAT_PATTERNS = {
    ".topojson": rb'"type"\s*:\s*"Topology"',
    ".geojson": rb'(?s)\A(?!.*"esriGeometry).*(?:"type"\s*:\s*"Feature(?:Collection)?"|"features"\s*:)',
    ".esrijson": rb'"geometryType"\s*:\s*"esriGeometry',
}


def is_table(source: str) -> bool:
    """Whether `source` has the extension of a table, a geospatial file, or an archive of one."""
    return source.lower().rstrip("/").removesuffix(".gz").endswith(TABLE_SUFFIXES)


def read_table(
    source: str,
    options: ReadOptions = ReadOptions(),  # noqa: B008
    *,
    text_columns: Sequence[str] = (),
    notes: list[str] | None = None,
) -> pa.Table:
    """Reads the table at a local path or a bucket URI. Messages for the user are appended to `notes`.

    `text_columns` are returned verbatim, except that tract ids are always padded to 11 digits.
    """
    with open_table_file(source, options) as file:
        return file.read_table(text_columns, [] if notes is None else notes)


@dataclass(frozen=True)
class TableFile:
    """A table on the local disk, downloaded and unpacked if necessary."""

    source: str  # as the user gave it
    path: Path
    suffix: str
    options: ReadOptions

    def read_table(self, text_columns: Sequence[str], notes: list[str]) -> pa.Table:
        with translate_read_errors(self.source, self.options):
            return _read_local_table(self.path, self.suffix, self.options, text_columns, notes)


@contextmanager
def open_table_file(source: str, options: ReadOptions) -> Iterator[TableFile]:
    """Downloads and extracts `source` if necessary. The temporary files are deleted on exit."""
    with ExitStack() as stack:
        with translate_read_errors(source, options):
            uri = canonicalize_location(source)
            if uri.startswith(WEB_SCHEMES):
                raise PlacelensError("a table must be a local file or in a bucket. Download it first.")
            temporary_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="placelens-")))
            # Use the suffix of `source`: a symbolic link's target may be a blob with no extension.
            suffix = PurePosixPath(str(source).lower()).suffix
            path = _download_if_remote(uri, temporary_directory)
            if suffix == ".gz":
                path = extract_gzip(path, str(source), temporary_directory)
                suffix = path.suffix.lower()
            if suffix in ZIP_SUFFIXES:
                path, options = extract_zip(path, options, temporary_directory)
                suffix = path.suffix.lower()
        yield TableFile(source, path, suffix, options)


@contextmanager
def translate_read_errors(source: str, options: ReadOptions) -> Iterator[None]:
    """Raises any error from reading `source` as a `PlacelensError` that names it."""
    try:
        yield
    except PlacelensError as error:
        raise PlacelensError(f"Cannot read {source}: {error}") from error
    except UnicodeError as error:
        raise PlacelensError(
            f"Cannot read {source}: it is not {options.encoding or 'UTF-8'} text. Specify its encoding: "
            "Excel on Windows saves with --encoding cp1252, or as Unicode text with --encoding utf-16."
        ) from error
    except FileNotFoundError as error:
        raise PlacelensError(f"Cannot read {source}: there is no such file.") from error
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
        raise PlacelensError(f"Cannot read {source}: {summarize_error(error)}") from error


def _read_local_table(
    path: Path, suffix: str, options: ReadOptions, text_columns: Sequence[str], notes: list[str]
) -> pa.Table:
    """Parses the file at `path` in the format of `suffix`, cleans it, and infers its column types."""
    path.stat()  # raises FileNotFoundError, which each parser would report differently
    delimiter = None
    if suffix in (".json", *JSON_LINES_SUFFIXES):
        suffix = _detect_json_format(path, suffix)
    is_map = suffix in (*GEOSPATIAL_SUFFIXES, *_JSON_FORMAT_PATTERNS)
    if suffix in DELIMITERS_BY_SUFFIX:
        table, delimiter = read_delimited(
            _read_utf8(path, options), DELIMITERS_BY_SUFFIX[suffix], options.header
        )
    elif options.header:
        raise PlacelensError("--header applies only to delimited text, such as CSV.")
    elif suffix in WORKBOOK_SUFFIXES:
        table = records.read_workbook(path.read_bytes(), options, notes)
    elif suffix in JSON_LINES_SUFFIXES:
        table = records.read_json_lines(_read_utf8(path, options), options)
    elif suffix == ".json":
        table = records.read_json(_read_utf8(path, options), options)
    elif suffix in COLUMNAR_SUFFIXES:
        table = read_columnar_file(path, suffix, options)
    elif suffix in STATISTICAL_SUFFIXES:
        table = read_statistical_file(path, suffix, options)
    elif is_map:
        from placelens.formats.map_layers import read_geospatial_file

        table = read_geospatial_file(path, suffix, options)
    else:
        raise PlacelensError(f"its extension must be one of {', '.join(TABLE_SUFFIXES)} or .gz.")
    table = clean_table(table, notes)
    infer: InferenceMode = "all"
    if suffix in (*COLUMNAR_SUFFIXES, *STATISTICAL_SUFFIXES):
        infer = "dates" if options.dates else False
    elif is_map:
        # Open-data portals write every property of a GeoJSON as text, and so does most KML.
        property_types = {field.type for field in table.schema if field.name not in ("id", "feature_id")}
        has_numbers = {pa.int64(), pa.float64()} & property_types
        if "feature_id" in table.column_names and table["feature_id"].type == pa.string():
            text_columns = [*text_columns, "feature_id"]
        infer = "all" if suffix in (*GEOJSON_SUFFIXES, ".kml") and not has_numbers else "dates"
    elif suffix in (*DELIMITERS_BY_SUFFIX, *WORKBOOK_SUFFIXES):
        table = drop_non_data_rows(table, notes)
    table = convert_wkt_column(table, options)
    if is_map and "geometry" in table.column_names and table["geometry"].null_count:
        notes.append(
            f"{table['geometry'].null_count:,} features have no geometry, or one that cannot be read."
        )
    return infer_column_types(table, options, text_columns, notes, infer=infer, delimiter=delimiter)


def _read_utf8(path: Path, options: ReadOptions) -> bytes:
    """Returns the file's content, transcoded from `options.encoding` to UTF-8, without a byte order mark."""
    data = path.read_bytes()
    if options.encoding:
        data = data.decode(options.encoding).encode()
    return data.removeprefix(codecs.BOM_UTF8)


def _detect_json_format(path: Path, suffix: str) -> str:
    """Returns the extension of the geospatial format that a JSON file is in, or else `suffix`."""
    with path.open("rb") as file:
        head = file.read(1 << 16)
    if suffix in JSON_LINES_SUFFIXES:
        return (
            ".geojsonl" if re.search(rb'"type"\s*:\s*"Feature"', head) and b'"geometry"' in head else suffix
        )
    return next((name for name, pattern in _JSON_FORMAT_PATTERNS.items() if re.search(pattern, head)), suffix)


def convert_wkt_column(table: pa.Table, options: ReadOptions) -> pa.Table:
    """Converts a WKT column, as open-data portals and QGIS write in CSV files, to `geometry`."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        if (
            name.casefold() in GEOMETRY_NAMES
            and column.type == pa.string()
            and column.null_count < len(column)
            and is_all_matching(column, _WKT_PATTERN)
        ):
            from placelens.formats.geodata import WGS84, normalize_geometry_column

            return normalize_geometry_column(table, name, options.crs or WGS84)
    return table


def _download_if_remote(uri: str, directory: Path) -> Path:
    """Returns a local path for `uri`. A bucket object is copied to `directory` with its sidecar files."""
    filesystem, path = resolve_filesystem(uri)
    if is_local(uri):
        return Path(path)
    remote_path = PurePosixPath(path)
    parts = [remote_path]
    is_geodatabase = remote_path.suffix.lower() == GEODATABASE_SUFFIX
    if is_geodatabase or remote_path.suffix.lower() == ".shp":
        infos = filesystem.get_file_info(fs.FileSelector(path if is_geodatabase else str(remote_path.parent)))
        siblings = [PurePosixPath(info.path) for info in infos]
        parts = [sibling for sibling in siblings if is_part_of(remote_path, sibling)]
    for part in parts:
        output_path = directory / part.relative_to(remote_path.parent)
        output_path.parent.mkdir(exist_ok=True)
        with (
            filesystem.open_input_stream(str(part), compression=None) as input_stream,
            output_path.open("wb") as output_file,
        ):
            shutil.copyfileobj(input_stream, output_file, COPY_BUFFER_BYTES)
    return directory / remote_path.name
