"""The `run` function, which plans and runs a study."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from placelens.store import Store
from placelens.studies.planner import TRAINING_OPERATIONS, expand_steps
from placelens.studies.references import resolve_references
from placelens.studies.runner import StepResult, StudyRunner
from placelens.studies.settings import resolve_settings
from placelens.studies.spec import StudyKeyError, describe_unknown_name, read_study
from placelens.utils.iteration import as_list
from placelens.utils.progress import ProgressCallback, discard_progress


@dataclass(frozen=True)
class StudyResult:
    """The result of `run`.

    Attributes
    ----------
    study : str
        The study file's name, without its suffix.
    variant : str or None
        The selected variant, or None if the study has no variants.
    steps : list of StepResult
        The outcome of each step, in order.
    runs : list of str
        The names of the runs of the `train` and `tune` steps.
    reports : list of str
        The path of each `report` step's HTML page.
    """

    study: str
    variant: str | None
    steps: list[StepResult]
    runs: list[str]
    reports: list[str]


def run(
    store: Store,
    study: str | os.PathLike[str],
    *,
    variant: str | None = None,
    settings: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    redo: str | Sequence[str] = (),
    prune: bool = False,
    on_step: Callable[[StepResult], object] | None = None,
    progress: ProgressCallback = discard_progress,
) -> StudyResult:
    """Run the steps of a study whose options, inputs or outputs changed since they last ran in this store.

    docs/studies.md describes the file format and the cache.

    Parameters
    ----------
    store : Store
        The store that the steps read and write. It also holds the step cache.
    study : str or path-like
        A TOML file, or a bundled study: "food-insecurity", "gentrification" or "kenyan-food".
    variant : str, optional
        One of the file's variants. Defaults to the first.
    settings : mapping, optional
        Values that override the file's settings, by name. A string is converted to the setting's type, and a
        path is relative to the working directory.
    dry_run : bool, default False
        Whether to only report which steps would run, and why. Nothing is written.
    redo : str or sequence of str, optional
        Steps to run even if they are cached. The key of a grid selects all of its steps.
    prune : bool, default False
        Whether to remove the stored rows that the study's files no longer list, with their vectors, and
        to replace vector sets and detections that were made with other settings. Otherwise each is an error.
    on_step : callable, optional
        Called with each step's `StepResult` when the step ends.
    progress : callable, optional
        Called as `progress(stage, done, total)` while a step runs. `total` is None if it is unknown.

    Returns
    -------
    StudyResult
        The outcome of each step, the names of the runs and the paths of the reports.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> plan = placelens.run(store, "study.toml", dry_run=True)
    >>> pending = [step.name for step in plan.steps if step.status != "cached"]
    >>> result = placelens.run(store, "study.toml", variant="paper", settings={"epochs": 10})
    """
    file = read_study(study)
    variants = file.study.variants
    if variant is not None and variant not in variants:
        raise StudyKeyError("--variant", describe_unknown_name("variant", variant, variants))
    variant = variant or next(iter(variants), "")
    steps = expand_steps(file, variant, resolve_settings(file, variant, settings or {}))
    plan = resolve_references(store, file, variant, steps)
    forced_names = as_list(redo)
    step_names = {name for step in plan for name in (step.name, step.key)}
    for name in forced_names:
        if name not in step_names:
            raise StudyKeyError("--redo", describe_unknown_name("step", name, sorted(step_names)))

    runner = StudyRunner(store, file.name, plan, dry_run=dry_run, prune=prune, progress=progress)
    runner.validate_plan()
    runner.drop_orphaned_columns()
    results = []
    for step in plan:
        result = runner.run_step(step, is_forced=step.name in forced_names or step.key in forced_names)
        results.append(result)
        if on_step:
            on_step(result)
    report_paths = [step.options["out"] for step in plan if step.operation == "report"]
    return StudyResult(
        study=file.name,
        variant=variant or None,
        steps=results,
        runs=[step.options["name"] for step in plan if step.operation in TRAINING_OPERATIONS],
        reports=[path if path.endswith(".html") else f"{path}/report.html" for path in report_paths],
    )
