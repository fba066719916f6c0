"""`forget` during a job that fills two tables, with a model that finds one object in each bright photo."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import placelens
from placelens.encoders.detector import Detector
from placelens.encoders.model_metadata import DetectorMetadata
from placelens.ingestion.sources import Ingestion
from placelens.pipeline.committer import Committer
from placelens.pipeline.inference import RecordSpec
from placelens.pipeline.pending import PendingPhotoSearch
from placelens.pipeline.row_queue import RowQueue, read_photo_rows
from placelens.pipeline.runner import ExecutionPlan, run_job
from placelens.pipeline.sinks import create_detection_sink
from placelens.store import erase
from placelens.store.detections import DetectionTables

IDS = [f"photo-{index}-id" for index in range(4)]  # the first photo is black


class BrightnessModel:
    output_spec = RecordSpec(gigaflops=1)
    reads_photos = True
    backend = "brightness"

    def __call__(self, pixels):
        return np.array([[0.9 * pixels.any(), 0, 0, 0, 1, 1]], np.float32)

    def load_encoder(self, device, cores, job_size):
        return Detector(self, DetectorMetadata(32, 64, "bilinear", (), (), ("car",)))


@pytest.fixture
def tables(store, tmp_path, monkeypatch):
    monkeypatch.setattr(erase, "_WRITER_SECONDS", 0)
    for index, id in enumerate(IDS):
        Image.new("RGB", (40, 40), (60 * index,) * 3).save(tmp_path / f"{id}.png")
    (tmp_path / "photos.csv").write_text("\n".join(["id,file", *(f"{id},{id}.png" for id in IDS)]))
    placelens.add(store, tmp_path / "photos.csv")
    tables = DetectionTables(store, "photos", "objects", 0.5)
    entry = {"table": "photos", "model": "brightness", "revision": None, "min_score": 0.5, "fingerprint": ""}
    tables.initialize_tables(entry, overwrite=False)
    return tables


def run_detection(tables):
    search = PendingPhotoSearch(Ingestion(tables.store, "photos"), None)
    with RowQueue(search, partial(read_photo_rows, tables.store, "photos")) as rows:
        plan = ExecutionPlan(use_ray=False, device="cpu", workers=1, job_size=rows.estimate_job_size())
        sink = create_detection_sink(tables, since_version=0)
        return run_job(tables.store, plan, BrightnessModel(), rows, sink, lambda done, total: None)


def assert_forgotten(tables, forgotten_id):
    remaining_ids = [id for id in IDS if id != forgotten_id]
    assert sorted(tables.rows.read()["id"].to_pylist()) == remaining_ids
    object_ids = sorted(tables.objects_table.read()["id"].to_pylist())
    assert object_ids == [f"{id}#0" for id in remaining_ids if id != IDS[0]]
    files = [path for path in Path(tables.store.uri).rglob("*") if path.is_file()]
    assert not [path for path in files if forgotten_id.encode() in path.read_bytes()]


@pytest.mark.parametrize("step", ["_write_results", "_record_failures"])
@pytest.mark.parametrize("forgotten_id", IDS[:2])
def test_forget_before_a_commit_leaves_each_other_object_once(tables, monkeypatch, forgotten_id, step):
    run_step = getattr(Committer, step)

    def forget_and_run_step(*arguments):
        monkeypatch.setattr(Committer, step, run_step)
        placelens.forget(tables.store, where=f"id = '{forgotten_id}'")
        run_step(*arguments)

    monkeypatch.setattr(Committer, step, forget_and_run_step)
    run_detection(tables)
    assert_forgotten(tables, forgotten_id)


def test_forget_removes_objects_that_were_committed_during_its_prompt(tables):
    placelens.forget(tables.store, where=f"id = '{IDS[1]}'", confirm=lambda _: bool(run_detection(tables)))
    assert_forgotten(tables, IDS[1])
