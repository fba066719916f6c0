"""The dependency graph of computed columns.

A node is a group of computed columns, identified by the name of its Lance table. Its `inputs` are its
incoming edges. Nothing is cached, because recomputing a node changes its `inputs`.
"""

from collections.abc import Collection, Iterator

from placelens.store import ComputedColumns, Store
from placelens.utils.errors import PlacelensError


def list_all_computed_columns(store: Store) -> list[ComputedColumns]:
    """Returns every node of the graph."""
    return [computed for table in store.list_table_names() for computed in store.list_computed_columns(table)]


def find_dependents(store: Store, source: ComputedColumns) -> list[ComputedColumns]:
    """Returns the nodes that are computed from `source`, directly or transitively, nearest first."""
    nodes = list_all_computed_columns(store)
    visited = {source.rows.name: source}
    while frontier := [
        node for node in nodes if node.rows.name not in visited and visited.keys() & node.inputs.keys()
    ]:
        visited |= {node.rows.name: node for node in frontier}
    return list(visited.values())[1:]


def iterate_upstream_nodes(store: Store, lance_tables: Collection[str]) -> Iterator[ComputedColumns]:
    """Yields the nodes among `lance_tables`, and then those that they are transitively computed from."""
    nodes = {node.rows.name: node for node in list_all_computed_columns(store)}
    queue = list(lance_tables)
    for name in queue:
        if (node := nodes.get(name)) is not None:
            yield node
            queue.extend(source for source in node.inputs if source not in queue)


def iterate_in_dependency_order(
    store: Store, target: ComputedColumns, path: tuple[str, ...] = ()
) -> Iterator[ComputedColumns]:
    """Yields the nodes upstream of `target` and then `target`, each after its sources.

    Nodes are loaded lazily, so the caller may recompute each before it advances. `path` holds the nodes
    being visited, to detect a cycle.
    """
    if target.rows.name in path:
        raise PlacelensError(f"Column {target.columns[0]!r} is computed from itself. Define it again.")
    for source in _iterate_direct_sources(store, target):
        yield from iterate_in_dependency_order(store, source, (*path, target.rows.name))
    yield target


def _iterate_direct_sources(store: Store, target: ComputedColumns) -> Iterator[ComputedColumns]:
    """Yields the nodes among the inputs of `target`, loading only the tables that have one."""
    for table in store.list_table_names():
        has_group_input = any(name.startswith(f"columns.{table}.") for name in target.inputs)
        if has_group_input or (table in target.inputs and store.is_computed_table(table)):
            yield from (
                node for node in store.list_computed_columns(table) if node.rows.name in target.inputs
            )
