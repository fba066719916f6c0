"""The function that recomputes each kind of computed column."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from placelens.store import ComputedColumns, Store

# Keyed by the "verb" value that a computed column stores, so the keys are part of the store format.
# The functions belong to a higher layer: importing `placelens.operations` registers them.
RECOMPUTE_FUNCTIONS: dict[str, Callable[["Store", "ComputedColumns"], None]] = {}
