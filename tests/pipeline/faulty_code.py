"""Code for child processes to run. It imports little, because each of them loads it."""

import os
import signal

import numpy as np

CRASHING_DECODER = """
import os, signal, simplejpeg
decode_jpeg = simplejpeg.decode_jpeg
def decode_or_crash(data, *arguments, **options):
    if b"crash" in data:
        os.kill(os.getpid(), signal.SIGSEGV)
    return decode_jpeg(data, *arguments, **options)
simplejpeg.decode_jpeg = decode_or_crash
"""

# The process crashes after it has written a fragment, once for each byte of the file $CRASH_COUNTER.
CRASHING_FRAGMENT_WRITER = """
import os
if os.environ.get("OPENBLAS_NUM_THREADS") != "1":  # not in loader processes
    from placelens.store.fragments import FragmentWriter
    write_fragments = FragmentWriter.write_fragments
    def write_and_crash(*arguments):
        fragments = write_fragments(*arguments)
        if remaining := os.path.getsize(os.environ["CRASH_COUNTER"]):
            os.truncate(os.environ["CRASH_COUNTER"], remaining - 1)
            os.abort()  # the process can outlive a SIGSEGV from os.kill
        return fragments
    FragmentWriter.write_fragments = write_and_crash
"""


def make_constant_pixels(data, header):
    """A preprocessor: the file "7 3" becomes three pixels of value 7."""
    if data == b"crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    value, count = map(int, data.split())
    return np.full((count, 1, 3), value, np.uint8), (1, count)
