"""Times adding and embedding one photo, and reading its computed columns, in an open store.

    python -m benchmarks.scale.one_photo WORK PHOTO --rows 3560000

The first run writes a store of synthetic rows and vectors, whose files do not exist, and gives every row a
prediction, a joined column and a derived column. The first photo of a run also loads the libraries.
"""

import argparse
import time
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import placelens
from benchmarks.scale.inputs import write_encoder
from placelens.store import Store
from placelens.store.fragments import UniqueAppender
from placelens.store.vectors import build_vector_rows
from placelens.utils.arrays import hash_to_ids

PREDICTION = "dish_prediction"
CLASS_COUNT = 13
BATCH_ROWS = 262_144


def append_synthetic_rows(store: Store, row_count: int) -> None:
    random = np.random.default_rng(0)
    photos = store.table("photos")
    vectors = store.get_vector_set("photos")
    for start in range(0, row_count, BATCH_ROWS):
        numbers = np.arange(start, min(start + BATCH_ROWS, row_count))
        ids = hash_to_ids(map(str, numbers))
        revisions = pc.binary_join_element_wise("1799384865", pa.array(numbers).cast(pa.string()), "-")
        columns = {
            "id": ids,
            "uri": pc.binary_join_element_wise("/photos/", ids, ".jpg", ""),
            "_revision": revisions,
            "_stamp": revisions,
            "number": numbers,
            "dish": pa.array(numbers % CLASS_COUNT).cast(pa.string()),
        }
        matrix = random.random((len(numbers), vectors.dimensions), np.float32)
        vector_rows = build_vector_rows(ids, matrix, revisions, None, None)
        for table, rows in ((photos, pa.table(columns)), (vectors.rows, vector_rows)):
            UniqueAppender(table).append_rows(rows)
            table.compact_fragments()


def add_computed_columns(store: Store, work: Path) -> None:
    prices = {"dish": list(map(str, range(CLASS_COUNT))), "price": range(CLASS_COUNT)}
    pq.write_table(pa.table(prices), work / "prices.parquet")
    placelens.add(store, work / "prices.parquet", table="prices")
    placelens.train(store, label="dish", where="number < 2000", split="holdout", name="dish")
    placelens.predict(store, "dish")
    placelens.join(store, "photos", "prices", on=f"{PREDICTION}=dish", columns="price")
    placelens.derive(store, "photos", "expensive", "price > 5")


def embed_copy(store: Store, photo: Path, work: Path) -> str:
    """Adds and embeds a new copy of `photo`, and returns its id."""
    row_id = uuid.uuid4().hex
    (work / f"{row_id}.jpg").write_bytes(photo.read_bytes() + row_id.encode())
    (work / f"{row_id}.csv").write_text(f"id,file\n{row_id},{row_id}.jpg\n")
    placelens.embed(store, work / f"{row_id}.csv", encoder=str(work / "tiny"))
    return row_id


def time_one_photo(store: Store, photo: Path, work: Path) -> dict[str, float]:
    seconds = {}
    start = time.perf_counter()
    row_id = embed_copy(store, photo, work)
    seconds["embed"] = time.perf_counter() - start
    for column in (PREDICTION, "expensive"):
        start = time.perf_counter()
        values = placelens.scan(store, columns=column, where=f"id = '{row_id}'")[column]
        seconds[column] = time.perf_counter() - start
        assert len(values) == 1 and not values.null_count
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--rows", type=int, default=3_560_000)
    parser.add_argument("--photos", type=int, default=6)
    options = parser.parse_args()
    work = options.work.resolve()
    store = placelens.open(work / "store")
    if not work.exists():
        work.mkdir(parents=True)
        write_encoder(work / "tiny")
        embed_copy(store, options.photo, work)
        append_synthetic_rows(store, options.rows)
    if "expensive" not in store.list_columns("photos"):
        add_computed_columns(store, work)
    print(f"{store.table('photos').count_rows():,} rows")
    for _ in range(options.photos):
        seconds = time_one_photo(store, options.photo, work)
        print({step: round(value, 2) for step, value in seconds.items()}, flush=True)


if __name__ == "__main__":
    main()
