"""The LanceDB database and its data model. No other package imports Lance."""

from placelens.store.computed import ComputedColumns
from placelens.store.database import Store
from placelens.store.table import Table
from placelens.store.vectors import VectorSet

__all__ = ["ComputedColumns", "Store", "Table", "VectorSet"]
