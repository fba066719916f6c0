"""A small synthetic store, every operation that writes to it, and what a user can see of the result."""

import json
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import shapely

import placelens
from placelens.api.uploads import PhotoUpload, upload_photos
from placelens.retrieval import index_builder
from placelens.store.runs import list_run_names, read_run_table
from tests.photos import encode_image, make_picture, write_photos
from tests.providers.mock_services import MockProviderServer, make_flickr_photo

PHOTO_COUNT = 600
TRAINING_OPTIONS = {"label": "kind", "encoder": "tiny", "split": "holdout", "epochs": 2, "members": 1}


def rebuild_index(store):
    with patch.object(index_builder, "MIN_ROWS_FOR_INDEX", 0):  # so small a table would get none
        placelens.index(store, encoder="tiny", rebuild=True)


def detect_objects(store, directory):
    if not (directory / "detr").exists():
        from tests.training.finetuning.synthetic_inputs import save_tiny_detr

        save_tiny_detr(directory / "detr")
    placelens.detect(store, model=str(directory / "detr"), where="number < 40", min_score=0.05)


def label_and_retrain(store):
    placelens.label(store, "kind", {"p0001": "shop", "p0003": "street"})
    if "again" not in list_run_names(store):
        placelens.retrain(store, "run", name="again")


def collect_from_mock_server(store):
    with MockProviderServer() as server, patch.dict(os.environ, server.environment):
        server.flickr = [make_flickr_photo(number) for number in range(20)]
        placelens.collect(store, "flickr", keywords=["ugali"], table="posts", rate=5000)


# Each takes the store and the fixture's directory, and may be repeated.
WRITE_OPERATIONS = {
    "add": lambda store, directory: placelens.add(store, directory / "all.csv"),
    "embed": lambda store, directory: placelens.embed(store, directory / "all.csv", encoder="tiny"),
    "index": lambda store, directory: rebuild_index(store),
    "duplicates": lambda store, directory: placelens.duplicates(store, encoder="tiny", threshold=0.9999),
    "join": lambda store, directory: placelens.join(
        store, "photos", "tracts", within=True, columns=["tract"]
    ),
    "derive": lambda store, directory: placelens.derive(store, "photos", "twice", "3 * number"),
    "pair": lambda store, directory: placelens.pair(store, before=2011, after=2019),
    "train": lambda store, directory: placelens.train(
        store, name="run", seed=1, overwrite=True, **TRAINING_OPTIONS
    ),
    "predict": lambda store, directory: placelens.predict(store, "run"),
    "label": lambda store, directory: placelens.label(store, "kind", {"p0001": "shop", "p0003": "park"}),
    "review": lambda store, directory: placelens.review(store, "run", queue="random", k=5),
    "replace": lambda store, directory: placelens.add(
        store, directory / "renamed-tracts.geojson", table="tracts", replace=True
    ),
    "import": lambda store, directory: placelens.add(
        store, directory / "vectors.parquet", vectors="imported"
    ),
    "sample": lambda store, directory: placelens.sample(store, "tracts", grid=0.02),
    "forget": lambda store, directory: placelens.forget(store, where="number % 7 = 0"),
}
# These load a model or call other operations, so only the long tests use them.
SLOW_WRITE_OPERATIONS = {
    "upload": lambda store, directory: upload_photos(
        store, [PhotoUpload(encode_image(make_picture(PHOTO_COUNT + 1)))]
    ),
    "detect": detect_objects,
    "retrain": lambda store, directory: label_and_retrain(store),
    "collect": lambda store, directory: collect_from_mock_server(store),
    "tune": lambda store, directory: placelens.tune(
        store, name="tuned", where="number < 60", overwrite=True, **TRAINING_OPTIONS
    ),
    "run": lambda store, directory: placelens.run(store, directory / "study.toml"),
}
ALL_WRITE_OPERATIONS = WRITE_OPERATIONS | SLOW_WRITE_OPERATIONS
STUDY_TOML = """title = "Faults"
steps.photos = { verb = "add", source = "all.csv" }
steps.half = { verb = "derive", table = "photos", column = "half", expression = "number / 2" }
steps.head = { verb = "train", label = "kind", encoder = "tiny", split = "holdout", epochs = 2 }
"""


def build_fault_fixture(directory, encoder):
    """Fills `directory` with sources, and a store that holds half of the photos."""
    number = np.arange(PHOTO_COUNT)
    photos = pd.DataFrame(
        {
            "id": [f"p{index:04}" for index in number],
            "file": sorted(write_photos(directory / "photos", PHOTO_COUNT).iterdir()),
            "number": number,
            "kind": np.where(number % 3, "street", "shop"),
            "lat": 47 + number // 2 / 2500,
            "lon": -122.0,
            "heading": 90,
            "taken_at": np.where(number % 2, "2020-06-01", "2010-06-01"),
        }
    )
    photos.to_csv(directory / "all.csv", index=False)
    photos[: PHOTO_COUNT // 2].to_csv(directory / "half.csv", index=False)
    boxes = [shapely.box(-123, 46.9995 + row / 20, -121, 47.0495 + row / 20) for row in range(3)]
    features = [
        {"type": "Feature", "properties": {"tract": f"t{row}"}, "geometry": box.__geo_interface__}
        for row, box in enumerate(boxes)
    ]
    tracts = json.dumps({"type": "FeatureCollection", "features": features})
    (directory / "tracts.geojson").write_text(tracts)
    (directory / "renamed-tracts.geojson").write_text(tracts.replace('"t2"', '"t3"'))
    vectors = np.random.default_rng(0).normal(size=(PHOTO_COUNT // 2, 8)).tolist()
    photos[["id"]][: PHOTO_COUNT // 2].assign(vector=vectors).to_parquet(directory / "vectors.parquet")
    (directory / "study.toml").write_text(STUDY_TOML)
    store = placelens.open(directory / "store")
    placelens.embed(store, directory / "half.csv", encoder=encoder)
    placelens.add(store, directory / "tracts.geojson", table="tracts")
    placelens.derive(store, "photos", "twice", "2 * number")
    rebuild_index(store)
    placelens.train(store, name="run", **TRAINING_OPTIONS)
    return directory


def copy_store(directory, target):
    return placelens.open(shutil.copytree(Path(directory, "store"), target))


def read_visible_state(store):
    """Every table, vector and run as plain values, after checking that no id is there twice."""
    state = {}
    status = placelens.status(store)
    for table in status.tables:
        rows = placelens.scan(store, table.name).sort_by("id")
        assert len(rows["id"].unique()) == len(rows)
        # Groups are numbered freely, and an upload's URI names its store.
        state[table.name] = rows.drop_columns({"duplicate_group", "uri"} & set(rows.column_names)).to_pylist()
    ids, vectors = store.get_vector_set("photos", "tiny").read()
    assert len(ids.unique()) == len(ids) and set(ids.to_pylist()) <= {row["id"] for row in state["photos"]}
    state["embedded"] = sorted(ids.to_pylist())
    matches = placelens.search(store, vector=vectors[0], encoder="tiny", k=10 * PHOTO_COUNT)
    assert sorted(matches["id"].to_pylist()) == state["embedded"]
    return state | {f"runs/{run}": read_run_table(store, run).to_pylist() for run in status.runs}
