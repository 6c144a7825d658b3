"""What `classify` and `inspect` share: their options, and printing and writing the answers."""

from collections.abc import Iterable, Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

Images = Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Files, or folders of them.")]
Table = Annotated[Path | None, typer.Option("--csv", metavar="FILE", help="Also write the answers as a spreadsheet.")]
Strict = Annotated[bool, typer.Option("--fail-on-reject", help="Exit with 3 if any part is unknown or fails.")]
BothPasses = Annotated[bool, typer.Option("--both-passes", help="Never skip the second pass.")]


def deliver(
    task: str,
    paths: Sequence[Path],
    answers: Iterable[Any],
    out: Path | None,
    extras: Sequence[str],
    table: Path | None,
    as_json: bool,
    fail_on_reject: bool,
) -> int:
    """Print and write each answer as it comes, and return the exit status."""
    from ..client import Failure, printing
    from .outputs import Outputs

    with (
        closing(Outputs(out, paths, extras)) if out else nullcontext() as files,
        printing.Printer(task, as_json, table) as printer,
    ):
        for path, answer in zip(paths, printing.with_progress(answers, len(paths)), strict=True):
            printer.add(path, answer, files.write(path, answer) if files and not isinstance(answer, Failure) else {})
    return printer.status(fail_on_reject)
