"""What the evaluation of an inspection model prints and writes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ..core.results import GENERAL
from . import rates
from .html_report import Curve, Gallery, write_report
from .output import ALL, WORST, Headline, Output, Table, counted, fraction, print_records, print_text, write_json
from .rates import Outcome

# The JSON field of each rate, with its title, and for a count what is counted.
COUNTS = {
    "escapes": ("escapes", "defective images passed"),
    "false_rejects": ("false rejects", "good images failed"),
    "recall": ("recall", "marked defects found"),
}
PAPER_RATES = {"catch": "catch", "yield": "yield", "pes": "PES", "miou": "mIoU", "named": "named rightly"}

Row = dict[str, Any]
Draw = Callable[[int], np.ndarray]  # Pictures the outcome of that index.


def report(outcomes: Sequence[Outcome], draw: Draw, output: Output) -> None:
    rows = rates.summarise(outcomes)
    total = rows[-1]
    total["trained_on"] = len(output.trained_on)
    notes = output.notes(total["frame_faults"])
    if "false_rejects" not in total:
        notes.append("There are no good images, so false rejects were not measured.")
    if "escapes" not in total:
        notes.append("There are no defective images, so escapes were not measured.")
    print_rates(rows, output.as_json, notes)
    if not output.folder:
        return

    # The confidences of a product's defects, or of a cascade's segmenters, have no one threshold to sweep.
    scored = [outcome for outcome in outcomes if not outcome.fault]
    one_scale = all(outcome.factors for outcome in outcomes) and len({outcome.segmenter for outcome in scored}) == 1
    points = rates.curve(outcomes) if one_scale else []
    write_results(output.folder, outcomes, rows, points, output.results())

    curves = _verdict_curve(outcomes)
    (output.folder / "curve.png").unlink(missing_ok=True)  # An earlier run's.
    if points and "pes" in total:
        curve = Curve(
            x_label="yield",
            y_label="catch",
            x=[point["yield"] for point in points],
            y=[point["catch"] for point in points],
            working_point=(total["yield"]["value"], total["catch"]["value"]),
        )
        (output.folder / "curve.png").write_bytes(curve.png())
        curves.append(curve)
    write_report(
        output.folder / "report.html",
        title="Inspection",
        facts=output.facts() | {"cases": len(outcomes)},
        headlines=Headline.all(COUNTS, total),
        notes=notes,
        tables=_tables(rows),
        curves=curves,
        galleries=_galleries(outcomes, draw),
    )


def print_rates(rows: Sequence[Row], as_json: bool, notes: Sequence[str] = ()) -> None:
    """`rows` are those of `rates.summarise`."""
    if as_json:
        print_records(rows)
    else:
        print_text(Headline.all(COUNTS, rows[-1]), notes, list(_tables(rows).values()))


def write_results(
    folder: Path,
    outcomes: Sequence[Outcome],
    rows: Sequence[Row],
    curve: Sequence[dict[str, float]],
    about: Mapping[str, Any] | None = None,
) -> None:
    thresholds = {finding["defect"]: finding["threshold"] for outcome in outcomes for finding in outcome.findings}
    cases = [asdict(outcome) for outcome in outcomes]
    write_json(folder, {**(about or {}), "thresholds": thresholds, "rates": rows, "curve": curve, "cases": cases})


def _tables(rows: Sequence[Row]) -> dict[str, Table]:
    def table(titles: Mapping[str, str], cell: Callable[[Any], str]) -> Table:
        shown = [name for name in titles if any(name in row for row in rows)]
        lines = [["product", "defect", "cases", *(titles[name] for name in shown)]]
        for row in rows:
            if any(name in row for name in shown):
                defect = ALL if row["defect"] is None else row["defect"]
                lines.append([row["product"], defect, str(row["cases"]), *(cell(row.get(name)) for name in shown)])
        return lines

    tables = {"By class": table({name: title for name, (title, _) in COUNTS.items()}, counted)}
    if len(paper := table(PAPER_RATES, fraction)) > 1:
        tables["The paper's rates"] = paper
    return tables


def _verdict_curve(outcomes: Sequence[Outcome]) -> list[Curve]:
    """Escapes against false rejects, as all the thresholds move together. It takes both kinds of image."""
    defective = np.array([outcome.defective for outcome in outcomes])
    if defective.all() or not defective.any():
        return []
    margins = np.array([np.inf if outcome.never_passes else outcome.margin for outcome in outcomes])
    shifts = rates.sweep(np.array([outcome.margin for outcome in outcomes]))
    reported = np.array([outcome.reported for outcome in outcomes])
    curve = Curve(
        x_label="false rejects",
        y_label="escapes",
        x=(margins[~defective, None] >= shifts).mean(axis=0).tolist(),
        y=(margins[defective, None] < shifts).mean(axis=0).tolist(),
        working_point=(float(reported[~defective].mean()), float((~reported[defective]).mean())),
    )
    return [curve]


def _galleries(outcomes: Sequence[Outcome], draw: Draw) -> dict[str, Gallery]:
    """The worst mistakes first: escapes before defects that failed in the wrong place."""
    order = sorted(range(len(outcomes)), key=lambda index: (outcomes[index].reported, outcomes[index].margin))
    misses = [index for index in order if _is_miss(outcomes[index])]
    false_rejects = [index for index in reversed(order) if outcomes[index].reported and not outcomes[index].defective]
    chosen = {"Worst misses (blue: marked, red: reported)": misses, "Worst false rejects": false_rejects}
    return {
        title: [(draw(index), _caption(outcomes[index])) for index in indices[:WORST]]
        for title, indices in chosen.items()
    }


def _is_miss(outcome: Outcome) -> bool:
    unfound = any(mark["found"] < mark["instances"] for mark in outcome.marks)
    badly_outlined = outcome.iou is not None and outcome.iou < rates.CATCH_IOU
    return outcome.defective and (not outcome.reported or unfound or badly_outlined)


def _caption(outcome: Outcome) -> str:
    said = ["failed" if outcome.reported else "passed"]
    if outcome.fault:
        said.append(f"frame fault: {outcome.fault}")
    else:
        said.append(f"confidence {outcome.confidence:.3f} against {outcome.threshold:.3f}")
    if outcome.reported and outcome.iou is not None:
        found, instances = (sum(mark[field] for mark in outcome.marks) for field in ("found", "instances"))
        said += [f"{found} of {instances} found", f"IoU {outcome.iou:.2f}"]
    if outcome.segmenter != GENERAL:
        said.append(f"by the {outcome.segmenter} segmenter")
    return f"{outcome.product}, {outcome.defect}, {Path(outcome.image).name}: {', '.join(said)}"
