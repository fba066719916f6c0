"""Blurs or darkens a random third of some photos each, and scores how `measure-quality` ranks them."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from sklearn.metrics import roc_auc_score

import placelens

KINDS = ("original", "blurred", "dark")


def plant_defect(image: Image.Image, kind: str, random: np.random.Generator) -> Image.Image:
    if kind == "blurred":  # a standard deviation of 1 to 3 pixels, at a longer side of 512
        return image.filter(ImageFilter.GaussianBlur(random.uniform(1, 3) * max(image.size) / 512))
    return ImageEnhance.Brightness(image).enhance(random.uniform(0.1, 0.4)) if kind == "dark" else image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+")
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        for index, path in enumerate(parser.parse_args().photos):
            kind = random.choice(KINDS)
            image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
            plant_defect(image, kind, random).save(Path(directory, f"{kind}-{index}.jpg"), quality=90)
        store = placelens.open(Path(directory, "store"))
        placelens.add(store, Path(directory, "*.jpg"))
        placelens.measure_quality(store)
        rows = placelens.scan(store).to_pandas()
    rows["kind"] = [Path(uri).name.partition("-")[0] for uri in rows["uri"]]
    for kind, column in {"blurred": "sharpness", "dark": "brightness"}.items():
        print(f"{kind}: AUROC {roc_auc_score(rows['kind'] != kind, rows[column]):.3f} in {len(rows)} photos")
    print(rows.groupby("kind")[["sharpness", "brightness"]].quantile([0.05, 0.5, 0.95]).round(3))


if __name__ == "__main__":
    main()
