"""What an operation declares about itself: that it writes to the store, and which inputs it reads."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

if TYPE_CHECKING:
    from placelens.store import Store

Operation = TypeVar("Operation", bound=Callable[..., Any])
Options = Mapping[str, Any]

_INPUTS_ATTRIBUTE = "declared_inputs"


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What an operation reads, beyond the files, columns, vector sets and runs that its options name.

    A study reruns a step when one of its inputs changes. A superfluous input costs a rerun, and a missing
    one leaves a stale result. The field names are keys in the study cache's records.
    """

    # "self": the result records its own inputs and is recomputed on read, or it comes from files alone.
    # "columns": the operation is expensive, so only a change in a column that it reads counts.
    # "tables": any write to a table that it reads counts.
    tracking: Literal["self", "columns", "tables"]
    implicit_columns: Sequence[str] = ()  # read whenever a table has them
    column_suffixes: Sequence[str] = ()  # an option may be a prefix, and stands for PREFIX_SUFFIX
    table_options: Sequence[str] = ("table",)  # the options whose values are TABLE or TABLE.COLUMN
    whole_table_options: Sequence[str] = ()  # those of them whose every column may be read
    tables: Sequence[str] = ()  # read although no option of `table_options` names them
    # What it reads of the vector set that `encoder` names: the vectors, only the model, or nothing.
    encoder_use: Literal["vectors", "model", "none"] = "vectors"
    reads_photos: bool = False  # whether it decodes photos
    reads_key_columns: bool = False  # whether it searches all columns for one that identifies a region
    selects_vector_set: bool = False  # whether it chooses a vector set by itself
    reads_earlier_results: bool = False  # whether it summarizes whatever earlier steps produced


def declare_inputs(inputs: Inputs | Callable[[Options], Inputs]) -> Callable[[Operation], Operation]:
    """Return a decorator that attaches `inputs`, which may depend on a call's options, to an operation."""

    def attach_inputs(operation: Operation) -> Operation:
        setattr(operation, _INPUTS_ATTRIBUTE, inputs)
        return operation

    return attach_inputs


def get_declared_inputs(operation: Callable[..., Any], options: Options) -> Inputs:
    """Return the inputs of `operation` when it is called with the keyword arguments `options`."""
    inputs = getattr(operation, _INPUTS_ATTRIBUTE)
    return inputs if isinstance(inputs, Inputs) else inputs(options)


def guard_writes(operation: Operation) -> Operation:
    """Wrap a function that writes to the store in its first argument, so that it cannot undo a `forget`."""

    @functools.wraps(operation)
    def call_operation(store: "Store", *args: Any, **kwargs: Any) -> Any:
        from placelens.query.erasure import erase_after_concurrent_forget  # late: `--help` needs no Lance

        with erase_after_concurrent_forget(store):
            return operation(store, *args, **kwargs)

    return cast(Operation, call_operation)
