"""The process that a kill test kills. It is forked with every operation imported, so it starts at once."""

from pathlib import Path

import placelens
from tests.faults.fault_fixture import ALL_WRITE_OPERATIONS

for public_name in placelens.__all__:
    getattr(placelens, public_name)


def run_operation(name, fixture_directory, store_uri):
    ALL_WRITE_OPERATIONS[name](placelens.open(store_uri), Path(fixture_directory))
