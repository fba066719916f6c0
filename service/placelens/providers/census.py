"""Tract boundaries (TIGER/Line) and five-year estimates (ACS) from the US Census Bureau."""

import csv
import io
import re
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import RootModel

from placelens.formats.column_types import as_numbers
from placelens.formats.tables import read_table
from placelens.ingestion.sources import Ingestion
from placelens.providers.http_client import (
    FatalProviderError,
    HttpClient,
    HttpResponse,
    RateLimit,
    RequestFailedError,
    Result,
    TransientError,
    build_url,
    get_endpoint,
)
from placelens.store import Store
from placelens.store.database import align_rows
from placelens.utils.errors import PlacelensError, format_list, require_extra

# The variables that the gentrification rule and a crosswalk need. `degrees` counts people aged 25 or older
# with a bachelor's degree or higher.
DEFAULT_VARIABLES = (
    *("income=B19013_001E", "rent=B25064_001E", "value=B25077_001E", "households=B11001_001E"),
    "adults=B15002_001E",
    "degrees=" + "+".join(f"B15002_{line:03}E" for line in (15, 16, 17, 18, 32, 33, 34, 35)),
)
_MAX_VARIABLES_PER_REQUEST = 50
_MAX_SENTINEL = -111_111_111
_CONTROLLED_MARGIN = "-555555555"  # the estimate is controlled, so it has no sampling error
_TABLE_PATTERN = r"[BC]\d{5}[A-Z]{0,2}"
_VARIABLE_PATTERN = _TABLE_PATTERN + r"_\d{3}[EM]"
_TRACT_ID_COLUMNS = ("GEOID", "GEOID10", "CTIDFP00")
_COUNTY_SUFFIX_PATTERN = r" (county|parish|borough|census area|city and borough|city|municipality|municipio)$"


class _Rows(RootModel[list[list[str | int | float | None]]]):
    """The header, then the rows."""


class CensusClient:
    """Fetches the census data of one state, or of some of its counties."""

    def __init__(self, state: str, counties: Sequence[str]) -> None:
        self._http_client = HttpClient("The Census Bureau")
        self._rate_limit = RateLimit(5)
        self._files_url = get_endpoint("TIGER", "https://www2.census.gov")
        self.state = _resolve_state_code(state)
        self.counties = self._resolve_county_codes(counties)

    def fetch_tracts(self, year: int) -> pa.Table:
        """Returns the tracts of `year`: 2000's up to 2009, 2010's up to 2019, and then 2020's."""
        if year < 2000:
            raise PlacelensError(f"--year must be 2000 or later, not {year}.")
        if year > 2010:
            path = f"TIGER{year}/TRACT/tl_{year}_{self.state}_tract.zip"
        else:
            census_year = year // 10 * 10
            path = f"TIGER2010/TRACT/{census_year}/tl_2010_{self.state}_tract{census_year % 100:02}.zip"
        with tempfile.TemporaryDirectory(prefix="placelens-") as temporary_directory:
            file = Path(temporary_directory, "tracts.zip")
            file.write_bytes(
                self._fetch_resource(f"{self._files_url}/geo/tiger/{path}", _read_zip, f"tracts of {year}")
            )
            rows = read_table(str(file), text_columns=_TRACT_ID_COLUMNS)
        id_column = next((name for name in _TRACT_ID_COLUMNS if name in rows.column_names), None)
        if not id_column:
            raise PlacelensError(f"The Census Bureau's {path} has no tract ids.")
        land_area_columns = {name[:5]: rows[name] for name in rows.column_names if name.startswith("ALAND")}
        return self._filter_by_county(
            pa.table({"GEOID": rows[id_column], **land_area_columns, "geometry": rows["geometry"]})
        )

    def fetch_estimates(self, year: int, variables: Sequence[str]) -> pa.Table:
        """Returns the five-year estimates that end in `year`, with one row for each tract.

        Each of `variables` is a table (B19013), a variable (B19013_001E), or NAME=VARIABLE+VARIABLE.
        """
        if year < 2009:
            raise PlacelensError(
                f"--year is the last year of the five-year period and must be 2009 or later, not {year}."
            )
        tables, sums = _parse_variables(variables or DEFAULT_VARIABLES)
        api_key = self._http_client.read_secret(
            "CENSUS_API_KEY", "Get one at https://api.census.gov/data/key_signup.html"
        )
        required_variables = list(dict.fromkeys(name for parts in sums.values() for name in parts))
        variable_batches = [
            ",".join(required_variables[start : start + _MAX_VARIABLES_PER_REQUEST])
            for start in range(0, len(required_variables), _MAX_VARIABLES_PER_REQUEST)
        ]
        base_url = f"{get_endpoint('CENSUS', 'https://api.census.gov')}/data/{year}/acs/acs5"
        geography = {"for": "tract:*", "in": f"state:{self.state} county:{','.join(self.counties) or '*'}"}
        responses = [
            self._fetch_resource(
                build_url(base_url, get=names, **geography, key=api_key),
                _read_rows,
                f"ACS estimates of {year}",
            )
            for names in (*variable_batches, *(f"group({table})" for table in tables))
        ]
        ids = self._filter_by_county(responses[0])["GEOID"]
        numbers = {
            name: _parse_numbers(name, column)
            for response in (align_rows(unaligned, ids, on="GEOID") for unaligned in responses)
            for name, column in zip(response.column_names, response.columns, strict=True)
            if re.fullmatch(_VARIABLE_PATTERN, name)
        }
        if missing := set(required_variables) - set(numbers):
            raise PlacelensError(
                f"The Census Bureau's response lacks {format_list(sorted(missing))}. Try again later."
            )
        table_columns = {name: numbers[name] for name in sorted(numbers) if name.partition("_")[0] in tables}
        sum_columns = {name: _sum_variables(parts, numbers) for name, parts in sums.items()}
        return pa.table({"GEOID": ids, **sum_columns, **table_columns})

    def _filter_by_county(self, rows: pa.Table) -> pa.Table:
        """Returns the rows in `counties`. Raises if a county, or the state, has none."""
        county = pc.utf8_slice_codeunits(rows["GEOID"], 2, 5)
        missing = set(self.counties) - set(county.to_pylist())
        if missing or not len(rows):
            county_clause = f"county {format_list(sorted(missing))} of " if missing else ""
            raise PlacelensError(
                f"The Census Bureau has no tracts in {county_clause}state {self.state} that year."
            )
        return rows.filter(pc.is_in(county, pa.array(self.counties))) if self.counties else rows

    def _resolve_county_codes(self, counties: Sequence[str]) -> list[str]:
        """Returns the sorted three-digit FIPS codes of `counties`, which are names or codes."""
        codes_by_name: dict[str, str] = {}
        if not all(county.isdigit() for county in counties):
            url = f"{self._files_url}/geo/docs/reference/codes2020/national_county2020.txt"
            rows = self._fetch_resource(url, _read_counties, "the list of counties")
            codes_by_name = {
                row["COUNTYNAME"]: row["COUNTYFP"] for row in rows if row["STATEFP"] == self.state
            }
        return sorted({self._resolve_county_code(county, codes_by_name) for county in counties})

    def _resolve_county_code(self, county: str, codes_by_name: dict[str, str]) -> str:
        if not county.isdigit():
            names = [name for name in codes_by_name if name.casefold() == county.casefold()] or [
                name
                for name in codes_by_name
                if re.sub(_COUNTY_SUFFIX_PATTERN, "", name.casefold()) == county.casefold()
            ]
            if len(names) != 1:
                raise PlacelensError(
                    f"{county!r} does not identify exactly one county. "
                    f"Choose from: {format_list(names or codes_by_name, 300)}."
                )
            return codes_by_name[names[0]]
        if len(county) > 3 and county.zfill(5)[:-3] != self.state:
            raise PlacelensError(f"County {county} is not in state {self.state}.")
        return county[-3:].zfill(3)

    def _fetch_resource(
        self, url: str, parse_response: Callable[[HttpResponse], Result], description: str
    ) -> Result:
        try:
            return self._http_client.run_session(
                lambda: self._http_client.fetch_url(url, parse_response, self._rate_limit)
            )
        except RequestFailedError as error:
            hint = (
                "Try again later." if isinstance(error, TransientError) else "Check --year and --variables."
            )
            raise PlacelensError(f"The Census Bureau did not give {description}: {error}. {hint}") from None


def _resolve_state_code(state: str) -> str:
    """Returns the two-digit FIPS code for a state's name, abbreviation or code."""
    with require_extra("collect"):
        from us import states

    for candidate in (*states.STATES_AND_TERRITORIES, states.DC):
        if state.strip().zfill(2).casefold() in (
            candidate.fips,
            candidate.abbr.casefold(),
            candidate.name.casefold(),
        ):
            return str(candidate.fips)
    raise PlacelensError(f"There is no state {state!r}. Write it as Washington, WA or 53.")


def _parse_variables(variables: Sequence[str]) -> tuple[list[str], dict[str, list[str]]]:
    """Returns the requested tables, and the variables to sum for each output column."""
    tables = []
    sums = {}
    for text in variables:
        name, _, formula = text.replace(" ", "").rpartition("=")
        parts = formula.upper().split("+")
        if not name and re.fullmatch(_TABLE_PATTERN, formula.upper()):
            tables += parts
        elif all(re.fullmatch(_VARIABLE_PATTERN, part) for part in parts) and (
            re.fullmatch(r"(?i)(?!(geoid|id|year)$)[a-z]\w*", name) or (not name and len(parts) == 1)
        ):
            if len({part[-1] for part in parts}) > 1:
                raise PlacelensError(
                    f"{text!r} adds margins of error (M) to estimates (E). Sum each separately."
                )
            sums[name or parts[0]] = parts
        else:
            raise PlacelensError(
                f"{text!r} is not an ACS table or variable. Write B19013, B19013_001E or income=B19013_001E."
            )
    return tables, sums


def _parse_numbers(name: str, texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns a variable's values, with null for the negative sentinels that denote missing ones."""
    if name.endswith("M"):
        texts = pc.replace_substring_regex(texts, rf"^{_CONTROLLED_MARGIN}(\.0*)?$", "0")
    values = as_numbers(name, texts)
    return pc.if_else(pc.greater(values, _MAX_SENTINEL), values, None)


def _sum_variables(names: Sequence[str], numbers: Mapping[str, pa.ChunkedArray]) -> pa.ChunkedArray:
    """Returns the sum of estimates, or for margins of error the root of their summed squares."""
    if len(names) > 1 and names[0].endswith("M"):
        return pc.sqrt(reduce(pc.add, (pc.power(numbers[name], 2) for name in names)))
    return reduce(pc.add, (numbers[name] for name in names))


def _read_zip(response: HttpResponse) -> bytes:
    if not zipfile.is_zipfile(io.BytesIO(response.get_checked_body())):
        raise TransientError("a reply that is no zip file")
    return response.body


def _read_counties(response: HttpResponse) -> list[dict[str, str]]:
    rows = csv.DictReader(response.get_checked_body().decode(errors="replace").splitlines(), delimiter="|")
    if not {"STATEFP", "COUNTYFP", "COUNTYNAME"} <= set(rows.fieldnames or ()):
        raise TransientError("a malformed reply")
    return list(rows)


def _read_rows(response: HttpResponse) -> pa.Table:
    """Parses an ACS response into string columns, and adds `GEOID`."""
    if "X-DataWebAPI-KeyError" in response.headers or b"<title>Invalid Key" in response.body[:2000]:
        raise FatalProviderError(
            "it refused CENSUS_API_KEY. A new key works once the link in its email is opened"
        )
    if response.status == 400:
        raise RequestFailedError(response.body.decode(errors="replace"))
    if response.status == 204:
        return pa.table({"GEOID": pa.array([], pa.string())})
    try:
        header, *rows = response.parse_body(_Rows).root
        cells = {
            name: [None if cell is None else str(cell) for cell in column]
            for name, *column in zip(header, *rows, strict=True)
        }
        parts = zip(cells["state"], cells["county"], cells["tract"], strict=True)
    except (ValueError, KeyError):
        raise TransientError("a malformed reply") from None
    cells["GEOID"] = [f"{state}{county}{tract}" for state, county, tract in parts]
    return pa.table({str(name): pa.array(column, pa.string()) for name, column in cells.items()})


def add_census_rows(store: Store, table: str, rows: pa.Table, year: int) -> Ingestion:
    """Adds `rows` to `table`, which may mix states but not years: an id's boundary can change."""
    if table in store.list_table_names() and (stored := store.table(table)).count_rows():
        years = stored.read(["year"])[0] if "year" in stored.schema.names else pa.array([None])
        if pc.unique(years).to_pylist() != [year]:
            raise PlacelensError(
                f"Table {table!r} has rows that are not from {year}. Choose another --table."
            )
    ingestion = Ingestion(store, table)
    rows = rows.add_column(0, "id", rows["GEOID"]).append_column("year", pa.repeat(year, len(rows)))
    ingestion.add_table(rows, "the Census Bureau's reply")
    return ingestion
