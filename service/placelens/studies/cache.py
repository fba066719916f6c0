"""The stored record of each step. It holds names and hashes, and no data from any row."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from pyarrow import fs

from placelens.operations.declaration import Inputs
from placelens.store import Store
from placelens.utils.uris import write_atomically


class DependencyKind(StrEnum):
    """What a `Dependency` refers to. The values are stored in `steps/`, and must not change."""

    RELEASE = "release"  # the installed version of a package
    INPUT_FILE = "file"
    OUTPUT_FILE = "output"
    TABLE = "table"
    PHOTO_FILES = "edits"  # the files that a photo table's rows point to
    COLUMN = "column"
    COMPUTED_COLUMNS = "side"
    VECTOR_SET = "vectors"
    ALL_VECTOR_SETS = "sets"  # of one table, for a step that does not name its encoder
    ENCODER = "model"  # of a vector set, without its vectors
    RUN = "run"
    # Computed from pixels. They are expensive, so unlike other computed columns they outlive their step.
    PHOTO_COLUMNS = "photo columns"
    SEGMENTER = "segmenter"


_DISPLAY_NAMES = {
    DependencyKind.COMPUTED_COLUMNS: "columns",
    DependencyKind.PHOTO_FILES: "photos",
    DependencyKind.ALL_VECTOR_SETS: "vectors",
    DependencyKind.ENCODER: "encoder",
}


class Dependency(NamedTuple):
    """An input or output of a step. `fingerprints.DependencyTracker` computes its state."""

    kind: DependencyKind
    name: str
    table: str = ""  # the table that it belongs to, if any

    def __str__(self) -> str:
        parts = [_DISPLAY_NAMES.get(self.kind, self.kind), self.name, self.table and f"of {self.table}"]
        return " ".join(filter(None, parts))


DependencyStates = dict[Dependency, str | None]  # None if the dependency does not exist


@dataclass(frozen=True)
class StepRecord:
    """Saved before a step starts, to claim its `outputs`, and again with `states` when it has finished."""

    study: str
    outputs: list[Dependency]
    states: DependencyStates | None = None
    source_columns: list[str] = field(default_factory=list)  # the columns in an `add` step's files
    declared_inputs: Inputs | None = None  # saves importing the operation to check a cached step

    def to_json(self) -> str:
        states = None if self.states is None else list(self.states.items())
        content = {
            "study": self.study,
            "writes": self.outputs,
            "states": states,
            "columns": self.source_columns,
        }
        return json.dumps(
            content | ({"inputs": asdict(self.declared_inputs)} if self.declared_inputs else {})
        )

    @classmethod
    def from_json(cls, text: str | bytes) -> "StepRecord":
        content = json.loads(text)
        states = content["states"]
        if states is not None:
            states = {_parse_dependency(*fields): state for fields, state in states}
        return cls(
            study=content["study"],
            outputs=[_parse_dependency(*fields) for fields in content["writes"]],
            states=states,
            source_columns=content["columns"],
            declared_inputs=Inputs(**content["inputs"]) if "inputs" in content else None,
        )


def _parse_dependency(kind: str, name: str, table: str) -> Dependency:
    return Dependency(DependencyKind(kind), name, table)


def compute_digest(value: Any) -> str:
    """Returns a hash of the JSON form of `value`."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


class StepCache:
    """The store's step records, one JSON file in `steps/` for each step id."""

    def __init__(self, store: Store) -> None:
        self._filesystem, self._directory = store.resolve_path("steps")
        files = self._filesystem.get_file_info(fs.FileSelector(self._directory, allow_not_found=True))
        self.records = {
            file.base_name.removesuffix(".json"): self._read_record(file.path)
            for file in files
            if file.extension == "json"
        }

    def find_producers(self, output: Dependency) -> list[StepRecord]:
        """Returns the records of the steps that wrote `output`. With none, it belongs to the user."""
        return [record for record in self.records.values() if output in record.outputs]

    def save_record(self, step_id: str, record: StepRecord) -> None:
        write_atomically(self._filesystem, self._get_record_path(step_id), record.to_json().encode())
        self.records[step_id] = record

    def delete_record(self, step_id: str) -> None:
        del self.records[step_id]
        self._filesystem.delete_file(self._get_record_path(step_id))

    def _get_record_path(self, step_id: str) -> str:
        return f"{self._directory}/{step_id}.json"

    def _read_record(self, path: str) -> StepRecord:
        with self._filesystem.open_input_stream(path) as stream:
            return StepRecord.from_json(stream.read())
