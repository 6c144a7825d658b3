"""Tables as spreadsheets save them."""

import csv
from collections.abc import Sequence


def read_table(lines: Sequence[str], columns: Sequence[str]) -> dict[int, dict[str, str]] | None:
    """The rows under the first header that names all of `columns`, by line number. None if there is none."""
    for start, line in enumerate(lines):
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter), [])
            header = [cell.strip().casefold().replace(" ", "_") for cell in cells]
            if set(columns) <= set(header):
                return {
                    number: dict.fromkeys(columns, "") | dict(zip(header, map(str.strip, cells), strict=False))
                    for number, cells in enumerate(csv.reader(lines[start + 1 :], delimiter=delimiter), start + 2)
                    if any(cell.strip() for cell in cells)
                }
    return None
