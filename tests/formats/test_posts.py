"""Instagram exports and instaloader directories, built from synthetic photos."""

import json
import lzma
import shutil
from datetime import datetime

import pytest

import placelens
from placelens import PlacelensError
from tests.photos import read_rows_by_name, write_photo

CAPTION = "Nyama choma 😋 à Nairobi\n#tamu"
UNIX_TIME = 1_551_675_967
TAKEN_AT = datetime(2019, 3, 4, 5, 6, 7)


def make_media(name, title="", **fields):
    return {"uri": f"media/posts/201903/{name}", "creation_timestamp": UNIX_TIME, "title": title} | fields


@pytest.fixture
def export(tmp_path):
    mojibake = CAPTION.encode().decode("latin-1")
    exif = {"photo_metadata": {"exif_data": [{"iso": 100}, {"latitude": -1.29, "longitude": 36.82}]}}
    posts = [
        {"media": [make_media("single.jpg", mojibake, media_metadata=exif)]},
        {
            "media": [
                make_media("one.jpg", media_metadata=exif),
                make_media("two.mp4"),
                make_media("three.webp"),
            ],
            "title": mojibake,
            "creation_timestamp": UNIX_TIME + 60,
        },
        {"media": [make_media("plain.jpg", "déjà repaired"), make_media("absent.jpg")]},
    ]
    root = tmp_path / "export"
    for seed, name in enumerate(["single.jpg", "one.jpg", "three.webp", "plain.jpg"]):
        write_photo(root / "media/posts/201903" / name, seed)
    write_photo(root / "your_instagram_activity/messages/inbox/a/photos/private.jpg", 9)
    (root / "your_instagram_activity/media").mkdir()
    for number, part in enumerate([posts[:2], posts[2]], 1):
        (root / f"your_instagram_activity/media/posts_{number}.json").write_text(json.dumps(part))
    return root


@pytest.mark.parametrize("source", ["", "your_instagram_activity/media/posts_1.json", ".."])
def test_add_reads_instagram_export(store, export, source):
    result = placelens.add(store, export / source)
    rows = read_rows_by_name(store)
    assert set(rows) == {"single.jpg", "one.jpg", "three.webp", "plain.jpg"}
    single = rows["single.jpg"]
    third = rows["three.webp"]
    assert (single["caption"], single["taken_at"], single["lat"], single["lon"]) == (
        CAPTION,
        TAKEN_AT,
        -1.29,
        36.82,
    )
    assert (third["caption"], third["post_id"], third["slide"], third["lat"]) == (CAPTION, "one", 3, -1.29)
    assert third["taken_at"] == TAKEN_AT.replace(minute=7) and rows["one.jpg"]["post_id"] == "one"
    assert rows["plain.jpg"]["caption"] == "déjà repaired" and rows["plain.jpg"]["lat"] is None
    assert "1 photos of" in result.notes[0] and "private messages" in result.notes[1]
    assert placelens.add(store, export / source).skipped == 4


def test_private_photos_are_skipped_when_all_posted_photos_are_missing(store, export):
    shutil.rmtree(export / "media")
    with pytest.raises(PlacelensError, match=r"Found no photos .* private messages"):
        placelens.add(store, export)


def test_instaloader_file_names_group_carousel_without_sidecars(store, tmp_path):
    write_post(tmp_path / "tag", "2019-03-04_05-06-07_UTC", ["_1", "_2"])
    placelens.add(store, tmp_path / "tag")
    rows = placelens.scan(store, columns=["post_id", "taken_at"]).to_pylist()
    assert rows == [{"post_id": "2019-03-04_05-06-07_UTC", "taken_at": TAKEN_AT}] * 2


def test_add_reads_legacy_export(store, tmp_path):
    legacy_photo = {"caption": CAPTION, "taken_at": "2019-03-04T08:06:07+03:00", "location": "Nairobi"}
    for name in "ab":
        write_photo(tmp_path / f"export/photos/201903/{name}.jpg", 0)
    post_list = {
        "photos": [legacy_photo | {"path": f"photos/201903/{name}.jpg"} for name in "ab"],
        "stories": [],
    }
    (tmp_path / "export/media.json").write_text(json.dumps(post_list))
    placelens.add(store, tmp_path / "export")
    row = read_rows_by_name(store)["b.jpg"]
    assert (row["caption"], row["taken_at"], row["place"], row["post_id"]) == (
        CAPTION,
        TAKEN_AT,
        "Nairobi",
        "a",
    )


def test_unreadable_exports_raise_with_cause(store, export):
    with pytest.raises(PlacelensError, match="Unpack it"):
        placelens.add(store, shutil.make_archive(export, "zip", export))
    post_list = export / "your_instagram_activity/media/posts_1.json"
    for end_index in (-20, 0):
        post_list.write_text(post_list.read_text()[:end_index])
        with pytest.raises(PlacelensError, match=r"Cannot read .*posts_1.json"):
            placelens.add(store, export)
    post_list.unlink()
    post_list.with_suffix(".html").write_text('<img src="media/posts/201903/one.jpg">')
    with pytest.raises(PlacelensError, match="JSON format"):
        placelens.add(store, export)


def test_unrelated_files_with_sidecar_names_are_ignored(store, tmp_path):
    write_photo(tmp_path / "site/a.jpg", 0)
    for name in ("media.json", "posts_1.json", "posts_1.html", "data.json.xz"):
        (tmp_path / "site" / name).write_text('[{"title": "a blog"}]')
    assert placelens.add(store, tmp_path / "site").added == 1
    assert "caption" not in store.list_columns("photos")


def write_post(directory, stem, suffixes, node=None, node_type="Post", compressed=True):
    for suffix in suffixes:
        write_photo(directory / f"{stem}{suffix}.jpg", 0)
    if node is not None:
        text = json.dumps({"node": node, "instaloader": {"version": "4.15", "node_type": node_type}}).encode()
        if compressed:
            (directory / f"{stem}.json.xz").write_bytes(lzma.compress(text))
        else:
            (directory / f"{stem}.json").write_bytes(text)


def test_add_reads_instaloader_directory(store, tmp_path):
    directory = tmp_path / "#nyamachoma"
    prefix = "2019-03-04_05-06-0"
    carousel = {
        "id": str(2**64),
        "shortcode": "Abc",
        "taken_at_timestamp": UNIX_TIME,
        "edge_media_to_caption": {"edges": [{"node": {"text": CAPTION}}]},
        "edge_sidecar_to_children": {"edges": [{"node": {"is_video": index == 1}} for index in range(11)]},
        "location": {"name": "Nairobi", "lat": -1.29, "lng": 36.82},
        "owner": {"id": "1", "username": "account-1"},
    }
    recent_format = {
        "id": 5,
        "date": UNIX_TIME,
        "caption": "pilau",
        "edge_media_to_caption": {"edges": []},
        "location": None,
    }
    write_post(directory, f"{prefix}7_UTC", [f"_{index}" for index in range(1, 12)], carousel)
    write_post(directory, f"{prefix}1_UTC", [""], recent_format, compressed=False)
    write_post(
        directory,
        "named_12",
        [""],
        recent_format | {"id": "6", "iphone_struct": {"location": {"lat": 1, "lng": 2}}},
    )
    write_post(directory, f"{prefix}2_UTC", [""], recent_format | {"is_video": True})
    write_post(directory, f"{prefix}3_UTC", [""], recent_format, "StoryItem")
    write_post(directory, f"{prefix}4_UTC", ["_profile_pic"])
    write_post(directory, f"{prefix}5_UTC", [""])  # with --no-metadata-json --geotags
    (directory / f"{prefix}5_UTC.txt").write_text(CAPTION + "\n")
    (directory / f"{prefix}5_UTC_location.txt").write_text(
        "Lamu\nhttps://maps.google.com/maps?q=-2.27,40.9&ll=-2.27,40.9\n"
    )
    write_post(directory, f"{prefix}6_UTC", [""], recent_format)
    (directory / f"{prefix}6_UTC.json.xz").write_bytes(lzma.compress(b"{}")[:20])
    write_photo(directory / "unrelated.jpg", 1)

    notes = " ".join(placelens.add(store, directory).notes)
    rows = read_rows_by_name(store)
    assert len(rows) == 10 + 5 and f"{prefix}7_UTC_2.jpg" not in rows
    expected = {
        "post_id": str(2**64),
        "slide": 11,
        "caption": CAPTION,
        "taken_at": TAKEN_AT,
        "lat": -1.29,
        "lon": 36.82,
    }
    expected |= {"place": "Nairobi", "author": "account-1", "page": "https://www.instagram.com/p/Abc/"}
    assert expected.items() <= rows[f"{prefix}7_UTC_11.jpg"].items()
    assert {"post_id": "5", "caption": "pilau", "taken_at": TAKEN_AT, "lat": None}.items() <= rows[
        f"{prefix}1_UTC.jpg"
    ].items()
    assert {"post_id": "6", "slide": 1, "lon": 2}.items() <= rows["named_12.jpg"].items()
    expected_from_text = {
        "caption": CAPTION,
        "taken_at": TAKEN_AT.replace(second=5),
        "place": "Lamu",
        "lat": -2.27,
    }
    assert expected_from_text.items() <= rows[f"{prefix}5_UTC.jpg"].items()
    assert rows["unrelated.jpg"]["post_id"] is None
    assert "2 thumbnails" in notes and "2 pictures of profiles" in notes and f"{prefix}6_UTC.json.xz" in notes
