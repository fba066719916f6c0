"""Runs, predictions and comparisons as text."""

from string import ascii_lowercase
from typing import TYPE_CHECKING, Any

from placelens.cli.output import format_rows
from placelens.utils.errors import format_list

if TYPE_CHECKING:
    from placelens.operations.compare import CompareResult
    from placelens.operations.detect import DetectResult
    from placelens.operations.evaluate_run import EvaluationResult
    from placelens.operations.explain import ExplainResult
    from placelens.operations.predict import PredictResult
    from placelens.training.run_report import RunReport

_MAX_MATRIX_CLASSES = 15
_MAX_NAMED_COLUMNS = 4
_MAX_PRINTED_LABELS = 20


def format_run_report(report: "RunReport") -> str:
    """Format a run's metrics, baselines, per-class results, grid and verdict."""
    from placelens.training.covariate_effects import format_covariate_lines
    from placelens.training.decision_rule import describe_decision_rule

    names = _list_metric_names(report)
    units = "bags" if report.task["bag"] else "rows"
    metrics_by_model = {"this run": report.metrics}
    if report.random_split:
        metrics_by_model["random split"] = report.random_split
    for name, baseline in report.baselines.items():
        metrics_by_model[f"{name} ({baseline['model']})" if "model" in baseline else name] = baseline
    heading = (
        f"Run {report.name}: {report.counts['tested']:,} of {report.counts['units']:,} {units} tested; "
        f"{report.split['description']}. 95% intervals in brackets."
    )
    if report.classes:
        heading += f"\nThe prediction is {describe_decision_rule(report.settings)}."
    if weight_column := report.task.get("weight"):
        heading += f"\nThe fit and the metrics are weighted by {weight_column}."
    sections = [
        heading,
        _format_overall_metrics(report),
        format_rows(
            [
                {"": title.replace("_", " "), **{name: metrics[name] for name in names}}
                for title, metrics in metrics_by_model.items()
            ]
        ),
        *_format_breakdowns(report),
    ]
    if report.covariates:
        sections.append("\n".join(format_covariate_lines(report.covariates)))
    if report.grid:
        varied_keys = [
            key for key in report.settings if len({row["settings"][key] for row in report.grid}) > 1
        ]
        columns = ["validation_loss", "chosen_in_folds", *names]
        rows = [
            {key: str(row["settings"][key]) for key in varied_keys} | {name: row[name] for name in columns}
            for row in report.grid
        ]
        sections.append(format_rows(rows))
    return "\n\n".join([*sections, report.verdict])


def format_evaluation(result: "EvaluationResult") -> str:
    """Format the metrics of an existing run on other rows."""
    heading = f"Run {result.run}: {result.tested:,} rows or bags scored. 95% intervals in brackets."
    return "\n\n".join([heading, _format_overall_metrics(result), *_format_breakdowns(result)])


def format_tuning_report(report: "RunReport") -> str:
    """Format the run report, then the tuned layers, the gain and the command that embeds with the result."""
    lines = []
    for modality, layers in (report.tuning or {})["layers"].items():
        extent = "in all its layers" if layers["from_layer"] == "all" else f"from {layers['from_layer']} on"
        lines.append(f"Tuned {layers['weights']:,} weights of the {modality} encoder, {extent}.")
    if frozen := report.baselines.get("frozen"):
        metric = "accuracy" if report.classes else "r2"
        gain = _format_metric(frozen["gain"], metric, "+.3f")
        lines.append(f"Gain in {metric} over the frozen encoder: {gain}.")
    for vector_set in report.inputs["sets"]:
        text_column = vector_set["encoder"]["text"]
        text_option = f" --text {text_column}" if text_column else ""
        lines.append(f"For its vectors, run: placelens embed --encoder {report.name}{text_option}")
    return "\n".join([format_run_report(report), "", *lines])


def format_explain_result(result: "ExplainResult") -> str:
    rows = [
        {
            "id": heat_map.id,
            "side": heat_map.side,
            "class": heat_map.target,
            "score": heat_map.score,
            "peak (x, y)": "{:.0%}, {:.0%}".format(*heat_map.peak) if heat_map.peak else None,
        }
        for heat_map in result.maps
    ]
    return f"{format_rows(rows)}\n\nGrad-CAM at {result.layer}. Wrote {result.out}."


def format_detect_result(result: "DetectResult") -> str:
    text = (
        f"{result.detected:,} photos looked at, {result.skipped:,} skipped, {result.failed:,} failed in "
        f"{result.seconds:,.1f} s. They show {result.objects:,} objects, in table {result.table}."
    )
    rows = [{"label": label, "photos": f"{photos:,}"} for label, photos in result.counts.items()]
    more = f"and {len(rows) - _MAX_PRINTED_LABELS} rarer labels" if len(rows) > _MAX_PRINTED_LABELS else ""
    return "\n".join([text, "", format_rows(rows[:_MAX_PRINTED_LABELS]), more]).rstrip()


def format_predict_result(result: "PredictResult") -> str:
    text = f"Predicted {result.predicted:,} rows of {result.table}; abstained on {result.abstained:,}."
    if result.decision_rule:
        from placelens.training.decision_rule import describe_decision_rule

        rule = describe_decision_rule({"decision_rule": result.decision_rule, "class_weight": None})
        text += f"\nThe prediction is {rule}."
    sections = [text]
    if result.counts:
        rows = [{"class": name, "rows": f"{count:,}"} for name, count in result.counts.items()]
        sections.append(format_rows(rows))
    sections.append(f"Columns: {format_list(result.columns, 5)}")
    return "\n\n".join(sections)


def format_comparison(result: "CompareResult") -> str:
    rows = [
        {
            "metric": name,
            "run": run["name"],
            "value": _format_metric(run, name),
            f"minus {result.reference}": _format_metric(run["difference"], name, "+.3f")
            if run["difference"]
            else None,
        }
        for name in result.runs[0]["intervals"]
        for run in result.runs
    ]
    title = f"{result.tested:,} rows or bags that every run tested. 95% intervals in brackets."
    return f"{title}\n\n{format_rows(rows)}"


def _format_metric(metrics: dict[str, Any], name: str, format_spec: str = ".3f") -> str:
    """Format the metric `name` as "value [low, high]"."""
    if metrics[name] is None:
        return "undefined"
    low, high = ("?" if bound is None else format(bound, format_spec) for bound in metrics["intervals"][name])
    return f"{metrics[name]:{format_spec}} [{low}, {high}]"


def _list_metric_names(report: "RunReport | EvaluationResult") -> list[str]:
    return [name for name in report.metrics if name != "top3" or len(report.classes) > 3]


def _format_overall_metrics(report: "RunReport | EvaluationResult") -> str:
    metrics = {**report.metrics, "intervals": report.intervals}
    return format_rows(
        [{"metric": name, "held out": _format_metric(metrics, name)} for name in _list_metric_names(report)]
    )


def _format_breakdowns(report: "RunReport | EvaluationResult") -> list[str]:
    """Format the metrics by class and by subgroup, and the residuals' spatial autocorrelation."""
    sections = [_format_class_metrics(report)] if report.confusion else []
    if report.subgroups:
        names = ["accuracy", "balanced_accuracy", "auroc"] if report.classes else ["r2", "mae", "rmse"]
        rows = [
            {f"by {report.subgroups['column']}": subgroup["value"], "tested": subgroup["tested"]}
            | {name: _format_metric(subgroup, name) for name in names}
            for subgroup in report.subgroups["values"]
        ]
        sections.append(format_rows(rows))
    if moran := report.residual_autocorrelation:
        p_value = "< 0.001" if moran["p_value"] < 0.001 else f"= {moran['p_value']:.3f}"
        sections.append(
            f"Moran's I of the residuals, over {moran['neighbours']} nearest neighbours: "
            f"{moran['morans_i']:.3f} (p {p_value})."
        )
    return sections


def _format_class_metrics(report: "RunReport | EvaluationResult") -> str:
    """Format each class's metrics, followed by its row of the confusion matrix."""
    classes = [str(label) for label in report.classes]
    # Many names would not fit as headings, so they get letters, which cannot be mistaken for labels.
    uses_letters = _MAX_NAMED_COLUMNS < len(classes) <= _MAX_MATRIX_CLASSES
    if uses_letters:
        headings = [f"({letter})" for letter in ascii_lowercase]
    else:
        headings = [f"predicted {name}" for name in classes]
    rows = []
    for index, metrics in enumerate(report.per_class):
        title = f"{headings[index]} {classes[index]}" if uses_letters else classes[index]
        if report.classes[index] == report.positive:
            title += " (positive)"
        row: dict[str, Any] = {"true class": title}
        row |= {name: metrics[name] for name in ("count", "precision", "recall", "f1")}
        if report.confusion and len(classes) <= _MAX_MATRIX_CLASSES:
            row |= dict(zip(headings, report.confusion[index], strict=False))
        rows.append(row)
    legend = "\nLettered columns count the rows predicted as that class." if uses_letters else ""
    return format_rows(rows) + legend
