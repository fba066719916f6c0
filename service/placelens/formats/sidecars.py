"""Reads the geotag in a file beside a local photo: an XMP sidecar, or Google Takeout's JSON."""

import json
import os
import re
from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice

from placelens.formats.geotag_fields import GeotagFields, validate_position
from placelens.formats.xmp import parse_xmp

_MAX_SIDECAR_BYTES = 16 << 20
_MAX_TRACKED_DIRECTORIES = 65_536
_MIN_PHOTOS_TO_LIST = 8
_ENTRIES_PER_PHOTO = 8
_TAKEOUT_INFIX = ".supplemental-metadata"
_MAX_TAKEOUT_STEM_LENGTH = 46  # Takeout truncates what precedes the copy number and ".json"
# An edited copy shares the original's sidecar. The suffix is in the account's language.
_TAKEOUT_COPY_PATTERN = re.compile(
    r"(?s)(.+?)(?:-(?:edited|bearbeitet|modifié|ha editado|editado|modificato|bewerkt))?(\(\d+\))?"
)
_JSON_ERRORS = (KeyError, TypeError, ValueError, OverflowError)


class SidecarFilter:
    """Finds the directories that have no sidecars, so that their photos need no system calls for them.

    A directory is listed only as far as the photos read from it so far justify, which bounds the cost of
    a huge directory that many processes share.
    """

    def __init__(self) -> None:
        self._photo_counts = Counter[str]()
        self._has_sidecars: dict[str, bool] = {}

    def may_have_sidecars(self, path: str) -> bool:
        directory = path.rpartition(os.sep)[0]
        if directory in self._has_sidecars:
            return self._has_sidecars[directory]
        if len(self._photo_counts) > _MAX_TRACKED_DIRECTORIES:
            self._photo_counts.clear()
            self._has_sidecars.clear()
        self._photo_counts[directory] += 1
        photo_count = self._photo_counts[directory]
        if photo_count >= _MIN_PHOTOS_TO_LIST and photo_count.bit_count() == 1:
            self._list_directory(directory, max_entries=_ENTRIES_PER_PHOTO * photo_count)
        return True

    def _list_directory(self, directory: str, max_entries: int) -> None:
        with suppress(OSError), os.scandir(directory) as entries:
            if any(entry.name.lower().endswith((".json", ".xmp")) for entry in islice(entries, max_entries)):
                self._has_sidecars[directory] = True
            elif next(entries, None) is None:
                self._has_sidecars[directory] = False


def read_sidecars(path: str) -> GeotagFields | None:
    """Returns the fields of the sidecars of the photo at `path`, or None if it has none."""
    directory, separator, name = path.rpartition(os.sep)
    stem, dot, extension = name.rpartition(".")
    if not dot:
        return None
    prefix = directory + separator
    fields = None
    for sidecar in (path + ".xmp", prefix + stem + ".xmp", prefix + stem + ".XMP"):
        if os.access(sidecar, os.R_OK):
            fields = parse_xmp(_read_file(sidecar))
            break
    for sidecar_name in _list_takeout_names(stem, dot + extension):
        sidecar = prefix + sidecar_name
        if os.access(sidecar, os.R_OK) and (takeout_fields := _parse_takeout(_read_file(sidecar), name)):
            return fields.fill_missing(takeout_fields) if fields else takeout_fields
    return fields


def _list_takeout_names(stem: str, suffix: str) -> list[str]:
    """Returns the possible names of a photo's sidecar, in the current and the former convention."""
    originals = [(stem + suffix, "")]
    if ("-" in stem or stem.endswith(")")) and (match := _TAKEOUT_COPY_PATTERN.fullmatch(stem)):
        originals.append((match[1] + suffix, match[2] or ""))
    names: dict[str, None] = {}  # an ordered set
    for name, copy_number in originals:
        for sidecar_stem in (name + _TAKEOUT_INFIX, name):
            names[f"{sidecar_stem}{copy_number}.json"] = None
            if len(sidecar_stem) > _MAX_TAKEOUT_STEM_LENGTH:
                names[f"{sidecar_stem[:_MAX_TAKEOUT_STEM_LENGTH]}{copy_number}.json"] = None
    return list(names)


def _read_file(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):  # opening a pipe would block
            with open(path, "rb") as file:
                return file.read(_MAX_SIDECAR_BYTES)
    return b""


def _parse_takeout(data: bytes, photo_name: str) -> GeotagFields | None:
    """Returns None if `data` is not Takeout's JSON, or describes another photo."""
    try:
        record = json.loads(data)
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or not _is_same_photo(str(record.get("title", "")), photo_name):
        return None
    position = None
    for key in ("geoData", "geoDataExif"):  # the first includes the owner's corrections
        with suppress(*_JSON_ERRORS):
            position = position or validate_position(
                float(record[key]["latitude"]), float(record[key]["longitude"])
            )
    time = None
    with suppress(*_JSON_ERRORS):
        if seconds := int(record["photoTakenTime"]["timestamp"]):
            time = (datetime(1970, 1, 1) + timedelta(seconds=seconds), 0)
    # The time is in UTC, so the photo's own local time takes precedence.
    return GeotagFields(position, fallback_time=time) if position or time else None


def _is_same_photo(title: str, photo_name: str) -> bool:
    """Whether a sidecar's `title` fits `photo_name`. Truncation gives several long names one sidecar name."""
    match = _TAKEOUT_COPY_PATTERN.fullmatch(photo_name.rpartition(".")[0])
    stem = match[1] if match else ""
    tail = stem[_MAX_TAKEOUT_STEM_LENGTH:]
    return title[_MAX_TAKEOUT_STEM_LENGTH:].startswith(tail)
