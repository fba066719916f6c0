"""The methods text for `trends`."""

from collections.abc import Mapping
from typing import Any

from placelens.analysis.proportions import MIN_AUDITED_POSTS
from placelens.analysis.trend_counts import TrendsResult
from placelens.reporting.display_names import DisplayNames
from placelens.reporting.filter_text import describe_filter
from placelens.training.decision_rule import describe_decision_rule


def format_trends_methods(trends: TrendsResult, display: DisplayNames) -> str:
    """Describes how `trends` counted, estimated, corrected and suppressed."""
    options = trends.options
    table = options["table"]
    sources = [f"by {display.get_column(table, options['column']).name}"] if options["column"] else []
    if options["detections"]:
        sources.append(f"by the objects detected with a score of {options['min_score']:g} or more")
    where = f" {describe_filter(options['where'], table, display)}" if options["where"] else ""
    sentences = [f"The photos of the table “{table}”{where} were counted {' and '.join(sources)}."]
    if options["decision_rule"]:
        rule = describe_decision_rule({"decision_rule": options["decision_rule"], "class_weight": None})
        sentences.append(f"Each photo was counted as {rule}.")
    if options["min_confidence"]:
        sentences.append(
            f"Predictions with a confidence below {options['min_confidence']:g} count as no class."
        )
    sentences += _describe_shares(options, display)
    unit = "posts" if options["post"] else "photos"
    if options["audit"]:
        sentences.append(
            "Corrected shares use the audit, a random sample with known classes, to remove the "
            "classifier's errors "
            f"(prediction-powered inference; Angelopoulos et al. 2023), wherever {MIN_AUDITED_POSTS} {unit} "
            "or more were audited."
        )
    if options["min_count"] > 1:
        contributors = "authors" if options["author"] else unit
        sentences.append(
            f"Cells of fewer than {options['min_count']} {contributors} are suppressed, with enough others "
            f"that the published counts allow each of them any value from 0 to {options['min_count']}."
        )
    return " ".join(sentences)


def _describe_shares(options: Mapping[str, Any], display: DisplayNames) -> list[str]:
    """Returns the sentences on the shares' estimator and their intervals."""
    sentences = []
    if options["estimated"]:
        sentences.append(
            "Class shares were estimated from the predicted probabilities, adjusted by each class's mean "
            "held-out probabilities (probabilistic adjusted count; Bella et al. 2010); photos that the run "
            "had labels for counted by those labels. The shares' 95% score intervals include the sampling of "
            "photos, their misclassification and the sampling of the held-out predictions."
        )
    if options["detections"] or not options["estimated"]:
        subject = "Objects' shares" if options["estimated"] else "Shares"
        sentences.append(f"{subject} have 95% Wilson intervals.")
    if options["post"]:
        post = display.get_column(options["table"], options["post"])
        name = "post" if post.column == "post_id" and not post.is_named else post.name
        sentences.append(f"The intervals allow for clustering by {name}.")
    return sentences
