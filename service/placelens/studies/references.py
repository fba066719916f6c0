"""Resolves the options that depend on earlier steps: the table of `predict`, and the contents of `report`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from placelens.store import Store
from placelens.store.runs import list_run_names, open_run
from placelens.studies.fingerprints import hash_file
from placelens.studies.planner import TRAINING_OPERATIONS, Step, sanitize_run_name
from placelens.studies.spec import StudyFile, StudyKeyError
from placelens.utils.iteration import as_list


def resolve_references(store: Store, file: StudyFile, variant: str, steps: Sequence[Step]) -> list[Step]:
    """Returns `steps` with the options that depend on earlier steps filled in."""
    resolved_steps: list[Step] = []
    for step in steps:
        options = step.options
        if step.operation == "report":
            options = _build_report_options(file, variant, step, resolved_steps)
        elif step.operation == "predict" and "table" not in options and "run" in options:
            options = options | {"table": _find_run_table(store, step, resolved_steps)}
        resolved_steps.append(replace(step, options=options))
    return resolved_steps


def describe_data_versions(steps: Sequence[Step]) -> list[str]:
    """Returns a sentence with the hashes of the steps' input files for a report's methods, or no sentence."""
    digests = {path: hash_file(path) for step in steps for path in step.files}
    entries = [f"{os.path.basename(path)} ({digest[:12]})" for path, digest in digests.items() if digest]
    if not entries:
        return []
    return [f"The input files, with the start of their SHA-256, are {', '.join(entries)}."]


def _find_run_table(store: Store, step: Step, earlier_steps: Sequence[Step]) -> str:
    """Returns the table on which the step's `run` is trained."""
    run = step.options["run"]
    for earlier_step in earlier_steps:
        makes_run = earlier_step.operation in (*TRAINING_OPERATIONS, "import_run")
        if makes_run and earlier_step.options["name"] == run:
            return earlier_step.options.get("table", "photos")
    if run not in list_run_names(store):
        raise StudyKeyError(
            f"steps.{step.key}.run", f"no earlier step makes run {run!r}. Correct `run`, or give `table`."
        )
    return open_run(store, run).read_record()["task"]["table"]


class _RunResolver:
    """Resolves a report's references to runs. A step's key stands for its runs; a skipped step has none."""

    def __init__(self, file: StudyFile, earlier_steps: Sequence[Step], run_names: Mapping[str, str]) -> None:
        self._run_names = run_names  # display names, by run
        self._specs = file.study.steps
        self.training_steps = [step for step in earlier_steps if step.operation in TRAINING_OPERATIONS]
        enabled_keys = {step.key for step in earlier_steps}
        self._skipped_grid_prefixes = tuple(
            f"{key}-" for key, spec in self._specs.items() if spec.each and key not in enabled_keys
        )

    def resolve_runs(self, references: Any) -> dict[str, str]:
        """Returns the names of the referenced runs, by their row label in a report."""
        runs = {}
        for reference in map(str, as_list(references)):
            if reference not in self._specs and not reference.startswith(self._skipped_grid_prefixes):
                runs[reference] = sanitize_run_name(reference)
            for step in self.training_steps:
                if step.key == reference:
                    label = self._run_names.get(step.options["name"])
                    runs[label if label and label not in runs else step.name] = step.options["name"]
        return runs

    def resolve_comparison(self, rows: Any) -> dict[str, Any]:
        """Returns a comparison table as {label: run}, or as {row: {column: run}} for a grid with two axes."""
        if isinstance(rows, dict):
            cells = {label: self._resolve_row(row) for label, row in rows.items()}
            return {label: cell for label, cell in cells.items() if cell}
        matrix: dict[str, Any] = {}
        for step in self.training_steps:
            if step.key == rows and len(step.grid_values) == 2:
                row_label, column_label = step.grid_values
                matrix.setdefault(row_label, {})[column_label] = step.options["name"]
        return matrix or self.resolve_runs(rows)

    def _resolve_row(self, row: Any) -> dict[str, Any] | str | None:
        if isinstance(row, dict):
            return self.resolve_comparison(row)
        return next(iter(self.resolve_runs(row).values()), None)


def _build_report_options(
    file: StudyFile, variant: str, report: Step, earlier_steps: Sequence[Step]
) -> dict[str, Any]:
    """Returns the report's options with the study's defaults added, and step keys replaced by run names."""
    study = file.study
    display = report.options["display"]
    run_names = {
        step.options["name"]: step.about
        for step in earlier_steps
        if step.operation in TRAINING_OPERATIONS and step.about
    } | display.get("runs", {})
    resolver = _RunResolver(file, earlier_steps, run_names)
    variant_about = study.variants[variant].about if study.variants else ""
    report_name = f"{file.name}-{variant}" if variant else file.name
    options: dict[str, Any] = {
        "runs": [step.key for step in resolver.training_steps],
        "title": study.title,
        "description": " ".join(f"{study.about} {variant_about}".split()),
        "out": str(file.directory / "reports" / report_name),
    } | report.options
    options["display"] = display | {"runs": run_names}
    options["synthetic"] = study.synthetic or options.get("synthetic", False)
    for option in options.keys() & {"runs", "featured"}:
        runs = (run for name in as_list(options[option]) for run in resolver.resolve_runs(name).values())
        options[option] = list(dict.fromkeys(runs))
    if isinstance(options.get("comparisons"), dict):
        tables = {title: resolver.resolve_comparison(rows) for title, rows in options["comparisons"].items()}
        # Where settings skip all but one of its runs, a comparison cannot answer its question.
        reduced_titles = [
            title
            for title, table in tables.items()
            if len(table) == 1 < _count_rows(options["comparisons"][title])
        ]
        options["comparisons"] = _drop_redundant_tables(tables, reduced_titles)
        options["display"]["questions"] = {
            title: question
            for title, question in display.get("questions", {}).items()
            if title not in reduced_titles
        }
    if "trends" in options:
        options["trends"] = [
            trend_options
            for reference in as_list(options["trends"])
            for trend_options in _resolve_trends(file, reference, earlier_steps)
        ]
    source = f"The study file is {file.name}.toml" + (f", in its {variant} variant." if variant else ".")
    options["methods"] = [source, *as_list(options.get("methods"))]
    return options


def _count_rows(comparison: Any) -> int:
    """Returns the number of rows that a comparison lists in the study file."""
    return len(comparison) if isinstance(comparison, list | dict) else 1


def _drop_redundant_tables(
    tables: Mapping[str, dict[str, Any]], reduced_titles: Sequence[str]
) -> dict[str, Any]:
    """Drops the empty tables, and those of `reduced_titles` whose only run leads an earlier table."""
    remaining_tables = {}
    first_rows = []
    for title, table in tables.items():
        first_row = next(iter(table.values()), None)
        if table and not (title in reduced_titles and first_row in first_rows):
            remaining_tables[title] = table
            first_rows.append(first_row)
    return remaining_tables


def _resolve_trends(file: StudyFile, reference: Any, earlier_steps: Sequence[Step]) -> list[Any]:
    """Replaces a step's key with the options of its steps. Any other value is passed on unchanged."""
    if not isinstance(reference, str) or reference not in file.study.steps:
        return [reference]
    return [
        {name: value for name, value in step.options.items() if name not in ("out", "pdf")}
        for step in earlier_steps
        if step.key == reference
    ]
