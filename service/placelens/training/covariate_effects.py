"""Reads each covariate's encoding and coefficients from a fitted head. This module must not import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from placelens.training.features import Covariate
from placelens.training.run_record import HeadConfig
from placelens.training.scaling import COVARIATE_GAIN

_MAX_PRINTED_TERMS = 6
_NUMERIC_TERMS = (("slope", None), ("missing", None))


def describe_covariate_effects(
    covariates: Sequence[Covariate],
    classes: Sequence[Any],
    positive_index: int | None,
    config: HeadConfig,
    weights: Mapping[str, Any],
) -> list[dict[str, Any]]:
    """Returns the fields of each of `covariates`, with its `coefficients` in the head's `weights`.

    A coefficient is the change in the output per unit of a number, per year of a date, or for one level of
    a category relative to an unknown level. The output is the predicted number, the log odds of the
    positive class, or with more classes one class's logit relative to their mean. Each entry has the `term`
    ("slope", "missing" or "level"), its `level`, its `class` and the `coefficient`.
    """
    matrix = _compute_coefficients(config, weights)
    if positive_index is not None:
        columns = [(classes[positive_index], matrix[:, positive_index] - matrix[:, 1 - positive_index])]
    elif classes:
        columns = list(zip(classes, matrix.T - matrix.mean(1), strict=True))
    else:
        columns = [(None, matrix[:, 0])]

    descriptions = []
    start = 0
    for covariate in covariates:
        terms: Sequence[tuple[str, str | None]] = _NUMERIC_TERMS[: covariate.feature_count]
        if covariate.levels is not None:
            terms = [("level", level) for level in covariate.levels]
        coefficients = [
            {"term": term, "level": level, "class": class_name, "coefficient": float(column[index])}
            for index, (term, level) in enumerate(terms, start)
            for class_name, column in columns
        ]
        descriptions.append(asdict(covariate) | {"coefficients": coefficients})
        start += covariate.feature_count
    return descriptions


def compute_covariate_outputs(
    covariates: NDArray[np.float32], config: HeadConfig, weights: Mapping[str, Any]
) -> NDArray[np.float64]:
    """Returns what the encoded `covariates` add to a head's outputs, relative to their training means."""
    deviations = np.nan_to_num(covariates - np.asarray(weights["covariate_scaler.centre"]), copy=False)
    return deviations @ _compute_coefficients(config, weights)


def _compute_coefficients(config: HeadConfig, weights: Mapping[str, Any]) -> NDArray[np.float64]:
    """Returns the change in each calibrated output per unit of each feature, as (features, outputs)."""
    gain = COVARIATE_GAIN if config.standardise else 1.0
    matrix = np.asarray(weights["covariate_weight"], np.float64).mean(0) * float(weights["slope"]) * gain
    return matrix * np.asarray(weights["covariate_scaler.gain"])[:, None]


def describe_encoding(description: Mapping[str, Any]) -> str:
    """Returns a noun phrase for the encoding of a covariate in `run.json`."""
    if description["levels"] is None:
        noun = "a date, in years" if description.get("encoding") == "date" else "a number"
        return f"{noun}, with an indicator of missing values" if description["has_gaps"] else noun
    noun = "a code" if description.get("encoding") == "code" else "text"
    phrase = f"{noun}, as {len(description['levels']):,} categories"
    if pooled_count := description.get("pooled_level_count"):
        phrase += f" and one for its {pooled_count:,} rarer values"
    return phrase


def format_covariate_lines(descriptions: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns a line for each covariate in `run.json`, with its encoding and its largest coefficients."""
    lines = []
    for description in descriptions:
        line = f"Covariate {description['column']} is {describe_encoding(description)}."
        if entries := description.get("coefficients"):
            largest = sorted(entries, key=lambda entry: -abs(entry["coefficient"]))[:_MAX_PRINTED_TERMS]
            printed = entries if len(entries) == len(largest) else largest
            classes = {entry["class"] for entry in entries}
            title = "Coefficient" if len(entries) == 1 else "Coefficients"
            if len(entries) > len(printed):
                title = f"Largest of {len(entries):,} coefficients"
            if len(classes) > 1:
                title += ", as logits"
            elif classes != {None}:
                title += f", as log odds of {entries[0]['class']}"
            terms = [_format_coefficient(entry, description, len(classes) > 1) for entry in printed]
            line += f" {title}: {', '.join(terms)}."
        lines.append(line)
    return lines


def _format_coefficient(entry: Mapping[str, Any], description: Mapping[str, Any], names_class: bool) -> str:
    conditions = {
        "slope": "per year" if description["encoding"] == "date" else "per unit",
        "missing": "if missing",
        "level": f"for {entry['level']}",
    }
    text = f"{entry['coefficient']:+.3g} {conditions[entry['term']]}"
    return f"{text} ({entry['class']})" if names_class else text
