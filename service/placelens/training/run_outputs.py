"""Assembles the report and the tables that are stored with a run."""

from dataclasses import asdict
from importlib.metadata import version

import pyarrow as pa

from placelens.training.covariate_effects import describe_covariate_effects
from placelens.training.evaluation import evaluate_variants, select_bootstrap_groups
from placelens.training.experiment import FINAL_VARIANT, HEAD_VARIANT, Variant
from placelens.training.fit_job import FitJob, extract_head_weights
from placelens.training.preparation import PreparedTask
from placelens.training.run_record import RunCounts
from placelens.training.run_report import RunReport
from placelens.training.run_tables import build_run_tables
from placelens.training.subgroups import Subgroups


def build_run_outputs(
    prepared: PreparedTask,
    name: str,
    variants: dict[str, Variant],
    saved_job: FitJob,
    *,
    baselines: bool,
    subgroups: Subgroups | None,
) -> tuple[RunReport, dict[str, pa.Table]]:
    """Returns the report and the tables of run `name`, whose weights come from `saved_job`."""
    dataset = prepared.dataset
    split = prepared.split
    head = variants[HEAD_VARIANT]
    saved_weights = extract_head_weights(variants.get(FINAL_VARIANT, head).get_selected_results()[0])
    positive_index = prepared.positive_class_index
    groups = select_bootstrap_groups(split, dataset.notes)
    resolved_split = {
        "kind": split.kind,
        "description": split.description,
        "folds": len(split.fold_names),
    }
    counts = RunCounts(
        row_count=dataset.examples.row_count,
        unit_count=dataset.examples.unit_count,
        test_unit_count=len(head.test_units),
    )
    report = RunReport(
        name=name,
        task=asdict(dataset.task),
        inputs=prepared.inputs.to_record(),
        from_run=None,
        classes=dataset.classes,
        positive=None if positive_index is None else dataset.classes[positive_index],
        covariates=describe_covariate_effects(
            dataset.covariates, dataset.classes, positive_index, saved_job.shape, saved_weights
        ),
        settings=asdict(saved_job.settings),
        shape=saved_job.shape.model_dump(by_alias=True),
        split=asdict(prepared.split_rule) | resolved_split,
        seed=prepared.seed,
        counts=counts.model_dump(by_alias=True),
        versions={
            "placelens": version("placelens"),
            "torch": version("torch"),
            "tables": prepared.table_versions,
        },
        notes=dataset.notes,
        preparation=prepared.record.model_dump(mode="json"),
        **evaluate_variants(prepared, groups, variants, fits_baselines=baselines, subgroups=subgroups),
    )
    return report, build_run_tables(dataset, split, groups, head)
