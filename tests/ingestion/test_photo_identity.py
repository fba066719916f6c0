"""Paths that name no file, other spellings of a path, and forgotten photos under other paths."""

import shutil
import unicodedata

import pytest

import placelens
from placelens import PlacelensError
from placelens.store import forgetting
from placelens.store.removal import remove_rows
from tests.ingestion.test_batches import write_files, write_manifest
from tests.ingestion.test_sources import write_shard
from tests.photos import read_rows_by_name

NAMES = ["a.jpg", "b.jpg", "private.jpg"]


@pytest.mark.parametrize("is_one_call", [False, True])
def test_label_file_in_another_directory_is_refused(store, tmp_path, is_one_call):
    directory = write_files(tmp_path / "in", NAMES)
    labels = write_manifest(tmp_path / "labels.csv", "file,dish", [f"{name},pie" for name in NAMES])
    if not is_one_call:
        placelens.add(store, directory)
    with pytest.raises(PlacelensError, match=r"None of the files in .*labels\.csv exists.*in/a\.jpg"):
        placelens.add(store, [directory, labels] if is_one_call else labels)
    assert is_one_call or store.table("photos").count_rows() == 3


def test_label_file_adds_no_row_for_a_missing_file(store, tmp_path):
    placelens.add(store, write_files(tmp_path / "in", NAMES))
    labels = write_manifest(tmp_path / "labels.csv", "file,dish", ["in/typo.jpg,pie", "in/a.jpg,pie"])
    result = placelens.add(store, labels)
    assert (result.added, result.updated, result.skipped) == (0, 1, 1)
    assert "typo.jpg" in result.notes[0]
    dishes = {name: row["dish"] for name, row in read_rows_by_name(store).items()}
    assert dishes == {"a.jpg": "pie", "b.jpg": None, "private.jpg": None}


def test_manifest_reports_its_missing_files(store, tmp_path):
    write_files(tmp_path, ["a.jpg"])
    result = placelens.add(store, write_manifest(tmp_path / "m.csv", "file", ["a.jpg", "gone.jpg"]))
    assert result.added == 2
    assert "1 of the 2 files" in result.notes[0] and "gone.jpg" in result.notes[0]


@pytest.mark.parametrize(("file_form", "manifest_form"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_paths_in_another_unicode_form_match_files_and_rows(store, tmp_path, file_form, manifest_form):
    name, other_name = (unicodedata.normalize(form, "é/café.jpg") for form in (file_form, manifest_form))
    placelens.add(store, write_files(tmp_path / "in", [name]))
    placelens.add(store, write_manifest(tmp_path / "m.csv", "file,dish", [f"in/{other_name},pie"]))
    (row,) = placelens.scan(store).to_pylist()
    assert (row["uri"], row["dish"]) == (str(tmp_path / "in" / name), "pie")

    shutil.rmtree(tmp_path / "in")  # restored from a system that uses the other form
    result = placelens.add(store, write_files(tmp_path / "in", [other_name]))
    assert (result.added, placelens.scan(store)["id"].to_pylist()) == (0, [row["id"]])


def test_two_files_that_differ_only_in_unicode_form_are_two_photos(store, tmp_path):
    for form in ("NFC", "NFD"):
        placelens.add(store, write_files(tmp_path / "in", [unicodedata.normalize(form, "é.jpg")]))
    assert store.table("photos").count_rows() == len(list((tmp_path / "in").iterdir()))


def list_stored_names(store):
    return sorted(read_rows_by_name(store))


def test_forgotten_photo_does_not_return_by_any_route(store, tmp_path):
    write_files(tmp_path / "in", NAMES)
    placelens.add(store, tmp_path / "in")
    placelens.add(store, write_manifest(tmp_path / "m.csv", "id,file", ["mine,in/private.jpg"]))
    placelens.forget(store, where="uri LIKE '%private.jpg'")
    directory = (tmp_path / "in").rename(tmp_path / "moved")
    copy = shutil.copyfile(directory / "private.jpg", tmp_path / "copy.jpg")
    for source in (
        directory,
        copy,
        write_manifest(tmp_path / "ids.csv", "id,file", ["new,copy.jpg"]),
        write_manifest(tmp_path / "labels.csv", "id,dish", ["mine,pie"]),
        write_shard(tmp_path / "s.tar", {"0.jpg": copy.read_bytes()}),
    ):
        assert placelens.add(store, source).added == 0
        assert list_stored_names(store) == ["a.jpg", "b.jpg"]

    (directory / "private.jpg").write_bytes(b"y" * copy.stat().st_size)  # another photo of that name and size
    assert placelens.add(store, directory).added == 1


def test_new_photo_at_the_first_path_of_a_forgotten_one_is_added(store, tmp_path):
    placelens.add(store, write_files(tmp_path / "in", ["private.jpg"]))
    placelens.add(store, (tmp_path / "in").rename(tmp_path / "moved"))
    placelens.forget(store, where="true")
    (write_files(tmp_path / "in", ["private.jpg"]) / "private.jpg").write_bytes(b"another photo")
    placelens.add(store, tmp_path / "in")
    assert store.is_forgotten("photos", placelens.scan(store)["id"].combine_chunks()).to_pylist() == [False]


@pytest.mark.parametrize("is_copy", [False, True])
def test_photo_that_the_first_release_forgot_stays_out_after_two_moves(store, tmp_path, is_copy):
    placelens.add(store, write_files(tmp_path / "in", NAMES))
    ids = placelens.scan(store, where="uri LIKE '%private.jpg'")["id"].combine_chunks()
    forgetting.record_forgotten_rows(store, "photos", ids)  # only the id and the URI
    remove_rows(store, "photos", ids)
    if is_copy:
        placelens.add(store, write_files(tmp_path / "second", NAMES), moved_from=str(tmp_path / "in"))
    else:
        placelens.add(store, (tmp_path / "in").rename(tmp_path / "second"))
    placelens.add(store, (tmp_path / "second").rename(tmp_path / "third"))
    assert list_stored_names(store) == ["a.jpg", "b.jpg"]
