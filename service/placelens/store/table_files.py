"""The files of a store's tables: markers that tell a lost table from a new one, and file system checks."""

import errno
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from pyarrow import fs

from placelens.utils.errors import PlacelensError
from placelens.utils.uris import is_local, resolve_filesystem

_MARKER_DIRECTORY = "tables"
_UNSUPPORTED_ERRORS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EMLINK, errno.EXDEV)


class MissingTableError(PlacelensError):
    """A table was written, and its files no longer exist."""

    def __init__(self, uri: str) -> None:
        super().__init__(uri)
        self.uri = uri

    def __str__(self) -> str:
        alternative = ", or run `placelens doctor --reset-missing` to continue without its rows"
        if self.uri.endswith("/placelens.lance"):
            alternative = ", which describes all other tables"
        return (
            f"The files of {self.uri} are missing: they were deleted, or the store was copied incompletely. "
            f"Restore that directory{alternative}."
        )


def list_lance_tables(root: str) -> list[str]:
    """Returns the names of the Lance tables that have a directory in the store at `root`."""
    names = _list_file_names(root)
    return [name.removesuffix(".lance") for name in names if name.endswith(".lance")]


def list_marked_tables(root: str) -> list[str]:
    """Returns the names of the Lance tables that are known to have been written."""
    names = _list_file_names(f"{root}/{_MARKER_DIRECTORY}")
    return [name.removesuffix(".created") for name in names if name.endswith(".created")]


def _list_file_names(uri: str) -> list[str]:
    filesystem, directory = resolve_filesystem(uri)
    files = filesystem.get_file_info(fs.FileSelector(directory, allow_not_found=True))
    return sorted(file.base_name for file in files)


def _resolve_marker(root: str, name: str) -> tuple[fs.FileSystem, str]:
    return resolve_filesystem(f"{root}/{_MARKER_DIRECTORY}/{name}.created")


def has_marker(root: str, name: str) -> bool:
    filesystem, path = _resolve_marker(root, name)
    return filesystem.get_file_info(path).type == fs.FileType.File


def write_marker(root: str, name: str) -> None:
    """Records that the table `name` exists. Call it after the first commit, so that a kill leaves none."""
    filesystem, path = _resolve_marker(root, name)
    if is_local(root):
        filesystem.create_dir(path.rpartition("/")[0])
    filesystem.open_output_stream(path).close()


def delete_table_files(root: str, name: str) -> None:
    """Deletes the Lance table `name`. Its marker is deleted first, so that a kill leaves no false error."""
    filesystem, path = _resolve_marker(root, name)
    with suppress(FileNotFoundError):
        filesystem.delete_file(path)
    with suppress(FileNotFoundError):
        filesystem.delete_dir(resolve_filesystem(f"{root}/{name}.lance")[1])


def check_hard_links(uri: str) -> None:
    """Raises if the local directory `uri` is on a file system without hard links, which Lance commits use."""
    if not is_local(uri):
        return
    directory = next(path for path in (Path(uri), *Path(uri).parents) if path.exists())
    # If no file can be created, the write that follows reports the cause.
    with suppress(OSError), tempfile.TemporaryDirectory(prefix=".link-test-", dir=directory) as temporary:
        source = Path(temporary, "source")
        source.touch()
        try:
            os.link(source, Path(temporary, "link"))
        except OSError as error:
            if error.errno in _UNSUPPORTED_ERRORS:
                raise PlacelensError(
                    f"The file system of {directory} does not support hard links ({error.strerror}), as is "
                    "the case with exFAT, FAT32, gcsfuse and some network shares. A store needs them to "
                    "commit. Set --store to another disk, or to an s3:// URI. The photos can stay there."
                ) from error
