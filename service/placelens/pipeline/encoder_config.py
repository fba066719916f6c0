"""The encoder configuration of a vector set, and its resolution from the options of `embed`."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from placelens.encoders import registry
from placelens.encoders.model_metadata import PREPROCESSING_VERSION
from placelens.encoders.registry import Checkpoint, Modality
from placelens.pipeline.model_files import ensure_local_directory
from placelens.store import Store, VectorSet
from placelens.store.encoders import TUNED_PREFIX, get_tuned_encoder_uri, list_tuned_encoders
from placelens.utils.errors import PlacelensError, format_list

PRECISIONS = ("faithful", "int8")


@dataclass(frozen=True)
class EncoderConfig:
    """Stored with a vector set, so that later runs and queries compute comparable vectors.

    The field names, except `root`, are stored keys.
    """

    name: str
    precision: str = "faithful"
    text: str | None = None
    mask: tuple[str, ...] = ()
    revision: str | None = None  # the hub's commit, known once the model is found, or a tuned model's digest
    # The store that holds a tuned model. It is not stored, since a store can be moved.
    root: str = field(default="", compare=False)

    @classmethod
    def from_vector_set(cls, vectors: VectorSet) -> Self:
        if vectors.encoder is None:
            raise PlacelensError(
                f"Vector set {vectors.name!r} was imported, so the store has no encoder for it."
            )
        return replace(cls(**vectors.encoder), mask=tuple(vectors.encoder["mask"]), root=vectors.root)

    def to_entry(self) -> dict[str, Any]:
        """Returns the fields that are stored in the catalog."""
        return {name: value for name, value in asdict(self).items() if name != "root"}

    @property
    def modality(self) -> Modality:
        return "text" if self.text else "photo"

    @property
    def default_set_name(self) -> str:
        suffix = f"@{self.text}" if self.text else "-int8" if self.precision == "int8" else ""
        return registry.get_short_name(self.name).removeprefix(TUNED_PREFIX) + suffix

    def compute_fingerprint(self, checkpoint: Checkpoint) -> str:
        """Returns a hash of everything that determines the vectors. Stored sets are checked against it."""
        text = self.text and self.text.casefold()
        parts = [checkpoint.digest, PREPROCESSING_VERSION, self.precision, text, self.mask]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    def resolve_checkpoint(self) -> Checkpoint:
        """Returns the model's files, from the store for a tuned model and otherwise from the registry."""
        if not (self.name.startswith(TUNED_PREFIX) and self.revision):
            return registry.resolve_checkpoint(self.name, self.revision)
        directory = ensure_local_directory(get_tuned_encoder_uri(self.root, self.revision))
        return Checkpoint(self.name, str(directory), self.revision, self.revision)

    def resolve_verified_checkpoint(self, fingerprint: str) -> Checkpoint:
        """Returns the model's files, or raises PlacelensError if they do not match `fingerprint`."""
        checkpoint = self.resolve_checkpoint()
        if self.compute_fingerprint(checkpoint) != fingerprint:
            raise PlacelensError(f"The weights of {self.name} are not those that made the stored vectors.")
        return checkpoint


class DetectorConfig(EncoderConfig):
    """The configuration of an object detector."""

    @property
    def modality(self) -> Modality:
        return "objects"


def resolve_encoder_config(
    store: Store,
    table: str,
    *,
    encoder: str | None,
    name: str | None,
    precision: str | None,
    text: str | None,
    mask: Sequence[str] | None,
) -> tuple[str, EncoderConfig]:
    """Returns the vector set's name and configuration. Omitted options default to the existing set's."""
    if precision not in (None, *PRECISIONS):
        raise PlacelensError(f"--precision is one of: {format_list(PRECISIONS)}.")
    if precision == "int8" and text:
        raise PlacelensError("--precision int8 is for photos. Omit it with --text.")
    configs = {
        vector_set.name: EncoderConfig.from_vector_set(vector_set)
        for vector_set in store.list_vector_sets(table)
        if vector_set.encoder
    }
    column = text and text.casefold()
    matching = {
        key: config
        for key, config in configs.items()
        if (config.text and config.text.casefold()) == column and precision in (None, config.precision)
    }
    if encoder is None and name is None:
        default_names = [
            key
            for key, config in matching.items()
            if key == EncoderConfig(registry.DEFAULT_ENCODER, text=config.text).default_set_name
        ]
        if len(default_names or matching) > 1:
            raise PlacelensError(
                f"Table {table!r} has several vector sets. Choose --encoder: {format_list(matching)}."
            )
        name = next(iter(default_names or matching), None)

    # The name of an existing set selects its configuration, unless `precision` or `text` differs from it.
    base = configs.get(encoder or name or "")
    if base and not (text and not base.text):
        config = replace(base, precision=precision or base.precision, text=text or base.text)
        if config == base or (text and base.text and column == base.text.casefold()):
            config = base
            name = name or encoder
    else:
        model = base.name if base else encoder or registry.DEFAULT_ENCODER
        if modalities := list_tuned_encoders(store).get(model.removeprefix(TUNED_PREFIX)):
            config = _get_tuned_config(store, model.removeprefix(TUNED_PREFIX), modalities, text)
        else:
            config = EncoderConfig(model if base else registry.canonicalize_encoder_name(model), text=text)
        config = replace(config, precision=precision or "faithful")
    name = name or config.default_set_name
    existing = configs.get(name)
    if existing and existing.name == config.name:
        config = replace(config, revision=existing.revision, mask=existing.mask)
    if mask is not None:
        if not config.text:
            raise PlacelensError("--mask removes words from captions, so it needs --text COLUMN.")
        config = replace(config, mask=tuple(sorted({word.strip().casefold() for word in mask} - {""})))
    return name, config


def _get_tuned_config(store: Store, name: str, modalities: dict[str, Any], text: str | None) -> EncoderConfig:
    """Returns a tuned encoder's text configuration if `text` is set or it has no photo configuration."""
    if text and "text" not in modalities:
        raise PlacelensError(f"Encoder {name!r} was tuned on photos alone. Omit --text.")
    entry = modalities["text" if text or "photo" not in modalities else "photo"]["encoder"]
    return replace(
        EncoderConfig(**entry), text=text or entry["text"], mask=tuple(entry["mask"]), root=store.uri
    )
