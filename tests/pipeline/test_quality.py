import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import placelens
from placelens import PlacelensError
from tests.photos import make_picture, read_rows_by_name


def test_measures_match_scipy_and_sizes_are_upright(store, tmp_path):
    image = make_picture(0, (200, 100))
    image.save(tmp_path / "plain.png")
    exif = Image.Exif()
    exif[0x0112] = 6  # the orientation
    make_picture(1, (3000, 1100)).save(tmp_path / "turned.jpg", exif=exif)
    Image.new("RGB", (1, 1)).save(tmp_path / "dot.png")
    (tmp_path / "all.csv").write_text("file,width\nplain.png,1\nturned.jpg,2\ndot.png,3")
    placelens.add(store, tmp_path / "all.csv")
    with pytest.raises(PlacelensError, match=r"already has width.*prefix"):
        placelens.measure_quality(store)
    assert placelens.measure_quality(store, prefix="q_").computed == 3
    assert placelens.measure_quality(store).skipped == 3

    rows = read_rows_by_name(store)
    luma = np.asarray(image.convert("L"), float) / 255
    expected = [ndimage.laplace(luma)[1:-1, 1:-1].std() / luma.std(), luma.mean(), luma.std(), 200, 100]
    names = ["q_sharpness", "q_brightness", "q_contrast", "q_width", "q_height"]
    assert [rows["plain.png"][name] for name in names] == pytest.approx(expected, rel=1e-5)
    assert [rows["turned.jpg"][name] for name in names[3:]] == [1100, 3000]
    assert [rows["dot.png"][name] for name in names] == [0, 0, 0, 1, 1]


def test_planted_blur_and_darkness_are_ranked(store, real_data, tmp_path):
    paths = sorted((real_data / "food").rglob("*.jpg"))[::8]
    for index, path in enumerate(paths):
        image = Image.open(path).convert("RGB")
        variants = [
            image,
            image.filter(ImageFilter.GaussianBlur(2)),
            ImageEnhance.Brightness(image).enhance(0.3),
        ]
        variants[index % 3].save(tmp_path / f"{index % 3}-{index}.jpg", quality=90)
    placelens.add(store, tmp_path / "*.jpg")
    placelens.measure_quality(store)
    rows = read_rows_by_name(store)
    for kind, column in {"1": "sharpness", "2": "brightness"}.items():
        assert (
            roc_auc_score([name[0] != kind for name in rows], [row[column] for row in rows.values()]) >= 0.95
        )
