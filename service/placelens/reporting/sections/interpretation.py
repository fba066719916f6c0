"""Report blocks that interpret a run: attention, case studies, Grad-CAM and nearest confusions."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from string import ascii_uppercase
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from placelens.geospatial.geodesy import IndexArray
from placelens.geospatial.join_keys import normalize_keys
from placelens.reporting import charts
from placelens.reporting.contact_sheets import Card, CardGroup
from placelens.reporting.document import Block, Figure, Gallery, capitalize_first
from placelens.reporting.galleries import GalleryBuilder, GalleryEntry
from placelens.reporting.runs import AttentionWeights, LoadedRun
from placelens.reporting.sections.comparison import select_round_robin
from placelens.reporting.style import PALETTE
from placelens.utils.arrays import find_indices

MAX_CASES = len(ascii_uppercase)
_DEFAULT_CASE_COUNT = 4
_CURVE_POINT_COUNT = 101
_MAX_CURVES = len(PALETTE) - 2  # yellow is too faint for a line
_MAX_CONFUSION_PAIRS = 6


class HeldOutOutcome(NamedTuple):
    """Whether a held-out prediction was correct (for regression, in the better half), with both values."""

    is_correct: bool
    label: str
    prediction: str


def build_attention_blocks(
    run: LoadedRun, attention: AttentionWeights, galleries: GalleryBuilder
) -> Iterator[Block]:
    """Yields attention curves and a gallery of extreme weights, for the bags with more than one row."""
    bag_indices = np.flatnonzero(attention.sizes > 1)
    if len(bag_indices):
        yield _build_attention_curves(run, attention, bag_indices)
        yield from _build_attention_gallery(run, attention, bag_indices, galleries)


def _build_attention_curves(run: LoadedRun, attention: AttentionWeights, bag_indices: IndexArray) -> Figure:
    """Returns the figure of sorted attention weights for the largest classes."""
    classes, class_names = _classify_targets(run)
    bag_classes = classes[bag_indices]
    sizes = attention.sizes[bag_indices]
    ranks = (
        attention.starts[bag_indices][:, None] + np.linspace(0, 1, _CURVE_POINT_COUNT) * (sizes - 1)[:, None]
    )
    curves = np.interp(ranks, np.arange(len(attention.weights)), attention.weights)
    counts = np.bincount(bag_classes)
    class_count = int(np.count_nonzero(counts))
    largest_classes = np.sort(np.argsort(-counts, kind="stable")[: min(class_count, _MAX_CURVES)])
    caption = (
        f"How “{run.display_name}” divides its attention among the {run.row_noun} of a {run.unit_name}, by "
        f"the {run.unit_name}'s label. A line is the median over held-out {run.unit_noun}"
    )
    caption += ", and its band is the interquartile range." if len(largest_classes) <= 3 else "."
    caption += f" A steep line means that a few {run.row_noun} decide the prediction."
    if len(largest_classes) < class_count:
        caption += f" Only the {len(largest_classes)} largest classes are shown."
    if len(bag_indices) < len(attention.sizes):
        caption += f" A {run.unit_name} with only one {run.row_name} is left out."
    # The positive class comes first, so that it has the same colour as on the maps.
    class_order = sorted(largest_classes, key=lambda index: index != run.positive_index)
    curves_by_class = {class_names[index]: curves[bag_classes == index] for index in class_order}
    return Figure(
        f"{run.name}-attention-curves",
        caption,
        partial(charts.plot_attention_curves, curves_by_class, run.row_noun, run.unit_noun),
    )


def _build_attention_gallery(
    run: LoadedRun, attention: AttentionWeights, bag_indices: IndexArray, galleries: GalleryBuilder
) -> list[Gallery]:
    """Returns a gallery of the rows with the highest and lowest attention. Two classes are shown apart."""
    classes, class_names = _classify_targets(run)
    is_binary = len(class_names) == 2

    def select_entries(bags: IndexArray, rows: IndexArray, sign: int, count: int) -> list[GalleryEntry]:
        """Selects `count` of `rows`: the highest weights if `sign` is 1, and the lowest if it is -1."""
        order = np.argsort(-sign * attention.weights[rows], kind="stable")
        selected = select_round_robin(order, classes[bags], count)
        bag_ids = run.predictions["id"].take(bags[selected]).to_pylist()
        return [
            _build_attention_entry(
                attention, row, detail=f"{run.unit_name} {bag_id}" if is_binary else class_names[classes[bag]]
            )
            for row, bag, bag_id in zip(rows[selected], bags[selected], bag_ids, strict=True)
        ]

    first_rows = attention.starts[bag_indices]
    last_rows = first_rows + attention.sizes[bag_indices] - 1
    groups = []
    for title, rows, sign in (("Most attention", first_rows, 1), ("Least attention", last_rows, -1)):
        if is_binary:
            for class_index, class_name in enumerate(class_names):
                is_member = classes[bag_indices] == class_index
                entries = select_entries(
                    bag_indices[is_member], rows[is_member], sign, galleries.entries_per_row
                )
                groups.append((f"{title}, in {run.unit_noun} labelled “{class_name}”", entries))
        else:
            groups.append((title, select_entries(bag_indices, rows, sign, 2 * galleries.entries_per_row)))
    return galleries.build_gallery(
        f"{run.name}-attention",
        f"The {run.row_noun} to which “{run.display_name}” gave the most and the least attention. "
        f"Each row has at most one from each held-out {run.unit_name}. {_describe_weights(run)}",
        groups,
    )


def _describe_weights(run: LoadedRun) -> str:
    return (
        f"Weights average 1 within a {run.unit_name}. A high weight shows influence on the prediction, but "
        "not in which direction."
    )


def _build_attention_entry(attention: AttentionWeights, row: int, detail: str) -> GalleryEntry:
    return GalleryEntry(attention.ids[row].as_py(), f"Weight {attention.weights[row]:.2f}", detail)


def _classify_targets(run: LoadedRun) -> tuple[IndexArray, list[str]]:
    """Returns each held-out target's class index, and the class names. Numbers are split at the median."""
    targets = run.held_out.targets
    if run.classes:
        return targets, run.class_names
    median = np.median(targets)
    names = [f"{run.label_names.name} {operator} {run.format_label(median)}" for operator in ("≤", ">")]
    return (targets > median).astype(np.int64), names


def select_cases(run: LoadedRun, bag_ids: Sequence[str]) -> dict[str, int]:
    """Maps a letter to the prediction index of each of `bag_ids` that the run tested.

    If `bag_ids` is empty, selects the most confident false positives first, and then other errors.
    """
    held_out = run.held_out
    if bag_ids:
        indices = find_indices(*normalize_keys(pa.array(bag_ids, pa.string()), run.predictions["id"]))
        indices = indices[indices >= 0]
    else:
        is_correct = held_out.targets == held_out.predicted
        is_predicted_negative = held_out.predicted != run.positive_index
        indices = np.lexsort((-run.ranking_scores, is_predicted_negative, is_correct))[:_DEFAULT_CASE_COUNT]
    return dict(zip(ascii_uppercase, indices.tolist(), strict=False))


def build_case_study_blocks(
    run: LoadedRun,
    attention: AttentionWeights,
    cases: Mapping[str, int],
    galleries: GalleryBuilder,
    *,
    is_user_choice: bool,
) -> Iterator[Block]:
    """Yields a gallery of the rows with the highest attention in each of the bags from `select_cases`."""
    groups = []
    for letter, bag_index in cases.items():
        size = attention.sizes[bag_index]
        rows = attention.starts[bag_index] + np.arange(min(size, galleries.entries_per_row))
        entries = [
            _build_attention_entry(attention, row, f"rank {rank} of {size:,}")
            for rank, row in enumerate(rows, 1)
        ]
        bag_id = run.predictions["id"][bag_index].as_py()
        groups.append(
            (
                f"{letter}. {capitalize_first(run.unit_name)} {bag_id}: "
                f"{_describe_prediction(run, bag_index)}",
                entries,
            )
        )
    caption = (
        f"Case studies: the {run.row_noun} with the most attention in each of these held-out {run.unit_noun}."
    )
    if not is_user_choice:
        caption += f" They are not typical: {_describe_case_selection(run, list(cases.values()))}."
    yield from galleries.build_gallery(f"{run.name}-cases", f"{caption} {_describe_weights(run)}", groups)


def _describe_case_selection(run: LoadedRun, indices: Sequence[int]) -> str:
    """Returns a clause on what the default cases at the prediction `indices` are."""
    if not run.classes:
        return "they are the model's largest errors"
    is_error = (run.held_out.targets != run.held_out.predicted)[indices]
    if not is_error.any():
        return "the model made no error, and these are among its most confident predictions"
    if not is_error.all():
        return "they are all of the model's errors, and then confident correct predictions"
    order = "" if run.positive_index is None else ", with false positives first"
    return f"they are the model's most confident errors{order}"


def _describe_prediction(run: LoadedRun, index: int) -> str:
    """Formats the label, prediction and confidence of the held-out prediction at `index`."""
    target = run.format_label(run.held_out.targets[index])
    predicted = run.format_label(run.held_out.predicted[index])
    if run.classes:
        return (
            f"labelled “{target}”, predicted “{predicted}” with probability {run.ranking_scores[index]:.2f}"
        )
    return f"labelled {target}, predicted {predicted}"


def select_rows_to_explain(run: LoadedRun, count: int) -> dict[str, HeldOutOutcome]:
    """Selects `count` row ids: the most confident correct predictions, then up to half confident errors.

    For regression, these are the smallest and the largest errors.
    """
    held_out = run.held_out
    scores = run.ranking_scores
    if run.classes:
        is_correct = held_out.targets == held_out.predicted
        order = np.argsort(-scores, kind="stable")
    else:
        is_correct = scores <= np.median(scores)
        order = np.argsort(np.where(is_correct, scores, -scores), kind="stable")
    classes, _ = _classify_targets(run)
    error_indices = select_round_robin(order[~is_correct[order]], classes, count // 2)
    correct_indices = select_round_robin(order[is_correct[order]], classes, count - len(error_indices))
    indices = np.hstack([correct_indices, error_indices])
    return {
        row_id: HeldOutOutcome(
            is_correct[index],
            run.format_label(held_out.targets[index]),
            run.format_label(held_out.predicted[index]),
        )
        for row_id, index in zip(run.get_representative_ids(indices), indices, strict=True)
    }


def build_gradcam_gallery(
    run: LoadedRun, outcomes: Mapping[str, HeldOutOutcome], heatmaps: Sequence[Any], galleries: GalleryBuilder
) -> Gallery:
    """Returns a gallery of the `heatmaps` from `explain` (two per pair), grouped by `outcomes`."""
    correct_cards: list[Card] = []
    error_cards: list[Card] = []
    for row_id, row_heatmaps in groupby(heatmaps, lambda heatmap: heatmap.id):
        first, *rest = row_heatmaps
        outcome = outcomes[row_id]
        target = (
            f"“{run.format_label(run.classes.index(first.target))}”"
            if run.classes
            else f"a higher {run.label_names.name}"
        )
        card = Card(
            first.draw(),
            f"Evidence for {target}",
            f"Label: {outcome.label}\nHeld-out prediction: {outcome.prediction}",
            [heatmap.draw() for heatmap in rest],
        )
        if outcome.is_correct:
            correct_cards.append(card)
        else:
            error_cards.append(card)
    caption = (
        f"Grad-CAM: the parts of each photo that “{run.display_name}” takes as evidence. Yellow is the "
        "strongest, then red and purple. Any darkened margin was cropped before the model saw the photo."
    )
    if run.record["split"]["folds"] > 1 and not run.record.get("tuning"):
        caption += (
            " The maps are from the final model, which was refitted on all the data, including these labels, "
            "so it may disagree with the held-out prediction."
        )
    groups = [
        CardGroup("Predicted correctly when held out" if run.classes else "Smallest errors", correct_cards),
        CardGroup("Predicted wrongly when held out" if run.classes else "Largest errors", error_cards),
    ]
    return Gallery(f"{run.name}-grad-cam", caption + galleries.format_attribution(list(outcomes)), groups)


def build_nearest_confusion_blocks(
    run: LoadedRun, pairs: pa.Table, vector_set_name: str, galleries: GalleryBuilder
) -> Iterator[Block]:
    """Yields a gallery of the closest `pairs` from `confusions`, cycling through the pairs of classes."""
    rows = pairs.to_pylist()
    class_pairs = np.unique([f"{row['label']}/{row['other_label']}" for row in rows], return_inverse=True)[1]
    class_names = dict(zip(run.classes, run.class_names, strict=True))
    groups = []
    for index in np.sort(select_round_robin(np.arange(len(rows)), class_pairs, _MAX_CONFUSION_PAIRS)):
        row = rows[index]
        entries = [
            GalleryEntry(row_id, class_names.get(label, str(label)), "")
            for row_id, label in ((row["id"], row["label"]), (row["other_id"], row["other_label"]))
        ]
        groups.append((f"Distance {row['distance']:.3g}", entries))
    yield from galleries.build_gallery(
        f"{run.name}-nearest-confusions",
        "The most similar photos that have different labels, which may be hard cases or labelling errors. "
        f"Distance is Euclidean (L2), between their {vector_set_name} vectors. Where the closest "
        "pairs allow, different classes are shown.",
        groups,
    )
