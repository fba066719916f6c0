"""The `explain` operation: Grad-CAM heatmaps for a stored run."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor

from placelens.operations.declaration import Inputs, Options, declare_inputs
from placelens.query.scan import scan
from placelens.reporting.contact_sheets import (
    MAX_PHOTOS,
    Card,
    CardGroup,
    check_destination,
    save_contact_sheet,
)
from placelens.store import Store, VectorSet
from placelens.store.pair_tables import PAIR_ID_COLUMNS
from placelens.store.runs import StoredRun, open_run
from placelens.training.attribution import GradCamExplainer, HeatMap, locate_heatmap
from placelens.training.examples import IndexArray
from placelens.training.features import Covariate, encode_categories, encode_covariates
from placelens.training.fitting import combine_features
from placelens.training.inputs import ModelInputs, resolve_inputs_by_fingerprint, resolve_vector_table
from placelens.training.label_changes import describe_label_changes
from placelens.training.leakage import to_string_keys
from placelens.training.model import load_head
from placelens.training.run_record import read_run_record
from placelens.training.trainable_encoders import EncoderDataset, TrainableEncoders
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.iteration import as_list
from placelens.utils.progress import ProgressCallback, discard_progress

_ENCODING_BATCH_SIZE = 16


@dataclass(frozen=True)
class ExplainResult:
    """The result of `explain`.

    Attributes
    ----------
    run : str
        The name of the run.
    layer : str
        The encoder layer on which the heatmaps were computed.
    maps : list of HeatMap
        One heatmap for each photo, so two for a pair. `HeatMap.draw` returns it as an image.
    out : str or None
        The file that was written.
    notes : list of str
        Caveats about the heatmaps.
    """

    run: str
    layer: str
    maps: list[HeatMap]
    out: str | None
    notes: list[str]


def _list_inputs(options: Options) -> Inputs:
    return Inputs(
        tracking="tables",
        implicit_columns=PAIR_ID_COLUMNS,
        reads_photos=True,
        selects_vector_set="table" in options,
    )


@declare_inputs(_list_inputs)
def explain(
    store: Store,
    run: str,
    *,
    ids: str | Sequence[str] | None = None,
    where: str | None = None,
    table: str | None = None,
    limit: int = 12,
    target: Any = None,
    out: str | os.PathLike[str] | None = None,
    progress: ProgressCallback = discard_progress,
) -> ExplainResult:
    """Compute Grad-CAM heatmaps of the regions of each photo that drive a run's prediction.

    The store is not modified.

    Parameters
    ----------
    store : Store
        The store that contains the run.
    run : str
        The name of a run of `train` or `tune` that uses a photo encoder.
    ids : str or sequence of str, optional
        The rows to explain. By default they are the first `limit` rows that match `where`, or without
        `where` the run's most confident held-out rows.
    where : str, optional
        An SQL predicate that selects the rows.
    table : str, optional
        The table of the rows. Defaults to the run's.
    limit : int, default 12
        The number of rows to explain if `ids` is not given.
    target : object, optional
        The class to explain. Defaults to each row's predicted class.
    out : str or os.PathLike, optional
        A .html, .png, .jpg or .pdf file to draw the heatmaps in.
    progress : callable, optional
        Called with the stage's name, the completed count and the total.

    Returns
    -------
    ExplainResult
        The heatmaps, and the layer on which they were computed.

    Examples
    --------
    >>> store = placelens.open("food")
    >>> result = placelens.explain(store, "dishes", limit=4, out="dishes.png")
    >>> image = result.maps[0].draw()
    """
    stored_run = open_run(store, run)
    ids = as_list(ids)
    record = stored_run.read_record()
    task = record["task"]
    classes = record["classes"]
    if not 1 <= max(limit, len(ids)) <= MAX_PHOTOS or limit < 1:
        raise PlacelensError(f"--limit, and the number of --id values, must be from 1 to {MAX_PHOTOS}.")
    target_index = _find_class_index(run, classes, target)
    if out is not None:
        check_destination(out)
    table = table or task["table"]
    inputs, has_vector_sets = _resolve_run_inputs(store, table, record)

    if not ids and not where and table == task["table"] and "predictions" in stored_run.list_tables():
        ids = _select_confident_ids(stored_run, record, target_index, limit)
    covariates = read_run_record(stored_run).covariates
    rows, selected_rows = _read_rows(
        store, table, record, inputs, covariates, ids=ids, where=where, limit=limit
    )
    id_columns = [rows[column] for column in inputs.id_columns]
    encoders = TrainableEncoders(
        [EncoderDataset.from_vector_set(store, vector_set, id_columns) for vector_set in inputs.vector_sets],
        torch.device("cpu"),
    )
    difference = task["difference"] if inputs.is_paired else None
    explainer = GradCamExplainer(encoders, load_head(record, stored_run.read_weights()), difference)
    photo_encoder = explainer.photo_encoders[0]
    notes = describe_label_changes(store, run)
    if len(explainer.photo_encoders) > 1:
        notes.append(
            f"The maps are those of the run's first encoder, {inputs.vector_sets[inputs.primary_index].name}."
        )
    has_photo = photo_encoder.dataset.content_indices.min(1) >= 0
    if not has_photo[selected_rows].all():
        pair_id = rows["id"][selected_rows[has_photo[selected_rows].argmin()]]
        raise PlacelensError(f"Pair {pair_id} names an unknown photo.")

    if record["split"]["folds"] > 1 and not record.get("tuning"):
        notes.append("After its folds, this run's head was refitted on all its rows, these among them.")
    sources, is_embedded = inputs.open_sources(rows) if has_vector_sets else ([], np.zeros(len(rows), bool))
    is_usable = is_embedded | (has_photo & _find_tunable_rows(store, inputs, record, rows))

    def load_vectors(rows: IndexArray) -> list[Tensor]:
        if is_embedded[rows].all():
            return [torch.from_numpy(source.take_vectors(rows)).float() for source in sources]
        return encoders.encode_batch(encoders.load_batch(rows))

    bags = to_string_keys(rows[task["bag"] or "id"])
    bag_codes = encode_categories(bags)[0]
    maps = []
    encode_bag = _create_bag_encoder(load_vectors, difference, record["shape"]["width"])
    for completed, row in enumerate(selected_rows):
        progress("Explaining", completed, len(selected_rows))
        members = np.flatnonzero((bag_codes == bag_codes[row]) & is_usable & (bag_codes >= 0))
        other_vectors = encode_bag(members)[members != row] if task["bag"] else encode_bag(members[:0])
        unit_rows = rows.take(np.union1d(members, [row]))
        covariate_values = encode_covariates(unit_rows, covariates, np.array([0, len(unit_rows)]))
        class_index, score, heatmaps = explainer.compute_heatmaps(
            row, other_vectors, torch.from_numpy(covariate_values), target_index
        )
        for photo_index, role in enumerate(("before", "after") if inputs.is_paired else ("photo",)):
            content_index = photo_encoder.dataset.content_indices[row, photo_index]
            location = locate_heatmap(photo_encoder, content_index, heatmaps[photo_index])
            maps.append(
                HeatMap(
                    id=rows["id"][row].as_py(),
                    photo_id=str(id_columns[photo_index][row]),
                    side=role,
                    bag=bags[row].as_py() if task["bag"] else None,
                    target=classes[class_index] if classes else None,
                    score=score,
                    heat=heatmaps[photo_index],
                    box=location.box,
                    peak=location.peak,
                    photo=location.photo,
                )
            )
    if out is not None:
        save_contact_sheet(out, f"Where {run} looks", _build_card_groups(task["label"], maps))
    return ExplainResult(run, explainer.layers[0].name, maps, None if out is None else os.fspath(out), notes)


def _find_class_index(run: str, classes: list[Any], target: Any) -> int | None:
    """Return the index of `target` in `classes`, compared as case-insensitive text, or None for None."""
    if target is None:
        return None
    names = [str(name).casefold() for name in classes]
    if str(target).casefold() not in names:
        raise PlacelensError(f"Run {run!r} has no class {target!r}. It has: {format_list(classes)}.")
    return names.index(str(target).casefold())


def _resolve_run_inputs(store: Store, table: str, record: dict[str, Any]) -> tuple[ModelInputs, bool]:
    """Return the run's vector sets, and whether they exist: a tuned encoder may have embedded nothing."""
    entries = record["inputs"]["sets"]
    if any(entry["encoder"] is None for entry in entries) or all(
        entry["encoder"]["text"] for entry in entries
    ):
        raise PlacelensError(
            f"Run {record['name']!r} was trained on imported vectors or only on captions, so it has no "
            "photo encoder to explain."
        )
    try:
        return resolve_inputs_by_fingerprint(store, table, record["inputs"]), True
    except PlacelensError:
        photo_table = resolve_vector_table(store, table)
        if (
            not record.get("tuning")
            or "copied_from" in record
            or (photo_table != table) != record["inputs"]["paired"]
        ):
            raise
        return ModelInputs(
            [VectorSet(store.uri, photo_table, **entry) for entry in entries], photo_table != table
        ), False


def _find_tunable_rows(
    store: Store, inputs: ModelInputs, record: dict[str, Any], rows: pa.Table
) -> NDArray[np.bool_]:
    """Return a mask of the rows that `tune` could use, which are those with a frozen vector."""
    if not record.get("tuning"):
        return np.zeros(len(rows), bool)
    frozen_sets = [
        VectorSet(store.uri, inputs.vector_sets[0].table, **entry) for entry in record["tuning"]["frozen"]
    ]
    if not all(vector_set.rows.count_rows() for vector_set in frozen_sets):
        return np.ones(len(rows), bool)
    return ModelInputs(frozen_sets, inputs.is_paired).open_sources(rows)[1]


def _select_confident_ids(
    run: StoredRun, record: dict[str, Any], target_index: int | None, limit: int
) -> list[str]:
    """Return the ids of the most confident held-out rows, alternating between predicted classes.

    A bag is represented by its row with the highest attention weight.
    """
    classes = record["classes"]
    predictions = run.read_table("predictions")
    if record.get("tuning"):  # the stored weights are the first fold's
        predictions = predictions.filter(pc.field("fold") == 0)
    if not classes:
        sort_column = "prediction"
    elif target_index is None:
        sort_column = "confidence"
    else:
        sort_column = f"score_{classes[target_index]}"
    frame = predictions.sort_by([(sort_column, "descending")]).to_pandas()
    if classes and target_index is None:
        frame = frame.iloc[frame.groupby("prediction").cumcount().argsort(kind="stable")]
    unit_ids = pa.array(frame["id"][:limit], pa.string())
    if "attention" in run.list_tables():
        rows = run.read_table("attention")
        row_units = rows["bag"]
    else:
        rows = run.read_table("rows")
        row_units = rows["unit"]
    return rows["id"].take(pc.index_in(unit_ids, row_units.combine_chunks())).drop_null().to_pylist()


def _read_rows(
    store: Store,
    table: str,
    record: dict[str, Any],
    inputs: ModelInputs,
    covariates: list[Covariate],
    *,
    ids: list[str],
    where: str | None,
    limit: int,
) -> tuple[pa.Table, list[int]]:
    """Return the rows to explain together with the rest of their bags, and the indices of the former."""
    task = record["task"]
    requested_ids = pa.array(map(str, dict.fromkeys(ids)), pa.string())
    if not ids:
        requested_ids = scan(store, table, ["id"], where)["id"][:limit].combine_chunks()
    columns = [
        "id",
        *inputs.id_columns,
        *filter(None, [task["bag"]]),
        *(covariate.column for covariate in covariates),
    ]
    rows = scan(store, table, columns, where, ids=requested_ids)
    if len(rows) < len(requested_ids) and not where:
        unknown = set(ids) - set(rows["id"].to_pylist())
        raise PlacelensError(f"Table {table!r} has no row {format_list(sorted(unknown), 5)}.")
    if not len(rows):
        raise PlacelensError("There is no row to explain. Check --id, --table and --where.")
    if bag := task["bag"]:
        candidates = scan(store, table, columns, task["where"] if table == task["table"] else None)
        in_same_bag = pc.is_in(
            to_string_keys(candidates[bag]), to_string_keys(rows[bag]).drop_null().combine_chunks()
        )
        rows = pa.concat_tables(
            [rows, candidates.filter(pc.and_not(in_same_bag, pc.is_in(candidates["id"], requested_ids)))]
        )
        requested_ids = requested_ids.filter(pc.is_in(requested_ids, rows["id"].combine_chunks()))
    return rows, pc.index_in(requested_ids, rows["id"].combine_chunks()).drop_null().to_pylist()


def _create_bag_encoder(
    load_vectors: Callable[[IndexArray], list[Tensor]], difference: str | None, feature_dim: int
) -> Callable[[IndexArray], Tensor]:
    """Return a memoised function from a bag's row indices to their feature vectors."""
    cache: dict[bytes, Tensor] = {b"": torch.empty(0, feature_dim)}

    def encode_bag(rows: IndexArray) -> Tensor:
        key = rows.tobytes()
        if key not in cache:
            parts = np.array_split(rows, -(-len(rows) // _ENCODING_BATCH_SIZE))
            cache[key] = torch.cat([combine_features(load_vectors(part), difference) for part in parts])
        return cache[key]

    return encode_bag


def _build_card_groups(label: str, maps: list[HeatMap]) -> list[CardGroup]:
    """Return one contact sheet card for each row, grouped by the explained class."""
    cards: dict[str, list[Card]] = {}
    for _, photos in groupby(maps, key=lambda heatmap: heatmap.id):
        first, *rest = photos
        heading = label if first.target is None else f"{label}: {first.target}"
        caption = f"{first.score:.3g}" + (f" for {first.bag}" if first.bag else "")
        card = Card(first.draw(), caption, first.id, [heatmap.draw() for heatmap in rest])
        cards.setdefault(heading, []).append(card)
    return [CardGroup(heading, group) for heading, group in sorted(cards.items())]
