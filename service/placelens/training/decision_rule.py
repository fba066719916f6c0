"""Reads and states the rule by which a run turns probabilities into a class."""

from collections.abc import Mapping
from typing import Any

from placelens.training.hyperparameters import DecisionRule

_DESCRIPTIONS = {
    "most_probable": "the most probable class",
    "balanced": "the class with the highest probability relative to its frequency in training",
}


def get_decision_rule(settings: Mapping[str, Any]) -> DecisionRule:
    """Returns the rule in a run's stored `settings`. Without that key, the class weights determine it."""
    default: DecisionRule = "balanced" if settings["class_weight"] == "balanced" else "most_probable"
    rule: DecisionRule = settings.get("decision_rule", default)
    return rule


def describe_decision_rule(settings: Mapping[str, Any]) -> str:
    """Returns a noun phrase for the class that a run with the stored `settings` predicts."""
    return _DESCRIPTIONS[get_decision_rule(settings)]
