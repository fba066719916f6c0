"""The public `pair` function."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow.compute as pc

from placelens.geospatial.pair_generation import generate_pairs, has_unmodified_pairs, save_pairs
from placelens.operations.declaration import Inputs, declare_inputs, guard_writes
from placelens.store import Store
from placelens.store.entries import PairsEntry
from placelens.store.generated_tables import check_replaceable
from placelens.utils.errors import PlacelensError


@dataclass(frozen=True)
class PairResult:
    """The result of `pair`.

    Attributes
    ----------
    table : str
        The name of the table of pairs.
    pairs : int
        The number of pairs.
    sites : int
        The number of sites. Pairs that are close together or share a photo are in one site.
    positive : int or None
        The number of pairs that straddle an event. None without `events`.
    negative : int or None
        The number of pairs that straddle none. None without `events`.
    notes : list of str
        Non-fatal messages, such as counts of photos or events that were left out.
    """

    table: str
    pairs: int
    sites: int
    positive: int | None
    negative: int | None
    notes: list[str] = field(default_factory=list)


_INPUTS = Inputs(
    tracking="tables",
    implicit_columns=("lat", "lon", "heading", "taken_at"),
    whole_table_options=("events", "pair_list"),
    reads_key_columns=True,
)


@declare_inputs(_INPUTS)
@guard_writes
def pair(
    store: Store,
    *,
    table: str = "photos",
    name: str = "pairs",
    where: str | None = None,
    before: str | int | None = None,
    after: str | int | None = None,
    days: float | None = None,
    metres: float = 10,
    degrees: float = 30,
    tract: str | None = None,
    cap: int | None = None,
    events: str | Sequence[str] | None = None,
    events_where: str | None = None,
    event_date: str | None = None,
    reach: float = 50,
    view: float = 120,
    margin: float = 0,
    negatives: str = "matched",
    pair_list: str | os.PathLike[str] | None = None,
    seed: int = 0,
) -> PairResult:
    """Write a table of before and after pairs of photos that show the same view.

    Pairs come from one source: the photos' dates (optionally bounded by `before` and `after`), `events`, or
    `pair_list`. The table replaces one that an earlier call wrote, unless the user has modified it.

    Parameters
    ----------
    store : Store
        The store that holds the photos.
    table : str, default "photos"
        The table of photos.
    name : str, default "pairs"
        The table of pairs to write.
    where : str, optional
        A SQL predicate that limits the photos.
    before : str or int, optional
        The earlier photo is from this year, month or day or earlier, such as 2010 or "2010-06".
    after : str or int, optional
        The later photo is from this year, month or day or later.
    days : float, optional
        The minimum number of days between the two photos. The default is 1 with `events` or with both
        `before` and `after`, and 365 otherwise.
    metres : float, default 10
        The maximum distance between the two photos, above 0 and at most 1000.
    degrees : float, default 30
        The maximum difference between their headings, above 0 and at most 180, which ignores headings.
    tract : str, optional
        The column that holds each photo's tract. By default, a column of tract ids is looked for.
    cap : int, optional
        The maximum number of pairs in each tract, at least 1.
    events : str or sequence of str, optional
        Tables of events; a string may list several, separated by commas. Each event gets a pair that
        straddles it, with label 1.
    events_where : str, optional
        A SQL predicate that selects the rows of `events` that are events.
    event_date : str, optional
        The date column of `events`. By default, the only column named like a date or a year.
    reach : float, default 50
        The maximum distance in metres from a photo to its event, above 0 and at most 1000.
    view : float, default 120
        The field of view in degrees within which the event must lie, above 0 and at most 360.
    margin : float, default 0
        Use no photo taken within this many days of its event.
    negatives : {"matched", "before", "none"}, default "matched"
        The source of pairs with label 0: a nearby location on the same dates, the same location before the
        event, or none. "before" pairs are older than the positive ones, so their dates predict the label.
    pair_list : str or path-like, optional
        A file or table with the columns `before` and `after`, which hold photo ids, paths or file names.
    seed : int, default 0
        A non-negative seed that breaks ties and chooses the pairs that `cap` keeps.

    Returns
    -------
    PairResult
        Counts of the pairs, sites and labels.

    Examples
    --------
    >>> result = placelens.pair(store, before=2010, after=2018, cap=200)
    >>> result = placelens.pair(store, events="permits", events_where="cost > 60000", name="changes")
    """
    if not (0 < metres <= 1000 and 0 < reach <= 1000 and 0 < degrees <= 180 and 0 < view <= 360):
        raise PlacelensError(
            "--metres and --reach must be at most 1000, --degrees at most 180 and --view at most 360, "
            "and all above 0."
        )
    if (cap is not None and cap < 1) or min(days or 0, margin, seed) < 0:
        raise PlacelensError(
            "--cap must be at least 1, and --days, --margin and --seed must not be negative."
        )
    if negatives not in ("before", "matched", "none"):
        raise PlacelensError(f"--negatives must be before, matched or none, not {negatives!r}.")
    source_count = sum(map(bool, (events, pair_list, before or after)))
    if source_count > 1 or ((events_where or event_date) and not events):
        raise PlacelensError("Choose one source of pairs: --before and --after, --events, or --list.")
    check_replaceable(store, name, "pairs", has_unmodified_pairs)

    options = PairsEntry(
        table=table,
        where=where,
        before=before,
        after=after,
        days=days,
        metres=metres,
        degrees=degrees,
        tract=tract,
        cap=cap,
        events=events,
        events_where=events_where,
        event_date=event_date,
        reach=reach,
        view=view,
        margin=margin,
        negatives=negatives,
        pair_list=pair_list,
        seed=seed,
    )
    notes: list[str] = []
    pairs = generate_pairs(store, options, notes)
    save_pairs(store, name, pairs, options)
    positive_count = pc.sum(pairs["label"]).as_py() if events else None
    return PairResult(
        table=name,
        pairs=len(pairs),
        sites=len(pairs["site"].unique()),
        positive=positive_count,
        negative=None if positive_count is None else len(pairs) - positive_count,
        notes=notes,
    )
