"""Adapts the operations, whose messages name command-line options, to Python callers."""

import functools
import inspect
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

from placelens.operations._display import ResultOrigin, enable_display
from placelens.utils.errors import PlacelensError, PlacelensWarning
from placelens.utils.notebook import NotebookProgressBar, get_notebook_shell

# Parameters of commands that no function has.
_COMMAND_ONLY_PARAMETERS = {"as_json", "history", "keep_earlier", "show_rule", "show_study", "yes"}
_OPTION = r"(?<![^\s(])(?P<option>--[a-z]+(?:-[a-z]+)*|-k)(?![\w/=-]|\.\w)"
# Text in quotes is a value, and text in backticks is a command. An apostrophe in a word starts neither.
_QUOTED_TEXT = r"""(?<!\w)'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`"""
# What follows an option is its value only if it cannot be the next word of the sentence.
_OPTION_VALUE = (
    r"(?P<number>\d+(?:\.\d+)?)"
    r"|(?P<choice>cpu|cuda|mps|xpu|int8|classes|number|holdout|spatial|random|dmy|mdy|cp1252|utf-16"
    r"|[A-Za-z-]+:\w+(?:-\w+)*)"
)
_MESSAGE_PART = rf"{_QUOTED_TEXT}|{_OPTION}(?: (?:{_OPTION_VALUE})(?![\w/=-]|[.,:]\w))?"


def wrap_operation(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Return `operation` as `placelens.<name>` exposes it.

    The wrapper accepts a path as `store`, issues the result's `notes` as `PlacelensWarning`, and names
    parameters instead of options in errors and warnings. In a notebook it shows progress, and the result
    displays as HTML. Calls from placelens's own modules are passed through, because the command line, the
    HTTP service and studies report notes and errors themselves.
    """
    name = operation.__name__
    signature = inspect.signature(operation)

    @functools.wraps(operation)
    def call_operation(*args: Any, **kwargs: Any) -> Any:
        # The caller's module decides, not a flag, so that a user's callback counts as a Python caller.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("placelens."):
            return operation(*args, **kwargs)
        arguments = (*args, *kwargs.values())
        progress_bar = None
        if (
            "progress" in signature.parameters
            and "progress" not in kwargs
            and (shell := get_notebook_shell())
        ):
            progress_bar = kwargs["progress"] = NotebookProgressBar(shell)
        try:
            if name != "open":
                if args:
                    args = (_open_if_path(args[0]), *args[1:])
                elif "store" in kwargs:
                    kwargs["store"] = _open_if_path(kwargs["store"])
            result = operation(*args, **kwargs)
        except PlacelensError as error:
            if error.args and isinstance(error.args[0], str):
                error.args = (translate_options(error.args[0], name, arguments), *error.args[1:])
            raise
        finally:
            if progress_bar:
                progress_bar.close()
        enable_display(
            result, lambda: _describe_origin(name, signature.bind(*args, **kwargs).arguments, result)
        )
        for note in getattr(result, "notes", ()) if is_dataclass(result) else ():  # not a DataFrame's column
            warnings.warn(translate_options(note, name, arguments), PlacelensWarning, stacklevel=2)
        return result

    call_operation.__module__ = "placelens"  # pickle finds a function by its module and name
    return call_operation


def translate_options(message: str, operation_name: str, arguments: Iterable[object] = ()) -> str:
    """Replace the command-line options in `message` with Python parameters, in backticks.

    `--test-share` becomes `test_share`, `--no-ray` becomes `ray=False`, and `--device cpu` becomes
    `device='cpu'`. Quoted text, unknown options and the strings in the call's `arguments` are not changed.
    """
    if not re.search(_OPTION, message):
        return message

    def translate_part(match: re.Match[str]) -> str:
        parameter = _build_parameter_map(operation_name).get(match["option"])
        if parameter is None:
            return match[0]
        if "=" in parameter:  # a flag takes no value
            return f"`{parameter}`{match[0].removeprefix(match['option'])}"
        if match["number"]:
            return f"`{parameter}={match['number']}`"
        if match["choice"]:
            return f"`{parameter}={match['choice']!r}`"
        return f"`{parameter}`"

    values = [value for value in _iterate_strings(arguments) if re.search(_OPTION, value)]
    protected_patterns = [re.escape(value) for value in sorted(values, key=len, reverse=True)]
    return re.sub("|".join([*protected_patterns, _MESSAGE_PART]), translate_part, message)


def _describe_origin(operation_name: str, arguments: Mapping[str, Any], result: Any) -> ResultOrigin | None:
    """Return the store and the table that `result` describes, or None if the call had no store."""
    if arguments.get("store") is None:
        return None
    tables: list[Any] = [arguments.get("table"), "photos"]
    if is_dataclass(result):
        tables = [getattr(result, "table", None), getattr(result, "task", {}).get("table"), *tables]
    table = next(table for table in tables if isinstance(table, str))
    return ResultOrigin(operation_name, arguments["store"], table)


def _open_if_path(store: Any) -> Any:
    """Return the store at `store` if that is a path or URI, and otherwise `store` itself."""
    if not isinstance(store, str | os.PathLike):
        return store
    from placelens.operations.open import open as open_store

    return open_store(store)


def _iterate_strings(values: Iterable[object]) -> Iterator[str]:
    """Yield the strings and paths in `values`, including those in lists, tuples and mappings."""
    for value in values:
        if isinstance(value, str | os.PathLike):
            yield os.fsdecode(value)
        elif isinstance(value, Mapping):
            yield from _iterate_strings(value.items())
        elif isinstance(value, list | tuple):
            yield from _iterate_strings(value)


@functools.cache
def _build_parameter_map(operation_name: str) -> dict[str, str]:
    """Map every command's options to Python parameters. The command `operation_name` takes precedence.

    Other commands count because a message can refer to an earlier operation, or come from a study's step.
    """
    from typer.main import get_command

    from placelens.cli import app

    group: Any = get_command(app)
    commands = list(group.commands.values())
    parameters: dict[str, str] = {}
    for command in sorted(commands, key=lambda command: command.name != operation_name.replace("_", "-")):
        for option in command.params:
            if option.param_type_name != "option" or option.name in _COMMAND_ONLY_PARAMETERS:
                continue
            for spelling in option.opts:
                parameters.setdefault(spelling, f"{option.name}=True" if option.is_flag else option.name)
            for spelling in option.secondary_opts:
                parameters.setdefault(spelling, f"{option.name}=False")
    return parameters
