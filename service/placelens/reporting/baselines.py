"""The names and definitions of the models with which a run is compared."""

from placelens.reporting.document import join_phrases
from placelens.reporting.runs import LoadedRun

MODEL_NAMES = {
    "linear": "ridge regression",
    "boosted": "gradient-boosted trees",
    "kernel": "Gaussian kernel regression",
    "head": "the same head",
}
# These see the photos, so they are ablations of the run and play no part in the verdict on the photos.
ABLATION_NAMES = {"mean_pooling": "mean pooling", "frozen": "frozen encoder"}
_COMBINED_BASELINE = "all_except_photos"


def get_baseline_name(run: LoadedRun, key: str) -> str:
    """Returns the name of the baseline or ablation that the run's record has under `key`."""
    names = ABLATION_NAMES | {
        "majority": "majority class" if run.classes else "training mean",
        "bag_size_only": f"number of {run.row_noun} only",
        "covariates_only": f"{run.covariate_names[0]} only" if len(run.covariate_names) == 1 else "",
        _COMBINED_BASELINE: "all non-photo inputs",
    }
    return names.get(key) or key.replace("_", " ")


def define_baseline(run: LoadedRun, key: str) -> str:
    """Returns a sentence that says what the baseline or ablation `key` predicts from."""
    if key == "majority":
        constant = "most frequent class" if run.classes else "mean label"
        return f"Always predicts the {constant} of the training data, which may differ between folds."
    if key == "mean_pooling":
        return f"The first model, with equal weights for all {run.row_noun} of a {run.unit_name}."
    if key == "frozen":
        return "The first model, without fine-tuning its encoder."
    source_phrases = {
        "captions": "the caption",
        "covariates": join_phrases(run.covariate_names),
        "location": "the map coordinates",
        "dates": "the dates of the photos",
        "bag_size": f"the number of {run.row_noun} in the {run.unit_name}",
    }
    baseline = run.record["baselines"][key]
    sources = [source_phrases.get(source) for source in baseline.get("sources", [key.removesuffix("_only")])]
    inputs = join_phrases(list(filter(None, sources))) or "every input except the photos"
    model = MODEL_NAMES.get(baseline.get("model")) if baseline.get("model") != "head" else None
    return f"Predicts from {inputs}, without seeing the photos{f' ({model})' if model else ''}."
