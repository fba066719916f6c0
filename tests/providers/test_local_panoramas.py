from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import placelens
from placelens import PlacelensError, PlacelensWarning
from tests.photos import make_picture


def write_panorama(path, *, is_mirrored=False):
    """The grey level is half the angle from the left edge, so the middle column has level 90."""
    levels = np.tile(np.arange(720) // 4, (360, 1)).astype(np.uint8)
    Image.fromarray(levels[:, ::-1] if is_mirrored else levels).save(path)


def read_views(store):
    return {row["id"]: row for row in placelens.scan(store).to_pylist()}


def get_centre_level(view):
    return Image.open(view["uri"]).getpixel((320, 320))[0]


def test_views_face_their_headings_and_follow_edits_and_forget(store, tmp_path):
    for name in "ab":
        write_panorama(tmp_path / f"{name}.png")
    make_picture(0).save(tmp_path / "c.png")
    manifest = tmp_path / "all.csv"
    manifest.write_text(
        "id,file,lat,lon,heading,street\na,a.png,1,2,300,High\nb,b.png,3,4,,Low\nc,c.png,5,6,0,x"
    )

    def cut_views():
        with pytest.warns(PlacelensWarning, match="c.png: 96 x 72 pixels"):
            result = placelens.cut_panoramas(store, manifest, out=tmp_path / "views", headings=[90, -90])
        return result.panoramas, result.views, result.added, result.failed

    assert cut_views() == (2, 4, 4, 1)
    views = read_views(store)
    assert {
        id: (row["heading"], row["lat"], row["street"], row["panorama_id"]) for id, row in views.items()
    } == {
        "a@90": (30, 1, "High", "a"),
        "a@270": (210, 1, "High", "a"),
        "b@90": (None, 3, "Low", "b"),
        "b@270": (None, 3, "Low", "b"),
    }
    assert [get_centre_level(views[id]) for id in ("a@90", "a@270")] == pytest.approx([135, 45], abs=2)

    write_panorama(tmp_path / "a.png", is_mirrored=True)
    placelens.forget(store, where="id = 'b@90'")
    Path(views["b@90"]["uri"]).unlink()
    inode = Path(views["b@270"]["uri"]).stat().st_ino
    assert cut_views() == (2, 3, 0, 1)
    assert get_centre_level(views["a@90"]) == pytest.approx(45, abs=2)
    assert Path(views["b@270"]["uri"]).stat().st_ino == inode
    assert not Path(views["b@90"]["uri"]).exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"fov": 180}, "not 180"), ({"headings": []}, "at least one"), ({}, "twice as wide")],
)
def test_invalid_input_adds_nothing(store, tmp_path, options, message):
    make_picture(0).save(tmp_path / "flat.png")
    with pytest.raises(PlacelensError, match=message):
        placelens.cut_panoramas(store, tmp_path / "flat.png", out=tmp_path / "views", **options)
    assert store.list_table_names() == []
