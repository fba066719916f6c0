"""A source that takes many batches gives the same store as one that takes one."""

import json
import os
import shutil

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placelens
from placelens import PlacelensError
from placelens.formats import signatures
from placelens.formats.files import read_file_signatures
from placelens.ingestion.sources import Ingestion
from tests.batches import set_batch_rows
from tests.ingestion.test_sources import write_shard


@pytest.fixture
def small_batches(monkeypatch):
    set_batch_rows(monkeypatch, 3)


def write_files(directory, names):
    for index, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(b"x" * (index + 1))
    return directory


def write_manifest(path, header, lines):
    path.write_text("\n".join([header, *lines]) + "\n")
    return path


def add_sources(store_path, sources, batch_rows):
    """Returns the outcome of adding each source, and the final rows unless one of them failed."""
    store = placelens.open(store_path)
    outcomes = []
    with pytest.MonkeyPatch.context() as patch:
        set_batch_rows(patch, batch_rows)
        for source in sources:
            ingestion = Ingestion(store, "photos")
            try:
                ids = ingestion.add_source(source).to_pylist()
            except PlacelensError:
                return [*outcomes, "error"], None
            outcomes.append(
                (ids, ingestion.added, ingestion.updated, ingestion.moved, sorted(ingestion.notes))
            )
    rows = store.table("photos").read().sort_by("id")
    return outcomes, {name: (rows[name].type, rows[name].to_pylist()) for name in rows.column_names}


def assert_batching_has_no_effect(directory, sources):
    expected = add_sources(directory / ".whole", sources, 1000)
    assert add_sources(directory / ".batched", sources, 3) == expected
    return expected


@st.composite
def generate_manifest(draw):
    numbers = draw(st.permutations(range(10)))[: draw(st.integers(6, 10))]
    id_prefix = draw(st.sampled_from([None, "a", "b"]))
    common = draw(st.sampled_from(["", "5", "1.50"]))
    others = draw(st.dictionaries(st.sampled_from(numbers), st.sampled_from(["", "2.5", "007"]), max_size=1))
    rows = [
        [
            f"{id_prefix}{number}",
            f"{number}.jpg",
            others.get(number, common),
            *(["1", "1"] if number % 2 else ["", ""]),
        ]
        for number in numbers
    ]
    for index in draw(st.lists(st.integers(0, len(rows) - 1), max_size=2)):
        repeat = list(rows[index])
        repeat[1] = f"./{repeat[1]}"
        if draw(st.integers(0, 5)) == 5:
            repeat[draw(st.integers(0, 3))] = "7"
        rows.append(repeat)
    first_column = 0 if id_prefix else 1
    return [",".join(row[first_column:]) for row in [["id", "file", "size", "lat", "lon"], *rows]]


@settings(max_examples=10)
@given(manifests=st.lists(generate_manifest(), min_size=1, max_size=2))
def test_batched_manifests_equal_whole_manifests(tmp_path_factory, manifests):
    directory = write_files(tmp_path_factory.mktemp("photos"), [f"{number}.jpg" for number in range(8)])
    paths = [
        write_manifest(directory / f"{index}.csv", lines[0], lines[1:])
        for index, lines in enumerate(manifests)
    ]
    assert_batching_has_no_effect(directory, paths)


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("1,1.jpg,b,,", r"Rows 2 and 10 have the same id \(1\) but differ in dish"),
        ("1,x.jpg,a,,", r"Rows 2 and 10 have the same id \(1\) but differ in uri"),
        ("x,1.jpg,a,,", r"Rows 2 and 10 have the same uri .* but differ in id"),
        ("1,1.jpg,a,5,6", r"Rows 2 and 10 have the same id \(1\) but differ in lat"),
        (",x.jpg,a,,", "Row 10 of .* has no id"),
    ],
)
def test_error_in_a_later_batch_names_source_rows(store, tmp_path, small_batches, last_line, message):
    lines = [f"{number},{number}.jpg,a,," for number in range(9)]
    with pytest.raises(PlacelensError, match=message):
        placelens.add(store, write_manifest(tmp_path / "m.csv", "id,file,dish,lat,lon", [*lines, last_line]))


@pytest.mark.parametrize(("common", "late"), [("", "1.5"), ("1.50", "word"), ("5", "5.5")])
def test_late_type_change_is_exact_and_adding_again_writes_nothing(
    store, tmp_path, small_batches, common, late
):
    lines = [f"{number}.jpg,{common}" for number in range(9)]
    path = write_manifest(tmp_path / "m.csv", "file,size", [*lines, f"9.jpg,{late}"])
    assert_batching_has_no_effect(tmp_path, [path])
    assert placelens.add(store, path).added == 10
    version = store.table("photos").version
    ingestion = Ingestion(store, "photos")
    ingestion.add_source(path)
    assert (ingestion.updated, store.table("photos").version) == (0, version)


def test_moved_and_copied_directories_keep_their_ids(store, tmp_path, small_batches):
    names = [f"{number}.jpg" for number in range(10)]
    ids = Ingestion(store, "photos").add_source(write_files(tmp_path / "first", names))
    shutil.move(tmp_path / "first", tmp_path / "second")
    ingestion = Ingestion(store, "photos")
    assert ingestion.add_source(tmp_path / "second") == ids
    assert (ingestion.added, ingestion.updated, ingestion.moved) == (0, 10, 10)

    copy = write_files(tmp_path / "third", [*names, *(f"+{name}" for name in names)])
    with pytest.raises(PlacelensError, match=r"`moved_from[`=]"):
        placelens.add(store, copy, moved_from=str(tmp_path / "typo"))
    assert store.table("photos").count_rows() == 10
    result = placelens.add(store, copy, moved_from=str(tmp_path / "second"))
    assert (result.added, result.moved) == (10, 10)


def test_forgotten_photos_are_skipped_in_every_batch(store, tmp_path, small_batches):
    directory = write_files(tmp_path / "in", [f"{number}.jpg" for number in range(9)])
    placelens.add(store, directory)
    placelens.forget(store, where="uri like '%/1.jpg' or uri like '%/7.jpg'")
    ids = Ingestion(store, "photos").add_source(directory)
    assert [index for index, is_null in enumerate(ids.is_null().to_pylist()) if is_null] == [1, 7]
    assert store.table("photos").count_rows() == 7


def test_posts_are_not_split_across_batches(tmp_path):
    posts = [f"loader/2020-01-0{day}_00-00-00_UTC" for day in range(1, 4)]
    names = [post + suffix for post in posts for suffix in (".txt", "_1.jpg", "_2.jpg", "_location.txt")]
    names += [f"loader/2020-02-0{day}_00-00-00_UTC_profile_pic.jpg" for day in range(1, 7)]
    exported = [f"media/posts/{number}.jpg" for number in range(7)]
    directory = write_files(tmp_path / "in", [*names, *(f"export/{name}" for name in exported), "z.jpg"])
    post_list = directory / "export/your_instagram_activity/content/posts_1.json"
    post_list.parent.mkdir(parents=True)
    media = [{"uri": name, "title": "lunch", "creation_timestamp": 1_600_000_000} for name in exported[:5]]
    post_list.write_text(json.dumps([{"media": [item]} for item in media]))

    [(_, *expected_counts)], expected_rows = add_sources(tmp_path / "whole", [directory], 1000)
    [(_, *counts)], rows = add_sources(tmp_path / "batched", [directory], 3)
    assert (counts, rows) == (expected_counts, expected_rows)
    assert sum(map(bool, rows["caption"][1])) == 11


def test_shard_fields_are_typed_across_batches(tmp_path):
    (tmp_path / "in").mkdir()
    for index, fields in enumerate([{"size": 1.5}, {"size": 2}, {"size": 2}, {"size": "word", "extra": 1}]):
        members = {
            f"{key}{suffix}": json.dumps(fields).encode() for key in "abcd" for suffix in (".jpg", ".json")
        }
        write_shard(tmp_path / f"in/{index}.tar", members)
    _, rows = assert_batching_has_no_effect(tmp_path, [tmp_path / "in"] * 2)
    assert set(rows["size"][1]) == {"1.5", "2", "word"}


def test_bucket_prefix_and_manifest_in_batches(store, tmp_path, s3, small_batches, monkeypatch):
    monkeypatch.setattr(signatures, "_MIN_OBJECTS_TO_LIST", 2)
    names = sorted(["a.jpg", "a/1.jpg", "a/2.jpg", "a/b/1.jpg", "a0.jpg", "b/1.jpg", "b/2.jpg", "c.jpg"])
    filesystem, prefix = placelens.utils.uris.resolve_filesystem(s3)
    for index, name in enumerate(names):
        with filesystem.open_output_stream(f"{prefix}/{name}") as stream:
            stream.write(b"x" * (index + 1))
    ids = Ingestion(store, "photos").add_source(s3)
    assert store.table("photos").read()["uri"].to_pylist() == [f"{s3}/{name}" for name in names]
    ingestion = Ingestion(store, "photos")
    assert (
        ingestion.add_source(write_manifest(tmp_path / "m.csv", "uri", [f"{s3}/{name}" for name in names]))
        == ids
    )
    assert ingestion.updated == 0


def test_subprocesses_read_the_same_signatures(tmp_path, monkeypatch):
    write_files(tmp_path, ["a.jpg", "b\n.jpg"])
    (tmp_path / "link").symlink_to("a.jpg")
    (tmp_path / "broken").symlink_to("missing")
    uris = [f"{tmp_path}/{name}" for name in ("a.jpg", "b\n.jpg", "link", "broken", "missing", "a\0")]
    expected = [f"{status.st_size}-{status.st_mtime_ns}" for status in map(os.stat, uris[:3])] + [None] * 3
    assert read_file_signatures(uris) == expected
    monkeypatch.setattr(signatures, "_MIN_PATHS_PER_PROCESS", 2)
    assert read_file_signatures([None, *uris]) == [None, *expected]
    assert signatures.read_local_signatures(pa.array(uris))[1].nonzero()[0].tolist() == [2, 3]
