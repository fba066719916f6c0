"""Prepares rows for a stored head or a zero-shot classifier, and collects its outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from placelens.retrieval.kernels import normalize_rows
from placelens.training.examples import Examples
from placelens.training.features import Covariate, encode_covariates, replace_blanks_with_null
from placelens.training.fitted_head import ScoredUnits, load_features
from placelens.training.inputs import ModelInputs
from placelens.training.targets import apply_softmax
from placelens.training.task import pack_bags
from placelens.training.vector_lookup import read_vector_sources
from placelens.utils.arrays import IndexArray

# Converts cosine similarities to logits. The trained scales of CLIP and SigLIP are both close to it.
_LOGIT_SCALE = 100


def build_unlabelled_examples(
    rows: pa.Table,
    inputs: ModelInputs,
    *,
    bag_column: str | None,
    covariates: Sequence[Covariate],
    difference: str | None,
    read_by_id: bool = False,
    for_cluster: bool = False,
) -> tuple[Examples, IndexArray]:
    """Returns examples for the rows that have their vectors and a bag, and their indices in `rows`.

    Units follow the storage order of the vectors, so that reads are as sequential as possible.
    `read_by_id` is faster for a small fraction of the table. `for_cluster` leaves scattered vectors in the
    store, where other nodes can read them.
    """
    sources, is_usable = read_vector_sources(inputs, rows) if read_by_id else inputs.open_sources(rows)
    bags = replace_blanks_with_null(rows[bag_column]) if bag_column else None
    if bags is not None:
        is_usable = is_usable & bags.is_valid().to_numpy()
    order = np.flatnonzero(is_usable)
    order = order[np.argsort(sources[inputs.primary_index].vector_indices[order], kind="stable")]
    order, offsets = pack_bags(bags, order, sort_by_name=False)
    covariate_rows = rows.select([covariate.column for covariate in covariates])
    if covariates:
        covariate_rows = covariate_rows.take(order)
    sources = [source.select_rows(order) for source in sources]
    examples = Examples.from_unlabelled(
        sources=sources if for_cluster else [source.prepare_sequential_read() for source in sources],
        difference=difference if inputs.is_paired else None,
        offsets=offsets,
        covariates=encode_covariates(covariate_rows, covariates, offsets),
    )
    return examples, order


def score_zero_shot(text_vectors: NDArray[np.float32], batch: Examples, units: IndexArray) -> ScoredUnits:
    """Returns logits from the cosine similarity of each row's vector to each class's text vector."""
    class_weights = normalize_rows(text_vectors.astype(np.float32)).T * _LOGIT_SCALE
    vectors = normalize_rows(load_features(batch, np.arange(batch.row_count)))
    return ScoredUnits(units, vectors @ class_weights, attention=None)


def compute_probabilities(logits: NDArray[Any]) -> NDArray[Any]:
    """Returns the softmax of `logits`, (units, classes), as (classes, units)."""
    probabilities = logits.T.copy()
    apply_softmax(probabilities)
    return probabilities


class UnitOutputs:
    """Collects a model's outputs for `examples`. `class_count` is 0 in regression."""

    def __init__(self, examples: Examples, class_count: int, *, has_attention: bool) -> None:
        # Without the vectors, so that a worker can return the outputs.
        self._examples = replace(examples, sources=[], covariates=examples.covariates[:, :0])
        self._is_regression = not class_count
        self.scores = np.empty((class_count or 1, examples.unit_count), np.float32)
        self.predicted_classes = np.empty(examples.unit_count, np.int32)
        self._attention = np.full(examples.row_count, np.nan, np.float32) if has_attention else None

    def add_batch(self, batch: ScoredUnits, class_bias: NDArray[Any] | int = 0) -> None:
        """Records `batch`. `class_bias` is added to the logits to select the class, not to the scores."""
        outputs = batch.outputs
        self.scores[:, batch.units] = outputs.T if self._is_regression else compute_probabilities(outputs)
        self.predicted_classes[batch.units] = (outputs + class_bias).argmax(1)
        if batch.attention is not None and self._attention is not None:
            self._attention[self._examples.get_row_indices(batch.units)] = batch.attention

    def copy_range(self, first_unit: int, part: "UnitOutputs") -> None:
        """Records `part`, the outputs of consecutive units from `first_unit`."""
        units = slice(first_unit, first_unit + len(part.predicted_classes))
        self.scores[:, units] = part.scores
        self.predicted_classes[units] = part.predicted_classes
        if self._attention is not None and part._attention is not None:
            self._attention[self._examples.offsets[units.start] :][: len(part._attention)] = part._attention

    def to_columns(
        self,
        classes: Sequence[Any],
        min_confidence: float,
        unit_columns: Mapping[str, pa.Array] | None = None,
    ) -> dict[str, pa.Array]:
        """Returns `prediction`, any `confidence` and `score_CLASS`, `unit_columns` and any `attention`.

        The rows of a bag get the bag's values. The prediction is null where the confidence is below
        `min_confidence`.
        """
        examples = self._examples
        if classes:
            confidence = self.scores[self.predicted_classes, np.arange(examples.unit_count)]
            confident_classes = pa.array(self.predicted_classes, mask=confidence < min_confidence)
            columns = {
                "prediction": pa.array(classes).take(confident_classes),
                "confidence": pa.array(confidence),
            }
            for name, class_scores in zip(classes, self.scores, strict=True):
                columns[f"score_{name}"] = pa.array(class_scores)
        else:
            columns = {"prediction": pa.array(self.scores[0])}
        columns |= unit_columns or {}
        if examples.row_count > examples.unit_count:
            row_units = examples.row_unit_indices
            columns = {name: values.take(row_units) for name, values in columns.items()}
        if self._attention is not None:
            columns["attention"] = pa.array(self._attention, from_pandas=True)
        return columns
