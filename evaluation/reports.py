"""What an evaluation prints and writes."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

from ..client import pictures
from ..client.printing import printable
from ..core.results import GENERAL
from . import open_set, rates
from .html_report import Curve, write_report

RATES = {"catch": "catch", "yield": "yield", "pes": "PES", "miou": "mIoU", "named": "named rightly"}
OPEN_SET = {
    "auroc": "AUROC",
    "oscr": "OSCR",
    "macro_f1": "macro F1",
    "accuracy": "accuracy",
    "accepted": "known accepted",
    "false_accept": "unknown accepted",
}
WORST = 12


def report_inspections(
    outcomes: Sequence[rates.Outcome],
    draw: Callable[[int], np.ndarray],
    model: Mapping[str, Any],
    out: Path | None,
    as_json: bool,
) -> None:
    """`draw` pictures the outcome of that index."""
    rows = rates.summarise(outcomes)
    table = print_rates(rows, as_json)
    if not out:
        return
    # A cascade's confidences are on two scales, so no one threshold can be moved through them.
    one_scale = all(outcome.factors for outcome in outcomes) and len({o.segmenter for o in outcomes}) == 1
    points, curves = rates.curve(outcomes) if one_scale else [], []
    write_results(out, outcomes, rows, points)
    if points and "pes" in points[0]:
        at = rows[-1]["yield"]["value"], rows[-1]["catch"]["value"]
        curves.append(Curve("yield", "catch", [p["yield"] for p in points], [p["catch"] for p in points], at))
        (out / "curve.png").write_bytes(curves[0].png())
    margins, positive = np.array([[o.margin, o.iou is not None] for o in outcomes]).T
    if 0 < positive.mean() < 1:
        levels = np.append(0, np.quantile(margins, np.linspace(0, 1, 501), method="nearest"))
        passed, failed = (
            (margins[positive == 0, None] < levels).mean(0),
            (margins[positive == 1, None] >= levels).mean(0),
        )
        labels = "negative images passed", "defective images failed"
        curves.append(Curve(*labels, passed[1:].tolist(), failed[1:].tolist(), (passed[0], failed[0])))

    def gallery(indices: Sequence[int]) -> list[tuple[np.ndarray, str]]:
        return [(draw(index), _caption(outcomes[index])) for index in indices[:WORST]]

    order = np.argsort(margins).tolist()
    missed = [
        i for i in order if positive[i] and not (outcomes[i].reported and (outcomes[i].iou or 0) >= rates.CATCH_IOU)
    ]
    galleries = {
        "Worst misses (blue: marked, red: reported)": gallery(missed),
        "Worst false alarms": gallery([i for i in reversed(order) if not positive[i] and outcomes[i].reported]),
    }
    headlines = {title: rows[-1][name] for name, title in RATES.items() if name in rows[-1]}
    write_report(out / "report.html", "Inspection", _facts(model, len(outcomes)), headlines, curves, table, galleries)


def report_classifications(
    answers: Sequence[open_set.Answer], threshold: float, model: Mapping[str, Any], out: Path | None, as_json: bool
) -> None:
    classes = model["classes"]
    summary, folders = open_set.summarise(answers, classes, threshold), open_set.by_folder(answers, classes, threshold)
    headlines = {title: summary[name] for name, title in OPEN_SET.items() if name in summary}
    table = [["folder", "", "images", "accepted", "answered rightly"]]
    for row in folders:
        kind = "known" if row["known"] else "unknown"
        table.append([row["class"], kind, str(row["images"]), f"{row['accepted']:.1%}", f"{row['right']:.1%}"])
    _print([*folders, summary], [table, [list(headlines), [_interval(rate) for rate in headlines.values()]]], as_json)
    if not out:
        return
    points, curves = open_set.Answers(answers, classes).curve(), []
    results = {"rates": summary, "threshold": threshold, "classes": folders, "curve": points}
    (out / "results.json").write_text(json.dumps(results | {"cases": list(map(asdict, answers))}, indent=1))
    if "false_accept" in summary:
        right = np.mean([a.score >= threshold and a.best_class == a.truth for a in answers if a.truth in classes])
        across, at = [point["false_accept"] for point in points], summary["false_accept"]["value"]
        for name, label, here in (
            ("accepted", "known accepted", summary["accepted"]["value"]),
            ("right", "known accepted with the right label", float(right)),
        ):
            curves.append(Curve("unknown accepted", label, across, [point[name] for point in points], (at, here)))
    wrong = sorted((a for a in answers if open_set.is_wrong(a, classes, threshold)), key=lambda answer: -answer.score)
    groups = {
        "Unknown, but accepted": [a for a in wrong if a.truth not in classes],
        "Known, but given another label": [a for a in wrong if a.truth in classes and a.score >= threshold],
        "Known, but rejected": [a for a in reversed(wrong) if a.score < threshold],
    }
    galleries = {
        title: [
            (
                pictures.displayable(a.image),
                f"{a.truth}/{Path(a.image).name}: nearest {a.best_class}, score {a.score:.2f}",
            )
            for a in group[:WORST]
        ]
        for title, group in groups.items()
    }
    facts = _facts(model, len(answers)) | {"threshold": f"{threshold:.3f}"}
    write_report(out / "report.html", "Classification", facts, headlines, curves, table, galleries)


def print_rates(rows: Sequence[dict[str, Any]], as_json: bool) -> list[list[str]]:
    """Returns the table."""
    shown = [name for name in RATES if any(name in row for row in rows)]
    table = [["product", "defect", "cases", *(RATES[name] for name in shown)]]
    for row in rows:
        defect = "(all)" if row["defect"] is None else row["defect"]
        table.append([row["product"], defect, str(row["cases"]), *(_interval(row.get(name)) for name in shown)])
    _print(rows, [table], as_json)
    return table


def write_results(
    out: Path, outcomes: Sequence[rates.Outcome], rows: Sequence[dict[str, Any]], curve: Sequence[dict[str, float]]
) -> None:
    results = {"rates": rows, "curve": curve, "cases": [asdict(outcome) for outcome in outcomes]}
    (out / "results.json").write_text(json.dumps(results, indent=1), encoding="utf-8")


def _print(records: Sequence[dict[str, Any]], tables: Sequence[Sequence[Sequence[str]]], as_json: bool) -> None:
    if as_json:
        print(*map(json.dumps, records), sep="\n")
        return
    for headings, *rows in tables:
        table = Table(*headings, box=None, padding=(0, 1))
        for row in rows:
            table.add_row(*map(printable, row), style="bold" if "(all)" in row else None)
        Console(markup=False, highlight=False, emoji=False, width=200).print(table)


def _interval(rate: Mapping[str, float] | None) -> str:
    return "{value:.3f} ({low:.2f}-{high:.2f})".format(**rate) if rate else ""


def _facts(model: Mapping[str, Any], count: int) -> dict[str, Any]:
    return {name: model[name] for name in ("model", "release") if name in model} | {"cases": count}


def _caption(outcome: rates.Outcome) -> str:
    said = "failed" if outcome.reported else "passed"
    overlap = f", IoU {outcome.iou:.2f}" if outcome.reported and outcome.iou is not None else ""
    by = "" if outcome.segmenter == GENERAL else f", by the {outcome.segmenter} segmenter"
    return f"{outcome.product}, {outcome.defect}, {Path(outcome.image).name}: {said}{overlap}{by}"
