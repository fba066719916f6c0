"""The blocks of a report. `publishing` numbers them and writes each in its output formats."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from placelens.reporting.contact_sheets import CardGroup

if TYPE_CHECKING:
    import matplotlib.figure


@dataclass(frozen=True)
class Estimate:
    """A number in a table, with its 95% interval if it has one."""

    value: float | None
    interval: Sequence[float | None] = ()
    format_spec: str = ".3f"

    @classmethod
    def from_metrics(cls, metrics: Mapping[str, Any], name: str, format_spec: str = ".3f") -> "Estimate":
        """Reads the metric `name` and its interval from a run's recorded `metrics`.

        An interval of no width is dropped: it shows that every resample agreed, and not certainty.
        """
        low, high = metrics["intervals"][name]
        has_width = low is not None and high is not None and not math.isclose(low, high)
        return cls(metrics[name], (low, high) if has_width else (None, None), format_spec)

    def overlaps(self, other: "Estimate") -> bool:
        """Returns whether the two intervals share a value. A missing interval counts as overlapping."""
        if not (self.interval and other.interval):
            return True
        lows = [limit for limit in (self.interval[0], other.interval[0]) if limit is not None]
        highs = [limit for limit in (self.interval[1], other.interval[1]) if limit is not None]
        return max(lows, default=-math.inf) <= min(highs, default=math.inf)


Cell = str | int | float | Estimate | None


@dataclass(frozen=True)
class Heading:
    """A section heading. `level` is that of the HTML element."""

    text: str
    level: Literal[2, 3] = 2


@dataclass(frozen=True)
class Paragraph:
    """A paragraph, highlighted as a warning if `caution` is set."""

    text: str
    caution: bool = False


@dataclass(frozen=True)
class Table:
    """A table that is shown on the page, and written as CSV and LaTeX under `name`."""

    name: str
    caption: str
    rows: Sequence[Mapping[str, Cell]]  # keyed by column heading; a row may omit columns
    definitions: Mapping[str, str] = field(default_factory=dict)  # by row label; shown under the table


@dataclass(frozen=True)
class Finding:
    """A question and its one-sentence answer, which the summary shows. `table` has the answer's numbers."""

    question: str
    answer: str
    table: Table | None


@dataclass(frozen=True)
class Figure:
    """A Matplotlib figure that is drawn when the report is written."""

    name: str
    caption: str
    draw: Callable[[], "matplotlib.figure.Figure"]  # called under the report's style


@dataclass(frozen=True)
class Gallery:
    """Groups of captioned photos."""

    name: str
    caption: str
    groups: Sequence[CardGroup]


@dataclass(frozen=True)
class Download:
    """A table that is too large for the page, and is written only as a file."""

    name: str
    caption: str
    rows: pa.Table
    as_map: bool = False  # a GeoPackage, and not CSV


Block = Heading | Paragraph | Table | Finding | Figure | Gallery | Download


@dataclass(frozen=True)
class Document:
    """A whole report: its front matter, blocks and methods."""

    title: str
    description: str | None
    synthetic: bool
    blocks: Sequence[Block]
    methods: str  # paragraphs are separated by a blank line

    @property
    def findings(self) -> list[Finding]:
        """The findings among the blocks, in order."""
        return [block for block in self.blocks if isinstance(block, Finding)]

    def iterate_texts(self) -> Iterator[str]:
        """Yields the captions, paragraphs and column headings of the body."""
        for block in self.blocks:
            if isinstance(block, Heading | Paragraph):
                yield block.text
            elif isinstance(block, Table | Figure | Gallery):
                yield block.caption
            if isinstance(block, Table):
                yield from dict.fromkeys(heading for row in block.rows for heading in row)
                yield from block.definitions


def capitalize_first(text: str) -> str:
    """Converts the first character to upper case. Unlike `str.capitalize`, it keeps the others."""
    return text[:1].upper() + text[1:]


def join_phrases(phrases: Sequence[str]) -> str:
    """Joins `phrases` in the form "a, b and c"."""
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def truncate_middle(value: object, max_length: int = 24) -> str:
    """Formats `value` on one line of at most `max_length` characters.

    The middle is elided, since names and ids often differ only at their ends.
    """
    text = " ".join(
        "".join(character if character.isprintable() else " " for character in str(value)).split()
    )
    if len(text) <= max_length:
        return text
    suffix_length = max_length // 3
    return f"{text[: max_length - suffix_length - 1]}…{text[-suffix_length:]}"
