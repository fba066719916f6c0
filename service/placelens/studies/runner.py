"""Decides which steps of a plan must run, runs them, and updates their records."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

from placelens.operations.declaration import Inputs
from placelens.query.computed_columns import find_computed_columns
from placelens.query.dependency_graph import find_dependents
from placelens.store import Store
from placelens.store.photo_columns import QUALITY_FUNCTION_NAME, get_function_group_name, list_photo_columns
from placelens.store.runs import list_run_names, open_run
from placelens.studies.cache import Dependency, StepCache, StepRecord
from placelens.studies.cache import DependencyKind as Kind
from placelens.studies.data_checks import LONG_OPERATIONS, TrainingStepChecker
from placelens.studies.dependencies import get_referenced_runs, get_step_outputs
from placelens.studies.executor import StepExecutor
from placelens.studies.fingerprints import DependencyTracker
from placelens.studies.inputs import get_step_inputs, load_declared_inputs
from placelens.studies.planner import TRAINING_OPERATIONS, Step
from placelens.studies.schema import check_options
from placelens.studies.spec import StudyKeyError
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.progress import ProgressCallback


@dataclass(frozen=True)
class StepResult:
    """The outcome of one step of a study.

    Attributes
    ----------
    name : str
        The step's key in the file, followed by its grid values if it has any.
    verb : str
        The operation that the step calls.
    about : str
        The step's description.
    status : str
        "ran" or "cached". In a dry run, "run", "cached", or "maybe" if it depends on a step that would run.
    reason : str
        Why the step ran or would run. Empty if it is cached.
    seconds : float
        The step's wall-clock time.
    figures : dict
        The metrics of a `train` or `tune` step. For another step that ran, the counts that it returned.
    notes : list of str
        The operation's notes. In a dry run, the missing input files.
    """

    name: str
    verb: str
    about: str
    status: str
    reason: str = ""
    seconds: float = 0
    figures: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class StudyRunner:
    """Runs a plan: call `validate_plan`, `drop_orphaned_columns`, then `run_step` for each step in order."""

    def __init__(
        self,
        store: Store,
        study: str,
        plan: list[Step],
        *,
        dry_run: bool,
        prune: bool,
        progress: ProgressCallback,
    ) -> None:
        self._store = store
        self._study = study
        self._plan = plan
        self._dry_run = dry_run
        self._prune = prune
        self._progress = progress
        self._cache = StepCache(store)
        self._tracker = DependencyTracker(store, read_only=dry_run)
        self._checker = TrainingStepChecker(store, self._tracker)
        self._step_ids = {step.id for step in plan}
        self._planned_outputs = {output for step in plan for output in get_step_outputs(step)}
        # In a dry run, the outputs that would have been written so far, each with its step's name.
        self._pending_outputs: dict[Dependency, str] = {}

    def validate_plan(self) -> None:
        """Raises for an invalid step before any step runs, since the last one may start hours later."""
        writers: dict[Dependency, Step] = {}
        protected_outputs = self._list_protected_outputs()
        for step in self._plan:
            # A recorded step was checked when it was new, and importing its operation can take seconds.
            if step.id not in self._cache.records:
                check_options(step)
            for name in get_referenced_runs(step):
                if Dependency(Kind.RUN, name) not in protected_outputs | writers.keys():
                    raise _make_step_error(step, f"it needs run {name!r}, which no earlier step makes.")
            for output in get_step_outputs(step):
                writer = writers.setdefault(output, step)
                if writer is not step and "collect" not in (step.operation, writer.operation):
                    hint = "Give one step both sources." if step.operation == "add" else "Rename one output."
                    raise _make_step_error(step, f"step {writer.name!r} writes {output} too. {hint}")
                if output in protected_outputs and not self._cache.find_producers(output):
                    hint = "Choose another name, or give the study a --store of its own."
                    raise _make_step_error(step, f"it would replace {output}, which no study made. {hint}")
            if not self._dry_run and (missing_files := self._find_missing_files(step)):
                raise _make_step_error(
                    step, f"there is no file at {missing_files[0]}. Correct the path or its setting."
                )

    def drop_orphaned_columns(self) -> None:
        """Drops the computed columns of steps that the study no longer has, so that no step can read them."""
        records = dict(self._cache.records)
        current_outputs = {
            output for step_id in self._step_ids & records.keys() for output in records[step_id].outputs
        }
        for step_id, record in records.items():
            output = next((output for output in record.outputs if output.kind == Kind.COMPUTED_COLUMNS), None)
            if output is None or step_id in self._step_ids:
                continue
            if record.study != self._study and output not in self._planned_outputs:
                continue
            if self._dry_run:
                self._pending_outputs[output] = "a removed step"
            elif output in current_outputs or self._try_drop_columns(output):
                self._cache.delete_record(step_id)

    def run_step(self, step: Step, *, is_forced: bool) -> StepResult:
        """Runs `step` if it is out of date or `is_forced`. A dry run only predicts whether it would run."""
        start_time = time.perf_counter()
        record = self._cache.records.get(step.id)
        inputs = self._resolve_inputs(step, (record and record.declared_inputs) or load_declared_inputs(step))
        outputs = get_step_outputs(step)
        self._reject_orphaned_inputs(step, inputs)
        try:
            reason = "asked for" if is_forced else self._find_rerun_reason(step, inputs, outputs)
            status = "run" if reason else "cached"
            result = StepResult(step.name, step.operation, step.about, status=status, reason=reason)
            if self._dry_run:
                result = self._simulate_step(step, inputs, outputs, result)
            elif reason:
                if step.operation in LONG_OPERATIONS:
                    self._checker.check_ready_steps(self._plan[self._plan.index(step) :])
                fields = getattr(self._execute_and_record(step, outputs), "__dict__", {})
                counts = {name: value for name, value in fields.items() if type(value) is int}
                counts |= fields.get("metrics", {})
                result = replace(result, status="ran", figures=counts, notes=fields.get("notes", []))
        except StudyKeyError:  # it names a later step
            raise
        except PlacelensError as error:
            raise PlacelensError(f"Step {step.name!r}: {error}") from error
        if step.operation in TRAINING_OPERATIONS and result.status in ("ran", "cached"):
            run_record = open_run(self._tracker.store, step.options["name"]).read_record()
            result = replace(result, figures=run_record["metrics"])
        return replace(result, seconds=time.perf_counter() - start_time)

    def _resolve_inputs(self, step: Step, declared: Inputs) -> list[Dependency]:
        return get_step_inputs(self._tracker.store, step, declared, self._plan[: self._plan.index(step)])

    def _list_protected_outputs(self) -> set[Dependency]:
        """Returns the stored runs and computed columns. A step may replace only those that a study made."""
        store = self._tracker.store
        runs = {Dependency(Kind.RUN, name) for name in list_run_names(store)}
        segmenters = {Dependency(Kind.SEGMENTER, name) for name in store.catalog.list_entries("segmenters/")}
        function_columns = {
            Dependency(Kind.PHOTO_COLUMNS, columns.name, table)
            for table in store.list_table_names()
            for columns in list_photo_columns(store, table)
            # Segmentation refuses other settings by itself, and quality holds none of the user's own work.
            if columns.settings.get("function")
            and columns.name != get_function_group_name(QUALITY_FUNCTION_NAME)
        }
        computed_columns = {
            Dependency(Kind.COMPUTED_COLUMNS, computed.name, table)
            for table in store.list_table_names()
            for computed in store.list_computed_columns(table)
            if computed.name != "duplicates"  # these columns hold none of the user's own work
        }
        return runs | segmenters | function_columns | computed_columns

    def _find_missing_files(self, step: Step) -> list[str]:
        """Returns the step's input files that do not exist and that no step writes."""
        output_paths = tuple(
            output.name for output in self._planned_outputs if output.kind == Kind.OUTPUT_FILE
        )
        states = self._tracker.get_states(
            Dependency(Kind.INPUT_FILE, path) for path in step.files if not path.startswith(output_paths)
        )
        return [file.name for file, state in states.items() if state is None]

    def _try_drop_columns(self, output: Dependency) -> bool:
        """Drops computed columns and their dependents. Returns False instead if the user made a dependent."""
        if output.table not in self._store.list_table_names():
            return True
        orphan = find_computed_columns(self._store, output.table, output.name)
        if orphan is None:
            return True
        dependents = find_dependents(self._store, orphan)
        for dependent in dependents:
            if not self._cache.find_producers(
                Dependency(Kind.COMPUTED_COLUMNS, dependent.name, dependent.table)
            ):
                return False
        for computed in (*reversed(dependents), orphan):
            self._store.drop_computed_columns(computed.table, computed.name)
        self._tracker.invalidate_cache()
        return True

    def _reject_orphaned_inputs(self, step: Step, inputs: list[Dependency]) -> None:
        """Raises if `step` reads the output of a removed step, which is no longer kept up to date."""
        tables = {Dependency(Kind.TABLE, dependency.table) for dependency in inputs}
        for dependency in {*inputs, *tables} - self._planned_outputs:
            if any(record.study == self._study for record in self._cache.find_producers(dependency)):
                raise _make_step_error(step, f"it reads {dependency}, which no step of this variant makes.")

    def _find_rerun_reason(self, step: Step, inputs: list[Dependency], outputs: list[Dependency]) -> str:
        """Returns why `step` must run, or "" if it is up to date."""
        record = self._cache.records.get(step.id)
        if record is None:
            return "its options changed" if any(map(self._cache.find_producers, outputs)) else "new"
        if record.states is None:
            return "unfinished"
        states = self._tracker.get_states([*inputs, *outputs])
        changed = [
            dependency
            for dependency in states | record.states
            if states.get(dependency) != record.states.get(dependency)
        ]
        return f"changed: {format_list(changed, 2)}" if changed else ""

    def _simulate_step(
        self, step: Step, inputs: list[Dependency], outputs: list[Dependency], result: StepResult
    ) -> StepResult:
        """Completes a dry run's `result`: a cached step is "maybe" if a pending output could affect it."""
        if result.status == "cached" and self._pending_outputs:
            upstream = set().union(*map(self._tracker.find_upstream, [*inputs, *outputs]))
            upstream_steps = dict.fromkeys(
                name for output, name in self._pending_outputs.items() if output in upstream
            )
            if upstream_steps:
                result = replace(
                    result, status="maybe", reason=f"depends on {format_list(upstream_steps, 3)}"
                )
        if result.status != "cached":
            self._pending_outputs |= dict.fromkeys(outputs, step.name)
        return replace(
            result, notes=[f"There is no file at {path}." for path in self._find_missing_files(step)]
        )

    def _execute_and_record(self, step: Step, outputs: list[Dependency]) -> Any:
        """Runs `step` between saving an unfinished and a finished record. Returns its operation's result."""

        def report_progress(stage: str, done: int, total: int | None) -> None:
            self._progress(f"{step.name}: {stage}", done, total)

        producers = self._cache.find_producers(outputs[0]) if outputs else []
        # Read first, so that an input which changes during the step causes a rerun.
        declared_inputs = load_declared_inputs(step)  # a new release may declare more than the record
        input_states = self._tracker.get_states(self._resolve_inputs(step, declared_inputs))
        # An output that the user made is claimed only after the step has succeeded on it.
        if producers or not any(self._tracker.get_states(outputs[:1]).values()):
            columns = sorted({column for record in producers for column in record.source_columns})
            self._cache.save_record(step.id, StepRecord(self._study, outputs, source_columns=columns))
        executor = StepExecutor(
            store=self._store,
            step=step,
            plan=self._plan,
            producers=producers,
            prune=self._prune,
            progress=report_progress,
        )
        result = executor.execute_step()
        self._tracker.invalidate_cache()

        # `tune` creates the vector set of its encoder if it is missing.
        created_encoders = [
            dependency
            for dependency, state in input_states.items()
            if dependency.kind == Kind.ENCODER and state is None
        ]
        states = input_states | self._tracker.get_states([*created_encoders, *outputs])
        # A step with failed rows stays unfinished, so that the next run retries them.
        is_finished = not getattr(result, "failed", 0)
        record = StepRecord(
            self._study,
            outputs,
            states=states if is_finished else None,
            source_columns=executor.source_columns,
            declared_inputs=declared_inputs,
        )
        self._cache.save_record(step.id, record)
        self._delete_superseded_records(outputs)
        return result

    def _delete_superseded_records(self, outputs: list[Dependency]) -> None:
        """Deletes the records of steps outside the plan whose outputs were just overwritten."""
        for step_id, record in list(self._cache.records.items()):
            if step_id not in self._step_ids and not set(record.outputs).isdisjoint(outputs):
                self._cache.delete_record(step_id)


def _make_step_error(step: Step, message: str) -> StudyKeyError:
    return StudyKeyError(f"steps.{step.key}", message)
