"""Stores, registers and embeds uploaded photos."""

import hashlib
import io
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from threading import Lock
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from placelens.encoders.decode import UnreadablePhotoError, decode_upright, open_header
from placelens.operations.add import add
from placelens.operations.declaration import guard_writes
from placelens.operations.embed import embed
from placelens.store import Store
from placelens.store.uploads import get_upload_uri, save_upload
from placelens.utils.errors import PlacelensError

_METADATA_COLUMNS = ("caption", "lat", "lon", "heading", "taken_at")
_SUFFIX_BY_FORMAT = {"jpeg": "jpg", "mpo": "jpg", "jpeg2000": "jp2", "heif": "heic"}
_upload_lock = Lock()  # bounds memory: each upload decodes full-size photos and loads a model


@dataclass(frozen=True)
class PhotoUpload:
    """An image file and its metadata. A field that is None is read from the EXIF tags, if present."""

    image: bytes
    caption: str | None = None
    lat: float | None = None
    lon: float | None = None
    heading: float | None = None
    taken_at: datetime | None = None
    name: str | None = None  # the file's name. With it, the row gets `upload_name` and `uploaded_at`


@dataclass(frozen=True)
class Uploaded:
    """The ids of the uploaded photos, and how many were added and embedded."""

    ids: list[str | None]  # in request order; None for a forgotten photo, which is not added again
    added: int
    embedded: dict[str, int]  # by vector set
    notes: list[str]
    uploaded_at: datetime  # stored in the rows of the photos that have a name


class _ValidatedUpload(NamedTuple):
    photo: PhotoUpload
    suffix: str


@guard_writes
def upload_photos(
    store: Store, photos: Sequence[PhotoUpload], *, table: str = "photos", device: str = "auto"
) -> Uploaded:
    """Saves the files in the store, adds their rows, and embeds them in every vector set with an encoder.

    An id is a hash of the file, so uploads are idempotent. If any photo is unreadable, none is added.
    """
    if table != "photos" and not store.table(table).has_photos:
        raise PlacelensError(f"Table {table!r} is not a table of photos.")
    ids = [hashlib.sha256(photo.image).hexdigest()[:32] for photo in photos]
    is_forgotten = store.is_forgotten(table, pa.array(ids, pa.string())).to_pylist()
    notes = []
    if any(is_forgotten):
        notes.append(f"{sum(is_forgotten):,} photos were forgotten before, and were not added.")
    added_count = 0
    embedded_counts = {}
    with _upload_lock:
        uploaded_at = datetime.now(UTC).replace(microsecond=0)
        validated = [_validate_upload(photo, number) for number, photo in enumerate(photos, 1)]
        uploads = {id: validated[index] for index, id in enumerate(ids) if not is_forgotten[index]}
        if uploads:
            added_count = _add_uploads(store, table, uploads, uploaded_at, notes)
            embedded_counts = _embed_uploads(store, table, list(uploads), device, notes)
    stored_ids = [id if id in uploads else None for id in ids]
    return Uploaded(stored_ids, added_count, embedded_counts, notes, uploaded_at)


def _validate_upload(photo: PhotoUpload, number: int) -> _ValidatedUpload:
    """Checks that the photo decodes, and detects its file suffix. `number` is its 1-based position."""
    try:
        decode_upright(photo.image, min_side=64)
    except UnreadablePhotoError as error:
        description = photo.name or f"photo {number}"
        raise PlacelensError(f"Cannot use {description}: {error}. Nothing was added.") from error
    image_format = (open_header(io.BytesIO(photo.image)).format or "").lower()
    return _ValidatedUpload(photo, _SUFFIX_BY_FORMAT.get(image_format, image_format))


def _add_uploads(
    store: Store, table: str, uploads: Mapping[str, _ValidatedUpload], uploaded_at: datetime, notes: list[str]
) -> int:
    """Saves the files and adds them through a temporary manifest. Returns the number of new rows."""
    rows = []
    for id, (photo, suffix) in uploads.items():
        save_upload(store, table, id, suffix, photo.image)
        metadata = {name: getattr(photo, name) for name in _METADATA_COLUMNS}
        metadata |= {"upload_name": photo.name, "uploaded_at": uploaded_at if photo.name else None}
        rows.append({"id": id, "uri": get_upload_uri(store, table, id, suffix), **metadata})
    manifest = pa.Table.from_pylist(rows)
    non_null_columns = [field.name for field in manifest.schema if field.type != pa.null()]
    with tempfile.TemporaryDirectory(prefix="placelens-") as directory:
        manifest_path = f"{directory}/photos.parquet"
        pq.write_table(manifest.select(non_null_columns), manifest_path)
        result = add(store, manifest_path, table=table, photo_column="uri")
    notes.extend(result.notes)
    return result.added


def _embed_uploads(store: Store, table: str, ids: list[str], device: str, notes: list[str]) -> dict[str, int]:
    """Returns the number of new vectors by vector set. Failures are appended to `notes`."""
    set_names = [vector_set.name for vector_set in store.list_vector_sets(table) if vector_set.encoder]
    if not set_names:
        command = shlex.join(["placelens", "embed", "--table", table, "--store", store.uri])
        notes.append(f"The table has no encoder yet. Run `{command}` to make these photos searchable.")
    embedded_counts = {}
    for name in set_names:
        try:
            result = embed(store, encoder=name, table=table, ids=pa.array(ids), ray=False, device=device)
            embedded_counts[name] = result.embedded
            failure = result.first_failure
        except PlacelensError as error:  # the rows are committed, so the other sets can still embed them
            embedded_counts[name] = 0
            failure = str(error)
        if failure:
            notes.append(f"Not embedded in {name}: {failure}")
    return embedded_counts
