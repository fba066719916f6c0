"""The names and units with which a report refers to columns, classes and runs.

Study files are validated against these models, so this module must import no heavy library.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from placelens.utils.errors import PlacelensError

_MAX_TEXT_LENGTH = 200
_MIN_MISSPELLING_SIMILARITY = 0.85
_BOOLEAN_SPELLINGS = (("true", "True", "1"), ("false", "False", "0"))

_Entry = TypeVar("_Entry")
_Text = Annotated[str, Field(min_length=1, max_length=_MAX_TEXT_LENGTH)]
_ClassValue = Annotated[str, BeforeValidator(str)]  # a Python caller may give True or 3


class ColumnDisplay(BaseModel):
    """A column's name in a report."""

    model_config = ConfigDict(extra="forbid")

    name: _Text = Field(description="A singular noun phrase, as written in the middle of a sentence.")
    plural: _Text | None = Field(
        default=None, description="By default, the name with a regular English ending."
    )
    unit: _Text | None = Field(default=None, description="The unit of a numeric column, such as US dollars.")


class DisplayNames(BaseModel):
    """How reports name columns, classes and runs. Changing these reruns only the reports."""

    model_config = ConfigDict(extra="forbid")

    columns: dict[str, _Text | ColumnDisplay] = Field(default={}, description="By COLUMN or TABLE.COLUMN.")
    classes: dict[str, dict[_ClassValue, _Text]] = Field(
        default={}, description="By column, and then by value."
    )
    runs: dict[str, _Text] = Field(
        default={}, description="By run. In a study, the default is the step's `about`."
    )
    questions: dict[str, _Text] = Field(
        default={}, description="The question that a comparison answers, by title."
    )

    @model_validator(mode="after")
    def _reject_repeated_class_names(self) -> Self:
        for column, names in self.classes.items():
            if name := _find_repeated(list(names.values())):
                raise ValueError(f"two classes of {column} are both named {name!r}")
        return self

    def get_column(self, table: str, column: str) -> "ColumnNames":
        """Returns the names of `column`. An entry for TABLE.COLUMN takes precedence over one for COLUMN."""
        entry = _look_up_column(self.columns, table, column)
        return ColumnNames(
            column,
            ColumnDisplay(name=entry) if isinstance(entry, str) else entry,
            _look_up_column(self.classes, table, column) or {},
        )

    def rewrite_identifiers(self, table: str, text: str) -> str:
        """Replaces the names of columns in a stored message. A name that may be a plain word is kept."""

        def replace_word(match: re.Match[str]) -> str:
            word = match[0]
            column = self.get_column(table, word)
            is_plain_word = word.isalpha() and word in (word.lower(), word.capitalize())
            return column.name if column.is_named and not is_plain_word else word

        return re.sub(r"(?<![\w:.`-])\w+", replace_word, text)

    def describe_misspellings(
        self, columns: Collection[str], runs: Collection[str], titles: Collection[str]
    ) -> Iterator[str]:
        """Yields a note for each key that is not among the existing names, but is close to one.

        Other unknown keys are allowed, since a study names the columns of its optional steps too.
        """
        sections = {"columns": columns, "classes": columns, "runs": runs, "questions": titles}
        for section, names in sections.items():
            by_folded_name = {name.casefold(): name for name in names}
            for key in getattr(self, section):
                matches = get_close_matches(key.casefold(), by_folded_name, 1, _MIN_MISSPELLING_SIMILARITY)
                if matches and key.casefold() not in by_folded_name:
                    yield f"display.{section} has the unused key {key!r}. Try {by_folded_name[matches[0]]!r}."


class ColumnNames:
    """The display names of one column and of its values, with defaults for those that were not given."""

    def __init__(self, column: str, display: ColumnDisplay | None, class_names: Mapping[str, str]) -> None:
        self.column = column
        self.is_named = display is not None
        self.is_configured = self.is_named or bool(class_names)
        self.name = display.name if display else column.replace("_", " ").strip() or column
        self.unit = display.unit if display else None
        self.name_with_unit = f"{self.name} ({self.unit})" if self.unit else self.name
        self._plural = display.plural if display else None
        self._class_names = class_names

    def get_plural(self, default: str) -> str:
        """Returns the plural of the display name, or `default` if the column has no display name."""
        if not self.is_named:
            return default
        if self._plural:
            return self._plural
        if re.search("[^aeiou]y$", self.name):
            return f"{self.name[:-1]}ies"
        return f"{self.name}es" if self.name.endswith(("s", "x", "z", "ch", "sh")) else f"{self.name}s"

    def find_class_name(self, value: object) -> str | None:
        """Returns the display name that was given to `value`, or to another spelling of a Boolean."""
        text = str(value)
        spellings = next((group for group in _BOOLEAN_SPELLINGS if text in group), ())
        return next((self._class_names[key] for key in (text, *spellings) if key in self._class_names), None)

    def get_class_names(self, values: Sequence[Any], defaults: Sequence[str] | None = None) -> list[str]:
        """Returns a name for each of the distinct `values`. `defaults` are for those without one."""
        names = [
            self.find_class_name(value) or str(default)
            for value, default in zip(values, defaults or values, strict=True)
        ]
        if self._class_names and (name := _find_repeated(names)):
            raise PlacelensError(f"display.classes: two values of {self.column} would both be {name!r}.")
        return names


def parse_display_names(display: Mapping[str, Any] | None) -> DisplayNames:
    """Validates the `display` option of `report`."""
    try:
        return DisplayNames.model_validate(display or {})
    except ValidationError as error:
        key_path, message = describe_display_error(error.errors()[0])
        raise PlacelensError(f"At {key_path}: {message}") from error


def describe_display_error(detail: ErrorDetails) -> tuple[str, str]:
    """Returns the key path and the message of an error in `DisplayNames`, alone or in a study."""
    keys = [str(key) for key in detail["loc"]]
    keys = keys[1:] if keys[:1] == ["display"] else keys
    if keys[:1] == ["columns"] and len(keys) > 2:  # the rest of the path names a member of the union
        message = (
            f"expected a name of 1 to {_MAX_TEXT_LENGTH} characters, or a table with `name`, and optionally "
            "`plural` and `unit`."
        )
        keys = keys[:2]
    elif detail["type"] == "extra_forbidden":
        message = f"there is no such key. Valid keys: {', '.join(DisplayNames.model_fields)}."
    elif detail["type"] in ("dict_type", "model_type"):
        message = f"expected a table of names, not {detail['input']!r}."
    else:
        message = detail["msg"].removeprefix("Value error, ") + "."
    return ".".join(["display", *keys]), message


def _look_up_column(entries: Mapping[str, _Entry], table: str, column: str) -> _Entry | None:
    by_folded_key = {key.casefold(): entry for key, entry in entries.items()}
    return by_folded_key.get(f"{table}.{column}".casefold()) or by_folded_key.get(column.casefold())


def _find_repeated(names: Sequence[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
