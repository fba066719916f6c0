"""Calls a step's operation so that the result equals that in a fresh store, whatever earlier runs left."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from placelens.formats.word_lists import read_words
from placelens.pipeline.encoder_config import resolve_encoder_config
from placelens.query.scan import scan
from placelens.store import Store, Table
from placelens.store.detections import DetectionSettingsMismatchError
from placelens.store.encoders import get_tuned_encoder_name, list_tuned_encoders
from placelens.store.removal import drop_vector_set, remove_rows
from placelens.studies.cache import StepRecord
from placelens.studies.dependencies import get_mask_columns, get_step_outputs, get_step_table
from placelens.studies.planner import Step, import_operation
from placelens.studies.references import describe_data_versions
from placelens.utils.arrays import exclude_values
from placelens.utils.errors import PlacelensError
from placelens.utils.iteration import as_list
from placelens.utils.progress import ProgressCallback


@dataclass(frozen=True)
class StepExecutor:
    """Runs one step of `plan`."""

    store: Store
    step: Step
    plan: Sequence[Step]
    producers: list[StepRecord]  # of the output to replace; if empty, an existing output belongs to the user
    prune: bool
    progress: ProgressCallback
    # Filled with the columns in an `add` step's files.
    source_columns: list[str] = field(default_factory=list)

    def execute_step(self) -> Any:
        """Runs the step and returns its operation's result."""
        match self.step.operation:
            case "add":
                return self._run_add()
            case "embed":
                return self._run_embed()
            case "detect":
                return self._run_detect()
            case "report":
                data_versions = describe_data_versions(self.plan[: self.plan.index(self.step)])
                return self._call_operation(methods=[*self.step.options["methods"], *data_versions])
            case "tune":
                return self._run_tune()
            case "segment_photos":
                return self._run_segment_photos()
            case "train" | "train_segmenter" | "import_run":
                return self._call_operation(overwrite=True)
            case _:
                return self._call_operation()

    def _call_operation(self, **overrides: Any) -> Any:
        operation = import_operation(self.step.operation)
        if "progress" in inspect.signature(operation).parameters:
            overrides["progress"] = self.progress
        result = operation(self.store, **(self.step.options | overrides))
        if getattr(result, "all_failed", False):
            raise PlacelensError(f"Every row failed. The first failure: {result.first_failure}")
        return result

    def _run_add(self) -> Any:
        """Runs `add`, then removes the rows and columns that its files no longer have, which `add` keeps."""
        store = self.store
        name = get_step_table(self.step)
        if any(step.operation == "collect" and get_step_table(step) == name for step in self.plan):
            return self._call_operation()
        if name not in store.list_table_names():
            return self._call_operation(on_listed=lambda _, types: self.source_columns.extend(types))
        table = store.table(name)
        # A study's own table without photos or vectors is a copy of its files, so it is cheap to rebuild.
        mirrors_files = bool(self.producers) and not table.has_photos and not store.list_vector_sets(name)
        listed_ids: list[pa.Array] = []

        def check_listing(ids: pa.Array, column_types: Mapping[str, pa.DataType]) -> None:
            listed_ids.append(ids)
            self.source_columns.extend(column_types)
            if not (mirrors_files or self.prune) and (orphan_count := len(_find_unlisted_ids(table, ids))):
                raise PlacelensError(
                    f"Table {name!r} has {orphan_count:,} rows that the study's files do not list, and they "
                    "would change its results.\nGive the study a --store of its own, or add --prune to "
                    "remove those rows and their vectors."
                )

        owned_columns = {column for record in self.producers for column in record.source_columns}
        result = self._call_operation(
            replace=mirrors_files and isinstance(self.step.options["source"], str),
            replace_columns=sorted(owned_columns.union(as_list(self.step.options.get("replace_columns")))),
            on_listed=check_listing,
        )
        if len(orphan_ids := _find_unlisted_ids(table, listed_ids[0])):
            remove_rows(store, name, orphan_ids)
            result.notes.append(f"Removed {len(orphan_ids):,} rows that no file lists.")
        return result

    def _run_embed(self) -> Any:
        """Runs `embed` with explicit settings, and with `prune` drops a study's set that has other settings.

        Otherwise `embed` would inherit omitted settings from the existing set, and reject different ones.
        """
        options = self.step.options
        (output,) = get_step_outputs(self.step)
        overrides: dict[str, Any] = {"name": output.name, "precision": options.get("precision", "faithful")}
        # A tuned encoder has its own mask.
        if "mask" in options or (
            "text" in options and options["encoder"] not in list_tuned_encoders(self.store)
        ):
            overrides["mask"] = self._resolve_mask_words()
        vector_sets = {
            vector_set.name: vector_set for vector_set in self.store.list_vector_sets(output.table)
        }
        if existing := vector_sets.get(output.name):
            requested = {"encoder": options["encoder"], "text": options.get("text"), "mask": None} | overrides
            config = resolve_encoder_config(self.store, output.table, **requested)[1]
            if (
                self.producers
                and config.compute_fingerprint(config.resolve_checkpoint()) != existing.fingerprint
            ):
                if existing.rows.count_rows():
                    self._require_prune(
                        f"Vector set {existing.name!r} was made with other weights or settings"
                    )
                drop_vector_set(self.store, existing)
        return self._call_operation(**overrides)

    def _run_tune(self) -> Any:
        """Runs `tune`, which deletes the vector sets of the encoder that it replaces."""
        for table in self.store.list_table_names():
            for vectors in self.store.list_vector_sets(table):
                if get_tuned_encoder_name(vectors) == self.step.options["name"] and vectors.rows.count_rows():
                    self._require_prune(
                        f"Vector set {vectors.name!r} was made by this step's earlier encoder"
                    )
        return self._call_operation(overwrite=True)

    def _require_prune(self, conflict: str) -> None:
        """Raises unless `prune` allows deleting a result that may have taken hours to compute."""
        if not self.prune:
            raise PlacelensError(
                f"{conflict}.\nGive this step another `name` to keep both, or add --prune to replace it."
            )

    def _resolve_mask_words(self) -> list[str]:
        """Expands the `mask` option, whose items are words, files of words and column references."""
        words: list[str] = []
        mask_columns = get_mask_columns(self.step)
        for item in as_list(self.step.options.get("mask")):
            if item in mask_columns:
                table, column = mask_columns[item]
                values = scan(self.store, table, [column])[0]
                words += values.unique().drop_null().cast(pa.string()).to_pylist()
            elif item in self.step.files:
                words += read_words(item)
            else:
                words.append(item)
        return words

    def _run_detect(self) -> Any:
        """Runs `detect` with explicit settings, and with `prune` replaces a table that has other settings.

        Otherwise `detect` would inherit omitted settings from the existing table, and reject different ones.
        """
        from placelens.operations.detect import DEFAULT_MIN_SCORE, DEFAULT_MODEL

        options = {"model": DEFAULT_MODEL, "min_score": DEFAULT_MIN_SCORE} | self.step.options
        try:
            return self._call_operation(**options)
        except DetectionSettingsMismatchError:
            if not self.producers:
                raise
        self._require_prune("Its table of objects was made with another model or minimum score")
        return self._call_operation(**options, overwrite=True)

    def _run_segment_photos(self) -> Any:
        """Runs `segment_photos` with explicit settings, and with `prune` replaces other columns."""
        from placelens.operations.segment_photos import DEFAULT_MODEL, SegmentSettingsMismatchError

        options = {"model": DEFAULT_MODEL, "classes": []} | self.step.options
        try:
            return self._call_operation(**options)
        except SegmentSettingsMismatchError:
            if not self.producers:
                raise
        self._require_prune("Its columns were made with another model or other classes")
        return self._call_operation(**options, overwrite=True)


def _find_unlisted_ids(table: Table, listed_ids: pa.Array) -> pa.Array:
    return exclude_values(table.read(["id"])["id"], listed_ids)
