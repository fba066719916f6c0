"""A synthetic store with a run of each kind that the Runs and Review screens distinguish."""

import numpy as np
import pandas as pd
import pyarrow as pa

import placelens
from tests.photos import encode_image, make_picture
from tests.training.synthetic_stores import make_ids, put_rows, put_vectors

IDS = make_ids(200)
COPY_IDS = make_ids(len(IDS), "copy")
DISHES = ["apple_pie", "ribs", "waffles"]


def build_run_store(directory):
    """Trains `dish` on 3 classes, `spice` on 40, `size` on a number, `zone` on bags and `trend` on pairs.

    Half of the ribs have an apple pie's vector, and the waffles are far from both. Every tenth photo is
    `picked`. The table `unembedded` has rows and no vectors, and `copies` has the photos' vectors under other
    ids.
    """
    rng = np.random.default_rng(0)
    numbers = np.arange(len(IDS))
    for number, id in enumerate(IDS):
        (directory / f"{id}.jpg").write_bytes(encode_image(make_picture(number)))
    dishes = np.minimum(numbers % 5 // 2, 2)
    columns = {
        "id": IDS,
        "file": [f"{id}.jpg" for id in IDS],
        "dish": np.array(DISHES)[dishes],
        "spice": [f"spice {number % 40:02}" for number in rng.permutation(numbers)],
        "size": rng.normal(size=len(IDS)),
        "zone": [f"z{max(number // 10 - 3, 0)}" for number in numbers],  # z0 has 40 photos
        "rich": np.maximum(numbers // 10 - 3, 0) % 2,
        "picked": numbers % 10 == 0,
    }
    pd.DataFrame(columns).to_csv(directory / "photos.csv", index=False)
    store = placelens.open(directory / "store")
    placelens.add(store, directory / "photos.csv")
    centres = 8 * np.repeat(np.eye(4), 4, axis=1)[np.where(numbers % 5 == 2, 0, dishes)]
    vectors = centres + rng.normal(size=centres.shape)
    put_vectors(store, IDS, vectors)
    put_rows(store, COPY_IDS, "copies")
    store.create_vector_set("copies", "toy", dimensions=16, fingerprint="toy", encoder=None).write(
        pa.array(COPY_IDS), vectors
    )
    put_rows(
        store,
        make_ids(20, "pair"),
        "pairs",
        before_id=IDS[:20],
        after_id=IDS[20:40],
        trend=["up", "down"] * 10,
    )
    put_rows(store, make_ids(3, "row"), "unembedded")

    options = {"members": 1, "epochs": 30, "split": "kfold", "folds": 2, "baselines": False}
    for name in ("dish", "spice", "size"):
        placelens.train(store, label=name, name=name, **options)
    placelens.train(store, label="rich", name="zone", bag="zone", **options)
    placelens.train(store, label="trend", name="trend", table="pairs", **options)
    return store
