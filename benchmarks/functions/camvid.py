"""Trains a segmenter on CamVid's train/ frames, and scores its fractions on test/."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import placelens

CLASSES = "sky,building,pole,road,pavement,tree,sign,fence,car,pedestrian,bicyclist,unlabelled"


def score_test_frames(
    store: placelens.Store, camvid: Path, classes: list[str]
) -> dict[str, tuple[float, float]]:
    """Returns each class's Pearson correlation and mean absolute error, over all pixels of each frame."""
    rows = placelens.scan(store).to_pandas()
    masks = [np.asarray(Image.open(camvid / "test/masks" / f"{Path(uri).stem}.png")) for uri in rows["uri"]]
    scores = {}
    for index, name in enumerate(classes):
        actual = np.array([(mask == index).mean() for mask in masks])
        predicted = rows[f"segments_{name}"].to_numpy()
        scores[name] = (np.corrcoef(actual, predicted)[0, 1], np.abs(actual - predicted).mean())
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("camvid", type=Path, help="has train/ and test/, each with images/ and masks/")
    parser.add_argument("--classes", default=CLASSES)
    parser.add_argument("--out", help="a file for the overlays")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        store = placelens.open(Path(directory, "store"))
        training = options.camvid / "train"
        trained = placelens.train_segmenter(
            store, training / "images", training / "masks", classes=options.classes, name="camvid"
        )
        placelens.add(store, options.camvid / "test/images")
        result = placelens.segment_photos(store, model="camvid", out=options.out)
        scores = score_test_frames(store, options.camvid, options.classes.split(","))
    print(f"training {trained.seconds:.0f} s, segmenting {result.seconds:.0f} s on {result.workers}")
    for name, (correlation, error) in scores.items():
        validation = trained.metrics[name]
        print(
            f"{name:11} test r {correlation:.3f}, error {error:.4f}; cross-validated r "
            f"{validation['correlation'] or 0:.3f}, error {validation['mean_absolute_error']:.4f}"
        )


if __name__ == "__main__":
    main()
