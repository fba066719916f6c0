"""Mirrored and cropped copies of real photos."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageOps

import placelens
from placelens.encoders.crop_alignment import compute_crop_correlation, decode_thumbnail
from placelens.encoders.pixel_hash import compute_pixel_hashes
from placelens.retrieval import crops, pairs, point_clusters
from placelens.store import schemas
from placelens.store.vectors import to_column
from tests.training.prepared_tasks import prepare

WINDOWS = [(0, 0, 1, 1), (0.05, 0.05, 0.95, 0.95), (0, 0.15, 0.85, 1), (0.13, 0, 0.88, 1)]
ORIGINAL_COUNT = 60
COPY_COUNT = 2 * len(WINDOWS)


def crop_window(image, window):
    return image.crop(tuple(np.multiply(window, image.size * 2)))


@pytest.fixture
def photo_directory(real_data, tmp_path):
    """Photos of one dish. The last `COPY_COUNT` are edits of the first, and every second one is mirrored."""
    directory = tmp_path / "photos"
    directory.mkdir()
    for index, path in enumerate(sorted((real_data / "food/images").rglob("*.jpg"))[:ORIGINAL_COUNT]):
        shutil.copy(path, directory / f"{index:02}.jpg")
    for index in range(COPY_COUNT):
        copy = crop_window(Image.open(directory / f"{index:02}.jpg"), WINDOWS[index // 2])
        copy = ImageOps.mirror(copy) if index % 2 else copy
        copy.reduce(2).save(directory / f"{ORIGINAL_COUNT + index}.jpg", quality=60)
    return directory


def write_photo_rows(store, paths):
    """Stores real pixel hashes, and synthetic vectors whose cosine with a copy's is only about 0.8."""
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((ORIGINAL_COUNT + COPY_COUNT, 64))
    vectors[ORIGINAL_COUNT:] = vectors[:COPY_COUNT] + 0.7 * vectors[ORIGINAL_COUNT:]
    numbers = [int(path.stem) for path in paths]
    ids = pa.array([path.stem for path in paths])
    rows = pa.table({"id": ids, "uri": list(map(str, paths)), "y": [number % 3 == 0 for number in numbers]})
    store.table("photos", create=schemas.PHOTOS_SCHEMA).upsert_rows(rows)
    pixels = np.stack([Image.open(path).convert("RGB").resize((224, 224)) for path in paths])
    vector_set = store.create_vector_set(
        "photos", "v", dimensions=64, fingerprint="f", encoder={"name": "siglip2"}
    )
    vector_set.write(ids, vectors[numbers], pixel_hashes=to_column(compute_pixel_hashes(pixels)))


def read_groups(store):
    rows = placelens.scan(store, columns=["id", "duplicate_group"], where="duplicate_count > 1")
    id_lists = rows.group_by("duplicate_group").aggregate([("id", "list")])["id_list"].to_pylist()
    return sorted(sorted(map(int, ids)) for ids in id_lists)


EXPECTED_GROUPS = [[index, ORIGINAL_COUNT + index] for index in range(COPY_COUNT)]


@pytest.mark.parametrize("search", ["all pairs", "clusters", "incremental"])
def test_duplicates_groups_crops_and_mirror_images_only(store, photo_directory, monkeypatch, search):
    paths = sorted(photo_directory.iterdir())
    if search == "clusters":
        monkeypatch.setattr(pairs, "MAX_ROWS_FOR_EXACT_PAIRS", 10)
        monkeypatch.setattr(point_clusters, "_ROWS_PER_CLUSTER", 10)
    if search == "incremental":
        write_photo_rows(store, paths[:ORIGINAL_COUNT])
        assert placelens.duplicates(store).groups == 0
        write_photo_rows(store, paths[ORIGINAL_COUNT:])
    else:
        write_photo_rows(store, paths)
        placelens.duplicates(store)
    assert read_groups(store) == EXPECTED_GROUPS


def test_without_readable_files_only_the_hashes_link_copies(store, photo_directory):
    paths = sorted(photo_directory.iterdir())
    write_photo_rows(store, paths)
    for path in paths[:4]:
        path.unlink()
    for path in paths[4:COPY_COUNT]:
        path.write_text("not a photo")
    placelens.duplicates(store)
    assert read_groups(store) == EXPECTED_GROUPS[:2]


def test_budget_checks_the_nearest_pairs_first_and_exact_checks_all(store, photo_directory, monkeypatch):
    write_photo_rows(store, sorted(photo_directory.iterdir()))
    for name, value in {"_MIN_BUDGET": 0, "_BUDGET_PER_COPY": 0, "_PAIRS_PER_BATCH": 2}.items():
        monkeypatch.setattr(crops, name, value)
    assert placelens.duplicates(store).groups == 2 + 2
    assert placelens.duplicates(store, exact=True).groups == COPY_COUNT


def test_training_keeps_a_crop_in_the_fold_of_its_original(store, photo_directory):
    write_photo_rows(store, sorted(photo_directory.iterdir()))
    folds = prepare(store).split.fold_indices
    assert folds[:COPY_COUNT].tolist() == folds[ORIGINAL_COUNT:].tolist()


def test_frames_of_a_moving_camera_are_not_crops(real_data):
    paths = sorted((real_data / "camvid/train/images").iterdir())[::2]
    frames = [decode_thumbnail(path.read_bytes()) for path in paths]
    assert max(map(compute_crop_correlation, frames, frames[1:])) < crops.MIN_CROP_CORRELATION
    copies = [crop_window(frame, (0.2, 0.1, 0.95, 0.85)) for frame in frames]
    assert min(map(compute_crop_correlation, frames, copies)) > crops.MIN_CROP_CORRELATION


@pytest.mark.parametrize("size", [(1, 1), (300, 2), (200, 200)])
def test_plain_and_tiny_photos_are_not_crops(size):
    image = Image.new("L", size, 128)
    assert compute_crop_correlation(image, image) == 0
