"""Measures, for each encoder, the cosines of real photos with their own copies and with other photos.

    python benchmarks/search/duplicate_thresholds.py DATA WORK resnet18 siglip2 [--food-store STORE]

DATA holds food/ and streets/. Other photos are the sample's own, and the food store's if it has the encoder.
"""

import argparse
import csv
import math
from pathlib import Path

import numpy as np
from PIL import Image

import placelens
from placelens.store.database import align_rows

# The longer side in pixels (None keeps it), and the JPEG quality.
COPIES = {"resized": (320, 85), "recompressed": (None, 60)}


def write_sample(data: Path, directory: Path) -> None:
    """The street photos, and 20 photos of one dish, which are as alike as different photos come."""
    with (data / "food/photos.csv").open() as file:
        rows = list(csv.DictReader(file))
    dishes = [data / "food" / row["file"] for row in rows if row["dish"] == rows[0]["dish"]][:20]
    directory.mkdir(parents=True)
    for number, path in enumerate([*sorted((data / "streets").rglob("*.jp*g")), *dishes]):
        (directory / f"{number:02}-0.jpg").write_bytes(path.read_bytes())
        for kind, (max_pixels, quality) in COPIES.items():
            image = Image.open(path).convert("RGB")
            image.thumbnail((max_pixels or 10_000,) * 2, Image.Resampling.LANCZOS)
            image.save(directory / f"{number:02}-{kind}.jpg", quality=quality)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors.astype(np.float32), axis=-1, keepdims=True)


def count_differing_bits(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.bitwise_count(first ^ second).sum(axis=-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("encoders", nargs="+")
    parser.add_argument("--food-store")
    options = parser.parse_args()
    if not (options.work / "photos").exists():
        write_sample(options.data, options.work / "photos")
    store = placelens.open(options.work / "store")
    food = placelens.open(options.food_store).list_vector_sets("photos") if options.food_store else []
    for encoder in options.encoders:
        placelens.embed(store, options.work / "photos", encoder=encoder)
        ids, vectors = store.get_vector_set("photos", encoder).read()
        by_name = np.argsort(align_rows(store.scan_table("photos", ["id", "uri"]), ids)["uri"].to_pylist())
        sample = normalize_vectors(vectors[by_name].reshape(-1, 1 + len(COPIES), vectors.shape[1]))
        copies = np.vecdot(sample[:, :1], sample[:, 1:]).ravel()
        sets = [
            sample[:, 0],
            *(normalize_vectors(vector_set.read()[1]) for vector_set in food if vector_set.name == encoder),
        ]
        others = np.sort(np.concatenate([(rows @ rows.T)[np.triu_indices(len(rows), 1)] for rows in sets]))
        # Just low enough for every copy, but at least halfway from the closest other photos to 1.
        threshold = math.floor(200 * max(copies.min(), (1 + others[-1]) / 2)) / 200
        print(
            f"{encoder}: copies {copies.min():.3f} to median {np.median(copies):.3f}; the closest of "
            f"{len(others):,} other pairs {others[-4:].round(3)}; threshold {threshold} finds "
            f"{(copies >= threshold).sum()} of {len(copies)} copies",
            flush=True,
        )
        hashes = (
            store.get_vector_set("photos", encoder)
            .read_pixel_hashes(ids)[by_name]
            .reshape(len(sample), -1, 32)
        )
        originals = [
            hashes[:, 0],
            *(
                vector_set.read_pixel_hashes(vector_set.read()[0])
                for vector_set in food
                if vector_set.name == encoder
            ),
        ]
        hamming_distances = (
            count_differing_bits(rows[:, None], rows)[np.triu_indices(len(rows), 1)] for rows in originals
        )
        max_copy_bits = count_differing_bits(hashes[:, :1], hashes).max()
        print(
            f"  pixel hashes: copies differ in at most {max_copy_bits} bits, "
            f"other photos in at least {min(bits.min() for bits in hamming_distances)}; `duplicates` finds "
            f"{placelens.duplicates(store, encoder=encoder).duplicates} copies",
            flush=True,
        )


if __name__ == "__main__":
    main()
