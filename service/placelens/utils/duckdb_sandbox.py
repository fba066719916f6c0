"""Opens DuckDB connections that can read only the tables registered with them."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb


def open_sandboxed_connection() -> "duckdb.DuckDBPyConnection":
    """Opens a DuckDB connection without access to files, the network, extensions or Python variables."""
    import duckdb

    connection = duckdb.connect(
        config={
            "enable_external_access": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        }
    )
    connection.execute("SET TimeZone = 'UTC'; SET lock_configuration = true")
    return connection
