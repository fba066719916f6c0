"""Lists the photos in directories, patterns and bucket prefixes, in batches."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats import batches
from placelens.formats.batches import RestartRequiredError, SourceBatch
from placelens.formats.files import (
    PHOTO_SUFFIXES,
    FileGroup,
    UriWithSignature,
    iterate_file_groups,
    read_file_signatures,
)
from placelens.formats.photos import build_listing
from placelens.formats.posts import attach_post_metadata, find_batch_end, is_post_sidecar
from placelens.formats.shards import is_shard
from placelens.formats.signatures import read_local_signatures
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.uris import WEB_SCHEMES

_COMPRESSED_SHARD_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_COUNTED_NOTE = re.compile(
    r"(?s)(?P<prefix>\D*)(?P<count>\d[\d,]*)(?P<subject> .*?)(?P<example>, such as .*)?"
)


class DirectoryReader:
    """A `BatchReader` of listings. Posts' photos have more columns, and so batches of their own."""

    def __init__(self, sources: Sequence[str], *, store_uri: str) -> None:
        self.shards: list[UriWithSignature] = []  # complete once the batches are exhausted
        self._sources = list(sources)
        self._store_uri = store_uri
        self._ignored_suffixes = Counter[str]()

    def prepare_restart(self, error: RestartRequiredError) -> None:
        self.shards.clear()
        self._ignored_suffixes.clear()

    def iterate_batches(self, notes: list[str]) -> Iterator[SourceBatch]:
        photo_count = 0
        for files, is_last in self._iterate_files():
            uris = files["uri"].combine_chunks()
            signatures = pc.coalesce(files["_stamp"], read_local_signatures(uris)[0])
            batch_notes: list[str] = []
            listings = [
                rows
                for rows in attach_post_metadata(build_listing(uris, signatures), batch_notes)
                if len(rows)
            ]
            for note in batch_notes:
                _merge_note(notes, note)
            for rows in listings:
                photo_count += len(rows)
                yield SourceBatch(rows, is_last)
        ignored = self._ignored_suffixes
        if not (photo_count or self.shards):
            others = f" It contains only: {format_list(ignored, 5)}." if ignored else ""
            raise PlacelensError(
                " ".join([f"Found no photos at {format_list(self._sources, 3)}.{others}", *notes])
            )
        if ignored:
            suffixes = format_list((suffix for suffix, _ in ignored.most_common()), 5)
            notes.append(f"Left out {ignored.total():,} files that are not named as photos ({suffixes}).")

    def _iterate_files(self) -> Iterator[tuple[pa.Table, bool]]:
        """Yields photos and sidecars, and whether they are the last. No post spans two tables."""
        uris: list[str] = []
        signatures: list[str | None] = []
        threshold = batches.BATCH_ROWS + 1
        for group in self._iterate_groups():
            uris += group.uris
            signatures += group.signatures or [None] * len(group.uris)
            while len(uris) >= threshold:
                uri_array = pa.array(uris[:threshold], pa.string())
                if not (end := find_batch_end(uri_array)):
                    threshold *= 2
                    continue
                yield _build_file_table(uri_array[:end], signatures[:end]), False
                del uris[:end]
                del signatures[:end]
                threshold = batches.BATCH_ROWS + 1
        yield _build_file_table(pa.array(uris, pa.string()), signatures), True

    def _iterate_groups(self) -> Iterator[FileGroup]:
        for source in self._sources:
            if source.lower().endswith(_COMPRESSED_SHARD_SUFFIXES):
                raise PlacelensError(
                    f"{source} is compressed, so it does not support random access. Decompress it to .tar."
                )
            if source.startswith(WEB_SCHEMES):
                yield FileGroup([source], [source])
                continue
            file_count = 0
            for group in iterate_file_groups(source, excluded_directory=self._store_uri):
                file_count += len(group.names)
                yield self._select_photos(group)
            if not file_count and not os.path.isdir(source):
                raise PlacelensError(f"Found no photos at {source}. Check the path.")

    def _select_photos(self, group: FileGroup) -> FileGroup:
        """Keeps photos and sidecars, and records shards and ignored files."""
        is_selected = [name.lower().endswith(PHOTO_SUFFIXES) for name in group.names]
        if all(is_selected):
            return group
        shard_indices = []
        for index, name in enumerate(group.names):
            if is_selected[index]:
                continue
            if is_shard(name):
                shard_indices.append(index)
            elif is_post_sidecar(group.uris[index]) or [name] == self._sources:
                is_selected[index] = True
            else:
                self._ignored_suffixes[PurePath(ascii(name)[1:-1]).suffix.lower() or "no extension"] += 1
        if shard_indices:
            uris = [group.uris[index] for index in shard_indices]
            signatures = (
                [group.signatures[index] for index in shard_indices]
                if group.signatures
                else read_file_signatures(uris)
            )
            self.shards += zip(uris, signatures, strict=True)
        return FileGroup(
            list(compress(group.names, is_selected)),
            list(compress(group.uris, is_selected)),
            group.signatures and list(compress(group.signatures, is_selected)),
        )


def _build_file_table(uris: pa.Array, signatures: list[str | None]) -> pa.Table:
    return pa.table({"uri": uris, "_stamp": pa.array(signatures, pa.string())})


def _merge_note(notes: list[str], note: str) -> None:
    """Appends `note`, or adds its count to an earlier batch's note about the same subject."""
    new = _COUNTED_NOTE.fullmatch(note)
    for index, existing in enumerate(map(_COUNTED_NOTE.fullmatch, notes)):
        if new and existing and new.group("prefix", "subject") == existing.group("prefix", "subject"):
            count = sum(int(match["count"].replace(",", "")) for match in (new, existing))
            notes[index] = f"{existing['prefix']}{count:,}{existing['subject']}{existing['example'] or ''}"
            return
    notes.append(note)
