"""Answers as they come: a table or JSON lines on standard output, a CSV file, and a summary."""

import json
import sys
from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from ..core.errors import InputError
from ..core.results import Classification, Failure, Finding, Inspection
from .spreadsheet import Spreadsheet

FIELDS = {
    "classify": "known label best_class preliminary_class score threshold plain_score passes",
    "inspect": "verdict defect found confidence threshold p_forward p_reverse cycle_iou regions mask segmenter",
}
HEADINGS = {
    "classify": ("answer", "nearest class", "score", "threshold", "image"),
    "inspect": ("verdict", "defect", "confidence", "threshold", "image"),
}
TABLE_ROW = "{:<14}  {:<24}  {:>10}  {:>9}  {}"
REJECTED = 3  # The exit status that a caller may ask for when a part is unknown or fails.
WITH_ERRORS = "with errors"
NOT_ANSWERED = "not answered: the run stopped early"

T = TypeVar("T")
Record = dict[str, Any]


@dataclass(frozen=True)
class _Report:
    """One image's answer: its outcome for the summary, its JSON or CSV records, and its rows of the table."""

    outcome: str
    records: list[Record]
    rows: list[tuple[str, ...]]


class Printer:
    """Use it as a context manager, and `add` the answers in the order of `paths`.

    If the block ends before all of `paths` are answered, the JSON lines, the CSV file and the summary say so.
    """

    def __init__(self, task: str, as_json: bool, table: Path | None = None, paths: Sequence[Path] = ()) -> None:
        self._task, self._as_json, self._paths = task, as_json, paths
        self._counts = Counter[str]()
        self._faulty_frames = 0
        self._unwritten = 0
        self._needs_heading = True
        self._csv = None
        if table:
            if table.exists() and any(path.exists() and path.samefile(table) for path in paths):
                raise InputError(f"--csv would write over the input {table}")
            # New columns go last, for programs that count them.
            self._csv = Spreadsheet(table, ["image", *FIELDS[task].split(), "model", "release", "error", "fault"])
            if self._csv.earlier:
                print_note(f"The earlier {table} is kept as {self._csv.earlier.name}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        unanswered = [{"image": str(path), "error": NOT_ANSWERED} for path in self._paths[self._counts.total() :]]
        self._log(unanswered)
        if self._csv:
            self._csv.close()
        if isinstance(error, InputError) and not self._counts:  # The call was wrong, and its error says all.
            return
        stopped = bool(unanswered) or error is not None
        # Either stream may be the pipe whose closing stopped the run.
        with suppress(OSError):
            if stopped or self._counts.total() > 1:
                print_note(self._summary(stopped, len(unanswered)))
        with suppress(OSError):
            if self._as_json:
                _print_lines(map(json.dumps, unanswered))

    def add(self, path: Path, answer: Classification | Inspection | Failure, masks: Mapping[str, Path] = {}) -> None:
        """`masks` has the file that was written for each defect."""
        if isinstance(answer, Failure):
            report = _report_failure(path, answer)
        elif isinstance(answer, Classification):
            report = _report_classification(path, answer)
        else:
            report = _report_inspection(path, answer, masks)
        self._log(report.records)
        self._counts[report.outcome] += 1
        self._faulty_frames += bool(report.records[0].get("fault"))
        if self._as_json:
            _print_lines(map(json.dumps, report.records))
            return
        heading = [HEADINGS[self._task]] if self._needs_heading else []
        self._needs_heading = False
        _print_lines(printable(TABLE_ROW.format(*row)) for row in heading + report.rows)

    def cannot_write(self, file: Path, error: BaseException) -> None:
        """Report a file that was asked for and is missing. The answers go on, and the run will not exit with 0."""
        self._unwritten += 1
        print_error(f"cannot write {file}: {getattr(error, 'strerror', None) or error}")

    def status(self, fail_on_reject: bool = False) -> int:
        if self._counts[WITH_ERRORS] or self._unwritten or self._counts.total() < len(self._paths):
            return 1
        rejected = self._counts["fail"] or self._counts["unknown"]
        return REJECTED if fail_on_reject and rejected else 0

    def _log(self, records: list[Record]) -> None:
        if not self._csv:
            return
        try:
            self._csv.add(records)
        except OSError as error:
            failed, self._csv = self._csv, None
            self.cannot_write(failed.abandon(), error)

    def _summary(self, stopped: bool, unanswered: int) -> str:
        answered = self._counts.total()
        counts = [f"{count} {outcome}" for outcome, count in self._counts.most_common()]
        if unanswered:
            counts.append(f"{unanswered} not answered")
        opening = f"stopped after {answered} of {answered + unanswered} images" if stopped else f"{answered} images"
        clauses = [f"{opening}: {', '.join(counts)}"]
        if self._faulty_frames:
            clauses.append(f"faulty frames: {self._faulty_frames}")
        if self._unwritten:
            clauses.append(f"files not written: {self._unwritten}")
        return "; ".join(clauses)


def _report_failure(path: Path, failure: Failure) -> _Report:
    record = {"image": str(path), "error": failure.error}
    return _Report(WITH_ERRORS, [record], [("error", "", "", "", f"{path}: {failure.error}")])


def _report_classification(path: Path, answer: Classification) -> _Report:
    record = _record("classify", path, answer, vars(answer) | {"label": answer.label})
    if answer.fault:
        row = ("unknown", fault_text(answer.fault), "", "", str(path))
    else:
        row = (
            answer.label or "unknown",
            answer.best_class,
            f"{answer.score:.2f}",
            f"{answer.threshold:.2f}",
            str(path),
        )
    return _Report("known" if answer.known else "unknown", [record], [row])


def _report_inspection(path: Path, answer: Inspection, masks: Mapping[str, Path]) -> _Report:
    records = []
    for finding in answer.findings:
        mask = masks.get(finding.defect)
        values = vars(finding) | {
            "verdict": answer.verdict,
            "regions": [asdict(region) for region in finding.regions],
            "mask": str(mask) if mask else None,
        }
        records.append(_record("inspect", path, answer, values))
    if answer.fault:
        return _Report(answer.verdict, records, [(answer.verdict, fault_text(answer.fault), "", "", str(path))])
    # The table has the defects that were found, or else the nearest miss.
    shown = [finding for finding in answer.findings if finding.found]
    shown = shown or [max(answer.findings, key=lambda finding: finding.confidence - finding.threshold)]
    return _Report(answer.verdict, records, [(answer.verdict, *_cells(finding), str(path)) for finding in shown])


def _cells(finding: Finding) -> tuple[str, str, str]:
    count = f"{len(finding.regions)} found" if finding.found else "none"
    return f"{finding.defect}: {count}", f"{finding.confidence:.3f}", f"{finding.threshold:.3f}"


def _record(task: str, path: Path, answer: Classification | Inspection, values: Mapping[str, Any]) -> Record:
    fields = {name: values[name] for name in FIELDS[task].split()}
    return {"image": str(path), **fields, "model": answer.model, "release": answer.release, "fault": answer.fault}


def _print_lines(lines: Iterable[str]) -> None:
    print("".join(f"{line}\n" for line in lines), end="", flush=True)


def fault_text(fault: str) -> str:
    return f"frame: {fault}"


def with_progress(answers: Iterable[T], total: int) -> Generator[T, None, None]:
    if total < 2 or not sys.stderr.isatty():
        yield from answers
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield from bar.track(answers, total, description="Answering")


def print_note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_error(error: object) -> None:
    if isinstance(error, OSError) and error.strerror:  # Python's own text starts with "[Errno 28]".
        error = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    print_note(f"error: {error}")


def printable(text: str) -> str:
    """Escape what a terminal would act on, so that a file's or a class's name stays text."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
