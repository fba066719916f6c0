"""Typed values of catalog entries. Their JSON keys are part of the store format.

These are dataclasses with explicit conversions, so that opening a store does not import Pydantic.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, NamedTuple, Self


@dataclass(frozen=True)
class VectorSetEntry:
    """The value of `vectors/TABLE/SET`. `VectorSet` describes the fields."""

    dimensions: int
    fingerprint: str
    encoder: dict[str, Any] | None

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        return cls(value["dimensions"], value["fingerprint"], value["encoder"])

    def to_json(self) -> dict[str, Any]:
        return {"dimensions": self.dimensions, "fingerprint": self.fingerprint, "encoder": self.encoder}


@dataclass(frozen=True)
class RunEntry:
    """The value of `runs/NAME`."""

    directory_name: str  # under the store's runs/ directory

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        return cls(value["folder"])

    def to_json(self) -> dict[str, Any]:
        return {"folder": self.directory_name}


@dataclass(frozen=True)
class DetectionEntry:
    """The fields of `detections/NAME` that the store reads. `detect` writes the entry."""

    photo_table: str
    model: str
    fingerprint: str
    min_score: float

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        return cls(value["table"], value["model"], value["fingerprint"], value["min_score"])


@dataclass(frozen=True, kw_only=True)
class PairsEntry:
    """The value of `pairs/NAME`: the arguments of the `pair` call that wrote the table NAME."""

    table: str
    where: str | None
    before: str | int | None
    after: str | int | None
    days: float | None
    metres: float
    degrees: float
    tract: str | None
    cap: int | None
    events: str | Sequence[str] | None
    events_where: str | None
    event_date: str | None
    reach: float
    view: float
    margin: float
    negatives: str
    pair_list: str | PathLike[str] | None
    seed: int

    def to_json(self) -> dict[str, Any]:
        """Returns the fields by name, so renaming one changes the format. Paths become strings."""
        return json.loads(json.dumps(vars(self), default=str))


class IndexRebuild(NamedTuple):
    """A search index that `forget` drops and must rebuild."""

    table: str
    vector_set: str
    target_recall: float


@dataclass(frozen=True)
class ForgetEntry:
    """The value of `forgetting/TABLE`, which exists until a `forget` on TABLE has finished.

    It holds what a retry can no longer compute after rows and indexes have been deleted.
    """

    tables: list[str]  # to purge
    indexes: list[IndexRebuild]

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        return cls(value["tables"], [IndexRebuild(*index) for index in value["indexes"]])

    def to_json(self) -> dict[str, Any]:
        return {"tables": self.tables, "indexes": [list(index) for index in self.indexes]}
