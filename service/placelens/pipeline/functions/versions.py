"""A function's default version: a hash of its bytecode and of the values that the code refers to."""

import dis
import hashlib
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date
from enum import Enum
from functools import partial
from pathlib import PurePath
from re import Pattern
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from placelens.pipeline.functions.references import BatchFunction

_LITERAL_TYPES = (type(None), int, float, complex, str, bytes, range, slice, date, Enum, PurePath, np.generic)
# Set by Python, and changed by moving the code or by pickling an instance.
_IGNORED_CLASS_ATTRIBUTES = ("__module__", "__firstlineno__", "__slotnames__", "__doc__")

# A function may change what it refers to, such as a cache or a counter. This maps the hash after a job to
# the version before it, so that the next call in this process resumes.
_versions_by_final_hash: dict[str, str] = {}


@contextmanager
def track_version(function: BatchFunction) -> Iterator[str]:
    """Yields the version of `function`. What changes within the block does not make a new version."""
    initial_hash = _FunctionHasher(function).compute_hash()
    version = _versions_by_final_hash.get(initial_hash, initial_hash)
    try:
        yield version
    finally:
        _versions_by_final_hash[_FunctionHasher(function).compute_hash()] = version


def list_unversioned_models(function: BatchFunction) -> list[str]:
    """Returns the types of the models, tensors and tables that `function` uses but its version omits."""
    hasher = _FunctionHasher(function)
    hasher.compute_hash()
    return list(hasher.opaque_types)


class _FunctionHasher:
    """Follows the functions, classes and instances of the function's own module. Others count by name."""

    def __init__(self, function: BatchFunction) -> None:
        self._function = function
        self._modules = set(_iterate_defining_modules(function))
        self.opaque_types: dict[str, None] = {}  # of the library objects that may be models or data
        self._visited: dict[int, Any] = {}  # by id; the reference keeps the id from being reused

    def compute_hash(self) -> str:
        return hashlib.sha256(repr(self._describe_value(self._function)).encode()).hexdigest()[:16]

    def _describe_value(self, value: Any) -> Any:
        """Returns nested lists of strings, which are equal in any process for equal code and data."""
        if isinstance(value, _LITERAL_TYPES):
            return repr(value)
        if isinstance(value, Pattern):
            return repr((value.pattern, value.flags))
        if isinstance(value, tuple):
            return list(map(self._describe_value, value))
        if isinstance(value, set | frozenset):
            return sorted(repr(self._describe_value(item)) for item in list(value))
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [repr((value.dtype, value.shape)), hashlib.sha256(value.tobytes()).hexdigest()]
        if isinstance(value, CodeType):
            return [value.co_code.hex(), self._describe_value((value.co_names, value.co_consts))]
        if id(value) in self._visited:
            return "visited"
        self._visited[id(value)] = value
        return self._describe_value(self._list_parts(value))

    def _list_parts(self, value: Any) -> tuple[Any, ...]:
        """Returns the values that determine the behaviour of a container, a callable or an instance."""
        if isinstance(value, list):
            return tuple(value)
        if isinstance(value, dict):
            return tuple(value.items())
        if isinstance(value, ModuleType):
            return (value.__name__,)
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, property):
            return (value.fget,)
        is_own = getattr(value, "__module__", None) in self._modules
        if isinstance(value, FunctionType) and is_own:
            return value.__code__, value.__defaults__, value.__kwdefaults__, *_list_referenced_values(value)
        if isinstance(value, type) and is_own:
            attributes = (item for item in vars(value).items() if item[0] not in _IGNORED_CLASS_ATTRIBUTES)
            return value.__bases__, *attributes
        if isinstance(value, staticmethod | classmethod) or "__wrapped__" in _get_attributes(value):
            return (value.__wrapped__,)
        if isinstance(value, type) or inspect.isroutine(value) or isinstance(value, np.ufunc):
            return (value.__name__ if hasattr(value, "__name__") else type(value).__name__,)
        if is_own:
            return type(value), dict(_get_attributes(value))
        if callable(value) or hasattr(value, "predict") or hasattr(value, "shape"):
            self.opaque_types[type(value).__name__] = None
        return (type(value),)


def _get_attributes(value: Any) -> Mapping[str, Any]:
    return getattr(value, "__dict__", {})


def _iterate_defining_modules(function: Any) -> Iterator[str]:
    if isinstance(function, partial):
        yield from _iterate_defining_modules(function.func)
    elif module := getattr(function, "__module__", None):
        yield module


def _list_referenced_values(function: FunctionType) -> list[Any]:
    """Returns the values of the function's closure and of the global variables that it names."""
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    codes = [function.__code__]
    for code in codes:
        codes.extend(constant for constant in code.co_consts if isinstance(constant, CodeType))
        names = (
            instruction.argval
            for instruction in dis.get_instructions(code)
            if instruction.opname == "LOAD_GLOBAL"
        )
        values.extend(function.__globals__.get(name) for name in names)
    return values
