"""Counts the edited copies of real photos that `duplicates` finds, and the different photos that it groups.

    python benchmarks/search/edited_copies.py DATA WORK siglip2 resnet18

DATA holds food/, streets/ and camvid/. Photos of one dish and frames of one drive are as alike as different
photos come.
"""

import argparse
import csv
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import placelens
from placelens.retrieval.crops import PhotoFiles
from placelens.retrieval.duplicates import DUPLICATE_THRESHOLDS, find_duplicate_groups
from placelens.retrieval.point_set import PointSet
from placelens.store.database import align_rows
from placelens.store.snapshot import VectorSnapshot
from placelens.utils.progress import discard_progress


def crop_fraction(image: Image.Image, width: float, height: float, left: float, top: float) -> Image.Image:
    """Keeps the fractions `width` and `height`. `left` and `top` are those sides' fractions of the rest."""
    x = (1 - width) * left * image.width
    y = (1 - height) * top * image.height
    return image.crop((x, y, x + width * image.width, y + height * image.height))


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "mirrored": ImageOps.mirror,
    "centre-90": lambda image: crop_fraction(image, 0.9, 0.9, 0.5, 0.5),
    "corner-80": lambda image: crop_fraction(image, 0.8, 0.8, 0, 1),
    "offset-70": lambda image: crop_fraction(image, 0.7, 0.7, 0.7, 0.3),
    "width-75": lambda image: crop_fraction(image, 0.75, 1, 0.5, 0),
    "mirrored-85": lambda image: ImageOps.mirror(crop_fraction(image, 0.85, 0.85, 0.3, 0.6)),
}


def write_sample(data: Path, directory: Path) -> None:
    """Writes photos named NUMBER_original.jpg, and for every fifth, its copies NUMBER_EDIT.jpg."""
    with (data / "food/photos.csv").open() as file:
        rows = list(csv.DictReader(file))
    dishes = sorted({row["dish"] for row in rows})
    paths = sorted((data / "streets").rglob("*.jp*g")) + sorted((data / "camvid/test/images").iterdir())
    for dish in dishes[::4]:
        paths += [data / "food" / row["file"] for row in rows if row["dish"] == dish][:50]
    directory.mkdir(parents=True)
    for number, path in enumerate(paths):
        (directory / f"{number:03}_original.jpg").write_bytes(path.read_bytes())
        for name, edit in EDITS.items() if number % 5 == 0 else ():
            copy = edit(Image.open(path).convert("RGB"))
            copy.thumbnail((640, 640), Image.Resampling.LANCZOS)
            copy.save(directory / f"{number:03}_{name}.jpg", quality=80)


def report_groups(store: placelens.Store, encoder: str) -> None:
    """Groups the originals with one kind of copy at a time, so that no copy is found through another."""
    vector_set = store.get_vector_set("photos", encoder)
    snapshot = VectorSnapshot(vector_set)
    uris = align_rows(store.scan_table("photos", ["id", "uri"]), snapshot.ids)["uri"].to_pylist()
    numbers, edits = np.array([Path(uri).stem.split("_") for uri in uris]).T
    hashes = vector_set.read_pixel_hashes(snapshot.ids)
    for edit in EDITS:
        rows = np.flatnonzero(np.isin(edits, ["original", edit]))
        start = time.process_time()
        groups = find_duplicate_groups(
            PointSet(snapshot, rows, cosine=True),
            DUPLICATE_THRESHOLDS[encoder],
            np.full(len(rows), -1),
            hashes[rows],
            exact=False,
            progress=discard_progress,
            files=PhotoFiles(store.table("photos"), snapshot.ids.take(rows), can_download=False),
        )
        seconds = time.process_time() - start
        first, second = numbers[rows][np.array(np.nonzero(np.triu(groups[:, None] == groups, 1)))]
        false_pairs = {tuple(sorted(pair)) for pair in zip(first, second, strict=True) if pair[0] != pair[1]}
        print(
            f"{encoder} {edit}: {(first == second).sum()} of {(edits == edit).sum()} copies, "
            f"{seconds:.1f} s of CPU; {len(false_pairs)} pairs of different photos, among",
            *np.unique(list(false_pairs)),
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("encoders", nargs="+")
    options = parser.parse_args()
    if not (options.work / "photos").exists():
        write_sample(options.data, options.work / "photos")
    store = placelens.open(options.work / "store")
    for encoder in options.encoders:
        placelens.embed(store, options.work / "photos", encoder=encoder)
        report_groups(store, encoder)


if __name__ == "__main__":
    main()
