"""The `score_concepts` operation."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from placelens.analysis.concept_columns import (
    assign_column_names,
    bind_concept_columns,
    build_concept_definition,
)
from placelens.analysis.vector_column_names import get_concept_group_name, validate_column_prefix
from placelens.analysis.vector_columns import (
    check_columns_are_unused,
    describe_unembedded_rows,
)
from placelens.operations.declaration import Inputs, Options, declare_inputs, guard_writes
from placelens.query.computed_columns import find_computed_columns, remove_computed_columns
from placelens.query.dependency_graph import find_dependents
from placelens.reporting.contact_sheets import check_destination
from placelens.reporting.search_results import write_concept_gallery
from placelens.retrieval.kernels import find_top_k
from placelens.retrieval.read_cache import get_table_columns
from placelens.store import ComputedColumns, Store, Table, VectorSet
from placelens.store.table_snapshot import TableSnapshot
from placelens.utils.errors import PlacelensError, format_list
from placelens.utils.iteration import as_list
from placelens.utils.progress import ProgressCallback, discard_progress

# At 3.56M rows, these columns take 1.4 GB of memory.
_MAX_CONCEPT_COUNT = 100
_EXAMPLE_SCHEMA = pa.schema(
    {
        "text": pa.string(),
        "number": pa.int64(),
        "selection": pa.string(),
        "id": pa.string(),
        "score": pa.float32(),
    }
)


@dataclass(frozen=True)
class ConceptsResult:
    """The result of `score_concepts`. After a drop, `rows` is zero.

    Attributes
    ----------
    table : str
        The table that has the columns.
    columns : dict of str to str
        The name of each text's column.
    rows : int
        The number of rows that were scored.
    examples : pyarrow.Table
        Rows to look at and label: `text`, `number` (from 1 for each text), `selection` ("top" or "random"),
        `id` and `score`.
    notes : list of str
        Messages about rows without vectors.
    """

    table: str
    columns: dict[str, str]
    rows: int
    examples: pa.Table
    notes: list[str] = field(default_factory=list)


def _list_inputs(options: Options) -> Inputs:
    return Inputs(tracking="columns", selects_vector_set=not options.get("encoder"))


@declare_inputs(_list_inputs)
@guard_writes
def score_concepts(
    store: Store,
    texts: str | Sequence[str],
    *,
    encoder: str | None = None,
    table: str = "photos",
    name: str = "concept",
    k: int = 24,
    out: str | os.PathLike[str] | None = None,
    label_file: str | os.PathLike[str] | None = None,
    drop: bool = False,
    progress: ProgressCallback = discard_progress,
) -> ConceptsResult:
    """Save one column for each text, with the cosine similarity of each row to that text.

    A score does not depend on the other texts. It ranks rows, to find examples to label: it is neither a
    probability nor a measurement. Columns of earlier calls are kept, and new rows are scored when read.

    Parameters
    ----------
    store : Store
        The store that has the table and its vectors.
    texts : str or sequence of str
        The texts. "a corner shop" becomes the column `concept_a_corner_shop`.
    encoder : str, optional
        The vector set to use. Its encoder must embed text. The default is that of the earlier columns with
        this `name`, or else the table's only set of photo vectors.
    table : str, default "photos"
        The table whose rows are scored.
    name : str, default "concept"
        The prefix of the columns. All columns with one prefix use one vector set.
    k : int, default 24
        The examples of each text are its `k` highest-scoring rows, and `k` others drawn at random.
    out : str or path, optional
        A .html, .png, .jpg or .pdf file to write a contact sheet of the examples to.
    label_file : str or path, optional
        A new .csv file to write the examples to, with an empty column `label` to fill in and pass to
        `label`. It needs exactly one text.
    drop : bool, default False
        Remove the columns of `texts` instead.
    progress : callable, optional
        Called as ``progress(stage, completed, total)``.

    Returns
    -------
    ConceptsResult
        The names of the columns, and the examples.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> result = placelens.score_concepts(store, ["graffiti", "a corner shop"], out="examples.html")
    >>> rows = placelens.search(store, order_by="concept_graffiti", descending=True, k=100)
    """
    texts = _normalize_texts(texts)
    group_name = get_concept_group_name(validate_column_prefix(name))
    stored = find_computed_columns(store, table, group_name)
    if drop:
        dropped_columns = _drop_concepts(store, table, stored, texts)
        return ConceptsResult(table, dropped_columns, rows=0, examples=_EXAMPLE_SCHEMA.empty_table())
    if k < 1:
        raise PlacelensError(f"-k must be at least 1, not {k}.")
    if out is not None:
        check_destination(out)
    if label_file is not None:
        _check_label_file(label_file, texts)
    vector_set = _select_vector_set(store, table, encoder, stored)
    all_columns = assign_column_names(name, texts, stored.recipe["concepts"] if stored else [])
    if len(all_columns) > _MAX_CONCEPT_COUNT:
        raise PlacelensError(
            f"One --name holds at most {_MAX_CONCEPT_COUNT} texts, and {name!r} would have "
            f"{len(all_columns):,}. Divide them among several names."
        )
    check_columns_are_unused(store, table, group_name, list(all_columns.values()))
    progress("Embedding texts", 0, None)
    definition = build_concept_definition(vector_set, name, all_columns)
    bind_concept_columns(store, table, definition).save_columns(progress)

    columns = {text: all_columns[text] for text in texts}
    saved_rows = store.get_computed_columns(table, group_name).rows
    examples = _select_examples(saved_rows, columns, k)
    if out is not None:
        write_concept_gallery(get_table_columns(store, table, []), out, examples)
    if label_file is not None:
        _write_label_file(store, table, label_file, examples)
    notes = describe_unembedded_rows(store, vector_set)
    return ConceptsResult(table, columns, rows=saved_rows.count_rows(), examples=examples, notes=notes)


def _normalize_texts(texts: str | Sequence[str]) -> list[str]:
    """Return the distinct `texts` without surrounding whitespace. Raise if there is none or one is blank."""
    values = as_list(texts)
    if not values or not all(isinstance(text, str) and text.strip() for text in values):
        raise PlacelensError(f"Give one or more texts that are not blank, not {texts!r}.")
    return list(dict.fromkeys(text.strip() for text in values))


def _select_vector_set(
    store: Store, table: str, encoder: str | None, stored: ComputedColumns | None
) -> VectorSet:
    """Return the vector set of the group `stored` if both exist, and otherwise the set `encoder`."""
    stored_encoder = stored.recipe["encoder"] if stored else None
    if stored_encoder not in [vector_set.name for vector_set in store.list_vector_sets(table)]:
        return store.get_vector_set(table, encoder)
    if encoder not in (None, stored_encoder):
        raise PlacelensError(
            f"This --name uses vector set {stored_encoder!r}. For {encoder!r}, choose another --name."
        )
    return store.get_vector_set(table, stored_encoder)


def _select_examples(saved_rows: Table, columns: dict[str, str], k: int) -> pa.Table:
    """Return the `k` highest-scoring rows of each text's column, and then `k` random other rows."""
    snapshot = TableSnapshot(saved_rows)
    parts = []
    for text, column in columns.items():
        scores = snapshot.read_column(column).to_numpy()
        top_indices = find_top_k(scores, k)
        drawn_indices = np.random.default_rng(0).choice(len(scores), min(2 * k, len(scores)), replace=False)
        random_indices = drawn_indices[~np.isin(drawn_indices, top_indices)][:k]
        row_indices = np.concatenate([top_indices, random_indices])
        examples = {
            "text": [text] * len(row_indices),
            "number": np.arange(1, len(row_indices) + 1),
            "selection": ["top"] * len(top_indices) + ["random"] * len(random_indices),
            "id": snapshot.take_rows(row_indices, ["id"])["id"],
            "score": scores[row_indices],
        }
        parts.append(pa.table(examples, _EXAMPLE_SCHEMA))
    return pa.concat_tables(parts)


def _check_label_file(label_file: str | os.PathLike[str], texts: Sequence[str]) -> None:
    path = Path(label_file).expanduser()
    if len(texts) != 1:
        raise PlacelensError(f"--label-file takes one text, not {len(texts)}.")
    if path.suffix.lower() != ".csv":
        raise PlacelensError(f"--label-file must end in .csv, and {path.name!r} does not.")
    if path.exists():
        raise PlacelensError(
            f"{path} exists, and may hold labels. Choose another --label-file, or delete it."
        )


def _write_label_file(
    store: Store, table: str, label_file: str | os.PathLike[str], examples: pa.Table
) -> None:
    """Write `examples` in the format that `label` reads, numbered as on the contact sheet."""
    from placelens.formats.writers import ExportData, get_writer, write_export

    rows = examples.select(["number", "id"]).add_column(1, "label", pa.nulls(len(examples), pa.string()))
    columns = get_table_columns(store, table, [])
    if columns.has_column("uri"):
        rows = rows.append_column("uri", columns.take_by_id(rows["id"].to_pylist(), ["uri"])["uri"])
    path = os.fspath(Path(label_file).expanduser().absolute())
    write_export(ExportData(table, rows, [rows]), path, get_writer(path))


def _drop_concepts(
    store: Store, table: str, stored: ComputedColumns | None, texts: Sequence[str]
) -> dict[str, str]:
    """Remove the columns of `texts` from the group `stored`, and return their names by text."""
    concepts = stored.recipe["concepts"] if stored else []
    columns = {concept["text"]: concept["column"] for concept in concepts}
    unknown_texts = [text for text in texts if text not in columns]
    if stored is None or unknown_texts:
        raise PlacelensError(
            f"Table {table!r} has no concept {unknown_texts[0]!r} with this --name. "
            f"It has: {format_list(map(repr, columns))}."
        )
    dropped_columns = {text: columns[text] for text in texts}
    remaining_concepts = [concept for concept in concepts if concept["text"] not in texts]
    # This raises if other columns depend on the group, whichever of its columns they read.
    if not remaining_concepts or find_dependents(store, stored):
        remove_computed_columns(store, table, stored.name, "concepts")
    else:
        store.save_computed_columns(
            table,
            stored.name,
            stored.rows.read().drop_columns(list(dropped_columns.values())),
            definition=stored.recipe | {"concepts": remaining_concepts},
            inputs=stored.inputs,
        )
    return dropped_columns
