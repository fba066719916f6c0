"""The display names of what a `trends` result counts and groups by."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from placelens.analysis.trend_counts import CORRECTED_COLUMNS, NO_CLASS, PROPORTION_COLUMNS
from placelens.reporting.display_names import ColumnNames, DisplayNames
from placelens.reporting.document import Estimate, join_phrases
from placelens.reporting.filter_text import describe_filter

MAX_TABLE_ROWS = 60
_MAX_NAMED_OMISSIONS = 4


class TrendNames:
    """The words for the classes, regions and photos of the result whose `options` are given."""

    def __init__(self, options: dict[str, Any], display: DisplayNames) -> None:
        table = options["table"]
        # The classes of the column NAME_prediction may be named under that column, or under NAME.
        columns = [display.get_column(table, options[key] or "") for key in ("column", "predictions")]
        self._class_column = next((column for column in columns if column.is_configured), columns[0])
        self._region_column = display.get_column(table, options["region"] or "")
        self.class_name = self._class_column.name if self._class_column.is_named else "class"
        self.class_noun = self._class_column.get_plural("classes")
        if options["detections"]:
            self.class_name = f"{self.class_name} or object" if options["column"] else "object"
            self.class_noun = f"{self.class_noun} and objects" if options["column"] else "objects"
        self.region_name = self._region_column.name
        self.region_noun = self._region_column.get_plural("regions")
        self.photo_phrase = "photos"
        if options["where"]:
            self.photo_phrase += f" {describe_filter(options['where'], table, display)}"
        self.is_estimated: bool = options["estimated"]
        self.share_name = "estimated share" if self.is_estimated else "share"
        self.correction_caveat = ", without the audit's correction" if options["audit"] else ""
        self.can_suppress: bool = options["min_count"] > 1

    def add_display_columns(self, cells: pa.Table) -> pa.Table:
        """Adds `name` and `region_name`. A detected object is distinguished from a class of the same name."""
        detected_names = pc.binary_join_element_wise(cells["class"], " (detected)", "")
        class_names = _rename_values(cells["class"], self._class_column)
        names = pc.if_else(pc.equal(cells["source"], "detected"), detected_names, class_names)
        region_names = _rename_values(cells["region"], self._region_column)
        return cells.append_column("name", names).append_column("region_name", region_names)


def get_share(cell: dict[str, Any], *, corrected: bool = False) -> Estimate | None:
    """Reads a cell's share, or its corrected share, with the interval. Returns None if it is null."""
    value, *limits = (cell.get(name) for name in (CORRECTED_COLUMNS if corrected else PROPORTION_COLUMNS))
    return None if value is None else Estimate(value, limits, ".1%")


def is_fully_corrected(cells: Sequence[dict[str, Any]]) -> bool:
    """Returns whether every class's published share has a corrected one, which then takes precedence."""
    published = [cell for cell in cells if cell["share"] is not None and cell["class"] != NO_CLASS]
    return bool(published) and all(cell.get("corrected") is not None for cell in published)


def describe_omissions(shown_names: Sequence[str], all_names: Sequence[str]) -> str:
    """Returns a sentence, to append to a caption, on the names that its figure lacks. It may be empty."""
    omitted = [f"“{name}”" for name in all_names if name not in shown_names]
    if len(omitted) > _MAX_NAMED_OMISSIONS:
        omitted[_MAX_NAMED_OMISSIONS:] = [f"{len(omitted) - _MAX_NAMED_OMISSIONS:,} more"]
    return f" Not shown: {join_phrases(omitted)}." if omitted else ""


def _rename_values(values: pa.ChunkedArray, column: ColumnNames) -> pa.ChunkedArray:
    distinct_values = values.unique().drop_null()
    names = pa.array(column.get_class_names(distinct_values.to_pylist()), pa.string())
    return names.take(pc.index_in(values, distinct_values))
