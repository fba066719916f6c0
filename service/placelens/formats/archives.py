"""Extracts one table from a gzip file or from zip archives, which may be nested."""

import gzip
import re
import shutil
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path, PurePosixPath

from placelens.formats.options import ReadOptions, select_by_name
from placelens.formats.table_suffixes import (
    GEODATABASE_SUFFIX,
    PRIMARY_SUFFIXES,
    TABLE_SUFFIXES,
    ZIP_SUFFIXES,
)
from placelens.utils.errors import PlacelensError

COPY_BUFFER_BYTES = 8 << 20
MAX_EXTRACTED_BYTES = 16 << 30  # in total, over every level of nesting
_MAX_ZIP_DEPTH = 3
_SHAPEFILE_SUFFIXES = (".shp", ".shx", ".dbf", ".prj", ".cpg")
# Files that accompany the data in agencies' archives.
_AUXILIARY_FILE_PATTERN = re.compile(
    r"(?i)(^|/)(__MACOSX/|\.)|read.?me|metadata|table.notes|lookup|licen[cs]e"
)


def is_part_of(table_path: PurePosixPath, part: PurePosixPath) -> bool:
    """Whether `part` is `table_path` itself, a sidecar of a shapefile, or a file of a geodatabase."""
    if table_path.suffix.lower() == GEODATABASE_SUFFIX:
        return part.parent == table_path
    is_sidecar = table_path.suffix.lower() in (".shp", ".dbf") and part.suffix.lower() in _SHAPEFILE_SUFFIXES
    return part == table_path or (is_sidecar and part.with_suffix("") == table_path.with_suffix(""))


def extract_gzip(path: Path, source: str, directory: Path) -> Path:
    """Decompresses `path` into `directory`, with the extension that precedes `.gz` in `source`."""
    output_path = directory / f"unpacked{PurePosixPath(source[: -len('.gz')]).suffix}"
    with gzip.open(path) as input_stream, output_path.open("wb") as output_file:
        while block := input_stream.read(COPY_BUFFER_BYTES):
            output_file.write(block)
            _check_extracted_size(output_file.tell())
    return output_path


def extract_zip(path: Path, options: ReadOptions, directory: Path) -> tuple[Path, ReadOptions]:
    """Extracts one table into `directory`, and returns its path and the options for reading it.

    `options.sheet` is cleared if it selected an archive member.
    """
    extracted_bytes = 0
    for _ in range(_MAX_ZIP_DEPTH):
        with zipfile.ZipFile(path) as archive:
            member, options = _select_member(archive.namelist(), options)
            parts = [
                part
                for part in archive.infolist()
                if not part.is_dir() and is_part_of(member, PurePosixPath(part.filename))
            ]
            extracted_bytes += sum(part.file_size for part in parts)
            _check_extracted_size(extracted_bytes)
            path = Path(tempfile.mkdtemp(dir=directory), f"unpacked{member.suffix.lower()}")
            _extract_parts(archive, parts, path)
        if path.suffix not in ZIP_SUFFIXES:
            return path, options
    raise PlacelensError(f"its zip archives are nested more than {_MAX_ZIP_DEPTH} deep. Unpack it first.")


def _select_member(names: list[str], options: ReadOptions) -> tuple[PurePosixPath, ReadOptions]:
    paths = [PurePosixPath(name) for name in names if not name.endswith("/")]
    paths = [path.parent if path.parent.suffix.lower() == GEODATABASE_SUFFIX else path for path in paths]
    shapefile_stems = {path.with_suffix("") for path in paths if path.suffix.lower() == ".shp"}
    tables = [
        path
        for path in dict.fromkeys(paths)
        if path.suffix.lower() in TABLE_SUFFIXES
        and not (path.suffix.lower() == ".dbf" and path.with_suffix("") in shapefile_stems)
    ]
    requested = [path for path in tables if options.sheet in (str(path), path.name, path.stem)]
    data = [path for path in tables if not _AUXILIARY_FILE_PATTERN.search(str(path))]
    non_text = [path for path in data if path.suffix.lower() != ".txt"]
    primary = [path for path in non_text if path.suffix.lower() in PRIMARY_SUFFIXES]
    candidates = requested or primary or non_text or data or tables
    if not candidates:
        raise PlacelensError("it contains no readable table. If it contains photos, unpack it first.")
    member = PurePosixPath(select_by_name(list(map(str, candidates)), None, "table"))
    return member, replace(options, sheet=None) if requested else options


def _extract_parts(archive: zipfile.ZipFile, parts: list[zipfile.ZipInfo], table_path: Path) -> None:
    """Writes `parts` at or beside `table_path`. No directory name in the archive is used as a path."""
    is_directory = table_path.suffix == GEODATABASE_SUFFIX
    if is_directory:
        table_path.mkdir()
    for part in parts:
        if part.flag_bits & 1:
            raise PlacelensError("it is protected by a password. Unpack it first.")
        name = PurePosixPath(part.filename)
        output_path = table_path / name.name if is_directory else table_path.with_suffix(name.suffix.lower())
        try:
            with archive.open(part) as input_stream, output_path.open("wb") as output_file:
                shutil.copyfileobj(input_stream, output_file, COPY_BUFFER_BYTES)
        except NotImplementedError as error:  # Windows compresses large files with Deflate64
            raise PlacelensError(f"the compression of {name} is not supported. Unpack it first.") from error


def _check_extracted_size(size: int) -> None:
    if size > MAX_EXTRACTED_BYTES:
        raise PlacelensError(f"it unpacks to more than {MAX_EXTRACTED_BYTES >> 30} GB. Split it.")
