"""Builds report galleries from a table's rows, selected by id."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from placelens.reporting.contact_sheets import Card, CardGroup
from placelens.reporting.document import Gallery, join_phrases
from placelens.reporting.thumbnails import PhotoSource
from placelens.store.pair_tables import PAIR_ID_COLUMNS


class GalleryEntry(NamedTuple):
    """A row to show, and the two lines of text under its photo."""

    row_id: str
    caption: str
    detail: str


class RowSource(Protocol):
    """A table that is read by id."""

    def has_column(self, name: str) -> bool: ...
    def take_by_id(self, ids: Sequence[str], names: Sequence[str]) -> dict[str, Any]: ...
    def get_photo_locations(self, ids: Sequence[str]) -> Mapping[str, PhotoSource]: ...


class GalleryBuilder:
    """Builds galleries of `photos`, or of `pairs` of them, with credit to any stored authors."""

    def __init__(self, photos: RowSource, pairs: RowSource | None) -> None:
        self._photos = photos
        self._pairs = pairs
        self.has_photos = photos.has_column("uri")
        self.entries_per_row = 3 if pairs else 6

    def build_gallery(
        self, name: str, caption: str, groups: Sequence[tuple[str, Sequence[GalleryEntry]]]
    ) -> list[Gallery]:
        """Returns a gallery of (heading, entries) `groups`, or none without photos (imported vectors)."""
        row_ids = [entry.row_id for _, entries in groups for entry in entries]
        if not row_ids:
            return []
        photo_ids_by_row = dict(zip(row_ids, self._get_photo_ids(row_ids), strict=True))
        sources = self._photos.get_photo_locations(list(chain.from_iterable(photo_ids_by_row.values())))
        if not sources:
            return []

        def build_card(entry: GalleryEntry) -> Card:
            photo, *extra_photos = map(sources.get, photo_ids_by_row[entry.row_id])
            return Card(photo, entry.caption, entry.detail, extra_photos)

        if self._pairs:
            caption += " In each pair, the earlier photo is on the left."
        card_groups = [CardGroup(heading, list(map(build_card, entries))) for heading, entries in groups]
        return [Gallery(name, caption + self.format_attribution(row_ids), card_groups)]

    def format_attribution(self, row_ids: Sequence[str]) -> str:
        """Returns a sentence that credits the rows' authors, to append to a caption. It may be empty."""
        if not self._photos.has_column("author"):
            return ""
        photo_ids = list(chain.from_iterable(self._get_photo_ids(row_ids)))
        columns = [name for name in ("author", "licence") if self._photos.has_column(name)]
        attributions = dict.fromkeys(
            f"{row['author']} ({row['licence']})" if row.get("licence") else str(row["author"])
            for row in pa.table(self._photos.take_by_id(photo_ids, columns)).to_pylist()
            if row["author"]
        )
        return f" Photos by {join_phrases(list(attributions))}." if attributions else ""

    def _get_photo_ids(self, row_ids: Sequence[str]) -> list[tuple[str, ...]]:
        """Returns each row's photo ids: its own id, or the two ids of a pair."""
        if not (self._pairs and row_ids):
            return [(row_id,) for row_id in row_ids]
        columns = self._pairs.take_by_id(row_ids, PAIR_ID_COLUMNS).values()
        return list(
            zip(*(column.cast(pa.string()).fill_null("").to_pylist() for column in columns), strict=True)
        )
