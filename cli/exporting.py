"""`export`, `engines` and `rollback`: the commands that change what a repository serves."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

Repository = Annotated[Path, typer.Argument(help="A folder written by export.")]
Servers = Annotated[
    list[str] | None,
    typer.Option("--url", metavar="HOST:PORT", help="Switch only once this server has loaded the release."),
]


def export(
    out: Annotated[Path, typer.Option(metavar="REPOSITORY", help="A new or an existing repository.")],
    checkpoints: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=]CHECKPOINT...", help="With none, the default segmenter."),
    ] = None,
    target: Annotated[Literal["cpu", "cuda", "tensorrt"], typer.Option(help="Where the graphs will run.")] = "cpu",
    precision: Annotated[
        Literal["fp32", "fp16", "int8"] | None,
        typer.Option(help="int8 is for a CPU. [default: fp16 on a GPU if there are --images, else fp32]"),
    ] = None,
    images: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]DIR", help="Your own images, to check a lower precision on.")
    ] = None,
    urls: Servers = None,
) -> None:
    """Write checkpoints into a Triton repository, once their ONNX graphs answer as PyTorch does."""
    from ..core.errors import InputError
    from ..export.repository import Options, export
    from ..train.checkpoint import Checkpoint
    from ..train.segmenter.default import default_checkpoint

    named = {}
    for name, folder in map(_named, checkpoints or []):
        checkpoint = Checkpoint.load(folder)
        if named.setdefault(name := name or checkpoint.manifest["task"], checkpoint) is not checkpoint:
            raise InputError(f"two checkpoints would be called {name}: write NAME=CHECKPOINT")
    named = named or {"inspect": default_checkpoint()}
    own = dict(map(_named, images or []))
    if "" in own:
        if len(named) > 1:
            raise InputError("with several models, say whose the images are: --images NAME=DIR")
        own[next(iter(named))] = own.pop("")
    for release in export(named, out, Options(target, precision, own), _waiting_for(urls)):
        parity = release["parity"]
        difference = parity["largest_score_difference"]
        _say(f"{release['model']}: release {release['release']}, within {difference:.1g} of PyTorch")
        for check in parity.get("own_images", {}).values():
            _say(
                f"  in {release['precision']}, {check['answers']} scores on your images moved by "
                f"{check['difference']:.2g}, and {check['flips']} crossed their threshold"
            )
    if target != "cpu" and not (precision or images):
        _say("The graphs are FP32. With --images DIR they would be FP16, checked on those images.")
    if target == "tensorrt":
        _say("They run on CUDA until you build their engines on the serving machine: looktwice engines REPOSITORY")


def engines(repository: Repository, urls: Servers = None) -> None:
    """Build TensorRT engines for this machine's GPU, check them, and serve them. It needs no PyTorch."""
    from ..export.engines import build

    for release in build(repository, _waiting_for(urls)):
        built = release["engines"]
        difference = built["parity"]["largest_score_difference"]
        _say(f"{release['model']}: release {release['release']} on {built['machine']}, within {difference:.1g}")
        for graph, milliseconds in built["milliseconds"].items():
            _say(f"  {graph}: {milliseconds:.1f} ms" + (", reused" if graph in built["reused"] else ""))


def rollback(
    repository: Repository,
    model: Annotated[str | None, typer.Option(help="Needed when the repository holds several.")] = None,
    urls: Servers = None,
) -> None:
    """Serve the release that the current one replaced. Running it again undoes that."""
    from ..core import manifest
    from ..core.errors import InputError
    from ..export import releases

    manifest.read(repository, "repository")
    names = [model] if model else releases.names(repository)
    if len(names) != 1:
        raise InputError(f"say which --model to roll back: {', '.join(names)}")
    _say(f"{names[0]}: release {releases.roll_back(repository, names[0], _waiting_for(urls))}")


def _named(argument: str) -> tuple[str, Path]:
    name, _, folder = ("", "", argument) if Path(argument).exists() or "=" not in argument else argument.partition("=")
    return name, Path(folder).expanduser()


def _waiting_for(urls: Sequence[str] | None) -> Callable[[Sequence[str]], None] | None:
    from ..client import Client

    def wait(steps: Sequence[str]) -> None:
        for url in urls or ():
            with Client(url) as client:
                client.wait_for(steps)

    return wait if urls else None


def _say(line: str) -> None:
    print(line, file=sys.stderr)
