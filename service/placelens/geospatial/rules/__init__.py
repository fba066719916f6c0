"""Label rules: a SQL query with named settings, in a TOML file that users can copy and edit."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from placelens.store.names import find_column
from placelens.store.sql_syntax import quote_identifier, quote_literal
from placelens.utils.errors import PlacelensError, format_list, summarize_error

_RULES_DIRECTORY = Path(__file__).parent


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Setting(_StrictModel):
    """A named placeholder in a rule's SQL."""

    about: str
    # sql, number and date take a column or an expression. A number or date column of text is parsed.
    kind: Literal["sql", "number", "date", "text", "table"] = "sql"
    columns: list[str] = []  # the first of these that the table has is the default
    default: str | None = None
    note: str | None = None  # shown when `default` is used


class Check(_StrictModel):
    """If `sql` returns any row, `message` is shown with the first values for {}; as an error if `stop`."""

    sql: str
    message: str
    stop: bool = False


class Rule(_StrictModel):
    """The content of a rule's TOML file."""

    about: str
    sql: str
    # The rule compares rows with each other, so a table of photos would weight areas wrongly.
    per_area: bool = False
    settings: dict[str, Setting] = {}
    checks: list[Check] = []


@dataclass(frozen=True)
class BoundRule:
    """A rule with its settings substituted. It is stored whole, so later edits to its file have no effect."""

    query: str
    tables: list[str] = field(default_factory=list)  # those that settings name
    checks: list[Check] = field(default_factory=list)
    column_kinds: dict[str, str] = field(default_factory=dict)  # column -> "number" or "date"


def list_rule_names() -> list[str]:
    return sorted(path.stem for path in _RULES_DIRECTORY.glob("*.toml"))


def is_rule(name: str) -> bool:
    """Returns whether `name` is a built-in rule or the path of a .toml file."""
    return name in list_rule_names() or name.lower().endswith(".toml")


def read_rule_text(name: str) -> str:
    if not is_rule(name):
        raise PlacelensError(f"There is no rule {name!r}. There are: {format_list(list_rule_names())}.")
    path = _RULES_DIRECTORY / f"{name}.toml" if name in list_rule_names() else Path(name)
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise PlacelensError(f"Cannot read rule {name}: {summarize_error(error)}") from error


def load_rule(name: str) -> Rule:
    try:
        return Rule.model_validate(tomllib.loads(read_rule_text(name)))
    except tomllib.TOMLDecodeError as error:
        raise PlacelensError(f"Rule {name} is not valid TOML: {error}") from error
    except ValidationError as error:
        first_error = error.errors()[0]
        raise PlacelensError(
            f"Rule {name}, at {'.'.join(map(str, first_error['loc']))}: {first_error['msg']}."
        ) from error


def bind_rule(
    rule: Rule, table: str, columns: list[str], provided: Mapping[str, object], notes: list[str]
) -> BoundRule:
    """Substitutes each setting of `rule`: its `provided` value, else a default column, else its default."""
    if unknown := [name for name in provided if name not in rule.settings]:
        raise PlacelensError(
            f"The rule has no setting {unknown[0]!r}. It has: {format_list(rule.settings, 30)}."
        )
    substitutions = {"table": quote_identifier(table)}
    missing_settings = []
    tables = []
    column_kinds: dict[str, str] = {}

    def fill_placeholders(sql: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda match: substitutions.get(match[1], match[0]), sql)

    for name, setting in rule.settings.items():
        default_column = next(
            filter(None, (find_column(column, columns) for column in setting.columns)), None
        )
        value = str(provided[name]) if name in provided else default_column
        if value is None and setting.default is None:
            missing_settings.append(f"  --set {name}=...  {setting.about}")
        elif setting.kind == "text":
            substitutions[name] = quote_literal((setting.default or "") if value is None else value)
        elif value is None:
            substitutions[name] = f"({fill_placeholders(setting.default or '')})"
            if setting.note:
                notes.append(setting.note)
        elif setting.kind == "table":
            substitutions[name] = quote_identifier(value)
            tables.append(value)
        elif column := find_column(value, columns):
            substitutions[name] = quote_identifier(column)
            if setting.kind != "sql":
                column_kinds[column] = setting.kind
        else:
            substitutions[name] = f"({value})"
    if missing_settings:
        column_hint = f"Table {table!r} has: {format_list(columns, 30)}."
        lines = ["The rule needs a column or an expression for:", *missing_settings, column_hint]
        raise PlacelensError("\n".join(lines))
    checks = [check.model_copy(update={"sql": fill_placeholders(check.sql)}) for check in rule.checks]
    return BoundRule(fill_placeholders(rule.sql), tables, checks, column_kinds)
