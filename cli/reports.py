"""Evaluation results as a table, as JSON and as a curve."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from ..client.printing import printable
from ..train.evaluation.rates import Outcome

RATES = {"catch": "catch", "yield": "yield", "pes": "PES", "miou": "mIoU", "named": "named rightly"}


def print_rates(rows: Sequence[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print(*map(json.dumps, rows), sep="\n")
        return
    shown = [name for name in RATES if any(name in row for row in rows)]
    table = Table("product", "defect", "cases", *(RATES[name] for name in shown), box=None)
    for row in rows:
        cells = ["{value:.3f} ({low:.2f}-{high:.2f})".format(**row[name]) if name in row else "" for name in shown]
        names = printable(row["product"]), "(all)" if row["defect"] is None else printable(row["defect"])
        table.add_row(*names, str(row["cases"]), *cells, style="bold" if row["defect"] is None else None)
    Console(markup=False, highlight=False, emoji=False, width=200).print(table)


def write_results(
    out: Path, outcomes: Sequence[Outcome], rows: Sequence[dict[str, Any]], curve: Sequence[dict[str, float]]
) -> None:
    results = {"rates": rows, "curve": curve, "cases": [asdict(outcome) for outcome in outcomes]}
    (out / "results.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
    if curve and "pes" in curve[0]:
        from matplotlib.figure import Figure

        figure = Figure((5, 4.5), layout="constrained")
        axes = figure.add_subplot(xlabel="yield", ylabel="catch", xlim=(0, 1), ylim=(0, 1))
        axes.plot([point["yield"] for point in curve], [point["catch"] for point in curve])
        axes.plot(rows[-1]["yield"]["value"], rows[-1]["catch"]["value"], "o", label="at the threshold")
        axes.grid()
        axes.legend(loc="lower left")
        figure.savefig(out / "curve.png", dpi=120)
