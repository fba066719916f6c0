"""Writes local files so that they appear complete or not at all."""

import ctypes
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY_SUFFIX = ".partial"
# From Linux's fcntl.h and fs.h.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path beside `path`, which replaces `path` if the block succeeds.

    The temporary name starts with the name of `path` and ends with `TEMPORARY_SUFFIX`. Only a kill leaves it.
    """
    temporary_path = Path(f"{os.fspath(path)}.{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise


def replace_directory(source: Path, target: Path) -> None:
    """Moves the directory `source` to `target`. An existing `target` ends up in the parent of `source`.

    On Linux the two are exchanged in one step. Where the system or the file system cannot do that, `target`
    is absent between two renames, but it is never incomplete.
    """
    if not target.exists():
        source.rename(target)
    elif not _exchange_paths(source, target):
        backup = target.rename(source.with_name(f"{source.name}.previous"))
        try:
            source.rename(target)
        except BaseException:
            backup.rename(target)
            raise


def _exchange_paths(first: Path, second: Path) -> bool:
    """Swaps two paths atomically. Returns False if that is not supported."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if renameat2 is None:
        return False
    return bool(renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0)
