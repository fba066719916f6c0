"""Detects a notebook and shows progress in it. IPython is used only if it is already running."""

import html
import sys
import threading
import time
import uuid
from typing import Any

_UPDATE_INTERVAL_SECONDS = 0.5  # also the delay of the first update, so that a short call shows no bar


def get_notebook_shell() -> Any:
    """Returns the IPython shell if this process is a notebook's kernel, and otherwise None."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return shell if hasattr(shell, "kernel") else None


class NotebookProgressBar:
    """A progress callback that updates one output of the current cell. It needs no widget extension."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._display_id = uuid.uuid4().hex
        self._lock = threading.Lock()  # the stages of a pipeline report from several threads
        self._stage_starts: dict[str, tuple[float, int]] = {}  # the time and the completed count
        self._update_time = time.monotonic()
        self._is_shown = False
        self._is_closed = False

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        with self._lock:
            now = time.monotonic()
            if stage not in self._stage_starts or not done:
                self._stage_starts[stage] = (now, done)
            if self._is_closed or now - self._update_time < _UPDATE_INTERVAL_SECONDS:
                return
            from tqdm import tqdm

            self._update_time = now
            start_time, initial_count = self._stage_starts[stage]
            text = tqdm.format_meter(
                done, total, elapsed=now - start_time, ncols=0, prefix=stage, unit="", initial=initial_count
            )
            attributes = f' value="{done}" max="{total}"' if total else ""
            self._publish_output(text, f"<progress{attributes}></progress> {html.escape(text)}")

    def close(self) -> None:
        """Removes the bar, and ignores later progress."""
        with self._lock:
            self._is_closed = True
            if self._is_shown:
                self._publish_output("", "")

    def _publish_output(self, text: str, markup: str) -> None:
        self._shell.display_pub.publish(
            {"text/plain": text, "text/html": markup},
            transient={"display_id": self._display_id},
            update=self._is_shown,
        )
        self._is_shown = True
