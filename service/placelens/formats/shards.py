"""Lists WebDataset tar shards: each photo's byte range, and the caption and fields of its sample."""

import json
import posixpath
import tarfile
from collections import defaultdict
from typing import NamedTuple

import pyarrow as pa

from placelens.encoders.decode import UnreadablePhotoError
from placelens.formats.fetch import SHARD_SEPARATOR, open_file
from placelens.formats.files import is_photo

_SIDECAR_EXTENSIONS = ("txt", "cls", "json")
_MAX_SIDECAR_BYTES = 1 << 20
_MAX_PADDING_BYTES = 1 << 20
LISTING_SCHEMA = pa.schema(
    [("uri", pa.string()), ("_stamp", pa.string()), ("_offset", pa.int64()), ("_length", pa.int64())]
)


SampleFields = dict[str, str | None]


class _ShardEntry(NamedTuple):
    """A photo in a shard or, without a byte range, a shard that cannot be read to its end."""

    uri: str
    sample_key: str
    offset: int | None = None
    length: int | None = None


def is_shard(name: str) -> bool:
    return name.lower().endswith(".tar")


def format_member_signature(shard_signature: str | None, photo_count: int) -> str:
    """Includes `photo_count`, so that the store can be checked for every member without opening the shard."""
    return f"{shard_signature}/{photo_count}"


def read_shard(
    uri: str, signature: str | None, notes: list[str], *, with_fields: bool = True
) -> tuple[pa.Table, list[SampleFields]]:
    """Returns the listing of a shard whose file signature is `signature`, and each photo's fields as text.

    An unreadable or truncated shard gets one extra row for itself, which later fails with the reason. So an
    incomplete download is reported without stopping the job.
    """
    entries: list[_ShardEntry] = []
    invalid_sidecars: list[str] = []
    fields_by_key = defaultdict[str, SampleFields](dict)
    try:
        with (
            open_file(uri, request_bytes=8 << 20) as stream,
            tarfile.open(fileobj=stream, mode="r:", errors="replace") as archive,
        ):
            for member in archive:
                directory, name = posixpath.split(posixpath.normpath(member.name))
                if not member.isfile() or name.startswith("."):
                    continue
                stem, _, extension = name.partition(".")
                key = posixpath.join(directory, stem)
                if is_photo(name):
                    member_uri = f"{uri}{SHARD_SEPARATOR}{posixpath.join(directory, name)}"
                    entries.append(_ShardEntry(member_uri, key, member.offset_data, member.size))
                elif (
                    with_fields
                    and member.size <= _MAX_SIDECAR_BYTES
                    and extension.lower() in _SIDECAR_EXTENSIONS
                ):
                    stream.seek(member.offset_data)
                    try:
                        fields_by_key[key] |= parse_sidecar(extension.lower(), stream.read(member.size))
                    except ValueError:
                        invalid_sidecars.append(member.name)
            stream.seek(archive.offset)
            _check_end_padding(stream.read(_MAX_PADDING_BYTES))
    except (tarfile.TarError, UnreadablePhotoError):
        entries.append(_ShardEntry(uri, sample_key=""))
    if invalid_sidecars:
        notes.append(
            f"Left out {len(invalid_sidecars):,} sidecars of {uri} that are not JSON, "
            f"such as {invalid_sidecars[0]}."
        )
    # The last member with a given name replaces earlier ones, as it does on extraction.
    last_indices = {entry.uri: index for index, entry in enumerate(entries)}
    entries = [entries[index] for index in sorted(last_indices.values())]
    samples = [{**fields_by_key[entry.sample_key], "key": entry.sample_key} for entry in entries]
    return _build_shard_listing(entries, signature), samples


def _check_end_padding(padding: bytes) -> None:
    """Raises unless `padding` is a short run of zeros: `tarfile` treats a corrupt header as the end."""
    if any(padding) or not tarfile.BLOCKSIZE <= len(padding) < _MAX_PADDING_BYTES:
        raise tarfile.ReadError


def _build_shard_listing(entries: list[_ShardEntry], shard_signature: str | None) -> pa.Table:
    member_signature = format_member_signature(shard_signature, len(entries))
    columns = {
        "uri": [entry.uri for entry in entries],
        "_stamp": [None if entry.offset is None else member_signature for entry in entries],
        "_offset": [entry.offset for entry in entries],
        "_length": [entry.length for entry in entries],
    }
    return pa.table(columns, schema=LISTING_SCHEMA)


def parse_sidecar(extension: str, data: bytes) -> SampleFields:
    """Returns the fields in a txt, cls or json sidecar. Raises `ValueError` for invalid JSON."""
    text = data.decode("utf-8-sig", errors="replace").strip()
    if extension != "json":
        return {"caption" if extension == "txt" else "cls": text}
    record = json.loads(text or "{}")
    if not isinstance(record, dict):
        return {}
    fields: SampleFields = {}
    for name, value in record.items():
        # A photo's URI is its location in the shard, and several photos can share a sample's id.
        column_name = f"source_{name}" if name.lower() in ("id", "uri") else name
        is_text = value is None or isinstance(value, str)
        fields[column_name] = value if is_text else json.dumps(value, ensure_ascii=False)
    return fields
