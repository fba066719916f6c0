"""A noun phrase for each hyperparameter that was in effect in a run."""

from collections.abc import Mapping
from typing import Any

from placelens.reporting.document import join_phrases
from placelens.reporting.runs import LoadedRun
from placelens.training.decision_rule import describe_decision_rule
from placelens.training.hyperparameters import select_effective_settings

Phrases = dict[str, str]  # by aspect of a run; an aspect that does not apply is absent or empty
Record = Mapping[str, Any]

# The values in effect in runs whose records lack these keys.
_IMPLICIT_SETTINGS = {
    "solver": "gradient",
    "optimiser": "auto",
    "momentum": 0.9,
    "decay_epochs": 0,
    "weight_averaging": True,
    "select_epoch": "loss",
    "standardise": True,
    "initialisation": "zeros",
    "loss": "softmax",
    "calibrate": True,
}
_IMPLICIT_TUNING_SETTINGS = {
    "rotation_degrees": 15,
    "hue_jitter": 0.03,
    "warmup_steps": 10,
    "encoder_mode": "eval",
    "photos_per_pass": 0,
    "text_pooling": "auto",
}
_ADAMW = "AdamW (Loshchilov and Hutter, 2019)"
_OPTIMISERS = {
    "auto": f"{_ADAMW}, with Adam at 0.03 for the output bias",
    "adamw": _ADAMW,
    "adam": "Adam (Kingma and Ba, 2015)",
    "sgd": "stochastic gradient descent with momentum {momentum:g}",
}
_EPOCH_SELECTIONS = {
    "loss": "the latest epoch whose validation loss was within noise of the lowest",
    "accuracy": "the epoch with the highest validation accuracy",
    "last": "the last epoch",
}
_AUGMENTATIONS = {
    "crop": "random crops",
    "resized_crop": "random resized crops",
    "flip": "horizontal flips",
    "rotate": "rotations of up to {rotation_degrees:g}°",
    "jitter": "colour jitter (0.3 for brightness, contrast and saturation, and {hue_jitter:g} for hue)",
}


def read_effective_settings(record: Record) -> dict[str, Any]:
    """Returns the hyperparameters that affected the run's fit."""
    implicit = _IMPLICIT_SETTINGS | (_IMPLICIT_TUNING_SETTINGS if record.get("tuning") else {})
    return select_effective_settings(implicit | record["settings"])


def describe_architecture(record: Record) -> Phrases:
    """Describes the head, from its input to its output."""
    settings = read_effective_settings(record)
    phrases = {
        "scaling": "inputs standardised on the training rows and clipped at three standard deviations"
        if settings["standardise"]
        else "unstandardised inputs",
        "pooling": {
            "none": "",
            "mean": "mean pooling",
            "max": "max pooling",
            "gated": f"gated attention (Ilse et al., 2018) of width {settings.get('attention_width')}",
        }[settings["pool"]],
        "head": f"a hidden layer of {settings['hidden']:,} units"
        if settings["hidden"]
        else "a linear output",
    }
    if settings.get("members", 1) > 1:
        phrases["ensemble"] = f"an ensemble of {settings['members']} averaged heads"
    if settings["solver"] == "blend":
        phrases["linear blend"] = (
            "an average with an L2-penalised linear model, weighted on the validation rows"
        )
    return phrases


def describe_fitting(run: LoadedRun) -> Phrases:
    """Describes the loss, the optimisation and the use of validation rows."""
    record = run.record
    settings = read_effective_settings(record)
    is_classifier = bool(record["classes"])
    phrases = {"loss": "squared error"}
    if is_classifier:
        phrases["loss"] = "binary cross-entropy" if settings["loss"] == "sigmoid" else "cross-entropy"
        is_balanced = settings["class_weight"] == "balanced"
        phrases["class weights"] = "balanced class weights" if is_balanced else "no class weights"
        if settings.get("label_smoothing"):
            phrases["label smoothing"] = f"label smoothing {settings['label_smoothing']:g}"
    if weight := record["task"].get("weight"):
        phrases["sample weights"] = f"sample weights from {run.get_column_names(weight).name}"
    if settings["solver"] == "direct":
        phrases["optimiser"] = "an L2 penalty chosen on the validation rows, solved to convergence"
    else:
        phrases |= _describe_gradient_descent(settings, run.unit_noun)
    if "validation_share" not in settings:
        phrases["validation"] = "validation on each part of the training groups in turn"
    elif settings["validation_share"]:
        phrases["validation"] = f"{settings['validation_share']:.0%} of the training rows kept for validation"
    if record["grid"]:
        phrases["grid"] = _describe_grid([point["settings"] for point in record["grid"]])
    if is_classifier:
        phrases["calibration"] = (
            "probabilities calibrated on the validation rows by a temperature (Guo et al., 2017) and "
            "class offsets"
            if settings["calibrate"]
            else "uncalibrated probabilities"
        )
        phrases["decision rule"] = f"{describe_decision_rule(record['settings'])} as the prediction"
    return phrases


def _describe_gradient_descent(settings: Record, unit_noun: str) -> Phrases:
    averaging = "running average of the " if settings["weight_averaging"] else ""
    stops_early = settings["select_epoch"] != "last" and settings["patience"] < settings["epochs"]
    phrases = {
        "optimiser": _OPTIMISERS[settings["optimiser"]].format(**settings),
        "learning rate": f"learning rate {settings['learning_rate']:.3g}",
        "batches": f"batches of {settings['batch_size']:,} {unit_noun}",
        "epochs": f"at most {settings['epochs']:,} epochs, stopping after {settings['patience']} without "
        "improvement"
        if stops_early
        else f"{settings['epochs']:,} epochs",
        "initialisation": "PyTorch's default initialisation"
        if settings["initialisation"] == "pytorch"
        else "an output layer initialised to zero",
        "epoch selection": f"the {averaging}weights at {_EPOCH_SELECTIONS[settings['select_epoch']]}",
    }
    optional_phrases = {
        "decay_epochs": ("learning rate decay", "a tenfold lower rate every {:,} epochs"),
        "warmup_steps": ("warm-up", "{:,} warm-up steps"),
        "weight_decay": ("weight decay", "weight decay {:.3g}"),
        "dropout": ("dropout", "dropout {:.3g}"),
    }
    for name, (aspect, template) in optional_phrases.items():
        if settings.get(name):
            phrases[aspect] = template.format(settings[name])
    return phrases


def _describe_grid(points: list[Record]) -> str:
    axes = []
    for name in points[0]:
        if len(values := dict.fromkeys(str(point[name]) for point in points)) > 1:
            axes.append(f"{name.replace('_', ' ')} ({', '.join(values)})")
    return f"a choice of {join_phrases(axes)} by validation loss in each fold"


def describe_tuning(record: Record) -> Phrases:
    """Describes how the encoders were trained. It is empty for a head on stored vectors."""
    if not record.get("tuning"):
        return {}
    settings = read_effective_settings(record)
    layers_by_modality = record["tuning"]["layers"]
    phrases = {}
    for modality, layers in layers_by_modality.items():
        extent = (
            "every layer" if layers["from_layer"] == "all" else f"the layers from {layers['from_layer']} on"
        )
        rate = settings["encoder_learning_rate"] or layers["usual_learning_rate"]
        phrases[f"{modality} encoder tuning"] = (
            f"{extent} of the {modality} encoder ({layers['weights']:,} weights) at learning rate {rate:.3g}"
        )
    if settings["encoder_mode"] == "train":
        limit = f" over at most {settings['photos_per_pass']:,} photos" if settings["photos_per_pass"] else ""
        phrases["encoder mode"] = f"the encoder's dropout and batch statistics{limit}"
    else:
        phrases["encoder mode"] = "frozen batch statistics and no dropout in the encoder"
    if "text" in layers_by_modality and settings["text_pooling"] == "pooler":
        phrases["pooler output"] = "the text encoder's pooler output"
    if "photo" in layers_by_modality and settings["augment"] != "none":
        names = [_AUGMENTATIONS[name].format(**settings) for name in settings["augment"].split(",")]
        phrases["augmentation"] = f"augmentation by {join_phrases(names)}"
    if settings["bag_sample"] and record["task"]["bag"]:
        phrases["bag sampling"] = f"at most {settings['bag_sample']:,} rows sampled from each bag in an epoch"
    if settings["warm_start"]:
        phrases["warm start"] = "a head first fitted on the frozen vectors"
    return phrases
