"""The `index` operation: builds or extends a vector set's approximate search index."""

from dataclasses import dataclass, field

from placelens.operations.declaration import Inputs, Options, declare_inputs
from placelens.retrieval import index_builder
from placelens.retrieval.searcher import Searcher, VectorIndex
from placelens.retrieval.vector_files import CorruptIndexError, IndexFileWriter
from placelens.store import Store
from placelens.store.forgetting import read_erasure_tokens
from placelens.store.indexes import IndexFiles
from placelens.store.table_snapshot import TableSnapshot
from placelens.utils.errors import PlacelensError, summarize_error
from placelens.utils.progress import ProgressCallback, discard_progress

DEFAULT_RECALL = 0.95


@dataclass(frozen=True)
class IndexResult:
    """The outcome of `index`.

    Attributes
    ----------
    encoder : str
        The vector set's name.
    rows : int
        The number of vectors in the set.
    added : int
        The number of vectors that this call indexed.
    recall : float
        Recall@10 on the harder of two kinds of held-out query, or 1 if `exact`.
    exact : bool
        Whether the set is small enough to search exactly, and so has no index.
    notes : list of str
        Messages about a rebuild or a missed recall target.
    """

    encoder: str
    rows: int
    added: int
    recall: float
    exact: bool
    notes: list[str] = field(default_factory=list)


def _list_inputs(options: Options) -> Inputs:
    return Inputs(tracking="tables", selects_vector_set=not options.get("encoder"))


@declare_inputs(_list_inputs)
def index(
    store: Store,
    *,
    encoder: str | None = None,
    table: str = "photos",
    recall: float | None = None,
    rebuild: bool = False,
    progress: ProgressCallback = discard_progress,
) -> IndexResult:
    """Build a vector set's search index, or add new vectors to it.

    A set of fewer than 50,000 vectors is searched exactly, and gets no index.

    Parameters
    ----------
    store : Store
        The store that holds the vectors.
    encoder : str, optional
        The vector set to index. The default is the table's only set, or its only set of photo vectors.
    table : str, default "photos"
        The table that the vector set belongs to.
    recall : float, optional
        The target recall@10, strictly between 0 and 1. The default is the previous target, or else 0.95.
    rebuild : bool, default False
        Whether to build a new index even if the existing one could be extended.
    progress : callable, optional
        Called with the stage's name, the completed count, and the total or None.

    Returns
    -------
    IndexResult
        The number of vectors indexed, and the measured recall.

    Examples
    --------
    >>> store = placelens.open("my-store")
    >>> result = placelens.index(store, recall=0.99)
    """
    if recall is not None and not 0 < recall < 1:
        raise PlacelensError("--recall must be between 0 and 1, such as 0.95. For 1, search with --exact.")
    vector_set = store.get_vector_set(table, encoder)
    erasure_tokens = read_erasure_tokens(store)
    files = IndexFiles(store, vector_set)
    snapshot = TableSnapshot(vector_set.rows)
    unindexed = Searcher(vector_set, snapshot, None)
    if unindexed.row_count < index_builder.MIN_ROWS_FOR_INDEX:
        files.drop_index()
        return IndexResult(encoder=vector_set.name, rows=unindexed.row_count, added=0, recall=1.0, exact=True)
    target = recall or (files.get_entry() or {}).get("target", DEFAULT_RECALL)
    notes = []

    def build_and_publish(searcher: Searcher) -> IndexResult:
        new_files = IndexFileWriter(files.local_directory)
        try:
            entry = index_builder.build_index_entry(store, searcher, new_files, target, progress)
        except BaseException:
            new_files.discard_files()
            raise
        if searcher.index is None or entry != searcher.index.entry:
            files.publish_entry(dict(entry))
        if read_erasure_tokens(store) != erasure_tokens:  # the new files may contain forgotten vectors
            files.drop_index()
            raise PlacelensError(
                "Rows were forgotten while the index was built. Run `placelens index` again."
            )
        if entry["recall"] < target:
            notes.append(f"Recall falls short of {target}. Try --rebuild, or search with --exact.")
        return IndexResult(
            encoder=vector_set.name,
            rows=searcher.row_count,
            added=len(searcher.unindexed_rows),
            recall=entry["recall"],
            exact=False,
            notes=notes,
        )

    try:
        try:
            if not rebuild:
                searcher = Searcher(vector_set, snapshot, VectorIndex.open_published(files, vector_set))
                if index_builder.should_extend_index(searcher):
                    return build_and_publish(searcher)
                del searcher  # frees the old codes
        except CorruptIndexError as error:
            notes.append(f"The index was built again, because {error}.")
        return build_and_publish(unindexed)
    except (OSError, RuntimeError) as error:
        raise PlacelensError(
            f"Cannot write the index to {files.local_directory}: {summarize_error(error)}"
        ) from error
