"""Tries a function on a job's first photos, to learn its columns before any stored value is replaced."""

from contextlib import closing
from dataclasses import replace
from functools import partial

import pyarrow as pa

from placelens.encoders.base import Record
from placelens.pipeline.column_job import ColumnModel
from placelens.pipeline.functions import outputs
from placelens.pipeline.functions.model import FunctionModel
from placelens.pipeline.inference import InferenceEngine, InferenceResult
from placelens.pipeline.row_queue import RowQueue
from placelens.pipeline.runner import ExecutionPlan
from placelens.utils.errors import PlacelensError, format_list

_MAX_TRIAL_ROWS = 1_024


def create_column_model(
    model: FunctionModel, plan: ExecutionPlan, rows: RowQueue, stored_schema: pa.Schema | None
) -> ColumnModel:
    """A `ModelFactory`, given `model`. The photos of the trial are not computed again."""
    if plan.use_ray:
        model.reference.serialize_function()
    if stored_schema is not None:
        return ColumnModel(replace(model, schema=stored_schema), stored_schema)
    if plan.use_ray and model.schema is not None:  # the driver may lack the workers' GPUs
        return ColumnModel(model, model.schema)
    trials, schema = _run_trial(model, rows)
    if model.schema is None:
        outputs.check_schema(schema)
        trials = [(task_rows, _convert_records(result, schema)) for task_rows, result in trials]
    return ColumnModel(replace(model, schema=schema), schema, trial_results=trials)


def _run_trial(
    model: FunctionModel, rows: RowQueue
) -> tuple[list[tuple[pa.Table, InferenceResult]], pa.Schema]:
    """Processes batches until a photo has succeeded and every column has a type."""
    trials = []
    records: list[Record] = []
    errors: list[str] = []
    schema = pa.schema([])
    load_encoder = partial(model.load_encoder, "cpu", 1, 1)
    with closing(
        InferenceEngine(load_encoder, model.output_spec, device="cpu", cores=1, job_size=1)
    ) as engine:
        while len(records) + len(errors) < _MAX_TRIAL_ROWS:
            rows.wait_for_rows(model.batch_size)
            if not len(rows):
                break
            task_rows = rows.read_rows(rows.take_row_ids(model.batch_size))
            result = engine.process_rows(task_rows)
            trials.append((task_rows, result))
            reasons = result.details["error"].to_pylist()
            for uri, record, reason in zip(
                task_rows["uri"].to_pylist(), result.outputs, reasons, strict=True
            ):
                if reason is None:
                    records.append(record)
                else:
                    errors.append(f"{uri}: {reason}")
            schema = outputs.infer_schema(records) if model.schema is None else model.schema
            if records and len(schema) and not outputs.list_untyped_columns(schema):
                return trials, schema
    if errors and not records:
        hint = "\nIf only later photos can succeed, start with --where." if len(rows) else ""
        raise PlacelensError(
            f"All {len(errors):,} photos that were tried failed, so nothing was stored. "
            f"The first: {errors[0]}{hint}"
        )
    untyped_columns = outputs.list_untyped_columns(schema) or ["any column"]
    raise PlacelensError(
        f"{model.reference.name} gave no storable value for {format_list(untyped_columns)} "
        f"in {len(records):,} photos, so the type is unknown. Return numbers, text, booleans or lists, "
        "or declare the types with --columns."
    )


def _convert_records(result: InferenceResult, schema: pa.Schema) -> InferenceResult:
    """Converts the records of `result` in place, and fails the rows that do not fit `schema`."""
    reasons = result.details["error"].to_pylist()
    for index, record in enumerate(result.outputs):
        try:
            if reasons[index] is None:
                result.outputs[index] = outputs.convert_record(record, schema)
        except outputs.InvalidOutputError as error:
            reasons[index] = str(error)
    details = result.details.drop_columns("error").append_column("error", pa.array(reasons, pa.string()))
    return replace(result, details=details)
