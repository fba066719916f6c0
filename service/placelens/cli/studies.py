"""Commands that run studies."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import placelens
from placelens.cli.options import (
    JsonOption,
    StoreOption,
    parse_assignments,
)
from placelens.cli.output import CLEAR_LINE, format_rows, print_result, sanitize_text, show_progress_bar

if TYPE_CHECKING:
    from placelens.studies.run import StudyResult
    from placelens.studies.runner import StepResult

app = typer.Typer()
_HEADLINE_METRICS = ("balanced_accuracy", "auroc", "r2")


def _print_study(name: str | None) -> None:
    """Handle --show-study: print the bundled study `name` and exit."""
    if name is not None:
        from placelens.studies.spec import read_bundled_study

        print(read_bundled_study(name), end="")
        raise typer.Exit


@app.command()
def run(
    study: Annotated[str, Argument(help="A .toml file, or food-insecurity, gentrification or kenyan-food.")],
    variant: Annotated[str | None, Option(help="Such as paper. [default: the file's first]")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Replace a setting. Repeatable.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what would run, and why. Write nothing.")
    ] = False,
    redo: Annotated[
        list[str] | None, Option(metavar="STEP", help="Run this step even if it is cached.")
    ] = None,
    prune: Annotated[
        bool,
        Option(
            "--prune",
            help="Remove photos that the study no longer lists, and vectors made with other settings.",
        ),
    ] = False,
    show_study: Annotated[
        str | None,
        Option(metavar="NAME", callback=_print_study, is_eager=True, help="Print a shipped study, to edit."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a study file's steps, skipping those whose inputs have not changed."""
    with show_progress_bar() as progress:
        result = placelens.run(
            placelens.open(store),
            study,
            variant=variant,
            settings=parse_assignments(settings),
            dry_run=dry_run,
            redo=redo or (),
            prune=prune,
            on_step=None if dry_run else _print_step,
            progress=progress,
        )
    print_result(result, as_json, _format_study_plan(result) if dry_run else _format_study_result(result))


@app.command()
def demo(
    folder: Annotated[
        str, Option(help="The directory for the city, studies and reports.")
    ] = "placelens-demo",
    tracts: Annotated[int, Option(help="The city's size. Each tract adds about 25 photos.")] = 96,
    store: Annotated[str | None, Option(help="Directory or s3:// address. [default: FOLDER/store]")] = None,
    as_json: JsonOption = False,
) -> None:
    """Draw a synthetic city, and run the three studies on it."""
    with show_progress_bar() as progress:
        opened_store = placelens.open(store) if store else None
        result = placelens.demo(
            opened_store, folder=folder, tracts=tracts, on_step=_print_step, progress=progress
        )
    summary = f"All data is synthetic. The demo took {result.seconds:.0f} s. Its store is {result.store}"
    print_result(result, as_json, "\n\n".join([*map(_format_study_result, result.studies), summary]))


def _print_step(step: "StepResult") -> None:
    """Print the duration, counts and notes of a step that ran to stderr."""
    if step.status != "ran":
        return
    counts = ", ".join(
        f"{value:,} {name}" for name, value in step.figures.items() if type(value) is int and value
    )
    details = counts or _format_headline_metrics(step)
    lines = [f"{step.name:<28} {step.verb:<10} {step.seconds:6.1f} s  {details}".rstrip()]
    lines += [f"    Note: {note}" for note in step.notes]
    prefix = CLEAR_LINE if sys.stderr.isatty() else ""
    print(prefix + sanitize_text("\n".join(lines)), file=sys.stderr)


def _format_headline_metrics(step: "StepResult") -> str:
    metrics = {name: step.figures.get(name) for name in _HEADLINE_METRICS}
    return ", ".join(f"{name} {value:.3f}" for name, value in metrics.items() if value is not None)


def _format_title(result: "StudyResult") -> str:
    return f"{result.study} ({result.variant})" if result.variant else result.study


def _format_study_plan(result: "StudyResult") -> str:
    """Format a dry run: whether each step would run, and why."""
    rows = [
        {"step": step.name, "verb": step.verb, "plan": step.status, "why": step.reason}
        for step in result.steps
    ]
    notes = dict.fromkeys(note for step in result.steps for note in step.notes)
    return "\n".join([_format_title(result), format_rows(rows), *notes])


def _format_study_result(result: "StudyResult") -> str:
    """Format the step counts, the headline metrics of the training steps and the reports' paths."""
    step_count = len(result.steps)
    ran_count = sum(step.status == "ran" for step in result.steps)
    lines = [
        f"{_format_title(result)}: {ran_count} ran and {step_count - ran_count} cached, "
        f"of {step_count} steps."
    ]
    training_steps = [step for step in result.steps if _format_headline_metrics(step)]
    if training_steps:
        names = [name for name in _HEADLINE_METRICS if any(name in step.figures for step in training_steps)]
        rows = [
            {"step": step.name} | {name: step.figures.get(name) for name in names} for step in training_steps
        ]
        lines.append(format_rows(rows))
    return "\n".join(lines + [f"Report: {page}" for page in result.reports])
