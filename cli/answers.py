"""What `classify` and `inspect` share: their options, and printing and writing the answers."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any

import typer

Images = Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Files, or folders of them.")]
Table = Annotated[Path | None, typer.Option("--csv", metavar="FILE", help="Also write the answers as a spreadsheet.")]
Strict = Annotated[bool, typer.Option("--fail-on-reject", help="Exit with 3 if any part is unknown or fails.")]
BothPasses = Annotated[bool, typer.Option("--both-passes", help="Never skip the second pass.")]


def find_images(given: Sequence[Path], out: Path | None) -> list[Path]:
    """The files to answer. If `out` lies in a folder that was given, the results in it are not taken for parts."""
    from ..core.imaging.folders import expand
    from .outputs import is_result

    paths = []
    for path in given:
        found = expand([path])
        if out and out.resolve().is_relative_to(path.resolve()):
            found = [file for file in found if not is_result(file, out)] or found
        paths += found
    return paths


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
    from ..client import printing
    from .outputs import Outputs

    with printing.Printer(task, as_json, table, paths) as printer, ExitStack() as stack:
        files = stack.enter_context(Outputs(out, paths, extras, printer.cannot_write)) if out else None
        tracked = stack.enter_context(closing(printing.with_progress(answers, len(paths))))
        for path, answer in zip(paths, tracked, strict=True):
            masks = files.write(path, answer) if files else {}
            printer.add(path, answer, masks)
    if files:
        files.say_next_step()
    return printer.status(fail_on_reject)
