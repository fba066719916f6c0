import io
import json
import os
import shutil
import tarfile
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import placelens
from placelens import PlacelensError
from placelens.api.uploads import PhotoUpload, upload_photos
from placelens.ingestion import geotags
from tests.photos import (
    encode_image,
    get_embed_counts,
    make_exif,
    make_picture,
    read_rows_by_name,
    read_vectors_by_id,
    write_photo,
    write_photos,
)


def write_manifest(directory, text, name="photos.csv"):
    (directory / name).write_text(text)
    return directory / name


def write_shard(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def test_same_file_name_in_two_directories_gives_two_photos(store, tmp_path):
    for name in ("a/x.jpg", "b/x.jpg", "b/Y.JPEG", "b/._x.jpg", ".cache/z.jpg", "b/[1] é.Png"):
        write_photo(tmp_path / "in" / name, 0)
    (tmp_path / "in/b/loop").symlink_to(tmp_path / "in")
    assert placelens.add(store, tmp_path / "in").added == 4


def test_equivalent_paths_resolve_to_one_photo(store, tmp_path, monkeypatch):
    photo = write_photo(tmp_path / "in/x.jpg", 0)
    (tmp_path / "link").symlink_to(photo.parent)
    monkeypatch.chdir(tmp_path)
    manifest_path = write_manifest(
        photo.parent, f"path\nx.jpg\n./x.jpg\n../link/x.jpg\n{photo}\nfile://{photo}\n..\\in\\x.jpg\n"
    )
    for source in (
        "in",
        photo,
        "in/../in/x.jpg",
        "link",
        "i*/*.jpg",
        "**/x.jpg",
        manifest_path,
        "link/photos.csv",
    ):
        placelens.add(store, source)
    assert placelens.scan(store)["uri"].to_pylist() == [str(photo)]


def test_embed_accepts_non_utf8_file_name(store, tmp_path, tiny_encoder):
    write_photo(tmp_path / "in" / os.fsdecode(b"caf\xe9.jpg"), 0)
    assert get_embed_counts(placelens.embed(store, tmp_path / "in", encoder=tiny_encoder)) == (1, 0, 0)


@pytest.mark.parametrize("source", ["nowhere", "*.jpg", "."])
def test_source_without_photos_raises(store, tmp_path, source):
    with pytest.raises(PlacelensError, match="Found no photos"):
        placelens.add(store, f"{tmp_path}/{source}")


def test_manifest_columns_are_stored_and_ids_remain_text(store, tmp_path):
    write_photos(tmp_path, 2)
    manifest_path = write_manifest(
        tmp_path, "ID,file,post,likes\n007,0000.jpg,12345678901234567890,3\n7,0001.jpg,1,\n"
    )
    assert placelens.add(store, manifest_path).added == 2
    again = placelens.add(store, manifest_path)
    assert (again.added, again.updated, again.skipped) == (0, 0, 2)
    assert placelens.scan(store, columns=["id", "post", "likes"]).to_pylist() == [
        {"id": "007", "post": "12345678901234567890", "likes": 3},
        {"id": "7", "post": "1", "likes": None},
    ]


def test_later_file_widens_column_losslessly(store, tmp_path):
    for number, text in enumerate(["id,a,b\nx,1,5\n", "id,A,b\ny,2.5,007\n", "id,a,b\nz,3,8\n"]):
        placelens.add(store, write_manifest(tmp_path, text, f"{number}.csv"), table="t")
    rows = placelens.scan(store, "t").sort_by("id").to_pydict()
    assert rows == {"id": ["x", "y", "z"], "a": [1, 2.5, 3], "b": ["5", "007", "8"]}


def test_corrected_file_without_ids_replaces_only_its_rows(store, tmp_path):
    placelens.add(store, write_manifest(tmp_path, "site,cost\nq,9\n", "other.csv"), table="permits")
    for text in ("site,cost\na,1\na,1\nb,2\n", "site,cost\na,1\na,1\nb,3\n"):
        placelens.add(store, write_manifest(tmp_path, text, "permits.csv"), table="permits")
    assert sorted(placelens.scan(store, "permits")["cost"].to_pylist()) == [1, 1, 3, 9]
    unrelated = write_manifest(tmp_path, "site,cost\nc,5\n", "permits.csv")
    with pytest.raises(PlacelensError, match="`replace=True`"):
        placelens.add(store, unrelated, table="permits")
    placelens.add(store, unrelated, table="permits", replace=True)
    assert placelens.scan(store, "permits")["cost"].to_pylist() == [5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,file\n1,0000.jpg\n1,0001.jpg\n", "same id"),
        ("id,uri\n1,0000.jpg\n1,0001.jpg\n", "same id"),
        ("id,file\n1,0000.jpg\n2,0000.jpg\n", "same uri"),
        ("file,dish\n0000.jpg,a\n./0000.jpg,b\n", "differ in dish"),
        ("id,file\n,0000.jpg\n", "has no id"),
        ("dish,cost\na,1\n", "`photo_column[`=]"),
        ("before,after\n0000.jpg,0001.jpg\n", "`photo_column[`=]"),
    ],
)
def test_ambiguous_manifest_raises_before_writing(store, tmp_path, text, message):
    with pytest.raises(PlacelensError, match=message):
        placelens.add(store, write_manifest(write_photos(tmp_path, 2), text))
    assert store.list_table_names() == []


def test_id_conflict_between_manifests_raises(store, tmp_path):
    placelens.add(store, write_manifest(write_photos(tmp_path / "a", 1), "id,file\n1,0000.jpg\n"))
    with pytest.raises(PlacelensError, match="already belongs"):
        placelens.add(store, write_manifest(write_photos(tmp_path / "b", 1), "id,file\n1,0000.jpg\n"))


def test_stored_id_is_preserved_when_manifest_supplies_another(store, tmp_path):
    placelens.add(store, write_photos(tmp_path / "in", 1))
    (first,) = placelens.scan(store)["id"].to_pylist()
    placelens.add(store, write_manifest(tmp_path / "in", "id,file\nmine,0000.jpg\n"))
    placelens.add(store, write_manifest(tmp_path, "id,dish\nmine,ugali\n", "labels.csv"))
    with pytest.raises(PlacelensError, match="such as typo"):
        placelens.add(store, write_manifest(tmp_path, f"id,dish\n{first},pilau\ntypo,pilau\n", "labels.csv"))
    (row,) = placelens.scan(store).to_pylist()
    assert (row["id"], row["source_id"], row["dish"]) == (first, "mine", "ugali")
    assert row["uri"] == str(tmp_path / "in/0000.jpg")


@pytest.mark.parametrize("operation", ["add", "embed"])
def test_manifest_geotags_take_precedence_over_exif(store, tmp_path, tiny_encoder, operation):
    def ingest_geotags():
        if operation == "embed":
            placelens.embed(store, manifest_path, encoder=tiny_encoder)
        else:
            placelens.add(store, manifest_path)
        rows = sorted(read_rows_by_name(store).items())
        return [(row["lat"], row["lon"], row["heading"], row["taken_at"]) for _, row in rows]

    for name in "ab":
        write_photo(tmp_path / f"{name}.jpg", 0, exif=make_exif())
    write_photo(
        tmp_path / "c.jpg", 0, exif=make_exif(lat=(0, 0, 0), lon=(0, 0, 0), time="0000:00:00 00:00:00")
    )
    manifest_path = write_manifest(tmp_path, "file,Latitude,Longitude\na.jpg,10,20\nb.jpg,,\nc.jpg,,\n")
    time = datetime(2019, 3, 4, 5, 6, 7)
    assert ingest_geotags() == [(10, 20, 90.5, time), (-1.5, 36.75, 90.5, time), (None, None, 90.5, None)]
    for name in "ab":
        write_photo(tmp_path / f"{name}.jpg", 1, exif=make_exif(lat_ref="N", lon_ref="W", heading=7))
    assert ingest_geotags()[:2] == [(10, 20, 7, time), (1.5, -36.75, 7, time)]


def test_add_reads_real_camera_exif(store, real_data):
    placelens.add(store, real_data / "awkward/exif_samples")
    row = read_rows_by_name(store)["DSCN0010.jpg"]
    assert (row["lat"], row["lon"]) == pytest.approx((43.467448, 11.885127), abs=1e-6)
    assert row["taken_at"] == datetime(2008, 10, 22, 16, 28, 39)


def test_moved_directory_is_detected_and_old_path_is_reusable(store, tmp_path, tiny_encoder):
    placelens.embed(store, write_photos(tmp_path / "old", 3), encoder=tiny_encoder)
    before = read_vectors_by_id(store)
    shutil.move(tmp_path / "old", tmp_path / "new")
    assert get_embed_counts(placelens.embed(store, tmp_path / "new")) == (0, 3, 0)
    assert {row["id"] for row in read_rows_by_name(store).values() if "/new/" in row["uri"]} == set(before)
    assert get_embed_counts(placelens.embed(store, write_photo(tmp_path / "old/0000.jpg", 9))) == (1, 0, 0)
    assert len(read_vectors_by_id(store)) == 4


def test_moved_from_updates_uris_and_embeds_only_changed_photos(store, tmp_path, tiny_encoder):
    placelens.embed(store, write_photos(tmp_path / "old", 3), encoder=tiny_encoder)
    write_photo(write_photos(tmp_path / "new", 3) / "0002.jpg", 9)
    with pytest.raises(PlacelensError, match=r"`moved_from[`=]"):
        placelens.add(store, tmp_path / "new", moved_from=str(tmp_path / "typo"))
    result = placelens.add(store, tmp_path / "new", moved_from=str(tmp_path / "old"))
    assert (result.added, result.moved) == (0, 3)
    assert get_embed_counts(placelens.embed(store)) == (1, 2, 0)


def test_shard_members_match_individual_files_and_keep_fields(store, tmp_path, tiny_encoder):
    photos = [encode_image(make_picture(seed)) for seed in range(3)]
    fields = json.dumps({"latitude": 1.5, "longitude": 2.5, "post": "007"}).encode()
    first = {
        "a/0.jpg": photos[0],
        "a/0.txt": b"ugali",
        "a/0.json": fields,
        "a/1.cls": b"3",
        "a/1.JPG": photos[1],
    }
    write_shard(tmp_path / "s-00.tar", first)
    write_shard(tmp_path / "s-01.tar", {"2.jpg": photos[2]})
    assert get_embed_counts(placelens.embed(store, f"{tmp_path}/s-{{00..01}}.tar", encoder=tiny_encoder)) == (
        3,
        0,
        0,
    )
    placelens.embed(store, write_photos(tmp_path / "loose", 3))
    rows = read_rows_by_name(store)
    vectors = read_vectors_by_id(store)
    assert [rows["0.jpg"][name] for name in ("caption", "lat", "post", "key")] == ["ugali", 1.5, "007", "a/0"]
    assert rows["1.JPG"]["cls"] == 3
    for seed, name in enumerate(["0.jpg", "1.JPG", "s-01.tar::2.jpg"]):
        np.testing.assert_allclose(
            vectors[rows[name]["id"]], vectors[rows[f"{seed:04}.jpg"]["id"]], atol=1e-3
        )

    write_shard(tmp_path / "s-00.tar", first | {"a/0.jpg": encode_image(make_picture(9, (300, 200)))})
    assert get_embed_counts(placelens.embed(store)) == (1, 5, 0)


@pytest.mark.parametrize("bytes_after_header", [0, 100, 1200])
def test_truncated_shard_fails_until_repaired(store, tmp_path, tiny_encoder, bytes_after_header):
    members = {"0.json": b"{not json"} | {
        f"{seed}.jpg": encode_image(make_picture(seed)) for seed in range(4)
    }
    shard = write_shard(tmp_path / "s.tar", members)
    with tarfile.open(shard) as archive:
        os.truncate(shard, archive.getmember("2.jpg").offset + bytes_after_header)
    result = placelens.embed(store, shard, encoder=tiny_encoder)
    assert (result.embedded, "0.json" in result.notes[0]) == (2, True)
    assert "tar shard" in " ".join(store.failures.read()["reason"].to_pylist())
    write_shard(shard, members)
    assert get_embed_counts(placelens.embed(store)) == (2, 2, 0)
    assert store.failures.count_rows() == 0


def test_unchanged_shard_is_skipped_and_removed_member_fails(store, tmp_path, tiny_encoder):
    photo = encode_image(make_picture(0))
    shard = write_shard(tmp_path / "s.tar", {"0.jpg": photo, "1.jpg": photo})
    placelens.embed(store, shard, encoder=tiny_encoder)
    status = shard.stat()
    shard.write_bytes(b"x" * status.st_size)  # reading it now would give a failure
    os.utime(shard, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (
        get_embed_counts(placelens.embed(store, shard))
        == get_embed_counts(placelens.embed(store))
        == (0, 2, 0)
    )
    write_shard(shard, {"1.jpg": photo})
    assert get_embed_counts(placelens.embed(store, encoder=tiny_encoder, name="second")) == (1, 0, 1)


def test_symlink_at_old_path_counts_as_move(store, tmp_path):
    placelens.add(store, write_photos(tmp_path / "old", 2))
    (tmp_path / "old").symlink_to(shutil.move(tmp_path / "old", tmp_path / "new"))
    result = placelens.add(store, tmp_path / "old")
    assert (result.added, result.moved) == (0, 2)


def test_user_columns_do_not_conflict_with_internal_columns(store, tmp_path, tiny_encoder):
    placelens.embed(store, write_photos(tmp_path / "in", 1), encoder=tiny_encoder)
    placelens.derive(store, "photos", "length", "length(uri)")
    assert get_embed_counts(
        placelens.embed(store, write_manifest(tmp_path, "file,revision\nin/0000.jpg,2\n"))
    ) == (
        0,
        1,
        0,
    )


def test_shell_expanded_directory_ignores_non_photos(store, tmp_path):
    (write_photos(tmp_path / "in", 2) / "empty").mkdir()
    for name in ("README.txt", "clip.mov"):
        (tmp_path / "in" / name).write_text("Not a photo, nor a table.")
    assert placelens.add(store, sorted((tmp_path / "in").iterdir())).added == 2


def test_all_failed_is_true_with_duplicate_rows(store, tmp_path, tiny_encoder):
    result = placelens.embed(store, write_manifest(tmp_path, "file\na.jpg\na.jpg\n"), encoder=tiny_encoder)
    assert (get_embed_counts(result), result.all_failed) == ((0, 1, 1), True)


def test_web_photos_fail_independently_are_retried_and_refresh_on_change(
    store, tmp_path, tiny_encoder, photo_server
):
    photo_server.files |= {
        "/a?size=9": encode_image(make_picture(0), exif=make_exif()),
        "/b.jpg": encode_image(make_picture(1)),
    }
    photo_server.fail_once_paths.add("/b.jpg")
    manifest_path = write_manifest(
        tmp_path, f"url\n{photo_server.url}/a?size=9\n{photo_server.url}/b.jpg\n{photo_server.url}/gone.jpg\n"
    )
    assert get_embed_counts(placelens.embed(store, manifest_path, encoder=tiny_encoder)) == (2, 0, 1)
    assert store.failures.read()["reason"].to_pylist() == ["HTTP 404"]
    assert read_rows_by_name(store)["a?size=9"]["lat"] == -1.5
    photo_server.files["/b.jpg"] = encode_image(make_picture(2))
    assert get_embed_counts(placelens.embed(store, manifest_path)) == (1, 1, 1)
    assert photo_server.get_counts["/a?size=9"] == 1


def test_imported_vectors_without_photos_round_trip_through_export(store, tmp_path):
    vectors = [[1.5, 0.0], None, [0.25, -2.0]]
    pq.write_table(
        pa.table({"id": [7, 8, 9], "dish": ["a", None, "c"], "vector": vectors}), tmp_path / "v.parquet"
    )
    assert placelens.add(store, tmp_path / "v.parquet", vectors="mine").added == 3
    placelens.export(store, "photos", tmp_path / "out.parquet", encoder="mine")
    copy = placelens.open(tmp_path / "copy")
    placelens.add(copy, tmp_path / "out.parquet", vectors="mine")
    for checked_store in (store, copy):
        assert {row_id: vector.tolist() for row_id, vector in read_vectors_by_id(checked_store).items()} == {
            "7": [1.5, 0],
            "9": [0.25, -2],
        }
        assert placelens.search(checked_store, vector=[0, -1], k=1)["dish"].to_pylist() == ["c"]


@pytest.mark.parametrize("invalid_vector", [[1.0], [1.0, np.nan], [1.0, None], [1.0, 1e6], [1e-12, 1e-12]])
def test_invalid_imported_vector_raises_before_writing(store, tmp_path, invalid_vector):
    pq.write_table(
        pa.table({"id": ["a", "b"], "vector": [[1.0, 2.0], invalid_vector]}), tmp_path / "v.parquet"
    )
    with pytest.raises(PlacelensError, match="row 2"):
        placelens.add(store, tmp_path / "v.parquet", vectors="mine")
    assert store.list_table_names() == []


def test_exif_is_read_once_per_revision(store, tmp_path, monkeypatch):
    write_photos(tmp_path / "in", 3)
    placelens.add(store, tmp_path / "in")
    read_paths = []
    read_geotag = geotags.read_geotag

    def record_and_read_geotag(stream):
        read_paths.append(stream.name)
        return read_geotag(stream)

    monkeypatch.setattr(geotags, "read_geotag", record_and_read_geotag)
    assert placelens.add(store, tmp_path / "in").skipped == 3 and not read_paths
    edited = write_photo(tmp_path / "in/0001.jpg", 1, exif=make_exif())
    placelens.add(store, tmp_path / "in")
    assert read_paths == [str(edited)] and read_rows_by_name(store)["0001.jpg"]["lat"] == -1.5


def test_uploaded_photos_move_with_the_store(store, tmp_path, tiny_encoder):
    placelens.embed(store, write_photos(tmp_path / "in", 2), encoder=tiny_encoder)
    data = encode_image(make_picture(9))
    (row_id,) = upload_photos(store, [PhotoUpload(data)]).ids
    moved = placelens.open(shutil.move(store.uri, tmp_path / "elsewhere"))
    assert get_embed_counts(placelens.embed(moved)) == (0, 3, 0)
    uri = placelens.scan(moved, where=f"id = '{row_id}'")["uri"][0].as_py()
    assert Path(uri).read_bytes() == data
