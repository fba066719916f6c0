"""The `report` operation."""

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from placelens.operations import trends as trends_operation
from placelens.operations._report_sections import ComparisonTables, RunSectionBuilder
from placelens.operations.declaration import Inputs, Options, declare_inputs
from placelens.operations.trends import TRENDS_INPUTS
from placelens.query.scan import scan
from placelens.reporting.display_names import DisplayNames, parse_display_names
from placelens.reporting.document import Block, Document, Heading, Paragraph
from placelens.reporting.filter_text import describe_filter
from placelens.reporting.methods import build_run_index, format_methods_paragraph
from placelens.reporting.publishing import ReportResult, validate_report_path, write_report
from placelens.reporting.runs import LoadedRun
from placelens.reporting.sections.interpretation import MAX_CASES
from placelens.reporting.sections.word_cloud import build_word_cloud_blocks
from placelens.reporting.trend_methods import format_trends_methods
from placelens.store import Store
from placelens.store.names import find_column
from placelens.store.pair_tables import PAIR_ID_COLUMNS
from placelens.store.runs import list_run_names, open_run
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.iteration import as_list
from placelens.utils.progress import ProgressCallback, discard_progress

_MAX_RUNS = 200
_MAX_GRADCAM_PHOTOS = 60


class _TextColumn(NamedTuple):
    """The source of a word cloud."""

    table: str
    column: str


def _list_inputs(options: Options) -> Inputs:
    trend_options = [item for item in as_list(options.get("trends")) if isinstance(item, Mapping)]
    return replace(
        TRENDS_INPUTS,
        implicit_columns=(*TRENDS_INPUTS.implicit_columns, *PAIR_ID_COLUMNS, "licence"),
        table_options=("table", "regions", "words"),
        tables=[
            str(item[name]).partition(".")[0]
            for item in trend_options
            for name in TRENDS_INPUTS.table_options
            if item.get(name)
        ],
    )


@declare_inputs(_list_inputs)
def report(
    store: Store,
    runs: str | Sequence[str] = (),
    *,
    out: str | os.PathLike[str] = "placelens-report",
    title: str | None = None,
    description: str | None = None,
    synthetic: bool = False,
    comparisons: Mapping[str, Sequence[str] | Mapping[str, str | Mapping[str, str]]] | None = None,
    featured: Sequence[str] | None = None,
    by: str | None = None,
    regions: str | None = None,
    cases: Sequence[str] = (),
    gradcam: int = 6,
    words: str | None = None,
    words_where: str | None = None,
    trends: Sequence[Mapping[str, Any]] = (),
    methods: Sequence[str] = (),
    display: Mapping[str, Mapping[str, Any]] | None = None,
    pdf: bool = True,
    blur_faces: bool = True,
    seed: int = 0,
    progress: ProgressCallback = discard_progress,
) -> ReportResult:
    """Write a self-contained HTML report, with its figures, tables, maps and methods as separate files.

    Needs the ``report`` extra. The page opens with a summary of findings. Runs with the same table, label,
    bag and classes form one task.

    Parameters
    ----------
    store : Store
        The store that holds the runs.
    runs : str or sequence of str, optional
        The runs to compare, task by task, at most 200. Differences are from each task's first run. If no
        run, `trends` or `words` is given, all the store's runs are reported.
    out : str or path-like, default "placelens-report"
        A local directory, or an ``.html`` file for the page alone.
    title : str, optional
        The page's title. By default it names the runs.
    description : str, optional
        A paragraph under the title.
    synthetic : bool, default False
        Whether to mark every page, figure, table and map as synthetic data.
    comparisons : mapping, optional
        Comparison tables by title. Each is a list of runs, ``{label: run}``, or
        ``{trained on: {tested on: run}}``.
    featured : str or sequence of str, optional
        The runs that also get maps and galleries. By default, the first run of each task.
    by : str, optional
        A column, such as the city, by which metrics are broken down.
    regions : str, optional
        The bags' polygons, as ``TABLE`` or ``TABLE.COLUMN``. By default they are found automatically.
    cases : str or sequence of str, optional
        The bags to show as case studies, at most 26. By default four, the most confident false positives
        first.
    gradcam : int, default 6
        The number of photos to explain with Grad-CAM, from 0 to 60. 0 avoids loading the encoder.
    words : str, optional
        The text for a word cloud, as ``COLUMN`` or ``TABLE.COLUMN``. By default, the text that a run reads.
    words_where : str, optional
        A SQL predicate that selects the rows of the word cloud.
    trends : sequence of mapping, optional
        Adds a section for each mapping of `trends` options, other than `store` and `out`.
    methods : str or sequence of str, optional
        Sentences to append to the methods.
    display : mapping, optional
        The names that the report uses. ``columns`` maps a column to a name, or to a mapping with ``name``,
        ``plural`` and ``unit``. ``classes`` maps a column to ``{value: name}``, and ``runs`` a run to a name.
        ``questions`` maps a comparison's title to the question that the summary answers.
    pdf : bool, default True
        Whether figures are written as PDF as well as PNG.
    blur_faces : bool, default True
        Whether faces in the photos are blurred.
    seed : int, default 0
        The seed of the spillover test and the word cloud, 0 or more.
    progress : callable, optional
        Called with a stage name, the completed count and the total.

    Returns
    -------
    ReportResult
        The paths of the page and the other files, and notes on anything omitted.

    Examples
    --------
    >>> store = placelens.open("placelens-demo/store")
    >>> result = placelens.report(store, "access", by="city", out="paper")
    >>> comparisons = {"Inputs": {"Image and caption": "dish", "Image": "dish-image"}}
    >>> result = placelens.report(store, comparisons=comparisons, out="dish.html")
    >>> display = {"columns": {"GEOID": "tract"}, "classes": {"low_access": {True: "low access"}}}
    >>> result = placelens.report(store, "access", display=display, out="access.html")
    """
    output_path = validate_report_path(out)
    display_names = parse_display_names(display)
    case_ids = [str(case) for case in as_list(cases)]
    if not 0 <= gradcam <= _MAX_GRADCAM_PHOTOS:
        raise PlacelensError(f"--gradcam must be from 0 to {_MAX_GRADCAM_PHOTOS}, not {gradcam}.")
    if len(case_ids) > MAX_CASES:
        raise PlacelensError(f"--cases names {len(case_ids):,} bags; the maximum is {MAX_CASES}.")
    if seed < 0:
        raise PlacelensError(f"--seed must be 0 or more, not {seed}.")
    tables = {name: _parse_comparison(name, table) for name, table in (comparisons or {}).items()}
    compared_names = [name for table in tables.values() for name in _list_compared_runs(table)]
    featured_names = as_list(featured or ())
    run_names = list(dict.fromkeys([*as_list(runs), *compared_names, *featured_names]))
    if not (run_names or trends or words):
        run_names = list_run_names(store)
        if not run_names:
            store.table("photos")  # raises a more specific error if the store does not exist
            raise PlacelensError("The store has no run to report. Make one with `placelens train`.")
    if len(run_names) > _MAX_RUNS:
        raise PlacelensError(
            f"The report would have {len(run_names):,} runs; the maximum is {_MAX_RUNS}. Name fewer runs."
        )
    loaded_runs = {name: LoadedRun(open_run(store, name), display_names) for name in run_names}
    trend_results = [trends_operation.trends(store, **_validate_trend_options(options)) for options in trends]

    notes: list[str] = []
    section_builder = RunSectionBuilder(
        store=store,
        by=by,
        regions=regions,
        cases=case_ids,
        gradcam=gradcam,
        seed=seed,
        # Mapping individual photos would undo the suppression of small cells.
        private_tables={
            result.options["table"] for result in trend_results if result.options["min_count"] > 1
        },
        notes=notes,
    )
    tasks = _group_runs_by_task(loaded_runs, featured_names)
    if featured is None:
        featured_names = [task_runs[0].name for task_runs in tasks]
    section_builder.validate_options(
        list(loaded_runs.values()), [loaded_runs[name] for name in featured_names]
    )

    blocks: list[Block] = []
    for task_index, task_runs in enumerate(tasks):
        progress("Reading runs", task_index, len(tasks))
        task_tables = _select_comparisons(task_runs, tables, compared_names, loaded_runs)
        blocks += section_builder.build_task_blocks(task_runs, task_tables, featured_names)
    for trend_result in trend_results:
        blocks += trends_operation.build_trend_section(store, trend_result, display_names)
    text_column = _find_text_column(words, tasks)
    if text_column:
        blocks += _build_word_cloud_section(store, text_column, words_where, seed, display_names)
    if notes:
        blocks += [Heading("Left out"), *(Paragraph(note, caution=True) for note in notes)]
    if loaded_runs:
        blocks.append(build_run_index(list(loaded_runs.values())))

    sentences = []
    if run_names or text_column:
        sentences.append(f"Permutations and samples in this report used seed {seed}.")
    sentences += [format_trends_methods(result, display_names) for result in trend_results]
    sentences += as_list(methods)
    if synthetic:
        sentences.append("The data is synthetic.")
    run_titles = [run.display_name for run in loaded_runs.values()]
    document = Document(
        title=title or (f"Report on {format_list(run_titles, 4)}" if run_names else "Report"),
        description=description,
        synthetic=synthetic,
        blocks=blocks,
        methods=format_methods_paragraph(tasks, sentences),
    )
    report_result = write_report(
        document,
        output_path,
        [*_list_display_notes(store, display_names, list(tables)), *section_builder.warnings, *notes],
        pdf=pdf,
        blur_faces=blur_faces,
        progress=progress,
    )
    return replace(report_result, failed=section_builder.failure_count)


def _list_display_notes(store: Store, display: DisplayNames, titles: Sequence[str]) -> list[str]:
    """Return a note for each key of `display` that appears to be misspelled."""
    if not display.model_fields_set:
        return []
    columns = [
        name
        for table in store.list_table_names()
        for column in store.list_columns(table)
        for name in (column, f"{table}.{column}")
    ]
    return list(display.describe_misspellings(columns, list_run_names(store), titles))


def _parse_comparison(title: str, table: Any) -> dict[str, Any]:
    """Return a comparison's rows by label: either all run names, or all mappings of labels to run names."""
    rows = dict(table) if isinstance(table, Mapping) else {name: name for name in as_list(table)}
    is_ablation = all(isinstance(row, str) for row in rows.values())
    is_transfer = all(
        isinstance(row, Mapping) and row and all(isinstance(name, str) for name in row.values())
        for row in rows.values()
    )
    if not (rows and (is_ablation or is_transfer)):
        raise PlacelensError(
            f"Comparison {title!r} must be a list of runs, {{label: run}}, "
            "or {trained on: {tested on: run}}."
        )
    return rows


def _list_compared_runs(table: Mapping[str, Any]) -> list[str]:
    """Return the run names in a parsed comparison, row by row."""
    return [name for row in table.values() for name in ([row] if isinstance(row, str) else row.values())]


def _group_runs_by_task(
    runs: Mapping[str, LoadedRun], featured_names: Sequence[str]
) -> list[list[LoadedRun]]:
    """Group `runs` by task, in order of first appearance, with the featured runs first within each task."""
    tasks: dict[Any, list[LoadedRun]] = {run.task_key: [] for run in runs.values()}
    for name in dict.fromkeys([*featured_names, *runs]):
        tasks[runs[name].task_key].append(runs[name])
    return list(tasks.values())


def _select_comparisons(
    task_runs: Sequence[LoadedRun],
    tables: Mapping[str, Mapping[str, Any]],
    compared_names: Sequence[str],
    runs: Mapping[str, LoadedRun],
) -> ComparisonTables:
    """Return the `tables` whose first run is in `task_runs`, plus one for the task's runs in no table."""
    selected = ComparisonTables(ablation_tables={}, transfer_tables={})
    for title, table in tables.items():
        if runs[_list_compared_runs(table)[0]] not in task_runs:
            continue
        if isinstance(next(iter(table.values())), str):
            selected.ablation_tables[title] = _label_runs(
                {label: runs[name] for label, name in table.items()}
            )
        else:
            selected.transfer_tables[title] = {
                trained_on: {tested_on: runs[name] for tested_on, name in row.items()}
                for trained_on, row in table.items()
            }
    remaining_runs = {
        name: run for name, run in runs.items() if run in task_runs and name not in compared_names
    }
    if remaining_runs:
        prefix = "Other runs" if selected.ablation_tables else "Results"
        title = f"{prefix} for {task_runs[0].label_names.name}"
        selected.ablation_tables[title] = _label_runs(remaining_runs)
        selected.file_names[title] = f"{prefix} for {task_runs[0].label}"
    return selected


def _label_runs(runs: Mapping[str, LoadedRun]) -> dict[str, LoadedRun]:
    """Replace each label that is only a run's name with its display name, unless that would repeat one."""
    labels = [run.display_name if label == run.name else label for label, run in runs.items()]
    return dict(zip(labels, runs.values(), strict=True)) if len(set(labels)) == len(runs) else dict(runs)


def _validate_trend_options(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `options`, or raise if it is not a mapping of the `trends` parameters allowed in a report."""
    parameters = inspect.signature(trends_operation.trends).parameters
    allowed_names = [name for name in parameters if name not in ("store", "out")]
    if not isinstance(options, Mapping) or set(options) - set(allowed_names):
        raise PlacelensError(
            f"Each of `trends` takes the options {format_list(allowed_names, 20)}, and not {options!r}."
        )
    return options


def _find_text_column(words: str | None, tasks: Sequence[Sequence[LoadedRun]]) -> _TextColumn | None:
    """Return the column that `words` names, or else the first text column that an unpaired run reads."""
    if words:
        table, _, column = words.rpartition(".")
        return _TextColumn(table or "photos", column)
    for run in chain.from_iterable(tasks):
        if run.paired:
            continue
        for vector_set in run.record["inputs"]["sets"]:
            if text_column := (vector_set["encoder"] or {}).get("text"):
                return _TextColumn(run.table, text_column)
    return None


def _build_word_cloud_section(
    store: Store, source: _TextColumn, where: str | None, seed: int, display: DisplayNames
) -> list[Block]:
    """Read the text of the rows that match `where`, and build the word cloud's blocks."""
    columns = [source.column]
    if post_column := find_column("post_id", store.list_columns(source.table)):
        columns.append(post_column)
    description = "posts" if post_column else "photos"
    if where:
        description += f" {describe_filter(where, source.table, display)}"
    return list(build_word_cloud_blocks(scan(store, source.table, columns, where), description, seed))
