"""The `demo` operation."""

import json
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from placelens.store import Store
from placelens.studies.run import StudyResult, run
from placelens.studies.runner import StepResult
from placelens.studies.spec import read_bundled_study
from placelens.utils.errors import PlacelensError
from placelens.utils.progress import ProgressCallback, discard_progress

_MARKER_NAME = "README.txt"
_MARKER_TEXT = "placelens demo made this folder. Everything in it is synthetic, and it is safe to delete.\n"
# Values for the variables at the top of the study files, which the demo edits as a user would.
_COMMON_OVERRIDES = {
    "synthetic": True,
    "encoder": "resnet18",
    "folds": 3,
    "blur_faces": False,  # the drawings have no faces
    "copies_above": 0.999,  # drawings are more similar to one another than photos are
}
_STUDY_OVERRIDES: dict[str, dict[str, Any]] = {
    "food-insecurity": {
        "city": "city",
        "held_out_city": "Eastfield",
        "photos_where": "taken_at >= '2018-01-01'",
        "other_dropouts": [],
        "other_encoders": [],
    },
    "gentrification": {
        "city": "city",
        "crosswalk_columns": ["tract_2000", "tract_2010", "weight"],
    },
    "kenyan-food": {
        "least_photos": 15,
        "own_dataset": "Local",
        "foreign_dataset": "Abroad",
        "more_datasets": [],
        "period": "month",
        "audit": "audit",
        "test_one_in": 3,
        "least_posts": 0,  # a county has only a few posts of each dish in a month, and none is a person's
        "object_detector": "",
        "other_encoders": [],
    },
}


@dataclass(frozen=True)
class DemoResult:
    """The result of `demo`.

    Attributes
    ----------
    folder : str
        The absolute path of the demo's directory.
    store : str
        The URI of the store.
    reports : list of str
        The path of each study's HTML report.
    seconds : float
        The elapsed time.
    studies : list of StudyResult
        The result of each study.
    """

    folder: str
    store: str
    reports: list[str]
    seconds: float
    studies: list[StudyResult]


def demo(
    store: Store | None = None,
    *,
    folder: str | os.PathLike[str] = "placelens-demo",
    tracts: int = 96,
    on_step: Callable[[StepResult], object] | None = None,
    progress: ProgressCallback = discard_progress,
) -> DemoResult:
    """Generate a synthetic city, and run the three bundled studies on it with small encoders.

    Existing files in `folder` are reused, including edited study files, and completed steps are not rerun.

    Parameters
    ----------
    store : Store, optional
        The store to write to. By default, ``store`` inside `folder`.
    folder : str or path-like, default "placelens-demo"
        The directory for the data, study files and reports. It must be new, empty or from an earlier demo.
    tracts : int, default 96
        The size of the city, from 60 to 2,000 tracts, at about 25 photos per tract.
    on_step : callable, optional
        Called with the `StepResult` of each study step.
    progress : callable, optional
        Called with a stage name, the completed count and the total.

    Returns
    -------
    DemoResult
        The paths of the store and the reports, and each study's result.

    Examples
    --------
    >>> result = placelens.demo(folder="placelens-demo", tracts=60)
    >>> len(result.reports)
    3
    """
    start_time = time.perf_counter()
    directory = Path(folder).expanduser().absolute()
    if not 60 <= tracts <= 2_000:
        raise PlacelensError(f"--tracts is from 60 to 2,000, not {tracts}.")
    _prepare_directory(directory)
    truth_path = directory / "data/truth.json"
    if truth_path.exists():
        tract_count = len(json.loads(truth_path.read_text())["status"])
        if tract_count != tracts:
            raise PlacelensError(
                f"The city in {directory} has {tract_count} tracts. "
                f"Give --tracts {tract_count}, or another --folder."
            )
    else:
        from placelens.synthetic.city import generate_city

        generate_city(directory / "data", tracts=tracts, progress=progress)

    store = store or Store(directory / "store")
    studies = []
    for name, overrides in _STUDY_OVERRIDES.items():
        study_path = directory / f"{name}.toml"
        if not study_path.exists():
            study_path.write_text(
                _apply_overrides(read_bundled_study(name), _COMMON_OVERRIDES | overrides), "utf-8"
            )
        studies.append(run(store, study_path, on_step=on_step, progress=progress))
    return DemoResult(
        folder=str(directory),
        store=store.uri,
        reports=[page for study in studies for page in study.reports],
        seconds=time.perf_counter() - start_time,
        studies=studies,
    )


def _prepare_directory(directory: Path) -> None:
    """Create `directory` and its marker file. Raise if it has other contents and no marker."""
    marker_path = directory / _MARKER_NAME
    if marker_path.is_file() and marker_path.read_text(errors="replace") == _MARKER_TEXT:
        return
    if directory.is_file() or (directory.exists() and any(directory.iterdir())):
        raise PlacelensError(
            f"{directory} is not empty, and the demo did not create it. Choose another --folder."
        )
    directory.mkdir(parents=True, exist_ok=True)
    marker_path.write_text(_MARKER_TEXT)


def _apply_overrides(text: str, overrides: dict[str, Any]) -> str:
    """Replace the value in the first assignment of each key in the TOML `text`, preserving comments."""
    for key, value in overrides.items():
        start, end = next(re.finditer(rf"(?m)^{key} = (.*?)(\s+#.*)?$", text)).span(1)
        text = text[:start] + json.dumps(value) + text[end:]
    return text
