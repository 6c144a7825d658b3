"""What the evaluation of a classifier prints and writes."""

from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..client import pictures
from . import open_set
from .html_report import Curve, Gallery, write_report
from .open_set import Answer
from .output import WORST, Headline, Output, Table, counted, fraction, print_records, print_text, write_json

# The JSON field of each rate, with its title, and for a count what is counted.
COUNTS = {
    "escapes": ("escapes", "unknown images accepted"),
    "false_rejects": ("false rejects", "known images rejected"),
    "wrong_labels": ("wrong labels", "known images accepted as another class"),
}
PAPER_RATES = {
    "auroc": "AUROC",
    "oscr": "OSCR",
    "macro_f1": "macro F1",
    "accuracy": "accuracy",
    "accepted": "known accepted",
    "false_accept": "unknown accepted",
}


def report(answers: Sequence[Answer], threshold: float, output: Output) -> None:
    classes = output.model["classes"]
    summary = open_set.summarise(answers, classes, threshold) | {"trained_on": len(output.trained_on)}
    folders = open_set.by_folder(answers, classes, threshold)
    headlines = Headline.all(COUNTS, summary)
    notes = output.notes(summary["frame_faults"])
    tables = _tables(summary, folders)
    if output.as_json:
        print_records([*folders, summary])
    else:
        print_text(headlines, notes, list(tables.values()))
    if not output.folder:
        return

    arrays = open_set.Answers(answers, classes)
    points = arrays.curve()
    cases = [asdict(answer) | {"accepted": answer.accepted(threshold)} for answer in answers]
    results = {"rates": summary, "threshold": threshold, "classes": folders, "curve": points, "cases": cases}
    write_json(output.folder, output.results() | results)
    write_report(
        output.folder / "report.html",
        title="Classification",
        facts=output.facts() | {"cases": len(answers), "threshold": f"{threshold:.3f}"},
        headlines=headlines,
        notes=notes,
        tables=tables,
        curves=_curves(points, arrays.point(threshold)),
        galleries=_galleries(answers, classes, threshold),
    )


def _tables(summary: dict[str, Any], folders: Sequence[dict[str, Any]]) -> dict[str, Table]:
    by_class = [["folder", "", "images", "accepted", "answered wrongly"]]
    for row in folders:
        kind = "known" if row["known"] else "unknown"
        by_class.append([row["class"], kind, str(row["images"]), f"{row['accepted']:.1%}", counted(row["wrong"])])
    shown = [name for name in PAPER_RATES if name in summary]
    paper = [[PAPER_RATES[name] for name in shown], [fraction(summary[name]) for name in shown]]
    return {"By class": by_class, "The paper's rates": paper}


def _curves(points: Sequence[dict[str, float]], working: dict[str, float]) -> list[Curve]:
    if "false_accept" not in working:
        return []
    return [
        Curve(
            x_label="unknown accepted",
            y_label=label,
            x=[point["false_accept"] for point in points],
            y=[point[name] for point in points],
            working_point=(working["false_accept"], working[name]),
        )
        for name, label in (("accepted", "known accepted"), ("right", "known accepted with the right label"))
    ]


def _galleries(answers: Sequence[Answer], classes: Collection[str], threshold: float) -> dict[str, Gallery]:
    wrong = sorted((each for each in answers if each.is_wrong(classes, threshold)), key=lambda each: -each.score)
    accepted = [answer for answer in wrong if answer.accepted(threshold)]
    groups = {
        "Unknown, but accepted": [answer for answer in accepted if answer.truth not in classes],
        "Known, but given another label": [answer for answer in accepted if answer.truth in classes],
        "Known, but rejected": [answer for answer in reversed(wrong) if not answer.accepted(threshold)],
    }
    return {
        title: [(pictures.displayable(answer.image), _caption(answer)) for answer in group[:WORST]]
        for title, group in groups.items()
    }


def _caption(answer: Answer) -> str:
    said = f"frame fault: {answer.fault}" if answer.fault else f"nearest {answer.best_class}, score {answer.score:.2f}"
    return f"{answer.truth}/{Path(answer.image).name}: {said}"
