"""Rows of figures, for a terminal or as a CSV file."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .files import replace_atomically
from .printable import one_line

Row = Mapping[str, Any]
_SHORT_NAMES = {
    "tokens_per_second": "tok/s",
    "speculative_tokens_per_second": "drafted_tok/s",
    "speculative_nodes": "best_tree",
    "joules_per_token": "joules_a token",
}


def table(rows: Iterable[Iterable[object]], headings: Sequence[str] = ()) -> str:
    """With `headings`, all but the first column are figures, and so are aligned on the right."""
    from tabulate import tabulate

    aligned = ["left", *["right"] * (len(headings) - 1)] if headings else None
    cells = [[*map(cell, row)] for row in rows]
    return tabulate(
        cells, headings, "plain", disable_numparse=True, colalign=aligned if cells else None
    )


def text_table(rows: Sequence[Row], keys: Sequence[str]) -> str:
    """Each heading takes two lines, so that a row fits a terminal."""
    headings = [_SHORT_NAMES.get(key, key).replace("_", "\n", 1) for key in keys]
    return table(([row[key] for key in keys] for row in rows), headings)


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    table = io.StringIO()
    writer = csv.DictWriter(table, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)
    with replace_atomically(path) as file:
        file.write(table.getvalue().encode())


def cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.4g}" if value < 1000 else f"{value:,.0f}"
    return one_line(str(value))


def _inert(value: object) -> object:
    """A message may start with a model's name, which a spreadsheet must not take for a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.startswith(tuple("=+-@")) + one_line(value)
