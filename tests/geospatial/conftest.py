import itertools

import geopandas
import pandas as pd
import pytest

import placelens


class Project:
    """A store that tests populate as a user would: by writing files and calling `add`."""

    def __init__(self, directory):
        self.directory = directory
        self.store = placelens.open(directory / "store")
        self._file_numbers = itertools.count()

    def add_rows(self, table, crs=4326, **columns):
        path = self.directory / f"{next(self._file_numbers)}.parquet"
        if "geometry" in columns:
            geopandas.GeoDataFrame(columns, crs=4326).to_crs(crs).to_parquet(path)
        else:
            pd.DataFrame(columns).to_parquet(path)
        placelens.add(self.store, path, table=table)

    def read_column(self, table, column):
        """Returns the values of `column`, sorted by id."""
        return placelens.scan(self.store, table, ["id", column]).sort_by("id")[column].to_pylist()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def create_project(tmp_path_factory):
    return lambda: Project(tmp_path_factory.mktemp("project"))
