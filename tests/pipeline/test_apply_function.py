"""`apply_function`, on flat photos whose grey level identifies them."""

import json
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import placelens
from placelens import PlacelensError, PlacelensWarning
from placelens.cli import main
from placelens.pipeline.functions.outputs import (
    InvalidOutputError,
    convert_record,
    infer_schema,
    split_output,
)
from placelens.pipeline.functions.versions import track_version
from placelens.store import erase
from tests.pipeline.test_kills import FREQUENT_COMMITS_SCRIPT
from tests.servers import run_background_process, wait_until

PHOTO_COUNT = 40
# It logs each photo, and hangs on the later ones while the file `hang` exists.
USER_MODULE = """
import os, time
from pathlib import Path

class Describe:
    def __call__(self, images):
        levels = [image.getpixel((0, 0))[0] for image in images]
        while max(levels) >= 24 and Path(__file__).with_name("hang").exists():
            time.sleep(0.05)
        with open(Path(__file__).with_name("calls.log"), "a") as log:
            log.writelines(f"{level}\\n" for level in levels)
        return [{"level": level, "inverse": 1 / (level - 30), "tags": [str(level)]} for level in levels]
"""


def write_flat_photo(directory, index, level):
    Image.new("RGB", (20 + index, 10), (level,) * 3).save(directory / f"photo-{index:02}-id.png")


@pytest.fixture
def store(tmp_path):
    ids = [f"photo-{index:02}-id" for index in range(PHOTO_COUNT)]
    for index in range(PHOTO_COUNT):
        write_flat_photo(tmp_path, index, index)
    pd.DataFrame({"id": ids, "file": [f"{id}.png" for id in ids]}).to_csv(tmp_path / "all.csv", index=False)
    (tmp_path / "user_code.py").write_text(USER_MODULE)
    store = placelens.open(tmp_path / "store")
    placelens.add(store, tmp_path / "all.csv")
    return store


def read_levels(images):
    return [image.getpixel((0, 0))[0] for image in images]


def read_column(store, name):
    return placelens.scan(store, columns=["id", name]).sort_by("id")[name].to_pylist()


def get_counts(result):
    return result.computed, result.skipped, result.failed


def assert_described(store, prefix=""):
    levels = [None if level == 30 else level for level in range(PHOTO_COUNT)]
    assert read_column(store, f"{prefix}level") == levels
    assert read_column(store, f"{prefix}inverse") == [None if n is None else 1 / (n - 30) for n in levels]
    assert read_column(store, f"{prefix}tags") == [None if n is None else [str(n)] for n in levels]


def test_an_exception_fails_only_its_row_and_reading_runs_no_code(store, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="0"):
        main(["apply-function", "user_code:Describe", "--name", "d", "--store", store.uri, "--json"])
    result = json.loads(capsys.readouterr().out)
    assert (result["computed"], result["failed"], result["columns"]) == (39, 1, ["level", "inverse", "tags"])
    (failure,) = store.failures.read().to_pylist()
    assert (failure["id"], failure["encoder"]) == ("photo-30-id", "function:d")
    assert failure["reason"] == "ZeroDivisionError: division by zero"
    (tmp_path / "user_code.py").write_text("raise SystemExit('imported')")
    assert_described(store)

    write_flat_photo(tmp_path, 3, 200)
    placelens.add(store, tmp_path / "all.csv")
    assert read_column(store, "level")[2:5] == [2, None, 4]
    assert placelens.apply_function(store, name="d", drop=True).columns == result["columns"]
    assert "level" not in store.list_columns("photos")
    assert store.failures.count_rows() == 0


def test_a_killed_job_recomputes_no_committed_row(store, tmp_path):
    (tmp_path / "hang").touch()
    function = f"{tmp_path}/user_code.py:Describe"
    options = ["--name", "d", "--batch-size", "4", "--workers", "1", "--store", store.uri]
    with run_background_process(
        [sys.executable, "-c", FREQUENT_COMMITS_SCRIPT, "apply-function", function, *options]
    ):
        wait_until(
            lambda: sum(group.rows.count_rows() for group in store.list_computed_columns("photos")) > 4
        )
    committed = set(read_column(store, "level")) - {None}
    (tmp_path / "hang").unlink()
    result = placelens.apply_function(store, function, name="d")
    assert get_counts(result) == (39 - len(committed), len(committed), 1)
    calls = list(map(int, (tmp_path / "calls.log").read_text().split()))
    assert {calls.count(level) for level in committed} == {1}
    assert_described(store)


@pytest.mark.slow
def test_ray_gives_the_values_of_one_process(store, tmp_path):
    function = f"{tmp_path}/user_code.py:Describe"
    result = placelens.apply_function(store, function, name="d", batch_size=4, ray=True)
    assert get_counts(result) == (39, 0, 1)
    assert "node" in result.workers[0]
    assert_described(store)
    offset = 0.5
    for name, ray in {"on_ray": True, "in_process": False}.items():
        placelens.apply_function(
            store,
            lambda images: np.add(read_levels(images), offset),
            name=name,
            columns={name: float},
            ray=ray,
        )
        assert read_column(store, name) == [level + offset for level in range(PHOTO_COUNT)]


def test_only_new_versions_and_edited_photos_are_computed_again(store, tmp_path):
    calls = []

    def scale_levels(images, factor):
        calls.extend(images)
        return [factor * level for level in read_levels(images)]

    def apply_factor(factor, **options):
        function = partial(scale_levels, factor=factor)
        return get_counts(placelens.apply_function(store, function, name="scaled", **options))

    assert apply_factor(2, where="id < 'photo-20'") == (20, 0, 0)
    placelens.derive(store, "photos", "next", "scaled + 1")
    assert apply_factor(2) == (20, 20, 0)
    assert len(calls) == PHOTO_COUNT
    write_flat_photo(tmp_path, 0, 100)
    assert apply_factor(2) == (1, 39, 0)
    assert read_column(store, "next")[:2] == [201, 3]
    with pytest.raises(PlacelensError, match=r"All 40 photos .* failed.*TypeError"):
        apply_factor(None)
    assert read_column(store, "scaled")[:2] == [200, 2]
    with pytest.warns(PlacelensWarning, match="40 photos were discarded"):
        assert apply_factor(3, where="id < 'photo-02'", version=1) == (2, 0, 0)
    assert read_column(store, "next")[:3] == [301, 4, None]
    assert apply_factor(5, where="id < 'photo-02'", version="1") == (0, 2, 0)
    assert apply_factor(5, where="id < 'photo-02'", version="1", overwrite=True) == (2, 0, 0)


@pytest.mark.parametrize("is_concurrent", [False, True])
def test_forget_erases_values_and_failures(store, monkeypatch, is_concurrent):
    monkeypatch.setattr(erase, "_WRITER_SECONDS", 0)
    forget_photos = partial(placelens.forget, store, where="id IN ('photo-05-id', 'photo-06-id')")

    def describe_photos(images):
        if is_concurrent and 39 in read_levels(images):
            forget_photos()
        return [KeyError() if level == 6 else f"text-{level:02}-of" for level in read_levels(images)]

    placelens.apply_function(store, describe_photos, name="text")
    if not is_concurrent:
        forget_photos()
    assert read_column(store, "text") == [f"text-{n:02}-of" for n in range(PHOTO_COUNT) if n not in (5, 6)]
    content = b"".join(path.read_bytes() for path in Path(store.uri).rglob("*") if path.is_file())
    assert b"text-07-of" in content
    assert not [text for text in (b"photo-05-id", b"photo-06-id", b"text-05-of") if text in content]


def test_a_job_stops_when_another_version_replaces_its_columns(store):
    def replace_own_columns(images):
        if 39 in read_levels(images):
            placelens.apply_function(
                store, read_levels, name="level", where="id < 'photo-02'", overwrite=True
            )
        return [-1] * len(images)

    with pytest.raises(PlacelensError, match="Another job has replaced"):
        placelens.apply_function(store, replace_own_columns, name="level")
    assert read_column(store, "level") == [0, 1] + [None] * 38


def test_calls_do_not_overlap_and_images_are_reduced(store):
    lock = threading.Lock()

    def read_sizes(images):
        assert lock.acquire(blocking=False)
        time.sleep(0.005)
        lock.release()
        return [[*image.size, *image.info["original_size"]] for image in images]

    placelens.apply_function(store, read_sizes, name="sizes", max_size=25, batch_size=2)
    expected = [[min(25, width), round(10 * min(1, 25 / width)), width, 10] for width in range(20, 60)]
    assert read_column(store, "sizes") == expected


def test_invalid_input_stores_nothing(store):
    lock = threading.Lock()
    for function, options, message in [
        ("no_such_module:run", {}, "Cannot load no_such_module:run: ModuleNotFoundError"),
        ("missing.py:run", {}, "There is no file"),
        ("math.pi", {}, "MODULE:FUNCTION"),
        ("math:pi", {}, "is a float"),
        (read_levels, {"name": "a b"}, "must be a letter"),
        (read_levels, {"name": "LAT"}, "already has LAT.*prefix"),
        (read_levels, {"columns": {"x": "number"}}, "unknown type 'number'"),
        (read_levels, {"batch_size": 0}, "at least 1, not 0"),
        (read_levels, {"where": "false"}, "no photo"),
        (lambda images: 1.0, {}, "returned float, not a list"),
        (lambda images: [None] * len(images), {}, "type is unknown"),
        (lambda images: [{"_a": 1}] * len(images), {}, "must start with a letter"),
        (lambda images: [lock.locked()], {"ray": True}, "cannot be sent to the workers"),
    ]:
        with pytest.raises(PlacelensError, match=message):
            placelens.apply_function(store, function, **{"name": "x", "workers": 1} | options)
    assert store.list_computed_columns("photos") == []


@pytest.mark.parametrize(
    "output",
    [
        {"a": np.array([1, 2]), "b": ("x", None)},
        [{"a": np.int8(1), "b": "x"}, {"a": 2, "b": np.float32("nan")}],
        pd.DataFrame({"a": [1, 2], "b": ["x", None]}, index=[7, 5]),
        pa.table({"a": [1, 2], "b": ["x", None]}),
    ],
)
def test_every_form_of_output_gives_the_same_records(output):
    assert split_output(output, 2, "name") == [{"a": 1, "b": "x"}, {"a": 2, "b": None}]


def test_types_are_inferred_from_all_values():
    records = [{"a": 0, "b": [], "c": None}, {"a": 0.5, "b": ["x"], "c": True}, {"a": "text"}]
    assert infer_schema(records) == pa.schema(
        {"a": pa.float64(), "b": pa.list_(pa.string()), "c": pa.bool_()}
    )


@pytest.mark.parametrize(
    ("value", "data_type"),
    [
        (0.5, pa.int64()),
        (300, pa.int8()),
        (0.3, pa.bool_()),
        ("1", pa.float64()),
        (1, pa.string()),
        ([0.5], pa.list_(pa.int64())),
        ({"x": 1, "y": 2}, pa.struct({"x": pa.int64()})),
        (object(), pa.string()),
    ],
)
def test_a_value_is_never_truncated_to_fit_its_column(value, data_type):
    with pytest.raises(InvalidOutputError, match="does not fit"):
        convert_record({"a": value}, pa.schema({"a": data_type}))


def test_the_default_version_follows_code_and_data_but_not_comments():
    source = (
        "LABELS = ['a']\n"
        "class Helper:\n"
        "    def get_limit(self): return 5\n"
        "def run(images, scale=1): return [Helper().get_limit() * scale in LABELS for _ in images]\n"
    )

    def compute_version(source):
        exec(source, namespace := {"__name__": "notebook"})
        with track_version(namespace["run"]) as version:
            return version

    assert compute_version(f"# a comment\nUNUSED = 1\n{source}") == compute_version(source)
    edits = [("", ""), ("'a'", "'b'"), ("5", "6"), ("scale=1", "scale=2"), (" * ", " + ")]
    assert len({compute_version(source.replace(*edit)) for edit in edits}) == len(edits)
