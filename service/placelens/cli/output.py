"""Results go to stdout, as text or JSON. Progress and notes go to stderr."""

import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

from placelens.utils.errors import PlacelensError
from placelens.utils.progress import ProgressCallback
from placelens.utils.serialization import to_json

if TYPE_CHECKING:
    from placelens.operations.detect import DetectResult
    from placelens.operations.embed import EmbedResult
    from placelens.pipeline.photo_job import PhotoJobResult

CLEAR_LINE = "\r\x1b[K"
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def sanitize_text(value: object) -> str:
    """Replace control characters, so that captions and file names cannot send terminal escape codes."""
    return _CONTROL_CHARACTERS.sub(" ", str(value))


def print_json(result: Any) -> None:
    print(to_json(result, indent=2).decode())


def print_result(result: Any, as_json: bool, text: str) -> None:
    """Print the `notes` of `result`, if it has any, and then either its JSON or `text`."""
    print_notes(getattr(result, "notes", ()))
    if as_json:
        print_json(result)
    else:
        print(sanitize_text(text))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {sanitize_text(note)}", file=sys.stderr)


def check_not_all_failed(result: "EmbedResult | DetectResult | PhotoJobResult") -> None:
    """Raise if every photo failed, so that the command exits with an error."""
    if result.all_failed:
        raise PlacelensError(f"Every photo failed. The first: {sanitize_text(result.first_failure)}")


def format_rows(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format `rows` as an aligned text table."""
    from tabulate import tabulate

    def format_cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.4f}"
        return "" if value is None else " ".join(sanitize_text(value).split())

    cells = [{name: format_cell(value) for name, value in row.items()} for row in rows]
    return tabulate(cells, headers="keys", disable_numparse=True)


class _ProgressBar:
    """Prints progress to stderr: in place on a terminal, and otherwise as a new line every ten seconds."""

    def __init__(self) -> None:
        from tqdm import tqdm

        self._format_meter = tqdm.format_meter
        self._is_terminal = sys.stderr.isatty()
        self._interval_seconds = 0.1 if self._is_terminal else 10
        self._stage = ""
        self._start_time = 0.0
        self._print_time = 0.0
        self._initial_count = 0

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        if stage != self._stage or not done:
            self._stage = stage
            self._start_time = self._print_time = now
            self._initial_count = done
        elif now - self._print_time >= self._interval_seconds:
            self._print_time = now
            line = self._format_meter(
                done,
                total,
                elapsed=now - self._start_time,
                ncols=shutil.get_terminal_size().columns - 1 if self._is_terminal else 0,
                prefix=stage,
                unit="",
                initial=self._initial_count,
            )
            print(f"\r{line}\x1b[K" if self._is_terminal else f"{line}\n", end="", file=sys.stderr)

    def clear_line(self) -> None:
        """Erase the bar from the terminal."""
        if self._is_terminal and self._stage:
            print(CLEAR_LINE, end="", file=sys.stderr, flush=True)


@contextmanager
def show_progress_bar() -> Iterator[ProgressCallback]:
    """Yield a callback that shows the rate and the remaining time. The block's stdout goes to stderr."""
    progress_bar = _ProgressBar()
    try:
        with redirect_stdout(sys.stderr):  # Ray prints node events, which would corrupt the result
            yield progress_bar
    finally:
        progress_bar.clear_line()
