"""Noun phrases for a run's data, inputs, split and evaluation."""

from typing import Any

from placelens.encoders.registry import BUILT_IN_ENCODERS, get_short_name
from placelens.reporting.baselines import MODEL_NAMES, get_baseline_name
from placelens.reporting.document import join_phrases
from placelens.reporting.filter_text import describe_filter
from placelens.reporting.method_settings import Phrases, Record
from placelens.reporting.runs import METRIC_NAMES, LoadedRun
from placelens.store.encoders import TUNED_PREFIX
from placelens.training.covariate_effects import describe_encoding

_ENCODER_CITATIONS = {
    "siglip2": "Tschannen et al., 2025",
    "dinov2": "Oquab et al., 2024",
    "vit": "Dosovitskiy et al., 2021",
    "resnet": "He et al., 2016",
    "resnext": "Xie et al., 2017",
    "inception-v3": "Szegedy et al., 2016",
    "inception-v4": "Szegedy et al., 2017",
    "densenet": "Huang et al., 2017",
    "bert": "Devlin et al., 2019",
    "minilm": "Wang et al., 2020",
}
_EXCLUSION_REASONS = {
    "no_label": "without a label",
    "no_vector": "without a vector",
    "no_bag": "in no bag",
    "no_weight": "without a weight",
    "mixed_bag": "in bags with conflicting labels",
    "small_class": "in classes too small to learn",
}
_GROUP_NOUNS = {
    "site": "site",
    "post_id": "post",
    "service_id": "source photo",
    "duplicate_group": "group of copies",
    "photo": "photo",
}


def describe_data(run: LoadedRun) -> Phrases:
    """Describes the rows that the run used, and those that it excluded."""
    record = run.record
    rows = f"{record['counts']['rows']:,} {run.row_noun}"
    if run.bag:
        rows += f" in {record['counts']['units']:,} {run.unit_noun}"
    if where := record["task"]["where"]:
        rows += f", {describe_filter(where, run.table, run.display)}"
    phrases = {"rows": rows}
    preparation = record.get("preparation") or {}
    exclusions = [
        f"{count:,} {run.rewrite_note(_EXCLUSION_REASONS[reason])}"
        for reason, count in preparation.get("excluded_rows", {}).items()
    ]
    if exclusions:
        phrases["exclusions"] = f"the exclusion of {join_phrases(exclusions)}"
    if excluded_classes := preparation.get("excluded_classes"):
        names = join_phrases(
            run.label_names.get_class_names([excluded["name"] for excluded in excluded_classes])
        )
        phrases["excluded classes"] = f"no class of under {preparation['min_class_size']} examples ({names})"
    if merged_classes := preparation.get("merged_classes"):
        phrases["merged classes"] = f"the spellings of {join_phrases(list(merged_classes))} merged"
    return phrases


def describe_inputs(run: LoadedRun) -> Phrases:
    """Describes the encoders, and what else the head received."""
    record = run.record
    if record.get("tuning"):
        encoders = join_phrases(list(map(_describe_vector_set, record["tuning"]["frozen"])))
        phrases = {"encoders": f"the fine-tuned vectors of {encoders}"}
    else:
        encoders = join_phrases(list(map(_describe_vector_set, record["inputs"]["sets"])))
        phrases = {"encoders": f"the frozen vectors of {encoders}"}
    if record["inputs"]["paired"]:
        phrases["pairs"] = f"both photos' vectors with their {record['task']['difference']} difference"
    if from_run := record["from_run"]:
        phrases["earlier model"] = (
            f"the representation learned by “{run.display.runs.get(from_run, from_run)}”"
        )
    if record["covariates"]:
        names = [
            f"{run.get_column_names(covariate['column']).name} ({describe_encoding(covariate)})"
            for covariate in record["covariates"]
        ]
        phrases["covariates"] = f"{join_phrases(names)} added linearly at the output"
    return phrases


def _describe_vector_set(vector_set: Record) -> str:
    """Names the encoder of a recorded `vector_set`, with the details needed to reproduce its vectors."""
    details = [f"{vector_set['dimensions']:,} dimensions"]
    encoder = vector_set["encoder"]
    if encoder is None:
        return f"{vector_set['name']} (imported, {details[0]})"
    name = str(encoder.get("name", vector_set["name"]))
    if encoder.get("text"):
        masking = f" with {len(encoder['mask'])} terms masked" if encoder.get("mask") else ""
        details.append(f"on {encoder['text']}{masking}")
    if encoder.get("precision") == "int8":
        details.append("quantised to int8")
    if encoder.get("revision"):
        details.append(f"revision {encoder['revision'][:10]}")
    details.append(f"fingerprint {vector_set['fingerprint'][:12]}")
    if name in BUILT_IN_ENCODERS:
        details += [citation for prefix, citation in _ENCODER_CITATIONS.items() if name.startswith(prefix)]
    return f"{_get_full_encoder_name(name)} ({'; '.join(details)})"


def _get_full_encoder_name(name: str) -> str:
    """Returns the model hub's name. A checkpoint's directory is omitted, as it may hold the user's name."""
    if name.startswith(TUNED_PREFIX):
        return f"the encoder that run {name.removeprefix(TUNED_PREFIX)} tuned"
    if (short_name := get_short_name(name)) != name:
        return f"the checkpoint {short_name}"
    return BUILT_IN_ENCODERS.get(name, name).removeprefix("hf:").replace("timm:", "timm/")


def describe_split(run: LoadedRun) -> Phrases:
    """Describes the test rows, and what the split kept together."""
    preparation = run.record.get("preparation") or {}
    phrases = {"split": run.describe_split(), "seed": f"seed {run.record['seed']}"}
    units = [run.unit_name] if run.bag else []
    if label_unit := preparation.get("label_unit"):
        name = run.get_column_names(label_unit["name"]).name
        units.append(f"{name} (the {label_unit['count']:,} units at which the label was assigned)")
    units += [
        _GROUP_NOUNS.get(column) or run.get_column_names(column).name
        for column in preparation.get("group_columns", ())
    ]
    if units:
        phrases["groups"] = f"each {join_phrases(list(dict.fromkeys(units)))} kept in one fold"
    copies = preparation.get("copy_detection") or {}
    if copies.get("method") == "near_duplicates":
        phrases["copies"] = (
            f"near copies (cosine similarity {copies['threshold']:g} or more) kept in one fold"
        )
    elif copies.get("method") == "identical_vectors":
        phrases["copies"] = "identical vectors kept in one fold"
    if preparation.get("buffer_metres"):
        phrases["buffer"] = (
            f"{preparation['buffered_fraction']:.0%} of the training rows removed by the buffer around the "
            "test rows (Roberts et al., 2017)"
        )
    return phrases


def describe_evaluation(run: LoadedRun) -> Phrases:
    """Describes the intervals, the baselines and the rule of the verdict."""
    record = run.record
    evaluation: dict[str, Any] = {"confidence_level": 0.95, "resamples": 1000} | (
        record.get("evaluation") or {}
    )
    groups = f"{evaluation['groups']:,} test groups" if "groups" in evaluation else "the test groups"
    phrases = {
        "intervals": f"{evaluation['confidence_level']:.0%} percentile intervals from "
        f"{evaluation['resamples']:,} bootstrap resamples of {groups}, widened where groups are few",
    }
    baseline_names = [f"“{get_baseline_name(run, key)}”" for key in record["baselines"]]
    phrases["baselines"] = f"comparisons with {join_phrases(baseline_names)}"
    models = dict.fromkeys(
        name for baseline in record["baselines"].values() for name in baseline.get("candidates", ())
    )
    if models:
        names = join_phrases([MODEL_NAMES[name] for name in models])
        phrases["fitted baselines"] = f"the strongest of {names} for each baseline without photos"
    if evaluation.get("baseline_regions"):
        phrases["regions"] = (
            f"gains over the baselines resampled by {evaluation['baseline_regions']:,} compact regions"
        )
    if record["photos_help"] is not None and "verdict_margin" in evaluation:
        phrases["verdict"] = (
            f"a verdict for the photos only if the lower bound of every such gain in "
            f"{METRIC_NAMES[evaluation['verdict_metric']]} exceeded {evaluation['verdict_margin']:.0%} "
            "of the baseline's shortfall from a perfect score"
        )
    if subgroups := record.get("subgroups"):
        phrases["subgroups"] = f"metrics for each {run.get_column_names(subgroups['column']).name}"
    if autocorrelation := record.get("residual_autocorrelation"):
        phrases["Moran's I"] = (
            f"Moran's I (Moran, 1950) of the residuals over {autocorrelation['neighbours']} neighbours, "
            "which is stored with the run"
        )
    return phrases
