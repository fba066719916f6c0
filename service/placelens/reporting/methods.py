"""Generates a report's methods paragraph from the runs' records."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from placelens.reporting import method_design, method_settings
from placelens.reporting.document import Download, join_phrases
from placelens.reporting.method_settings import Phrases
from placelens.reporting.runs import LoadedRun


def format_methods_paragraph(tasks: Sequence[Sequence[LoadedRun]], extra_sentences: Sequence[str]) -> str:
    """Returns paragraphs on the runs of `tasks`, and a last one with their versions and `extra_sentences`."""
    runs = [run for task in tasks for run in task]
    paragraphs = [paragraph for task in tasks for paragraph in _describe_task(task)]
    paragraphs.append(" ".join([*_describe_versions(runs), *extra_sentences]))
    return "\n\n".join(filter(None, paragraphs))


def build_run_index(runs: Sequence[LoadedRun]) -> Download:
    """Returns the stored names and the SQL filters, which the page replaces with display names and prose."""
    rows = [
        {"model": run.display_name, "run": run.name}
        | {key: run.record["task"][key] or "" for key in ("table", "label", "bag", "where")}
        | {"split": run.record["split"]["description"]}
        for run in runs
    ]
    caption = "Each model's run name, columns and exact filter in the store"
    return Download("runs", caption, pa.Table.from_pylist(rows))


def _describe_versions(runs: Sequence[LoadedRun]) -> list[str]:
    if not runs:
        return []
    versions: dict[str, set[Any]] = {}
    for run in runs:
        versions.setdefault(run.table, set()).add(run.record["versions"]["tables"].get(run.table))
    tables = [
        f"“{table}” (version {'/'.join(sorted(map(str, table_versions)))})"
        for table, table_versions in versions.items()
    ]
    software = {"placelens {placelens} and PyTorch {torch}".format(**run.record["versions"]) for run in runs}
    return [
        "The confidence intervals reflect the sampling of the test data, and not the variation "
        "between repeated "
        "trainings. They are not adjusted for multiple comparisons. A perfect score has a Clopper-Pearson "
        "lower limit, and a difference from one has an interval at least as wide as Newcombe's.",
        f"The models read the {'tables' if len(tables) > 1 else 'table'} {join_phrases(tables)}, with "
        f"{', or '.join(sorted(software))}.",
    ]


def _describe_task(runs: Sequence[LoadedRun]) -> list[str]:
    """Returns a paragraph on the first of `runs`, and one on how the others differ from it."""
    first_run = runs[0]
    sections = _describe_run(first_run)
    target = f"{len(first_run.classes)} classes" if first_run.classes else "a number"
    sentences = [
        f"“{first_run.display_name}” predicted {first_run.label_names.name} ({target}) for each "
        f"{first_run.unit_name}."
    ]
    sentences += [
        f"{opening} {_join_clauses(phrases.values())}." for opening, phrases in sections.items() if phrases
    ]
    first_phrases = _merge_sections(sections)
    other_sentences = []
    for run in runs[1:]:
        phrases = _merge_sections(_describe_run(run))
        changes = [phrase for aspect, phrase in phrases.items() if phrase != first_phrases.get(aspect)]
        changes += [f"no {aspect}" for aspect in first_phrases if aspect not in phrases]
        other_sentences.append(
            f"“{run.display_name}” differed in having {_join_clauses(changes)}."
            if changes
            else f"“{run.display_name}” was the same."
        )
    return [" ".join(sentences), " ".join(other_sentences)]


def _describe_run(run: LoadedRun) -> dict[str, Phrases]:
    """Returns the phrases that apply to `run`, by the opening of the sentence that lists them."""
    record = run.record
    sections = {
        "Its data were": method_design.describe_data(run),
        "Its inputs were": method_design.describe_inputs(run),
        "Its head, which predicts from those inputs, had": method_settings.describe_architecture(record),
        "It was fitted with": method_settings.describe_fitting(run),
        "Fine-tuning used": method_settings.describe_tuning(record),
        "It was tested on held-out rows, with": method_design.describe_split(run),
        "The evaluation used": method_design.describe_evaluation(run),
    }
    return {
        opening: {aspect: phrase for aspect, phrase in phrases.items() if phrase}
        for opening, phrases in sections.items()
    }


def _merge_sections(sections: dict[str, Phrases]) -> Phrases:
    return {aspect: phrase for phrases in sections.values() for aspect, phrase in phrases.items()}


def _join_clauses(clauses: Iterable[str]) -> str:
    """Joins `clauses`, which may contain commas, in the form "a; b; and c"."""
    *others, last = clauses
    return f"{'; '.join(others)}; and {last}" if others else last
