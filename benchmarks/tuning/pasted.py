"""Grad-CAM and Siamese tuning, on synthetic scenes made of real photos.

A site is a tile of a street photo. The object is a disc cut from a food photo. Whole street photos are
held out, so no test site, nor its neighbour, is seen in training.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageDraw, ImageEnhance

import placelens
from placelens.operations import explain
from placelens.store.runs import list_run_names, read_run_table
from placelens.training import trainable_encoders

TILE_SIZE = 400
PHOTO_SIZE = 256
DISC_DIAMETER = 84
SPLIT = {"split": "group-holdout:street", "test_share": 0.3}
rng = np.random.default_rng(0)


def iter_site_tiles(streets: Path) -> Iterator[tuple[str, Image.Image]]:
    for path in sorted(streets.rglob("*.jp*g")):
        photo = Image.open(path).convert("RGB")
        for top in range(0, photo.height - TILE_SIZE + 1, TILE_SIZE):
            for left in range(0, photo.width - TILE_SIZE + 1, TILE_SIZE):
                yield path.stem, photo.crop((left, top, left + TILE_SIZE, top + TILE_SIZE))


def crop_randomly(site: Image.Image) -> Image.Image:
    """Returns a random crop of the site, to simulate a separate photo of it."""
    crop_size = TILE_SIZE * rng.uniform(0.8, 0.95)
    left, top = rng.uniform(0, TILE_SIZE - crop_size, 2)
    return site.resize(
        (PHOTO_SIZE, PHOTO_SIZE), Image.Resampling.BICUBIC, (left, top, left + crop_size, top + crop_size)
    )


def jitter_colors(photo: Image.Image) -> Image.Image:
    for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        photo = change(photo).enhance(rng.uniform(0.6, 1.4))
    return photo


def paste_discs(photo: Image.Image, sources: list[Image.Image]) -> np.ndarray:
    """Pastes a disc of each source, without overlap. Returns the last one's centre, as fractions."""
    mask = Image.new("L", (DISC_DIAMETER, DISC_DIAMETER))
    ImageDraw.Draw(mask).ellipse((0, 0, DISC_DIAMETER, DISC_DIAMETER), 255)
    while True:
        corners = rng.integers(16, PHOTO_SIZE - DISC_DIAMETER - 16, (len(sources), 2))
        if (np.linalg.norm(corners[:, None] - corners, axis=2) < DISC_DIAMETER).sum() == len(sources):
            break
    for source, corner in zip(sources, corners.tolist(), strict=True):
        middle = source.crop((*(np.array(source.size) // 6), *(np.array(source.size) * 5 // 6)))
        photo.paste(middle.resize((DISC_DIAMETER, DISC_DIAMETER)), tuple(corner), mask)
    return (corners[-1] + DISC_DIAMETER / 2) / PHOTO_SIZE


def build_dataset(streets: Path, food: Path, work: Path) -> None:
    tiles = list(iter_site_tiles(streets))
    dishes = rng.permutation(sorted(food.rglob("*.jpg")))
    photos, pairs = [], []

    def save_photo(photo: Image.Image, **row: Any) -> str:
        jitter_colors(photo).save(work / f"{len(photos)}.jpg", quality=90)
        photos.append({"id": str(len(photos)), "path": f"{len(photos)}.jpg"} | row)
        return photos[-1]["id"]

    for number, (street, site) in enumerate(tiles):
        attributes = {"street": street, "site": f"site {number}"}
        # Every scene has three discs, so their edges do not leak the label. In half, one of them is food.
        street_tiles = [tile for name, tile in tiles if name == street]
        discs = [street_tiles[index] for index in rng.choice(len(street_tiles), 3)]
        if number % 2:
            discs[-1] = Image.open(dishes[number]).convert("RGB")
        scene = crop_randomly(site)
        x, y = paste_discs(scene, discs)
        save_photo(scene, food=number % 2 == 1, x=x, y=y, **attributes)

        before, same = (
            save_photo(crop_randomly(site), **attributes),
            save_photo(crop_randomly(site), **attributes),
        )
        changed = crop_randomly(site)
        x, y = paste_discs(changed, [Image.open(dishes[-1 - number]).convert("RGB")])
        for after, label in ((same, False), (save_photo(changed, x=x, y=y, **attributes), True)):
            pairs.append(
                {"id": f"{before}-{after}", "before_id": before, "after_id": after, "change": label}
                | attributes
            )
    store = placelens.open(work / "store")
    for table, rows in {"photos": photos, "pairs": pairs}.items():
        pd.DataFrame(rows).to_parquet(work / f"{table}.parquet")
        placelens.add(store, work / f"{table}.parquet", table=table)


def wrap_with_weight_shuffle(load: Any) -> Any:
    """Wraps a model loader to shuffle each weight's values, which preserves only their distribution."""

    def load_shuffled(*arguments: Any) -> torch.nn.Module:
        model = load(*arguments)
        for weight in model.parameters():
            weight.data = weight.data.flatten()[torch.randperm(weight.numel())].view_as(weight)
        return model

    return load_shuffled


def evaluate_localization(store: Any, run: str, work: Path) -> None:
    """Prints how often the heatmap's peak is on the object, over all held-out scenes that have one."""
    ids = read_run_table(store, run).to_pandas().query("label").id.tolist()
    centres = placelens.scan(store, columns=["id", "x", "y"]).to_pandas().set_index("id")

    def measure_hit_rate(out: Path | None = None) -> float:
        maps = placelens.explain(store, run, ids=ids, target=True, out=out).maps
        distances = [
            np.linalg.norm(centres.loc[heatmap.photo_id].to_numpy() - (heatmap.peak or 9))
            for heatmap in maps
            if heatmap.side != "before"
        ]
        return float(np.mean(np.array(distances) <= DISC_DIAMETER / 2 / PHOTO_SIZE))

    trained_hit_rate = measure_hit_rate(work / f"{run}.jpg")
    torch.manual_seed(0)
    with (
        patch.object(
            trainable_encoders,
            "load_photo_model",
            wrap_with_weight_shuffle(trainable_encoders.load_photo_model),
        ),
        patch.object(explain, "load_head", wrap_with_weight_shuffle(explain.load_head)),
    ):
        print(
            f"{run}: peak on the object in {trained_hit_rate:.3f} of {len(ids)}; "
            f"randomised {measure_hit_rate():.3f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for argument_name in ("streets", "food", "work"):
        parser.add_argument(argument_name, type=Path)
    parser.add_argument("--runs", nargs="*", default=["resnet18", "dinov2-small", "siamese"])
    arguments = parser.parse_args()
    store = placelens.open(arguments.work / "store")
    if not store.list_table_names():
        arguments.work.mkdir(parents=True, exist_ok=True)
        build_dataset(arguments.streets, arguments.food, arguments.work)
    for run in arguments.runs:
        if run == "siamese" and run not in list_run_names(store):
            report = placelens.tune(
                store, table="pairs", label="change", epochs=4, name=run, encoder="resnet18", **SPLIT
            )
            print(report.counts, report.metrics, report.intervals, "frozen:", report.baselines["frozen"])
        elif run not in list_run_names(store):
            scenes = placelens.scan(store, columns=["id"], where="food IS NOT NULL")["id"].combine_chunks()
            placelens.embed(store, encoder=run, ids=scenes)
            print(run, placelens.train(store, label="food", name=run, encoder=run, **SPLIT).metrics)
        evaluate_localization(store, run, arguments.work)


if __name__ == "__main__":
    main()
