"""Progress callbacks of long-running operations."""

from collections.abc import Callable

# Called with the stage's name, the completed item count and the total item count (None while unknown).
ProgressCallback = Callable[[str, int, int | None], None]


def discard_progress(stage: str, done: int, total: int | None) -> None:
    """Ignore progress. This is the default callback."""


class SwitchableProgress:
    """Forwards to `progress` until disabled, for a stage that continues in the background of the next."""

    def __init__(self, progress: ProgressCallback) -> None:
        self._progress = progress

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        self._progress(stage, done, total)

    def disable_reporting(self) -> None:
        """Discard all later progress."""
        self._progress = discard_progress
