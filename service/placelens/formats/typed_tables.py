"""Reads the formats that declare their columns' types: Parquet, Feather, ORC, Stata and SAS."""

import struct
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from placelens.formats.column_types import PANDAS_INDEX_PREFIX
from placelens.formats.options import ReadOptions
from placelens.formats.table_suffixes import PARQUET_SUFFIXES
from placelens.utils.errors import PlacelensError, summarize_error

if TYPE_CHECKING:
    import pandas


def read_columnar_file(path: Path, suffix: str, options: ReadOptions) -> pa.Table:
    """Reads Parquet, ORC or Feather, with its primary geometry if GeoParquet's metadata declares one."""
    if suffix in PARQUET_SUFFIXES:
        from pyarrow.parquet import read_table
    elif suffix == ".orc":
        from pyarrow.orc import read_table
    else:
        read_table = _read_arrow_file
    table = drop_pandas_index(read_table(path))
    if b"geo" not in (table.schema.metadata or {}):
        return table
    from placelens.formats.geodata import from_geoparquet

    return from_geoparquet(table, options)


def _read_arrow_file(path: Path) -> pa.Table:
    """Reads Arrow's file format, which is Feather, or its stream format, which has the same extension."""
    with pa.OSFile(str(path)) as file:
        open_reader = pa.ipc.open_file if file.read(6) == b"ARROW1" else pa.ipc.open_stream
        file.seek(0)
        table = open_reader(file).read_all()
    table.validate(full=True)
    return table


def drop_pandas_index(table: pa.Table) -> pa.Table:
    return table.drop_columns([name for name in table.column_names if name.startswith(PANDAS_INDEX_PREFIX)])


def read_statistical_file(path: Path, suffix: str, options: ReadOptions) -> pa.Table:
    """Reads a Stata or SAS data set. Every kind of missing value is null."""
    import pandas

    try:
        if suffix == ".dta":
            frame = _read_stata(path)
        else:
            sas_format = "xport" if suffix == ".xpt" else "sas7bdat"
            frame = pandas.read_sas(path, format=sas_format, encoding=options.encoding or "utf-8")
    except UnicodeError:
        raise
    except (ValueError, LookupError, struct.error, StopIteration) as error:
        raise PlacelensError(f"it is damaged, or not a {suffix} file ({summarize_error(error)}).") from error
    frame = frame.mask(frame == "")  # both formats write missing text as an empty string
    return pa.Table.from_pandas(frame, preserve_index=False)


def _read_stata(path: Path) -> "pandas.DataFrame":
    """A column becomes its value labels if every value has one, and otherwise keeps its numbers."""
    import pandas

    frame = pandas.read_stata(path, convert_categoricals=False)
    try:
        labelled_frame = pandas.read_stata(path, order_categoricals=False)
    except ValueError:  # two values share a label, so only the numbers distinguish them
        return frame
    for name, column in labelled_frame.select_dtypes("category").items():
        if all(isinstance(label, str) for label in column.cat.categories):
            frame[name] = column
    return frame
