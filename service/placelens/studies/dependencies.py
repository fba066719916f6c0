"""What a step writes, and the runs and columns that its options refer to."""

import re
from typing import NamedTuple

from placelens.analysis.vector_column_names import ClusterNames, get_concept_group_name
from placelens.geospatial.derived_columns import get_derived_table_name
from placelens.geospatial.join_columns import get_join_table_name
from placelens.pipeline.encoder_config import EncoderConfig
from placelens.query.result_tables import get_run_name, is_run_table
from placelens.store.computed import WHOLE_TABLE_GROUP
from placelens.store.names import to_prediction_column_name
from placelens.store.photo_columns import (
    QUALITY_FUNCTION_NAME,
    get_function_group_name,
    get_segment_group_name,
)
from placelens.studies.cache import Dependency
from placelens.studies.cache import DependencyKind as Kind
from placelens.studies.planner import Step
from placelens.utils.iteration import as_list

_DEFAULT_OUTPUT_TABLES = {"pair": "pairs", "sample": "points", "detect": "objects"}


class ColumnReference(NamedTuple):
    table: str
    column: str


def get_step_table(step: Step) -> str:
    """Returns the step's `table` option, or its operation's default."""
    options = step.options
    if step.operation == "collect" and "table" not in options:
        census_tables = {"tracts": "tracts", "acs": f"acs{options.get('year')}"}
        return census_tables.get(options.get("service", ""), "photos")
    return options.get("table", "photos")


def get_step_outputs(step: Step) -> list[Dependency]:
    """Returns what the step writes."""
    options = step.options
    table = get_step_table(step)
    outputs = [Dependency(Kind.OUTPUT_FILE, options["out"])] if "out" in options else []
    match step.operation:
        case "aggregate_columns":
            name = options.get("name", "")
            outputs += [
                Dependency(Kind.COMPUTED_COLUMNS, WHOLE_TABLE_GROUP, name),
                Dependency(Kind.TABLE, name),
            ]
        case "add" | "collect" | "cut_panoramas":
            outputs += [Dependency(Kind.TABLE, table), Dependency(Kind.PHOTO_FILES, "", table)]
            outputs += [Dependency(Kind.VECTOR_SET, name, table) for name in as_list(options.get("vectors"))]
        case "pair" | "sample" | "detect":
            name = options.get("name", _DEFAULT_OUTPUT_TABLES[step.operation])
            outputs.append(Dependency(Kind.TABLE, name))
        case "embed":
            precision = options.get("precision", "faithful")
            config = EncoderConfig(options["encoder"], precision, options.get("text"))
            outputs.append(Dependency(Kind.VECTOR_SET, options.get("name", config.default_set_name), table))
        case "join":
            name = get_join_table_name(options.get("other", ""), options.get("prefix", ""))
            outputs.append(Dependency(Kind.COMPUTED_COLUMNS, name, table))
        case "derive":
            name = get_derived_table_name(options.get("column", ""))
            outputs.append(Dependency(Kind.COMPUTED_COLUMNS, name, table))
        case "duplicates":
            outputs.append(Dependency(Kind.COMPUTED_COLUMNS, "duplicates", table))
        case "cluster_photos":
            outputs.append(Dependency(Kind.COMPUTED_COLUMNS, ClusterNames(options.get("name")).group, table))
        case "score_concepts":
            name = get_concept_group_name(options.get("name", "concept"))
            outputs.append(Dependency(Kind.COMPUTED_COLUMNS, name, table))
        case "predict":
            prefix = to_prediction_column_name(options.get("name") or options.get("run", "words"))
            outputs.append(Dependency(Kind.COMPUTED_COLUMNS, f"{prefix}_prediction", table))
        case "apply_function" | "measure_quality":
            name = get_function_group_name(options.get("name", QUALITY_FUNCTION_NAME))
            outputs.append(Dependency(Kind.PHOTO_COLUMNS, name, table))
        case "segment_photos":
            name = get_segment_group_name(options.get("name", "segments"))
            outputs.append(Dependency(Kind.PHOTO_COLUMNS, name, table))
        case "train_segmenter":
            outputs.append(Dependency(Kind.SEGMENTER, options.get("name", "")))
        case "train" | "tune" | "import_run":
            outputs.append(Dependency(Kind.RUN, options["name"]))
    return outputs


def get_referenced_runs(step: Step) -> list[str]:
    """Returns the names of the runs in this store that the step's options refer to."""
    if "run_store" in step.options:
        return []
    runs = [name for option in ("run", "runs", "from_run") for name in as_list(step.options.get(option))]
    if is_run_table(other := step.options.get("other", "")):
        runs.append(get_run_name(other))
    splits = as_list(step.options.get("split"))
    return runs + [split.removeprefix("same:") for split in splits if split.startswith("same:")]


def get_mask_columns(step: Step) -> dict[str, ColumnReference]:
    """Returns the parsed form of each `mask` item that is written as column:TABLE.COLUMN."""
    matches = (re.fullmatch(r"column:([\w-]+)\.(.+)", item) for item in as_list(step.options.get("mask")))
    return {match[0]: ColumnReference(match[1], match[2]) for match in matches if match}
