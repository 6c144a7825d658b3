"""Options that several commands share, and the runner that they select."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from ..client.base import BaseClient
    from ..core.imaging.masks import MaskSource

Repository = Annotated[Path | None, typer.Option(help="Answer from this repository, with no server.")]
Url = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Answer from this Triton server, over gRPC.")]
Checkpoint = Annotated[Path, typer.Option("--out", metavar="CHECKPOINT", help="The folder to write.")]
Seed = Annotated[int, typer.Option(min=0)]
Model = Annotated[str | None, typer.Option(help="The model's name, if not classify or inspect.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Gate = Annotated[str | None, typer.Option(help="default, paper (the plain product) or off (no reverse pass).")]
Segmenter = Annotated[
    Literal["trained", "general"] | None, typer.Option(help="Use this segmenter alone, not the cascade.")
]
Parts = Annotated[
    str | None,
    typer.Option(metavar="REGEX", help="Files in whose names this finds the same text show the same physical part."),
]
RepositoryArgument = Annotated[Path, typer.Argument(help="A folder written by export.")]
Servers = Annotated[
    list[str] | None,
    typer.Option(
        "--url",
        metavar="HOST:PORT",
        help="Also wait for this server to accept the release. One that can write to the repository needs no --url.",
    ),
]


Knowledge = Annotated[
    list[str] | None, typer.Option(metavar="FILE|URL", help='A ConceptNet dump, or lines of "class: a sentence".')
]
MinWeight = Annotated[float, typer.Option(help="Pass over ConceptNet edges lighter than this.")]
Replace = Annotated[bool, typer.Option("--replace", help="A class with sentences of your own takes no others.")]


def open_runner(repository: Path | None, url: str | None, model: str | None, or_default: bool = False) -> "BaseClient":
    from ..client import Client, Embedded, InputError

    if url and not repository:
        return Client(url, model)
    if repository and not url:
        return Embedded(repository, model)
    if url or not or_default:
        raise InputError("give either --repository DIR or --url HOST:PORT")
    from ..export.default_repository import default_repository

    return Embedded(default_repository(cache_home()), model)


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "looktwice")


def mask_source(text: str) -> "MaskSource":
    """A file, or a box written as X,Y,WIDTH,HEIGHT."""
    from ..core.imaging.masks import Box

    numbers = [part.strip() for part in text.split(",")]
    return Box(*map(int, numbers)) if len(numbers) == 4 and all(map(str.isdecimal, numbers)) else Path(text)


def waiting_for(urls: Sequence[str] | None) -> Callable[[Path], None] | None:
    """What `--url` adds to a change of the repository: each server must load the release and repeat its answers."""
    from ..client import Client
    from ..export import parity, releases

    def wait(decide_step: Path) -> None:
        for url in urls or ():
            with Client(url) as client:
                client.wait_for([step.name for step in releases.steps_of(decide_step)])
                parity.check_served(decide_step, client.infer)

    return wait if urls else None


def say(line: str) -> None:
    print(line, file=sys.stderr)


def listed(classes: str | None) -> list[str]:
    return [name.strip() for name in (classes or "").split(",") if name.strip()]
