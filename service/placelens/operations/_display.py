"""Gives the results of the public functions an HTML representation, which notebooks display.

A result's fields are its JSON, so the store that it came from is kept beside it, for as long as it lives.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import TYPE_CHECKING, Any

from placelens.utils.notebook import get_notebook_shell

if TYPE_CHECKING:
    from placelens.store import Store


@dataclass(frozen=True)
class ResultOrigin:
    """The call that returned a result."""

    operation: str
    store: "Store"
    table: str


_origins: dict[int, ResultOrigin] = {}  # by the id of a live result; Arrow tables are not hashable


def enable_display(result: Any, get_origin: Callable[[], ResultOrigin | None]) -> None:
    """Makes `result`, a dataclass or an Arrow table, display as HTML. Any other object is left as it is."""
    result_type = type(result)
    if is_dataclass(result):
        if not hasattr(result_type, "_repr_html_"):
            result_type._repr_html_ = _render_result
    elif shell := get_notebook_shell():
        import pyarrow as pa

        if result_type is not pa.Table:
            return
        # Arrow's class can be neither extended nor subclassed. A formatter of the user's takes precedence.
        shell.display_formatter.formatters["text/html"].type_printers.setdefault(pa.Table, _render_table)
    else:
        return
    if origin := get_origin():
        _origins[id(result)] = origin
        weakref.finalize(result, _origins.pop, id(result), None)


def _render_table(rows: Any) -> str | None:
    """Returns None, which keeps Arrow's own text, for a table that placelens did not return."""
    return _render_result(rows) if id(rows) in _origins else None


def _render_result(result: Any) -> str:
    from placelens.operations._result_previews import build_previews  # late: it loads Pillow and Jinja
    from placelens.reporting.notebook import render_result

    origin = _origins.get(id(result))
    return render_result(result, build_previews(result, origin) if origin else [])
