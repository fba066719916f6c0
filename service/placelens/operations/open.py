"""The `open` operation."""

import os

from placelens.store import Store


def open(location: str | os.PathLike[str] | None = None) -> Store:
    """Open a store. It is created on the first write.

    Parameters
    ----------
    location : str or path, optional
        A directory or an s3:// URI. By default `PLACELENS_STORE`, or else `./placelens-store`.

    Returns
    -------
    Store
        The store. Reuse it for repeated calls, because it caches ids and indexes.

    Examples
    --------
    >>> store = placelens.open("my-store")
    """
    return Store(location or os.environ.get("PLACELENS_STORE") or "placelens-store")
