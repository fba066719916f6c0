"""Checks the settings of training steps against the data, as soon as the steps that make it have run."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from placelens.store import Store
from placelens.studies.cache import Dependency
from placelens.studies.cache import DependencyKind as Kind
from placelens.studies.dependencies import get_step_outputs, get_step_table
from placelens.studies.fingerprints import DependencyTracker
from placelens.studies.planner import TRAINING_OPERATIONS, Step
from placelens.studies.spec import StudyKeyError
from placelens.utils.errors import PlacelensError
from placelens.utils.iteration import as_list

LONG_OPERATIONS = (*TRAINING_OPERATIONS, "embed", "detect", "collect", "apply_function", "segment_photos")


class TrainingStepChecker:
    """Checks each training step of a plan once."""

    def __init__(self, store: Store, tracker: DependencyTracker) -> None:
        self._store = store
        self._tracker = tracker
        self._checked_step_ids: set[str] = set()
        self._checked_tasks: list[tuple[Any, Any]] = []  # the steps of a grid often share a task and a split

    def check_ready_steps(self, remaining_steps: Sequence[Step]) -> None:
        """Raises for an invalid training step whose table no earlier step of `remaining_steps` changes."""
        pending_outputs: set[Dependency] = set()
        for step in remaining_steps:
            is_unchecked = step.operation in TRAINING_OPERATIONS and step.id not in self._checked_step_ids
            if is_unchecked and self._is_data_final(step, pending_outputs):
                try:
                    self._check_step(step)
                except PlacelensError as error:
                    raise StudyKeyError(f"steps.{step.key}", str(error)) from error
                self._checked_step_ids.add(step.id)
            pending_outputs.update(get_step_outputs(step))

    def _is_data_final(self, step: Step, pending_outputs: set[Dependency]) -> bool:
        """Returns whether the step's table exists, and no pending output can change what the step names."""
        store = self._tracker.store
        table = get_step_table(step)
        if table not in store.list_table_names():
            return False
        # `duplicates` follows `embed`, and waiting for it would delay every check.
        ignored = set() if "duplicate_" in str(step.options).casefold() else {"duplicates"}
        names = {computed.name for computed in store.list_computed_columns(table)}
        names |= {
            output.name
            for output in pending_outputs
            if output.kind == Kind.COMPUTED_COLUMNS and output.table == table
        }
        upstream = {Dependency(Kind.COMPUTED_COLUMNS, name, table) for name in names - ignored}
        upstream.add(Dependency(Kind.TABLE, table))
        upstream |= {out for out in pending_outputs if (out.kind, out.table) == (Kind.PHOTO_COLUMNS, table)}
        while added := set().union(*map(self._tracker.find_upstream, upstream)) - upstream:
            upstream |= added
        return upstream.isdisjoint(pending_outputs)

    def _check_step(self, step: Step) -> None:
        from placelens.training.preparation import check_task_settings
        from placelens.training.splits import SplitRule, parse_split
        from placelens.training.task import Task

        table = get_step_table(step)
        options: dict[str, Any] = step.options | {
            "table": table,
            "covariates": as_list(step.options.get("covariates")),
        }
        task = Task(**{field.name: options[field.name] for field in fields(Task) if field.name in options})
        rule = SplitRule(*parse_split(options.get("split", "auto"), self._store.list_columns(table)))
        if (task, rule) not in self._checked_tasks:
            check_task_settings(self._store, task, rule)
            self._checked_tasks.append((task, rule))
