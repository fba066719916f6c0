"""Serialises results to JSON, identically on the command line and over HTTP."""

from typing import Any


def to_json(result: Any, indent: int | None = None) -> bytes:
    """Serialise `result`, which may contain dataclasses, Arrow tables and NumPy values. NaN becomes null."""
    import pydantic_core  # imported late, to keep `--help` fast

    def to_builtin(value: Any) -> Any:
        return value.to_pylist() if hasattr(value, "to_pylist") else value.tolist()

    return pydantic_core.to_json(
        result, indent=indent, fallback=to_builtin, inf_nan_mode="null", bytes_mode="hex"
    )
