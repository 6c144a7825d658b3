"""`export`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ...core.runtime.machine import BUILD_COMMAND
from ...core.runtime.targets import TARGETS, find_target
from .. import options


def export(
    out: Annotated[Path, typer.Option(metavar="REPOSITORY", help="A new or an existing repository.")],
    checkpoints: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=]CHECKPOINT...", help="With none, the default segmenter."),
    ] = None,
    target: Annotated[str, typer.Option(metavar="|".join(TARGETS), help="Where the graphs will run.")] = "cpu",
    precision: Annotated[
        Literal["fp32", "fp16", "int8"] | None,
        typer.Option(help="int8 is for a CPU. [default: fp16 on a GPU if there are --images, else fp32]"),
    ] = None,
    images: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]DIR", help="Your own images, to check a lower precision on.")
    ] = None,
    reset_calibration: Annotated[
        bool,
        typer.Option("--reset-calibration", help="Use the checkpoint's own thresholds, and drop a calibration."),
    ] = False,
    urls: options.Servers = None,
) -> None:
    """Write checkpoints into a Triton repository, once their ONNX graphs answer as PyTorch does."""
    from ...core.errors import InputError
    from ...export.exporter import Options, export
    from ...train.checkpoint import Checkpoint
    from ...train.matcher.default import default_checkpoint

    chosen = find_target(target)
    named = {}
    for name, folder in map(_named, checkpoints or []):
        checkpoint = Checkpoint.load(folder)
        name = name or checkpoint.manifest["task"]
        if name in named:
            raise InputError(f"two checkpoints would be called {name}: write NAME=CHECKPOINT")
        named[name] = checkpoint
    named = named or {"inspect": default_checkpoint()}
    own_images = dict(map(_named, images or []))
    if "" in own_images:
        if len(named) > 1:
            raise InputError("with several models, say whose the images are: --images NAME=DIR")
        own_images[next(iter(named))] = own_images.pop("")

    asked = Options(target=target, precision=precision, images=own_images, reset_calibration=reset_calibration)
    for release in export(named, out, asked, options.waiting_for(urls)):
        _report(release)
    if chosen.checked_precision != "fp32" and not (precision or images):
        better = chosen.checked_precision.upper()
        options.say(f"The graphs are FP32. With --images DIR they would be {better}, checked on those images.")
    if chosen.engines:
        options.say(f"They run on CUDA until you build their engines. On the serving machine, in {out}:")
        options.say(f"  {BUILD_COMMAND}")


def _report(release: dict[str, Any]) -> None:
    difference = release["parity"]["largest_score_difference"]
    options.say(f"{release['model']}: release {release['release']}, within {difference:.1g} of PyTorch")
    if "int8_share" in release:
        options.say(f"  {release['int8_share']:.0%} of the backbone's weights are in int8")
    for check in release["parity"].get("own_images", {}).values():
        options.say(
            f"  in {release['precision']}, {check['answers']} scores on your images moved by "
            f"{check['difference']:.2g}, and {check['flips']} crossed their threshold"
        )
        if check.get("renamed"):
            options.say(f"  {check['renamed']} changed their label")
        if "mask_iou" in check:
            options.say(f"  {check['masks']} masks agree at a median IoU of {check['mask_iou']:.2f}")
        elif "masks" in check:
            options.say("  no masks were compared, since no defect was found: give a product with marked defects")
    if "calibration" in release:
        options.say("  it keeps the calibrated thresholds of the release before; --reset-calibration would drop them")
    if dropped := release.get("dropped_calibration_of"):
        options.say(
            f"  it has the checkpoint's own thresholds, and not those calibrated for release {dropped}: "
            "run evaluate --calibrate again"
        )


def _named(argument: str) -> tuple[str, Path]:
    """NAME=PATH, or a path alone, which may itself hold an equals sign."""
    if "=" not in argument or Path(argument).exists():
        return "", Path(argument).expanduser()
    name, _, folder = argument.partition("=")
    return name, Path(folder).expanduser()
