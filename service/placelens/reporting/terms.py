"""Definitions of the technical terms in a report. A report lists those that it uses."""

import re
from collections.abc import Iterable

# By term: a pattern that finds it, and its definition.
_TERMS = {
    "Held-out": (
        r"held.out",
        "Not used to train the model that made the prediction. Every score is measured on held-out data.",
    ),
    "95% CI": (
        r"95% (CI|confidence)",
        "95% confidence interval. A difference whose interval includes zero is called not detectable: "
        "it may still exist, and be as large as the interval allows.",
    ),
    "Accuracy": (r"(?<!balanced )(?<!top-3 )accuracy", "The proportion of predictions that are correct."),
    "Top-3 accuracy": (
        r"top-3",
        "The proportion of cases whose label is among the three classes that the model ranks highest.",
    ),
    "Balanced accuracy": (
        r"balanced accuracy",
        "The proportion of each class that is predicted correctly, averaged over the classes. "
        "1 is perfect, and with two classes 0.5 is chance.",
    ),
    "Precision": (r"precision", "Of the cases predicted to be in a class, the proportion that are."),
    "Recall": (r"recall", "Of the cases in a class, the proportion predicted to be in it (sensitivity)."),
    "F1": (r"\bF1\b", "The harmonic mean of precision and recall. Macro F1 is its mean over the classes."),
    "AUROC": (
        r"AUROC",
        "Area under the receiver operating characteristic curve: the probability that a case of a class is "
        "ranked above a case outside it, averaged over the classes. 1 is perfect, and 0.5 is chance.",
    ),
    "R²": (
        r"R²",
        "The proportion of the label's variance that the predictions explain. 1 is perfect, and a negative "
        "value is worse than predicting the mean.",
    ),
    "Mean absolute error": (r"mean absolute error", "The mean distance between prediction and label."),
    "RMSE": (r"RMSE", "Root mean squared error."),
    "Correlation": (r"\bcorrelation", "Pearson's correlation between predictions and labels."),
    "Baseline": (
        r"baseline",
        "A model that does not see the photos, tested in the same way. Each is defined under its table.",
    ),
    "False positive": (r"false positive", "A case that is predicted to be in a class, but not labelled so."),
    "Bag": (r"\bbags?\b", "A group of photos that share one label and get one prediction."),
    "Encoder": (
        r"encoder",
        "The pre-trained neural network that turns a photo or a text into a vector of numbers. A frozen "
        "encoder is used as it is, and a fine-tuned one is trained further on these labels.",
    ),
    "Attention": (
        r"attention",
        "Gated attention combines several photos into one prediction, and learns how much weight to give "
        "each of them.",
    ),
    "Mean pooling": (r"mean pooling", "Combines several photos into one prediction with equal weights."),
    "Cross-validation": (
        r"cross-validation|\bfolds?\b",
        "The data is divided into folds, and each fold is predicted by a model trained on the others.",
    ),
    "Spatial blocks": (
        r"spatial blocks",
        "Areas of the map that are held out whole, because neighbouring places look alike. Training data "
        "within the buffer distance of the test data is discarded.",
    ),
    "Epoch": (r"epoch", "One pass of training over the training data."),
    "Validation data": (
        r"(?<!cross-)validation",
        "A part of the training data that is set aside to choose settings. It is not the test data.",
    ),
    "Estimated share": (
        r"estimated share",
        "The proportion of photos that show a class, allowing for the errors that the model made on held-out "
        "photos. It differs from the proportion that the model assigned to the class.",
    ),
    "Corrected share": (
        r"corrected share",
        "The proportion of photos that show a class, after correcting the model's errors with a random "
        "sample of the same photos whose true class is known.",
    ),
    "Audit": (
        r"\baudit",
        "A random sample of the photos whose true class is known. It is used to correct the shares for the "
        "classifier's errors.",
    ),
    "Suppressed": (
        r"suppressed",
        "Withheld for privacy, because the count is small or would reveal a small one by subtraction.",
    ),
}


def find_terms(texts: Iterable[str]) -> dict[str, str]:
    """Returns the definition of each term that occurs in `texts`."""
    text = "\n".join(texts)
    return {
        term: definition
        for term, (pattern, definition) in _TERMS.items()
        if re.search(pattern, text, re.IGNORECASE)
    }
