"""A Python child process that exchanges pickled messages with its parent, and exits when the parent does.

`multiprocessing` would import the user's script again in each child, and Lance is not safe to fork.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any


class ChannelClosedError(Exception):
    """The process at the other end has exited."""


class Channel:
    """Any thread may send, and one thread at a time may receive."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self._reader = reader
        self._writer = writer
        self._send_lock = threading.Lock()

    def send_message(self, message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        try:
            with self._send_lock:
                self._writer.write(data)
                self._writer.flush()
        except (OSError, ValueError) as error:
            raise ChannelClosedError from error

    def receive_message(self) -> Any:
        try:
            return pickle.load(self._reader)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError) as error:
            raise ChannelClosedError from error

    def close(self) -> None:
        for stream in (self._writer, self._reader):
            with suppress(OSError):
                stream.close()


class ChildProcess(Channel):
    """Calls `entry_point`, a module-level function, in a new interpreter that has this one's import path."""

    def __init__(
        self,
        entry_point: Callable[[Channel], None],
        *,
        environment: Mapping[str, str] | None = None,
        inherited_fds: Sequence[int] = (),
    ) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import run_child; run_child()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **(environment or {}), "PYTHONPATH": os.pathsep.join(sys.path)},
            pass_fds=inherited_fds,
        )
        assert self._process.stdout and self._process.stdin
        super().__init__(self._process.stdout, self._process.stdin)
        with suppress(ChannelClosedError):  # the first real message reports it
            self.send_message(entry_point)

    def terminate(self) -> str:
        """Kills the process if it is running, and returns how it ended, such as "SIGSEGV"."""
        self._process.kill()
        status = self._process.wait()
        self.close()
        with suppress(ValueError):
            return signal.Signals(-status).name
        return f"exit status {status}"


def run_child() -> None:
    """Runs in the child. What its libraries print goes to stderr."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends the child
    channel = Channel(sys.stdin.buffer, os.fdopen(os.dup(sys.stdout.fileno()), "wb"))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with suppress(ChannelClosedError):
        entry_point = channel.receive_message()
        entry_point(channel)
    os._exit(0)  # without waiting for threads, whose results nobody would receive
