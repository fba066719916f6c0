"""`segment_photos` and `train_segmenter`. The transformers segmenters have random weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import placelens
from benchmarks.functions import camvid
from placelens import PlacelensError, PlacelensWarning
from placelens.cli import main
from placelens.encoders import cache, registry
from placelens.encoders.jpeg import parse_header
from placelens.encoders.loading import load_encoder
from placelens.encoders.preprocess import PhotoBatch
from placelens.encoders.segment_classes import list_street_classes, resolve_classes
from placelens.encoders.segmenter import interpolate_best_labels
from tests.docs.test_commands import describe_without_converting
from tests.photos import make_picture, read_rows_by_name
from tests.pipeline.segmenters import LABELS, save_tiny_segmenter, write_masked_images
from tests.training.finetuning.synthetic_inputs import save_tiny_vit


@pytest.fixture
def torch_backend(tmp_path, monkeypatch):
    """Skips the conversion to OpenVINO, which takes longer than these tests."""
    monkeypatch.setenv("PLACELENS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "run_in_subprocess", describe_without_converting)


def segment_with_transformers(model, path):
    image = Image.open(path)
    label_map = np.full(image.size[::-1], -1)
    for segment in transformers.pipeline("image-segmentation", model)(image, subtask="semantic"):
        label_map[np.asarray(segment["mask"]) > 0] = LABELS.index(segment["label"])
    return label_map


def test_fractions_match_the_transformers_pipeline(store, tmp_path, torch_backend, capsys):
    model = save_tiny_segmenter(tmp_path / "model")
    for seed, size in enumerate([(160, 120), (90, 200), (1500, 700)]):
        make_picture(seed, size).save(tmp_path / f"{seed}.png")
    (tmp_path / "3.png").write_bytes(b"broken")
    placelens.add(store, tmp_path / "*.png")
    out = tmp_path / "overlays.html"
    with pytest.raises(SystemExit, match="0"):
        main(["segment-photos", "--model", model, "--out", str(out), "--store", store.uri, "--json"])
    result = json.loads(capsys.readouterr().out)
    assert (result["computed"], result["failed"]) == (3, 1)
    classes = {"greenery": [3, 4], "sky": [5], "building": [2], "road": [0], "pavement": [1]}
    classes |= {"vehicles": [7, 8], "people": [6]}
    assert result["columns"] == [f"segments_{name}" for name in classes]
    rows = read_rows_by_name(store)
    assert rows.pop("3.png")["segments_sky"] is None
    for row in rows.values():
        expected = segment_with_transformers(model, row["uri"])
        assert len(np.unique(expected)) > 3
        assert [row[column] for column in result["columns"]] == pytest.approx(
            [np.isin(expected, indices).mean() for indices in classes.values()], abs=0.005
        )
        assert row["id"] in out.read_text()

    assert placelens.segment_photos(store).skipped == 3
    with pytest.raises(PlacelensError, match="other weights or classes"):
        placelens.segment_photos(store, classes="all")
    assert sum(
        placelens.segment_photos(store, classes="all", overwrite=True).means.values()
    ) == pytest.approx(1)
    forgotten_id = rows["0.png"]["id"]
    placelens.forget(store, where=f"id = '{forgotten_id}'")
    files = [path for path in Path(store.uri).rglob("*") if path.is_file()]
    assert not [path for path in files if forgotten_id.encode() in path.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "size"), [("segformer", 128), ("upernet", 384), ("mask2former", 384)]
)
def test_converted_models_label_the_pixels_as_transformers_does(tmp_path, architecture, size):
    model = save_tiny_segmenter(tmp_path / "model", architecture, size)
    make_picture(0, (480, 360)).save(path := tmp_path / "photo.png")
    encoder = load_encoder(registry.resolve_checkpoint(model), "segments", device="cpu", cores=1, job_size=1)
    assert encoder.backend.startswith("openvino")
    pixels, photo_size = encoder.preprocessor(path.read_bytes(), parse_header(path.read_bytes()))
    (actual,) = encoder.compute_label_maps(PhotoBatch([pixels], [photo_size]))
    assert len(np.unique(actual)) > 1
    assert (actual == segment_with_transformers(model, path)).mean() >= 0.99


def test_scores_are_interpolated_as_in_torch():
    scores = torch.randn((1, 19, 8, 10), generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.interpolate(scores, (60, 90), mode="bilinear").argmax(1)[0]
    assert (interpolate_best_labels(scores[0].numpy(), (90, 60)) == expected.numpy()).mean() > 0.999


def test_labels_are_grouped_by_name():
    labels = ["wall", "Palm, palm tree", "tree-merged", "sky-other-merged", "river", "lake ", "Traffic Light"]
    assert list_street_classes(labels) == ["greenery", "sky"]
    assert resolve_classes(labels, ["greenery", "water=river+lake", "traffic light"]) == {
        "greenery": [1, 2],
        "water": [4, 5],
        "traffic_light": [6],
    }
    with pytest.raises(PlacelensError, match="'road', but the model's labels are: wall, palm"):
        resolve_classes(labels, ["road"])


def test_a_probe_recovers_the_fractions_of_new_images(store, tmp_path, torch_backend):
    write_masked_images(tmp_path / "images", tmp_path / "masks", range(8))
    masks = write_masked_images(tmp_path / "new", tmp_path / "new-masks", range(10, 13))
    Image.new("L", (128, 96), 255).save(tmp_path / "masks/0.png")
    options = {"classes": "road,tree", "name": "cells", "encoder": save_tiny_vit(tmp_path / "vit")}
    with pytest.warns(PlacelensWarning, match="Ignored the 12.5%|count as 'other': 2"):
        result = placelens.train_segmenter(
            store, tmp_path / "images", tmp_path / "masks", size=128, **options
        )
    assert result.class_metrics["tree"]["correlation"] > 0.99
    with pytest.raises(PlacelensError, match="already a segmenter"):
        placelens.train_segmenter(store, tmp_path / "images", tmp_path / "masks", **options)
    moved = placelens.open(shutil.move(store.uri, tmp_path / "moved"))
    placelens.add(moved, tmp_path / "new")
    columns = placelens.segment_photos(moved, model="cells").columns
    assert columns == ["segments_road", "segments_tree", "segments_other"]
    for (_, row), mask in zip(sorted(read_rows_by_name(moved).items()), masks, strict=True):
        expected = np.bincount(mask.ravel(), minlength=3) / mask.size
        assert [row[column] for column in columns] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    ("mask", "classes", "message"),
    [
        (Image.new("RGB", (128, 96), "red"), "a,b,c", "0.png has colours"),
        (Image.new("L", (96, 128)), "a,b,c", "128 x 96 pixels when upright, but its mask is 96 x 128"),
        (Image.new("L", (128, 96)), "a,b,c,d", r"pixel of d \(3\).*values 0, 1, 2"),
        (Image.new("L", (128, 96)), "a,A,c", "a different name for each"),
    ],
)
def test_invalid_masks_are_rejected(store, tmp_path, mask, classes, message):
    write_masked_images(tmp_path / "images", tmp_path / "masks", range(3))
    mask.save(tmp_path / "masks/0.png")
    options = {"classes": classes, "name": "x", "encoder": save_tiny_vit(tmp_path / "vit")}
    with pytest.raises(PlacelensError, match=message):
        placelens.train_segmenter(store, tmp_path / "images", tmp_path / "masks", **options)


@pytest.mark.slow
def test_a_probe_measures_camvid(store, real_data):
    training = real_data / "camvid/train"
    placelens.train_segmenter(
        store, training / "images", training / "masks", classes=camvid.CLASSES, name="m"
    )
    placelens.add(store, real_data / "camvid/test/images")
    placelens.segment_photos(store, model="m")
    scores = camvid.score_test_frames(store, real_data / "camvid", camvid.CLASSES.split(","))
    for name in ("sky", "building", "road", "tree", "car"):
        assert scores[name][0] >= 0.9 and scores[name][1] <= 0.025, name
    assert scores["pavement"][0] >= 0.85
