"""Matches photos whose URI is not stored with stored rows: by a move, a spelling or their id."""

import os
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.photos import FileLister
from placelens.ingestion.rows import Mask
from placelens.ingestion.staged_table import StagedTable
from placelens.ingestion.unicode_paths import iterate_unicode_variants
from placelens.store.key_index import HashIndex, should_scan
from placelens.store.row_ids import RowIds, get_row_ids, read_optional_rows
from placelens.store.table import ROW_ID
from placelens.utils.arrays import Column, find_indices, to_mask
from placelens.utils.errors import PlacelensError
from placelens.utils.uris import canonicalize_location, to_local_path

_MAX_INFERRED_MOVES = 8


class PhotoMatcher:
    """Matches the consecutive batches of one source. Each stored row goes to at most one photo.

    `is_matched` tells which stored rows earlier batches have matched. `moved_directories` is the canonical
    directory where the photos were, and the one where they are now.
    """

    def __init__(
        self,
        table: StagedTable,
        is_matched: Callable[[RowIds], Mask],
        moved_directories: tuple[str, str] | None,
    ) -> None:
        self._table = table
        self._is_matched = is_matched
        self._moved_directories = moved_directories
        self._lister = FileLister()
        self._move_index: HashIndex | None = None
        self._move_scan_count = 0
        self._inferred_moves: list[tuple[str, str]] = []

    def match_rows(self, listing: pa.Table, row_ids: RowIds) -> None:
        """Fills in `row_ids`, which has the matches by URI and -1 for the other photos.

        A match by id may be a row that is listed already, which makes the photo a repeat.
        """
        has_stored_rows = bool(self._table.first_new_row_id)
        if self._moved_directories and (row_ids < 0).any():
            former_uris = _get_former_uris(
                pc.if_else(row_ids < 0, listing["uri"], None), self._moved_directories
            )
            for uris in (former_uris, *iterate_unicode_variants(former_uris)):
                self._claim_rows(row_ids, self._table.find_row_ids("uri", uris))
        if has_stored_rows and (row_ids < 0).any():
            for uris in iterate_unicode_variants(pc.if_else(row_ids < 0, listing["uri"], None)):
                self._claim_rows(row_ids, self._find_by_spelling(listing["uri"], uris))
        if has_stored_rows and (row_ids < 0).any():
            self._claim_rows(row_ids, self._find_moved_files(listing, row_ids))
        if "id" in listing.column_names and (row_ids < 0).any():
            self._match_by_id(listing, row_ids)

    def _claim_rows(self, row_ids: RowIds, candidates: RowIds) -> None:
        """Assigns `candidates` to the unmatched entries of `row_ids`, using each stored row at most once."""
        indices = np.flatnonzero((row_ids < 0) & (candidates >= 0))
        indices = indices[~self._is_matched(candidates[indices]) & ~np.isin(candidates[indices], row_ids)]
        indices = indices[np.unique(candidates[indices], return_index=True)[1]]
        row_ids[indices] = candidates[indices]

    def list_former_uris(self, uris: Column) -> list[Column]:
        """Returns the locations of `uris` before the move that the user has named, if any."""
        return [_get_former_uris(uris, self._moved_directories)] if self._moved_directories else []

    def list_inferred_former_uris(self, uris: Column) -> list[Column]:
        """Returns the previous locations of `uris`, for each move that the matched photos have shown."""
        return [_get_former_uris(uris, directories) for directories in self._inferred_moves]

    def _find_by_spelling(self, uris: Column, variants: Column) -> RowIds:
        """Returns the row id stored under each URI's variant, unless that is another existing file."""
        candidates = self._table.find_row_ids("uri", variants)
        indices = np.flatnonzero(candidates >= 0)
        stored_uris = pa.chunked_array([variants.take(indices)])
        indices = indices[to_mask(self._lister.list_uris(stored_uris)["_stamp"].is_valid())]
        for index in indices.tolist():
            if not _is_same_file(uris[index].as_py(), variants[index].as_py()):
                candidates[index] = -1
        return candidates

    def _find_moved_files(self, listing: pa.Table, row_ids: RowIds) -> RowIds:
        """Returns the row id of each moved photo, or -1.

        A stored photo was moved if its file is gone and a new file has the same name and signature.
        """
        candidates = np.full(len(listing), -1)
        indices = np.flatnonzero((row_ids < 0) & to_mask(listing["_stamp"].is_valid()))
        if not len(indices) or "_stamp" not in self._table.schema.stored_types:
            return candidates
        files = listing.select(["uri", "_stamp"]).take(indices)
        file_indices, stored = self._find_same_move_keys(files, row_ids)
        if not len(stored):
            return candidates
        is_moved = to_mask(self._lister.list_uris(stored["uri"])["_stamp"].is_null())
        # A link at the old location makes it the same file too.
        old_uris = stored["uri"].filter(~is_moved).to_pylist()
        new_uris = files["uri"].take(file_indices[~is_moved]).to_pylist()
        is_moved[~is_moved] = [
            canonicalize_location(old) == new for old, new in zip(old_uris, new_uris, strict=True)
        ]
        is_moved &= np.bincount(file_indices[is_moved], minlength=len(files))[file_indices] == 1
        candidates[indices[file_indices[is_moved]]] = get_row_ids(stored)[is_moved]
        self._infer_moves(stored["uri"].filter(is_moved), files["uri"].take(file_indices[is_moved]))
        return candidates

    def _infer_moves(self, old_uris: Column, new_uris: Column) -> None:
        """Records the shortest prefixes that the moves from `old_uris` to `new_uris` have replaced."""
        old_directories, new_directories = (
            pc.replace_substring_regex(uris, "/[^/]*$", "") for uris in (old_uris, new_uris)
        )
        pairs = pa.table({"old": old_directories, "new": new_directories}).group_by(["old", "new"])
        for pair in pairs.aggregate([]).to_pylist():
            old_parts = pair["old"].split("/")
            new_parts = pair["new"].split("/")
            while len(old_parts) > 1 and len(new_parts) > 1 and old_parts[-1] == new_parts[-1]:
                del old_parts[-1], new_parts[-1]
            move = ("/".join(old_parts) + "/", "/".join(new_parts) + "/")
            if move not in self._inferred_moves and len(self._inferred_moves) < _MAX_INFERRED_MOVES:
                self._inferred_moves.append(move)

    def _find_same_move_keys(self, files: pa.Table, matched_row_ids: RowIds) -> tuple[RowIds, pa.Table]:
        """Returns the unmatched stored rows that share a move key with exactly one file, and its index."""
        if self._move_index is None and should_scan(
            self._table.stored, key_count=len(files), scan_count=self._move_scan_count
        ):
            self._move_scan_count += 1
            candidates = get_row_ids(self._table.stored.find_rows("_stamp", files["_stamp"].unique()))
            candidates = candidates[self._table.is_stored(candidates)]
        else:
            if self._move_index is None:
                self._move_index = HashIndex()
                for rows in self._table.iterate_stored_rows(["uri", "_stamp"], self._is_matched):
                    self._move_index.add_keys(build_move_keys(rows), rows[ROW_ID].to_numpy())
            if self._move_index.is_empty:
                return np.empty(0, np.int64), files[:0]
            candidates = self._move_index.find_candidates(pc.unique(build_move_keys(files)))[1]
        candidates = np.setdiff1d(candidates[~self._is_matched(candidates)], matched_row_ids)
        if not len(candidates):
            return candidates, files[:0]
        stored = self._table.read_rows(candidates, ["uri", "_stamp"])
        keys = build_move_keys(files)
        file_indices = find_indices(build_move_keys(stored), keys)
        is_unique = np.bincount(find_indices(keys, keys), minlength=len(keys)) == 1
        is_match = (file_indices >= 0) & is_unique[file_indices]
        return file_indices[is_match], stored.filter(is_match)

    def _match_by_id(self, listing: pa.Table, row_ids: RowIds) -> None:
        """Raises if an id belongs to another photo."""
        indices = np.flatnonzero(row_ids < 0)
        candidates = self._table.find_row_ids("id", listing["id"].take(indices))
        is_matched_already = np.isin(candidates, row_ids[row_ids >= 0])
        row_ids[indices] = candidates
        needs_check = (candidates >= 0) & ~self._is_matched(candidates)
        if not needs_check.any():
            return
        indices = indices[needs_check]
        old_uris = read_optional_rows(self._table, row_ids[indices], ["uri"])["uri"]
        new_uris = listing["uri"].take(indices)
        is_conflict = is_matched_already[needs_check] | _is_different_photo(old_uris, new_uris)
        if is_conflict.any():
            index = int(is_conflict.argmax())
            raise build_id_conflict_error(
                listing["id"][indices[index]].as_py(), old_uris[index].as_py(), new_uris[index].as_py()
            )


def build_id_conflict_error(photo_id: str, stored_uri: str, new_uri: str) -> PlacelensError:
    return PlacelensError(
        f"Id {photo_id} already belongs to {stored_uri}, but the source assigns it to {new_uri}.\n"
        "If the photos moved, use `add --moved-from OLD_DIRECTORY`. Otherwise use different ids."
    )


def _get_former_uris(uris: Column, directories: tuple[str, str]) -> Column:
    """Returns where each URI was before the first directory moved to the second. Null if it is outside."""
    old_directory, new_directory = directories
    former_uris = pc.utf8_replace_slice(uris, 0, len(new_directory), old_directory)
    return pc.if_else(pc.starts_with(uris, new_directory), former_uris, None)


def _is_same_file(first_uri: str, second_uri: str) -> bool:
    with suppress(OSError, ValueError):
        return os.path.samefile(to_local_path(first_uri), to_local_path(second_uri))
    return False


def _is_different_photo(old_uris: Column, new_uris: Column) -> Mask:
    """Compares URIs, ignoring the query string after a file name, which varies in signed URLs."""
    old_paths, new_paths = (
        pc.replace_substring_regex(uris, r"^(https?://[^?]*)\?.*", r"\1") for uris in (old_uris, new_uris)
    )
    has_file_name = to_mask(pc.match_substring_regex(new_uris, r"(?i)^[^?]*\.\w{3,4}\?"))
    return to_mask(pc.not_equal(old_uris, new_uris)) & ~(
        to_mask(pc.equal(old_paths, new_paths)) & has_file_name
    )


def get_file_names(uris: Column) -> Column:
    """Returns the last component of each URI, in one Unicode form: a copy between systems may change it."""
    paths = pc.binary_join_element_wise("/", uris, "")
    names = pc.list_element(pc.split_pattern(paths, "/", max_splits=1, reverse=True), 1)
    is_ascii = pc.all(pc.string_is_ascii(names), min_count=0).as_py()
    return names if is_ascii else pc.utf8_normalize(names, "NFD")


def build_move_keys(files: pa.Table) -> Column:
    """Returns each file's name and signature, which a move preserves."""
    return pc.binary_join_element_wise(get_file_names(files["uri"]), files["_stamp"], "/")
