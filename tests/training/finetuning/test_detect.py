import json
from collections import Counter

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from transformers.image_transforms import get_size_with_aspect_ratio

import placelens
from placelens import PlacelensError
from placelens.cli import main
from placelens.encoders.model_metadata import DetectorMetadata
from placelens.store.fragments import UniqueAppender
from tests.photos import make_picture, read_rows_by_name
from tests.training.finetuning.synthetic_inputs import save_tiny_detr

SIZES = [(96, 72), (50, 120), (300, 90), (81, 81)]
CORNERS = ["xmin", "ymin", "xmax", "ymax"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_detr(tmp_path_factory.mktemp("models") / "detr")


@pytest.fixture
def store(tmp_path):
    (tmp_path / "photos").mkdir()
    for seed, size in enumerate(SIZES):
        make_picture(seed, size).save(tmp_path / f"photos/{seed}.png")
    store = placelens.open(tmp_path / "store")
    placelens.add(store, tmp_path / "photos")
    return store


def read_objects(store, name):
    objects = placelens.scan(store, "objects", where=f"photo_id = '{read_rows_by_name(store)[name]['id']}'")
    return objects.sort_by([("score", "descending")]).to_pylist()


@given(st.integers(8, 5000), st.integers(8, 5000))
def test_photos_are_resized_as_transformers_does(width, height):
    actual = DetectorMetadata(800, 1333, "bilinear", (), (), ()).get_preprocessing(width, height)
    assert actual.crop[::-1] == get_size_with_aspect_ratio((height, width), 800, 1333)


def test_detect_command_matches_the_transformers_pipeline(store, model, tmp_path, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["detect", "--model", model, "--min-score", "0.05", "--store", store.uri, "--json"])
    result = json.loads(capsys.readouterr().out)
    label_counts = Counter()
    assert result["workers"][0].startswith("openvino")
    pipeline = transformers.pipeline("object-detection", model)
    for name, photo in read_rows_by_name(store).items():
        expected_objects = sorted(
            pipeline(photo["uri"], threshold=0.05), key=lambda detection: -detection["score"]
        )
        assert photo["objects_count"] == len(expected_objects) > 0
        assert photo["objects_labels"] == sorted({detection["label"] for detection in expected_objects})
        label_counts.update(photo["objects_labels"])
        for expected in expected_objects:
            assert any(
                (actual["label"], actual["score"])
                == (expected["label"], pytest.approx(expected["score"], abs=0.01))
                and {corner: actual[corner] for corner in CORNERS} == pytest.approx(expected["box"], abs=2)
                for actual in read_objects(store, name)
            )
    assert result["counts"] == label_counts
    label = next(iter(label_counts))
    assert (
        len(placelens.scan(store, where=f"list_contains(objects_labels, '{label}')")) == label_counts[label]
    )
    assert placelens.export(store, "objects", tmp_path / "objects.csv").rows == result["objects"]
    assert placelens.export(store, "photos", tmp_path / "photos.csv").rows == 4


def test_detect_resumes_and_tracks_edited_and_forgotten_photos(store, model, tmp_path, monkeypatch):
    def run_detection(**options):
        result = placelens.detect(store, **options)
        return result.detected, result.skipped, result.failed

    commit_fragments = UniqueAppender.commit_fragments

    def fail_after_objects_commit(appender, *arguments):
        if store.table("objects").count_rows() == 4 * 6:
            raise KeyError("injected failure")
        return commit_fragments(appender, *arguments)

    def find_files_containing(id):
        files = (path for path in (tmp_path / "store").rglob("*") if path.is_file())
        return [path for path in files if id.encode() in path.read_bytes()]

    assert run_detection(model=model, min_score=0, where="uri LIKE '%0.png'") == (1, 0, 0)
    assert read_rows_by_name(store)["1.png"]["objects_count"] is None
    # Fail after the objects are written, but before their photos are marked as done.
    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr(UniqueAppender, "commit_fragments", fail_after_objects_commit)
        placelens.detect(store)
    assert run_detection() == (3, 1, 0)
    assert store.table("objects").count_rows() == 4 * 6

    before = read_objects(store, "1.png")
    make_picture(9, (60, 60)).save(tmp_path / "photos/1.png")
    (tmp_path / "photos/2.png").write_bytes(b"broken")
    assert run_detection() == (1, 2, 1)
    assert read_objects(store, "1.png") != before
    assert read_objects(store, "2.png") == []
    assert store.failures.read()["encoder"].to_pylist() == ["detect:objects"]

    forgotten = read_rows_by_name(store)["0.png"]["id"]
    placelens.forget(store, where=f"id = '{forgotten}'")
    assert store.table("objects").count_rows() == 2 * 6
    assert not find_files_containing(forgotten)
    forgotten = read_rows_by_name(store)["2.png"]["id"]  # its objects are only in old versions
    placelens.forget(store, where=f"id = '{forgotten}'")
    assert not find_files_containing(forgotten)
    assert run_detection() == (0, 2, 0)


def test_detect_rejects_conflicting_and_invalid_options(store, model, sample_data):
    assert placelens.detect(store, model=model, min_score=0.999).objects == 0
    assert placelens.scan(store, "objects", ["label"]).num_rows == 0
    for options, message in [
        ({"min_score": 0}, "`overwrite=True`"),
        ({"min_score": 50}, "probability"),
        ({"name": "photos", "model": model}, "already a table"),
        ({"table": "objects"}, "has no photos"),
        ({"model": str(sample_data.directory / "net"), "overwrite": True}, "not a transformers detector"),
    ]:
        with pytest.raises(PlacelensError, match=message):
            placelens.detect(store, **options)
    assert placelens.detect(store).skipped == 4
    assert placelens.detect(store, min_score=0, overwrite=True).objects == 4 * 6
