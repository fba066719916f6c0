"""A study's settings, and the interpolation of ${name} references to them."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from placelens.studies.spec import Study, StudyFile, StudyKeyError, describe_unknown_name
from placelens.utils.iteration import as_list

REFERENCE_PATTERN = re.compile(r"\$\{([^{}]*)\}")
_QUOTABLE_REFERENCE_PATTERN = re.compile(rf"('?){REFERENCE_PATTERN.pattern}\1")


@dataclass(frozen=True)
class StudySettings:
    """The settings of one variant.

    In the methods, `key_path` is the location in the file that an error reports, and `ancestors` are the
    settings being resolved, to detect cycles.
    """

    values: dict[str, Any]
    overridden_names: frozenset[str]  # the settings that the caller provided

    def merge_values(self, overrides: Mapping[str, Any]) -> "StudySettings":
        return replace(self, values=self.values | dict(overrides))

    def resolve_setting(self, name: str, key_path: str, ancestors: tuple[str, ...] = ()) -> Any:
        """Returns the interpolated value of the setting `name`."""
        if name not in self.values:
            raise StudyKeyError(key_path, describe_unknown_name("setting", name, self.values))
        if name in ancestors:
            raise StudyKeyError(f"settings.{name}", "its definition is circular.")
        return self.interpolate_value(self.values[name], f"settings.{name}", (*ancestors, name))

    def interpolate_value(self, value: Any, key_path: str, ancestors: tuple[str, ...] = ()) -> Any:
        """Replaces the references in `value`. TOML has no null, so a key or item that is "" is omitted."""
        if isinstance(value, dict) and value.keys() == {"when", "value"}:
            is_enabled = all(
                self.resolve_setting(name, key_path, ancestors) for name in as_list(value["when"])
            )
            return self.interpolate_value(value["value"], key_path, ancestors) if is_enabled else ""
        if isinstance(value, dict):
            table = {}
            for raw_name, item in value.items():
                name = str(self.interpolate_value(raw_name, key_path, ancestors))
                table[name] = self.interpolate_value(item, f"{key_path}.{raw_name}", ancestors)
            return {name: item for name, item in table.items() if item != ""}
        if isinstance(value, list):
            items = []
            for item in value:
                if not self._has_empty_reference(item, key_path, ancestors):
                    items += as_list(self.interpolate_value(item, key_path, ancestors))
            return items
        if isinstance(value, str):
            return self._interpolate_string(value, key_path, ancestors)
        return value

    def is_caller_provided(self, raw_value: Any) -> bool:
        """Returns whether an uninterpolated option is a setting from the caller, or a path under one."""
        first_item = raw_value[0] if isinstance(raw_value, list) and raw_value else raw_value
        if not isinstance(first_item, str):
            return False
        match = re.match(rf"{REFERENCE_PATTERN.pattern}(/|@|$)", first_item)
        if not match:
            return False
        return match[1] in self.overridden_names or self.is_caller_provided(self.values.get(match[1]))

    def _interpolate_string(self, text: str, key_path: str, ancestors: tuple[str, ...]) -> Any:
        """Replaces the references in `text`. A string that is only a reference keeps the setting's type."""
        if full_match := REFERENCE_PATTERN.fullmatch(text):
            return self.resolve_setting(full_match[1], key_path, ancestors)

        def format_reference(match: re.Match[str]) -> str:
            quote, name = match.groups()
            value = self.resolve_setting(name, key_path, ancestors)
            if isinstance(value, list | dict):
                raise StudyKeyError(
                    key_path, f"setting {name!r} is a list or a table, so it cannot be part of a string."
                )
            formatted = value if isinstance(value, str) else json.dumps(value)
            if quote:  # escapes the value for a SQL string literal
                formatted = formatted.replace("'", "''")
            return quote + formatted + quote

        return _QUOTABLE_REFERENCE_PATTERN.sub(format_reference, text)

    def _has_empty_reference(self, item: Any, key_path: str, ancestors: tuple[str, ...]) -> bool:
        return isinstance(item, str) and any(
            self.resolve_setting(name, key_path, ancestors) == "" for name in REFERENCE_PATTERN.findall(item)
        )


def resolve_settings(file: StudyFile, variant: str, overrides: Mapping[str, Any]) -> StudySettings:
    """Merges the file's settings, those of `variant` and the caller's `overrides`, in rising precedence."""
    study = file.study
    sections = {"settings": study.settings}
    sections |= {f"variants.{name}": spec.model_extra or {} for name, spec in study.variants.items()}
    _reject_unused_settings(study, sections)
    values = study.settings | sections.get(f"variants.{variant}", {})
    for name, value in overrides.items():
        if name not in values:
            raise StudyKeyError(f"--set {name}", describe_unknown_name("setting", name, values))
        values[name] = _parse_override(name, value, values[name]) if isinstance(value, str) else value
    values = {"study": file.name, "variant": variant} | values
    return StudySettings(to_json_compatible(values), frozenset(overrides))


def to_json_compatible(value: Any) -> Any:
    """Returns `value` after a round trip through JSON, in which paths and TOML's dates become strings."""

    def to_string(item: Any) -> str:
        return os.fspath(item) if isinstance(item, os.PathLike) else str(item)

    return json.loads(json.dumps(value, default=to_string))


def _reject_unused_settings(study: Study, sections: Mapping[str, Mapping[str, Any]]) -> None:
    """Raises for a setting without a reference, since a misspelled one would silently have no effect."""
    referenced_names = set(_iterate_referenced_names(study.model_dump()))
    for section, values in sections.items():
        for name in values:
            if name not in referenced_names:
                hint = " Move it above [settings]." if name in Study.model_fields else ""
                raise StudyKeyError(f"{section}.{name}", f"no step uses this setting.{hint}")


def _iterate_referenced_names(value: Any) -> Iterator[str]:
    """Yields the settings that `value` refers to, as ${name} or in `when` and `unless`."""
    if isinstance(value, str):
        yield from REFERENCE_PATTERN.findall(value)
    elif isinstance(value, list):
        for item in value:
            yield from _iterate_referenced_names(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _iterate_referenced_names(key)
            if key in ("when", "unless"):
                yield from map(str, as_list(item))
            else:
                yield from _iterate_referenced_names(item)


def _parse_override(name: str, text: str, default: Any) -> Any:
    """Converts `text` from the command line to the type of the setting's `default` in the file."""
    if default == "" and re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?", text):  # an empty default implies no type
        return json.loads(text)
    if isinstance(default, str) or not text:
        return text
    if isinstance(default, list) and not text.startswith("["):
        item_default = default[0] if default else ""
        return [_parse_override(name, item.strip(), item_default) for item in text.split(",")]
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError as error:
        message = f"expected a value like {json.dumps(default)}, not {text!r}."
        raise StudyKeyError(f"--set {name}", message) from error
