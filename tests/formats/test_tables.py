import csv
import gzip
import io
import json
import zipfile
from datetime import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placelens import PlacelensError
from placelens.formats.tables import ReadOptions, is_table, read_table

CANONICAL_CSV = """tract,issued,cost,share,name
08031000102,2016-03-22,20000.5,0.25,Five Points
08031000201,2016-04-25,1250000,0.5,"Cole, East"
53033000100,2017-11-03,-980.75,,Lake City
"""
EXPECTED = {
    "tract": ["08031000102", "08031000201", "53033000100"],
    "issued": [datetime(2016, 3, 22), datetime(2016, 4, 25), datetime(2017, 11, 3)],
    "cost": [20000.5, 1250000.0, -980.75],
    "share": [0.25, 0.5, None],
    "name": ["Five Points", "Cole, East", "Lake City"],
}
GERMAN_CSV = """tract;issued;cost;share;name
8031000102;22.03.2016;20.000,5;0,25;Five Points
8031000201;25.04.2016;1.250.000;0,5;Cole, East
53033000100;03.11.2017;-980,75;;Lake City
"""
AMERICAN_CSV = """  tract,  issued,  cost ,share,name
1400000US08031000102,3/22/2016,"$20,000.50",.25,Five Points
1400000US08031000201,4/25/2016 12:00:00 AM,"$1,250,000.00",0.5,"Cole, East"
1400000US53033000100,11/3/17,($980.75),n/a, Lake City
"""
CSV_VARIANTS = {
    "clean": CANONICAL_CSV,
    "german": GERMAN_CSV,
    "american": AMERICAN_CSV,
    "bom and crlf": "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
    "title": "Permits, 2016\n\n" + CANONICAL_CSV,
    "padded title": "Permits,,,,\nExported,2024-01-01,,,\n,,,,\n" + CANONICAL_CSV,
    "wide title": "Permits, by tract, date, cost, 2016\n\n" + CANONICAL_CSV,
    "two files joined": CANONICAL_CSV.replace("\n53033", "\ntract,issued,cost,share,name\n53033"),
    "comment": "# made by, a script\n" + CANONICAL_CSV,
    "empty rows": CANONICAL_CSV.replace("Points\n", "Points\n\n,,,,\n  \n") + ",,,,\n\n",
    "trailing delimiter": CANONICAL_CSV.replace("\n", ",\n"),
    "excel hint": "sep=;\n" + GERMAN_CSV,
    "tabs": GERMAN_CSV.replace(";", "\t").replace("20.000,5", "20 000,5"),
    "spaces": CANONICAL_CSV.replace(",", ", ").replace("Cole,  East", "Cole, East"),
    "ids as floats": CANONICAL_CSV.replace("08031000102", "8031000102.0").replace(
        "53033000100", "53033000100.0"
    ),
    "month names": CANONICAL_CSV.replace("2016-03-22", "22 Mar 2016").replace(
        "2016-04-25", '"April 25th, 2016"'
    ),
    "units": CANONICAL_CSV.replace("name\n", "name\n,,USD,%,\n"),
    "total and source": CANONICAL_CSV + "Total,,1269019.75,0.75,\nSource: the city\n",
}


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(text, name="table.csv", text_columns=(), notes=None, **options):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        table = read_table(str(path), ReadOptions(**options), text_columns=text_columns, notes=notes)
        return table.to_pydict()

    return write_and_read


def make_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    file = io.BytesIO()
    workbook.save(file)
    return file.getvalue()


def make_zip(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return file.getvalue()


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_equal_canonical_table(read_content, variant):
    assert read_content(CSV_VARIANTS[variant]) == EXPECTED


def test_every_format_gives_the_same_table(read_content):
    numeric = EXPECTED | {"tract": [int(tract) for tract in EXPECTED["tract"]]}
    rows = [list(numeric), *zip(*numeric.values(), strict=True)]
    objects = [json.dumps(row, default=str) for row in pa.table(numeric).to_pylist()]
    parquet = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(numeric), parquet)
    files = {
        "a.XLSX": make_workbook(about=[["Read me"]], data=[["Permits"], [], *rows]),
        "a.jsonl": "\n".join(objects) + "\n\n",
        "a.json": f"[{','.join(objects)}]",
        "api.json": json.dumps([[cell and str(cell) for cell in row] for row in rows]),
        "a.parquet": parquet.getvalue(),
        "a.csv.gz": gzip.compress(CANONICAL_CSV.encode()),
        "a.zip": make_zip(
            **{"x/Data.csv": CANONICAL_CSV, "x/Column-Metadata.csv": "a\n1", "__MACOSX/._Data.csv": ""}
        ),
    }
    for name, content in files.items():
        assert is_table(name)
        assert read_content(content, name) == EXPECTED, name


@pytest.mark.parametrize("last_row", ["2,b\n", "2\n"], ids=["regular", "irregular"])
def test_large_field_is_read_without_changing_csv_field_size_limit(read_content, last_row):
    limit = 1000
    caption = "a" * (limit + 1)
    previous_limit = csv.field_size_limit(limit)
    try:
        assert read_content(f"n,caption\n1,{caption}\n{last_row}")["caption"][0] == caption
        assert csv.field_size_limit() == limit
    finally:
        csv.field_size_limit(previous_limit)


def test_census_markers_are_parsed(read_content):
    text = (
        "GEO_ID,income,built,none\nGeography,Estimate!!Income,Estimate!!Year,Margin\n"
        '1400000US17031010100,"250,000+",1939-,(X)\n1400000US17031010201,"2,500-",2014+,(X)\n'
        "1400000US17031010202,-,N,(X)\n1400000US17031010300,-666666666,NULL,(X)\n"
    )
    table = read_content(text)
    assert table["GEO_ID"][0] == "17031010100"
    assert table["income"] == [250_001, 2_499, None, None]
    assert table["built"] == [1939, 2014, None, None]
    assert table["none"] == [None] * 4


def test_identifiers_and_text_columns_are_not_converted(read_content):
    text = (
        "key,zip,post,big,caption,country,rooms\n1.50,02134,12345678901234567890,9007199254740993,NULL,NA,3\n"
    )
    text += 'NA,98101,2,1,"two\nlines ""q""",KE,4+\n'
    assert read_content(text, text_columns=["KEY", "absent"]) == {
        "key": ["1.50", "NA"],
        "zip": ["02134", "98101"],
        "post": ["12345678901234567890", "2"],
        "big": [9007199254740993, 1],
        "caption": ["NULL", 'two\nlines "q"'],
        "country": ["NA", "KE"],
        "rooms": ["3", "4+"],
    }
    workbook = make_workbook(data=[["id", "n"], [7.0, 1], [123456789012, 2]])
    assert read_content(workbook, "a.xlsx", text_columns=["id"])["id"] == ["7", "123456789012"]


def test_county_subdivision_id_is_not_padded(read_content):
    assert read_content("GEOID,n\n5303392524,1\n5303393000,2\n")["GEOID"] == [5303392524, 5303393000]


def test_single_column_files_and_irregular_column_names(read_content):
    assert read_content("file\na b.jpg\nc;d.jpg\nNA\n") == {"file": ["a b.jpg", "c;d.jpg", "NA"]}
    assert read_content("a.jpg\nb.JPG\n") == {"file": ["a.jpg", "b.JPG"]}
    assert read_content("#,name\na,b\n") == {"#": ["a"], "name": ["b"]}
    assert read_content('{"location": {"lat": 1.5}}\n{"n": 1}', "a.jsonl") == {
        "location_lat": [1.5, None],
        "n": [None, 1],
    }
    assert read_content("file\n") == {"file": []}
    assert list(read_content(",a.b,A.B,_c\n0,1,2,3\n")) == ["column_1", "a_b", "A_B_2", "c"]


def test_late_non_numeric_value_keeps_column_as_text_with_note(read_content):
    notes = []
    table = read_content("a,n\n" + "x,1\n" * 3000 + "x,about 2\n", notes=notes)
    assert table["n"][-2:] == ["1", "about 2"]
    assert "'about 2'" in notes[0]


def test_utc_offsets_and_unicode_forms_are_normalized(read_content):
    table = read_content("at,dish\n2019-06-21T10:00:00+05:30,cafe\u0301\n2019-06-21 04:30:00,caf\u00e9\n")
    assert table == {"at": [datetime(2019, 6, 21, 4, 30)] * 2, "dish": ["caf\u00e9"] * 2}


@pytest.mark.parametrize(
    ("text", "option", "expected_by_value"),
    [
        ("a,b\nx,01/02/2024\n", "dates", {"dmy": datetime(2024, 2, 1), "mdy": datetime(2024, 1, 2)}),
        ("a;b\nx;1.234\n", "decimal", {".": 1.234, ",": 1234}),
        ('a,b\nx,"1,234"\n', "decimal", {".": 1234, ",": 1.234}),
        ("a,b\nx,café\n".encode("cp1252"), "encoding", {"cp1252": "café"}),
        ("a\tb\nx\tcafé\n".encode("utf-16"), "encoding", {"utf-16": "café"}),
    ],
)
def test_ambiguous_file_error_names_the_resolving_option(read_content, text, option, expected_by_value):
    with pytest.raises(PlacelensError, match=f"--{option}"):
        read_content(text)
    for value, expected in expected_by_value.items():
        assert read_content(text, **{option: value})["b"] == [expected]


def test_sheet_option_selects_worksheet_or_zip_member(read_content):
    for name, content in {
        "a.xlsx": make_workbook(one=[["n"], [1]], two=[["n"], [2]]),
        "a.zip": make_zip(**{"one.csv": "n\n1", "two.csv": "n\n2"}),
    }.items():
        with pytest.raises(PlacelensError, match="--sheet from: one"):
            read_content(content, name)
        assert read_content(content, name, sheet="two") == {"n": [2]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", 'a,b\n1,"open\n2,x\n3,y\n', "line 2 has a stray quote"),
        ("a.csv", "a,b\n1,x\n2,y\n3,one,two\n", "line 4 has 3 values"),
        ("a.csv", "a,d\nx,13/01/2020\ny,01/13/2020\n", "mixes day first"),
        ("a.csv", "a,d\nx,2020-02-30\n", "no such date"),
        ("a.csv", "tract,n\n5.3033E+10,1\n", "rounded the tract ids"),
        ("a.csv", "\n\n", "empty"),
        ("a.csv", "47.6,-122.3\n47.7,-122.4\n", "no header"),
        ("a.csv", "a.jpg,cat\nb.jpg,dog\n", "no header"),
        ("a.csv", "height\n1,5\n2,5\n", "line 2 has 2 values"),
        ("a.jsonl", '{"a": 1}\n{"a": \n', "line 2"),
        *(
            (f"a.{extension}", "not this kind", "Cannot read")
            for extension in ("xlsx", "parquet", "zip", "gpkg", "csv.gz")
        ),
    ],
)
def test_malformed_file_raises_with_cause(read_content, name, text, message):
    with pytest.raises(PlacelensError, match=message):
        read_content(text, name)


CAPTIONS = st.text(',;\t|"\n #-=aé1', min_size=1, max_size=12).filter(lambda text: text == text.strip())


@given(
    st.lists(st.tuples(st.integers(-(10**8), 10**12), CAPTIONS), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_writer_output_round_trips(tmp_path_factory, rows, delimiter, quoting):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("n", "caption"), *rows])
    assert [tuple(row.values()) for row in read_table(str(path)).to_pylist()] == rows


@given(
    st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2099, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(
        ["%m/%d/%Y %I:%M:%S %p", "%d-%b-%Y %H:%M:%S", "%Y:%m:%d %H:%M:%S", "%a, %d %B %Y %X GMT"]
    ),
)
def test_dates_agree_with_strftime(tmp_path_factory, timestamps, date_format):
    path = tmp_path_factory.mktemp("dates") / "a.tsv"
    path.write_text("n\tat\n" + "".join(f"1\t{timestamp:{date_format}}\n" for timestamp in timestamps))
    actual = read_table(str(path), ReadOptions(dates="mdy"))["at"].to_pylist()
    assert actual == [timestamp.replace(microsecond=0) for timestamp in timestamps]
