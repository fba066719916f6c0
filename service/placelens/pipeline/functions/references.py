"""Finds the function that a caller names, and carries it to other processes. A store never holds one."""

import hashlib
import importlib
import os
import sys
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from placelens.utils.errors import PlacelensError, summarize_error

BatchFunction = Callable[..., Any]


def describe_exception(error: BaseException) -> str:
    """Returns the type and the first line of an exception from a user's code."""
    name = type(error).__name__
    summary = summarize_error(error)
    return name if summary == name else f"{name}: {summary}"


class FunctionReference:
    """A callable, or one named as MODULE:FUNCTION or FILE.py:FUNCTION.

    A pickled reference holds what another process needs to load the function: a file's source, a module's
    name, or the callable as cloudpickle serialises it.
    """

    def __init__(self, function: str | BatchFunction) -> None:
        self._function: BatchFunction | None = None
        self._load_function: Callable[[], BatchFunction] | None = None
        if isinstance(function, str):
            self.name = function
            self._load_function = _create_loader(function)
        elif callable(function):
            self.name = getattr(function, "__qualname__", type(function).__qualname__)
            self._function = function
        else:
            raise PlacelensError(f"The function must be a callable or MODULE:FUNCTION, not {function!r}.")

    def get_function(self) -> BatchFunction:
        """Returns the callable. The first call in a process imports its module."""
        if self._function is None:
            assert self._load_function
            try:
                function = self._load_function()
            except Exception as error:
                raise PlacelensError(f"Cannot load {self.name}: {describe_exception(error)}") from error
            if not callable(function):
                raise PlacelensError(
                    f"{self.name} is a {type(function).__name__}, not a function or a class."
                )
            self._function = function
        return self._function

    def serialize_function(self) -> None:
        """Prepares for pickling. Raises PlacelensError if the function cannot be sent to another process."""
        if self._load_function is None:
            try:
                payload = cloudpickle.dumps(self._function)
            except Exception as error:
                raise PlacelensError(
                    f"{self.name} cannot be sent to the workers ({describe_exception(error)}). "
                    "Pass a class that creates that object in __init__, or add --no-ray."
                ) from error
            self._load_function = partial(
                _deserialize_function, payload, list(map(os.path.abspath, sys.path))
            )

    def __getstate__(self) -> dict[str, Any]:
        self.serialize_function()
        return vars(self) | {"_function": None}


def _create_loader(reference: str) -> Callable[[], BatchFunction]:
    location, _, attribute = reference.rpartition(":")
    if not location or not all(part.isidentifier() for part in attribute.split(".")):
        raise PlacelensError(f"Name the function as MODULE:FUNCTION or FILE.py:FUNCTION, not {reference!r}.")
    is_file_name = location.endswith(".py")
    path = Path(location if is_file_name else f"{location}.py").expanduser().absolute()
    if path.is_file():
        return partial(_load_from_source, path, path.read_bytes(), attribute)
    if is_file_name:
        raise PlacelensError(f"There is no file {path}.")
    return partial(_load_from_module, location, os.getcwd(), attribute)


def _extend_import_path(directories: list[str]) -> None:
    sys.path.extend(directory for directory in directories if directory not in sys.path)


def _load_from_source(path: Path, source: bytes, attribute: str) -> Any:
    """Runs `source` as a new module, so that an edit takes effect and the file need not be on this node."""
    _extend_import_path([str(path.parent)])
    module = ModuleType(f"{path.stem}_{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and pickle look it up
    exec(compile(source, path, "exec"), vars(module))
    return reduce(getattr, attribute.split("."), module)


def _load_from_module(name: str, working_directory: str, attribute: str) -> Any:
    _extend_import_path([working_directory])
    return reduce(getattr, attribute.split("."), importlib.import_module(name))


def _deserialize_function(payload: bytes, import_path: list[str]) -> Any:
    _extend_import_path(import_path)
    return cloudpickle.loads(payload)
