"""Embeds the real photos and texts from which mixtures.py mixes its synthetic vectors.

    python -m benchmarks.search.sources DATA WORK

DATA has `food/photos.csv`, `camvid/`, `houses/houses.parquet` and `places365/`. WORK gets a store, and
`sources.npz`. For each distribution, that holds `NAME/rows` and their `NAME/classes`, and the held-out
`NAME/queries`.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import placelens
from placelens.pipeline.query_embedding import embed_texts

CLASS_COUNT = 13  # as in the Kenyan food paper


def list_photos(data: Path) -> pd.DataFrame:
    """Returns `file`, `dish` and `split` of the food photos and the street frames."""
    food = pd.read_csv(data / "food/photos.csv")
    food["file"] = [str(data / "food" / file) for file in food["file"]]
    streets = [
        {"file": str(file), "dish": "street", "split": split}
        for split in ("train", "test")
        for file in sorted((data / "camvid" / split / "images").iterdir())
    ]
    return pd.concat([food, pd.DataFrame(streets)])


def read_houses(data: Path) -> pd.DataFrame:
    """Returns the ResNet-18 vectors of the house photos, with every fourth house held out."""
    houses = pd.read_parquet(data / "houses/houses.parquet")
    is_held_out = houses["house"].factorize()[0] % 4 == 0
    return houses.assign(dish=houses["room"], split=np.where(is_held_out, "test", "train"))


def list_texts(data: Path, dishes: list[str]) -> list[str]:
    """Returns the names of the dishes and of the Places365 scenes."""
    lines = (data / "places365/categories_places365.txt").read_text().splitlines()
    names = [*dishes, *(line.split()[0][3:] for line in lines)]
    return [name.replace("_", " ").replace("/", " ") for name in names]


def split_vectors(name: str, photos: pd.DataFrame) -> dict[str, np.ndarray]:
    """Returns the arrays of the distribution `name`, from the columns `vector`, `dish` and `split`."""
    vectors = np.stack(photos["vector"].tolist()).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    is_held_out = (photos["split"] == "test").to_numpy()
    labels, classes = np.unique(photos["dish"][~is_held_out], return_inverse=True)
    # The first classes are halved, or the last ones merged, to give `CLASS_COUNT`.
    is_moved = (classes < CLASS_COUNT - len(labels)) & (np.arange(len(classes)) % 2 == 0)
    classes = np.minimum(classes + len(labels) * is_moved, CLASS_COUNT - 1)
    return {
        f"{name}/rows": vectors[~is_held_out],
        f"{name}/classes": classes,
        f"{name}/queries": vectors[is_held_out],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()

    store = placelens.open(options.work / "sources")
    list_photos(options.data.resolve()).to_csv(options.work / "photos.csv", index=False)
    photos = {}
    for encoder in ("resnet18", "dinov2-small", "siglip2", "resnet50"):
        placelens.embed(store, options.work / "photos.csv", encoder=encoder)
        photos[encoder] = placelens.read_dataframe(store, "photos", encoder=encoder).sort_values("uri")
    food = photos["resnet18"].query("dish != 'street'")
    texts = list_texts(options.data, sorted(set(food["dish"])))
    np.savez(
        options.work / "sources.npz",
        **split_vectors("food", food),
        **split_vectors("scenes", pd.concat([photos["resnet18"], read_houses(options.data)])),
        **split_vectors("dinov2", photos["dinov2-small"]),
        **split_vectors("siglip2", photos["siglip2"]),
        **split_vectors("resnet50", photos["resnet50"]),
        **{"siglip2/texts": embed_texts(store.get_vector_set("photos", "siglip2"), texts)},
    )


if __name__ == "__main__":
    main()
