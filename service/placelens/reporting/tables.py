"""Formats a report table as text for the page, as LaTeX, and at full precision for CSV."""

import pyarrow as pa

from placelens.reporting.document import Cell, Estimate, Table

_MAX_ROWS_PER_PAGE = 24
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"\N{MINUS SIGN}": "$-$", "\N{EN DASH}": "--", "²": r"\textsuperscript{2}"}
    | {"“": "``", "”": "''"}
    | dict.fromkeys(map(chr, [*range(32), 127]), " ")
)


def get_headings(table: Table) -> dict[str, bool]:
    """Maps each column's heading to whether the column holds text."""
    names = dict.fromkeys(name for row in table.rows for name in row)
    return {name: all(isinstance(row.get(name), str | None) for row in table.rows) for name in names}


def format_table_cell(cell: Cell) -> tuple[str, str]:
    """Returns the cell's formatted value and interval. The interval is empty if there is none."""
    if cell is None or isinstance(cell, str):
        return cell or "", ""
    if not isinstance(cell, Estimate):
        cell = Estimate(cell, format_spec=",.0f" if isinstance(cell, int) else ".3f")
    value, *limits = _format_numbers(cell)
    return value, "[{}, {}]".format(*limits) if limits else ""


def format_value(estimate: Estimate) -> str:
    """Formats the value of `estimate` for a sentence, with the digits that its table shows."""
    return _format_numbers(estimate)[0]


def format_estimate(estimate: Estimate, template: str = "{} (95% CI {} to {})") -> str:
    """Formats `estimate` for a sentence. `template` takes the value and the limits, if there are any."""
    value, *limits = _format_numbers(estimate)
    return template.format(value, *limits) if limits else value


def _format_numbers(estimate: Estimate) -> list[str]:
    """Formats the value, followed by the two limits if both are known."""
    # The `z` option prints negative zero as zero, and must follow any sign option.
    format_spec = f"z{estimate.format_spec}".replace("z+", "+z")
    numbers = [estimate.value] if None in estimate.interval else [estimate.value, *estimate.interval]
    return [
        "\N{EN DASH}" if number is None else format(number, format_spec).replace("-", "\N{MINUS SIGN}")
        for number in numbers
    ]


def to_arrow(table: Table) -> pa.Table:
    """Converts `table` to Arrow. A column with intervals gets `NAME low` and `NAME high` columns."""
    columns = {}
    for name in get_headings(table):
        cells = [row.get(name) for row in table.rows]
        columns[name] = [cell.value if isinstance(cell, Estimate) else cell for cell in cells]
        intervals = [cell.interval if isinstance(cell, Estimate) else () for cell in cells]
        if any(intervals):
            columns[f"{name} low"] = [interval[0] if interval else None for interval in intervals]
            columns[f"{name} high"] = [interval[1] if interval else None for interval in intervals]
    return pa.table(columns)


def to_latex(table: Table, caption: str, label: str) -> str:
    """Returns `table` as a LaTeX float, or as a longtable if it would not fit on a page."""
    columns = get_headings(table)

    def format_row(cells: list[str]) -> str:
        return " & ".join(cell.translate(_LATEX_ESCAPES) for cell in cells) + r" \\"

    body = []
    for row in table.rows:
        values, intervals = zip(*(format_table_cell(row.get(name)) for name in columns), strict=True)
        body.append(format_row(list(values)))
        if any(intervals):
            small_intervals = (
                interval and rf"{{\scriptsize {interval.translate(_LATEX_ESCAPES)}}}"
                for interval in intervals
            )
            body[-1] += "[-2pt]\n" + " & ".join(small_intervals) + r" \\[2pt]"
    alignment = "".join("l" if is_text else "r" for is_text in columns.values())
    header = [r"\toprule", format_row(list(columns)), r"\midrule"]
    title = rf"\caption{{{caption.translate(_LATEX_ESCAPES)}}}\label{{tab:{label}}}"
    if len(table.rows) > _MAX_ROWS_PER_PAGE:
        lines = [r"% Needs \usepackage{booktabs,longtable}", rf"{{\small\begin{{longtable}}{{{alignment}}}"]
        lines += [title + r" \\", *header, r"\endfirsthead", *header, r"\endhead", *body]
        return "\n".join([*lines, r"\bottomrule", r"\end{longtable}}", ""])
    lines = [r"% Needs \usepackage{booktabs,graphicx}", r"\begin{table}", r"\centering\small", title]
    lines += [r"\smallskip\setlength{\tabcolsep}{4pt}"]
    lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
    lines += [rf"\begin{{tabular}}{{{alignment}}}", *header, *body, r"\bottomrule", r"\end{tabular}}"]
    return "\n".join([*lines, r"\end{table}", ""])
