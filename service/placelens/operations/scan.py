"""The public `scan`. It is implemented in `query`, because lower layers call it too."""

from placelens.query.scan import scan

__all__ = ["scan"]
