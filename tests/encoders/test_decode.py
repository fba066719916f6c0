import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from placelens.encoders.decode import UnreadablePhotoError, decode_upright
from placelens.encoders.jpeg import parse_header
from placelens.encoders.model_metadata import Preprocessing
from placelens.encoders.preprocess import create_preprocessor, preprocess_photo
from placelens.formats.fetch import read_photo
from tests.photos import encode_image, make_picture, transform_with_torchvision

SMALL_PREPROCESSING = Preprocessing(37, (32, 32), "bicubic", (0, 0, 0), (1, 1, 1))


def compute_pixel_difference(left, right):
    return np.abs(np.asarray(left, int) - np.asarray(right, int))


def make_orientation_exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@given(
    st.integers(1, 300),
    st.integers(1, 300),
    st.sampled_from(["bilinear", "bicubic"]),
    st.booleans(),
)
def test_pixels_match_torchvision_at_any_size(width, height, interpolation, squash):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
    resize = (37, 37) if squash else 37
    actual = preprocess_photo(
        encode_image(image, "PNG"), Preprocessing(resize, (32, 32), interpolation, (), ())
    )
    expected = transform_with_torchvision(image, resize, (32, 32), interpolation)
    assert compute_pixel_difference(actual, expected).max() <= 2


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_preprocessing_applies_every_exif_orientation(format, orientation):
    stored = make_picture(0, (701, 403))
    stored.getexif()[0x0112] = orientation
    expected = preprocess_photo(encode_image(ImageOps.exif_transpose(stored), "BMP"), SMALL_PREPROCESSING)
    data = encode_image(make_picture(0, (701, 403)), format, exif=make_orientation_exif(orientation))
    assert compute_pixel_difference(preprocess_photo(data, SMALL_PREPROCESSING), expected).mean() < 2.5


def test_decode_converts_16_bit_cmyk_transparent_and_animated_files():
    image = make_picture(0)
    grey = image.convert("L")
    high_bit_depth = np.asarray(grey).astype(np.uint16) * 257
    translucent = image.copy()
    translucent.putalpha(128)
    palette = Image.new("P", (8, 8), 3)
    palette.putpalette(range(48))
    cases = [
        (encode_image(Image.fromarray(high_bit_depth), "PNG"), grey),
        (encode_image(Image.fromarray(high_bit_depth.astype(">u2")), "TIFF"), grey),
        (encode_image(Image.fromarray(np.float32(high_bit_depth / 65535)), "TIFF"), grey),
        (encode_image(image.convert("CMYK"), quality=100), image),
        (encode_image(translucent, "PNG"), Image.blend(image, Image.new("RGB", image.size, "white"), 0.5)),
        (encode_image(palette, "PNG", transparency=3), Image.new("RGB", (8, 8), "white")),
        (encode_image(image, "PNG", save_all=True, append_images=[make_picture(1)]), image),
    ]
    for data, expected in cases:
        assert compute_pixel_difference(decode_upright(data), expected.convert("RGB")).mean() < 1


def test_decode_handles_real_edge_case_files(real_data):
    def decode_thumbnail(name):
        return np.asarray(decode_upright((real_data / "awkward" / name).read_bytes()).resize((64, 64)))

    for number in range(9):
        assert (
            compute_pixel_difference(
                decode_thumbnail(f"orientation/Landscape_{number}.jpg"),
                decode_thumbnail("orientation/Landscape_1.jpg"),
            ).mean()
            < 3
        )
    high_bit_depth = [
        decode_thumbnail(f"pillow_heif/{name}") for name in ("RGB_10__128x128.heif", "RGB_16__128x128.png")
    ]
    assert (
        compute_pixel_difference(*high_bit_depth).mean() < 3 and 100 < high_bit_depth[0].mean() < 156
    )  # the same colour ramps
    assert 100 < decode_thumbnail("pillow_heif/L_16__128x128.png").mean() < 156  # a ramp from black to white
    for name in ("transparent.gif", "transparent.webp"):
        assert decode_thumbnail(f"pillow/{name}")[0, 0].tolist() == [255, 255, 255]
    width, height = decode_upright((real_data / "awkward/pillow_heif/arrow.heic").read_bytes()).size
    assert height > width


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF", "BMP"]), st.floats(0, 0.9))
def test_decode_raises_on_truncated_files(format, fraction):
    data = encode_image(make_picture(0), format)
    with pytest.raises(UnreadablePhotoError, match=r"empty|truncated|damaged"):
        decode_upright(data[: int(len(data) * fraction)])


@pytest.mark.parametrize("size", [16_001, 60_000])
@pytest.mark.filterwarnings("ignore:Image size")
def test_decode_rejects_too_many_pixels_from_the_header(size):
    png = encode_image(make_picture(0), "PNG")
    header = b"IHDR" + struct.pack(">II", size, size) + png[24:29]
    with pytest.raises(UnreadablePhotoError, match="256 megapixels"):
        decode_upright(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


def test_read_photo_rejects_oversized_files_before_reading(tmp_path):
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(512_000_001)
    with pytest.raises(UnreadablePhotoError, match="512 MB"):
        read_photo(str(tmp_path / "huge.jpg"))


def test_only_complete_sequential_ycbcr_jpegs_are_gpu_decodable():
    image = make_picture(0)
    suitable = [
        encode_image(image),
        encode_image(image, exif=make_orientation_exif(6)),
        encode_image(image, subsampling=0),
    ]
    unsuitable = [
        encode_image(image, progressive=True),
        encode_image(image.convert("L")),
        encode_image(image, keep_rgb=True),
    ]
    headers = list(map(parse_header, [*suitable, *unsuitable, encode_image(image)[:-200]]))
    assert [header.is_gpu_decodable for header in headers] == [True] * 3 + [False] * 4
    assert {(header.width, header.height) for header in headers} == {image.size}
    assert [header.orientation for header in headers] == [1, 6, 1, 1, 1, 1, 1]
    others = [encode_image(image.convert("CMYK")), encode_image(image, "PNG"), b"", b"\xff\xd8\xff\xd9"]
    assert list(map(parse_header, others)) == [None] * 4


@given(
    st.integers(1, 1200), st.integers(1, 1200), st.sampled_from(["RGB", "L"]), st.booleans(), st.booleans()
)
def test_jpeg_fast_path_gives_the_same_pixels_as_pillow(width, height, mode, progressive, has_xmp):
    xmp = b'<rdf:Description tiff:Orientation="6"/>' if has_xmp else b""
    data = encode_image(make_picture(0, (width, height)).convert(mode), progressive=progressive, xmp=xmp)
    preprocess = create_preprocessor(SMALL_PREPROCESSING)
    pixels, size = preprocess(data, parse_header(data))
    expected_pixels, expected_size = preprocess(data, None)
    assert size == expected_size == ((height, width) if has_xmp else (width, height))
    np.testing.assert_array_equal(pixels, expected_pixels)
