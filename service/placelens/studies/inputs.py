"""Resolves the inputs that an operation declares to the store's tables, columns, vector sets and runs."""

from collections.abc import Iterator, Sequence
from typing import Any

from placelens.operations.declaration import Inputs, get_declared_inputs
from placelens.store import Store
from placelens.store.runs import list_run_names, open_run
from placelens.store.sql import find_referenced_columns
from placelens.studies.cache import Dependency
from placelens.studies.cache import DependencyKind as Kind
from placelens.studies.dependencies import (
    get_mask_columns,
    get_referenced_runs,
    get_step_outputs,
    get_step_table,
)
from placelens.studies.planner import Step, import_operation
from placelens.training.inputs import resolve_vector_table
from placelens.utils.iteration import as_list

_NON_COLUMN_OPTIONS = (
    *("name", "encoder", "out", "table", "title"),
    *("description", "comparisons", "display", "featured", "runs", "function"),
)
_RESULT_KINDS = (Kind.TABLE, Kind.COMPUTED_COLUMNS, Kind.PHOTO_COLUMNS, Kind.VECTOR_SET, Kind.RUN)


def load_declared_inputs(step: Step) -> Inputs:
    """Returns the declaration of the step's operation. It imports the operation, which can take seconds."""
    return get_declared_inputs(import_operation(step.operation), step.options)


def get_step_inputs(
    store: Store, step: Step, declared: Inputs, earlier_steps: Sequence[Step]
) -> list[Dependency]:
    """Returns what the step reads, given the store's current tables. A future table has only `id`."""
    inputs = [
        Dependency(Kind.RELEASE, "placelens"),
        *(Dependency(Kind.INPUT_FILE, path) for path in step.files),
        *_InputResolver(store, step, declared, earlier_steps).iterate_inputs(),
    ]
    outputs = get_step_outputs(step)
    return [dependency for dependency in dict.fromkeys(inputs) if dependency not in outputs]


class _InputResolver:
    """Finds the tables, columns, vector sets and runs that one step reads."""

    def __init__(self, store: Store, step: Step, declared: Inputs, earlier_steps: Sequence[Step]) -> None:
        self._store = store
        self._step = step
        self._declared = declared
        self._earlier_steps = earlier_steps
        self._options = step.options
        self._table = get_step_table(step)
        self._existing_tables = set(store.list_table_names())
        self._column_references = self._collect_column_references()
        self._encoders = as_list(step.options.get("encoder"))

    def iterate_inputs(self) -> Iterator[Dependency]:
        declared = self._declared
        yield from self._iterate_vector_inputs()
        for name in self._list_runs():
            yield Dependency(Kind.RUN, name)
            if declared.tracking != "self" and declared.encoder_use != "none":
                yield from self._iterate_run_data(name)
        if self._step.operation == "segment_photos" and "model" in self._options:
            yield Dependency(Kind.SEGMENTER, self._options["model"])
        if declared.tracking == "columns":
            yield from self._iterate_column_inputs()
        elif declared.tracking == "tables":
            yield from self._iterate_table_inputs()
        if declared.reads_key_columns:
            yield from self._iterate_key_columns()
        if declared.reads_earlier_results:
            yield from self._iterate_earlier_results()

    @property
    def _vector_table(self) -> str:
        return self._resolve_vector_table(self._table)

    def _resolve_vector_table(self, table: str) -> str:
        return resolve_vector_table(self._store, table) if table in self._existing_tables else table

    def _collect_column_references(self) -> list[str]:
        """Returns the implicit columns, and every string in the options that may name a column."""
        options = {name: value for name, value in self._options.items() if name not in _NON_COLUMN_OPTIONS}
        references = list(_iterate_strings(options))
        suffixed = [
            f"{prefix}_{suffix}" for prefix in references for suffix in self._declared.column_suffixes
        ]
        return ["id", *self._declared.implicit_columns, *references, *suffixed]

    def _list_runs(self) -> list[str]:
        """Returns the runs that the step names directly, as a tuned encoder, or as the table runs/NAME."""
        tuned_encoders = self._store.catalog.list_entries("encoders/")
        encoder_names = (encoder.partition("@")[0] for encoder in self._encoders)
        runs = get_referenced_runs(self._step) + [name for name in encoder_names if name in tuned_encoders]
        if self._table.startswith("runs/"):
            runs.append(self._table.split("/")[1])
        return runs

    def _iterate_run_data(self, name: str) -> Iterator[Dependency]:
        """Yields the run's source data, which a step reads again unless it only copies the folds."""
        reads_only_folds = (
            self._options.get("split") == f"same:{name}" and self._options.get("from_run") != name
        )
        if reads_only_folds or name not in list_run_names(self._store):
            return
        record = open_run(self._store, name).read_record()
        table = record["task"]["table"]
        yield from self._find_columns(table, [*self._column_references, *_iterate_strings(record["task"])])
        vector_table = self._resolve_vector_table(table)
        for vector_set in record["inputs"]["sets"]:
            yield Dependency(Kind.VECTOR_SET, vector_set["name"], vector_table)
        if self._declared.reads_photos:  # those of `table`, which defaults to the run's
            yield _get_pixel_dependency(self._resolve_vector_table(self._options.get("table", table)))

    def _iterate_column_inputs(self) -> Iterator[Dependency]:
        yield from self._find_columns(self._table, self._column_references)
        yield from self._find_columns(self._vector_table, ["id", *self._declared.implicit_columns])
        for table, column in get_mask_columns(self._step).values():
            yield from self._find_columns(table, [column])
        if self._declared.reads_photos:
            yield _get_pixel_dependency(self._vector_table)

    def _iterate_table_inputs(self) -> Iterator[Dependency]:
        declared = self._declared
        whole_tables = self._find_tables(declared.whole_table_options)
        tables = self._find_tables(declared.table_options) | whole_tables | set(declared.tables)
        for name in sorted(tables & self._existing_tables):
            yield Dependency(Kind.TABLE, name)
            if name in whole_tables:
                yield from (
                    Dependency(Kind.COLUMN, column, name) for column in self._store.list_columns(name)
                )
            else:
                yield from self._find_columns(name, self._column_references)

    def _find_tables(self, option_names: Sequence[str]) -> set[str]:
        """Returns the table part of each value of these options. A value may be comma-separated."""
        options = self._options | {"table": self._table}
        values = (value for name in option_names for value in _iterate_strings(options.get(name)))
        return {name.strip() for value in values for name in value.partition(".")[0].split(",")}

    def _iterate_key_columns(self) -> Iterator[Dependency]:
        """Yields the stored columns, and those that earlier steps join or derive, which may be keys."""
        earlier_outputs = {
            output
            for step in self._earlier_steps
            if step.operation in ("join", "derive")
            for output in get_step_outputs(step)
        }
        for table in sorted({self._table, self._vector_table} & self._existing_tables):
            columns = [name for name in self._store.table(table).schema.names if name != "uri"]
            for computed in self._store.list_computed_columns(table):
                if Dependency(Kind.COMPUTED_COLUMNS, computed.name, table) in earlier_outputs:
                    columns += computed.columns
            yield from (Dependency(Kind.COLUMN, name, table) for name in columns if not name.startswith("_"))

    def _iterate_vector_inputs(self) -> Iterator[Dependency]:
        encoder_use = self._declared.encoder_use
        for name in self._encoders if encoder_use != "none" else ():
            reads_only_model = encoder_use == "model" and "@" not in name  # a text set names its column
            yield Dependency(Kind.ENCODER if reads_only_model else Kind.VECTOR_SET, name, self._vector_table)
        if self._declared.selects_vector_set:
            yield Dependency(Kind.ALL_VECTOR_SETS, "", self._vector_table)

    def _iterate_earlier_results(self) -> Iterator[Dependency]:
        for step in self._earlier_steps:
            yield from (output for output in get_step_outputs(step) if output.kind in _RESULT_KINDS)
            # A report's methods section lists the hashes of the input files.
            yield from (Dependency(Kind.INPUT_FILE, path) for path in step.files)
            if step.operation in ("add", "collect"):
                yield from self._find_columns(get_step_table(step), self._column_references)

    def _find_columns(self, table: str, references: Sequence[str]) -> list[Dependency]:
        """Returns the columns of `table` whose names occur in `references`, which are names or SQL."""
        columns = self._store.list_columns(table) if table in self._existing_tables else ["id"]
        names = find_referenced_columns("\n".join(references), columns)
        return [Dependency(Kind.COLUMN, name, table) for name in names]


def _get_pixel_dependency(table: str) -> Dependency:
    """Returns the column that changes whenever a photo's content does."""
    return Dependency(Kind.COLUMN, "_revision", table)


def _iterate_strings(value: Any) -> Iterator[str]:
    """Yields every string in nested lists and dict values."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_strings(item)
