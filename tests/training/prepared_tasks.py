"""Loads and splits a task as `train` does, without fitting it."""

from placelens.training.inputs import resolve_inputs_by_name
from placelens.training.preparation import prepare_task
from placelens.training.splits import SplitRule, parse_split
from placelens.training.task import Task


def prepare(
    store,
    label="y",
    *,
    table="photos",
    split="auto",
    encoder=None,
    buffer_metres=None,
    memory_gb=1,
    **options,
):
    rule = SplitRule(*parse_split(split, []), buffer_metres=buffer_metres)
    inputs = resolve_inputs_by_name(store, table, [encoder] if encoder else [])
    return prepare_task(
        store, Task(table, label, **options), inputs, rule, positive=None, seed=0, memory_gb=memory_gb
    )
