"""Photos that were uploaded as bytes. The store holds their files until `forget` deletes them."""

import time

import pyarrow as pa
from pyarrow import fs

from placelens.store.database import Store
from placelens.utils.uris import write_atomically

# A file without a row that is younger than this may belong to an upload in progress.
_MAX_UPLOAD_SECONDS = 3600


def get_upload_uri(store: Store, table: str, id: str, suffix: str) -> str:
    return f"{store.uri}/uploads/{table}/{id}.{suffix}"


def save_upload(store: Store, table: str, id: str, suffix: str, data: bytes) -> None:
    """Writes `data` unless the file exists: `id` is a hash of the bytes, so it has the same content."""
    filesystem, directory = store.resolve_path("uploads", table)
    path = f"{directory}/{id}.{suffix}"
    if filesystem.get_file_info(path).type != fs.FileType.File:
        write_atomically(filesystem, path, data)


def forget_uploads(store: Store, table: str, ids: pa.Array) -> None:
    """Deletes the files of the rows `ids`, and files without a row that a killed writer left."""
    filesystem, directory = store.resolve_path("uploads", table)
    if not (file_infos := filesystem.get_file_info(fs.FileSelector(directory, allow_not_found=True))):
        return
    file_ids = pa.array([info.base_name.split(".")[0] for info in file_infos])
    ids_to_delete = set(ids.to_pylist())
    stored_ids = set(store.table(table).read(["id"], keys=file_ids)["id"].to_pylist())
    for info, file_id in zip(file_infos, file_ids.to_pylist(), strict=True):
        is_orphan = file_id not in stored_ids and time.time() - info.mtime_ns / 1e9 > _MAX_UPLOAD_SECONDS
        if file_id in ids_to_delete or is_orphan:
            filesystem.delete_file(info.path)
