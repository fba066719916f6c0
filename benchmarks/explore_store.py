"""Writes the synthetic store of benchmarks/explore.py: 3.56M photos in 70,000 tracts, without vectors."""

from pathlib import Path

import numpy as np
import pyarrow as pa

import placelens
from benchmarks.geospatial import POINT_COUNT, POLYGON_COUNT, generate_coordinates, write_tracts
from placelens.store import Store
from placelens.store.schemas import PHOTOS_SCHEMA
from tests.photos import encode_image, make_picture

CLUSTER_COUNT = 20
FILE_COUNT = 64  # the rows share these JPEG files
LAND_USES = ["residential", "commercial", "industrial", "park", "water", "farmland"]
ROWS_PER_BLOCK = 10_000


def prepare_store(directory: Path) -> None:
    """Writes the photos' files, the tracts and the store to `directory`."""
    directory = directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    paths = [directory / f"{index}.jpg" for index in range(FILE_COUNT)]
    for index, path in enumerate(paths):
        path.write_bytes(encode_image(make_picture(index, (640, 480))))
    lon, lat = generate_coordinates(POINT_COUNT, 2).T
    trend = np.sin(lon / 4) * np.cos(lat / 3) + 0.5 * np.sin(lon * 9) * np.cos(lat * 11)
    noisy_trend = trend + rng.normal(0, 0.5, POINT_COUNT)
    ids = pa.array(np.char.add("photo-", np.arange(10**13, 10**13 + POINT_COUNT).astype("U14")), pa.string())
    columns = {
        "id": ids,
        "uri": pa.array(map(str, paths)).take(rng.integers(0, FILE_COUNT, POINT_COUNT)),
        "lat": lat,
        "lon": lon,
        "greenery": 1 / (1 + np.exp(1 - noisy_trend)),
        "sky": rng.beta(2, 4, POINT_COUNT),
        "land_use": pa.array(LAND_USES).take(np.digitize(noisy_trend, [-1, -0.4, 0, 0.4, 1])),
    }
    store = placelens.open(directory / "store")
    extra_fields = [("greenery", pa.float64()), ("sky", pa.float64()), ("land_use", pa.string())]
    schema = pa.schema([*PHOTOS_SCHEMA, *extra_fields])
    arrays = [columns.get(field.name, pa.nulls(POINT_COUNT, field.type)) for field in schema]
    store.table("photos", create=schema).replace_rows(pa.table(arrays, schema=schema))
    _save_projection(store, ids, noisy_trend, rng)
    write_tracts(directory / "tracts.parquet", POLYGON_COUNT)
    placelens.add(store, directory / "tracts.parquet", table="tracts")
    placelens.join(store, "photos", "tracts", within=True, columns="GEOID")


def _save_projection(store: Store, ids: pa.Array, trend: np.ndarray, rng: np.random.Generator) -> None:
    """Saves columns like those of `cluster-photos`: in a side table, and not in the photos' order."""
    clusters = (trend * 4 + rng.normal(10, 2, POINT_COUNT)).astype(np.int64) % CLUSTER_COUNT
    positions = rng.uniform(-40, 40, (CLUSTER_COUNT, 2))[clusters] + rng.normal(0, 4, (POINT_COUNT, 2))
    x, y = positions.astype(np.float32).T
    rows = pa.table({"id": ids, "cluster": clusters, "projection_x": x, "projection_y": y})
    order = rng.permutation(np.arange(POINT_COUNT).reshape(-1, ROWS_PER_BLOCK)).ravel()
    store.save_computed_columns(
        "photos", "clusters", rows.take(order), definition={"verb": "cluster_photos"}, inputs={}
    )
