"""`classify` and `inspect`."""

from collections.abc import Iterable, Sequence
from contextlib import closing, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from . import options

Images = Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Files, or folders of them.")]
Table = Annotated[Path | None, typer.Option("--csv", metavar="FILE", help="Also write the answers as a spreadsheet.")]
Strict = Annotated[bool, typer.Option("--fail-on-reject", help="Exit with 3 if any part is unknown or fails.")]
BothPasses = Annotated[bool, typer.Option("--both-passes", help="Never skip the second pass.")]


class Extra(StrEnum):
    overlays = "overlays"
    coco = "coco"
    labelme = "labelme"


def classify(
    images: Images,
    repository: options.Repository = None,
    url: options.Url = None,
    model: options.Model = None,
    both_passes: BothPasses = False,
    out: Annotated[Path | None, typer.Option(help="Write each image here, under its answer.")] = None,
    table: Table = None,
    fail_on_reject: Strict = False,
    json: options.Json = False,
) -> None:
    """Answer each image with a label or "unknown"."""
    from ..core.folders import expand

    paths = expand(images)
    with options.open_runner(repository, url, model) as runner:
        answers = runner.classify_many(paths, both_passes=both_passes)
        raise typer.Exit(_deliver("classify", paths, answers, out, ["overlays"], table, json, fail_on_reject))


def inspect(
    images: Images,
    support: Annotated[list[Path] | None, typer.Option(help="An image with the defect to look for.")] = None,
    mask: Annotated[
        list[str] | None, typer.Option(help="Its mask: an image, a LabelMe file or a box X,Y,WIDTH,HEIGHT.")
    ] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(help="Its defect's name. Supports of one name, or of none, are pooled."),
    ] = None,
    good: Annotated[list[Path] | None, typer.Option(help="A defect-free image, or a folder of them.")] = None,
    defect: Annotated[list[str] | None, typer.Option(help="An enrolled defect to look for.  [default: all]")] = None,
    repository: options.Repository = None,
    url: options.Url = None,
    model: options.Model = None,
    threshold: Annotated[float | None, typer.Option(help="The confidence, 0 to 1, at which to report.")] = None,
    gate: options.Gate = None,
    segmenter: options.Segmenter = None,
    both_passes: BothPasses = False,
    out: Annotated[Path | None, typer.Option(help="Write a PNG mask here for each defect found.")] = None,
    write: Annotated[list[Extra] | None, typer.Option(help="Also write this, in a folder of --out.")] = None,
    table: Table = None,
    fail_on_reject: Strict = False,
    json: options.Json = False,
) -> None:
    """Look for defects, from marked examples or from an enrolled product."""
    from ..client import InputError
    from ..core.folders import expand
    from ..core.search import DEFAULT_DEFECT

    paths, support, mask = expand(images), support or [], mask or []
    names = name or [DEFAULT_DEFECT] * len(support)
    if not len(support) == len(mask) == len(names):
        raise InputError("give one --mask for each --support, and one --name for each or for none")
    if not (support or repository or url):
        raise InputError("give --support IMAGE --mask MASK, or an enrolled product through --repository or --url")
    if write and not out:
        raise InputError("--write needs --out DIR")
    supports = list(zip(support, map(options.mask_source, mask), names, strict=True))
    with options.open_runner(repository, url, model, or_default=True) as runner:
        answers = runner.inspect_many(
            paths,
            supports,
            good=expand(good or []),
            defects=defect or [],
            threshold=threshold,
            gate=gate,
            both_passes=both_passes,
            segmenter=segmenter,
        )
        raise typer.Exit(_deliver("inspect", paths, answers, out, write or [], table, json, fail_on_reject))


def _deliver(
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
