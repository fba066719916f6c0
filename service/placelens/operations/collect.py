"""The `collect` operation: downloads photos or census data into a table."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from placelens.formats.word_lists import read_words
from placelens.geospatial.pair_tables import parse_period
from placelens.ingestion.downloaded_files import lock_collected_files
from placelens.ingestion.table_inputs import TableSource
from placelens.operations.declaration import Inputs, Options, declare_inputs, guard_writes
from placelens.providers.base import PhotoCriteria, PhotoProvider
from placelens.providers.census import CensusClient, add_census_rows
from placelens.providers.download_job import DownloadJob
from placelens.providers.download_state import DownloadState
from placelens.providers.flickr import FlickrProvider
from placelens.providers.instagram import InstagramProvider
from placelens.providers.mapillary import MapillaryProvider
from placelens.providers.search_points import load_query_points
from placelens.providers.streetview import StreetViewProvider
from placelens.store import Store
from placelens.store.names import check_table_name
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.iteration import as_list
from placelens.utils.progress import ProgressCallback, discard_progress

_PHOTO_PROVIDERS: dict[str, type[PhotoProvider]] = {
    provider_type.name: provider_type
    for provider_type in (MapillaryProvider, StreetViewProvider, FlickrProvider, InstagramProvider)
}
_CENSUS_OPTIONS = {"tracts": ("state", "county", "year"), "acs": ("state", "county", "year", "variables")}


@dataclass(frozen=True)
class CollectResult:
    """The outcome of `collect`.

    Attributes
    ----------
    service : str
        The service that was queried.
    table : str
        The table that received the rows.
    added : int
        Rows added.
    skipped : int
        Results that were already stored, or were forgotten.
    failed : int
        Downloads and searches that failed. The table `failures` has each reason.
    searches : int
        Searches completed by this call.
    empty : int
        Completed searches with no result.
    cost : float
        Cost in US dollars, at list price.
    seconds : float
        Elapsed time.
    notes : list of str
        Messages about skipped results and failures.
    """

    service: str
    table: str
    added: int
    skipped: int
    failed: int = 0
    searches: int = 0
    empty: int = 0
    cost: float = 0
    seconds: float = 0
    notes: list[str] = field(default_factory=list)


def _list_inputs(options: Options) -> Inputs:
    searches_by_point = options.get("service") not in _CENSUS_OPTIONS and (
        "where" in options or not options.get("keywords")
    )
    return Inputs(
        tracking="tables",
        implicit_columns=("lat", "lon", "heading"),
        table_options=("points",),
        tables=["points"] if searches_by_point and "points" not in options else [],
    )


@declare_inputs(_list_inputs)
@guard_writes
def collect(
    store: Store,
    service: str = "mapillary",
    *,
    table: str | None = None,
    points: TableSource | None = None,
    where: str | None = None,
    keywords: TableSource | Sequence[str] = (),
    radius: float | None = None,
    headings: Sequence[float] = (),
    fov: int | None = None,
    size: int | None = None,
    since: str | int | None = None,
    until: str | int | None = None,
    before: str | int | None = None,
    after: str | int | None = None,
    limit: int | None = None,
    licences: str | Sequence[str | int] = (),
    budget: float | None = None,
    state: str | int | None = None,
    county: str | int | Sequence[str | int] = (),
    year: int | None = None,
    variables: str | Sequence[str] = (),
    refresh: bool = False,
    rate: float | None = None,
    connections: int = 128,
    confirm: Callable[[int, float], bool] | None = None,
    progress: ProgressCallback = discard_progress,
) -> CollectResult:
    """Download photos or census data into a table.

    Calling it again with the same arguments resumes an interrupted download. Credentials are read from
    environment variables. An option that `service` does not accept is an error.

    Parameters
    ----------
    store : Store
        The store to write to.
    service : {"mapillary", "streetview", "flickr", "instagram", "tracts", "acs"}, default "mapillary"
        A photo service, or the US Census Bureau's tract boundaries or five-year estimates.
    table : str, optional
        The table to fill. The default is "photos", "tracts" or "acsYEAR", depending on `service`.
    points : str or path, optional
        A table or file of points, grid cells or, for Street View, panorama ids. The default is the table
        "points", or no location constraint if there are `keywords` and no `where`.
    where : str, optional
        A SQL predicate that filters `points`.
    keywords : str, path or sequence of str, optional
        Flickr search terms or Instagram hashtags, or a .txt file with one on each line.
    radius : float, optional
        Search radius in metres, above 0 and at most 1000. The default is 25 for Mapillary, 50 for
        Street View and 100 for Flickr.
    headings : sequence of float, optional
        View directions from -360 to 360 degrees, clockwise from each point's heading or else from north.
    fov : int, optional
        Field of view of a panorama's views, from 10 to 120 degrees. The default is 90.
    size : int, optional
        Selects the smallest file at least this many pixels wide. The default is 1024. Street View's
        maximum is 640.
    since, until : str or int, optional
        The first and last capture dates, inclusive. Each is a year, a month ("2020-06") or a day.
    before, after : str or int, optional
        Mapillary only. Each point gives its best pair of one photo taken in or before `before` and one
        taken in or after `after`. Both are required, and cannot be combined with `limit`.
    limit : int, optional
        The maximum number of photos for each point, cell or keyword.
    licences : str or sequence of str or int, optional
        Flickr licence ids, "all", or by default "open", which is all but "All Rights Reserved".
    budget : float, optional
        The maximum cost of Street View images, in US dollars. Nothing is downloaded if it is exceeded.
    state : str or int, optional
        A state's name, abbreviation or FIPS code. Required for "tracts" and "acs".
    county : str, int or sequence of str or int, optional
        County names or FIPS codes. The default is the whole state.
    year : int, optional
        Required for "tracts" (2000 or later) and "acs" (the last year of the period, 2009 or later).
    variables : str or sequence of str, optional
        ACS tables ("B19013"), variables ("B19013_001E") or named sums ("NAME=VARIABLE+VARIABLE"). The
        default is income, rent, value, households, adults and degrees.
    refresh : bool, default False
        Whether to repeat searches that an earlier call finished.
    rate : float, optional
        API requests per second. The default is the service's rate limit.
    connections : int, default 128
        The maximum number of concurrent downloads.
    confirm : callable, optional
        For a paid service without `budget`: called with the photo count and the cost in US dollars,
        and returns whether to download.
    progress : callable, optional
        Called with the stage's name, the completed count, and the total or None.

    Returns
    -------
    CollectResult
        Counts of added, skipped and failed rows, and the cost.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> placelens.sample(store, "Seattle, Washington", count=20)
    >>> result = placelens.collect(store, "mapillary", since=2020, limit=1)
    >>> placelens.collect(store, "tracts", state="WA", county="King", year=2010)
    """
    start_time = time.perf_counter()
    service_options = {
        "points": points,
        "where": where,
        "keywords": keywords,
        "radius": radius,
        "headings": headings,
        "fov": fov,
        "size": size,
        "since": since,
        "until": until,
        "before": before,
        "after": after,
        "limit": limit,
        "licences": licences,
        "budget": budget,
        "state": state,
        "county": county,
        "year": year,
        "variables": variables,
    }
    provided_options = [name for name, value in service_options.items() if value not in (None, (), [])]
    _check_options(service, provided_options)
    if service in _CENSUS_OPTIONS:
        return _collect_census(
            store, service, table=table, state=state, county=county, year=year, variables=variables
        )

    if not (0 < (25 if radius is None else radius) <= 1000 and 10 <= (90 if fov is None else fov) <= 120):
        raise PlacelensError(
            "--radius must be above 0 and at most 1000 metres, and --fov from 10 to 120 degrees."
        )
    if not all(value > 0 for value in (size, limit, rate, connections) if value is not None):
        raise PlacelensError("--size, --limit, --rate and --connections must be above 0.")
    if not all(abs(heading) <= 360 for heading in headings):
        raise PlacelensError("--headings are degrees, and must be from -360 to 360.")
    if (before is None) != (after is None) or (before and limit):
        raise PlacelensError(
            "--before and --after go together, and exclude --limit: they fetch one pair for each point."
        )
    provider_type = _PHOTO_PROVIDERS[service]
    criteria = PhotoCriteria(
        radius=float(radius or provider_type.radius),
        headings=tuple(map(float, headings)),
        fov=round(fov or 90),
        size=size or 1024,
        since=_parse_date_bound("--since", since, is_end=False),
        until=_parse_date_bound("--until", until, is_end=True),
        before=_parse_date_bound("--before", before, is_end=True),
        after=_parse_date_bound("--after", after, is_end=False),
        limit=limit,
        licences=_resolve_licences(service, licences),
    )
    date_ranges = ((criteria.since, criteria.until), (criteria.before, criteria.after))
    if any(start and end and start > end for start, end in date_ranges):
        raise PlacelensError("--since must not be later than --until, nor --before later than --after.")
    search_terms = _load_keywords(keywords)
    if not search_terms and ("keywords" in provided_options or "points" not in provider_type.options):
        raise PlacelensError(f"Give {provider_type.title} some --keywords to search for.")

    notes: list[str] = []
    query_points = None
    if points or where or not search_terms:
        query_points = load_query_points(
            store, points, where, notes, with_panoramas=provider_type is StreetViewProvider
        )
    if before and query_points and (query_points.cell_degrees > 0).any():
        raise PlacelensError(
            "--before and --after need points along roads. For a grid, use --since and --until."
        )
    table = check_table_name(table or "photos")
    download_state = DownloadState(store, table, service, notes)
    with lock_collected_files(store, table):
        provider = provider_type(criteria, query_points, search_terms, requests_per_second=rate)
        job = DownloadJob(
            provider, download_state, connections=connections, refresh=refresh, progress=progress
        )
        job.run_job(lambda photo_count: _confirm_cost(provider_type, photo_count, budget, confirm))
    return _build_result(job, time.perf_counter() - start_time, notes)


def _check_options(service: str, provided_options: list[str]) -> None:
    """Raise if `service` is unknown or does not accept one of `provided_options`."""
    options_by_service = {name: provider.options for name, provider in _PHOTO_PROVIDERS.items()}
    options_by_service |= _CENSUS_OPTIONS
    if service not in options_by_service:
        raise PlacelensError(
            f"There is no service {service!r}. Choose from: {format_list(options_by_service)}."
        )
    accepted = list(options_by_service[service])
    if "points" in accepted:
        accepted.append("where")
    if rejected := [f"--{name}" for name in provided_options if name not in accepted]:
        raise PlacelensError(
            f"{service} takes no {format_list(rejected)}. It takes: --{', --'.join(accepted)}."
        )


def _collect_census(
    store: Store,
    service: str,
    *,
    table: str | None,
    state: str | int | None,
    county: str | int | Sequence[str | int],
    year: int | None,
    variables: str | Sequence[str],
) -> CollectResult:
    """Download tract boundaries or ACS estimates into `table`."""
    start_time = time.perf_counter()
    if state is None or year is None:
        raise PlacelensError(
            "Give --state and --year. The Food Access Research Atlas 2019 uses 2010's tracts."
        )
    table = check_table_name(table or ("tracts" if service == "tracts" else f"acs{year}"))
    client = CensusClient(str(state), _to_unique_strings(county))
    if service == "tracts":
        rows = client.fetch_tracts(year)
    else:
        rows = client.fetch_estimates(year, _to_unique_strings(variables))
    ingestion = add_census_rows(store, table, rows, year)
    return CollectResult(
        service=service,
        table=table,
        added=ingestion.added,
        skipped=len(rows) - ingestion.added,
        seconds=time.perf_counter() - start_time,
        notes=ingestion.notes,
    )


def _to_unique_strings(values: Any) -> list[str]:
    """Return one value or a sequence as distinct, stripped, non-empty strings, in order."""
    return list(dict.fromkeys(filter(None, (str(value).strip() for value in as_list(values)))))


def _resolve_licences(service: str, licences: str | Sequence[str | int]) -> tuple[str, ...]:
    """Return the licences to search for, which for every licence is none."""
    names = tuple(_to_unique_strings(licences))
    if "licences" not in _PHOTO_PROVIDERS[service].options or names == ("all",):
        return ()
    return names or ("open",)


def _load_keywords(keywords: TableSource | Sequence[str]) -> list[str]:
    """Return `keywords` as a list, reading them from the file if they name one .txt file."""
    words = _to_unique_strings(keywords)
    return (
        _to_unique_strings(read_words(words[0]))
        if len(words) == 1 and words[0].lower().endswith(".txt")
        else words
    )


def _parse_date_bound(option: str, period: str | int | None, *, is_end: bool) -> datetime | None:
    """Return the first instant of a year, month or day, or the last if `is_end`."""
    if period is None:
        return None
    start_days, end_days = parse_period(option, period)
    return datetime(1970, 1, 1) + timedelta(days=end_days if is_end else start_days)


def _confirm_cost(
    provider_type: type[PhotoProvider],
    photo_count: int,
    budget: float | None,
    confirm: Callable[[int, float], bool] | None,
) -> None:
    """Raise unless the cost is within `budget` or, if there is no budget, `confirm` accepts it."""
    if not photo_count:
        return
    cost = round(photo_count * provider_type.price_per_photo, 3)
    is_approved = cost <= budget if budget is not None else confirm and confirm(photo_count, cost)
    if not is_approved:
        raise PlacelensError(
            f"Nothing was downloaded. {photo_count:,} photos from {provider_type.title} would cost up to "
            f"${cost:,.2f}. To agree, give a --budget that covers it."
        )


def _build_result(job: DownloadJob, seconds: float, notes: list[str]) -> CollectResult:
    """Summarise a finished job. Raise if it had failures and no successful search."""
    counts = job.counts
    provider = job.provider
    if counts.failed and not (counts.added or counts.skipped or counts.empty or counts.finished_earlier):
        raise PlacelensError(
            f"{provider.title} returned no results. The first failure: {counts.first_failure}."
        )
    if counts.failed:
        notes.append(
            f"The first failure: {counts.first_failure}. The same command tries them again, and "
            "`placelens export failures failures.csv` lists them."
        )
    if counts.finished_earlier:
        notes.append(f"{counts.finished_earlier:,} searches were finished earlier. --refresh repeats them.")
    notes += provider.notes
    notes += [f"Left out {count:,} results that {reason}." for reason, count in provider.skip_counts.items()]
    cost = round(provider.billed_count * provider.price_per_photo, 3)
    return CollectResult(
        service=provider.name,
        table=job.state.table,
        added=counts.added,
        skipped=counts.skipped,
        failed=counts.failed,
        searches=counts.searches,
        empty=counts.empty,
        cost=cost,
        seconds=seconds,
        notes=notes,
    )
