"""Groups a segmenter's labels into the classes that get a column."""

import re
from collections.abc import Sequence

from placelens.utils.errors import PlacelensError, format_list

# Each class, with the names that ADE20K, Cityscapes, Mapillary Vistas, COCO and CamVid use for its parts.
STREET_CLASSES = {
    "greenery": ("vegetation", "tree", "grass", "plant", "palm", "flower", "bush"),
    "sky": ("sky",),
    "building": ("building", "house", "skyscraper", "hovel"),
    "road": ("road", "service_lane", "bike_lane", "lane_marking_general", "lane_marking_crosswalk"),
    "pavement": ("pavement", "sidewalk", "pedestrian_area"),
    "vehicles": (
        *("car", "truck", "bus", "van", "train", "on_rails", "caravan", "trailer", "other_vehicle"),
        *("motorcycle", "minibike", "bicycle"),
    ),
    "people": ("person", "pedestrian", "rider", "bicyclist", "motorcyclist", "other_rider"),
}
ALL_LABELS = "all"


def normalize_label(label: str) -> str:
    """Returns a label as part of a column name: its first synonym, without COCO's suffixes."""
    name = re.sub(r"(-other)?(-merged)?$", "", re.split(r"[,;]", label)[0].strip().casefold())
    return re.sub(r"\W+", "_", name).strip("_")


def resolve_classes(labels: Sequence[str], classes: Sequence[str]) -> dict[str, list[int]]:
    """Maps each class to the indices of its labels.

    An item of `classes` is a street class, a label, NAME=LABEL+LABEL, or "all" for every label.
    """
    indices_by_label: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        indices_by_label.setdefault(normalize_label(label) or f"label_{index}", []).append(index)

    def find_indices(part: str) -> list[int]:
        name = normalize_label(part)
        names = {name, *STREET_CLASSES.get(name, ())} & indices_by_label.keys()
        if not names:
            raise PlacelensError(
                f"--classes names {part!r}, but the model's labels are: {format_list(indices_by_label, 200)}."
            )
        return [index for name in names for index in indices_by_label[name]]

    groups: dict[str, list[int]] = {}
    for item in classes:
        if item == ALL_LABELS:
            groups = indices_by_label | groups
            continue
        name, _, definition = item.partition("=")
        indices = sorted({index for part in (definition or name).split("+") for index in find_indices(part)})
        if not (name := normalize_label(name)) or name in groups:
            raise PlacelensError(f"Each of --classes needs a name of its own, and {item!r} has none.")
        groups[name] = indices
    return groups


def list_street_classes(labels: Sequence[str]) -> list[str]:
    """Returns the street classes that `labels` have a part of."""
    names = set(map(normalize_label, labels))
    return [name for name, parts in STREET_CLASSES.items() if names & {name, *parts}]
