"""Builds a report's sections on runs, from the store and from other operations."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from placelens.geospatial.geodesy import IndexArray, extract_coordinates
from placelens.geospatial.regions import find_regions
from placelens.operations.compare import compare
from placelens.query.scan import scan
from placelens.reporting.document import Block, Heading, Paragraph, join_phrases
from placelens.reporting.galleries import GalleryBuilder
from placelens.reporting.map_features import MapFeatures
from placelens.reporting.runs import LoadedRun
from placelens.reporting.sections import comparison, interpretation, performance
from placelens.reporting.sections.geography import build_map_blocks
from placelens.reporting.sections.model_table import PairedMetrics, build_model_rows
from placelens.reporting.sections.performance import Breakdown
from placelens.retrieval.read_cache import get_table_columns
from placelens.store import Store
from placelens.store.database import align_rows
from placelens.store.names import find_column
from placelens.training.inputs import resolve_vector_table
from placelens.training.label_changes import describe_label_changes
from placelens.utils.errors import PlacelensError, format_list

_CONFUSION_CANDIDATE_COUNT = 60


@dataclass(frozen=True)
class ComparisonTables:
    """A task's comparison tables, keyed by title and then by row label (and column label)."""

    ablation_tables: dict[str, dict[str, LoadedRun]]
    transfer_tables: dict[str, dict[str, dict[str, LoadedRun]]]
    # By title, where a display name makes the title differ from the name of the table's files.
    file_names: dict[str, str] = field(default_factory=dict)


@dataclass
class RunSectionBuilder:
    """Builds the blocks for each task, given the options of `report`. Omissions are appended to `notes`."""

    store: Store
    by: str | None
    regions: str | None
    cases: list[str]
    gradcam: int
    seed: int
    private_tables: set[str]  # tables whose photos must not be mapped individually
    notes: list[str]
    warnings: list[str] = field(default_factory=list)  # shown in their sections, and returned with `notes`
    failure_count: int = 0
    _breakdowns: dict[str, Breakdown | None] = field(default_factory=dict)

    def validate_options(self, runs: Sequence[LoadedRun], featured: Sequence[LoadedRun]) -> None:
        """Raises if `by` or any of `cases` applies to no run."""
        if self.by and not any(find_column(self.by, self.store.list_columns(run.table)) for run in runs):
            raise PlacelensError(f"No run's table has a column {self.by!r}. Add it with `placelens join`.")
        attention_runs = [run for run in featured if run.attention]
        missing_cases = [
            case
            for case in self.cases
            if not any(interpretation.select_cases(run, [case]) for run in attention_runs)
        ]
        if missing_cases:
            raise PlacelensError(
                f"No featured run with attention tested {format_list(missing_cases)}. Change --cases."
            )

    def build_task_blocks(
        self, runs: Sequence[LoadedRun], tables: ComparisonTables, featured: Sequence[str]
    ) -> Iterator[Block]:
        """Yields one task's section: its data, comparisons, curves and the `featured` runs in detail."""
        first_run = runs[0]
        galleries = GalleryBuilder(
            photos=get_table_columns(self.store, resolve_vector_table(self.store, first_run.table), []),
            pairs=get_table_columns(self.store, first_run.table, []) if first_run.paired else None,
        )
        heading = f"Predicting {first_run.label_names.name} for each {first_run.unit_name}"
        if first_run.table != "photos" and not first_run.label_names.is_named:
            heading += f" of the table “{first_run.table}”"
        yield Heading(heading)
        yield from _build_caution_paragraphs(runs)
        for run in runs:
            label_notes = describe_label_changes(self.store, run.name)
            self.warnings += label_notes
            yield from (Paragraph(run.rewrite_note(note), caution=True) for note in label_notes)
        yield from performance.build_data_blocks(first_run, self._get_breakdown(first_run), galleries)

        yield from self._build_ablation_blocks(tables)
        for title, transfer_table in tables.transfer_tables.items():
            yield from comparison.build_transfer_blocks(title, transfer_table)
        yield from (performance.build_grid_table(run) for run in runs if run.record["grid"])

        if panel_runs := _label_panel_runs(runs, tables, featured):
            yield from comparison.build_curve_blocks(panel_runs)
            leading_names = [
                run.name for table in tables.ablation_tables.values() for run in list(table.values())[:3]
            ]
            yield from comparison.build_confusion_blocks(panel_runs, [*featured, *leading_names])
        if first_run.classes:
            for run_pair in _list_leading_pairs(runs, tables):
                yield from comparison.build_disagreement_blocks(run_pair, galleries)
        for run in runs:
            if run.name in featured and len(run.predictions):
                yield from self._build_featured_blocks(run, galleries, is_first_of_task=run is first_run)

    def _build_ablation_blocks(self, tables: ComparisonTables) -> Iterator[Block]:
        """Yields each ablation table and its breakdown. A reference run's baselines appear only once."""
        reference_runs: list[LoadedRun] = []
        for title, table in tables.ablation_tables.items():
            reference_run = next(iter(table.values()))
            is_first_of_task = not reference_runs
            file_name = tables.file_names.get(title, title)
            pairings, caveats = self._compare_with_reference(table)
            rows = build_model_rows(table, pairings, with_baselines=reference_run not in reference_runs)
            if reference_run.record["photos_help"] is None and (is_first_of_task or len(table) == 1):
                caveats.insert(0, reference_run.rewrite_note(reference_run.record["verdict"]))
            yield from comparison.build_ablation_blocks(
                file_name, title, rows, caveats, is_first_of_task=is_first_of_task
            )
            reference_runs.append(reference_run)
            breakdowns = {
                label: breakdown for label, run in table.items() if (breakdown := self._get_breakdown(run))
            }
            if breakdowns:
                yield from performance.build_breakdown_blocks(
                    file_name, title, breakdowns, with_finding=is_first_of_task
                )

    def _compare_with_reference(
        self, table: Mapping[str, LoadedRun]
    ) -> tuple[dict[str, PairedMetrics], list[str]]:
        """Returns each run's metrics paired with the table's first run's, and caveats on comparability."""
        (_, reference_run), *other_runs = table.items()
        pairings = {}
        labels_by_note: dict[str, list[str]] = {}
        for label, run in other_runs:
            try:
                result = compare(self.store, reference_run.name, run.name)
                reference_metrics, metrics = result.runs
                pairings[label] = PairedMetrics(metrics, reference_metrics, metrics["difference"])
                notes = result.notes
            except PlacelensError as error:
                notes = [str(error)]
            for note in notes:
                text = reference_run.rewrite_note(note.replace("rows or bags", reference_run.unit_noun))
                labels_by_note.setdefault(text, []).append(f"“{label}”")
        caveats = [
            f"{join_phrases(labels)}, against the first row: {note}"
            for note, labels in labels_by_note.items()
        ]
        return pairings, caveats

    def _build_featured_blocks(
        self, run: LoadedRun, galleries: GalleryBuilder, *, is_first_of_task: bool
    ) -> Iterator[Block]:
        """Yields a featured run's tables by class and fold, its maps and its galleries."""
        yield Heading(f"“{run.display_name}” in detail", level=3)
        if run.classes:
            yield performance.build_class_table(run)
        if len(run.record["folds"]) > 1:
            yield performance.build_fold_table(run)
        cases = interpretation.select_cases(run, self.cases) if run.attention and galleries.has_photos else {}
        unit_features, row_points = self._load_map_features(run)
        if unit_features and unit_features.has_location.any():
            yield from build_map_blocks(
                run,
                unit_features,
                row_points=row_points if is_first_of_task else None,
                breakdown=self._get_breakdown(run),
                cases=cases,
                seed=self.seed,
                with_finding=is_first_of_task,
            )
        if run.attention:
            yield from interpretation.build_case_study_blocks(
                run, run.attention, cases, galleries, is_user_choice=bool(self.cases)
            )
            yield from interpretation.build_attention_blocks(run, run.attention, galleries)
        image_vector_sets = [
            vector_set
            for vector_set in run.record["inputs"]["sets"]
            if not (vector_set["encoder"] or {}).get("text")
        ]
        if not (galleries.has_photos and image_vector_sets):
            return
        if run.classes and not (run.bag or run.paired):
            from placelens.operations.confusions import confusions

            with self._record_error_as_note(f"“{run.display_name}” has no nearest confusions"):
                vector_set_name = image_vector_sets[0]["name"]
                pairs = confusions(
                    self.store,
                    label=run.label,
                    k=_CONFUSION_CANDIDATE_COUNT,
                    encoder=vector_set_name,
                    table=run.table,
                    where=run.record["task"]["where"],
                )
                yield from interpretation.build_nearest_confusion_blocks(
                    run, pairs, vector_set_name, galleries
                )
        if self.gradcam and image_vector_sets[0]["encoder"]:
            from placelens.operations.explain import explain

            with self._record_error_as_note(f"“{run.display_name}” has no Grad-CAM", is_transient=True):
                rows = interpretation.select_rows_to_explain(run, self.gradcam)
                heatmaps = explain(self.store, run.name, ids=list(rows), limit=len(rows)).maps
                yield interpretation.build_gradcam_gallery(run, rows, heatmaps, galleries)

    @contextmanager
    def _record_error_as_note(self, prefix: str, *, is_transient: bool = False) -> Iterator[None]:
        """Turns a `PlacelensError` into a note, so that a missing model or photo does not fail the report."""
        try:
            yield
        except PlacelensError as error:
            self.notes.append(f"{prefix}. {error}")
            if is_transient:
                self.failure_count += 1

    def _read_columns(self, run: LoadedRun, names: Sequence[str]) -> pa.Table | None:
        """Reads the columns `names`, aligned with the run's rows. Returns None if any is missing."""
        available_columns = self.store.list_columns(run.table)
        if not all(find_column(name, available_columns) for name in names):
            return None
        return align_rows(scan(self.store, run.table, ["id", *names]), run.rows["id"]).select(names)

    def _get_breakdown(self, run: LoadedRun) -> Breakdown | None:
        """Returns the run's cached breakdown by the column `by`, or None if there is no such column."""
        if self.by and run.name not in self._breakdowns:
            values = self._read_columns(run, [self.by])
            self._breakdowns[run.name] = Breakdown(run, self.by, values[0]) if values else None
        return self._breakdowns.get(run.name)

    def _load_map_features(self, run: LoadedRun) -> tuple[MapFeatures | None, MapFeatures | None]:
        """Returns the features of the run's units and rows. A bag without a polygon is at its first photo."""
        is_private = run.table in self.private_tables or find_column(
            "post_id", self.store.list_columns(run.table)
        )
        coordinates = None if is_private else self._read_columns(run, ["lon", "lat"])
        points = MapFeatures.from_points(*extract_coordinates(coordinates)) if coordinates else None
        # Sparse coordinates from EXIF tags do not make a useful map, and may be people's homes.
        if points and not points.has_location.mean() > 0.5:
            points = None
        regions = self.regions if run.bag else None
        if match := find_regions(self.store, run.table, run.bag or "id", run.units.ids, regions):
            return MapFeatures.from_regions(
                *match, self._find_regions_with_rows(run, match[0], regions)
            ), points
        if not points:
            return None, None
        if run.bag:
            self.notes.append(
                f"No map has the {run.unit_name} of “{run.display_name}”, so its {run.unit_noun} are dots, "
                "with no spillover test. Add the map with `placelens add`, and name it with --regions."
            )
        return MapFeatures(points.boxes[run.units.first_row_indices]), points

    def _find_regions_with_rows(
        self, run: LoadedRun, geometry: pa.ChunkedArray, regions: str | None
    ) -> IndexArray | None:
        """Returns the indices in `geometry` of the regions that have any row of the run's table."""
        column = find_column(run.bag or "id", self.store.list_columns(run.table))
        if column is None:
            return None
        keys = pc.unique(scan(self.store, run.table, [column])[column]).drop_null()
        match = find_regions(self.store, run.table, column, keys, regions)
        return match[1] if match and match[0].equals(geometry) else None


def _label_panel_runs(
    runs: Sequence[LoadedRun], tables: ComparisonTables, featured: Sequence[str]
) -> dict[str, LoadedRun]:
    """Returns the featured and compared `runs` by panel title: the run's first table label, or its name."""
    labels = {run.name: run.display_name for run in runs if run.name in featured}
    for table in tables.ablation_tables.values():
        for label, run in table.items():
            if run in runs and labels.get(run.name, run.display_name) == run.display_name:
                labels[run.name] = label
    # Two tables may give the same label to different runs.
    label_counts = Counter(labels.values())
    runs_by_name = {run.name: run for run in runs}
    return {label if label_counts[label] == 1 else name: runs_by_name[name] for name, label in labels.items()}


def _list_leading_pairs(runs: Sequence[LoadedRun], tables: ComparisonTables) -> list[dict[str, LoadedRun]]:
    """Returns the first two runs of each ablation table by label, where both are in `runs`, once per pair."""
    pairs: dict[frozenset[LoadedRun], dict[str, LoadedRun]] = {}
    for table in tables.ablation_tables.values():
        pair = dict(list(table.items())[:2])
        if len(set(pair.values())) == 2 and all(run in runs for run in pair.values()):
            pairs.setdefault(frozenset(pair.values()), pair)
    return list(pairs.values())


def _build_caution_paragraphs(runs: Sequence[LoadedRun]) -> Iterator[Paragraph]:
    """Yields each distinct training note once, prefixed with its runs unless it applies to all."""
    run_names_by_note: dict[str, list[str]] = {}
    for run in runs:
        notes = list(run.record["notes"])
        if forgotten_count := run.record.get("forgotten_rows"):
            notes.append(
                f"{forgotten_count:,} rows have since been forgotten. They count in the tables, but are not "
                "shown."
            )
        for note in notes:
            run_names_by_note.setdefault(run.rewrite_note(note), []).append(f"“{run.display_name}”")
    for note, names in run_names_by_note.items():
        yield Paragraph(note if len(names) == len(runs) else f"{format_list(names, 6)}: {note}", caution=True)
