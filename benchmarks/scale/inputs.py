"""Makes the synthetic files that operations.py reads.

    python -m benchmarks.scale.inputs SOURCES PHOTO_DIRECTORY WORK --rows 356000

Photos are hard links to 64-pixel thumbnails of the JPEG files in PHOTO_DIRECTORY. Vectors are those of
search/mixtures.py, from the `sources.npz` of search/sources.py.
The models are real architectures with random weights, small enough that the pipeline is what gets timed.
"""

import argparse
import json
import os
from pathlib import Path

import geopandas
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

from benchmarks.collect import write_points
from benchmarks.search.mixtures import DISTRIBUTIONS, resize_vectors, sample_vectors
from placelens.store.vectors import to_column
from tests.pipeline.segmenters import write_masked_images
from tests.training.finetuning.synthetic_inputs import VOCABULARY, save_tiny_detr, save_tiny_vit

PHOTOS_PER_TRACT = 150
BATCH_ROWS = 16_384
TEXT_FILES = {
    "functions.py": "def get_widths(images):\n    return [image.width for image in images]\n",
    "study.toml": """title = "Scale"
steps.photos = { verb = "add", source = "photos.parquet" }
steps.head = { verb = "train", label = "dish", encoder = "mixed", where = "number < 500" }
""",
}
random = np.random.default_rng(0)


def write_encoder(directory: Path) -> None:
    torch.manual_seed(0)
    settings = {"input_size": [3, 32, 32], "crop_pct": 1.0, "num_classes": 0, "classifier": "fc"}
    directory.mkdir()
    (directory / "config.json").write_text(
        json.dumps({"architecture": "test_resnet", "pretrained_cfg": settings})
    )
    save_file(timm.create_model("test_resnet", num_classes=0).state_dict(), directory / "model.safetensors")


def write_clip(directory: Path) -> None:
    """Writes a model that embeds both photos and texts, in 512 dimensions."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    text = sizes | {"vocab_size": len(VOCABULARY), "max_position_embeddings": 8}
    text |= dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0)
    vision = sizes | {"image_size": 32, "patch_size": 8}
    config = transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=512)
    transformers.CLIPModel(config).save_pretrained(directory)
    transformers.CLIPImageProcessor(size=32, crop_size=32).save_pretrained(directory)
    vocabulary = {word: index for index, word in enumerate(VOCABULARY)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(directory)


def write_small_inputs(work: Path) -> None:
    """Writes the models and the other files whose size does not depend on the row count."""
    write_encoder(work / "tiny")
    write_clip(work / "tiny-clip")
    save_tiny_detr(work / "tiny-detr")
    save_tiny_vit(work / "tiny-vit")
    write_masked_images(work / "images", work / "masks", range(20))
    write_points(work, 1, cells=True)
    (work / "panoramas").mkdir()
    for number in range(10):
        Image.open(work / f"images/{number}.jpg").resize((4096, 2048)).save(work / f"panoramas/{number}.jpg")
    for name, text in TEXT_FILES.items():
        (work / name).write_text(text)


def write_photos(sources: list[Path], work: Path, rows: int) -> list[str]:
    files = [f"photos/{number // 10_000}/{number}.jpg" for number in range(rows)]
    for number, file in enumerate(files):
        if number % 10_000 == 0:
            (work / file).parent.mkdir(parents=True)
        if number < len(sources):
            Image.open(sources[number]).convert("RGB").resize((64, 64), reducing_gap=2).save(work / file)
        else:
            os.link(f"{work}/{files[number % len(sources)]}", f"{work}/{file}")
    Image.open(sources[0]).save(work / "new.jpg")
    return files


def write_tracts(work: Path, tracts_per_row: int) -> None:
    x, y = np.divmod(np.arange(tracts_per_row**2), tracts_per_row)
    shapes = shapely.box(x / 100 - 100, y / 100 + 40, x / 100 - 99.99, y / 100 + 40.01)
    columns = {
        "GEOID": [f"53033{number:06}" for number in range(tracts_per_row**2)],
        "county": x * 3 // tracts_per_row,
    }
    columns["income"] = random.integers(20_000, 90_000, tracts_per_row**2)
    geopandas.GeoDataFrame(columns, geometry=shapes, crs=4326).to_file(work / "tracts.gpkg")


def write_vectors(path: Path, ids: pa.Array, real: np.ndarray, distribution: str) -> np.ndarray:
    """Writes a mixture of `real` for each of `ids`, and returns the index of each one's main component."""
    dominant_sources = []
    schema = pa.schema({"id": pa.string(), "vector": pa.list_(pa.float16(), real.shape[1])})
    with pq.ParquetWriter(path, schema, use_dictionary=False, compression="none") as file:
        for start in range(0, len(ids), BATCH_ROWS):
            batch_ids = ids[start : start + BATCH_ROWS]
            vectors, sources = sample_vectors(real, len(batch_ids), DISTRIBUTIONS[distribution], random)
            file.write_table(pa.table([batch_ids, to_column(vectors.astype(np.float16))], schema=schema))
            dominant_sources.append(sources)
    return np.concatenate(dominant_sources)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path)
    parser.add_argument("photo_directory", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rows", type=int, default=356_000)
    parser.add_argument("--distribution", choices=DISTRIBUTIONS, default="resnet50")
    options = parser.parse_args()
    work = options.work
    row_count = options.rows
    work.mkdir(parents=True)
    write_small_inputs(work)
    tracts_per_row = max(5, round((row_count / PHOTOS_PER_TRACT) ** 0.5))
    write_tracts(work, tracts_per_row)
    numbers = np.arange(row_count)
    ids = pa.array(numbers).cast(pa.string())
    sources = np.load(options.sources)
    real = resize_vectors(sources[f"{options.distribution}/rows"], widen=1)
    dominant_sources = write_vectors(work / "vectors.parquet", ids, real, options.distribution)
    # Each location has a photo in each of two years.
    coordinates = random.uniform(0, tracts_per_row / 100, (row_count // 2, 2)).repeat(2, axis=0)
    photos = {
        "id": ids,
        "file": write_photos(sorted(options.photo_directory.rglob("*.jpg")), work, row_count),
        "number": numbers,
        "dish": sources[f"{options.distribution}/classes"][dominant_sources],
        "lon": coordinates[:, 0] - 100,
        "lat": coordinates[:, 1] + 40,
        "heading": np.full(row_count, 90.0),
        "taken_at": np.array(["2010-06-01", "2020-06-01"], "datetime64[us]")[numbers % 2],
    }
    pq.write_table(pa.table(photos), work / "photos.parquet")
    # It confirms the stored label, since `compare` refuses runs whose labels differ.
    (work / "labels.csv").write_text(f"id,label\n7,{photos['dish'][7]}\n")


if __name__ == "__main__":
    main()
