"""The local directory for files that can be rebuilt or downloaded again."""

import os
from pathlib import Path


def get_cache_directory() -> Path:
    """Return `PLACELENS_CACHE`, or else the platform's user cache directory."""
    from platformdirs import user_cache_path  # late, so that the CUDA path imports with torch alone

    return Path(os.environ.get("PLACELENS_CACHE") or user_cache_path("placelens"))
