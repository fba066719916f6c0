"""Lists the files in a directory, a glob pattern or a bucket prefix, with their signatures.

A signature is a file's size and modification time. It detects changes without reading the file.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from braceexpand import braceexpand
from pyarrow import fs

from placelens.formats.signatures import (
    SignatureReader,
    format_object_signature,
    has_prefix,
    read_local_signatures,
)
from placelens.utils.arrays import to_mask
from placelens.utils.errors import PlacelensError, summarize_error
from placelens.utils.iteration import map_in_order
from placelens.utils.uris import (
    BUCKET_SCHEMES,
    WEB_SCHEMES,
    canonicalize_location,
    resolve_filesystem,
    to_local_path,
    to_local_uri,
)

PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".heic", ".heif", ".hif", ".avif", ".avifs", ".jp2", ".ppm", ".pgm"),
)
_WILDCARD_PATTERN = re.compile(r"[*?\[]")
_SYSTEM_NAMES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN"})
_GROUP_SIZE = 65_536
# Above this many child prefixes, one recursive listing takes far fewer requests than one for each.
_MAX_CHILD_PREFIXES = 4096
_PARALLEL_LISTINGS = 8

UriWithSignature = tuple[str, str | None]  # a canonical URI, and its signature if the file exists


def is_photo(name: str) -> bool:
    """Whether `name` has the extension of a supported image format."""
    return name.lower().endswith(PHOTO_SUFFIXES)


class FileGroup(NamedTuple):
    """Consecutive files of a listing."""

    names: list[str]  # as found, before links are resolved
    uris: list[str]
    signatures: list[str | None] | None = None  # None for local files, whose listing does not provide them


def find_files(source: str, *, excluded_directory: str) -> Iterator[tuple[str, UriWithSignature]]:
    """Yields each file's listed name, URI and signature. Skips hidden files and `excluded_directory`."""
    for group in iterate_file_groups(source, excluded_directory=excluded_directory):
        signatures = group.signatures or read_file_signatures(group.uris)
        yield from zip(group.names, zip(group.uris, signatures, strict=True), strict=True)


def iterate_file_groups(source: str, *, excluded_directory: str) -> Iterator[FileGroup]:
    """Lists the files of `find_files` in the same order, without a system call for each local file."""
    if source.startswith(BUCKET_SCHEMES):
        for pattern in braceexpand(source):
            yield from _list_bucket(canonicalize_location(pattern), excluded_directory)
        return
    path = os.path.expanduser(to_local_path(source))
    matches: Iterable[str] = [path]
    if not os.path.lexists(path):
        patterns = braceexpand(path, escape=False) if path.count("{") == path.count("}") else [path]
        matches = (match for pattern in patterns for match in glob.iglob(pattern, recursive=True))
    visited = {excluded_directory}
    for match in matches:
        if os.path.isdir(match):
            yield from _walk_directory(os.path.realpath(match), visited)
        elif not (uri := canonicalize_location(match)).startswith(excluded_directory + os.sep):
            yield FileGroup([match], [uri])


def _walk_directory(directory: str, visited: set[str]) -> Iterator[FileGroup]:
    """Lists `directory` recursively in name order. Skips `visited` directories, and adds to that set."""
    if directory in visited:  # links can form a cycle
        return
    visited.add(directory)
    names, non_regular_names = _scan_directory(directory)
    prefix = os.path.join(directory, "")
    for is_non_regular, run in groupby(names, non_regular_names.__contains__):
        if is_non_regular:
            for name in run:
                path = os.path.realpath(prefix + name) if os.path.islink(prefix + name) else prefix + name
                if os.path.isdir(path):
                    yield from _walk_directory(path, visited)
                else:
                    yield FileGroup([name], [to_local_uri(path)])
            continue
        while group_names := list(islice(run, _GROUP_SIZE)):
            paths = [prefix + name for name in group_names]
            is_ascii = prefix.isascii() and "".join(group_names).isascii()
            yield FileGroup(group_names, paths if is_ascii else [to_local_uri(path) for path in paths])


def _scan_directory(directory: str) -> tuple[list[str], set[str]]:
    """Returns the sorted names that are not hidden, and the names of links and subdirectories."""
    names = []
    non_regular_names = set()
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                names.append(entry.name)
                if not entry.is_file(follow_symlinks=False):
                    non_regular_names.add(entry.name)
    except OSError as error:
        if os.path.basename(directory) in ("lost+found", "System Volume Information"):
            return [], set()
        raise PlacelensError(f"Cannot list {to_local_uri(directory)}: {error.strerror}.") from error
    return sorted(name for name in names if name[0] != "." and name not in _SYSTEM_NAMES), non_regular_names


def _list_bucket(pattern: str, excluded_directory: str) -> Iterator[FileGroup]:
    """Lists the objects that match `pattern`, which is a prefix or a glob pattern."""
    from fsspec.utils import glob_translate

    wildcard = _WILDCARD_PATTERN.search(pattern)
    prefix = pattern[: wildcard.start()].rpartition("/")[0] if wildcard else pattern
    scheme, path_pattern = pattern.split("://", 1)
    matches_pattern = re.compile(glob_translate(path_pattern)).match

    def is_selected(info: fs.FileInfo) -> bool:
        is_hidden = "/." in info.path[len(path) :] or f"{scheme}://{info.path}".startswith(
            excluded_directory + "/"
        )
        return not is_hidden and (not wildcard or bool(matches_pattern(info.path)))

    try:
        filesystem, path = resolve_filesystem(prefix)
        selected = filter(is_selected, _iterate_objects(filesystem, path))
        while infos := list(islice(selected, _GROUP_SIZE)):
            uris = [f"{scheme}://{info.path}" for info in infos]
            yield FileGroup(uris, uris, [format_object_signature(info) for info in infos])
    except OSError as error:
        raise PlacelensError(f"Cannot list {prefix}: {summarize_error(error)}") from error


def _iterate_objects(filesystem: fs.FileSystem, path: str) -> Iterator[fs.FileInfo]:
    """Yields the objects at or under `path` in key order. Arrow has no paging, so this lists by prefix."""

    def list_recursively(info: fs.FileInfo) -> list[fs.FileInfo]:
        if info.type == fs.FileType.File:
            return [info]
        infos = filesystem.get_file_info(fs.FileSelector(info.path, recursive=True, allow_not_found=True))
        return sorted((child for child in infos if child.type == fs.FileType.File), key=attrgetter("path"))

    root = filesystem.get_file_info(path)
    if root.type == fs.FileType.File:
        yield root
        return
    children = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
    if sum(child.type != fs.FileType.File for child in children) > _MAX_CHILD_PREFIXES:
        yield from list_recursively(root)
        return
    children.sort(key=lambda child: child.path if child.type == fs.FileType.File else child.path + "/")
    with ThreadPoolExecutor(_PARALLEL_LISTINGS) as pool:
        for is_file, run in groupby(children, attrgetter("is_file")):
            if is_file:
                yield from run
            else:
                yield from chain.from_iterable(map_in_order(pool, list_recursively, run, _PARALLEL_LISTINGS))


def read_file_signatures(uris: Sequence[str | None]) -> list[str | None]:
    """Returns the signature of each URI: None for a missing file and for a web URL."""
    return SignatureReader().read_signatures(pa.array(uris, pa.string())).to_pylist()


class PathResolver:
    """Turns a manifest's entries into canonical URIs. Each directory's links are resolved once."""

    def __init__(self, manifest: str) -> None:
        self._in_bucket = manifest.startswith(BUCKET_SCHEMES)
        if self._in_bucket:
            self._base = manifest.rpartition("/")[0]
        else:
            self._base = canonicalize_location(os.path.dirname(manifest) or ".")
        self._resolve_directory = lru_cache(_GROUP_SIZE)(self._resolve_directory_uncached)

    def resolve_entries(self, entries: pa.Array) -> tuple[pa.Array, pa.Array]:
        """Returns the URI of each entry, and its signature if it is a local file. One `lstat` for each."""
        entries = pc.utf8_trim_whitespace(entries)
        is_remote = has_prefix(entries, BUCKET_SCHEMES + WEB_SCHEMES)
        uris = pc.if_else(is_remote, entries, self._resolve_plain_paths(entries))
        if (is_unresolved := to_mask(uris.is_null())).any():
            resolved = map(self._resolve_path, entries.filter(is_unresolved).to_pylist())
            uris = pc.replace_with_mask(uris, is_unresolved, pa.array(resolved, pa.string()))
        signatures, is_link = read_local_signatures(uris)
        if is_link.any():
            targets = pa.array(map(canonicalize_location, uris.filter(is_link).to_pylist()), pa.string())
            uris = pc.replace_with_mask(uris, is_link, targets)
        return uris, signatures

    def _resolve_plain_paths(self, entries: pa.Array) -> pa.Array:
        """Vectorised `_resolve_path` for ordinary local paths. Returns null for every other entry."""
        if self._in_bucket:
            return pa.nulls(len(entries), pa.string())
        is_plain = to_mask(pc.not_equal(entries, "")) & ~to_mask(
            pc.match_substring_regex(entries, r"://|[\\\x00]")
        )
        paths = pc.binary_join_element_wise("/", pc.if_else(is_plain, entries, None), "")
        parts = pc.split_pattern(paths, "/", max_splits=1, reverse=True)
        directories = pc.list_element(parts, 0).dictionary_encode()
        resolved = [self._resolve_directory(f"{path}/"[1:]) for path in directories.dictionary.to_pylist()]
        utf8_only = pa.array([path if to_local_uri(path) == path else None for path in resolved], pa.string())
        return pc.binary_join_element_wise(utf8_only.take(directories.indices), pc.list_element(parts, 1), "")

    def _resolve_path(self, entry: str | None) -> str | None:
        """Resolves every component of a path but the last."""
        if not entry:
            return None
        path = to_local_path(entry).replace("\0", "")
        if self._in_bucket and not os.path.isabs(path):
            scheme, base = self._base.split("://", 1)
            object_path = os.path.join(base, path.replace("\\", "/"))
            return f"{scheme}://{os.path.normpath(object_path)}"
        if "\\" in path and not os.path.lexists(self._make_absolute(path)):  # written on Windows
            path = path.replace("\\", "/")
        directory = path[: path.rfind("/") + 1]
        return to_local_uri(self._resolve_directory(directory) + path[len(directory) :])

    def _resolve_directory_uncached(self, directory: str) -> str:
        return os.path.join(os.path.realpath(self._make_absolute(directory)), "")

    def _make_absolute(self, path: str) -> str:
        return os.path.join(to_local_path(self._base), os.path.expanduser(path))
