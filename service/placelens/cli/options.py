"""Options that several commands share, and parsers for option values."""

from typing import Annotated

from typer import BadParameter, Option

StoreOption = Annotated[
    str | None,
    Option("--store", help="Directory or s3:// address. [default: $PLACELENS_STORE or ./placelens-store]"),
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON value on stdout.")]
TableOption = Annotated[str, Option("--table", help="The table to work on.")]
WhereOption = Annotated[str | None, Option("--where", help="Only rows that pass this SQL predicate.")]
DeviceOption = Annotated[str, Option(help="auto, cpu, cuda, mps or xpu.")]
WorkersOption = Annotated[int | None, Option(help="Cores, or on Ray GPUs if it has any. [default: all]")]
VectorSetOption = Annotated[
    str | None, Option("--encoder", help="The vector set. Optional where only one fits.")
]


def parse_comma_list(text: str | None) -> list[str]:
    """Split an A,B value into its non-empty items. None gives an empty list."""
    return [item.strip() for item in (text or "").split(",") if item.strip()]


def parse_optional_list(text: str | None) -> list[str] | None:
    """Like `parse_comma_list`, for an option whose absence differs from an empty list."""
    return None if text is None else parse_comma_list(text)


def parse_degrees(text: str | None, option: str) -> list[float] | None:
    """Parse comma-separated numbers. `option` names the option in the error."""
    try:
        return None if text is None else [float(number) for number in parse_comma_list(text)]
    except ValueError:
        raise BadParameter("give degrees with commas between them.", param_hint=option) from None


def parse_assignments(settings: list[str] | None) -> dict[str, str]:
    """Parse the values of a repeated --set NAME=VALUE."""
    assignments = {}
    for setting in settings or ():
        name, separator, value = setting.partition("=")
        if not separator:
            raise BadParameter(f"give NAME=VALUE, not {setting!r}.", param_hint="--set")
        assignments[name.strip()] = value
    return assignments
