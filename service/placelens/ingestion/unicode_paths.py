"""Spells paths in the other Unicode normalisation forms. macOS writes NFD, and most editors NFC."""

import unicodedata
from collections.abc import Iterator
from itertools import product
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from placelens.formats.signatures import has_prefix
from placelens.utils.arrays import Column, to_mask
from placelens.utils.uris import WEB_SCHEMES

_Form = Literal["NFC", "NFD"] | None  # None leaves the text as it is
_FORMS: tuple[_Form, ...] = (None, "NFC", "NFD")


def iterate_unicode_variants(paths: Column) -> Iterator[pa.Array]:
    """Yields columns of other spellings of `paths`, with null where a path has none.

    The directory and the file name are normalised separately. Nothing is yielded for ASCII paths.
    """
    if pc.all(is_ascii := pc.string_is_ascii(paths), min_count=0).as_py():
        return
    has_variants = to_mask(pc.invert(is_ascii)) & ~has_prefix(paths, WEB_SCHEMES)
    variants = [_list_variants(path) for path in paths.filter(has_variants).to_pylist()]
    for index in range(max(map(len, variants), default=0)):
        spellings = pa.array([row[index] if index < len(row) else None for row in variants], pa.string())
        yield pc.replace_with_mask(pa.nulls(len(paths), pa.string()), has_variants, spellings)


def _list_variants(path: str) -> list[str]:
    directory, separator, name = path.rpartition("/")
    directories, names = ({_normalize(part, form) for form in _FORMS} for part in (directory, name))
    return sorted({separator.join(parts) for parts in product(directories, names)} - {path})


def _normalize(text: str, form: _Form) -> str:
    return unicodedata.normalize(form, text) if form else text
