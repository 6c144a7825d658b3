"""`classify` and `inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from . import options

Images = Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Files, or folders of them.")]


def classify(
    images: Images,
    repository: options.Repository = None,
    url: options.Url = None,
    model: options.Model = None,
    json: options.Json = False,
) -> None:
    """Answer each image with a label or "unknown"."""
    from ..client.printing import print_classifications
    from ..core.folders import expand

    paths = expand(images)
    with options.open_runner(repository, url, model) as runner:
        raise typer.Exit(print_classifications(paths, runner.classify_many(paths), json))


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
    both_passes: Annotated[bool, typer.Option("--both-passes", help="Never skip the reverse pass.")] = False,
    out: Annotated[Path | None, typer.Option(help="Write a PNG mask here for each defect found.")] = None,
    json: options.Json = False,
) -> None:
    """Look for defects, from marked examples or from an enrolled product."""
    from ..client import Failure, InputError, printing
    from ..core.folders import expand
    from ..core.search import DEFAULT_DEFECT
    from .mask_files import MaskFiles

    paths, support, mask = expand(images), support or [], mask or []
    names = name or [DEFAULT_DEFECT] * len(support)
    if not len(support) == len(mask) == len(names):
        raise InputError("give one --mask for each --support, and one --name for each or for none")
    if not (support or repository or url):
        raise InputError("give --support IMAGE --mask MASK, or an enrolled product through --repository or --url")
    supports = list(zip(support, map(options.mask_source, mask), names, strict=True))
    files, status = MaskFiles(out, paths) if out else None, 0
    with options.open_runner(repository, url, model, or_default=True) as runner:
        answers = runner.inspect_many(
            paths,
            supports,
            good=expand(good or []),
            defects=defect or [],
            threshold=threshold,
            gate=gate,
            both_passes=both_passes,
        )
        for path, answer in zip(paths, answers, strict=True):
            if isinstance(answer, Failure):
                status = printing.print_failure(path, answer, json)
            else:
                printing.print_inspection(path, answer, files.write(path, answer) if files else {}, json)
    raise typer.Exit(status)
