"""`classify`."""

from pathlib import Path
from typing import Annotated

import typer

from .. import options
from ..answers import BothPasses, Images, Strict, Table, deliver, find_images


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
    paths = find_images(images, out)
    with options.open_runner(repository, url, model) as runner:
        answers = runner.classify_many(paths, both_passes=both_passes)
        raise typer.Exit(deliver("classify", paths, answers, out, ["overlays"], table, json, fail_on_reject))
