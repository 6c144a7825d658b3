"""`inspect`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from .. import options
from ..answers import BothPasses, Images, Strict, Table, deliver, find_images


class Extra(StrEnum):
    overlays = "overlays"
    coco = "coco"
    labelme = "labelme"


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
    good: Annotated[
        list[Path] | None, typer.Option(help="A defect-free image to compare with, or a folder of them.")
    ] = None,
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
    """Look for defects, from marked examples, from golden samples or from an enrolled product."""
    from ...client import InputError
    from ...core.imaging.folders import expand
    from ...core.inspection.request import DEFAULT_DEFECT

    paths, support, mask = find_images(images, out), support or [], mask or []
    names = name or [DEFAULT_DEFECT] * len(support)
    if not len(support) == len(mask) == len(names):
        raise InputError("give one --mask for each --support, and one --name for each or for none")
    if not (support or good or repository or url):
        raise InputError(
            "give --support IMAGE --mask MASK, a golden sample as --good IMAGE, "
            "or an enrolled product through --repository or --url"
        )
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
        raise typer.Exit(deliver("inspect", paths, answers, out, write or [], table, json, fail_on_reject))
