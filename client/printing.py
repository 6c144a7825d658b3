"""Answers as they come: a table or JSON lines on standard output, a CSV file, and a summary."""

import csv
import json
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self, TypeVar

from ..core.results import Classification, Failure, Inspection

FIELDS = {
    "classify": "known label best_class preliminary_class score threshold plain_score passes",
    "inspect": "verdict defect found confidence threshold p_forward p_reverse cycle_iou regions mask segmenter",
}
HEADINGS = {
    "classify": ("answer", "nearest class", "score", "threshold"),
    "inspect": ("verdict", "defect", "confidence", "threshold"),
}
REJECTED = 3  # The exit status that a caller may ask for when a part is unknown or fails.

T = TypeVar("T")


class Printer:
    def __init__(self, task: str, as_json: bool, table: Path | None = None) -> None:
        self._fields = ["image", *FIELDS[task].split(), "model", "release"]
        self._headings, self._as_json, self._files = HEADINGS[task], as_json, ExitStack()
        self._counts, self._rejected, self._csv = Counter[str](), False, None
        if table:
            table.parent.mkdir(parents=True, exist_ok=True)
            # The byte order mark tells spreadsheets that it is UTF-8.
            file = self._files.enter_context(table.open("w", 1, "utf-8-sig", "backslashreplace", newline=""))
            self._csv = csv.DictWriter(file, [*self._fields, "error"])
            self._csv.writeheader()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()
        if self._counts.total() > 1:
            counted = ", ".join(f"{count} {name}" for name, count in self._counts.most_common())
            print(f"{self._counts.total()} images: {counted}", file=sys.stderr)

    def status(self, fail_on_reject: bool = False) -> int:
        return 1 if self._counts["with errors"] else REJECTED * (fail_on_reject and self._rejected)

    def add(self, path: Path, answer: Classification | Inspection | Failure, masks: Mapping[str, Path] = {}) -> None:
        if isinstance(answer, Failure):
            self._write({"image": str(path), "error": answer.error}, ("error", "", "", ""), f": {answer.error}")
            self._counts["with errors"] += 1
        elif isinstance(answer, Classification):
            cells = answer.label or "unknown", answer.best_class, f"{answer.score:.2f}", f"{answer.threshold:.2f}"
            self._write(self._record(path, vars(answer) | {"label": answer.label}), cells)
            self._counts["known" if answer.known else "unknown"] += 1
            self._rejected |= not answer.known
        else:
            nearest = max(answer.findings, key=lambda finding: (finding.found, finding.confidence - finding.threshold))
            for finding in answer.findings:
                regions, mask = [asdict(region) for region in finding.regions], masks.get(finding.defect)
                values = vars(answer) | vars(finding) | {"regions": regions, "mask": mask and str(mask)}
                said = f"{finding.defect}: {f'{len(regions)} found' if finding.found else 'none'}"
                cells = answer.verdict, said, f"{finding.confidence:.3f}", f"{finding.threshold:.3f}"
                shown = finding.found or finding is nearest  # The table spares the reader the other defects.
                self._write(self._record(path, values | {"verdict": answer.verdict}), cells if shown else ())
            self._counts[answer.verdict] += 1
            self._rejected |= answer.verdict == "fail"

    def _record(self, path: Path, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: str(path) if name == "image" else values[name] for name in self._fields}

    def _write(self, record: dict[str, Any], cells: Sequence[str], remark: str = "") -> None:
        if self._csv:
            self._csv.writerow({name: _cell(value) for name, value in record.items()})
        if self._as_json:
            print(json.dumps(record), flush=True)
        if self._as_json or not cells:
            return
        rows = [(*self._headings, "image")] * bool(self._headings) + [(*cells, record["image"] + remark)]
        self._headings = ()
        print(*(printable("{:<14}  {:<24}  {:>10}  {:>9}  {}".format(*row)) for row in rows), sep="\n", flush=True)


def with_progress(answers: Iterable[T], total: int) -> Iterable[T]:
    if total < 2 or not sys.stderr.isatty():
        yield from answers
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True, soft_wrap=True), transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        yield from bar.track(answers, total, description="Answering")


def print_error(error: object) -> None:
    print(f"error: {printable(str(error))}", file=sys.stderr)


def printable(text: str) -> str:
    """Escape what a terminal would act on, so that a file's or a class's name stays text."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _cell(value: object) -> object:
    """A name that starts like a formula gets an apostrophe, so that a spreadsheet shows it and does not run it."""
    if isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(tuple("\t\r"))):
        return f"'{value}"
    return json.dumps(value) if isinstance(value, list) else value
