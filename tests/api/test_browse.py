"""Paging and value counts, against plain Python."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import placelens
from placelens.api.browse import count_values, select_page_indices


@given(row_count=st.integers(0, 3000), page_size=st.integers(1, 80))
@example(row_count=96, page_size=60)
@example(row_count=600, page_size=60)
def test_pages_have_each_row_once(row_count, page_size):
    page_count = -(-row_count // page_size)
    pages = [select_page_indices(row_count, page_size, page).tolist() for page in range(page_count + 1)]
    assert sorted(index for page in pages for index in page) == list(range(row_count))
    assert all(len(page) == page_size for page in pages[: max(page_count - 1, 0)])
    assert pages[-1] == []
    first_size = min(page_size, row_count)
    assert pages[0] == [index * row_count // first_size for index in range(first_size)]


def test_count_values_matches_a_counter(store):
    rng = np.random.default_rng(0)
    names = [f"Class {number}" if number < 30 else None for number in rng.zipf(1.5, 500)]
    rows = {"id": [str(index) for index in range(500)], "name": names, "tags": [["a"]] * 500}
    placelens.add(store, pa.table(rows), table="things")
    for text in ("", "sS 1", "%"):
        counter = Counter(name for name in names if name and text.lower() in name.lower())
        expected = sorted(counter.items(), key=lambda entry: (-entry[1], entry[0]))[:12]
        counts = count_values(store, "name", table="things", contains=text, k=12)
        assert [(row["value"], row["count"]) for row in counts.to_pylist()] == expected
    with pytest.raises(placelens.PlacelensError, match="Cannot list the values of column 'tags'"):
        count_values(store, "tags", table="things")
