"""Finds the tar shards whose photos are all stored, so that a resumed job does not read them again."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.fetch import SHARD_SEPARATOR
from placelens.formats.files import UriWithSignature, read_file_signatures
from placelens.formats.shards import format_member_signature
from placelens.store import Store
from placelens.store.row_ids import RowFlags, RowIds, get_row_ids, iterate_rows, read_live_rows
from placelens.utils.arrays import to_mask

MEMBER_FLAG = 1  # the flag that `StoredShards.mark_members` sets


class StoredShards:
    """The stored photos of one table, grouped by tar shard."""

    def __init__(self, store: Store, table: str) -> None:
        self._member_counts = Counter[tuple[str, str | None]]()  # by shard and signature
        self._row_ids = defaultdict[str, list[RowIds | range]](list)
        if table not in store.list_table_names():
            return
        photos = store.table(table)
        if not photos.has_photos:
            return
        for rows in iterate_rows(photos, ["_offset"]):
            if len(row_ids := get_row_ids(rows)[to_mask(rows["_offset"].is_valid())]):
                self._add_members(read_live_rows(photos, row_ids, ["uri", "_stamp"]))

    def _add_members(self, rows: pa.Table) -> None:
        shards = pc.replace_substring_regex(rows["uri"], rf"(?is)(\.tar){SHARD_SEPARATOR}.*", r"\1")
        members = pa.table({"shard": shards, "signature": rows["_stamp"], "row_id": get_row_ids(rows)})
        groups = members.group_by(["shard", "signature"], use_threads=False).aggregate([("row_id", "list")])
        for shard, signature, group in zip(
            groups["shard"], groups["signature"], groups["row_id_list"], strict=True
        ):
            row_ids = group.values.to_numpy().copy()
            is_contiguous = row_ids[-1] - row_ids[0] + 1 == len(row_ids)
            self._row_ids[shard.as_py()].append(
                range(row_ids[0], row_ids[-1] + 1) if is_contiguous else row_ids
            )
            self._member_counts[shard.as_py(), signature.as_py()] += len(row_ids)

    def find_unchanged(self, shards: Iterable[UriWithSignature] | None = None) -> set[str]:
        """Returns those of `shards` (None means all stored ones) that have every photo in the store."""
        if shards is None:
            uris = list(self._row_ids)
            shards = zip(uris, read_file_signatures(uris), strict=True)
        current_signatures = dict(shards)
        return {
            shard
            for (shard, signature), count in self._member_counts.items()
            if current_signatures.get(shard)
            and signature == format_member_signature(current_signatures[shard], count)
        }

    def mark_members(self, shards: set[str]) -> RowFlags:
        """Returns flags with `MEMBER_FLAG` set for the stored rows of `shards`."""
        members = RowFlags()
        for shard in shards:
            for row_ids in self._row_ids[shard]:
                members.set_bits(
                    np.arange(row_ids.start, row_ids.stop) if isinstance(row_ids, range) else row_ids,
                    MEMBER_FLAG,
                )
        return members

    def mark_unchanged_members(self) -> RowFlags:
        return self.mark_members(self.find_unchanged())
