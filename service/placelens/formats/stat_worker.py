"""Reads the signatures of local files. It imports only the standard library, to start fast as a script."""

import os
import stat
import sys

LINK_MARKER = b"@"


def read_path_signatures(paths: bytes) -> bytes:
    """Maps NUL-separated paths to NUL-separated signatures, with one system call for each regular file.

    A missing file has an empty signature. A link has `LINK_MARKER` and then its target's signature.
    """
    signatures = []
    for path in paths.split(b"\0"):
        marker = b""
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                marker = LINK_MARKER
                status = os.stat(path)
            signatures.append(b"%b%d-%d" % (marker, status.st_size, status.st_mtime_ns))
        except OSError:
            signatures.append(marker)
    return b"\0".join(signatures)


if __name__ == "__main__":
    sys.stdout.buffer.write(read_path_signatures(sys.stdin.buffer.read()))
