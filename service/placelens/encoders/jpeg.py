"""Parses a JPEG's header once, for the decoders and for EXIF."""

import re
import struct
from typing import NamedTuple

from placelens.encoders.exif_tags import read_tags

_START_OF_IMAGE = b"\xff\xd8"
_END_OF_IMAGE = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_PROGRESSIVE_FRAME = 0xC2
_APP1 = 0xE1  # EXIF or XMP
_APP14 = 0xEE  # Adobe's segment, which declares the colour transform
_ADOBE_YCBCR = b"\x01"
_EXIF_PREFIX = b"Exif\0\0"
_ORIENTATION_TAG = 0x0112
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')
_unpack_segment = struct.Struct(">BBH").unpack_from
_unpack_frame = struct.Struct(">BHHB").unpack_from


class JpegHeader(NamedTuple):
    """The header of an 8-bit, Huffman-coded JPEG in grey or three colour components."""

    width: int  # as stored, before `orientation` is applied
    height: int
    orientation: int  # the EXIF value, from 1 to 8
    exif: bytes  # from its TIFF header on; empty if there is none
    # Sequential YCbCr that ends with its end marker. A GPU's decoder does not report a truncated file.
    is_gpu_decodable: bool
    xmp: bytes = b""  # the other APP1 segments

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.orientation >= 5 else (self.width, self.height)


def parse_header(data: bytes) -> JpegHeader | None:
    """Returns None for any other kind of file, and for a damaged header. Pillow handles those."""
    if not data.startswith(_START_OF_IMAGE):
        return None
    offset = len(_START_OF_IMAGE)
    exif = xmp = b""
    bits = width = height = components = 0
    is_sequential = False
    is_ycbcr = True
    try:
        while True:
            prefix, marker, length = _unpack_segment(data, offset)
            if prefix != 0xFF or marker == 0xFF or length < 2:
                return None
            if marker == _START_OF_SCAN:
                break
            start = offset + 4
            offset += 2 + length
            if marker == _APP1 and data.startswith(_EXIF_PREFIX, start):
                exif += data[start + len(_EXIF_PREFIX) : offset]
            elif marker == _APP1:
                xmp += data[start:offset]
            elif marker == _APP14:
                is_ycbcr &= data[start + 11 : start + 12] == _ADOBE_YCBCR
            elif marker in _SEQUENTIAL_FRAMES or marker == _PROGRESSIVE_FRAME:
                bits, height, width, components = _unpack_frame(data, start)
                is_sequential = marker != _PROGRESSIVE_FRAME
                is_ycbcr &= components == 3 and data[start + 6] != ord("R")
    except (struct.error, IndexError):
        return None
    if bits != 8 or components not in (1, 3) or not (width and height):
        return None
    is_gpu_decodable = is_sequential and is_ycbcr and data.endswith(_END_OF_IMAGE)
    return JpegHeader(width, height, _read_orientation(exif, xmp), exif, is_gpu_decodable, xmp)


def _read_orientation(exif: bytes, xmp: bytes) -> int:
    orientation = read_tags(exif, [_ORIENTATION_TAG]).get(_ORIENTATION_TAG) if exif else None
    if orientation is None and xmp and (match := _XMP_ORIENTATION.search(xmp)):
        orientation = int(match[1])
    return int(orientation) if orientation and orientation in range(1, 9) else 1
