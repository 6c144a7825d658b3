"""`export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from .. import options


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
    urls: options.Servers = None,
) -> None:
    """Write checkpoints into a Triton repository, once their ONNX graphs answer as PyTorch does."""
    from ...core.errors import InputError
    from ...export.exporter import Options, export
    from ...train.checkpoint import Checkpoint
    from ...train.matcher.default import default_checkpoint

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
    for release in export(named, out, Options(target, precision, own), options.waiting_for(urls)):
        parity = release["parity"]
        difference = parity["largest_score_difference"]
        options.say(f"{release['model']}: release {release['release']}, within {difference:.1g} of PyTorch")
        for check in parity.get("own_images", {}).values():
            options.say(
                f"  in {release['precision']}, {check['answers']} scores on your images moved by "
                f"{check['difference']:.2g}, and {check['flips']} crossed their threshold"
            )
    if target != "cpu" and not (precision or images):
        options.say("The graphs are FP32. With --images DIR they would be FP16, checked on those images.")
    if target == "tensorrt":
        options.say(
            "They run on CUDA until you build their engines on the serving machine: looktwice engines REPOSITORY"
        )


def _named(argument: str) -> tuple[str, Path]:
    name, _, folder = ("", "", argument) if Path(argument).exists() or "=" not in argument else argument.partition("=")
    return name, Path(folder).expanduser()
