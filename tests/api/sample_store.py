"""A small synthetic store, and a real server process for it."""

import json
import os
import shutil
import subprocess
import sys
from base64 import b64encode
from contextlib import contextmanager

import httpx
import numpy as np
import pandas as pd
from PIL import Image
from shapely import box
from shapely.geometry import mapping

import placelens
from tests.photos import encode_image, make_picture
from tests.servers import run_background_process, wait_until

COLOURS = {"brick": (170, 70, 50), "park": (60, 150, 70), "water": (50, 100, 190)}
HTML_INJECTION_CAPTION = "<img src=x onerror=\"document.title='owned'\"> <b>bold</b>"
TOKEN = "a-token-for-the-tests"
PHOTO_COUNT = 96
TRACT_COUNT = 16
CAPTIONS = {"brick": "a brick wall", "park": "trees in a park", "water": "a boat on the river"}


def make_photo_bytes(kind, seed):
    return encode_image(Image.blend(make_picture(seed), Image.new("RGB", (96, 72), COLOURS[kind]), 0.7))


def to_data_url(data):
    return "data:image/jpeg;base64," + b64encode(data).decode()


def get_photo_kind(id):
    return list(COLOURS)[int(id[1:]) % 3]


def build_sample_store(directory, encoder):
    """Builds a 4 by 4 grid of tracts with 6 photos each. Half have a `kind`, and all have `rich`."""
    rng = np.random.default_rng(0)
    rows = []
    for number in range(PHOTO_COUNT):
        id = f"p{number:02}"
        tract = number // 6
        (directory / f"{id}.jpg").write_bytes(make_photo_bytes(get_photo_kind(id), number))
        caption = f"{CAPTIONS[get_photo_kind(id)]}, number {number}" if number else HTML_INJECTION_CAPTION
        rows.append(
            {
                "id": id,
                "file": f"{id}.jpg",
                "lon": 10 + (tract % 4 + rng.uniform(0.1, 0.9)) / 100,
                "lat": 50 + (tract // 4 + rng.uniform(0.1, 0.9)) / 100,
                "caption": caption,
                "kind": get_photo_kind(id) if number % 2 else None,
                "rich": tract % 2,
                "income": 40 + 20 * (tract % 2) + tract,
            }
        )
    pd.DataFrame(rows).to_csv(directory / "photos.csv", index=False)
    corners = [(10 + tract % 4 / 100, 50 + tract // 4 / 100) for tract in range(TRACT_COUNT)]
    features = [
        {
            "type": "Feature",
            "properties": {"tract": f"t{index}"},
            "geometry": mapping(box(x, y, x + 0.01, y + 0.01)),
        }
        for index, (x, y) in enumerate(corners)
    ]
    (directory / "tracts.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))

    store = placelens.open(directory / "store")
    placelens.embed(store, directory / "photos.csv", encoder=encoder)
    placelens.embed(store, encoder="minilm", text="caption")
    placelens.add(store, directory / "tracts.geojson", table="tracts")
    placelens.join(store, "photos", "tracts", within=True, columns=["tract"])
    fast_options = {"members": 1, "epochs": 8, "split": "kfold", "folds": 2, "baselines": False}
    placelens.train(store, label="kind", name="kinds", encoder="tiny", **fast_options)
    bag_options = {"encoder": ["tiny", "minilm@caption"], "bag": "tract", "covariates": "income"}
    placelens.train(store, label="rich", name="tracts", **bag_options, **fast_options)
    return store


def copy_store(store, directory):
    return placelens.open(shutil.copytree(store.uri, directory / "store"))


@contextmanager
def connect_client(store, url, token):
    """Yields a client with the attributes `store`, `url` and `token`, once the service at `url` is ready."""
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=url, headers=headers, timeout=180, trust_env=False) as client:
        wait_until(lambda: client.get("/readyz").is_success)
        client.store = store
        client.url = url
        client.token = token
        yield client


@contextmanager
def run_server(store, *options, token=None):
    """Runs `placelens serve`, and yields a client with the attributes `store`, `process`, `url`, `token`."""
    command = [
        sys.executable,
        "-m",
        "placelens",
        "serve",
        "--store",
        store.uri,
        "--port",
        0,
        "--json",
        *options,
    ]
    with run_background_process(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"PLACELENS_TOKEN": token or ""}
    ) as process:
        output = json.loads("".join(iter(process.stdout.readline, "}\n")) + "}")
        with connect_client(store, output["url"], token or output["token"]) as client:
            client.process = process
            yield client
