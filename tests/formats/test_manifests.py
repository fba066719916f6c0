import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placelens import PlacelensError
from placelens.formats.batches import RestartRequiredError
from placelens.formats.coordinates import add_geotag_columns
from placelens.formats.manifests import ManifestReader
from placelens.formats.tables import ReadOptions, open_table_file, read_table
from tests.batches import set_batch_rows

NUMBERS = ["1", "25", "007", "1.5", "1.50", "1,5", "1,234", "1.234", "1.234,5", "$5", "1e3", "-666666666"]
DATES = ["01/01/2020", "01/02/2020", "13/02/2020", "02/13/2020", "2020-03-04", "22 Mar 2016", "1.2.10"]
VALUES_BY_COLUMN = {
    "amount": [*NUMBERS, "", "NA", "word", "true", "9" * 19, " 4"],
    "price": [*NUMBERS, ""],
    "day": [*DATES, "", "NULL"],
    "taken_at": ["2019", "20160322", "42000", "1500000000", "1500000000000", "0", "", *DATES[:4]],
    "heading": ["-1", "-5", "-0.5", "90", "370", "NE", "", "NA"],
    "label": ["caf\u00e9", "cafe\u0301", " tea ", "", "'=1", 'a "b"', "two\nlines", "Total"],
}


def read_streamed(path):
    """Returns the rows of the last pass, and whether that pass was streamed."""
    with open_table_file(str(path), ReadOptions()) as file:
        reader = ManifestReader(file, ["id"], lambda rows: "file")
        while True:
            notes = []
            try:
                rows = pa.concat_tables(batch.rows for batch in reader.iterate_batches(notes))
                return rows, notes, reader.is_streamable
            except RestartRequiredError as error:
                reader.prepare_restart(error)


def read_all_rows(path):
    return add_geotag_columns(read_table(str(path), text_columns=["id"]), ReadOptions())


def assert_streamed_equals_whole(path):
    try:
        expected = read_all_rows(path)
    except PlacelensError:
        with pytest.raises(PlacelensError):
            read_streamed(path)
    else:
        actual = read_streamed(path)[0]
        assert actual.schema == expected.schema
        assert actual.to_pydict() == expected.to_pydict()


def write_csv(path, columns):
    rows = zip(*([name, *values] for name, values in columns.items()), strict=True)
    quoted = ([f'"{cell.replace(chr(34), chr(34) * 2)}"' if cell else "" for cell in row] for row in rows)
    path.write_text("".join(",".join(row) + "\n" for row in quoted))
    return path


@st.composite
def generate_columns(draw):
    """Each column has a common value and a few others, so that evidence can be in any block."""
    row_count = draw(st.integers(8, 20))
    columns = {"file": [f"{index}.jpg" for index in range(row_count)]}
    for name in draw(st.lists(st.sampled_from(list(VALUES_BY_COLUMN)), min_size=1, max_size=2, unique=True)):
        values = st.sampled_from(VALUES_BY_COLUMN[name])
        common = draw(values)
        others = draw(st.dictionaries(st.integers(0, row_count - 1), values, min_size=1, max_size=3))
        columns[name] = [others.get(index, common) for index in range(row_count)]
    return columns


@settings(max_examples=60)
@given(columns=generate_columns(), suffix=st.sampled_from([".csv", ".csv", ".parquet"]))
def test_streamed_rows_equal_whole_file_rows(tmp_path_factory, columns, suffix):
    path = tmp_path_factory.mktemp("manifest") / f"photos{suffix}"
    if suffix == ".csv":
        write_csv(path, columns)
    else:
        pq.write_table(pa.table(columns), path)
    with pytest.MonkeyPatch.context() as patch:
        set_batch_rows(patch, 3)
        assert_streamed_equals_whole(path)


@pytest.mark.parametrize(
    ("common", "late"),
    [("", "1.5"), ("5", "007"), ("5", "word"), ("01/02/2020", "13/02/2020"), ('"1,234"', '"1,234.5"')],
)
def test_late_value_changes_inferred_type_while_streaming(tmp_path, monkeypatch, common, late):
    set_batch_rows(monkeypatch, 3)
    path = tmp_path / "photos.csv"
    path.write_text("file,value\n" + f"a.jpg,{common}\n" * 12 + f"b.jpg,{late}\n")
    rows, _, is_streamed = read_streamed(path)
    assert is_streamed
    assert rows.equals(read_all_rows(path))


@pytest.mark.parametrize(
    ("header", "footer", "expects_streaming"),
    [
        ("\ufefffile,size\n", "", True),
        ("sep=,\nMy photos\n\nfile,size\n", "\n\n", True),
        ("file,size\n,cm\n", "file,size\nz.jpg,1\nTotal,9\n", True),
        ("file,size\n", "Source: a survey\n", False),
        ("file,size\n", 'z.jpg,5" disk\n', False),
    ],
)
def test_streaming_handles_headers_and_footers(tmp_path, monkeypatch, header, footer, expects_streaming):
    set_batch_rows(monkeypatch, 3)
    path = tmp_path / "photos.csv.gz"
    body = "".join(f"{index}.jpg,{index}\r\n" for index in range(20))
    path.write_bytes(gzip.compress((header + body + footer).encode()))
    rows, notes, is_streamed = read_streamed(path)
    assert rows.equals(read_all_rows(path))
    assert is_streamed == expects_streaming
    expected_notes = []
    read_table(str(path), notes=expected_notes)
    assert notes == expected_notes


def test_coordinate_error_reports_file_row_number(tmp_path, monkeypatch):
    set_batch_rows(monkeypatch, 3)
    path = tmp_path / "photos.csv"
    path.write_text("file,lat,lon\n" + "a.jpg,1,2\n" * 10 + "b.jpg,500,2\n" + "a.jpg,1,2\n" * 5)
    with pytest.raises(PlacelensError, match="row 11 has lat 500"):
        read_streamed(path)
