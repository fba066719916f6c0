"""Synthetic photos, and helpers that read stores and run the command line."""

import io
import json
import subprocess
import sys

import numpy as np
from PIL import ExifTags, Image

import placelens


def make_picture(seed, size=(96, 72)):
    cells = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def encode_image(image, format="JPEG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def transform_with_torchvision(image, resize, crop, interpolation):
    """Sizes are (width, height). Resizes one axis at a time: recent Pillow varies their order by shape."""
    from torchvision import transforms

    mode = transforms.InterpolationMode(interpolation)
    width, height = transforms.Resize(resize)(image).size if isinstance(resize, int) else resize
    image = transforms.Resize((image.height, width), mode)(image)
    return transforms.CenterCrop(crop[::-1])(transforms.Resize((height, width), mode)(image))


def write_photo(path, seed, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_image(make_picture(seed), **options))
    return path


def write_photos(directory, count):
    for seed in range(count):
        write_photo(directory / f"{seed:04}.jpg", seed)
    return directory


def make_exif(
    lat=(1, 30, 0), lat_ref="S", lon=(36, 45, 0), lon_ref="E", heading=90.5, time="2019:03:04 05:06:07"
):
    tags = Image.Exif()
    tags[ExifTags.IFD.GPSInfo] = {1: lat_ref, 2: lat, 3: lon_ref, 4: lon, 17: heading}
    tags[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: time}
    return tags


def read_rows_by_name(store, table="photos"):
    return {row["uri"].rpartition("/")[2]: row for row in placelens.scan(store, table).to_pylist()}


def read_vectors_by_id(store, name=None):
    ids, vectors = store.get_vector_set("photos", name).read()
    assert len(set(ids.to_pylist())) == len(ids)
    return dict(zip(ids.to_pylist(), vectors.astype(np.float32), strict=True))


def get_embed_counts(result):
    return result.embedded, result.skipped, result.failed


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "placelens", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def run_cli_json(*arguments, **options):
    process = run_cli(*arguments, "--json", **options)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)
