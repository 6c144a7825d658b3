"""Answers on standard output, as JSON lines or as text."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..core.results import Classification, Failure, Inspection


def print_classifications(paths: Sequence[Path], answers: Iterable[Classification | Failure], as_json: bool) -> int:
    """Print each answer as it comes, and return the exit status."""
    status = 0
    for path, answer in zip(paths, answers, strict=True):
        if isinstance(answer, Failure):
            status = print_failure(path, answer, as_json)
            continue
        said = answer.label or f"unknown (nearest: {answer.best_class})"
        text = f"{said}  score {answer.score:.2f}, threshold {answer.threshold:.2f}"
        _print(path, {"label": answer.label, **asdict(answer)}, text, as_json)
    return status


def print_inspection(path: Path, answer: Inspection, mask_files: Mapping[str, Path], as_json: bool) -> None:
    for finding in answer.findings:
        record = {
            "verdict": answer.verdict,
            **vars(finding),
            "regions": [asdict(region) for region in finding.regions],
            "mask": str(mask_files[finding.defect]) if finding.defect in mask_files else None,
            "model": answer.model,
            "release": answer.release,
        }
        said = f"found in {len(finding.regions)} region(s)" if finding.found else "not found"
        numbers = f"confidence {finding.confidence:.3f}, threshold {finding.threshold:.3f}"
        _print(path, record, f"{answer.verdict}  {finding.defect}: {said}  {numbers}", as_json)


def print_failure(path: Path, failure: Failure, as_json: bool) -> int:
    """Returns the exit status that a failed input earns."""
    _print(path, {"error": failure.error}, f"error: {failure.error}", as_json)
    return 1


def print_error(error: object) -> None:
    print(f"error: {printable(str(error))}", file=sys.stderr)


def printable(text: str) -> str:
    """Escape what a terminal would act on, so that a file's or a class's name stays text."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _print(path: Path, record: dict[str, Any], text: str, as_json: bool) -> None:
    print(json.dumps({"image": str(path), **record}) if as_json else printable(f"{path}  {text}"), flush=True)
