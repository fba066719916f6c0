"""The summary's sentences on runs. Each number in them is a cell of the table that the finding cites."""

from collections.abc import Iterator, Mapping, Sequence

from placelens.reporting.document import Estimate, Finding, Table, capitalize_first, join_phrases
from placelens.reporting.runs import METRIC_NAMES, LoadedRun
from placelens.reporting.sections.model_table import ModelRow
from placelens.reporting.tables import format_estimate, format_value

_MAX_COMPARED_RUNS = 3  # of more, a sentence gives the highest and the lowest
_RELATIONS_BY_SIGN = {
    -1: "detectably lower at ",
    0: "not detectably different at ",
    1: "detectably higher at ",
    None: "",
}
_ABLATION_QUESTIONS = {
    "mean pooling": "Is it better to weight the photos than to average them?",
    "frozen encoder": "Does fine-tuning the encoder help?",
}


def build_model_findings(
    title: str, rows: Sequence[ModelRow], table: Table, *, is_first_of_task: bool
) -> Iterator[Finding]:
    """Yields the findings of the table of `rows`: against the baselines, the ablations and the other runs."""
    first_row, *other_rows = rows
    reference = first_row.run
    assert reference is not None
    metric = reference.primary_metric
    if first_row.metrics[metric].value is None:
        return
    scored_rows = [
        row for row in other_rows if metric in row.metrics and row.metrics[metric].value is not None
    ]
    run_rows = [row for row in scored_rows if row.kind == "run"]
    baseline_rows = [row for row in scored_rows if row.kind == "baseline"]
    question = reference.display.questions.get(title)

    has_verdict = bool(baseline_rows) and reference.record["photos_help"] is not None
    if is_first_of_task or has_verdict or (not run_rows and (baseline_rows or question)):
        yield Finding(
            question if question and not run_rows else _format_headline_question(reference, has_verdict),
            _compare_with_baselines(reference, first_row, baseline_rows),
            table,
        )
    if is_first_of_task:
        for row in scored_rows:
            if row.kind == "ablation":
                yield Finding(
                    _ABLATION_QUESTIONS[row.name], _compare_rows(reference, first_row, [row]), table
                )
    if run_rows:
        yield Finding(
            question or f"{title}: how do the models compare?",
            _compare_rows(reference, first_row, run_rows),
            table,
        )


def _format_headline_question(run: LoadedRun, has_verdict: bool) -> str:
    label = run.label_names.name
    if not has_verdict:
        return f"How well is {label} predicted?"
    other_inputs = [*run.covariate_names, *(["the captions"] if run.reads_text else [])]
    beyond = f", beyond {join_phrases(other_inputs)}" if other_inputs else ""
    return f"Do the photos help to predict {label}{beyond}?"


def _compare_with_baselines(run: LoadedRun, row: ModelRow, baseline_rows: Sequence[ModelRow]) -> str:
    """Returns a sentence on `row` and on the baseline with the highest primary metric."""
    metric = run.primary_metric
    sentence = (
        f"{run.primary_metric_phrase} was {format_estimate(row.metrics[metric])} for “{row.name}” on "
        f"{row.tested_count:,} held-out {run.unit_noun}"
    )
    if not baseline_rows:
        return _capitalize_sentence(sentence)
    best_row = max(baseline_rows, key=lambda baseline: baseline.metrics[metric].value or 0)
    sentence += (
        f", against {format_value(best_row.metrics[metric])} for the "
        f"{'best ' if len(baseline_rows) > 1 else ''}baseline without photos, “{best_row.name}”"
        f"{_format_difference(best_row.difference)}"
    )
    # The run's stored verdict is in AUROC or R² and against every baseline, so the two tests can disagree.
    photos_help = run.record["photos_help"]
    sign = _get_sign(best_row.difference)
    verdict_metric = METRIC_NAMES["auroc" if run.classes else "r2"]
    if photos_help is None or sign is None:
        return _capitalize_sentence(sentence)
    if photos_help and sign < 0:
        return f"The photos help: {sentence}."
    if photos_help:
        return (
            f"The evidence is mixed: {sentence}; the gain is not detectable in this score, but in "
            f"{verdict_metric} the model beats every baseline."
        )
    if sign < 0:
        return (
            f"The evidence is mixed: {sentence}; the gain is detectable in this score, but in "
            f"{verdict_metric} the model does not clearly beat every baseline."
        )
    return f"No gain from the photos was detected: {sentence}."


def _compare_rows(run: LoadedRun, first_row: ModelRow, rows: Sequence[ModelRow]) -> str:
    """Returns a sentence that compares `rows` with `first_row` in the primary metric."""
    metric = run.primary_metric
    opening = (
        f"{run.primary_metric_phrase} was {format_value(first_row.metrics[metric])} for “{first_row.name}”"
    )
    conclusion = _conclude_comparison(first_row, rows)
    # If all differences have one sign, the conclusion states it and the clauses omit it.
    has_common_sign = len({_get_sign(row.difference) for row in rows}) == 1
    roles = [""] * len(rows)
    if len(rows) > _MAX_COMPARED_RUNS:
        ranked_rows = sorted(rows, key=lambda row: row.metrics[metric].value or 0)
        rows = [ranked_rows[-1], ranked_rows[0]]
        roles = ["the best other model, ", "the worst other model, "]
    clauses = []
    for row, role in zip(rows, roles, strict=True):
        relation = "" if has_common_sign else _RELATIONS_BY_SIGN[_get_sign(row.difference)]
        score = format_value(row.metrics[metric])
        clauses.append(f"{relation}{score} for {role}“{row.name}”{_format_difference(row.difference)}")
    sentence = f"{opening}{', against' if has_common_sign else '; it was'} {join_phrases(clauses)}"
    return f"{conclusion}: {sentence}." if conclusion else _capitalize_sentence(sentence)


def _conclude_comparison(first_row: ModelRow, rows: Sequence[ModelRow]) -> str:
    """Returns the outcome of comparing `rows` with `first_row` in a few words, or "" if there is none."""
    signs = [_get_sign(row.difference) for row in rows]
    if 1 in signs:
        return f"“{first_row.name}” was outperformed"
    if set(signs) == {0}:
        return "No difference was detected"
    if set(signs) == {-1}:
        return f"“{first_row.name}” did {'best' if len(rows) > 1 else 'better'}"
    if -1 in signs:
        return f"“{first_row.name}” did detectably better than only some of the others"
    return ""


def build_range_finding(
    question: str, metric_phrase: str, estimates: Mapping[str, Estimate], table: Table
) -> list[Finding]:
    """Returns a finding on the lowest and the highest of `estimates`, or none if fewer than two have a value.

    Each key of `estimates` is a phrase that follows its number, such as "for “Austin”".
    """
    values = {phrase: estimate.value for phrase, estimate in estimates.items() if estimate.value is not None}
    if len(values) < 2:
        return []
    lowest, *_, highest = sorted(values, key=values.__getitem__)
    low_text, high_text = (f"{format_estimate(estimates[phrase])} {phrase}" for phrase in (lowest, highest))
    if values[lowest] == values[highest]:
        sentence = f"{metric_phrase} was the same in every case, such as {low_text}"
    else:
        sentence = f"{metric_phrase} ranged from {low_text} to {high_text}"
        if None not in (*estimates[lowest].interval, *estimates[highest].interval):
            if estimates[lowest].overlaps(estimates[highest]):
                sentence += "; the two intervals overlap, so the difference may be due to chance"
            else:
                sentence += "; the two intervals do not overlap"
    return [Finding(question, _capitalize_sentence(sentence), table)]


def _get_sign(difference: Estimate | None) -> int | None:
    """Returns -1 or 1 if the interval is wholly below or above zero, 0 if it is not, and None without one."""
    low, high = difference.interval if difference else (None, None)
    if low is None or high is None:
        return None
    return (low > 0) - (high < 0)


def _format_difference(difference: Estimate | None) -> str:
    """Formats `difference` without signs, because "-0.2" beside "The photos help" reads as a loss."""
    if difference is None or difference.value is None:
        return ""

    def describe_change(number: float) -> str:
        magnitude = format_value(Estimate(abs(number)))
        return f"{magnitude} {'lower' if number < 0 else 'higher'}" if number else magnitude

    text = describe_change(difference.value) if difference.value else "no difference"
    low, high = difference.interval
    if low is not None and high is not None:
        text += f", 95% CI {describe_change(low)} to {describe_change(high)}"
    return f" ({text})"


def _capitalize_sentence(text: str) -> str:
    return f"{capitalize_first(text)}."
