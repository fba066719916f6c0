"""Class names that differ only in case, word separators or Unicode form denote one class."""

import re
import unicodedata
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from placelens.utils.arrays import Column

_INVISIBLE_CHARACTERS = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
# Elsewhere these characters can carry meaning, as in "A-", "-1" and "t-1".
_WORD_SEPARATORS = re.compile(r"(?<=[^\W_])_+(?=[^\W_])|(?<=[^\W\d_])-(?=[^\W\d_])")
_SPACE_NOT_BETWEEN_DIGITS = re.compile(r"(?<!\d) | (?!\d)")


def normalize_class_name(name: str) -> str:
    """Return the key that all spellings of the class `name` share. It is for comparison, not for display."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", name).casefold())
    words = _WORD_SEPARATORS.sub(" ", _INVISIBLE_CHARACTERS.sub("", folded)).split()
    return _SPACE_NOT_BETWEEN_DIGITS.sub("", " ".join(words))


def unify_class_names(labels: Column, classes: Sequence[object] = ()) -> Column:
    """Return `labels` with one spelling for each class. Labels that are not text are returned unchanged.

    The spelling is the one in `classes` if there is one, and otherwise the most frequent in `labels`, without
    surrounding spaces. A label that is itself in `classes` never changes. Blank labels become null.
    """
    if pa.types.is_dictionary(labels.type):
        labels = labels.cast(labels.type.value_type)
    if not (pa.types.is_string(labels.type) or pa.types.is_large_string(labels.type)):
        return labels
    counts = pa.Table.from_struct_array(pc.value_counts(labels.drop_null()))
    distinct = counts.sort_by([("counts", "descending"), ("values", "descending")])["values"].combine_chunks()
    class_names = {name for name in classes if isinstance(name, str)}
    spellings: dict[str, str | None] = {normalize_class_name(name): name for name in sorted(class_names)}
    spellings[""] = None
    unified = [
        name if name in class_names else spellings.setdefault(normalize_class_name(name), name.strip())
        for name in distinct.to_pylist()
    ]
    return pa.array(unified, labels.type).take(pc.index_in(labels, distinct))
