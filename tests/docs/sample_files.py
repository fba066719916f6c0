"""Synthetic files and stores under the names that the docs use, and tiny models under the real ones."""

import json
import os
import shutil
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import shapely
import torch
import transformers

import placelens
from placelens.encoders.registry import BUILT_IN_ENCODERS
from placelens.store.runs import open_run, save_run
from tests.photos import make_exif, make_picture, write_photo
from tests.pipeline.segmenters import save_tiny_segmenter, write_masked_images
from tests.training.finetuning.synthetic_inputs import (
    VOCABULARY,
    save_tiny_bert,
    save_tiny_detr,
    save_tiny_resnet,
    save_tiny_vit,
)

TRACTS = [f"530330{index:03}00" for index in range(1, 17)]
DISHES = ("ugali", "pilau", "chapati")
FLAGS = ["LILATracts_1And10", "LILATracts_halfAnd10", "LILATracts_1And20", "LILATracts_Vehicle"]
LAT, LON = 47.61, -122.33


def save_tiny_siglip(directory):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    text = sizes | {"vocab_size": len(VOCABULARY), "max_position_embeddings": 8}
    text |= dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0)
    vision = sizes | {"image_size": 32, "patch_size": 8}
    model = transformers.SiglipModel(transformers.SiglipConfig(text_config=text, vision_config=vision))
    model.save_pretrained(directory)
    transformers.SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(directory)
    transformers.BertTokenizer(vocab={word: n for n, word in enumerate(VOCABULARY)}).save_pretrained(
        directory
    )


def write_hub(hub, cache):
    """Fills the hub's cache and placelens's cache as if the models had been downloaded."""
    model_writers = {"siglip2": save_tiny_siglip, "dinov2-small": save_tiny_vit, "bert": save_tiny_bert}
    model_writers |= {
        "resnet18": save_tiny_resnet,
        "resnet50": save_tiny_resnet,
        "hf:facebook/detr-resnet-50": save_tiny_detr,
        "hf:openmmlab/upernet-convnext-tiny": save_tiny_segmenter,
    }
    (cache / "downloads").mkdir(parents=True)
    for name, write_model in model_writers.items():
        repository = BUILT_IN_ENCODERS.get(name, name).removeprefix("hf:").replace("timm:", "timm/")
        model_directory = hub / f"models--{repository.replace('/', '--')}"
        revision = "0" * 40
        for directory in ("refs", "snapshots"):
            (model_directory / directory).mkdir(parents=True)
        (model_directory / "refs/main").write_text(revision)
        write_model(model_directory / "snapshots" / revision)
        (cache / f"downloads/{model_directory.name}-{revision}").touch()


def write_table(name, **columns):
    pd.DataFrame(columns).to_csv(name, index=False)


def write_files():
    """Four sites per tract, photographed in three years. Half of them have a permit."""
    row_indices = np.arange(192)
    tract = np.arange(len(TRACTS))
    ids = ["3f2a9c", "42", *(f"p{index}" for index in row_indices[2:])]
    lat = LAT + (row_indices // 3 + 0.5) / 400
    years = np.array([2007, 2009, 2019])[row_indices % 3]
    for index in row_indices:
        tags = make_exif((lat[index], 0, 0), "N", (-LON, 0, 0), "W", time=f"{years[index]}:06:01 12:00:00")
        write_photo(Path(f"photos/{index}.jpg"), index, exif=tags)
    for seed, name in enumerate(["front.jpg", "lunch.jpg", "more-photos/new.jpg"], 1000):
        write_photo(Path(name), seed)
    write_table(
        "photos.csv",
        id=ids,
        file=[f"photos/{index}.jpg" for index in row_indices],
        dish=np.array(DISHES)[row_indices // 3 % 3],
        caption=[f"a {VOCABULARY[5 + index % 4]} #{DISHES[index // 3 % 3]}" for index in row_indices],
        owner=np.where(row_indices % 50 == 49, "someone", "another"),
        city=np.where(row_indices < 6, "Nairobi", "Kisumu"),
    )
    write_table("more.csv", file=["front.jpg"])
    write_table("labels.csv", id=ids[5:8], label=DISHES)
    write_table("pairs.csv", before=["photos/0.jpg"], after=["photos/2.jpg"])
    write_table("panoramas.csv", pano_id=["here"])
    write_table("cpi.csv", year=[2015, 2020], cpi=[90, 100])
    sites = {"lat": lat[::6], "lon": LON}
    write_table("permits.csv", issue_date="2015-03-04", category="New construction", cost=500_000, **sites)
    write_table("atlas.csv", CensusTract=TRACTS, MedianFamilyIncome=9, **dict.fromkeys(FLAGS, tract % 2))
    old = [f"{geoid[:-1]}9" for geoid in TRACTS]
    write_table("acs2009.csv", GEO_ID=old, adults=9, degrees=3, income=5, rent=1, households=4)
    write_table("crosswalk_2000_2010.csv", tract_2000=old, tract_2010=TRACTS, weight=1)
    shapes = shapely.box(LON - 0.01, LAT + tract / 100, LON + 0.01, LAT + (tract + 1) / 100)
    columns = {"GEOID": TRACTS, "county": np.where(tract < 8, "North", "South"), "income": 30_000 + tract}
    geopandas.GeoDataFrame(columns, geometry=shapes, crs=4326).to_file("tracts.geojson")
    write_masked_images(Path("images"), Path("masks"), range(4))
    os.mkdir("panoramas")
    make_picture(0, (128, 64)).save("panoramas/0.jpg")
    Path("dishes.txt").write_text("\n".join(DISHES))
    write_photo(Path("#nyamachoma/2020-01-02_03-04-05_UTC.jpg"), 2000)
    write_photo(Path("instagram-export/media/posts/1.jpg"), 2001)
    posts = [{"media": [{"uri": "media/posts/1.jpg", "creation_timestamp": 1_600_000_000, "title": "ugali"}]}]
    os.makedirs("instagram-export/content")
    Path("instagram-export/content/posts_1.json").write_text(json.dumps(posts))


def write_stores():
    """`tables` has no photos, `embedded` no runs, and `trained` everything."""
    store = placelens.open("trained")
    for name in ("acs2009", "permits"):
        placelens.add(store, f"{name}.csv", table=name)
    shutil.copytree("trained", "tables")
    placelens.embed(store, "photos.csv")
    placelens.embed(store, text="caption", encoder="bert", mask=DISHES)
    placelens.add(store, "tracts.geojson", table="tracts")
    placelens.derive(store, "tracts", "low_access", "income % 2 = 1")
    placelens.join(store, "photos", "tracts", within=True)
    placelens.pair(store, before=2010, after=2018)
    placelens.derive(store, "pairs", "gentrifying", "GEOID[9]::INT % 2 = 1")
    placelens.pair(store, name="events", events="permits")
    placelens.duplicates(store, threshold=1)  # random weights make all photos look alike
    shutil.copytree("trained", "embedded")
    fast_options = {"epochs": 1, "members": 1, "split": "holdout", "baselines": False}
    placelens.train(store, label="dish", name="dish", encoder=["siglip2", "bert@caption"], **fast_options)
    placelens.train(
        store, label="low_access", name="access", bag="GEOID", covariates="income", **fast_options
    )
    placelens.predict(store, "dish")
    sampled_ids = placelens.review(store, "dish", queue="random", k=30).rows["id"].to_pylist()
    placelens.label(store, "dish", dict.fromkeys(sampled_ids, "ugali"))


def copy_runs(store, source, names):
    run = open_run(store, source)
    for name in names:
        tables = {part: run.read_table(part) for part in run.list_tables()}
        save_run(store, name, run.read_record() | {"name": name}, run.read_weights(), tables, overwrite=False)
