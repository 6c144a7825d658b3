"""What the reports of all kinds of model share: how rates are worded, printed and written."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table as RichTable

from ..client.printing import printable
from ..core.store.manifest import replace_file
from .intervals import Count, Interval

WORST = 12  # Pictures in a gallery.
ALL = "(all)"

Table = Sequence[Sequence[str]]  # The first row is the headings.


@dataclass(frozen=True)
class Headline:
    """One of the figures that a report leads with."""

    title: str
    figure: str
    meaning: str
    rate: str

    @classmethod
    def all(cls, wording: Mapping[str, tuple[str, str]], summary: Mapping[str, Any]) -> list["Headline"]:
        """One for each count in `summary`. `wording` has each count's title and meaning."""
        return [
            cls(title=title, figure=out_of(summary[name]), meaning=meaning, rate=percentage(summary[name]))
            for name, (title, meaning) in wording.items()
            if name in summary
        ]


@dataclass(frozen=True)
class Output:
    """Where a report goes, and what it says of its model."""

    model: Mapping[str, Any]
    trained_on: Sequence[Path]  # The images that were left out.
    folder: Path | None
    as_json: bool

    def notes(self, frame_faults: int) -> list[str]:
        notes = []
        if self.trained_on:
            notes.append(f"Left out, because the model was trained on them: {len(self.trained_on)} of the images.")
        if frame_faults:
            notes.append(f"Counted as rejected, because the frame itself is at fault: {frame_faults} of the images.")
        return notes

    def facts(self) -> dict[str, Any]:
        return {name: self.model[name] for name in ("model", "release") if name in self.model}

    def results(self) -> dict[str, Any]:
        """The fields that every results.json has."""
        return self.facts() | {"trained_on": [str(path) for path in self.trained_on]}


def out_of(count: Count) -> str:
    return f"{count['count']} of {count['of']}"


def percentage(rate: Interval) -> str:
    """With as many decimals as it takes not to show one escape in thousands as none."""
    nearest_edge = min(rate["value"], 1 - rate["value"])
    decimals = max(1, math.ceil(-math.log10(100 * nearest_edge))) if nearest_edge > 1e-9 else 1
    low, high = _outwards(rate, decimals + 2)
    return f"{rate['value']:.{decimals}%} ({100 * low:.{decimals}f}-{100 * high:.{decimals}f})"


def fraction(rate: Interval | None) -> str:
    if rate is None:
        return ""
    low, high = _outwards(rate, 2)
    return f"{rate['value']:.3f} ({low:.2f}-{high:.2f})"


def counted(count: Count | None) -> str:
    return f"{out_of(count)}, {percentage(count)}" if count else ""


def _outwards(rate: Interval, decimals: int) -> tuple[float, float]:
    """The bounds, rounded so that the interval never looks narrower than it is."""
    scale = 10**decimals
    return math.floor(rate["low"] * scale + 1e-6) / scale, math.ceil(rate["high"] * scale - 1e-6) / scale


def print_records(records: Sequence[Mapping[str, Any]]) -> None:
    for record in records:
        print(json.dumps(record))


def print_text(headlines: Sequence[Headline], notes: Sequence[str], tables: Sequence[Table]) -> None:
    console = Console(markup=False, highlight=False, emoji=False, width=200)
    lead = RichTable(box=None, padding=(0, 1), show_header=False)
    for headline in headlines:
        lead.add_row(headline.title, f"{headline.figure} {headline.meaning}", headline.rate, style="bold")
    console.print(lead)
    for note in (*notes, "In brackets are 95% intervals."):
        console.print(f" {note}")
    for headings, *rows in tables:
        table = RichTable(*headings, box=None, padding=(0, 1))
        for row in rows:
            table.add_row(*map(printable, row), style="bold" if ALL in row else None)
        console.print()
        console.print(table)


def write_json(folder: Path, results: Mapping[str, Any]) -> None:
    replace_file(folder / "results.json", json.dumps(results, indent=1))
