"""File signatures (`_stamp`): a file's size and modification time, which change when its content does."""

import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import fs

from placelens.formats import stat_worker
from placelens.formats.fetch import MAX_CONNECTIONS
from placelens.utils.arrays import Column, find_indices, take_or_null, to_mask
from placelens.utils.uris import BUCKET_SCHEMES, WEB_SCHEMES, resolve_filesystem, to_local_path

# Below this many files, starting a process takes longer than it saves.
_MIN_PATHS_PER_PROCESS = 16_384
_MAX_PROCESSES = 8
# From this many objects under one prefix, listing it takes fewer requests than one request for each.
_MIN_OBJECTS_TO_LIST = 50
_MAX_CACHED_OBJECTS = 4_000_000


def has_prefix(uris: Column, prefixes: Sequence[str]) -> NDArray[np.bool_]:
    """Returns whether each of `uris` starts with any of `prefixes`. False for null."""
    return np.logical_or.reduce([to_mask(pc.starts_with(uris, prefix)) for prefix in prefixes])


def format_object_signature(info: fs.FileInfo) -> str | None:
    """Returns the signature of a bucket object, or None if `info` is not a file."""
    # Whole seconds, because a listing has milliseconds and a request for one object does not.
    return f"{info.size}-{info.mtime_ns // 10**9}" if info.type == fs.FileType.File else None


def read_local_signatures(uris: pa.Array) -> tuple[pa.Array, NDArray[np.bool_]]:
    """Returns each URI's signature (null unless it is an existing local file), and whether it is a link."""
    is_local = to_mask(uris.is_valid()) & ~has_prefix(uris, BUCKET_SCHEMES + WEB_SCHEMES)
    if not is_local.any():
        return pa.nulls(len(uris), pa.string()), is_local
    paths = _encode_paths(uris if is_local.all() else uris.filter(is_local))
    output = pa.array([_read_signatures_in_parallel(paths)], pa.binary())
    signatures = pc.split_pattern(output, b"\0").flatten().cast(pa.string())
    if not is_local.all():
        signatures = signatures.take(pa.array(np.cumsum(is_local) - 1, mask=~is_local))
    link_marker = stat_worker.LINK_MARKER.decode()
    is_link = to_mask(pc.starts_with(signatures, link_marker))
    if is_link.any():
        signatures = pc.utf8_ltrim(signatures, link_marker)
    return pc.if_else(pc.equal(signatures, ""), None, signatures), is_link


def _encode_paths(uris: pa.Array) -> pa.Array:
    """Returns each URI's path as the bytes that the file system expects. A path with a NUL becomes empty."""
    is_verbatim = sys.getfilesystemencoding() == "utf-8" and not has_prefix(uris, ["file://"]).any()
    if is_verbatim and b"\0" not in uris.buffers()[2].to_pybytes():
        return uris.cast(pa.binary())
    paths = (os.fsencode(to_local_path(uri)) for uri in uris.to_pylist())
    return pa.array((b"" if b"\0" in path else path for path in paths), pa.binary())


def _read_signatures_in_parallel(paths: pa.Array) -> bytes:
    """Runs `read_path_signatures` in subprocesses, because it takes the GIL once for each file."""
    process_count = min(len(paths) // _MIN_PATHS_PER_PROCESS, pa.cpu_count(), _MAX_PROCESSES)
    offsets = np.linspace(0, len(paths), max(process_count, 1) + 1).astype(np.int32)
    requests = pc.binary_join(pa.ListArray.from_arrays(offsets, paths), b"\0").to_pylist()
    if not process_count:
        return stat_worker.read_path_signatures(requests[0])
    with ThreadPoolExecutor(process_count) as pool:
        return b"\0".join(pool.map(_read_signatures_in_subprocess, requests))


def _read_signatures_in_subprocess(request: bytes) -> bytes:
    command = [sys.executable, "-I", "-S", stat_worker.__file__]
    with suppress(OSError, subprocess.CalledProcessError):  # such as at the limit on processes
        return subprocess.run(command, input=request, capture_output=True, check=True).stdout
    return stat_worker.read_path_signatures(request)


class SignatureReader:
    """Reads signatures batch by batch. It caches listings of bucket prefixes, which batches often share."""

    def __init__(self) -> None:
        self._listings: dict[str, pa.Table] = {}

    def read_signatures(self, uris: pa.Array) -> pa.Array:
        """Returns null for a missing file and for a web address."""
        return self.fill_object_signatures(uris, read_local_signatures(uris)[0])

    def fill_object_signatures(self, uris: pa.Array, signatures: pa.Array) -> pa.Array:
        """Returns `signatures` with a value for each of `uris` that is an existing object in a bucket."""
        in_bucket = has_prefix(uris, BUCKET_SCHEMES)
        if not in_bucket.any():
            return signatures
        object_uris = uris.filter(in_bucket)
        parts = pc.split_pattern(object_uris, "/", max_splits=1, reverse=True)
        rows = pa.table({"prefix": pc.list_element(parts, 0), "index": np.arange(len(object_uris))})
        groups = rows.group_by("prefix", use_threads=False).aggregate([("index", "list")])
        indices = groups["index_list"].combine_chunks()
        prefixes = groups["prefix"].to_pylist()
        with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
            grouped_uris = (object_uris.take(group.values) for group in indices)
            results = pa.concat_arrays(list(pool.map(self._read_prefix, prefixes, grouped_uris)))
        if sum(map(len, self._listings.values())) > _MAX_CACHED_OBJECTS:
            self._listings = {
                prefix: self._listings[prefix] for prefix in prefixes if prefix in self._listings
            }
        return pc.replace_with_mask(signatures, in_bucket, results.take(pc.sort_indices(indices.flatten())))

    def _read_prefix(self, prefix: str, uris: pa.Array) -> pa.Array:
        """Returns the signatures of `uris`, which are directly under `prefix`."""
        names = pc.utf8_slice_codeunits(uris, len(prefix) + 1)
        try:
            filesystem, path = resolve_filesystem(prefix)
            if prefix not in self._listings:
                if len(uris) < _MIN_OBJECTS_TO_LIST:
                    infos = filesystem.get_file_info([f"{path}/{name}" for name in names.to_pylist()])
                    return pa.array(map(format_object_signature, infos), pa.string())
                infos = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
                self._listings[prefix] = pa.table(
                    {
                        "name": pa.array((info.base_name for info in infos), pa.string()),
                        "signature": pa.array(map(format_object_signature, infos), pa.string()),
                    }
                )
        except (OSError, ValueError):
            # Reading each photo reports the reason, or succeeds if only listing is denied.
            return pa.nulls(len(uris), pa.string())
        indices = find_indices(names, self._listings[prefix]["name"])
        return take_or_null(self._listings[prefix]["signature"], indices).combine_chunks()
