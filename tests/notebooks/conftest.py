import shutil

import geopandas
import numpy as np
import pytest
import shapely

import placelens
from tests.training.synthetic_stores import FAST_HYPERPARAMETERS, make_blobs, put_embedded_rows

TRACT_COUNT = 30
PHOTOS_PER_TRACT = 4


@pytest.fixture(scope="session")
def tracts():
    """A row of square tracts, 0.01 degrees wide."""
    shapes = [shapely.box(index / 100, 50, (index + 1) / 100, 50.01) for index in range(TRACT_COUNT)]
    keys = [f"08031{index:06}" for index in range(TRACT_COUNT)]
    return geopandas.GeoDataFrame({"GEOID": keys}, geometry=shapes, crs=4326)


@pytest.fixture(scope="session")
def trained_store_directory(tmp_path_factory, tracts):
    directory = tmp_path_factory.mktemp("trained")
    store = placelens.open(directory / "store")
    labels, vectors = make_blobs(TRACT_COUNT, classes=3, gap=4)
    rng = np.random.default_rng(0)
    tract_indices = np.repeat(np.arange(TRACT_COUNT), PHOTOS_PER_TRACT)
    put_embedded_rows(
        store,
        vectors[tract_indices] + rng.normal(size=(len(tract_indices), 16)),
        kind=np.array(["park", "shop", "st. house"])[labels[tract_indices]],
        block=[f"b{index}" for index in tract_indices],
        lon=(tract_indices + rng.uniform(0.1, 0.9, len(tract_indices))) / 100,
        lat=rng.uniform(50.001, 50.009, len(tract_indices)),
    )
    tracts.to_parquet(directory / "tracts.parquet")
    placelens.add(store, directory / "tracts.parquet", table="tracts")
    placelens.join(store, "photos", "tracts", within=True, columns="GEOID")
    options = {"label": "kind", "split": "random", "folds": 2, "baselines": False}
    placelens.train(store, name="rows", **options)
    for name, bag in (("bags", "GEOID"), ("blocks", "block")):
        placelens.train(store, name=name, bag=bag, pool="gated", **options, **FAST_HYPERPARAMETERS)
    return directory / "store"


@pytest.fixture
def trained_store(trained_store_directory, tmp_path):
    """A store with the runs `rows`, `bags` (by tract) and `blocks` (by a column without polygons)."""
    return placelens.open(shutil.copytree(trained_store_directory, tmp_path / "trained"))
