from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placelens.utils.arrays import (
    FLOAT16_INFINITY_BITS,
    compute_max_magnitude_bits,
    find_indices,
    get_unique_values,
    has_duplicates,
)
from placelens.utils.key_hashes import hash_keys

KEYS = st.sampled_from([None, "", "a", "b", "007", "7"])
# Any bit pattern, or a zero, a largest finite value or an infinity of either sign.
FLOAT16_BITS = st.integers(0, 0xFFFF) | st.sampled_from([0, 0x8000, 0x7BFF, 0xFBFF, 0x7C00, 0xFC00])


def find_expected_indices(keys, among):
    first_indices = {key: index for index, key in reversed(list(enumerate(among))) if key is not None}
    return [first_indices.get(key, -1) for key in keys]


@given(
    st.lists(KEYS, max_size=6),
    st.lists(KEYS, max_size=12),
    st.sampled_from([1, 20]),
    st.sampled_from([1, 1_000]),
    st.sampled_from([0, 63]),
)
def test_find_indices_returns_first_occurrences_even_if_hashes_collide(
    keys, among, repeats, min_sorted_rows, discarded_bits
):
    chunks = pa.chunked_array([among] * repeats, pa.string())
    with (
        patch.multiple("placelens.utils.arrays", _MIN_SORTED_ROWS=min_sorted_rows, _COMPARED_ROWS=2),
        patch("placelens.utils.key_hashes.hash_keys", lambda keys: hash_keys(keys) << discarded_bits),
    ):
        actual = find_indices(pa.array(keys, pa.string()), chunks)
    assert actual.tolist() == find_expected_indices(keys, among)


@pytest.mark.parametrize("key_type", [pa.string(), pa.large_string(), pa.int64(), pa.uint64(), pa.float64()])
def test_find_indices_matches_a_dictionary_on_long_sliced_columns(key_type):
    rng = np.random.default_rng(0)
    keys, among = (
        pa.chunked_array(
            pa.array(rng.integers(0, 300_000, 10_000), mask=rng.random(10_000) < 0.01).cast(key_type)[7:]
            for _ in range(chunk_count)
        )
        for chunk_count in (30, 20)
    )
    assert find_indices(keys, among).tolist() == find_expected_indices(keys.to_pylist(), among.to_pylist())


def test_find_indices_accepts_an_empty_column_of_another_type():
    assert find_indices(pa.array(["a", None]), pa.array([], pa.float64())).tolist() == [-1, -1]


@given(st.lists(KEYS, max_size=4), st.sampled_from([1, 1_000]), st.sampled_from([0, 63]))
def test_has_duplicates_matches_a_set_even_if_hashes_collide(keys, min_sorted_rows, discarded_bits):
    with patch.multiple(
        "placelens.utils.arrays",
        _MIN_SORTED_ROWS=min_sorted_rows,
        hash_keys=lambda keys: hash_keys(keys) << discarded_bits,
    ):
        assert has_duplicates(pa.array(keys, pa.string())) == (len(set(keys)) < len(keys))


@given(st.lists(st.integers(-5, 5)))
def test_get_unique_values_sorts(values):
    assert get_unique_values(np.array(values, np.int64)).tolist() == sorted(set(values))


@given(st.lists(st.tuples(*[FLOAT16_BITS] * 3), min_size=1))
def test_max_magnitude_bits_match_float_arithmetic(rows):
    vectors = np.array(rows, np.uint16).view(np.float16)
    bits = compute_max_magnitude_bits(vectors)
    is_finite = np.isfinite(vectors).all(1)
    assert ((bits < FLOAT16_INFINITY_BITS) == is_finite).all()
    assert (bits.view(np.float16) == np.abs(vectors).max(1))[is_finite].all()
