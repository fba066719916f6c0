"""The data model of a study file, and its parser."""

import os
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from placelens.reporting.display_names import DisplayNames, describe_display_error
from placelens.utils.errors import PlacelensError, format_list, summarize_error

# A wheel has the bundled studies inside the package. A clone has them at the repository root.
_WHEEL_DIRECTORY = Path(__file__).parent / "shipped"
_BUNDLED_DIRECTORY = _WHEEL_DIRECTORY if _WHEEL_DIRECTORY.exists() else Path(__file__).parents[3] / "studies"
_MAX_FILE_BYTES = 1 << 20

Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,39}$")]


class Variant(BaseModel):
    """A variant of the study. Its other keys are settings, which override the study's."""

    model_config = ConfigDict(extra="allow", strict=True)

    about: str = ""


class StepSpec(BaseModel):
    """A step of the study. Its other keys are the options of its operation."""

    model_config = ConfigDict(extra="allow", strict=True)

    verb: str
    about: str = Field("", description="What the plan and the report's tables call this step.")
    like: str = Field("", description="An earlier step whose keys this one starts from.")
    variants: list[str] = Field([], description="Only in these variants.")
    when: str | list[str] = Field([], description="Only if these settings are not empty or false.")
    unless: str | list[str] = Field([], description="Only if these settings are empty or false.")
    each: dict[str, str | list[Any]] = Field({}, description="One step for each combination of these values.")


class Study(BaseModel):
    """A placelens study: settings, variants and steps."""

    model_config = ConfigDict(extra="forbid", strict=True)

    title: str
    about: str = ""
    synthetic: bool = Field(False, description="Makes every page and figure say that the data is synthetic.")
    settings: dict[str, Any] = Field({}, description="Values that steps use as ${name}.")
    variants: dict[Name, Variant] = Field({}, description="The first is the default.")
    display: DisplayNames = Field(default_factory=DisplayNames)
    steps: dict[Name, StepSpec] = Field(min_length=1, description="They run in this order.")


@dataclass(frozen=True)
class StudyFile:
    """A parsed study with its name and location."""

    name: str
    directory: Path  # the base of its relative paths
    study: Study


class StudyKeyError(PlacelensError):
    """An error at one key of a study file, such as `steps.head.label`."""

    def __init__(self, key_path: str, message: str) -> None:
        super().__init__(f"At {key_path}: {message}")


def describe_unknown_name(kind: str, name: str, valid_names: Collection[str]) -> str:
    """Returns a message for an unknown `name`, with the closest valid name or else a list of them."""
    matches = get_close_matches(name, list(valid_names), 1)
    hint = f"Try {matches[0]!r}." if matches else f"Valid names: {format_list(valid_names, 40)}."
    return f"there is no {kind} {name!r}. {hint}"


def find_root_cause(error: ValidationError) -> ErrorDetails:
    """Returns the first unknown key, or else the first error. A misspelled key is also a missing one."""
    return min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")


def list_bundled_studies() -> list[str]:
    return sorted(path.stem for path in _BUNDLED_DIRECTORY.glob("*.toml"))


def read_bundled_study(name: str) -> str:
    """Returns the TOML text of the bundled study `name`."""
    if name not in list_bundled_studies():
        raise PlacelensError(f"There is no study {name!r}. There are: {format_list(list_bundled_studies())}.")
    return (_BUNDLED_DIRECTORY / f"{name}.toml").read_text("utf-8")


def read_study(source: str | os.PathLike[str]) -> StudyFile:
    """Parses a file, or a bundled study, whose paths are then relative to the working directory."""
    path = Path(source).expanduser()
    try:
        if os.fspath(source) in list_bundled_studies() and not path.is_file():
            text = read_bundled_study(path.name)
        elif path.stat().st_size > _MAX_FILE_BYTES:
            raise PlacelensError(f"{path} is not a study: it is larger than 1 MB.")
        else:
            text = path.read_text("utf-8-sig")
        return StudyFile(path.stem, path.absolute().parent, Study.model_validate(tomllib.loads(text)))
    except FileNotFoundError as error:
        raise PlacelensError(
            f"There is no file {path}. Give a study's .toml file, or one of: "
            f"{format_list(list_bundled_studies())}."
        ) from error
    except (OSError, UnicodeError) as error:
        raise PlacelensError(f"Cannot read {path} as UTF-8 text: {summarize_error(error)}") from error
    except tomllib.TOMLDecodeError as error:
        raise PlacelensError(
            f"{path} is not valid TOML: {error}.\n"
            "Quote strings, with 'single' quotes if they have backslashes."
        ) from error
    except ValidationError as error:
        raise _translate_validation_error(error) from error


def _translate_validation_error(error: ValidationError) -> StudyKeyError:
    cause = find_root_cause(error)
    if cause["loc"][0] == "display":
        return StudyKeyError(*describe_display_error(cause))
    keys = [str(part) for part in cause["loc"][:3] if part != "[key]"]
    table_example = "settings" if keys[0] == "settings" else f"{keys[0]}.NAME"
    messages = {
        "extra_forbidden": describe_unknown_name("key", keys[-1], Study.model_fields),
        "missing": "this key is required.",
        "string_pattern_mismatch": "a name is a letter and up to 39 more letters, digits, _ or -.",
        "dict_type": f"write a table, such as [{table_example}].",
    }
    return StudyKeyError(".".join(keys), messages.get(cause["type"], cause["msg"].lower() + "."))
