"""The error and the warning that users see, and helpers that format their messages."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice


class PlacelensError(Exception):
    """An error that the user can fix. Its message states the cause and the fix in one or two lines."""


class PlacelensWarning(UserWarning):
    """A note about a result, such as rows that were left out. The command line prints it as `Note:`."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block into a `PlacelensError` that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise PlacelensError(
            f"This needs {error.name}, which is not installed. "
            f"In a clone of placelens, run: pip install '.[{extra}]'"
        ) from error


@contextmanager
def translate_disk_errors() -> Iterator[None]:
    """Convert disk-full, quota, read-only and permission errors in the block into `PlacelensError`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES):
            raise
        raise PlacelensError(f"{summarize_error(error)}\nFix that, and run the command again.") from error


def format_list(values: Iterable[object], max_items: int = 12) -> str:
    """Join the first `max_items` values with commas, for a message. No values give "none"."""
    head = [str(value) for value in islice(values, max_items + 1)]
    if len(head) > max_items:
        head[-1] = "..."
    return ", ".join(head) or "none"


def summarize_error(error: BaseException) -> str:
    """Return the first line of the error's message, truncated, or the error's type if it has no message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]
