"""The names of cluster and concept columns, and of their groups. Planning a study imports only this."""

from dataclasses import dataclass

from placelens.utils.errors import PlacelensError


@dataclass(frozen=True)
class ClusterNames:
    """The names of a clustering's columns and computed column groups. `prefix` is the `name` option."""

    prefix: str | None

    @property
    def columns(self) -> list[str]:
        names = ["cluster", "projection_x", "projection_y"]
        return [f"{self.prefix}_{name}" if self.prefix else name for name in names]

    @property
    def group(self) -> str:
        return f"clusters-{self.prefix.casefold()}" if self.prefix else "clusters"

    @property
    def model_group(self) -> str:
        return f"sample-of-{self.group}"


def get_concept_group_name(prefix: str) -> str:
    """Returns the name of the computed column group that holds all the columns PREFIX_*."""
    return f"concepts-{prefix.casefold()}"


def validate_column_prefix(name: str) -> str:
    """Returns `name`, or raises unless it is an identifier that SQL accepts without quotes."""
    if not (name.isidentifier() and name[0] != "_"):
        raise PlacelensError(f"--name must be a letter followed by letters, digits or _, not {name!r}.")
    return name
