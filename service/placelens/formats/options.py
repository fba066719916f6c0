"""Options for reading a file whose format is ambiguous or undeclared."""

from dataclasses import dataclass

from placelens.utils.errors import PlacelensError


@dataclass(frozen=True)
class ReadOptions:
    """For each option, None uses what the file declares or implies, and raises if that is ambiguous."""

    decimal: str | None = None  # "." or ","
    dates: str | None = None  # "dmy" or "mdy"
    crs: str | None = None  # of the file's coordinates, such as EPSG:2285
    sheet: str | None = None  # a workbook's sheet, a map's layer, or a file in a zip
    encoding: str | None = None  # None means UTF-8, or what a shapefile declares
    header: str | None = None  # the comma-separated column names of a delimited file that has no header

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise PlacelensError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.dates not in (None, "dmy", "mdy"):
            raise PlacelensError(f"--dates must be dmy (day first) or mdy (month first), not {self.dates!r}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise PlacelensError(
                f"--encoding {self.encoding!r} is not a known encoding. Try cp1252 or utf-16."
            ) from error


def select_by_name(names: list[str], requested_name: str | None, item_type: str) -> str:
    """Returns the name that matches `requested_name`, ignoring case, or the only name if that is None.

    `item_type` is "sheet", "layer" or "table", for error messages.
    """
    matches = [
        name
        for name in names
        if requested_name is None or name.strip().casefold() == requested_name.strip().casefold()
    ]
    if len(matches) == 1:
        return matches[0]
    if not names:
        raise PlacelensError(f"it contains no readable {item_type}.")
    problem = (
        f"it contains several {item_type}s"
        if requested_name is None
        else f"it contains no {item_type} {requested_name!r}"
    )
    raise PlacelensError(f"{problem}. Choose --sheet from: {', '.join(names)}.")
