"""Contact sheets of the results of `search`, `confusions`, `duplicates` and `score_concepts`."""

import os
from collections.abc import Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from placelens.reporting.contact_sheets import MAX_PHOTOS, Card, CardGroup, save_contact_sheet
from placelens.retrieval.read_cache import ColumnReader, SearchContext
from placelens.utils.uris import canonicalize_location

OutputPath = str | os.PathLike[str]
_MAX_COPIES_PER_GROUP = 12


def write_contact_sheet(
    context: SearchContext, out: OutputPath, kind: str, queries: Any, result: pa.Table
) -> None:
    """Writes each query's hits. Queries whose `kind` is "id" or "photo" are shown before their hits.

    `result` has the columns `id`, `score` and `query`, which is an index into `queries`.
    """
    rows = result.slice(0, MAX_PHOTOS).to_pylist()
    query_ids = queries[:MAX_PHOTOS] if kind == "id" else []
    builder = CardBuilder(context.get_columns([]), [row["id"] for row in rows] + query_ids)
    groups = []
    for query_index, hits in groupby(rows, itemgetter("query")):
        query = queries[query_index]
        cards = [
            builder.build_card(hit["id"], f"{rank}.  cosine {hit['score']:.3f}")
            for rank, hit in enumerate(hits, 1)
        ]
        if kind == "id":
            cards.insert(0, builder.build_card(query, "Query"))
        elif kind == "photo" and isinstance(query, bytes):
            cards.insert(0, Card(query, "Query", ""))
        elif kind == "photo":
            source = (canonicalize_location(query), None, None)
            cards.insert(0, Card(source, "Query", os.path.basename(query)))
        if kind == "text":
            heading = f'"{query}"'
        elif len(queries) > 1:
            heading = f"Query {query_index}"
        else:
            heading = ""
        groups.append(CardGroup(heading, cards))
    title = _format_title(f"Nearest photos by {context.vector_set.name}", len(rows), len(result))
    save_contact_sheet(out, title, groups)


def write_pair_gallery(
    context: SearchContext, out: OutputPath, pairs: pa.Table, title: str, metric: str
) -> None:
    """Writes the `pairs` from `confusions`, each under its rank and its distance in `metric`."""
    rows = pairs.slice(0, MAX_PHOTOS // 2).to_pylist()
    builder = CardBuilder(
        context.get_columns([]), [row[column] for row in rows for column in ("id", "other_id")]
    )
    groups = [
        CardGroup(
            f"{rank}.  {'L2' if metric == 'l2' else metric} distance {row['distance']:.3f}",
            [
                builder.build_card(row["id"], str(row["label"])),
                builder.build_card(row["other_id"], str(row["other_label"])),
            ],
        )
        for rank, row in enumerate(rows, 1)
    ]
    save_contact_sheet(out, _format_title(title, len(rows), len(pairs)), groups)


def write_duplicate_gallery(context: SearchContext, out: OutputPath, copies: pa.Table) -> None:
    """Writes the first members of each duplicate group. `copies` is sorted by group."""
    all_rows = (row for batch in copies.to_batches(4096) for row in batch.to_pylist())
    group_key = itemgetter("duplicate_group", "duplicate_count")
    samples = (row for _, rows in groupby(all_rows, group_key) for row in islice(rows, _MAX_COPIES_PER_GROUP))
    rows = list(islice(samples, MAX_PHOTOS))
    builder = CardBuilder(context.get_columns([]), [row["id"] for row in rows])
    groups = [
        CardGroup(f"Group {group}: {count:,} copies", [builder.build_card(row["id"], "") for row in members])
        for (group, count), members in groupby(rows, group_key)
    ]
    save_contact_sheet(out, _format_title("Groups of copies", len(rows), len(copies)), groups)


def write_row_gallery(
    columns: ColumnReader,
    out: OutputPath,
    ids: Sequence[str],
    *,
    title: str,
    match_count: int,
    caption_column: str | None,
) -> None:
    """Writes the rows `ids`, which are some of `match_count`. Captions show their `caption_column`."""
    ids = ids[:MAX_PHOTOS]
    captions = [""] * len(ids)
    if caption_column:
        values = columns.take_by_id(ids, [caption_column])[caption_column].to_pylist()
        captions = [f"{rank}.  {_format_value(value)}" for rank, value in enumerate(values, 1)]
    cards = list(map(CardBuilder(columns, ids).build_card, ids, captions))
    save_contact_sheet(out, _format_title(title, len(ids), match_count), [CardGroup("", cards)])


def write_concept_gallery(columns: ColumnReader, out: OutputPath, examples: pa.Table) -> None:
    """Writes the `examples` of `score_concepts`. If there are too many, each text shows its first ones."""
    max_number = MAX_PHOTOS // max(pc.count_distinct(examples["text"]).as_py(), 1)
    rows = examples.filter(pc.field("number") <= max_number).to_pylist()
    builder = CardBuilder(columns, [row["id"] for row in rows])
    headings = {"top": "highest scores", "random": "random other rows"}
    groups = [
        CardGroup(
            f'"{text}": {headings[selection]}',
            [
                builder.build_card(row["id"], f"{row['number']}.  cosine {row['score']:.3f}")
                for row in members
            ],
        )
        for (text, selection), members in groupby(rows, itemgetter("text", "selection"))
    ]
    save_contact_sheet(out, _format_title("Examples of concepts", len(rows), len(examples)), groups)


def _format_value(value: object) -> str:
    if value is None:
        return "null"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _format_title(title: str, shown_count: int, total_count: int) -> str:
    """Appends to `title` how many results are shown, unless all are."""
    if not total_count:
        return f"{title}: none found"
    return title if shown_count == total_count else f"{title} ({shown_count:,} of {total_count:,} shown)"


class CardBuilder:
    """Builds cards for the rows `ids`, whose photo locations are read in one batch."""

    def __init__(self, columns: ColumnReader, ids: Sequence[str]) -> None:
        self._photos = columns.get_photo_locations(ids)

    def build_card(self, row_id: str, caption: str) -> Card:
        """Returns a card that shows the file name and the id. An empty `caption` becomes the file name."""
        photo = self._photos.get(row_id)
        file_name = os.path.basename(photo[0]) if photo else row_id
        detail = row_id if file_name in row_id or not caption else f"{file_name}\n{row_id}"
        return Card(photo, caption or file_name, detail)
